// Which nodes are named in the picture, and where their names go. No name covers another.

import { MARGIN } from "./layout.js";

/**
 * @typedef {object} Label
 * @property {string} text
 * @property {Box} box
 * @property {Place} place That of the node.
 * @property {"plain" | "upright" | "near" | "marked" | "fault"} style
 */

export const FONTS = { plain: "11px system-ui, sans-serif", bold: "600 11px system-ui, sans-serif" };
const LINE = 13;
/** The ends of this many faults are named. */
const FAULTS_NAMED = 6;
/** Longer descriptions are cut. */
const MAX_CHARACTERS = 40;

/**
 * What is chosen, on the route or at fault is always named. Other nodes are if they have room, or stand near the pointer.
 * @param {CanvasRenderingContext2D} pen
 * @param {Scene} scene
 * @param {Layout} layout
 * @param {number[]} near
 */
export function labelsOf(pen, { fabric, state, route, choice }, layout, near) {
  /** @type {Map<number, Label>} */
  const labels = new Map();
  /** @type {Box[]} Names that keep within their own room cannot meet each other, and so are not listed. */
  const taken = [];
  const fits = (/** @type {Box} */ box) => isWithin(box, layout) && !taken.some((other) => overlap(box, other));
  /** @type {(nodes: Iterable<number>, put: (node: number, place: Place, text: string, width: number) => void) => void} */
  const each = (nodes, put) => {
    for (const node of nodes) {
      const place = layout.places.get(node);
      if (!place || labels.has(node) || place.x < MARGIN || place.x > layout.width) continue;
      const whole = fabric.label(node);
      const text = whole.length > MAX_CHARACTERS ? `${whole.slice(0, MAX_CHARACTERS)}…` : whole;
      put(node, place, text, pen.measureText(text).width + 6);
    }
  };
  const callOut = (/** @type {number[]} */ nodes, /** @type {Label["style"]} */ style) => each(nodes, (node, place, text, width) => {
    const boxes = boxesAround(place, fabric.nodes[node].kind === "adapter", width, layout);
    const box = (style === "near" ? boxes.slice(0, 2) : boxes).find(fits);
    if (!box) return;
    labels.set(node, { text, box, place, style });
    taken.push(box);
  });

  const chosen = fabric.extent(choice);
  const marked = [...chosen.nodes, ...chosen.fars, ...fabric.stops(route)];
  const faults = state.findings.filter(({ kind }) => kind === "down" || kind === "unreachable").slice(0, FAULTS_NAMED);
  const faulty = faults.map(({ place }) => fabric.extent(place)).flatMap(({ nodes, fars }) => [...nodes, ...fars]);
  const dots = [...marked, ...faulty].flatMap((node) => layout.places.get(node) ?? []);
  taken.push(...dots.map(({ x, y, radius }) => ({ x: x - radius, y: y - radius, width: 2 * radius, height: 2 * radius })));
  pen.font = FONTS.bold;
  callOut(marked, "marked");
  callOut(faulty, "fault");
  pen.font = FONTS.plain;
  callOut(near, "near");
  const roomy = [...layout.places].filter(([, { room, gutter }]) => room >= (gutter ? 50 : LINE - 1)).map(([node]) => node);
  const tops = new Set(fabric.rows.length > 1 ? fabric.rows[fabric.rows.length - 1].nodes : []);
  each(roomy, (node, place, text, width) => {
    const isAdapter = fabric.nodes[node].kind === "adapter";
    const isLevel = hasRoom(place, width);
    if (!isLevel && isAdapter) return;
    const y = tops.has(node) ? place.y + place.radius + 2 : place.y - place.radius - 2 - width;
    const box = isLevel ? boxesAround(place, isAdapter, width, layout)[0] : { x: place.x - LINE / 2, y, width: LINE, height: width };
    if (fits(box)) labels.set(node, { text, box, place, style: isLevel ? "plain" : "upright" });
  });
  return labels;
}

/**
 * @param {Place} place
 * @param {number} width
 */
function hasRoom(place, width) {
  return width <= place.room - (place.gutter ? 22 : -4);
}

/**
 * Where a name may go, the best first.
 * @param {Place} place
 * @param {boolean} isAdapter
 * @param {number} width
 * @param {Layout} layout
 * @returns {Box[]}
 */
function boxesAround({ x, y, radius, gutter }, isAdapter, width, layout) {
  const gap = Math.max(radius, 4) + 3;
  const box = (/** @type {number} */ x, /** @type {number} */ y) => ({ x, y, width, height: LINE });
  const shifts = [0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6, -6].map((lines) => lines * (LINE + 3));
  if (gutter) return shifts.flatMap((shift) => [x + gap, gutter.x - gap - width].map((left) => box(left, y - LINE / 2 + shift)));
  const left = Math.max(MARGIN, Math.min(x - width / 2, layout.width - width));
  return shifts.map((shift) => box(left, isAdapter ? y + gap + shift : y - gap - LINE - shift));
}

/**
 * @param {Box} box
 * @param {Layout} layout
 */
function isWithin({ x, y, width, height }, layout) {
  return x >= MARGIN && x + width <= layout.width && y >= 0 && y + height <= layout.height;
}

/**
 * @param {Box} a
 * @param {Box} b
 */
function overlap(a, b) {
  const meet = (/** @type {"x" | "y"} */ axis, /** @type {"width" | "height"} */ size) =>
    a[axis] + 0.5 < b[axis] + b[size] && b[axis] + 0.5 < a[axis] + a[size];
  return meet("x", "width") && meet("y", "height");
}
