// The list of prefixes, the stops that cost most, and the demotions. The detector does the paging.

import { ranking } from "./charts.js";
import { badge, button, byId, el, empty, fill, onAction } from "./dom.js";
import { styled, table, withAttributes } from "./dom.js";
import { clockTime, count, plural } from "./numbers.js";
import { REASONS } from "./sharing.js";

const PAGE_ROWS = 20;
const MAX_INDENTS = 5;
const MAX_FOLDED = 200;
const STATES = {
  shared: ["good", "Shared"],
  waiting: ["idle", "Waiting for votes"],
  reading: ["idle", "Being read"],
  stopped: ["warn", "Stopped"],
  demoted: ["bad", "Demoted"],
};
const SORT_KEYS = {
  Tokens: "tokens",
  Voters: "tenants",
  Borrowers: "borrowers",
  Saved: "saved_tokens",
  Lost: "lost_savings",
  "First seen": "first_seen",
  "Last seen": "last_seen",
};

const view = { sort: "tenants", ascending: false, offset: 0, folded: [] };
const filters = () => ({ search: byId("search").value.trim(), state: byId("state-filter").value });
const isFiltered = () => Object.values(filters()).some(Boolean);

export function prefixRoute() {
  const query = Object.entries({ ...view, ...filters(), limit: PAGE_ROWS });
  return `prefixes?${new URLSearchParams(query.filter(([, value]) => value !== ""))}`;
}

/** `refresh` fetches the list again. */
export function watchPrefixView(refresh) {
  const change = (changes) => {
    Object.assign(view, changes);
    refresh();
  };
  byId("filters").addEventListener("input", () => change({ offset: 0 }));
  onAction({
    sort: (sort) => change({ sort, ascending: sort === view.sort && !view.ascending, offset: 0 }),
    page: (offset) => change({ offset: Number(offset) }),
    fold: (id) => change({ folded: [...view.folded, id].slice(-MAX_FOLDED) }),
    unfold: (id) => change({ folded: view.folded.filter((other) => other !== id) }),
    find(id) {
      byId("search").value = id;
      byId("state-filter").value = "";
      byId("search").focus();
      change({ offset: 0 });
    },
  });
}

export const labelOf = (row) => row.name ?? row.prefix;

export function showPrefixes({ status, prefixes: page, demotions, isAdmin }) {
  const option = (value, label) => withAttributes(el("option", label), { value });
  const states = Object.entries(STATES).map(([state, [, label]]) =>
    option(state, `${label} (${count(page.states[state])})`),
  );
  fill("state-filter", option("", "Any state"), states);

  const hasModels = new Set(status.engines.map((engine) => engine.model)).size > 1;
  const columns = {
    Prefix: (row) => identity(row, hasModels),
    State: (row) => [stateBadge(row), el("p.note", why(row, status.min_tenants))],
    ...Object.fromEntries(
      Object.entries(SORT_KEYS).map(([heading, key]) => [
        heading,
        (row) => (key.endsWith("_seen") ? clockTime : count)(row[key]),
      ]),
    ),
    ...(isAdmin && { Actions: actions }),
  };
  const none = page.total || isFiltered() ? "No prefix here" : "No two voters have sent the same opening";
  fill("prefixes", page.prefixes.length ? table(columns, page.prefixes, heading) : empty(none));
  fill("pager", pager(page));

  const losses = page.most_lost.map((row) => [loss(row), row.lost_savings]);
  fill("losses", ranking("stopped", losses, "No stop cuts a common prefix short"));
  fill("standing", standing(demotions.demotions, isAdmin));
}

function heading(text) {
  const key = SORT_KEYS[text];
  if (!key) return el("th", text);
  const order = key !== view.sort ? null : view.ascending ? "ascending" : "descending";
  return withAttributes(el("th", button(".plain", text, "sort", key)), { "aria-sort": order });
}

function identity(row, hasModels) {
  const isTree = !isFiltered();
  const isOpen = !view.folded.includes(row.prefix);
  const branches = `${count(row.branches)} ${row.branches === 1 ? "branch" : "branches"}`;
  const facts = [
    row.name && el("code", row.prefix),
    row.declared && el("span", "declared"),
    row.parent && el("span", `from token ${count(row.first_token)}`),
    hasModels && el("span", row.model),
    isTree &&
      row.branches > 0 &&
      button(".plain", branches, isOpen ? "fold" : "unfold", row.prefix, { "aria-expanded": isOpen }),
  ];
  const node = el(
    row.parent ? "div.branch" : "div",
    el("p", row.name ? el("b", row.name) : el("code", row.prefix)),
    el("p.note.facts", facts),
  );
  const indents = isTree ? Math.min(row.depth, MAX_INDENTS) : 0;
  return styled(node, { marginLeft: `${16 * Math.max(0, indents - 1)}px` });
}

function stateBadge({ state, stopped_by: stoppedBy }) {
  return state === "shared" && stoppedBy ? badge("warn", "Partly shared") : badge(...STATES[state]);
}

function why(row, needed) {
  const end = count(row.first_token + row.shared_tokens);
  if (row.stopped_by) return stop(row);
  if (row.demotion) return [`From token ${count(row.stop_token)}, by `, el("code", row.demotion)];
  if (row.state === "reading") return `${row.votes} of ${needed} votes`;
  if (row.state === "waiting") return `Needs ${plural(needed, "voter")}`;
  return row.shared_tokens < row.tokens && `Up to token ${end}; the rest lacks votes`;
}

function stop(row) {
  const place = `at token ${count(row.stop_token)}`;
  return [`Tier ${row.stopped_by_tier} stops it ${place}: `, el("code", row.stopped_by)];
}

const loss = (row) => [
  button(".link", labelOf(row), "find", row.prefix),
  el("p.note", stop(row), `. ${plural(row.lost_tokens, "token")} follow.`),
];

function actions(row) {
  const act = (label, action, value) =>
    button("", label, action, value, { "aria-label": `${label} ${labelOf(row)}` });
  return el(
    "div.actions",
    act("Name", "name", row.prefix),
    row.demotion ? act("Lift", "lift", row.demotion) : act("Demote", "demote", row.prefix),
  );
}

function pager({ total, prefixes: rows }) {
  const { offset } = view;
  if (!offset && total <= PAGE_ROWS) return null;
  const lastOffset = Math.max(0, Math.ceil(total / PAGE_ROWS) - 1) * PAGE_ROWS;
  const turn = (label, to, isOff) => button("", label, "page", to, { disabled: isOff ? "" : null });
  const shown = rows.length ? `${count(offset + 1)}–${count(offset + rows.length)}` : "None";
  return [
    el("span.note", `${shown} of ${count(total)}`),
    turn("Previous", Math.min(offset - PAGE_ROWS, lastOffset), !offset),
    turn("Next", offset + PAGE_ROWS, offset >= lastOffset),
  ];
}

export function subjectOf({ kind, subject, name }) {
  const fixed = { all: "All prefixes of that time", content: "Openings from a file" };
  return fixed[kind] ?? (kind === "tenant" ? `Tenant ${subject}` : (name ?? subject));
}

function standing(demotions, isAdmin) {
  const columns = {
    Of: (one) => [
      el("p", subjectOf(one)),
      el("p.note.facts", el("code", one.id), el("span", REASONS[one.reason] ?? one.reason)),
    ],
    Since: (one) => clockTime(one.created_at),
    Ends: (one) => (one.until == null ? "When lifted" : clockTime(one.until)),
    ...(isAdmin && { Actions: (one) => button("", "Lift", "lift", one.id) }),
  };
  return demotions.length ? table(columns, demotions.toReversed()) : empty("No demotion stands");
}
