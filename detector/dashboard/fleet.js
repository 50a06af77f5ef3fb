// The tiers, their workers and the engines.

import { swatch } from "./charts.js";
import { badge, button, el, empty, fill, table } from "./dom.js";
import { count, duration, percent, share } from "./numbers.js";
import { TIERS } from "./workload.js";

export function showFleet({ tiers, engines, rules }, isAdmin) {
  fill("tiers", table(isAdmin ? { ...TIER_COLUMNS, Scale: scaleButtons } : TIER_COLUMNS, tiers));

  const byName = engines.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  fill("engines", engines.length ? table(ENGINE_COLUMNS, byName) : empty("None has connected"));

  const workers = tiers.flatMap(({ tier, replicas }) => replicas.map((one) => ({ ...one, tier })));
  const columns = {
    Tier: ({ tier }) => swatch(`tier${tier}`, `Tier ${tier}`),
    Rules: (worker) => (worker.rules ? el("code", worker.rules) : "–"),
    Process: ({ host, pid }) => (host ? el("p", host, " ", el("span.note", pid)) : "–"),
    State: (worker) => workerState(worker, rules.version),
  };
  fill("workers", table(columns, workers));
}

const TIER_COLUMNS = {
  Tier: ({ tier }) => swatch(`tier${tier}`, TIERS[tier]),
  Replicas: replicaState,
  Backlog: (tier) => count(tier.backlog),
  "Batch p50": (tier) => duration(tier.batch_seconds.p50),
  "Batch p95": (tier) => duration(tier.batch_seconds.p95),
  Restarts: ({ restarts, replicas, last_error: error }) => [
    count(restarts),
    replicas.some((one) => !one.ready) && error && el("p.note", error),
  ],
};

const ENGINE_COLUMNS = {
  Engine: ({ name, model }) => [el("p", name), el("p.note", model)],
  Load: (engine) => percent(engine.load),
  Pinned: (engine) => [
    count(engine.pinned_tokens),
    engine.seeding_tokens > 0 && el("p.note", `${count(engine.seeding_tokens)} to compute`),
    engine.unfit_tokens > 0 && el("p.note", `${count(engine.unfit_tokens)} do not fit`),
  ],
  Borrowed: ({ counters }) => percent(share(counters, "borrowed_tokens", ["prompt_tokens"])),
  State: engineState,
};

function scaleButtons({ tier, replicas, is_scalable: isScalable }) {
  const step = (sign, change, words) =>
    button("", sign, "scale", `${tier} ${replicas.length + change}`, {
      "aria-label": `${words} Tier ${tier}`,
      disabled: replicas.length + change < 1 ? "" : null,
    });
  if (!isScalable) return "–";
  return el("div.actions", step("−", -1, "Remove a replica of"), step("+", 1, "Add a replica of"));
}

function replicaState({ tier, replicas, prompts }) {
  const note = el("p.note", "Doubts stay private");
  if (!replicas.length) return [badge("idle", "Off"), tier === 3 && note];
  const ready = replicas.filter((one) => one.ready);
  const problem = ready[0]?.problem && el("p.note", ready[0].problem);
  if (ready.length && ready.every(calibration)) return [calibration(ready[0]), problem ?? note];
  const text = `${ready.length} of ${replicas.length} ready`;
  if (ready.length < replicas.length) return badge(ready.length ? "warn" : "bad", text);
  return prompts ? badge("good", text) : [badge("idle", text), el("p.note", "Not asked yet")];
}

/** Tier 3's model clears nothing until it has passed a test, or while its server fails. */
function calibration({ calibrated, tier3: state, problem }) {
  if (problem && state !== "failed") return badge("bad", "Failing");
  if (calibrated !== false) return null;
  return badge("warn", state === "calibrating" ? "Calibrating" : "Not calibrated");
}

function workerState(worker, rulesInForce) {
  if (!worker.ready) return badge("warn", "Starting");
  if (worker.rules && worker.rules !== rulesInForce) return badge("warn", "Other rules");
  return calibration(worker) ?? badge("good", "Running");
}

function engineState({ connected, silent_seconds: seconds, isolated_because: cause, mode }) {
  if (connected && cause) return [badge("warn", "Serves isolated"), el("p.note", cause)];
  if (connected) return mode === "live" ? badge("good", "Connected") : badge("idle", `Mode ${mode}`);
  return seconds < 2 ? badge("warn", "Connecting") : badge("bad", `Silent ${duration(seconds)}`);
}
