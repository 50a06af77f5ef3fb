// What tenants have borrowed, from the stored usage. Unlike the other counts, it outlasts restarts.

import { report } from "./controls.js";
import { el, empty, fill, notice, onAction, prose, table, withAttributes } from "./dom.js";
import { count, percent, plural } from "./numbers.js";
import { get, getFile, paced, token } from "./session.js";

let periods = [];
let days = 30;

const shareOf = (one) => one.borrowed_tokens / one.prompt_tokens;

export const refreshSavings = paced(async () => {
  const answer = await get("savings").catch((error) => error);
  if (!token()) return;
  if (!(answer instanceof Error)) return show(answer.periods);
  clearSavings();
  fill("savings-detail", notice("bad", "The usage cannot be read.", prose(answer.message)));
});

export function clearSavings() {
  periods = [];
  ["savings", "savings-detail"].forEach((id) => fill(id));
}

export function watchSavings() {
  onAction({
    days(chosen) {
      days = Number(chosen);
      show(periods);
    },
    csv: () => download().catch(report),
  });
}

function show(newest) {
  periods = newest;
  fill("savings", periods.map(total));
  const period = periods.find((one) => one.days === days);
  const unlisted = period.num_tenants - period.tenants.length;
  const more = unlisted > 0 && el("p.note", `The CSV has the other ${plural(unlisted, "tenant")} too.`);
  const tables = [[breakdown("Tenant", period.tenants), more], breakdown("Model", period.models)];
  const detail = tables.map((one) => el("div.scroll.short", one));
  fill("savings-detail", period.num_tenants ? detail : empty("No request was served in this time"));
}

function total(period) {
  const whole = `${percent(shareOf(period))} of ${plural(period.prompt_tokens, "prompt token")}`;
  const node = el(
    "button",
    el("span", period.days === 1 ? "Today" : `${period.days} days`),
    el("strong", count(period.borrowed_tokens)),
    el("span.note", period.prompt_tokens ? whole : "No request"),
  );
  const action = { type: "button", "data-action": "days", "data-value": period.days };
  return withAttributes(node, { ...action, "aria-pressed": period.days === days });
}

function breakdown(heading, rows) {
  const columns = {
    [heading]: ({ name }) => el("p", name || "Not recorded"),
    "Prompt tokens": (one) => count(one.prompt_tokens),
    "Own cache": (one) => count(one.own_tokens),
    Saved: (one) => count(one.borrowed_tokens),
    Share: (one) => percent(shareOf(one)),
  };
  return table(columns, rows);
}

async function download() {
  const href = URL.createObjectURL(await getFile(`savings.csv?days=${days}`));
  withAttributes(el("a"), { href, download: `safekv-usage-${days}d.csv` }).click();
  URL.revokeObjectURL(href);
}
