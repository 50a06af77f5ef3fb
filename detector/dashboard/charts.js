// Charts made of plain boxes, so that they follow the page's width. A `key` picks the colour.

import { el, empty, keyed, styled, table } from "./dom.js";
import { count, duration, percent } from "./numbers.js";

const length = (fraction) => `${100 * Math.min(1, fraction || 0)}%`;

export const swatch = (key, label) => el(`span.swatch.${key}`, label);

/**
 * A stack for each column of the timeline. `partsOf(column)` gives `{key, label, size, text}` from
 * the bottom up, with sizes from 0 to 1. `ticks` label the axis from the top down.
 */
export function columns(timeline, partsOf, { whenEmpty, ticks = ["100%", "50%", "0"] }) {
  const all = timeline.columns.map((column) => ({ ago: column.ago, parts: partsOf(column) }));
  const drawn = all.filter(({ parts }) => parts.some((part) => part.size > 0));
  const times = [timeline.seconds, timeline.seconds / 2, 0].map(moment);
  return el(
    "div.chart",
    el(
      "div.ticks",
      ticks.map((tick) => el("span", tick)),
    ),
    el("div.plot", drawn.length ? all.map(stack) : empty(whenEmpty)),
    el(
      "div.times",
      times.map((time) => el("span", time)),
    ),
    drawn.length > 0 && values(drawn),
  );
}

/** One bar, split among `{key, size}`. `mark` puts a line across it. */
export function bar(parts, mark) {
  const pieces = parts.filter((part) => part.size > 0);
  return el(
    "div.bar",
    pieces.map(({ key, size }) => styled(el(`i.${key}`), { width: length(size) })),
    mark != null && styled(el("b.mark"), { left: length(mark) }),
  );
}

export const legend = (entries) =>
  el(
    "div.legend",
    entries.map(([label, value]) => el("span", label, el("b", value))),
  );

/** `[label, count]` pairs, the largest first. A third item is the entry's key, for `keyed`. */
export function ranking(key, entries, whenEmpty) {
  const sorted = entries.filter(([, n]) => n > 0).sort((a, b) => b[1] - a[1]);
  if (!sorted.length) return empty(whenEmpty);
  const row = ([label, n, id]) =>
    keyed(id, el("li", el("span", label), el("b", count(n)), bar([{ key, size: n / sorted[0][1] }])));
  return el("ol.ranking", sorted.map(row));
}

/** A part of a stack that shows a share. */
export const portion = (key, label, size) => ({ key, label, size, text: percent(size) });

/** For a keyboard, a finger or a screen reader. */
function values(drawn) {
  const cells = drawn[0].parts.map(({ label }, n) => [label, ({ parts }) => parts[n].text]);
  const headings = { When: ({ ago }) => moment(ago), ...Object.fromEntries(cells) };
  const list = el("div.scroll.short", table(headings, drawn.toReversed()));
  return el("details", el("summary", "Values"), list);
}

function stack({ ago, parts }) {
  const drawn = parts.filter((part) => part.size > 0);
  if (!drawn.length) return el("div.stack");
  const lines = parts.map((part) => el("p", swatch(part.key, part.label), el("b", part.text)));
  return el(
    "div.stack",
    drawn.map(({ key, size }) => styled(el(`i.${key}`), { height: length(size) })),
    el("div.tip", el("p.note", moment(ago)), lines.reverse()),
  );
}

function moment(secondsAgo) {
  return secondsAgo ? `${duration(secondsAgo)} ago` : "now";
}
