//! Spanning trees for multicast groups.
//!
//! Each switch of a tree hangs from a neighbour above it in the order that the unicast routes obey.
//! A packet then goes up and only then down, as unicast packets do, so the two together make no
//! cycle of turns. An engine that obeys no such order names the one cable to hang each switch from.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use softib_topo::{End, Link, NodeId, NodeKind, Topology};

use crate::Tables;

/// The ports of each switch in a tree that joins `members`, in order of node and port.
///
/// A member is an adapter's port, or port 0 of a switch. `tables` must be those of `topology`. The
/// tree does not depend on the order of the members, and every branch of it ends at one.
pub fn multicast_tree(topology: &Topology, tables: &Tables, members: &[End]) -> Vec<(NodeId, Vec<u8>)> {
    let is_switch = |end: &End| topology.node(end.node).kind == NodeKind::Switch;
    let mut tree = BTreeMap::<NodeId, BTreeSet<u8>>::new();
    for member in members {
        let link = topology.node(member.node).ports.get(usize::from(member.port)).and_then(|port| port.link);
        let exit =
            if is_switch(member) { Some(End { port: 0, ..*member }) } else { link.map(|link| link.peer) };
        if let Some(exit) = exit.filter(is_switch) {
            tree.entry(exit.node).or_default().insert(exit.port);
        }
    }

    let mut loose: BTreeSet<_> = tree.keys().map(|&switch| (tables.rank(switch), switch)).collect();
    let mut roots = Vec::new();
    while let Some((rank, switch)) = loose.pop_last() {
        let upward = topology.node(switch).links().filter(|(port, Link { peer, .. })| {
            is_switch(peer) && tables.rank(peer.node) < rank && tables.may_climb(switch, *port)
        });
        // A group goes no faster than the slowest cable of its tree.
        let best = upward.min_by_key(|(_, Link { peer, rate })| {
            (Reverse(rate.nominal_mbps()), !tree.contains_key(&peer.node), tables.rank(peer.node))
        });
        let Some((port, Link { peer: parent, .. })) = best else {
            roots.push(switch);
            continue;
        };
        tree.entry(switch).or_default().insert(port);
        tree.entry(parent.node).or_default().insert(parent.port);
        loose.insert((tables.rank(parent.node), parent.node));
    }

    // Prune the stem above the highest fork, which leads to no member.
    while let Some(root) = roots.pop() {
        let only_port = tree[&root].first().filter(|_| tree[&root].len() == 1);
        let link = only_port.and_then(|&port| topology.node(root).ports[usize::from(port)].link);
        if let Some(child) = link.map(|link| link.peer).filter(is_switch) {
            tree.remove(&root);
            tree.entry(child.node).or_default().remove(&child.port);
            roots.push(child.node);
        }
    }
    tree.into_iter().map(|(switch, ports)| (switch, ports.into_iter().collect())).collect()
}
