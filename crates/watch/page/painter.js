// Draws the fabric on a canvas, which stays quick with tens of thousands of cables.

import { FONTS } from "./labels.js";
import { MARGIN } from "./layout.js";

const COLOURS = { idle: "#8494a6", down: "#e01b24", warn: "#e08a00", halo: "#d9b8e6", route: "#8036a8", ink: "#1d2733", host: "#7c8b9c" };
/** The powers of ten, in bytes a second, between which load goes from pale to dark. */
const LOAD_SCALE = [5, 10];
const SHADES = 8;
/** Among this many cables, idle ones that only cross the view are left out. They would hide the rest. */
const CROWD = 2000;
/** A line in a gutter that is nearer than this to the adapters seems to run through them. */
const CLEARANCE = 5;

export class Painter {
  /**
   * Clears the canvas.
   * @param {HTMLCanvasElement} canvas
   * @param {Layout} layout
   * @param {Point[][]} lines
   */
  constructor(canvas, layout, lines) {
    canvas.width = layout.width * devicePixelRatio;
    canvas.height = layout.height * devicePixelRatio;
    this.pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.lineJoin = "round";
    this.layout = layout;
    this.lines = lines;
  }

  /**
   * Every cable as if idle, and every node as if sound.
   * @param {Fabric} fabric
   */
  backdrop(fabric) {
    const { width } = this.layout;
    const where = (/** @type {(line: Point[]) => boolean} */ holds) => [...this.lines.keys()].filter((cable) => holds(this.lines[cable]));
    const crossing = where((line) => line.some(({ x }) => x >= MARGIN) && line.some(({ x }) => x <= width));
    const seen = crossing.length < CROWD ? crossing : where((line) => line.some(({ x }) => x >= MARGIN && x <= width));
    this.pen.globalAlpha = Math.max(0.05, Math.min(0.5, 8 / Math.sqrt(seen.length)));
    this.stroke(seen, COLOURS.idle, 1);
    this.pen.globalAlpha = 1;
    for (const node of this.layout.places.keys()) this.node(fabric, node, false);
  }

  /**
   * The cables and nodes that stand out.
   * @param {Scene} scene
   */
  marks({ fabric, state, route, choice }) {
    const chosen = fabric.extent(choice);
    const lettered = (/** @type {string} */ letter) => [...this.lines.keys()].filter((cable) => state.cables[cable] === letter);
    const [warned, down] = [lettered("w"), lettered("d")];
    this.stroke(route?.cables ?? [], COLOURS.halo, 10);
    this.stroke(route?.cables ?? [], COLOURS.route, 1.5);
    this.stroke(chosen.cables.filter((cable) => state.cables[cable] !== "d"), COLOURS.ink, chosen.fars.length ? 2 : 1);
    const thinness = state.loads.length > 200 ? 0.3 : 1;
    for (let shade = 0; shade <= SHADES; shade++) {
      const loaded = state.loads.filter(([, out, back]) => shadeOf(Math.max(out, back)) === shade);
      const colour = `hsl(${205 + (15 * shade) / SHADES} 85% ${72 - (36 * shade) / SHADES}%)`;
      this.stroke(loaded.map(([cable]) => cable), colour, Math.max(1, thinness * (2 + (2.5 * shade) / SHADES)));
    }
    this.strokeFaulty(warned, COLOURS.warn, 2.5);
    this.pen.setLineDash([9, 4]);
    this.strokeFaulty(down, COLOURS.down, down.length > 8 ? 2 : 3);
    this.pen.setLineDash([]);

    const marked = [...(route?.cables ?? []), ...chosen.cables, ...state.loads.map(([cable]) => cable), ...warned, ...down];
    const covered = new Set(marked.flatMap((cable) => [fabric.cables[cable][0], fabric.cables[cable][2]]));
    covered.forEach((node) => this.node(fabric, node, false));
    state.lost.forEach((node) => this.node(fabric, node, true));
    chosen.nodes.forEach((node) => this.ring(node));
  }

  /**
   * One path for each cable: a single path of thousands that cross takes seconds to fill.
   * @param {number[]} cables
   * @param {string} colour
   * @param {number} width
   */
  stroke(cables, colour, width) {
    const { pen } = this;
    pen.strokeStyle = colour;
    for (const line of cables.map((cable) => this.lines[cable])) {
      pen.lineWidth = Math.min(width, Math.max(1.5, 0.8 * clearanceOf(line)));
      pen.beginPath();
      line.forEach(({ x, y }) => pen.lineTo(x, y));
      pen.stroke();
    }
  }

  /**
   * Where a gutter is too narrow, only the ends of a cable are marked, so that it does not blame other adapters.
   * @param {number[]} cables
   * @param {string} colour
   * @param {number} width
   */
  strokeFaulty(cables, colour, width) {
    const { pen } = this;
    this.stroke(cables.filter((cable) => clearanceOf(this.lines[cable]) >= CLEARANCE), colour, width);
    for (const [from, top, , adapter] of cables.map((cable) => this.lines[cable]).filter((line) => clearanceOf(line) < CLEARANCE)) {
      pen.lineWidth = 2;
      pen.stroke(new Path2D(`M${from.x} ${from.y}L${top.x} ${top.y}`));
      pen.fillStyle = colour;
      pen.fillRect(adapter.x - 3, adapter.y - 3, 6, 6);
    }
  }

  /**
   * @param {Fabric} fabric
   * @param {number} node
   * @param {boolean} isLost
   */
  node(fabric, node, isLost) {
    const [{ pen }, place, isAdapter] = [this, this.layout.places.get(node), fabric.nodes[node].kind === "adapter"];
    if (!place || place.x < 0 || place.x > this.layout.width + place.radius) return;
    const [{ x, y }, size] = [place, Math.max(place.radius, isLost ? 3.5 : 1)];
    pen.fillStyle = isLost ? COLOURS.down : isAdapter ? COLOURS.host : COLOURS.ink;
    pen.beginPath();
    if (isAdapter) pen.arc(x, y, size, 0, 2 * Math.PI);
    else pen.rect(x - size, y - Math.max(3, size * 0.7), 2 * size, Math.max(6, 1.4 * size));
    pen.fill();
  }

  /** @param {number} node */
  ring(node) {
    const [{ pen }, place] = [this, this.layout.places.get(node)];
    if (!place) return;
    [pen.strokeStyle, pen.lineWidth] = [COLOURS.ink, 1.5];
    pen.beginPath();
    pen.arc(place.x, place.y, Math.max(place.radius * 1.25, 4) + 1.5, 0, 2 * Math.PI);
    pen.stroke();
  }

  /** @param {import("./labels.js").Label[]} labels */
  names(labels) {
    const { pen } = this;
    const isCalledOut = (/** @type {string} */ style) => style === "marked" || style === "fault";
    [pen.textAlign, pen.textBaseline, pen.strokeStyle, pen.lineWidth] = ["center", "middle", COLOURS.ink, 1];
    for (const { box, place } of labels.filter(({ style }) => isCalledOut(style))) {
      pen.beginPath();
      pen.moveTo(place.x, place.y);
      pen.lineTo(Math.min(Math.max(place.x, box.x), box.x + box.width), box.y + box.height / 2);
      pen.stroke();
    }
    for (const { text, box, style } of labels) {
      pen.save();
      pen.fillStyle = style === "marked" ? COLOURS.ink : style === "fault" ? "#a3121a" : "#fff";
      if (isCalledOut(style) || style === "near") pen.fillRect(box.x, box.y, box.width, box.height);
      pen.translate(box.x + box.width / 2, box.y + box.height / 2 + 0.5);
      if (style === "upright") pen.rotate(-Math.PI / 2);
      [pen.font, pen.fillStyle] = isCalledOut(style) ? [FONTS.bold, "#fff"] : [FONTS.plain, COLOURS.ink];
      [pen.strokeStyle, pen.lineWidth] = ["#fff", 3];
      if (!isCalledOut(style)) pen.strokeText(text, 0, 0);
      pen.fillText(text, 0, 0);
      pen.restore();
    }
    pen.clearRect(0, 0, MARGIN - 4, this.layout.height);
    [pen.font, pen.textAlign, pen.fillStyle] = [FONTS.plain, "left", COLOURS.ink];
    for (const { name, y } of this.layout.rows) pen.fillText(name, 12, y);
  }
}

/**
 * How far a line passes from the adapters of its column, if it runs in a gutter.
 * @param {(Point | Place)[]} line
 */
function clearanceOf(line) {
  const end = line.at(-1);
  return end && "gutter" in end && end.gutter ? end.x - end.gutter.x : Infinity;
}

/** @param {number} bytesPerSecond */
function shadeOf(bytesPerSecond) {
  const share = (Math.log10(bytesPerSecond) - LOAD_SCALE[0]) / (LOAD_SCALE[1] - LOAD_SCALE[0]);
  return Math.round(SHADES * Math.min(1, Math.max(0, share)));
}
