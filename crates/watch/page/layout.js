// Where each node stands: switches in a row for each tier, routers above them, and adapters in a grid under their switch.

const MARGIN = 64;
const TOP = 44;
const WIDEST_CELL = 54;
/** The narrowest that has room for a short name. */
const NAMED_CELL = 46;

/**
 * @param {Topology} topology
 * @param {number} width
 * @param {number} height
 * @returns {{places: Map<number, Place>, labels: {name: string, y: number}[]}}
 */
export function layOut(topology, width, height) {
  const adapters = adaptersBySwitch(topology);
  const span = width - MARGIN - 12;
  const leaves = topology.rows[0].nodes;
  const most = leaves.reduce((most, leaf) => Math.max(most, adapters.get(leaf)?.length ?? 0), 1);
  // The largest square cell with which the fullest leaf's grid fits in a third of the height.
  const slot = span / Math.max(leaves.length, 1);
  let columns = Math.min(most, Math.max(1, Math.floor(slot / NAMED_CELL)));
  const cellFor = (/** @type {number} */ count) => Math.min(WIDEST_CELL, slot / (count + 0.3), height / 3 / Math.ceil(most / count));
  while (columns < most && cellFor(columns + 1) > cellFor(columns)) columns++;
  const cell = cellFor(columns);
  const drop = Math.min(110, height / 6, Math.max(18, 2.5 * cell));
  const base = Math.max(TOP, height - drop - Math.ceil(most / columns) * cell - 10);
  const step = (base - TOP) / Math.max(topology.rows.length - 1, 1);

  /** @type {Map<number, Place>} */
  const places = new Map();
  topology.rows.forEach(({ nodes }, level) => {
    const room = span / nodes.length;
    nodes.forEach((node, position) => {
      const at = { x: MARGIN + (position + 0.5) * room, y: base - level * step };
      places.set(node, { ...at, room, radius: Math.min(11, room * 0.38) });
      const own = adapters.get(node) ?? [];
      const pitch = level === 0 ? cell : Math.min(cell, room / (columns + 0.3), 14);
      const across = Math.min(columns, own.length);
      own.forEach((adapter, index) => {
        const x = at.x + ((index % across) - (across - 1) / 2) * pitch;
        const y = at.y + (level === 0 ? drop : 22) + Math.floor(index / across) * pitch;
        places.set(adapter, { x, y, room: pitch, radius: Math.min(7, pitch * 0.36) });
      });
    });
  });
  const labels = topology.rows.map(({ name }, level) => ({ name, y: base - level * step }));
  return { places, labels: adapters.size ? [...labels, { name: "hosts", y: base + drop }] : labels };
}

/**
 * An adapter with two cables stands under the switch of the first.
 * @param {Topology} topology
 */
function adaptersBySwitch({ nodes, cables }) {
  /** @type {Map<number, number[]>} */
  const adapters = new Map();
  const placed = new Set();
  for (const [a, , b] of cables) {
    const [above, below] = nodes[a].isSwitch ? [a, b] : [b, a];
    if (nodes[above].isSwitch && !nodes[below].isSwitch && !nodes[below].isRouter && !placed.has(below)) {
      placed.add(below);
      adapters.set(above, [...(adapters.get(above) ?? []), below]);
    }
  }
  return adapters;
}
