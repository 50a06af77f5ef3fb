// What sharing gains, and what holds it back.

import { bar, columns, portion, ranking, swatch } from "./charts.js";
import { badge, el, fill } from "./dom.js";
import { bytes, count, duration, percent, plural, share } from "./numbers.js";

const HITS = { own: "Own", borrowed: "Borrowed", shadow: "Would be borrowed" };
const REASONS = {
  operator: "By an operator",
  rules: "A new rule matched",
  verdict: "A later verdict",
  dispersion: "Sudden dispersion",
  hammering: "Hammering",
  second_look: "A second look",
  expired: "Votes expired",
  failure: "Workers failed on it",
};

export function showSharing(status, timeline) {
  fill("figures", figures(status, timeline));
  fill("hits", hits(status, timeline));
  fill("threshold", threshold(status.threshold, timeline));
  const matches = Object.entries(status.rules.top_matches);
  fill("rules", ranking("tier1", matches, "No rule has matched"));
  const demotions = Object.entries(status.demotions).map(([key, n]) => [REASONS[key] ?? key, n]);
  fill("demotions", ranking("demoted", demotions, "Nothing has been demoted"));
  fill("safeguard", safeguard(status));
}

const hitShare = (served, kind) => share(served, `${kind}_tokens`, ["prompt_tokens"]);

function figures(status, { total }) {
  const figure = (label, value, note) =>
    el("div.card", el("h2", label), el("strong", value), el("p.note", note));
  const [label, kind] =
    status.mode === "shadow" ? ["Predicted saving", "shadow"] : ["Borrowed", "borrowed"];
  const overall = hitShare(status.served, kind);
  const { p50, p95 } = status.promotion_seconds;
  return [
    figure(
      label,
      percent(hitShare(total.served, kind)),
      Number.isFinite(overall)
        ? `of prompt tokens; ${percent(overall)} since start`
        : "No request yet",
    ),
    figure(
      "Time to promotion",
      duration(p50),
      p50 == null ? "Nothing promoted yet" : `median; ${duration(p95)} at p95`,
    ),
    figure(
      "Promoted blocks",
      count(status.promoted_blocks),
      `each sent by ${plural(status.min_tenants, "tenant")} or more`,
    ),
    figure("Held prompts", bytes(status.held_bytes), `of ${bytes(status.max_held_bytes)} at most`),
  ];
}

function hits(status, timeline) {
  const recent = timeline.total.served;
  const hasShadow = status.mode === "shadow" || recent.shadow_tokens > 0;
  const kinds = Object.keys(HITS).filter((kind) => hasShadow || kind !== "shadow");
  const partsOf = ({ served }) => kinds.map((k) => portion(k, HITS[k], hitShare(served, k)));
  return [
    legend([
      ...kinds.map((kind) => [swatch(kind, HITS[kind]), count(recent[`${kind}_tokens`])]),
      ["All prompt tokens", count(recent.prompt_tokens)],
    ]),
    columns(timeline, partsOf, { whenEmpty: "No request was served in this time" }),
  ];
}

function threshold({ low, relaxed, strictest }, timeline) {
  const score = (value) => String(+value.toPrecision(3));
  const keyOf = (value) => (value < relaxed ? "tightened" : "relaxed");
  const partsOf = ({ low }) =>
    low == null
      ? []
      : [{ key: keyOf(low), label: "Lowest", size: low / relaxed, text: score(low) }];
  const ticks = [relaxed, relaxed / 2, 0].map(score);
  return [
    legend([
      [swatch(keyOf(low), low < relaxed ? "Now, tightened" : "Now, relaxed"), score(low)],
      ["Strictest", score(strictest)],
    ]),
    columns(timeline, partsOf, { whenEmpty: "No reading yet", ticks }),
  ];
}

function safeguard({ probing, audit, suspended, events }) {
  const fact = (label, value) => el("p.fact", el("span", label), el("b", value));
  return [
    fact("Tenants flagged as probing", percent(probing.share)),
    bar(
      [{ key: probing.is_past ? "alarm" : "tightened", size: probing.share }],
      probing.tipping_point,
    ),
    fact("Tipping point τ*", percent(probing.tipping_point)),
    fact("Alarms", count(events.alarms)),
    fact("Audit log", auditState(audit)),
    fact("Suspended tenants", count(suspended.length)),
    suspended.length > 0 &&
      el(
        "ul.accounts",
        suspended.map((name) => el("li", el("code", name))),
      ),
  ];
}

function auditState({ enabled, is_failing: isFailing }) {
  if (!enabled) return badge("idle", "Off");
  return isFailing ? badge("bad", "Failing") : badge("good", "Recording");
}

function legend(entries) {
  return el(
    "div.legend",
    entries.map(([label, value]) => el("span", label, el("b", value))),
  );
}
