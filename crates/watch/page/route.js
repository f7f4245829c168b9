// The route between two hosts, in words.

import { byId, element, link, update } from "./dom.js";
import { get } from "./server.js";

/**
 * @param {string} from
 * @param {string} to
 * @returns {Promise<Route | string>} The route, or why there is none to show.
 */
export async function routeBetween(from, to) {
  if (!from.trim() || !to.trim()) return "";
  return (await get(`path/${encodeURIComponent(from)},${encodeURIComponent(to)}`)) ?? "Following the tables…";
}

/**
 * @param {Route | string} route
 * @param {Choose} choose
 */
export function showRoute(route, choose) {
  if (typeof route === "string") return update(byId("route"), route ? [element("p", "faint", route)] : []);
  const hops = route.exits.flatMap((exit) => [link(`${exit.name}:${exit.port}`, exit, choose), " → "]);
  const end = route.fault ? element("span", "fault", route.fault) : link(`arrives at ${route.to.name}`, route.to, choose);
  update(byId("route"), [element("p", "", ...hops, end)]);
}
