//! A Graphviz graph, with each tier of a tree on its own rank.

use std::collections::BTreeMap;
use std::io::{self, Write};

use softib_topo::{End, Names, Tiers, Topology};

pub(super) fn write(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    let (names, tiers) = (Names::of(topology), Tiers::of(topology));
    writeln!(out, "graph fabric {{\n  node [fontname=\"sans-serif\"];")?;
    let mut ranks = BTreeMap::<_, String>::new();
    for (id, node) in topology.nodes() {
        let shape = match topology.is_switch(id) {
            true => "box",
            false if topology.is_router(id) => "diamond",
            false => "ellipse",
        };
        // Graphviz reads escapes and entities in a label.
        let label = names.node(id).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        writeln!(out, "  n{} [label=\"{label}\", shape={shape}, tooltip=\"{}\"];", id.0, node.guid)?;
        if tiers.is_tree() && topology.is_switch(id) {
            *ranks.entry(tiers.level(id)).or_default() += &format!(" n{};", id.0);
        }
    }
    ranks.values().try_for_each(|nodes| writeln!(out, "  {{ rank=same;{nodes} }}"))?;
    let height = |end: End| {
        (topology.is_router(end.node), topology.is_switch(end.node).then(|| tiers.level(end.node)))
    };
    for (end, link) in topology.cables() {
        // The first end of an edge is drawn above the second.
        let (a, b) = if height(end) >= height(link.peer) { (end, link.peer) } else { (link.peer, end) };
        writeln!(
            out,
            "  n{} -- n{} [tooltip=\"port {} to port {}, {}\"];",
            a.node.0, b.node.0, a.port, b.port, link.rate
        )?;
    }
    writeln!(out, "}}")
}
