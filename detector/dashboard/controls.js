// What the admin token can change. Whatever may widen sharing is confirmed first.

import { button, byId, el, fill, notice, onAction, prose } from "./dom.js";
import { asked } from "./explain.js";
import { subjectOf } from "./lists.js";
import { count, plural } from "./numbers.js";
import { labelOf } from "./prefixes.js";
import { post } from "./session.js";

const MODES = { live: "Live", shadow: "Shadow", off: "Off" };
const WIDENING = {
  live: "Tenants will borrow declared and promoted prefixes.",
  shadow: "Nothing will be lent, but voters’ prompts will go to the detector again.",
};
const FEEDBACK_MS = 12_000;

let shown;
let feedbackTimer;
/** While a failure is on show, the conditions that could have caused it. Null until they are known. */
let failedIn;

export function showControls(latest) {
  if (latest && latest !== shown && failedIn !== undefined) {
    const { mode, ready, rules, state_error: stateError } = latest.status;
    const conditions = JSON.stringify([mode, ready, rules.version, rules.error, stateError]);
    if ((failedIn ??= conditions) !== conditions) report(null);
  }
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
    report(await action(value).catch((error) => error));
    refresh();
  };
  const actions = Object.entries({ mode, demote, lift, name, scale, reload, allow, disallow, declare, undeclare });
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
  const size = `${plural(row.shared_tokens || row.tokens, "token")} from token ${count(row.first_token)}`;
  const effect = "Every prompt that begins with it, in any branch, stays private until you lift this.";
  if (!(await ask(`Demote ${labelOf(row)}?`, `It has ${size}. ${effect}`, "Demote"))) return;
  const { ended } = await post("demote", { prefix });
  const kept = (n) => n > 0 && `, and ${count(n)} stay shared`;
  const lost = (one) => el("li", `${labelOf(one)}: ${plural(one.tokens, "token")}`, kept(one.kept_tokens));
  const outcome = ended.length ? ["This ended the sharing of:", el("ul", ended.map(lost))] : "None of it was shared.";
  return [`${labelOf(row)} is demoted. `, outcome];
}

async function lift(id) {
  const demotion = shown.demotions.find((one) => one.id === id);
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

async function allow(value) {
  const effect = `Tiers 1 and 2 will pass “${value}” in every voter’s prompt, so any tenant may come to
    confirm it. It is kept in the detector’s state folder until you remove it.`;
  if (!(await ask("Is this value public?", effect, "Allow"))) return;
  await post("allow", { value });
  return "It is allowed. Held prompts are judged again, and others when voters next send them.";
}

async function disallow(id) {
  await post("disallow", { id });
  return "It is no longer allowed, and promoted prefixes are checked again.";
}

async function declare() {
  const { request, prompts } = asked;
  const flagged = new Set(prompts.flatMap((one) => one.findings.map(({ value }) => value))).size;
  const effect = [
    "Its system prompt and tools will be shared with no votes, so any tenant can confirm them.",
    flagged > 0 && ` That includes whichever of the ${plural(flagged, "flagged value")} they hold.`,
    " Give it a name. It replaces a declaration of the same name.",
  ];
  if (!(await ask("Declare this request?", effect, "Declare", ""))) return;
  const name = byId("answer").value.trim().toWellFormed();
  if (!name) throw new Error("A declaration needs a name.");
  await post("declare", `{"name": ${JSON.stringify(name)}, "requests": [${asBody(request)}]}`);
  return `${name} is declared. Each engine lends it once it has pinned it.`;
}

/** Pasted JSON is passed on as it is, since parsing would reorder keys and respell numbers. */
function asBody(request) {
  if (/^\s*\{\s*["'“}]/.test(request)) return request.trim();
  if (/^\s*\[\s*\{\s*["'“}]/.test(request)) return `{"messages": ${request.trim()}}`;
  return JSON.stringify({ messages: [{ role: "system", content: request.toWellFormed() }] });
}

async function undeclare(name) {
  const effect = "Tenants will stop borrowing it, and its text is deleted.";
  if (!(await ask(`Remove the declaration ${name}?`, effect, "Remove"))) return;
  await post("undeclare", { name });
  return `${name} is no longer declared.`;
}

const rowOf = (id) => shown.prefixes.prefixes.find((row) => row.prefix === id);

/** Resolves to whether the operator agreed. With `text`, there is a field that holds it. */
function ask(question, consequence, verb, text) {
  const dialog = byId("dialog");
  fill("question", question);
  fill("consequence", el("p", consequence));
  fill("agree", verb);
  Object.assign(byId("answer"), { hidden: text == null, value: text ?? "" });
  report(null);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

/** Shows what was done for a while, or an error until it may no longer hold. */
export function report(outcome) {
  const hasFailed = outcome instanceof Error;
  clearTimeout(feedbackTimer);
  failedIn = hasFailed ? null : undefined;
  const [tone, headline] = hasFailed ? ["bad", "That failed."] : ["good", "Done."];
  const words = hasFailed ? prose(outcome.message) : outcome;
  fill("feedback", outcome && notice(tone, headline, words, " ", button(".link", "Close", "close")));
  if (outcome && !hasFailed) feedbackTimer = setTimeout(() => report(null), FEEDBACK_MS);
}
