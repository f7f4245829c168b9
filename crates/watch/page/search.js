// Finding hosts and nodes by what the user types. A row holds a GUID, so it stays right when the topology changes.

import { byId, element, inputById, link, update } from "./dom.js";
import { count, grouped } from "./format.js";

const SHOWN = 100;
const { compare } = new Intl.Collator("en", { numeric: true });

/** @param {string} text */
function simplified(text) {
  return text.trim().toLowerCase().replace(/\s+/g, " ");
}

/**
 * The hosts and nodes that have the text in a name or a GUID. Exact names come first, and a host before its adapters.
 * @param {Fabric} fabric
 * @param {string} text
 * @returns {{name: string, note: string, choice: Choice}[]}
 */
function matching(fabric, text) {
  const wanted = simplified(text);
  // The diagnostics print a GUID with or without its 0x, and sysfs with colons.
  const digits = wanted.replace(/^0x|:/g, "");
  const rank = (/** @type {string[]} */ names, guid = "") => {
    const known = names.map(simplified);
    if (known.includes(wanted) || guid.slice(2) === digits) return 0;
    return known.some((name) => name.includes(wanted)) || (digits.length > 3 && guid.includes(digits)) ? 2 : -1;
  };
  const hosts = [...fabric.hosts].filter(([, adapters]) => adapters.length > 1).map(([name, adapters]) => (
    { name, note: count(adapters.length, "adapter"), choice: { guid: fabric.nodes[adapters[0]].guid, port: null }, rank: rank([name]) }));
  const nodes = fabric.nodes.flatMap(({ name, guid, kind, host, device }, node) => {
    const found = kind === "replaced" ? -1 : rank([name, fabric.label(node), ...(host ? [`${host}/${device}`] : [])], guid);
    if (found < 0) return [];
    const [first] = fabric.links[node];
    const note = kind === "switch" || kind === "router" || !first ? kind : `on ${fabric.label(first.far)}:${first.farPort}`;
    return [{ name, note, choice: fabric.choiceOf(node), rank: found + Number(found > 0 && fabric.siblings(node).length > 1) }];
  });
  const found = wanted ? [...hosts.filter(({ rank }) => rank >= 0), ...nodes] : [];
  return found.sort((a, b) => a.rank - b.rank || compare(a.name, b.name));
}

/**
 * @param {() => Fabric | undefined} fabric
 * @param {Choose} choose
 */
export function offerSearch(fabric, choose) {
  const [box, list] = [inputById("search"), byId("matches")];
  const matches = () => {
    const known = fabric();
    return known ? matching(known, box.value) : [];
  };
  /** @type {Choose} */
  const take = (choice) => {
    list.hidden = true;
    choose(choice);
  };
  box.addEventListener("input", () => {
    const found = matches();
    const items = found.slice(0, SHOWN).map(({ name, note, choice }) => element("li", "", link(name, choice, take), " ", element("span", "faint", note)));
    if (found.length > SHOWN) items.push(element("li", "faint", `and ${grouped(found.length - SHOWN)} more`));
    update(list, items.length ? items : [element("li", "faint", "No node has that in its name or GUID")]);
    list.hidden = !box.value.trim();
  });
  box.addEventListener("keydown", ({ key }) => {
    const [first] = key === "Enter" ? matches() : [];
    if (first) take(first.choice);
    if (key === "Escape") list.hidden = true;
  });
  byId("picture").addEventListener("pointerdown", () => (list.hidden = true));
}
