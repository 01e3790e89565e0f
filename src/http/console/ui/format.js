// Numbers and times as people read them. An absent value is a dash.

export const ABSENT = "–";

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const ROUNDED = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {?number} value */
export const count = (value) => (value == null ? ABSENT : WHOLE.format(value));

/** @param {number} value @param {string} noun */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {?number} fraction */
export const percent = (fraction) => (fraction == null ? ABSENT : `${Math.round(fraction * 100)}%`);

/** @param {Record<string, number>} sizes of each unit, smallest first @param {string} zero */
function inUnits(sizes, zero) {
  const units = Object.entries(sizes);
  return (/** @type {?number} */ value) => {
    if (value == null) return ABSENT;
    const [unit, size] = units.findLast(([, size]) => value >= size * 0.9995) ?? units[0];
    return value === 0 ? zero : `${ROUNDED.format(value / size)} ${unit}`;
  };
}

export const bytes = inUnits({ B: 1, kB: 1e3, MB: 1e6, GB: 1e9, TB: 1e12, PB: 1e15 }, "0 B");
export const seconds = inUnits({ µs: 1e-6, ms: 1e-3, s: 1, min: 60, h: 3600, d: 86400 }, "0");

/** @param {?number} value */
export const byteRate = (value) => (value == null ? ABSENT : `${bytes(value)}/s`);

/** In the browser's time zone. @param {?number} ms since 1970 */
export function time(ms) {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  if (ms == null || ms < 0 || Number.isNaN(local.getTime())) return ABSENT;
  return local.toISOString().replace("T", " ").slice(0, -1);
}

/** A broker's message as a sentence. @param {string} text */
export const sentence = (text) =>
  text.replace(/^[a-z]+(?= )/, (word) => word[0].toUpperCase() + word.slice(1));

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);
