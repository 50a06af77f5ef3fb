// The box that asks what a tenant would get for a request.

import { bar } from "./charts.js";
import { button, byId, el, empty, fill, notice, prose } from "./dom.js";
import { plural } from "./numbers.js";
import { post } from "./session.js";

let numQuestions = 0;

export function watchExplain() {
  byId("explain").addEventListener("submit", async (event) => {
    event.preventDefault();
    const number = ++numQuestions;
    const { request, tenant } = Object.fromEntries(new FormData(event.target));
    fill("explanation", empty("Asking. The first answer waits for the model’s tokenizer to load."));
    const shown = await post("explain", { request, tenant: tenant.trim() || null })
      .then(explanation)
      .catch((error) => refusal(error.message));
    if (number === numQuestions) fill("explanation", shown);
  });
}

/** A pasted request must not outlast the session. */
export function clearExplain() {
  numQuestions++;
  byId("explain").reset();
  fill("explanation");
}

const refusal = (cause) => notice("bad", "No answer:", prose(cause));

function explanation({ tenant, is_listed: isListed, policy, answers, errors }) {
  const unlisted = tenant && !isListed && ", which the gateway’s settings do not list,";
  return [
    el("p", el("b", tenant ?? "A new tenant"), unlisted, " has the policy ", el("code", policy), "."),
    answers.map(answer),
    errors.map(refusal),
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
