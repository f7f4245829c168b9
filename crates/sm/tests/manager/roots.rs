//! Up/down routes below the roots that an operator names.

use softib_sm::config::Roots;
use softib_sm::{Config, Engine};
use softib_topo::{End, Topology};

use crate::rig::{Rig, quiet, tree};

fn rooted(topology: &Topology, names: &[&str]) -> Config {
    let named = topology.nodes().filter(|(_, node)| names.contains(&&*node.description));
    let file: String = named.map(|(_, node)| format!("{}\n", node.guid)).collect();
    Config { roots: Roots::read(file.as_bytes()).unwrap().0, ..quiet() }
}

/// The switches on the route between two hosts.
fn route(rig: &Rig, from: usize, to: usize) -> Vec<String> {
    let manager = &rig.seats.last().unwrap().manager;
    let (topology, tables) = (manager.topology().unwrap(), manager.tables().unwrap());
    let name = format!("node{from} hca0");
    let node = topology.nodes().find(|(_, node)| node.description == name).unwrap().0;
    let next = |end| Some(topology.port(end).link?.peer.node).filter(|&node| topology.is_switch(node));
    let lid = usize::from(rig.lid(rig.host(to)).0);
    std::iter::successors(next(End { node, port: 1 }), |&node| next(End { node, port: tables.of(node)[lid] }))
        .map(|node| topology.node(node).description.clone())
        .collect()
}

#[test]
fn no_route_turns_at_the_switch_furthest_from_the_root() {
    let ring = softib_topo::build("torus:dims=6").unwrap();
    for root in 1..=6 {
        let mut rig = Rig::up(&ring, quiet());
        rig.kill(0);
        rig.start(rig.host(1), rooted(&ring, &[&format!("switch{root}")]));
        rig.settle();
        rig.assert_up();
        let furthest = format!("switch{}", (root + 2) % 6 + 1);
        for (from, to) in (1..=6).flat_map(|from| (1..=6).map(move |to| (from, to))) {
            if let [_, between @ .., _] = &route(&rig, from, to)[..] {
                assert!(!between.contains(&furthest), "root {root}: {from} to {to} by {between:?}");
            }
        }
    }
}

#[test]
fn with_the_spines_as_roots_each_carries_its_share() {
    for engine in [Engine::Auto, Engine::UpDown, Engine::FatTree] {
        let rig = Rig::up(&tree(), Config { engine, ..rooted(&tree(), &["spine1", "spine2"]) });
        for from in [1, 5, 9, 13] {
            let others = (1..=16).filter(|to| !(from..from + 4).contains(to));
            let routes: Vec<_> = others.map(|to| route(&rig, from, to)).collect();
            assert!(routes.iter().all(|route| route.len() == 3), "{engine}: {routes:?}");
            assert_eq!(routes.iter().filter(|route| route[1] == "spine1").count(), 6, "{engine}");
        }
    }
}
