// The list of prefixes, and those that lose most. The detector does the paging.

import { ranking } from "./charts.js";
import { badge, button, byId, el, empty, fill, keyed, onAction } from "./dom.js";
import { styled, table, withAttributes } from "./dom.js";
import { clockTime, count, plural } from "./numbers.js";

const PAGE_ROWS = 20;
const MAX_INDENTS = 5;
const MAX_FOLDED = 200;
const STATES = {
  shared: ["good", "Shared"],
  waiting: ["idle", "Waiting"],
  reading: ["idle", "Being read"],
  stopped: ["warn", "Stopped"],
  demoted: ["bad", "Demoted"],
  missed: ["warn", "Missed"],
};
const SORT_KEYS = {
  Tokens: "tokens",
  Tenants: "tenants",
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

export function showPrefixes({ status, prefixes: page, isAdmin }) {
  const option = (value, label) => withAttributes(el("option", label), { value });
  const states = Object.entries(STATES).map(([state, [, label]]) =>
    option(state, `${label} (${count(page.states[state])})`),
  );
  fill("state-filter", option("", "Any state"), states);

  const hasModels = new Set(status.engines.map((engine) => engine.model)).size > 1;
  const columns = {
    Prefix: (row) => identity(row, hasModels),
    State: (row) => [stateBadge(row, status), why(row, status).map((line) => el("p.note", line))],
    ...Object.fromEntries(
      Object.entries(SORT_KEYS).map(([heading, key]) => [
        heading,
        (row) => (key.endsWith("_seen") ? clockTime : count)(row[key]),
      ]),
    ),
    ...(isAdmin && { Actions: actions }),
  };
  const none = page.total || isFiltered() ? "No prefix here" : "Nothing is declared, or common to several tenants";
  const options = { keyOf: (row) => row.prefix, headingCell: heading };
  fill("prefixes", page.prefixes.length ? table(columns, page.prefixes, options) : empty(none));
  fill("pager", pager(page));

  const losses = page.most_lost.map((row) => [loss(row), row.lost_savings, row.prefix]);
  fill("losses", ranking("stopped", losses, "No common opening is known to be lost"));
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

/** A shared prefix is lent only in live mode, and only as far as it is pinned. */
function stateBadge(row, { mode }) {
  if (row.state !== "shared") return badge(...STATES[row.state]);
  if (mode !== "live") return badge("idle", "Shared when live");
  if (!row.pinned_tokens) return badge("warn", "Not pinned");
  const isPart = row.stopped_by || row.demotion || row.pinned_tokens < row.shared_tokens;
  return isPart ? badge("warn", "Partly shared") : badge(...STATES.shared);
}

function why(row, { mode, min_tenants: needed }) {
  const { state, votes, shared_tokens: shared, pinned_tokens: pinned } = row;
  const isWaiting = state === "waiting" || state === "reading";
  const hasVotes = state === "waiting" && votes >= needed;
  return [
    hasVotes && "It has its votes, and is shared once a voter sends it again",
    isWaiting && !hasVotes && `${votes} of ${needed} votes`,
    (row.stopped_by || state === "missed") && cause(row),
    row.demotion && [`${state === "demoted" ? "From" : "Demoted from"} token ${count(row.stop_token)}, by `, el("code", row.demotion)],
    shared > 0 && shared < row.tokens && row.stop_token == null &&
      `Up to token ${count(row.first_token + shared)}; the rest waits for voters`,
    mode === "live" && pinned < shared && `${count(pinned)} of ${plural(shared, "token")} pinned on every engine`,
  ].filter(Boolean);
}

function cause({ stopped_by: reason, stopped_by_tier: tier, stop_token: token, leaves, leaves_at: at }) {
  if (reason) return [`Tier ${tier} stops it at token ${count(token)}: `, el("code", reason)];
  return leaves ? `Leaves “${leaves}” at token ${count(at)}` : "Several tenants send it, and it is not declared";
}

const loss = (row) => [
  button(".link", labelOf(row), "find", row.prefix),
  el("p.note", cause(row), `. Each request loses ${plural(row.lost_tokens, "token")}.`),
];

/** Of a missed opening only digests are known, so nothing can be done to it. */
function actions(row) {
  if (row.state === "missed") return "–";
  const act = (label, action, value) =>
    keyed(action, button("", label, action, value, { "aria-label": `${label} ${labelOf(row)}` }));
  return el(
    "div.actions",
    act("Name", "name", row.prefix),
    row.state !== "demoted" && act("Demote", "demote", row.prefix),
    row.demotion && act("Lift", "lift", row.demotion),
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
