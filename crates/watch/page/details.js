// What is chosen: a link with both of its ends, and then all the ports of the switch or the host.

import { chartsOf } from "./chart.js";
import { byId, element, link, update } from "./dom.js";
import { count, duration, grouped, speed } from "./format.js";

/**
 * @param {Fabric} fabric
 * @param {Choice | null} choice
 * @param {Details | null} details
 * @param {Choose} choose
 */
export function showDetails(fabric, choice, details, choose) {
  byId("details").hidden = !choice;
  if (!choice) return;
  if (!details) return update(byId("chosen"), [element("p", "faint", `softib watch has not seen the node ${choice.guid}`)]);
  const { name, host, isLost, ports } = details;
  const isChosen = (/** @type {Link} */ { near }) => near.guid === choice.guid && near.port === choice.port;
  const chosen = ports.find(isChosen) ?? (ports.length === 1 ? ports[0] : null);
  const adapters = new Set(ports.map(({ near }) => near.guid)).size;
  const lid = ports[0]?.near.lid;
  const about = host ? `Host, ${count(adapters, "adapter")}` : `${choice.guid}, ${lid ? `LID ${lid}` : "no LID"}`;
  update(byId("chosen"), [
    ...(chosen ? [card(chosen, choose)] : []),
    element("h2", "", host ?? name),
    element("p", "faint", about, ...(isLost && !host ? [", ", element("span", "fault", "cannot be reached")] : [])),
    table("ports", [host ? "Device" : "Port", "To", "Link", "Out", "In"], ports.map((port) => portRow(fabric, port, port === chosen, choose))),
  ]);
}

/**
 * @param {Link} port
 * @param {Choose} choose
 */
function card(port, choose) {
  const { near, far } = port;
  const name = (/** @type {Side} */ side) => `${side.name} port ${side.port}`;
  const address = (/** @type {Side} */ { guid, lid }) => element("p", "faint", `${guid}, ${lid ? `LID ${lid}` : "no LID"}`);
  const ends = far ? [near, far] : [near];
  const sides = ends.map(({ counters }) => counters && new Map(counters));
  const counters = [...new Set(sides.flatMap((side) => [...(side?.keys() ?? [])]))];
  const rows = counters.map((counter) => row("", [counter, ...sides.map((side) => (side ? grouped(side.get(counter) ?? 0) : "not read"))]));
  // An end whose link is down may not answer, and then has its counters of before.
  if (rows.length && port.state !== "Active") rows.push(row("faint", ["read", ...ends.map(({ age }) => (age === null ? "" : `${duration(age)} ago`))]));
  const loads = port.state === "Active" ? `, out ${speed(port.load[0])}, in ${speed(port.load[1])}` : "";
  return element("div", "card",
    element("h2", "", name(near)),
    address(near),
    ...(far ? [element("p", "", "Far end: ", link(name(far), far, choose)), address(far)] : [element("p", "faint", "Its far end has not been seen")]),
    element("p", "", "Link: ", condition(port), loads),
    chartsOf(port),
    rows.length ? table("counters", ["Counter", "This end", ...(far ? ["Far end"] : [])], rows) : element("p", "faint", "Its counters have not been read"));
}

/**
 * @param {Fabric} fabric
 * @param {Link} port
 * @param {boolean} isChosen
 * @param {Choose} choose
 */
function portRow(fabric, port, isChosen, choose) {
  const { near, far, device, load } = port;
  const known = fabric.nodes[fabric.byGuid.get(far?.guid ?? "") ?? -1];
  const farName = (known?.kind === "switch" && known.shortName) || far?.name;
  return row(isChosen ? "chosen" : "", [
    link(device ? `${device}:${near.port}` : String(near.port), near, choose),
    far ? link(`${farName}:${far.port}`, far, choose) : "",
    condition(port),
    ...load.map(speed),
  ]);
}

/** @param {Link} port */
function condition({ state, rate }) {
  return state === "Active" ? (rate ?? state) : element("span", "fault", state);
}

/**
 * @param {string} className
 * @param {string[]} titles
 * @param {HTMLElement[]} rows
 */
function table(className, titles, rows) {
  return element("table", className, element("tr", "", ...titles.map((title) => element("th", "", title))), ...rows);
}

/**
 * @param {string} className
 * @param {(Node | string)[]} cells
 */
function row(className, cells) {
  return element("tr", className, ...cells.map((cell) => element("td", "", cell)));
}
