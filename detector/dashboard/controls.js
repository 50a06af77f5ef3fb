// What the admin token can change. Whatever may widen sharing is confirmed first.

import { button, byId, el, fill, notice, onAction, prose } from "./dom.js";
import { count, plural } from "./numbers.js";
import { labelOf, subjectOf } from "./prefixes.js";
import { post } from "./session.js";

const MODES = { live: "Live", shadow: "Shadow", off: "Off" };
const WIDENING = {
  live: "Tenants will borrow declared and promoted prefixes from each other.",
  shadow: "Nothing will be lent, but voters’ prompts will go to the detector again.",
};
const FEEDBACK_MS = 8000;

let shown;
let feedbackTimer;

export function showControls(latest) {
  shown = latest;
  document.querySelectorAll("[data-admin]").forEach((node) => (node.hidden = !latest?.isAdmin));
  const choice = ([mode, label]) =>
    button("", label, "mode", mode, { "aria-pressed": mode === latest.status.mode });
  fill("mode", latest?.isAdmin ? Object.entries(MODES).map(choice) : null);
  if (!latest) byId("dialog").close();
}

/** `refresh` shows the detector's new state. */
export function watchControls(refresh) {
  const run = (action) => async (value) => {
    try {
      const done = await action(value);
      if (done) report(notice("good", "Done.", done), FEEDBACK_MS);
    } catch (error) {
      report(notice("bad", "That failed.", prose(error.message), " ", button("", "Close", "close")));
    }
    refresh();
  };
  const actions = Object.entries({ mode, demote, lift, name, scale, reload });
  onAction({
    ...Object.fromEntries(actions.map(([key, action]) => [key, run(action)])),
    close: () => report(null),
  });
  byId("cancel").addEventListener("click", () => byId("dialog").close());
}

// Each action returns what it did, or nothing if the operator thought better of it.

async function mode(wanted) {
  const order = Object.keys(MODES);
  const isWider = order.indexOf(wanted) < order.indexOf(shown.status.mode);
  if (isWider && !(await ask(`Switch to ${wanted} mode?`, WIDENING[wanted], "Switch"))) return;
  const { mode } = await post("mode", { mode: wanted });
  if (mode !== wanted) throw new Error(`The mode stays ${mode}, for a cause shown at the top.`);
  return `The mode is ${mode}.`;
}

async function demote(prefix) {
  const row = rowOf(prefix);
  const size = `${plural(row.tokens, "token")} from token ${count(row.first_token)}`;
  const users = `${plural(row.tenants, "voter")} and ${plural(row.borrowers, "borrower")}`;
  const effect = "Every prompt that opens like it, in any branch, stays private until you lift this.";
  if (!(await ask(`Demote ${labelOf(row)}?`, `It has ${size}, ${users}. ${effect}`, "Demote"))) return;
  const { blocks } = await post("demote", { prefix });
  return `${labelOf(row)} is demoted, which took ${plural(blocks, "block")} out of sharing.`;
}

async function lift(id) {
  const demotion = shown.demotions.demotions.find((one) => one.id === id);
  const covers = demotion ? `It covers: ${subjectOf(demotion)}. ` : "";
  const effect = "What is declared is shared at once, and the rest if the tiers clear it again.";
  if (!(await ask(`Lift demotion ${id}?`, covers + effect, "Lift"))) return;
  await post("lift", { id });
  return `Demotion ${id} is lifted.`;
}

async function name(prefix) {
  const advice = "Whoever can open this page sees the name. Leave it empty to take it away.";
  if (!(await ask(`Name ${prefix}`, advice, "Save", rowOf(prefix).name ?? ""))) return;
  const { name } = await post("name", { prefix, name: byId("answer").value });
  return name ? `The prefix is named ${name}.` : "The name is taken away.";
}

async function scale(value) {
  const [tier, replicas] = value.split(" ").map(Number);
  await post("scale", { tier, replicas });
  return `Tier ${tier} will have ${plural(replicas, "replica")}.`;
}

async function reload() {
  const effect = "If a rule was removed or a value allowed, more may be shared.";
  if (!(await ask("Reload the rules from their files?", effect, "Reload"))) return;
  const { version, changed } = await post("rules/reload");
  return changed ? `Rules ${version} are in force.` : "The rules have not changed.";
}

const rowOf = (id) => shown.prefixes.prefixes.find((row) => row.prefix === id);

/** Resolves to whether the operator agreed. With `text`, there is a field that holds it. */
function ask(question, consequence, verb, text) {
  const dialog = byId("dialog");
  fill("question", question);
  fill("consequence", el("p", consequence));
  fill("agree", verb);
  Object.assign(byId("answer"), { hidden: text == null, value: text ?? "" });
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

function report(message, milliseconds) {
  clearTimeout(feedbackTimer);
  fill("feedback", message);
  if (milliseconds) feedbackTimer = setTimeout(() => fill("feedback"), milliseconds);
}
