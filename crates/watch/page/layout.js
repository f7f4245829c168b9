// Where each node stands: switches in a row for each tier, routers above them, and adapters under their switch.
// Zooming stretches the picture sideways only, so that every tier, and with it the height of any route, stays in view.

/** The width that the names of the rows take. */
export const MARGIN = 64;
const RIGHT = 12;
const TOP = 44;
/** From one adapter in a column to the next, which is a line of text. */
const PITCH = 13;
/** The width that an adapter needs for a short name under it, and for a long one beside it. */
const [NARROW, WIDE] = [46, 175];

/** @param {number} width The canvas's. */
export function spanOf(width) {
  return Math.max(1, width - MARGIN - RIGHT);
}

/**
 * An aggregation node has no place, since it is a part of its switch.
 * @param {Fabric} fabric
 * @param {number} width
 * @param {number} height
 * @param {View} view
 * @returns {Layout}
 */
export function layOut(fabric, width, height, { zoom, start }) {
  const span = spanOf(width);
  const leaves = fabric.rows[0].nodes;
  const most = leaves.reduce((most, leaf) => Math.max(most, adaptersUnder(fabric, leaf).length), 0);
  const slot = span / Math.max(leaves.length, 1);
  const isOneRow = slot / most >= NARROW;
  const columnsFor = (/** @type {number} */ count, /** @type {number} */ depth) => Math.ceil(count / Math.max(1, Math.floor(depth / PITCH)));
  const leafColumns = Math.max(columnsFor(most, 0.4 * height), Math.floor(slot / WIDE), 1);
  const drop = isOneRow ? Math.min(110, height / 6) : 34;
  const base = Math.max(TOP, height - drop - (isOneRow ? 36 : Math.ceil(most / leafColumns) * PITCH + 4));
  const step = (base - TOP) / Math.max(fabric.rows.length - 1, 1);

  /** The middle and the width of a share of the picture. */
  const cell = (/** @type {number} */ share, /** @type {number} */ part) =>
    ({ share, x: MARGIN + (share - start) * span * zoom, room: part * span * zoom });
  /** @type {Map<number, Place>} */
  const places = new Map();
  fabric.rows.forEach(({ nodes }, level) => {
    const [part, y] = [1 / nodes.length, base - level * step];
    nodes.forEach((node, position) => {
      const own = cell((position + 0.5) * part, part);
      places.set(node, { ...own, y, radius: Math.min(11, own.room * 0.38) });
      const adapters = adaptersUnder(fabric, node);
      const isRow = level === 0 && isOneRow;
      const columns = Math.min(adapters.length, isRow ? most : level === 0 ? leafColumns : columnsFor(adapters.length, step / 2));
      const [depth, top] = [Math.ceil(adapters.length / columns), y + (level === 0 ? drop : 28)];
      const pitch = isRow ? part / (most + 0.3) : part / columns;
      adapters.forEach((adapter, index) => {
        const at = cell(own.share + (Math.floor(index / depth) - (columns - 1) / 2) * pitch, pitch);
        places.set(adapter, isRow ? { ...at, y: top, radius: 7 } : inColumn(at, top, index % depth));
      });
    });
  });
  const rows = fabric.rows.map(({ name }, level) => ({ name, y: base - level * step }));
  return { width, height, places, rows: most ? [...rows, { name: "hosts", y: base + drop }] : rows };
}

/**
 * From the left, the cell holds the gutter, the adapter and, if there is room, its name.
 * @param {{share: number, x: number, room: number}} cell
 * @param {number} top
 * @param {number} index
 * @returns {Place}
 */
function inColumn({ share, x, room }, top, index) {
  const unit = Math.min(room, 22);
  const left = x - Math.min(room, WIDE + unit) / 2;
  const gutter = { x: left + 0.15 * unit, y: top - 0.8 * PITCH };
  return { share, room, x: left + 0.65 * unit, y: top + index * PITCH, radius: Math.min(4.5, 0.22 * unit), gutter };
}

/**
 * An adapter with two cables stands under the switch of the first.
 * @param {Fabric} fabric
 * @param {number} node
 */
function adaptersUnder({ nodes, links }, node) {
  const home = (/** @type {number} */ adapter) => links[adapter].find(({ far }) => nodes[far].kind === "switch");
  return links[node]
    .filter(({ far, cable }) => nodes[node].kind === "switch" && nodes[far].kind === "adapter" && home(far)?.cable === cable)
    .map(({ far }) => far);
}
