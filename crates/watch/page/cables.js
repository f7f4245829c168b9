// The line along which each cable is drawn.

/** A curve is drawn as this many straight pieces. */
const PIECES = 12;

/**
 * The points of each cable, or none if one of its ends has no place.
 * @param {Fabric} fabric
 * @param {Layout} layout
 * @returns {Point[][]}
 */
export function linesOf({ cables }, { places }) {
  /** @type {Map<number, number>} */
  const counts = new Map();
  const pair = (/** @type {Cable} */ cable) => cable[0] * 1e6 + cable[2];
  const twins = cables.map((cable) => {
    const before = counts.get(pair(cable)) ?? 0;
    counts.set(pair(cable), before + 1);
    return before;
  });
  return cables.map((cable, index) => {
    const [from, to] = [places.get(cable[0]), places.get(cable[2])];
    if (!from || !to) return [];
    if (to.gutter) return alongGutter(from, to, to.gutter);
    return from.gutter ? alongGutter(to, from, from.gutter) : curve(from, to, twins[index], counts.get(pair(cable)) ?? 1);
  });
}

/**
 * Passes beside the adapters that stand above this one, and not through them.
 * @param {Point} from
 * @param {Point} adapter
 * @param {Point} gutter
 */
function alongGutter(from, adapter, gutter) {
  return [from, gutter, { x: gutter.x, y: adapter.y }, adapter];
}

/**
 * A cable within a row arches, and parallel ones fan out.
 * @param {Place} from
 * @param {Place} to
 * @param {number} twin Its place among the cables between these two nodes.
 * @param {number} twins
 * @returns {Point[]}
 */
function curve(from, to, twin, twins) {
  if (twins === 1 && from.y !== to.y) return [from, to];
  const fan = (twin - (twins - 1) / 2) * Math.min(48, Math.min(from.room, to.room) / (2 * twins));
  const bend = from.y === to.y
    ? { x: (from.x + to.x) / 2, y: from.y - Math.min(Math.abs(from.x - to.x) * 0.7, 1.6 * from.y) - fan }
    : { x: (from.x + to.x) / 2 + fan, y: (from.y + to.y) / 2 };
  return Array.from({ length: PIECES + 1 }, (_, index) => {
    const t = index / PIECES;
    const along = (/** @type {"x" | "y"} */ axis) => (1 - t) ** 2 * from[axis] + 2 * t * (1 - t) * bend[axis] + t * t * to[axis];
    return { x: along("x"), y: along("y") };
  });
}

/**
 * @param {Point[]} line
 * @param {Point} point
 */
export function distanceFrom(line, point) {
  let least = Infinity;
  for (let index = 1; index < line.length; index++) {
    const { x, y } = line[index - 1];
    const [dx, dy] = [line[index].x - x, line[index].y - y];
    const along = Math.min(1, Math.max(0, ((point.x - x) * dx + (point.y - y) * dy) / (dx * dx + dy * dy || 1)));
    least = Math.min(least, Math.hypot(x + along * dx - point.x, y + along * dy - point.y));
  }
  return least;
}
