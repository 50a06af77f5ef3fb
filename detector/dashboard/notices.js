// The state in the masthead, and whatever needs an operator's attention.

import { badge, el, fill } from "./dom.js";
import { percent, plural } from "./numbers.js";

const MODES = {
  live: ["good", "Live"],
  shadow: ["warn", "Shadow mode"],
  off: ["bad", "Sharing off"],
};

export function showNotices(status) {
  const { mode, rules, probing, audit, suspended } = status;
  const numEngines = status.engines.filter((engine) => engine.connected).length;
  fill(
    "state",
    badge(...MODES[mode]),
    el("span.note", plural(numEngines, "engine")),
    el("span.note", "rules ", el("code", rules.version)),
  );
  fill(
    "notices",
    !status.ready &&
      notice("bad", "Not ready.", "Tier 1 or Tier 2 has no replica, so nothing new is promoted."),
    rules.error &&
      notice(
        "bad",
        "New rules were refused.",
        "The old ones stay in force.",
        el("pre", rules.error),
      ),
    probing.is_past &&
      notice(
        "bad",
        "Probing is past the tipping point.",
        `${percent(probing.share)} of tenants are flagged. To isolate them all, run `,
        el("code", "safekv mode off"),
      ),
    mode === "off" && notice("warn", "Sharing is off.", "Each tenant hits its own cache alone."),
    mode === "shadow" &&
      notice("warn", "Shadow mode.", "Tenants are served isolated. The saving is a prediction."),
    suspended.length > 0 &&
      notice("warn", "Borrowing is suspended", `for ${plural(suspended.length, "tenant")}.`),
    audit.is_failing &&
      notice("bad", "The audit log cannot be written.", "Records are being lost. Check its disk."),
    rules.rechecking &&
      notice("idle", "New rules are in force.", "Promoted prefixes are being checked again."),
  );
}

export function showOutage(cause, lastHeard) {
  const age = lastHeard ? ` The figures are from ${lastHeard.toLocaleTimeString()}.` : "";
  const advice = "While it is down, engines serve each tenant from its own cache.";
  fill("state", badge("bad", "Unreachable"));
  fill(
    "notices",
    notice("bad", "The detector is unreachable.", `${cause} Still trying.${age} ${advice}`),
  );
}

function notice(tone, headline, ...details) {
  return el(`div.notice.${tone}`, el("b", headline), " ", details);
}
