// Polls the detector, and shows the sign-in form or the board.

import { report, showControls, watchControls } from "./controls.js";
import { byId, fill } from "./dom.js";
import { clearExplain, showExplain, watchExplain } from "./explain.js";
import { showFleet } from "./fleet.js";
import { showLists } from "./lists.js";
import { showNotices, showOutage } from "./notices.js";
import { clockTime, timeline } from "./numbers.js";
import { prefixRoute, showPrefixes, watchPrefixView } from "./prefixes.js";
import { clearSavings, refreshSavings, watchSavings } from "./savings.js";
import * as session from "./session.js";
import { showSharing } from "./sharing.js";
import { showWorkload } from "./workload.js";

const POLL_MS = 2000;

let latest = null;
let wasDown = false;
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
  if (wasDown && !isDown) report(null);
  wasDown = isDown;
  if (isDown) return showOutage(answer.message, latest?.heardAt);
  showNotices(latest.status);
  showBoard();
  refreshSavings();
  showExplain(latest.status);
}

async function fetchAll() {
  const routes = ["status", prefixRoute(), "demotions", "declared", "access"];
  const [status, prefixes, demotions, declared, access] = await Promise.all(routes.map(session.get));
  const allowed = access.is_admin ? await session.get("allowed") : { allowed: [] };
  const lists = { ...demotions, ...declared, ...allowed };
  return { status, prefixes, ...lists, isAdmin: access.is_admin, heardAt: new Date() };
}

function showBoard() {
  if (!latest) return;
  const { status, isAdmin } = latest;
  const recent = timeline(status, Number(byId("range").querySelector(":checked").value));
  const sinceStart = `since ${clockTime(status.started_at)}`;
  const periods = { start: sinceStart, range: recent.label ?? sinceStart };
  showWorkload(status, recent);
  showSharing(status, recent);
  showPrefixes(latest);
  showLists(latest);
  showFleet(status, isAdmin);
  for (const node of document.querySelectorAll("[data-period]")) {
    const text = periods[node.dataset.period];
    if (node.textContent !== text) node.textContent = text;
  }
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
  clearSavings();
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
watchSavings();
start();
