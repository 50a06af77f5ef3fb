// The tiers, their workers and the engines.

import { swatch } from "./charts.js";
import { badge, el, empty, fill, table } from "./dom.js";
import { count, duration, percent, share } from "./numbers.js";
import { TIERS } from "./workload.js";

export function showFleet({ tiers, engines, rules }) {
  fill("tiers", table(TIER_COLUMNS, tiers));

  const byName = engines.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  const advice = "No engine has connected. Set SAFEKV_DETECTOR beside each one";
  fill("engines", engines.length ? table(ENGINE_COLUMNS, byName) : empty(advice));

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
  Tier: ({ tier }) => swatch(`tier${tier}`, TIERS[`tier${tier}`]),
  Replicas: replicaState,
  Backlog: (tier) => count(tier.backlog),
  "Batch p50": (tier) => duration(tier.batch_seconds.p50),
  "Batch p95": (tier) => duration(tier.batch_seconds.p95),
  Verdicts: (tier) => count(tier.verdicts),
  Restarts: (tier) => [count(tier.restarts), tier.last_error && el("p.note", tier.last_error)],
};

const ENGINE_COLUMNS = {
  Engine: ({ name, model }) => [el("p", name), el("p.note", model)],
  Load: (engine) => percent(engine.load),
  Borrowed: ({ counters }) => percent(share(counters, "borrowed_tokens", ["prompt_tokens"])),
  State: engineState,
};

function replicaState({ replicas }) {
  if (!replicas.length) return badge("idle", "Off");
  const numReady = replicas.filter((one) => one.ready).length;
  const tone = numReady === replicas.length ? "good" : numReady ? "warn" : "bad";
  return badge(tone, `${numReady} of ${replicas.length} ready`);
}

function workerState(worker, rulesInForce) {
  if (!worker.ready) return badge("warn", "Starting");
  if (worker.calibrated === false) return badge("warn", "Not calibrated");
  if (worker.rules && worker.rules !== rulesInForce) return badge("warn", "Other rules");
  return badge("good", "Ready");
}

function engineState({ connected, silent_seconds: seconds }) {
  if (connected) return badge("good", "Connected");
  return seconds < 2 ? badge("warn", "Connecting") : badge("bad", `Silent ${duration(seconds)}`);
}
