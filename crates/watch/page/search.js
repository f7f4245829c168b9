// Finding nodes by what the user types.

import { byId, element, link, update } from "./panel.js";

const SHOWN = 12;

/**
 * The nodes whose name or GUID holds the text, with an exact name first, and then shorter ones.
 * @param {FabricNode[]} nodes
 * @param {string} text
 */
export function matching(nodes, text) {
  const wanted = text.trim().toLowerCase();
  const rank = (/** @type {FabricNode} */ { name, host, guid }) => {
    const names = [name, host ?? name].map((name) => name.toLowerCase());
    if ([...names, guid].includes(wanted)) return 0;
    return names.some((name) => name.includes(wanted)) || (wanted.length > 3 && guid.includes(wanted)) ? name.length : -1;
  };
  const ranked = nodes.map((node, index) => ({ node: index, rank: rank(node) })).filter(({ rank }) => wanted && rank >= 0);
  return ranked.sort((a, b) => a.rank - b.rank || (nodes[a.node].name < nodes[b.node].name ? -1 : 1)).map(({ node, rank }) => ({ node, isExact: rank === 0 }));
}

/**
 * @param {() => FabricNode[]} nodes
 * @param {Choose} choose
 */
export function offerSearch(nodes, choose) {
  const [box, list] = [/** @type {HTMLInputElement} */ (byId("search")), byId("matches")];
  /** @type {Choose} */
  const take = (choice) => {
    list.hidden = true;
    choose(choice);
  };
  box.addEventListener("input", () => {
    const found = matching(nodes(), box.value);
    const items = found.slice(0, SHOWN).map(({ node }) => element("li", "", link(nodes()[node].name, { node, port: null }, take)));
    if (found.length > SHOWN) items.push(element("li", "faint", `and ${found.length - SHOWN} more`));
    update(list, items.length ? items : [element("li", "faint", "No node has that in its name or GUID")]);
    list.hidden = !box.value.trim();
  });
  box.addEventListener("keydown", ({ key }) => {
    const [first] = matching(nodes(), box.value);
    if (key === "Enter" && first) take({ node: first.node, port: null });
    if (key === "Escape") list.hidden = true;
  });
}
