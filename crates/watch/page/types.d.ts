// What the server sends, as src/picture.rs and src/page/ write it.

/** A node or one of its ports, in terms that outlast the server. */
interface Choice { guid: string; port: number | null }
interface Reference extends Choice { name: string }

interface FabricNode {
  /** No two are alike. */
  name: string;
  shortName: string;
  guid: string;
  kind: "switch" | "router" | "adapter" | "aggregation" | "replaced";
  host: string | null;
  device: string | null;
}
/** A node's position and a port, at each end. */
type Cable = [number, number, number, number];
interface Topology { version: string; nodes: FabricNode[]; cables: Cable[]; rows: { name: string; nodes: number[] }[] }

interface Finding { kind: string; text: string; place: Reference }
interface Fault extends Finding { effects: Finding[]; effectCount: number }
interface State {
  /** That of the topology in which its cables and lost nodes are positions. */
  version: string;
  /** A letter for each: active, warning, down, or ? if neither end can be reached. */
  cables: string;
  /** A cable, and its bytes a second each way. */
  loads: [number, number, number][];
  lost: number[];
  findings: Fault[];
  findingCount: number;
  events: { age: number; text: string; place: Reference }[];
  /** In seconds, as are all ages. */
  age: number | null;
  interval: number;
}

/** Milliseconds, and what a port counted in them: bytes out, bytes in, errors and drops. */
type Sample = [number, number, number, number, number];
/** One end of a link. Its samples have no gaps, and the last ended `age` ago. */
interface Side extends Reference { lid: number | null; counters: [string, number][] | null; samples: Sample[]; age: number | null }
interface Link { near: Side; far: Side | null; device: string | null; state: string; rate: string | null; load: [number, number] }
interface Details { name: string; host: string | null; isLost: boolean; ports: Link[] }
interface Route { version: string; cables: number[]; exits: Reference[]; to: Reference; fault: string | null }

// The page's own.

type Fabric = import("./fabric.js").Fabric;
type Choose = (choice: Choice) => void;
/** What the picture shows. */
interface Scene { fabric: Fabric; state: State; route: Route | null; choice: Choice | null }
/** The picture is stretched sideways by `zoom`, and `start` is the share of it that lies beyond the left edge. */
interface View { zoom: number; start: number }
interface Point { x: number; y: number }
interface Box extends Point { width: number; height: number }
interface Place extends Point {
  /** How far across the whole picture the middle of its room is, from 0 to 1. */
  share: number;
  /** The width that the node has to itself. */
  room: number;
  radius: number;
  /** For an adapter in a column: the top of the line beside the column, along which its cable runs. */
  gutter?: Point;
}
interface Layout { width: number; height: number; places: Map<number, Place>; rows: { name: string; y: number }[] }
