// Polls the detector, and shows the sign-in form or the board.

import { byId, fill } from "./dom.js";
import { showFleet } from "./fleet.js";
import { showNotices, showOutage } from "./notices.js";
import { timeline } from "./numbers.js";
import * as session from "./session.js";
import { showSharing } from "./sharing.js";
import { showWorkload } from "./workload.js";

const POLL_MS = 2000;

let latest = null;
let timer;
let numPolls = 0;

async function poll() {
  const number = ++numPolls;
  clearTimeout(timer);
  if (!session.token()) return askForToken("");
  const answer = await session.fetchStatus().catch((error) => error);
  // A sign-out or another token may have come while this one was under way.
  if (number !== numPolls) return;
  if (answer instanceof session.WrongToken) return askForToken("The detector refused this token.");

  if (!document.hidden) timer = setTimeout(poll, POLL_MS);
  const isDown = answer instanceof Error;
  if (!isDown) latest = { status: answer, heardAt: new Date() };
  showPage({ isSignedIn: true });
  byId("board").classList.toggle("stale", isDown);
  if (isDown) return showOutage(answer.message, latest?.heardAt);
  showNotices(answer);
  showBoard();
}

function showBoard() {
  if (!latest) return;
  const { status } = latest;
  const recent = timeline(status.history, Number(byId("range").querySelector(":checked").value));
  showWorkload(status, recent);
  showSharing(status, recent);
  showFleet(status);
}

function showPage({ isSignedIn }) {
  byId("sign-in").hidden = isSignedIn;
  byId("controls").hidden = !isSignedIn;
  byId("board").hidden = !latest;
}

function askForToken(refusal) {
  session.signOut();
  latest = null;
  showPage({ isSignedIn: false });
  fill("notices");
  byId("refusal").textContent = refusal;
  byId("token").focus();
}

function start() {
  session.takeTokenFromAddress();
  poll();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  session.signIn(byId("token").value);
  event.target.reset();
  poll();
});
byId("sign-out").addEventListener("click", () => {
  session.signOut();
  poll();
});
byId("range").addEventListener("change", showBoard);
document.addEventListener("visibilitychange", () => document.hidden || poll());
window.addEventListener("hashchange", start);
start();
