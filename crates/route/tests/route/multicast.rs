//! Multicast trees.

use std::collections::{HashMap, HashSet};

use crate::graphs::{fat_tree, peer, with_lids};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use softib_route::{Engine, Router, Silent, multicast_tree};
use softib_topo::{End, NodeId, NodeKind, Topology};
use softib_wire::Vl;

/// Where a packet from `sender` is delivered, and the turns that its copies take.
fn flood(topology: &Topology, tree: &HashMap<NodeId, Vec<u8>>, sender: End) -> (Vec<End>, Vec<(End, End)>) {
    let (mut delivered, mut turns) = (Vec::new(), Vec::new());
    let mut inputs = vec![peer(topology, sender).unwrap_or(sender)];
    while let Some(input) = inputs.pop() {
        assert!(turns.len() < 10_000, "the tree has a loop");
        for &port in tree[&input.node].iter().filter(|&&port| port != input.port) {
            let output = End { port, ..input };
            turns.extend(peer(topology, input).map(|previous| (previous, output)));
            match peer(topology, output) {
                Some(next) if topology.node(next.node).kind == NodeKind::Switch => inputs.push(next),
                next => delivered.push(next.unwrap_or(output)),
            }
        }
    }
    delivered.sort();
    (delivered, turns)
}

proptest! {
    #![proptest_config(crate::graphs::seeded(200))]

    #[test]
    fn a_tree_reaches_exactly_the_members_and_adds_no_credit_loop(
        topology in prop_oneof![crate::graphs::connected(), crate::graphs::grids()],
        groups in vec(vec(any::<Index>(), 1..12), 1..5),
        engine in select(&[Engine::UpDown, Engine::FatTree, Engine::DimensionOrder, Engine::Acyclic][..]),
        vls in 1..4u8,
    ) {
        let topology = with_lids(&topology, 0);
        let Ok(tables) = (Router { engine, vls, progress: &Silent }).route(&topology) else { return Ok(()) };
        let mut waits = HashSet::new();
        for node in Vec::from_iter(topology.switches()) {
            for (lid, &port) in tables.of(node).iter().enumerate().filter(|&(lid, _)| tables.lane(lid as u16) == Vl::ZERO) {
                let output = End { node, port };
                let onward = |next: End| Some((output, End { port: *tables.of(next.node).get(lid)?, ..next }));
                waits.extend(peer(&topology, output).and_then(onward));
            }
        }
        for group in groups {
            let mut members: Vec<_> = group.iter().map(|member| *member.get(&Vec::from_iter(topology.end_ports()))).collect();
            let tree: HashMap<_, _> = multicast_tree(&topology, &tables, &members).into_iter().collect();
            members.sort();
            members.dedup();
            prop_assert!(tree.values().all(|ports| ports.len() > 1) || (members.len(), tree.len()) == (1, 1));
            for &sender in &members {
                let (delivered, turns) = flood(&topology, &tree, sender);
                prop_assert!(delivered.iter().eq(members.iter().filter(|&&member| member != sender)));
                waits.extend(turns);
            }
        }
        prop_assert!(!crate::checker::has_cycle(waits));
    }
}

#[test]
fn a_broadcast_tree_uses_one_switch_above_each_pod() {
    let topology = fat_tree(128);
    let hosts: Vec<_> = topology.end_ports().filter(|end| end.port == 1).collect();
    assert_eq!(multicast_tree(&topology, &Engine::Auto.route(&topology).unwrap(), &hosts).len(), 32 + 8 + 1);
}
