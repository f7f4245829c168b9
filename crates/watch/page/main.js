// Asks the server for news, and passes it to the picture and the panel.

import { byId, showDetails, showHealth, showRoute, showStatus, showSummary } from "./panel.js";
import { Picture } from "./picture.js";
import { matching, offerSearch } from "./search.js";

const PAUSE_MS = 300;
const ends = ["from", "to"].map((id) => /** @type {HTMLInputElement} */ (byId(id)));
export const picture = new Picture(/** @type {HTMLCanvasElement} */ (byId("picture")), byId("tip"), select);
/** Ends the pause before the next refresh. */
let hurry = () => {};

/** @type {Choose} */
function select({ node, port }) {
  picture.choice = { node, port };
  picture.redraw();
  hurry();
}

/** @type {Choose} */
function reveal(choice) {
  select(choice);
  picture.reveal(choice.node);
}

/**
 * @template T
 * @param {string} path
 * @returns {Promise<T>}
 */
async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(20000) });
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

/**
 * @param {Topology} topology
 * @returns {Promise<Route | string>}
 */
async function chosenRoute({ nodes }) {
  if (ends.some((end) => !end.value.trim())) return "";
  const found = ends.map((end) => matching(nodes, end.value).find(({ node, isExact }) => isExact && !nodes[node].isSwitch));
  const unknown = ends.find((_, index) => !found[index]);
  if (unknown) return `No host is named ${unknown.value}`;
  /** @type {Route | null} */
  const route = await get(`path/${found.map((match) => match?.node).join("/")}`);
  return route ?? "Following the tables…";
}

function dropChoice() {
  picture.choice = null;
  byId("details").hidden = true;
}

async function refresh() {
  /** @type {State} */
  const state = await get("state");
  /** @type {Topology} */
  const topology = picture.topology?.version === state.version ? picture.topology : await get("topology");
  if (topology.version !== state.version) return;
  const isNew = topology !== picture.topology;
  const guidOfChoice = (/** @type {Topology | null} */ of) => picture.choice && of?.nodes[picture.choice.node]?.guid;
  if (guidOfChoice(topology) !== guidOfChoice(picture.topology)) dropChoice();
  const { choice } = picture;
  if (choice && choice.node < topology.nodes.length) {
    /** @type {{ports: PortDetails[]}} */
    const { ports } = await get(`node/${choice.node}`);
    const isKnown = (/** @type {PortDetails} */ { peer }) => !peer || peer[0] < topology.nodes.length;
    showDetails(topology, choice, ports.filter(isKnown), reveal);
  }
  const route = await chosenRoute(topology);
  Object.assign(picture, { topology, state, route: typeof route === "string" ? null : route });
  if (isNew) picture.arrange();
  picture.redraw();
  showSummary(topology, state);
  showHealth(state, reveal);
  showRoute(topology, route, reveal);
}

/** Whatever answers next may be another process, which numbers its versions and nodes in its own way. */
function distrustTopology() {
  if (picture.topology && picture.state) picture.topology.version = picture.state.version = -1;
}

async function keepRefreshing() {
  for (;;) {
    try {
      if (document.hidden) distrustTopology();
      else await refresh();
    } catch {
      showStatus("softib watch does not answer; this is what it last showed", true);
      distrustTopology();
      dropChoice();
    }
    await new Promise((resolve) => {
      hurry = () => resolve(null);
      setTimeout(hurry, PAUSE_MS);
    });
  }
}

offerSearch(() => picture.topology?.nodes ?? [], reveal);
ends.forEach((end) => end.addEventListener("input", () => hurry()));
byId("fit").addEventListener("click", () => picture.fit());
keepRefreshing();
