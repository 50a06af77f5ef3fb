// Polls the detector, and shows the sign-in form or the board.

import { showControls, watchControls } from "./controls.js";
import { byId, fill } from "./dom.js";
import { clearExplain, watchExplain } from "./explain.js";
import { showFleet } from "./fleet.js";
import { showNotices, showOutage } from "./notices.js";
import { timeline } from "./numbers.js";
import { prefixRoute, showPrefixes, watchPrefixView } from "./prefixes.js";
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
  const answer = await fetchAll().catch((error) => error);
  // A sign-out, another token or another page of the list may have been asked for meanwhile.
  if (number !== numPolls) return;
  if (answer instanceof session.WrongToken) return askForToken("The detector refused this token.");

  if (!document.hidden) timer = setTimeout(poll, POLL_MS);
  const isDown = answer instanceof Error;
  if (!isDown) latest = answer;
  showPage({ isSignedIn: true });
  byId("board").classList.toggle("stale", isDown);
  if (isDown) return showOutage(answer.message, latest?.heardAt);
  showNotices(latest.status);
  showBoard();
}

async function fetchAll() {
  const routes = ["status", prefixRoute(), "demotions", "access"];
  const [status, prefixes, demotions, access] = await Promise.all(routes.map(session.get));
  return { status, prefixes, demotions, isAdmin: access.is_admin, heardAt: new Date() };
}

function showBoard() {
  if (!latest) return;
  const { status, isAdmin } = latest;
  const recent = timeline(status, Number(byId("range").querySelector(":checked").value));
  showWorkload(status, recent);
  showSharing(status, recent);
  showPrefixes(latest);
  showFleet(status, isAdmin);
}

function showPage({ isSignedIn }) {
  byId("sign-in").hidden = isSignedIn;
  byId("controls").hidden = !isSignedIn;
  byId("board").hidden = !latest;
  showControls(latest);
}

function askForToken(refusal) {
  session.signOut();
  latest = null;
  showPage({ isSignedIn: false });
  ["notices", "outage", "feedback"].forEach((id) => fill(id));
  clearExplain();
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
watchPrefixView(poll);
watchControls(poll);
watchExplain();
start();
