// Sums over the detector's history, and numbers as people read them.

const NOTHING = "–";
const PERIOD_SECONDS = 5;
const MAX_COLUMNS = 30;
const shortened = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const sum = (counts, keys) => keys.reduce((total, key) => total + (counts[key] ?? 0), 0);

/** Not a number when there is nothing to take a share of. */
export const share = (counts, key, wholeKeys) => (counts[key] ?? 0) / sum(counts, wholeKeys);

/** Periods of the history as one. `low` is the strictest among them. */
function merge(periods) {
  const lows = periods.map((period) => period.low).filter((low) => low != null);
  const merged = { outcomes: {}, served: {}, low: lows.length ? Math.min(...lows) : null };
  for (const period of periods) {
    for (const kind of ["outcomes", "served"]) {
      for (const [key, count] of Object.entries(period[kind])) {
        merged[kind][key] = (merged[kind][key] ?? 0) + count;
      }
    }
  }
  return merged;
}

/** The last `seconds` of the history, as a `total` and in `columns` for a chart. */
export function timeline(history, seconds) {
  const step = Math.max(PERIOD_SECONDS, seconds / MAX_COLUMNS);
  const between = (from, to) =>
    merge(history.filter((period) => period.seconds_ago >= from && period.seconds_ago < to));
  const columns = [];
  for (let ago = seconds - step; ago >= 0; ago -= step) {
    columns.push({ ago, ...between(ago, ago + step) });
  }
  return { seconds, columns, total: between(0, seconds) };
}

export const count = (n = 0) => (n < 100_000 ? n.toLocaleString("en") : shortened.format(n));

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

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
