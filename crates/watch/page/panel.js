// The side panel. Whatever comes from the fabric goes in as a text node, never as markup.

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} text
 * @param {Choice} choice
 * @param {Choose} choose
 */
export function link(text, choice, choose) {
  const button = element("button", "", text);
  button.dataset.choice = `${choice.node}:${choice.port}`;
  button.addEventListener("click", () => choose(choice));
  return button;
}

/**
 * Changes only the parts that differ, so that a click, a selection or the focus survives a refresh.
 * @param {Node} parent
 * @param {Node[]} children
 */
export function update(parent, children) {
  children.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(fresh);
    else if (old instanceof Element && old.cloneNode().isEqualNode(fresh.cloneNode())) update(old, [...fresh.childNodes]);
    else if (!old.isEqualNode(fresh)) old.replaceWith(fresh);
  });
  [...parent.childNodes].slice(children.length).forEach((extra) => extra.remove());
}

/** @param {number} bytes In a second. */
export function speed(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T"][power]}B/s`;
}

/**
 * @param {Topology} topology
 * @param {State} state
 */
export function showSummary({ nodes, cables }, { age, interval }) {
  const count = (/** @type {number} */ number, /** @type {string} */ noun) => `${number.toLocaleString("en")} ${noun}`;
  const hosts = new Set(nodes.map((node) => node.host).filter(Boolean)).size;
  const parts = [count(hosts, "hosts"), count(nodes.filter((node) => node.isSwitch).length, "switches"), count(cables.length, "cables")];
  const isStale = age === null || age > interval + 30;
  const when = age === null ? "not read yet" : age < 5 ? "live" : `read ${Math.round(age)} s ago`;
  showStatus(nodes.length ? `${parts.join(", ")} · ${when}` : "The port that softib watch uses does not answer", isStale || !nodes.length);
}

/**
 * @param {string} text
 * @param {boolean} isStale
 */
export function showStatus(text, isStale) {
  update(byId("summary"), [document.createTextNode(text)]);
  byId("summary").classList.toggle("stale", isStale);
}

/**
 * @param {State} state
 * @param {Choose} choose
 */
export function showHealth({ findings, findingCount, events }, choose) {
  const items = findings.map((finding) => element("li", `finding ${finding.kind}`, link(finding.text, finding, choose)));
  if (findingCount > findings.length) items.push(element("li", "faint", `and ${findingCount - findings.length} more`));
  update(byId("findings"), items.length ? items : [element("li", "faint", "No fault found")]);
  const lines = events.map(({ age, text }) => {
    const time = new Date(Date.now() - 1000 * age).toLocaleTimeString([], { hour12: false });
    return element("li", "", element("time", "", time), text);
  });
  update(byId("events"), lines.length ? lines : [element("li", "faint", "Nothing has changed")]);
}

/**
 * @param {Topology} topology
 * @param {Choice} choice
 * @param {PortDetails[]} ports
 * @param {Choose} choose
 */
export function showDetails({ nodes }, choice, ports, choose) {
  const { name, guid, isSwitch, isRouter } = nodes[choice.node];
  const rows = ports.flatMap(({ port, state, rate, peer, load, counters }) => {
    const isChosen = choice.port === port || !isSwitch;
    const cells = [
      link(String(port), { node: choice.node, port }, choose),
      peer ? link(`${nodes[peer[0]].name}:${peer[1]}`, { node: peer[0], port: peer[1] }, choose) : "",
      state === "Active" ? rate ?? state : element("span", "fault", state),
      ...load.map(speed),
    ];
    const row = element("tr", isChosen ? "chosen" : "", ...cells.map((cell) => element("td", "", cell)));
    const text = counters?.map(([counter, value]) => `${counter}\u00a0${value.toLocaleString("en")}`).join(", ");
    const below = element("td", "faint", text ?? "Its counters have not been read");
    below.setAttribute("colspan", "5");
    return isChosen ? [row, element("tr", "chosen", below)] : [row];
  });
  const lids = [...new Set(ports.map((port) => port.lid).filter(Boolean))];
  const heading = element("tr", "", ...["Port", "To", "Link", "Out", "In"].map((title) => element("th", "", title)));
  update(byId("details"), [
    element("h2", "", name),
    element("p", "faint", `${isSwitch ? "Switch" : isRouter ? "Router" : "Adapter"} ${guid}, ${lids.length ? `LID ${lids.join(" and ")}` : "no LID"}`),
    element("table", "", heading, ...rows),
  ]);
  byId("details").hidden = false;
}

/**
 * @param {Topology} topology
 * @param {Route | string} route A route, or why there is none to show.
 * @param {Choose} choose
 */
export function showRoute({ nodes }, route, choose) {
  if (typeof route === "string") return update(byId("route"), route ? [element("p", "faint", route)] : []);
  const hops = route.exits.flatMap(([node, port]) => [link(`${nodes[node].name}:${port}`, { node, port }, choose), " → "]);
  update(byId("route"), [element("p", "", ...hops, route.fault ? element("span", "fault", route.fault) : "arrives")]);
}
