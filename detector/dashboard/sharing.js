// What sharing gains, and what holds it back.

import { bar, columns, legend, portion, ranking, swatch } from "./charts.js";
import { badge, el, fill } from "./dom.js";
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
}

const hitShare = (served, kind) => share(served, `${kind}_tokens`, ["prompt_tokens"]);

function figures(status, { total }) {
  const figure = (label, value, note) =>
    el("div.card", el("h2", label), el("strong", value), el("p.note", note));
  const { p50, p95 } = status.promotion_seconds;
  const memory = `Voters’ prompts wait in memory for votes, up to ${bytes(status.max_held_bytes)}`;
  return [
    figure(...saving(status.mode, total.served)),
    figure(
      "Time to promotion",
      duration(p50),
      p50 == null
        ? "Nothing has been promoted yet"
        : `Median, from the last voter’s prompt to sharing; ${duration(p95)} at p95`,
    ),
    figure(
      "Promoted blocks",
      count(status.promoted_blocks),
      `Runs of tokens that ${plural(status.min_tenants, "voter")} sent and the tiers cleared`,
    ),
    figure("Held prompts", bytes(status.held_bytes), memory),
  ];
}

/** Each share is of the tokens served in its own mode, or a switch would dilute it. */
function saving(mode, served) {
  const { prompt_tokens: all = 0, shadow_prompt_tokens: inShadow = 0 } = served;
  const [label, part = 0, whole, fate] =
    mode === "shadow" || (all > 0 && all === inShadow)
      ? ["Predicted saving", served.shadow_tokens, inShadow, "in shadow mode would be borrowed"]
      : ["Borrowed", served.borrowed_tokens, all - inShadow, "came from other tenants’ copies"];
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
