// A topology, with the means to look things up in it.

export class Fabric {
  /** @param {Topology} topology */
  constructor({ version, nodes, cables, rows }) {
    this.version = version;
    this.nodes = nodes;
    this.cables = cables;
    this.rows = rows;
    this.byGuid = new Map(nodes.map(({ guid }, node) => [guid, node]));
    /** @type {{cable: number, port: number, far: number, farPort: number}[][]} By node, in the order of its ports. */
    this.links = nodes.map(() => []);
    cables.forEach(([a, aPort, b, bPort], cable) => {
      this.links[a].push({ cable, port: aPort, far: b, farPort: bPort });
      this.links[b].push({ cable, port: bPort, far: a, farPort: aPort });
    });
    this.links.forEach((links) => links.sort((a, b) => a.port - b.port));
    /** @type {Map<string, number[]>} Each host's adapters. */
    this.hosts = new Map();
    nodes.forEach(({ host }, node) => host && this.hosts.set(host, [...(this.hosts.get(host) ?? []), node]));
  }

  /**
   * All the adapters of a node's host, or else the node alone.
   * @param {number} node
   */
  siblings(node) {
    return this.hosts.get(this.nodes[node].host ?? "") ?? [node];
  }

  /**
   * A name that is short enough for the picture.
   * @param {number} node
   */
  label(node) {
    const { shortName, guid, host, device } = this.nodes[node];
    if (!host) return shortName || guid;
    return this.siblings(node).length > 1 ? `${host}/${device}` : host;
  }

  /**
   * What a click on a node chooses. An adapter stands for its port, since a choice without one is of its whole host.
   * @param {number} node
   * @returns {Choice}
   */
  choiceOf(node) {
    const { guid, kind } = this.nodes[node];
    return { guid, port: kind === "adapter" ? (this.links[node][0]?.port ?? null) : null };
  }

  /**
   * What a choice covers: a port's node, a switch or all of a host's adapters; their cables; and the far ends, unless
   * those are all of a switch's.
   * @param {Choice | null} choice
   */
  extent(choice) {
    const node = this.byGuid.get(choice?.guid ?? "");
    if (!choice || node === undefined) return { nodes: [], cables: [], fars: [] };
    const nodes = choice.port === null ? this.siblings(node) : [node];
    const links = nodes.flatMap((node) => this.links[node]).filter(({ port }) => (choice.port ?? port) === port);
    const isWholeSwitch = choice.port === null && this.nodes[node].kind === "switch";
    return { nodes, cables: links.map(({ cable }) => cable), fars: isWholeSwitch ? [] : links.map(({ far }) => far) };
  }

  /**
   * The nodes along a route, and the one that it should reach.
   * @param {Route | null} route
   */
  stops(route) {
    const guids = route ? [...route.exits, route.to].map(({ guid }) => guid) : [];
    return guids.flatMap((guid) => this.byGuid.get(guid) ?? []);
  }
}
