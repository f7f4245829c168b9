// What the server sends, as src/picture.rs and src/page.rs write it. Nodes and cables go by their positions.

interface FabricNode { name: string; guid: string; isSwitch: boolean; isRouter: boolean; host: string | null }
/** A node and a port, at each end. */
type Cable = [number, number, number, number];
interface Topology { version: number; nodes: FabricNode[]; cables: Cable[]; rows: { name: string; nodes: number[] }[] }

interface Finding { kind: string; text: string; node: number; port: number | null }
interface State {
  version: number;
  /** A letter for each: active, warning, down, or ? if neither end can be reached. */
  cables: string;
  /** A cable, and its bytes a second each way. */
  loads: [number, number, number][];
  lost: number[];
  findings: Finding[];
  findingCount: number;
  events: { age: number; text: string }[];
  age: number | null;
  interval: number;
}

interface PortDetails {
  port: number;
  state: string;
  rate: string | null;
  lid: number | null;
  peer: [number, number] | null;
  load: [number, number];
  counters: [string, number][] | null;
}
interface Route { cables: number[]; exits: [number, number][]; fault: string | null }

// The page's own.

interface Point { x: number; y: number }
/** `room` is the width that a node has to itself. */
interface Place extends Point { room: number; radius: number }
interface Choice { node: number; port: number | null }
type Choose = (choice: Choice) => void;
