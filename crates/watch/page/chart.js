// The recent history of a link: its rate each way, and the errors and drops at both ends.

import { element } from "./dom.js";
import { count, duration, speed } from "./format.js";

/** The units of a chart's drawing, which is stretched to fit. */
const [WIDTH, HEIGHT] = [360, 40];
/** Rates are drawn against at least this many bytes a second, so that the monitor's own MADs stay near the floor. */
const LEAST_SCALE = 1e6;

/** @typedef {{from: number, to: number, sample: Sample}} Stretch Its ends are ages. */

/** @param {Link} link */
export function chartsOf({ near, far }) {
  const [own, other] = [near, far].map((side) => (side ? stretchesOf(side) : []));
  const all = [...own, ...other];
  if (!all.length) return element("p", "faint", "Its history begins with the second reading");
  // An end that cannot be reached has old samples, and the other end tells the rates.
  const isOwn = !other.length || (own.length > 0 && own[own.length - 1].to <= other[other.length - 1].to + 5);
  const told = isOwn ? own : other;
  const span = Math.max(told[0].from, 1);
  const x = (/** @type {number} */ age) => Math.max(0, WIDTH * (1 - age / span)).toFixed(1);
  const y = (/** @type {number} */ share) => (HEIGHT * (1 - share)).toFixed(1);

  const rates = (isOwn ? [1, 2] : [2, 1]).map((field) => told.map(({ sample }) => (1000 * sample[field]) / Math.max(sample[0], 1)));
  const peak = Math.max(...rates.flat());
  const steps = rates.map((values) => told.map(({ from, to }, index) =>
    `${index ? "L" : "M"}${x(from)} ${y(values[index] / Math.max(peak, LEAST_SCALE))}H${x(to)}`).join(""));

  const recent = all.filter(({ to }) => to < span);
  const most = Math.max(1, ...recent.flatMap(({ sample }) => sample.slice(3)));
  const [errors, drops] = [3, 4].map((field) => ({
    total: recent.reduce((sum, { sample }) => sum + sample[field], 0),
    bars: recent.filter(({ sample }) => sample[field]).map(({ from, to, sample }) =>
      `M${x(from)} ${HEIGHT}V${y(Math.max(0.1, sample[field] / most))}H${x(to)}V${HEIGHT}Z`).join(""),
  }));
  const key = (/** @type {string} */ kind, /** @type {string} */ text) => element("span", `key ${kind}`, text);
  return element("div", "history",
    element("p", "", key("out", "out"), key("in", "in"), element("span", "end", `peak ${speed(peak)}`)),
    drawing("rates", { in: steps[1], out: steps[0] }),
    element("p", "", key("errors", count(errors.total, "error")), key("drops", count(drops.total, "drop")), element("span", "end", "at both ends")),
    drawing("counts", { drops: drops.bars, errors: errors.bars }),
    element("p", "", `${duration(span)} ago`, element("span", "end", "now")));
}

/**
 * @param {Side} side
 * @returns {Stretch[]} The oldest first.
 */
function stretchesOf({ samples, age }) {
  let from = samples.reduce((sum, [milliseconds]) => sum + milliseconds / 1000, age ?? 0);
  return samples.map((sample) => ({ from, to: (from -= sample[0] / 1000), sample }));
}

/**
 * @param {string} className
 * @param {Record<string, string>} outlines By class.
 */
function drawing(className, outlines) {
  const shape = (/** @type {string} */ tag, /** @type {Record<string, string>} */ attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
    return made;
  };
  const svg = shape("svg", { class: className, viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" });
  svg.append(...Object.entries(outlines).map(([kind, outline]) => shape("path", { class: kind, d: outline })));
  return svg;
}
