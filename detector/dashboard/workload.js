// Which tier the prompts ended at. Those that none judged stand apart, or they would hide the rest.

import { bar, columns, portion, swatch } from "./charts.js";
import { el, fill } from "./dom.js";
import { percent, plural, share } from "./numbers.js";

export const TIERS = {
  tier1: "Tier 1 · rules",
  tier2: "Tier 2 · classifier",
  tier3: "Tier 3 · LLM",
};
const UNJUDGED = { unwanted: "Unwanted", waiting: "Waiting", shed: "Shed" };
const JUDGED = Object.keys(TIERS);
const ALL = [...JUDGED, ...Object.keys(UNJUDGED)];

export function showWorkload(status, timeline) {
  const judged = sharesOf(TIERS, JUDGED);
  const unjudged = sharesOf(UNJUDGED, ALL);
  const ratios = (partsOf) => {
    const overall = partsOf(status);
    const recent = partsOf(timeline.total);
    const { outcomes } = timeline.total;
    return el(
      "div.ratios",
      recent.map((part, n) => ratio(part, outcomes[part.key], overall[n])),
    );
  };

  fill("ratios", ratios(judged), bar(judged(timeline.total)));
  const whenEmpty = "No prompt was judged in this time";
  fill("ratios-over-time", columns(timeline, judged, { whenEmpty }));

  fill("unjudged", ratios(unjudged));
  const options = { whenEmpty: "None in this time", ticks: ["100%", "0"] };
  fill("unjudged-over-time", columns(timeline, unjudged, options));
}

function sharesOf(labels, wholeKeys) {
  return ({ outcomes }) =>
    Object.keys(labels).map((key) => portion(key, labels[key], share(outcomes, key, wholeKeys)));
}

function ratio({ key, label, text }, numPrompts, overall) {
  const node = el(
    "div.ratio",
    swatch(key, label),
    el("strong", text),
    el("span.note", plural(numPrompts ?? 0, "prompt")),
    Number.isFinite(overall.size) && el("span.note", `${overall.text} since start`),
  );
  node.dataset.outcome = key;
  return node;
}
