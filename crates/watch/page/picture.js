// Draws the fabric on a canvas, which stays quick with tens of thousands of cables, and finds what is under the pointer.

import { layOut } from "./layout.js";
import { speed } from "./panel.js";

const COLOURS = { idle: "#8494a6", down: "#e01b24", warn: "#e08a00", path: "#d9b8e6", ink: "#1d2733", host: "#7c8b9c" };
const MAX_ZOOM = 60;
/** The powers of ten, in bytes a second, between which load goes from pale to dark. */
const LOAD_SCALE = [5, 10];
const SHADES = 8;

export class Picture {
  /** @type {Topology | null} */ topology = null;
  /** @type {State | null} */ state = null;
  /** @type {Route | null} */ route = null;
  /** @type {Choice | null} */ choice = null;
  /** @type {ReturnType<typeof layOut>} */ layout = { places: new Map(), labels: [] };
  view = { zoom: 1, x: 0, y: 0 };
  isDrawPending = false;
  /** Every cable as if idle. It changes only with the view, and is most of the work. */
  backdrop = { canvas: document.createElement("canvas"), key: "" };

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {HTMLElement} tip
   * @param {Choose} choose
   */
  constructor(canvas, tip, choose) {
    this.canvas = canvas;
    new ResizeObserver(() => this.arrange()).observe(canvas);
    let dragged = 0;
    canvas.addEventListener("pointerdown", (event) => {
      dragged = 0;
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => {
      const found = event.buttons ? null : this.find({ x: event.offsetX, y: event.offsetY });
      tip.hidden = !found;
      tip.textContent = found?.text ?? "";
      tip.style.left = `${Math.min(event.offsetX + 14, canvas.clientWidth - tip.offsetWidth)}px`;
      tip.style.top = `${event.offsetY + 14}px`;
      if (event.buttons) {
        dragged += Math.hypot(event.movementX, event.movementY);
        this.show({ ...this.view, x: this.view.x + event.movementX, y: this.view.y + event.movementY });
      }
    });
    canvas.addEventListener("pointerleave", () => (tip.hidden = true));
    canvas.addEventListener("click", (event) => {
      const found = dragged < 4 && this.find({ x: event.offsetX, y: event.offsetY });
      if (found) choose(found);
    });
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      const { zoom, x, y } = this.view;
      const gain = Math.min(MAX_ZOOM, Math.max(1, zoom * (event.deltaY < 0 ? 1.3 : 1 / 1.3))) / zoom;
      const { offsetX, offsetY } = event;
      if (zoom * gain <= 1) this.fit();
      else this.show({ zoom: zoom * gain, x: offsetX - (offsetX - x) * gain, y: offsetY - (offsetY - y) * gain });
    }, { passive: false });
  }

  arrange() {
    if (this.topology) this.layout = layOut(this.topology, this.canvas.clientWidth, this.canvas.clientHeight);
    this.redraw();
  }

  fit() {
    this.show({ zoom: 1, x: 0, y: 0 });
  }

  /**
   * Zooms in on a node if it is too small to make out, or out of sight.
   * @param {number} node
   */
  reveal(node) {
    const place = this.layout.places.get(node);
    if (!place) return;
    const zoom = Math.min(MAX_ZOOM, Math.max(1, 24 / place.room));
    if (zoom === 1) this.fit();
    else this.show({ zoom, x: this.canvas.clientWidth / 2 - place.x * zoom, y: this.canvas.clientHeight / 2 - place.y * zoom });
  }

  /** @param {Picture["view"]} view */
  show(view) {
    this.view = view;
    this.redraw();
  }

  redraw() {
    if (this.isDrawPending) return;
    this.isDrawPending = true;
    requestAnimationFrame(() => {
      this.isDrawPending = false;
      this.draw();
    });
  }

  /**
   * Where a node is on the canvas.
   * @param {number} node
   * @returns {Place}
   */
  at(node) {
    const { x, y, room, radius } = this.layout.places.get(node) ?? { x: NaN, y: NaN, room: 0, radius: 0 };
    const { zoom } = this.view;
    const largest = this.topology?.nodes[node].isSwitch ? 11 : 7;
    return { x: x * zoom + this.view.x, y: y * zoom + this.view.y, room: room * zoom, radius: Math.min(largest, radius * zoom) };
  }

  /**
   * A cable's ends, and the point towards which it bends: one within a row arches, and parallel ones fan out.
   * @param {Cable} cable
   * @param {number} twin Its place among the cables between these two nodes.
   * @param {number} twins
   * @returns {[Point, Point, Point]}
   */
  curve([a, , b], twin, twins) {
    const [from, to] = [this.at(a), this.at(b)];
    const fan = (twin - (twins - 1) / 2) * Math.min(48, Math.min(from.room, to.room) / (2 * twins));
    const bend = from.y === to.y
      ? { x: (from.x + to.x) / 2, y: from.y - Math.min(Math.abs(from.x - to.x) * 0.7, 1.6 * (from.y - this.view.y)) - fan }
      : { x: (from.x + to.x) / 2 + fan, y: (from.y + to.y) / 2 };
    return [from, bend, to];
  }

  curves() {
    const [cables, counts] = [this.topology?.cables ?? [], new Map()];
    const pair = (/** @type {Cable} */ cable) => cable[0] * 1e6 + cable[2];
    const twins = cables.map((cable) => counts.set(pair(cable), (counts.get(pair(cable)) ?? 0) + 1).get(pair(cable)) - 1);
    return cables.map((cable, index) => this.curve(cable, twins[index], counts.get(pair(cable))));
  }

  draw() {
    const { topology, state } = this;
    if (!topology || state?.version !== topology.version) return;
    const curves = this.curves();
    const key = JSON.stringify([topology.version, this.view, this.canvas.clientWidth, this.canvas.clientHeight]);
    if (this.backdrop.key !== key) {
      this.backdrop.key = key;
      const behind = this.clear(this.backdrop.canvas);
      behind.globalAlpha = Math.max(0.05, Math.min(0.5, (8 / Math.sqrt(curves.length)) * Math.sqrt(this.view.zoom)));
      stroke(behind, curves, COLOURS.idle, 1);
    }
    const pen = this.clear(this.canvas);
    if (!this.canvas.width || !this.canvas.height) return;
    pen.drawImage(this.backdrop.canvas, 0, 0, this.canvas.clientWidth, this.canvas.clientHeight);
    stroke(pen, (this.route?.cables ?? []).map((cable) => curves[cable]).filter(Boolean), COLOURS.path, 10);
    const isChosen = (/** @type {number} */ node, /** @type {number} */ port) =>
      node === this.choice?.node && (this.choice.port ?? port) === port;
    const chosen = curves.filter((_, cable) => {
      const [a, aPort, b, bPort] = topology.cables[cable];
      return isChosen(a, aPort) || isChosen(b, bPort);
    });
    stroke(pen, chosen, COLOURS.ink, 1);

    const thinness = state.loads.length > 200 ? 0.3 : 1;
    for (let shade = 0; shade <= SHADES; shade++) {
      const loaded = state.loads.filter(([, out, back]) => shadeOf(Math.max(out, back)) === shade);
      const colour = `hsl(${205 + (15 * shade) / SHADES} 85% ${72 - (36 * shade) / SHADES}%)`;
      stroke(pen, loaded.map(([cable]) => curves[cable]), colour, Math.max(1, thinness * (2 + (2.5 * shade) / SHADES)));
    }
    stroke(pen, curves.filter((_, cable) => state.cables[cable] === "w"), COLOURS.warn, 2.5);
    pen.setLineDash([9, 4]);
    stroke(pen, curves.filter((_, cable) => state.cables[cable] === "d"), COLOURS.down, 3);
    pen.setLineDash([]);
    this.drawNodes(pen, topology, new Set(state.lost));
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {Topology} topology
   * @param {Set<number>} lost
   */
  drawNodes(pen, topology, lost) {
    pen.font = "11px system-ui, sans-serif";
    pen.textAlign = "center";
    pen.lineJoin = "round";
    const write = (/** @type {string} */ text, /** @type {number} */ x, /** @type {number} */ y) => {
      [pen.strokeStyle, pen.lineWidth, pen.fillStyle] = ["#fff", 3, COLOURS.ink];
      pen.strokeText(text, x, y);
      pen.fillText(text, x, y);
    };
    for (const node of this.layout.places.keys()) {
      const [{ x, y, room, radius }, { name, host, isSwitch }] = [this.at(node), topology.nodes[node]];
      if (x < -room || x > this.canvas.clientWidth + room) continue;
      const size = lost.has(node) ? Math.max(radius, 2.5) : radius;
      pen.fillStyle = lost.has(node) ? COLOURS.down : isSwitch ? COLOURS.ink : COLOURS.host;
      pen.beginPath();
      if (isSwitch || size < 2) pen.rect(x - size, y - size * 0.7, 2 * size, 1.4 * size);
      else pen.arc(x, y, size, 0, 2 * Math.PI);
      pen.fill();
      const label = host ?? name;
      if (room > 30 && pen.measureText(label).width < room - 2) write(label, x, isSwitch ? y - 13 : y + radius + 13);
    }
    if (this.choice) {
      const { x, y, radius } = this.at(this.choice.node);
      [pen.strokeStyle, pen.lineWidth] = [COLOURS.ink, 2];
      pen.beginPath();
      pen.arc(x, y, radius + 4, 0, 2 * Math.PI);
      pen.stroke();
    }
    pen.textAlign = "left";
    for (const { name, y } of this.layout.labels) write(name, 12, y * this.view.zoom + this.view.y + 4);
  }

  /** @param {HTMLCanvasElement} canvas */
  clear(canvas) {
    canvas.width = this.canvas.clientWidth * devicePixelRatio;
    canvas.height = this.canvas.clientHeight * devicePixelRatio;
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    pen.scale(devicePixelRatio, devicePixelRatio);
    return pen;
  }

  /**
   * The node at a point, or else the cable, with one that is busy or unhealthy first.
   * @param {Point} point
   * @returns {(Choice & {text: string}) | null}
   */
  find(point) {
    const { topology, state } = this;
    if (!topology || !state) return null;
    const distance = (/** @type {Point} */ other) => Math.hypot(other.x - point.x, other.y - point.y);
    const node = nearest([...this.layout.places.keys()], (node) => distance(this.at(node)) - this.at(node).radius);
    if (node !== null) return { node, port: null, text: topology.nodes[node].name };
    const [curves, loads] = [this.curves(), new Map(state.loads.map(([cable, ...load]) => [cable, load]))];
    const stands = (/** @type {number} */ cable) => state.cables[cable] !== "a" || loads.has(cable);
    const cable = nearest([...curves.keys()], (cable) => distanceFrom(curves[cable], point) - (stands(cable) ? 3 : 0));
    if (cable === null) return null;
    const [[a, aPort, b, bPort], load] = [topology.cables[cable], loads.get(cable)];
    const lines = [`${topology.nodes[a].name} port ${aPort}`, `${topology.nodes[b].name} port ${bPort}`];
    return { node: a, port: aPort, text: lines.map((line, end) => (load ? `${line} sends ${speed(load[end])}` : line)).join("\n") };
  }
}

/** @param {number} bytesPerSecond */
function shadeOf(bytesPerSecond) {
  const share = (Math.log10(bytesPerSecond) - LOAD_SCALE[0]) / (LOAD_SCALE[1] - LOAD_SCALE[0]);
  return Math.round(SHADES * Math.min(1, Math.max(0, share)));
}

/**
 * One path for each curve: a single path of thousands that cross takes seconds to fill.
 * @param {CanvasRenderingContext2D} pen
 * @param {Point[][]} curves
 * @param {string} colour
 * @param {number} width
 */
function stroke(pen, curves, colour, width) {
  [pen.strokeStyle, pen.lineWidth] = [colour, width];
  for (const [from, bend, to] of curves) {
    pen.beginPath();
    pen.moveTo(from.x, from.y);
    pen.quadraticCurveTo(bend.x, bend.y, to.x, to.y);
    pen.stroke();
  }
}

/**
 * The nearest item, if it is within a few pixels.
 * @param {number[]} items
 * @param {(item: number) => number} distance
 */
function nearest(items, distance) {
  let [best, least] = [/** @type {number | null} */ (null), 3];
  for (const item of items) {
    const far = distance(item);
    if (far < least) [best, least] = [item, far];
  }
  return best;
}

/**
 * A curve is taken as eight straight pieces.
 * @param {Point[]} curve
 * @param {Point} point
 */
function distanceFrom([from, bend, to], point) {
  let [least, x, y] = [Infinity, from.x, from.y];
  for (let t = 1 / 8; t <= 1; t += 1 / 8) {
    const dx = (1 - t) ** 2 * from.x + 2 * t * (1 - t) * bend.x + t * t * to.x - x;
    const dy = (1 - t) ** 2 * from.y + 2 * t * (1 - t) * bend.y + t * t * to.y - y;
    const along = Math.min(1, Math.max(0, ((point.x - x) * dx + (point.y - y) * dy) / (dx * dx + dy * dy)));
    least = Math.min(least, Math.hypot(x + along * dx - point.x, y + along * dy - point.y));
    [x, y] = [x + dx, y + dy];
  }
  return least;
}
