// Sums over the detector's history, and numbers as people read them.

const NOTHING = "–";
const PERIOD_SECONDS = 5;
const HISTORY_SECONDS = 900;
const MAX_COLUMNS = 30;
const shortened = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const sum = (counts, keys = Object.keys(counts)) =>
  keys.reduce((total, key) => total + (counts[key] ?? 0), 0);

/** Not a number when there is nothing to take a share of. */
export const share = (counts, key, wholeKeys) => (counts[key] ?? 0) / sum(counts, wholeKeys);

/** Periods of the history, or the status alone, as one. `low` is the strictest among them. */
function merge(periods) {
  const lows = periods.map((period) => period.low).filter((low) => low != null);
  const low = lows.length ? Math.min(...lows) : null;
  const merged = { results: {}, served: {}, tiers: { 1: {}, 2: {}, 3: {} }, low };
  const add = (total, counts, keys = Object.keys(counts)) =>
    keys.forEach((key) => (total[key] = (total[key] ?? 0) + (counts[key] ?? 0)));
  for (const { results, served, tiers } of periods) {
    add(merged.results, results);
    add(merged.served, served);
    tiers.forEach((work) => add(merged.tiers[work.tier], work, ["prompts", "chars", "stops"]));
  }
  return merged;
}

/**
 * The last `range` seconds, as a `total` and in `columns` for a chart. It may be infinite.
 * `label` names that time, unless the detector started within it.
 */
export function timeline(status, range) {
  const seconds = Math.min(range, HISTORY_SECONDS);
  const step = Math.max(PERIOD_SECONDS, seconds / MAX_COLUMNS);
  const between = (from, to) =>
    merge(status.history.filter(({ seconds_ago: ago }) => ago >= from && ago < to));
  const columns = [];
  for (let ago = seconds - step; ago >= 0; ago -= step) {
    columns.push({ ago, ...between(ago, ago + step) });
  }
  const label = status.history[0].seconds_ago + PERIOD_SECONDS >= range ? `last ${duration(range)}` : null;
  return { seconds, columns, label, total: range > seconds ? merge([status]) : between(0, seconds) };
}

export const count = (n = 0) => (n < 1_000_000 ? n.toLocaleString("en") : shortened.format(n));

export const plural = (n = 0, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function percent(fraction) {
  if (!Number.isFinite(fraction)) return NOTHING;
  return fraction > 0 && fraction < 0.0005 ? "<0.1%" : `${+(100 * fraction).toFixed(1)}%`;
}

export function duration(seconds) {
  if (seconds == null) return NOTHING;
  if (seconds < 0.01) return `${(1000 * seconds).toFixed(1)} ms`;
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  return seconds < 60 ? `${+seconds.toFixed(1)} s` : `${+(seconds / 60).toFixed(1)} min`;
}

export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(n || 1) / 10));
  return `${+(n / 1024 ** power).toFixed(1)} ${units[power]}`;
}

/** From seconds since 1970. The day is left out if it is today. */
export function clockTime(seconds) {
  const time = new Date(1000 * seconds);
  const isToday = time.toDateString() === new Date().toDateString();
  const parts = isToday ? { second: "2-digit" } : { month: "short", day: "numeric" };
  return time.toLocaleString("en", { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...parts });
}
