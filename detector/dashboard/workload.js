// How much each tier did, and what became of each prompt.

import { bar, columns, legend, swatch } from "./charts.js";
import { el, fill, withAttributes } from "./dom.js";
import { count, percent, plural, sum } from "./numbers.js";

export const TIERS = { 1: "Tier 1 · rules", 2: "Tier 2 · classifier", 3: "Tier 3 · LLM" };
const READS = {
  1: "Checks every prompt",
  2: "Reads what is not yet shared",
  3: "Settles Tier 2’s doubts",
};
const RESULTS = {
  cleared: ["Cleared", "Found harmless, and its vote promoted some text"],
  shared: ["Already shared", "Found harmless, and its common text was shared before"],
  stopped: ["Stopped", "A tier found private text in it, or in a copy of it"],
  demoted: ["Demoted", "A demotion covers it"],
  too_few_voters: ["Too few voters", "Found harmless, and its vote waits for others"],
  waiting: ["Queued", "Waits for a tier"],
  shed: ["Dropped", "Dropped from the queue, and stays private"],
  unread: ["Not read", "A voter’s, sent while sharing was off or with nothing to share"],
  non_voter: ["Not a voter’s", "It may borrow, and its text never leaves the engine"],
};

export function showWorkload(status, timeline) {
  fill(
    "workload",
    status.tiers.map((tier) => tierWork(tier, timeline.total)),
  );
  fill("workload-over-time", overTime(timeline));
  fill("results", results(timeline.total));
}

function tierWork({ tier, replicas }, total) {
  const { prompts = 0, chars, stops } = total.tiers[tier];
  const reached = prompts / sum(total.results);
  const lines = [plural(prompts, "prompt"), plural(chars, "character"), plural(stops, "stop")];
  const [here, inPaper] = besidePaper(tier, total);
  const node = el(
    "div",
    swatch(`tier${tier}`, TIERS[tier]),
    el("p.note", READS[tier]),
    el("strong", replicas.length || prompts ? percent(reached) : "Off"),
    bar([{ key: `tier${tier}`, size: reached }]),
    el(
      "ul",
      lines.map((line) => el("li", line)),
    ),
    el("p.note.paper", el("span", here), el("span", `SafeKV paper: ${inPaper}`)),
  );
  return withAttributes(node, { "data-tier": tier });
}

/** The paper's tiers read every request. These read only voters’. */
function besidePaper(tier, { tiers, results }) {
  const stops = Object.values(tiers).map((work) => work.stops ?? 0);
  const toTier3 = (tiers[3].prompts ?? 0) / sum(results);
  return {
    1: [`${percent(stops[0] / sum(stops))} of all stops`, "60–70%"],
    2: [`${percent(1 - toTier3)} end by this tier`, "over 92%"],
    3: [`${percent(toTier3)} get this far`, "under 8%"],
  }[tier];
}

function overTime(timeline) {
  const checked = ({ tiers }) => [1, 2, 3].map((tier) => tiers[tier].prompts ?? 0);
  const most = Math.max(2, ...timeline.columns.flatMap(checked));
  // A later tier's prompts are among an earlier one's, so each is drawn within the one before.
  const partsOf = (column) =>
    checked(column)
      .map((n, i, all) => ({
        key: `tier${i + 1}`,
        label: `Tier ${i + 1}`,
        size: (n - (all[i + 1] ?? 0)) / most,
        text: plural(n, "prompt"),
      }))
      .reverse();
  const ticks = [count(most), "0"];
  return columns(timeline, partsOf, { whenEmpty: "No voter sent a prompt in this time", ticks });
}

function results({ results, served }) {
  const { requests = 0, voter_requests: ofVoters = 0 } = served;
  const counts = { ...results, unread: Math.max(0, ofVoters - sum(results)), non_voter: requests - ofVoters };
  const shareOf = (key) => (counts[key] ?? 0) / sum(counts);
  const line = ([key, [label, meaning]]) =>
    withAttributes(
      el(
        "li",
        el("p", swatch(key, label), el("span.note", meaning)),
        el("b", count(counts[key])),
        el("span.note", percent(shareOf(key))),
      ),
      { "data-result": key },
    );
  return [
    legend([["All prompts", count(sum(counts))]]),
    bar(Object.keys(RESULTS).map((key) => ({ key, size: shareOf(key) }))),
    el("ul.results", Object.entries(RESULTS).map(line)),
  ];
}
