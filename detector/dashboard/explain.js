// The box that shows what a tenant would get for a request, and all that the tiers flag in it.

import { bar } from "./charts.js";
import { button, byId, el, empty, fill, keyed, notice, prose } from "./dom.js";
import { plural } from "./numbers.js";
import { paced, post } from "./session.js";

const CONTEXT_CHARS = 240;

/** The question on show: its `request` and `tenant`, and the `prompts` that the tiers made of it. */
export let asked = null;

export function watchExplain() {
  const form = byId("explain");
  form.addEventListener("input", forget);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    forget();
    const { request, tenant } = Object.fromEntries(new FormData(form));
    if (!request.trim()) return fill("explanation", empty("Paste a request first."));
    const question = (asked = { request, tenant: tenant.trim() || null });
    fill("explanation", empty("Asking. The first answer waits for the model’s tokenizer to load."));
    await explain(question);
    await find(question);
  });
}

/** Keeps an answer true. The findings cost far more, and are sought again only under new rules. */
export function showExplain({ rules }) {
  if (!asked?.isAnswered) return;
  explainAgain();
  if (asked.rules && asked.rules !== rules.version) find(asked);
}

/** A pasted request must not outlast the session. */
export function clearExplain() {
  forget();
  byId("explain").reset();
}

function forget() {
  asked = null;
  ["explanation", "findings"].forEach((id) => fill(id));
}

const explainAgain = paced(() => explain(asked));

async function explain(question) {
  const { request, tenant } = question;
  const shown = await post("explain", { request, tenant }).then(explanation, refusal("No answer:"));
  question.isAnswered = true;
  if (question === asked) fill("explanation", shown);
}

async function find(question) {
  if (question !== asked) return;
  question.rules = null;
  if (!question.prompts) fill("findings", empty("The tiers are reading it."));
  const answer = await post("findings", { request: question.request }).catch((error) => error);
  Object.assign(question, { rules: answer.rules, prompts: answer.prompts });
  if (question !== asked) return;
  if (answer instanceof Error) return fill("findings", refusal("No findings:")(answer));
  const declare = el("div.controls", button("", "Declare this request", "declare"));
  fill("findings", answer.prompts.map((one) => findings(one, answer.prompts.length > 1)), declare);
}

const refusal = (headline) => (error) => notice("bad", headline, prose(error.message ?? error));

function explanation({ tenant, is_listed: isListed, policy, answers, errors }) {
  const unlisted = tenant && !isListed && ", which the gateway’s settings do not list,";
  return [
    el("p", el("b", tenant ?? "A new tenant"), unlisted, " has the policy ", el("code", policy), "."),
    answers.map(answer),
    errors.map(refusal("No answer:")),
  ];
}

function answer({ message, tokens, shared_tokens: lent, shadow_tokens: foretold, ...rest }) {
  const { engines, model, prefix } = rest;
  const where = `${model}, on ${engines.length > 3 ? plural(engines.length, "engine") : engines.join(", ")}`;
  return el(
    "div.answer",
    bar([
      { key: "borrowed", size: lent / tokens },
      { key: "shadow", size: foretold / tokens },
    ]),
    el("p", prose(message)),
    el("p.note.facts", el("span", where), prefix && button(".link", "Show its prefix", "find", prefix)),
  );
}

function findings({ models, text, findings: found, is_whole: isWhole }, namesModels) {
  const values = [...Map.groupBy(found, (one) => one.value).values()];
  const verdict = `The tiers flag ${values.length ? plural(values.length, "value") : "nothing"}`;
  const where = namesModels ? ` for ${models.join(", ")}` : "";
  return el(
    "div.answer",
    el("p", el("b", `${verdict}${where}.`), !isWhole && " They did not read to the end, so there may be more."),
    found.length > 0 && [el("pre.marked", marked(text, found)), el("ul.flagged", values.map(flagged))],
  );
}

/** The detector counts code points. A long run of text with no finding is cut in the middle. */
function marked(text, found) {
  const chars = [...text];
  const between = (from, to) =>
    to - from < 3 * CONTEXT_CHARS
      ? chars.slice(from, to).join("")
      : [between(from, from + CONTEXT_CHARS), el("span.note", " […] "), between(to - CONTEXT_CHARS, to)];
  const pieces = found.map((one, n) => [between(found[n - 1]?.end ?? 0, one.start), el("mark", one.value)]);
  return [pieces, between(found.at(-1).end, chars.length)];
}

function flagged([{ value, tier, reason }, ...repeats]) {
  const label = reason.replace(/^doubt:/, "");
  const cause = [`Tier ${tier} ${label === reason ? "found" : "suspects"} `, el("code", label)];
  const node = el(
    "li",
    el("div", el("p", value), el("p.note", cause, repeats.length > 0 && `, ${repeats.length + 1} times`)),
    button("", "Allow", "allow", value, { "aria-label": `Allow ${value}` }),
  );
  return keyed(value, node);
}
