// The operator's standing orders: declared prefixes, allowed values and demotions.

import { button, el, empty, fill, table } from "./dom.js";
import { clockTime, count } from "./numbers.js";
import { REASONS } from "./sharing.js";

const SOURCES = { file: "From the detector’s file", engine: "From an engine’s file" };

export function showLists({ declared, allowed, demotions, isAdmin }) {
  const show = (id, columns, rows, keyOf, action, whenEmpty) => {
    const all = isAdmin ? { ...columns, Actions: action } : columns;
    fill(id, rows.length ? table(all, rows, { keyOf }) : empty(whenEmpty));
  };
  const idOf = (one) => one.id;
  show("declared", DECLARED, declared, (one) => one.name, undeclare, "No prefix is declared");
  show("allowed", ALLOWED, allowed.toReversed(), idOf, disallow, "No value is allowed here");
  show("standing", DEMOTIONS, demotions.toReversed(), idOf, lift, "No demotion stands");
}

export function subjectOf({ kind, subject, name }) {
  const fixed = { all: "All prefixes of that time", content: "Openings from a file" };
  return fixed[kind] ?? (kind === "tenant" ? `Tenant ${subject}` : (name ?? subject));
}

const DECLARED = {
  Name: ({ name, source }) => [el("p", name), source in SOURCES && el("p.note", SOURCES[source])],
  Tokens: ({ tokens }) => (tokens ? count(tokens) : "None yet"),
  "Pinned on": ({ pinned, engines }) => `${pinned} of ${engines}`,
};
const ALLOWED = {
  Value: (one) => [el("p", one.value), el("p.note.facts", el("code", one.id), el("span", `by ${one.by}`))],
  Since: (one) => clockTime(one.created_at),
};
const DEMOTIONS = {
  Of: (one) => [
    el("p", subjectOf(one)),
    el("p.note.facts", el("code", one.id), el("span", REASONS[one.reason] ?? one.reason)),
  ],
  Since: (one) => clockTime(one.created_at),
  Ends: (one) => (one.until == null ? "When lifted" : clockTime(one.until)),
};

const remove = (action, value, label) => button("", "Remove", action, value, { "aria-label": `Remove ${label}` });
const undeclare = ({ name, source }) => (source in SOURCES ? "–" : remove("undeclare", name, name));
const disallow = (one) => remove("disallow", one.id, one.value);
const lift = (one) => button("", "Lift", "lift", one.id);
