// What sharing gains, and what holds it back.

import { bar, columns, legend, portion, ranking, swatch } from "./charts.js";
import { badge, el, fill, withAttributes } from "./dom.js";
import { bytes, count, duration, percent, plural, share } from "./numbers.js";

const HITS = { own: "Own", borrowed: "Borrowed", shadow: "Would be borrowed" };
export const REASONS = {
  operator: "By an operator",
  rules: "A new rule matched",
  verdict: "A later verdict",
  dispersion: "Safeguard: sudden new borrowers",
  hammering: "Safeguard: a repeated guess",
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
  fill("demotions", ranking("demoted", demotions, "It has not ended for any prefix"));
  fill("safeguard", safeguard(status));
  fill("held", `${bytes(status.held_bytes)} of ${bytes(status.max_held_bytes)}`);
}

const hitShare = (served, kind) => share(served, `${kind}_tokens`, ["prompt_tokens"]);

function figures(status, { total }) {
  const figure = ([label, value, note], period) =>
    el("div.card", el("h2", label, " ", period), el("strong", value), el("p.note", note));
  const over = (period) => withAttributes(el("span.period"), { "data-period": period });
  const now = () => el("span.period", "now");
  const { p50, p95 } = status.promotion_seconds;
  const latency = `Median, from the last voter’s prompt; ${duration(p95)} at p95`;
  const promoted = `Runs of tokens that ${plural(status.min_tenants, "voter")} sent and the tiers cleared`;
  return [
    figure(saving(status.mode, total.served), over("range")),
    figure(pins(status.engines.filter((engine) => engine.connected)), now()),
    figure(["Promoted blocks", count(status.promoted_blocks), promoted], now()),
    figure(["Time to promotion", duration(p50), p50 == null ? "None in this time" : latency], over("start")),
  ];
}

function pins(engines) {
  const total = (kind) => engines.reduce((n, engine) => n + engine[`${kind}_tokens`], 0);
  const notes = [
    `SafeKV’s copies of shared text, on ${plural(engines.length, "engine")}`,
    total("seeding") && `${count(total("seeding"))} more to compute`,
    total("unfit") && `${count(total("unfit"))} do not fit`,
  ];
  return ["Pinned tokens", count(total("pinned")), notes.filter(Boolean).join("; ")];
}

/** Each share is of the tokens served in its own mode, or a switch would dilute it. */
function saving(mode, served) {
  const { prompt_tokens: all = 0, shadow_prompt_tokens: inShadow = 0 } = served;
  const [label, part = 0, whole, fate] =
    mode === "shadow" || (all > 0 && all === inShadow)
      ? ["Predicted saving", served.shadow_tokens, inShadow, "in shadow mode would be borrowed"]
      : ["Borrowed", served.borrowed_tokens, all - inShadow, "came from shared prefixes"];
  const note = `${count(part)} of ${count(whole)} prompt tokens ${fate}`;
  return [label, percent(part / whole), whole ? note : "No request in this time and mode"];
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
    fact("Tipping point", percent(probing.tipping_point)),
    fact("Alarms since the start", count(events.alarms)),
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
