//! The check, multicast trees and rerouting.

#[allow(dead_code)]
mod checker;
mod graphs;

use std::collections::{HashMap, HashSet};

use graphs::{EDR, add, rebuilt, with_lids};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use softib_route::{Engine, Router, Silent, Tables, check, multicast_tree, survey};
use softib_topo::{End, NodeId, NodeKind, Topology};

fn switches(topology: &Topology) -> Vec<NodeId> {
    topology.nodes().filter(|(_, node)| node.kind == NodeKind::Switch).map(|(id, _)| id).collect()
}

fn end_ports(topology: &Topology) -> Vec<End> {
    let ports =
        topology.nodes().flat_map(|(node, found)| (0..).zip(&found.ports).map(move |port| (node, port)));
    ports.filter(|(_, (_, found))| found.lid.is_some()).map(|(node, (port, _))| End { node, port }).collect()
}

fn peer(topology: &Topology, end: End) -> Option<End> {
    Some(topology.node(end.node).ports.get(usize::from(end.port))?.link?.peer)
}

fn fat_tree(hosts: usize) -> Topology {
    with_lids(&softib_topo::build(&format!("fat-tree:hosts={hosts},radix=8")).unwrap(), 0)
}

/// Switches whose port 1 leads on, and whose port 2 leads back.
fn ring(length: usize) -> Topology {
    let mut ring = Topology::default();
    let switches: Vec<_> =
        (0..length).map(|n| add(&mut ring, NodeKind::Switch, 2, &format!("s{n}\x1b"))).collect();
    for (index, &node) in switches.iter().enumerate() {
        ring.connect(End { node, port: 1 }, End { node: switches[(index + 1) % length], port: 2 }, EDR)
            .unwrap();
    }
    with_lids(&ring, 0)
}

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
    #![proptest_config(graphs::seeded(200))]

    #[test]
    fn the_check_agrees_with_following_every_route(
        topology in graphs::connected(),
        lmc in 0..4u8,
        faults in vec((any::<[Index; 2]>(), prop_oneof![9 => 0..8u8, 1 => any::<u8>()]), 0..6),
    ) {
        let topology = with_lids(&topology, lmc);
        let mut ports = Engine::Auto.route(&topology).unwrap().into_ports();
        for ([switch, lid], port) in faults {
            *lid.get_mut(&mut ports[switch.get(&switches(&topology)).index()]) = port;
        }
        let report = check(&topology, &Tables::from_fn(&topology, |switch| ports[switch.index()].clone()));
        let verdict = checker::judge(&topology, |switch, lid| ports[switch.index()][usize::from(lid)]);
        prop_assert_eq!(report.first_lost.is_some(), verdict.lost > 0);
        if verdict.lost == 0 {
            prop_assert_eq!((report.lost_pairs, report.credit_loop.is_some()), (0, verdict.credit_loop));
        }
        let tables = Tables::from_fn(&topology, |switch| ports[switch.index()].clone());
        let (found, adapters) = (survey(&topology, &tables, &Silent), checker::between_adapters(&topology, &tables));
        prop_assert_eq!((found.unreachable_pairs, found.lost_routes.is_empty()), (adapters.lost, adapters.lost == 0));
        prop_assert_eq!(found.credit_loop.is_some(), adapters.credit_loop);
        if adapters.lost == 0 {
            prop_assert_eq!((found.max_switch_hops(), found.busiest().map_or(0, |it| it.1)), (adapters.hops, adapters.load));
        }
        let outputs = report.credit_loop.unwrap_or_default();
        for (output, next) in outputs.iter().zip(outputs.iter().cycle().skip(1)) {
            prop_assert_eq!(peer(&topology, output.end).unwrap().node, next.end.node);
        }
    }

    #[test]
    fn a_tree_reaches_exactly_the_members_and_adds_no_credit_loop(
        topology in prop_oneof![graphs::connected(), graphs::grids()],
        groups in vec(vec(any::<Index>(), 1..12), 1..5),
        engine in select(&[Engine::UpDown, Engine::FatTree, Engine::DimensionOrder, Engine::Acyclic][..]),
        vls in 1..4u8,
    ) {
        let topology = with_lids(&topology, 0);
        let Ok(tables) = (Router { engine, vls, progress: &Silent }).route(&topology) else { return Ok(()) };
        let mut waits = HashSet::new();
        for node in switches(&topology) {
            for (lid, &port) in tables.of(node).iter().enumerate().filter(|&(lid, _)| tables.lane(lid as u16) == 0) {
                let output = End { node, port };
                let onward = |next: End| Some((output, End { port: *tables.of(next.node).get(lid)?, ..next }));
                waits.extend(peer(&topology, output).and_then(onward));
            }
        }
        for group in groups {
            let mut members: Vec<_> = group.iter().map(|member| *member.get(&end_ports(&topology))).collect();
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
        prop_assert!(!checker::has_cycle(waits));
    }

    #[test]
    fn rerouting_is_sound_whatever_was_there(topology in graphs::connected(), old in vec(0..6u8, 0..200)) {
        let topology = with_lids(&topology, 1);
        let tables = Engine::Auto.reroute(&topology, |switch| old.get(switch.index()..)).unwrap();
        prop_assert!(check(&topology, &tables).is_sound());
        let again = Engine::Auto.reroute(&topology, |switch| Some(tables.of(switch))).unwrap();
        prop_assert_eq!(again.into_ports(), tables.into_ports());
    }
}

#[test]
fn a_credit_loop_is_printed_by_name() {
    let ring = ring(3);
    let onward = Tables::from_fn(&ring, |switch| (0..4).map(|lid| u8::from(lid != switch.0 + 1)).collect());
    assert_eq!(
        check(&ring, &onward).to_string(),
        "no lost pair and a credit loop: \"s0\\u{1b}\" (0x0000000000000100) port 1 -> \
         \"s1\\u{1b}\" (0x0000000000000200) port 1 -> \"s2\\u{1b}\" (0x0000000000000300) port 1"
    );
}

#[test]
fn lost_pairs_are_counted_by_end_port() {
    let ring = ring(4);
    let circling = check(&ring, &Tables::from_fn(&ring, |_| vec![1; 5]));
    assert_eq!((circling.lost_pairs, circling.first_lost.unwrap().circles), (12, true));

    let tree = fat_tree(32);
    let count = end_ports(&tree).len() as u64;
    assert_eq!(check(&tree, &Tables::from_fn(&tree, |_| Vec::new())).lost_pairs, count * (count - 1));

    let host = *end_ports(&tree).iter().find(|end| end.port == 1).unwrap();
    let (exit, lid) = (peer(&tree, host).unwrap(), tree.node(host.node).ports[1].lid.unwrap());
    let mut ports = Engine::Auto.route(&tree).unwrap().into_ports();
    ports[exit.node.index()][usize::from(lid.0)] += 1;
    let report = check(&tree, &Tables::from_fn(&tree, |switch| ports[switch.index()].clone()));
    let lost = report.first_lost.unwrap();
    assert_eq!((report.lost_pairs, lost.to.end, lost.lid), (count - 1, host, lid));
    assert_eq!((lost.fault.end, lost.circles), (End { port: exit.port + 1, ..exit }, false));
}

#[test]
fn a_pulled_cable_moves_few_hosts_routes() {
    let whole = fat_tree(128);
    let old = Engine::Auto.route(&whole).unwrap();
    let trunks = switches(&whole).into_iter().map(|node| End { node, port: 8 });
    for pulled in trunks.step_by(7) {
        let damaged = rebuilt(&whole, |_| {}, |a, b| a != pulled && b != pulled);
        let new = Engine::Auto.reroute(&damaged, |switch| Some(old.of(switch))).unwrap();
        assert!(check(&damaged, &new).is_sound());
        let hosts = end_ports(&whole).into_iter().filter(|end| end.port == 1);
        let (leaves, lids): (HashSet<_>, Vec<_>) = hosts
            .map(|end| (peer(&whole, end).unwrap().node, whole.node(end.node).ports[1].lid.unwrap().0))
            .unzip();
        let entries = leaves.iter().flat_map(|&leaf| lids.iter().map(move |&lid| (leaf, usize::from(lid))));
        let moved = entries.filter(|&(leaf, lid)| old.of(leaf)[lid] != new.of(leaf)[lid]).count();
        // A leaf's uplink carries its routes to 31 hosts, and 31 leaves' routes to one of its own.
        assert!(moved <= 62, "{moved} entries moved for {pulled:?}");
    }
}

#[test]
fn a_broadcast_tree_uses_one_switch_above_each_pod() {
    let topology = fat_tree(128);
    let hosts: Vec<_> = end_ports(&topology).into_iter().filter(|end| end.port == 1).collect();
    assert_eq!(multicast_tree(&topology, &Engine::Auto.route(&topology).unwrap(), &hosts).len(), 32 + 8 + 1);
}
