// Numbers and times as text.

/** @param {number} bytes In a second. */
export function speed(bytes) {
  const rounded = Number(bytes.toPrecision(3));
  const power = Math.min(4, Math.floor(Math.log10(Math.max(rounded, 1)) / 3));
  return `${Number((rounded / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T"][power]}B/s`;
}

/** @param {number} number */
export function grouped(number) {
  return number.toLocaleString("en");
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${grouped(number)} ${noun}${number === 1 ? "" : noun.endsWith("ch") ? "es" : "s"}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 100) return `${Math.round(seconds)} s`;
  return seconds < 6000 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/**
 * The time of day, after the date if that is not today's.
 * @param {number} milliseconds Since 1970.
 */
export function clock(milliseconds) {
  const time = new Date(milliseconds);
  const date = time.toDateString() === new Date().toDateString() ? "" : `${time.toLocaleDateString()} `;
  return date + time.toLocaleTimeString([], { hourCycle: "h23" });
}
