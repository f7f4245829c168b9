// Asks the server for news, and passes it to the picture and the panel.

import { showDetails } from "./details.js";
import { byId, inputById } from "./dom.js";
import { Fabric } from "./fabric.js";
import { showEvents, showFindings } from "./health.js";
import { Picture } from "./picture.js";
import { followPointer } from "./pointer.js";
import { routeBetween, showRoute } from "./route.js";
import { offerSearch } from "./search.js";
import { keepSelection, readSelection } from "./selection.js";
import { awaitStop, get } from "./server.js";
import { Status } from "./status.js";

const PAUSE_MS = 300;
export const picture = new Picture(/** @type {HTMLCanvasElement} */ (byId("picture")));
const status = new Status();
const [from, to] = ["from", "to"].map(inputById);
/** @type {Choice | null} */
let choice = null;
/** What is to be brought into view as soon as the server has told of it. */
const due = { choice: false, details: false, route: false };
/** Ends the pause before the next refresh. */
let hurry = () => {};

function handleChange() {
  keepSelection({ choice, from: from.value, to: to.value });
  hurry();
}

/** @param {Choice | null} chosen */
function select(chosen) {
  [choice, due.details] = [chosen, true];
  if (picture.scene) picture.present({ ...picture.scene, choice });
  if (!choice) byId("details").hidden = true;
  handleChange();
}

/** @type {Choose} */
function reveal(chosen) {
  select(chosen);
  revealChoice();
}

function revealChoice() {
  const { nodes = [], fars = [] } = picture.scene?.fabric.extent(choice) ?? {};
  picture.reveal([...nodes, ...fars]);
}

function restoreSelection() {
  ({ choice, from: from.value, to: to.value } = readSelection());
  due.choice = due.details = due.route = true;
  hurry();
}

/**
 * A new route is brought into view. So is one that has moved, unless the user was looking elsewhere.
 * @param {Scene} scene
 */
function present(scene) {
  const before = picture.scene?.fabric.stops(picture.scene.route) ?? [];
  const wasInView = before.length > 0 && picture.hasInView(before);
  picture.present(scene);
  if (due.choice) revealChoice();
  due.choice = false;
  if (!scene.route) return;
  const stops = scene.fabric.stops(scene.route);
  if (due.route || (wasInView && !picture.hasInView(stops))) picture.reveal(stops);
  due.route = false;
}

async function refresh() {
  const asked = { choice, from: from.value, to: to.value };
  status.noteRequest();
  /** @type {[State, Details | null, Route | string]} */
  const [state, details, route] = await Promise.all([get("state"), choice && get(`node/${choice.guid}`), routeBetween(from.value, to.value)]);
  const received = Date.now();
  const fabric = picture.scene?.fabric.version === state.version ? picture.scene.fabric : new Fabric(await get("topology"));
  status.noteAnswer(fabric, state, received);
  showFindings(state, reveal);
  showEvents(state, received, reveal);
  if (asked.choice === choice) {
    showDetails(fabric, choice, details, reveal);
    if (due.details) byId("chosen").firstElementChild?.scrollIntoView({ block: "nearest" });
    due.details = false;
  }
  const isRouteWanted = asked.from === from.value && asked.to === to.value;
  if (isRouteWanted) showRoute(route, reveal);
  const isRouteDrawn = isRouteWanted && typeof route !== "string" && route.version === fabric.version;
  if (fabric.version === state.version) present({ fabric, state, choice, route: isRouteDrawn ? route : null });
}

async function keepRefreshing() {
  for (;;) {
    if (!document.hidden) await refresh().catch(() => status.noteFailure());
    await new Promise((resolve) => {
      hurry = () => resolve(null);
      setTimeout(hurry, PAUSE_MS);
    });
  }
}

followPointer(picture, byId("tip"), select);
offerSearch(() => picture.scene?.fabric, reveal);
[from, to].forEach((end) => end.addEventListener("input", () => {
  due.route = true;
  handleChange();
}));
byId("fit").addEventListener("click", () => picture.fit());
byId("close").addEventListener("click", () => select(null));
addEventListener("hashchange", restoreSelection);
document.addEventListener("visibilitychange", () => hurry());
restoreSelection();
awaitStop((hasStopped) => status.noteStop(hasStopped));
keepRefreshing();
