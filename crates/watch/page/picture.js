// The picture: what it shows, which part is in view, and when it is drawn again.

import { linesOf } from "./cables.js";
import { labelsOf } from "./labels.js";
import { MARGIN, layOut, spanOf } from "./layout.js";
import { Painter } from "./painter.js";

/** The room in which any node's name fits. */
const NAMED_ROOM = 205;
/** Kept clear on either side of what is brought into view, for its names. */
const PADDING = 110;

export class Picture {
  /** @type {Scene | null} */ scene = null;
  /** @type {View} */ view = { zoom: 1, start: 0 };
  /** @type {Layout} */ layout = { width: 0, height: 0, places: new Map(), rows: [] };
  /** @type {Point[][]} By cable. */ lines = [];
  /** @type {ReturnType<typeof labelsOf>} By node. */ labels = new Map();
  /** @type {number[]} The nodes near the pointer. */ near = [];
  /** It changes only with the layout, and is most of the work. */
  backdrop = document.createElement("canvas");
  /** What the layout, the backdrop and the canvas were last made from. */
  keys = { layout: "", backdrop: "", canvas: "" };
  isDrawPending = false;
  /** Called whenever what is at some point may have changed. */
  onChange = () => {};

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.canvas = canvas;
    new ResizeObserver(() => this.refresh()).observe(canvas);
  }

  /** @param {Scene} scene */
  present(scene) {
    this.scene = scene;
    this.refresh();
  }

  /** @param {View} view */
  show({ zoom, start }) {
    this.view = { zoom, start: Math.min(Math.max(start, 0), 1 - 1 / zoom) };
    this.refresh();
  }

  fit() {
    this.show({ zoom: 1, start: 0 });
  }

  /** @param {number} pixels */
  pan(pixels) {
    const { zoom, start } = this.view;
    this.show({ zoom, start: start - pixels / (spanOf(this.layout.width) * zoom) });
  }

  /**
   * @param {number} gain
   * @param {number} x What is here stays here.
   */
  zoomBy(gain, x) {
    const across = (x - MARGIN) / spanOf(this.layout.width);
    const zoom = Math.max(1, Math.min(this.view.zoom * gain, 2 * this.zoomToName([...this.layout.places.values()])));
    this.show({ zoom, start: this.view.start + across / this.view.zoom - across / zoom });
  }

  /**
   * Brings all of the nodes into view, as closely as their neighbours' names need.
   * @param {number[]} nodes
   */
  reveal(nodes) {
    const places = nodes.flatMap((node) => this.layout.places.get(node) ?? []);
    if (!places.length) return;
    const [first, last] = [Math.min, Math.max].map((pick) => pick(...places.map(({ share }) => share)));
    const widest = Math.max(0.2, 1 - (2 * PADDING) / spanOf(this.layout.width)) / (last - first);
    const isNamed = (/** @type {Place} */ { room, gutter }) => !gutter && room / this.view.zoom > 45;
    const zoom = Math.max(1, Math.min(widest, this.zoomToName(places.filter((place) => !isNamed(place)))));
    this.show({ zoom, start: (first + last) / 2 - 0.5 / zoom });
  }

  /** @param {Place[]} places */
  zoomToName(places) {
    return places.reduce((zoom, { room }) => Math.max(zoom, (NAMED_ROOM * this.view.zoom) / room), 1);
  }

  /** @param {number[]} nodes */
  hasInView(nodes) {
    const places = nodes.flatMap((node) => this.layout.places.get(node) ?? []);
    return places.every(({ x }) => x >= MARGIN && x <= this.layout.width);
  }

  refresh() {
    if (!this.scene) return;
    const [{ fabric }, { clientWidth, clientHeight }] = [this.scene, this.canvas];
    const key = JSON.stringify([fabric.version, this.view, clientWidth, clientHeight, devicePixelRatio]);
    if (this.keys.layout !== key) {
      this.keys.layout = key;
      this.layout = layOut(fabric, clientWidth, clientHeight, this.view);
      this.lines = linesOf(fabric, this.layout);
    }
    if (this.isDrawPending) return;
    this.isDrawPending = true;
    requestAnimationFrame(() => {
      this.isDrawPending = false;
      this.onChange();
      this.draw();
    });
  }

  draw() {
    const { scene, layout, lines, keys } = this;
    if (!scene || !layout.width || !layout.height) return;
    if (keys.backdrop !== keys.layout) {
      keys.backdrop = keys.layout;
      new Painter(this.backdrop, layout, lines).backdrop(scene.fabric);
    }
    const { cables, loads, lost, findings } = scene.state;
    const key = JSON.stringify([keys.layout, cables, loads, lost, findings, scene.route, scene.choice, this.near]);
    if (keys.canvas === key) return;
    keys.canvas = key;
    const painter = new Painter(this.canvas, layout, lines);
    painter.pen.drawImage(this.backdrop, 0, 0, layout.width, layout.height);
    painter.marks(scene);
    this.labels = labelsOf(painter.pen, scene, layout, this.near);
    painter.names([...this.labels.values()]);
  }
}
