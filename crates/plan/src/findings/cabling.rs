//! Single cables that go where none should.

use softib_topo::{End, Hosts, Tiers, Topology};

use super::{Findings, Kind, Severity};

pub(super) fn find(found: &mut Findings, tiers: &Tiers) {
    let (topology, is_host) = (found.topology, Hosts::mark(found.topology));
    let has_switches = topology.switches().next().is_some();
    // Two leaves with no spines above them are meant to be joined.
    let is_in_tree =
        |end: End| tiers.level(end.node) > 0 || tiers.uplinks(topology, end.node).next().is_some();
    let is_tree = tiers.is_tree() || has_stray_leaf_cables(topology, tiers);
    for (end, link) in topology.cables() {
        let (far, ends) = (link.peer, [end, link.peer]);
        let (severity, kind, what) = match ends.map(|end| topology.is_switch(end.node)) {
            _ if end.node == far.node => (Severity::Warning, Kind::Miscabled, "loops back to the same node"),
            _ if ends.iter().all(|end| topology.is_router(end.node)) => continue,
            [false, false] if has_switches => {
                (Severity::Note, Kind::Miscabled, "joins two adapters, with no switch")
            }
            _ if !is_tree => continue,
            [true, true]
                if tiers.level(end.node) == tiers.level(far.node) && ends.into_iter().all(is_in_tree) =>
            {
                let what = match tiers.level(end.node) {
                    0 => "joins two leaves, where the others lead to spines",
                    _ => "joins two switches of one tier",
                };
                (Severity::Warning, Kind::Miscabled, what)
            }
            [first, second] if first != second => {
                let (switch, adapter) = if first { (end, far) } else { (far, end) };
                if tiers.level(switch.node) == 0 || !is_host[adapter.node.index()] {
                    continue;
                }
                (Severity::Note, Kind::HostOnSpine, "puts a host above the leaves")
            }
            _ => continue,
        };
        let message = format!("the cable from {} {what}", found.cable(end, far));
        found.add(severity, kind, 0, &ends, message);
    }
}

/// Whether the fabric would be a tree of two or three tiers but for some cables between leaves. In a small tree, two
/// such cables are too many for it to count as one.
fn has_stray_leaf_cables(topology: &Topology, tiers: &Tiers) -> bool {
    let trunks = topology.switches().flat_map(|switch| {
        topology.trunks(switch).map(move |(_, link)| [switch, link.peer.node].map(|end| tiers.level(end)))
    });
    let levels = Vec::from_iter(trunks);
    let strays = levels.iter().filter(|levels| **levels == [0, 0]).count();
    4 * strays <= levels.len() && levels.iter().all(|&[a, b]| a <= 2 && (a != b || a == 0))
}
