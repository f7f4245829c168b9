// What the pointer does in the picture: it moves and zooms the view, tells what it rests on, and chooses that.

import { distanceFrom } from "./cables.js";
import { speed } from "./format.js";

/** @typedef {import("./picture.js").Picture} Picture */

/** How far from a node or a cable the pointer may be, in pixels. */
const REACH = 3;

/**
 * @param {Picture} picture
 * @param {HTMLElement} tip
 * @param {Choose} choose
 */
export function followPointer(picture, tip, choose) {
  const { canvas } = picture;
  /** @type {Point | null} */
  let resting = null;
  let dragged = 0;
  picture.onChange = () => {
    const found = resting && find(picture, resting);
    picture.near = resting ? columnNear(picture.layout, resting) : [];
    tip.hidden = !found;
    if (!resting || !found) return;
    tip.textContent = found.text;
    tip.style.left = `${Math.max(0, Math.min(resting.x + 14, canvas.clientWidth - tip.offsetWidth))}px`;
    tip.style.top = `${Math.min(resting.y + 14, canvas.clientHeight - tip.offsetHeight)}px`;
  };
  canvas.addEventListener("pointerdown", (event) => {
    dragged = 0;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", ({ buttons, offsetX, offsetY, movementX, movementY }) => {
    resting = buttons ? null : { x: offsetX, y: offsetY };
    if (!buttons) return picture.refresh();
    dragged += Math.hypot(movementX, movementY);
    picture.pan(movementX);
  });
  canvas.addEventListener("pointerleave", () => {
    resting = null;
    picture.refresh();
  });
  canvas.addEventListener("click", (event) => {
    const found = dragged < 4 && find(picture, { x: event.offsetX, y: event.offsetY });
    if (found) choose(found.choice);
  });
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) picture.pan(-event.deltaX);
    else picture.zoomBy(event.deltaY < 0 ? 1.3 : 1 / 1.3, event.offsetX);
  }, { passive: false });
}

/**
 * The adapters of the column that a point is in.
 * @param {Layout} layout
 * @param {Point} point
 */
function columnNear({ places }, { x, y }) {
  const isNear = (/** @type {Place} */ place) =>
    place.gutter && x >= place.gutter.x && x < place.gutter.x + place.room && y > place.gutter.y && y < place.y + 300;
  return [...places].filter(([, place]) => isNear(place)).map(([node]) => node);
}

/**
 * The node at a point, or else the cable, with one that is busy or unhealthy first.
 * @param {Picture} picture
 * @param {Point} point
 * @returns {{choice: Choice, text: string} | null}
 */
function find({ scene, layout, lines }, point) {
  if (!scene) return null;
  const { fabric, state } = scene;
  const [node] = nearest(layout.places, ([, { x, y, radius }]) => Math.hypot(x - point.x, y - point.y) - radius) ?? [];
  if (node !== undefined) {
    return { choice: fabric.choiceOf(node), text: fabric.nodes[node].name + (state.lost.includes(node) ? "\ncannot be reached" : "") };
  }
  const loads = new Map(state.loads.map(([cable, ...load]) => [cable, load]));
  const standsOut = (/** @type {number} */ cable) => state.cables[cable] !== "a" || loads.has(cable);
  const cable = nearest(lines.keys(), (cable) => distanceFrom(lines[cable], point) - (standsOut(cable) ? REACH : 0));
  if (cable === null) return null;
  const [[a, aPort, b, bPort], load] = [fabric.cables[cable], loads.get(cable)];
  const ends = [`${fabric.nodes[a].name} port ${aPort}`, `${fabric.nodes[b].name} port ${bPort}`];
  const condition = { a: "idle", w: "unhealthy", d: "down" }[state.cables[cable]] ?? "neither end can be reached";
  const text = load ? ends.map((end, index) => `${end} sends ${speed(load[index])}`) : [...ends, condition];
  return { choice: { guid: fabric.nodes[a].guid, port: aPort }, text: text.join("\n") };
}

/**
 * The nearest item, if it is within reach.
 * @template T
 * @param {Iterable<T>} items
 * @param {(item: T) => number} distance
 */
function nearest(items, distance) {
  let [best, least] = [/** @type {T | null} */ (null), REACH];
  for (const item of items) {
    const far = distance(item);
    if (far < least) [best, least] = [item, far];
  }
  return best;
}
