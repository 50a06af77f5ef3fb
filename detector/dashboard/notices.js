// The state in the masthead, and whatever needs an operator's attention.

import { badge, el, fill, notice, prose } from "./dom.js";
import { percent, plural } from "./numbers.js";

const OUTDATED_MS = 30_000;
const outdated = { frames: Infinity, seenAt: -Infinity };

export function showNotices(status) {
  const engines = status.engines.filter((engine) => engine.connected);
  fill(
    "state",
    badge(...overall(status, engines)),
    el("span.note", plural(engines.length, "engine")),
    el("span.note", "rules ", el("code", status.rules.version)),
  );
  fill("outage");
  const standing = [...faults(status), ...limits(status, engines)].filter(([holds]) => holds);
  fill(
    "notices",
    standing.map(([, tone, headline, advice, detail]) =>
      notice(tone, headline, prose(advice), detail && el("pre", detail)),
    ),
  );
}

export function showOutage(cause, lastHeard) {
  const age = lastHeard ? ` The figures are from ${lastHeard.toLocaleTimeString()}.` : "";
  const advice = `While it is down, nothing promoted is lent to a new borrower. Declared prefixes
    are, until you run \`safekv mode off\` on its machine.`;
  fill("state", badge("bad", "Unreachable"));
  fill("notices");
  fill("outage", notice("bad", "The detector is unreachable.", prose(`${cause}.${age} ${advice}`)));
}

/** Green only if a prefix could be promoted and lent right now. */
function overall({ mode, ready, voters }, engines) {
  if (mode === "off") return ["bad", "Sharing off"];
  if (!ready) return ["bad", "Not ready"];
  if (!engines.length) return ["warn", "No engine"];
  if (engines.every((engine) => engine.isolated_because)) return ["warn", "Engines isolated"];
  if (mode === "shadow") return ["warn", "Shadow mode"];
  return voters.advice ? ["warn", "Too few voters"] : ["good", "Live"];
}

/** Each is whether it holds, a tone, a headline, advice, and the detector's own words. */
function faults({ ready, rules, probing, audit, engines, ...status }) {
  const unrendered = engines.flatMap((one) => one.declared_errors.map((e) => `${one.name}: ${e}`));
  const declared = [status.declared_error, ...unrendered].filter(Boolean).join("\n");
  const { state_error: state } = status;
  const flagged = `${percent(probing.share)} of tenants are flagged.`;
  return [
    [state, "bad", "State cannot be saved.", "Nothing is lent until it can.", state],
    [!ready, "bad", "Not ready.", "Tier 1 or Tier 2 has no replica, so nothing new is promoted."],
    [rules.error, "bad", "New rules were refused.", "The old ones stay in force.", rules.error],
    [declared, "bad", "A declared prefix has a fault.", "Any earlier tokens stay.", declared],
    [probing.is_past, "bad", "Probing is past the tipping point.", `${flagged} Turn sharing off.`],
    [audit.is_failing, "bad", "The audit log cannot be written.", "Records are being lost."],
  ];
}

function limits({ mode, voters, suspended, rules, events, tiers }, engines) {
  const tier3 = [...new Set(tiers[2].replicas.map((one) => one.problem))].filter(Boolean).join("\n");
  const unfit = engines.filter((engine) => engine.unfit_tokens);
  const leftOut = unfit.map((one) => `${one.name}: ${plural(one.unfit_tokens, "token")}`).join("\n");
  const reserve = "It is not lent there. Raise `SAFEKV_RESERVE`, or declare less.";
  const isolated = engines.filter((engine) => engine.isolated_because);
  const causes = isolated.map((engine) => `${engine.name}: ${engine.isolated_because}`).join("\n");
  const link = "Set `SAFEKV_DETECTOR` beside each engine.";
  const upgrade = "It serves isolated until you upgrade `safekv-hook` there.";
  return [
    [!engines.length, "warn", "No engine is connected.", link],
    [causes, "warn", `Serving isolated: ${plural(isolated.length, "engine")}.`, "", causes],
    [leftOut, "warn", "Some shared text does not fit in the reserve.", reserve, leftOut],
    [tier3, "warn", "Tier 3 clears nothing.", "What Tier 2 doubts stays private.", tier3],
    [hasOutdatedHook(events), "warn", "An engine has an old hook.", upgrade],
    [voters.advice, "warn", "Too few voters.", `${voters.advice}.`],
    [mode === "off", "warn", "Sharing is off.", "Each tenant hits its own cache alone."],
    [mode === "shadow", "warn", "Shadow mode.", "Nothing is lent, and what would be is predicted."],
    [suspended.length, "warn", "Borrowing is suspended", `for ${plural(suspended.length, "tenant")}.`],
    [rules.rechecking, "idle", "New rules are in force.", "Held prompts and promoted prefixes are being checked again."],
  ];
}

/** The count grows with each heartbeat of such an engine, and stands still once it is upgraded. */
function hasOutdatedHook({ outdated_frames: frames = 0 }) {
  if (frames > outdated.frames) outdated.seenAt = Date.now();
  outdated.frames = frames;
  return Date.now() - outdated.seenAt < OUTDATED_MS;
}
