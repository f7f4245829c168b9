//! Random connected fabrics, with parallel and loopback cables and adapters of one or two ports.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use softib_topo::{End, Node, NodeId, NodeKind, Topology};
use softib_wire::{Guid, Lid, Rate, Speed, Width};

pub const EDR: Rate = Rate { width: Width::X4, speed: Speed::Edr };

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

pub fn add(topology: &mut Topology, kind: NodeKind, ports: u8, description: &str) -> NodeId {
    let guid = Guid(0x100 * (topology.nodes().len() as u64 + 1));
    topology.add(Node { vendor_id: 0x2c9, ..Node::new(kind, guid, ports, description.to_owned()) })
}

/// Joins the lowest free ports of two nodes, if they have any.
pub fn cable(topology: &mut Topology, a: NodeId, b: NodeId, rate: Rate) {
    let free = |node: NodeId| {
        let ports = &topology.node(node).ports;
        (1..ports.len())
            .filter(|&port| ports[port].link.is_none())
            .map(move |port| End { node, port: port as u8 })
    };
    let ends = free(a).next().zip(free(b).nth(usize::from(a == b)));
    if let Some((a, b)) = ends {
        topology.connect(a, b, rate).unwrap();
    }
}

/// A copy in which `edit` has changed each node, with the cables that `keep` accepts.
pub fn rebuilt(topology: &Topology, mut edit: impl FnMut(&mut Node)) -> Topology {
    let mut copy = Topology::default();
    for (_, node) in topology.nodes() {
        let mut node = node.clone();
        edit(&mut node);
        node.ports.iter_mut().for_each(|port| port.link = None);
        copy.add(node);
    }
    for (node, source) in topology.nodes() {
        for (port, link) in source.links() {
            let end = End { node, port };
            if end < link.peer {
                copy.connect(end, link.peer, link.rate).unwrap();
            }
        }
    }
    copy
}

/// Gives each switch a LID, and each cabled adapter port a block of them.
pub fn with_lids(topology: &Topology, lmc: u8) -> Topology {
    let mut next = 0;
    let address = |node: &mut Node| {
        let is_switch = node.kind == NodeKind::Switch;
        for (number, port) in node.ports.iter_mut().enumerate() {
            if if is_switch { number == 0 } else { port.link.is_some() } {
                next += 1 << lmc;
                (port.lid, port.lmc) = (Some(Lid(next)), if is_switch { 0 } else { lmc });
            }
        }
    };
    rebuilt(topology, address)
}

pub fn connected() -> impl Strategy<Value = Topology> {
    let rate =
        (select(&Width::ALL[..]), select(&Speed::ALL[..])).prop_map(|(width, speed)| Rate { width, speed });
    let parents = vec(any::<Index>(), 0..24);
    let cables = vec((any::<[Index; 2]>(), rate), 0..50);
    let adapters = vec(vec(any::<Index>(), 1..=2), 1..30);
    // A graph with many rates is routed several times over.
    let is_mixed = prop::bool::weighted(0.15);
    (parents, cables, adapters, is_mixed).prop_map(|(parents, cables, adapters, is_mixed)| {
        let mut topology = Topology::default();
        let mut switches = vec![add(&mut topology, NodeKind::Switch, 40, "switch0")];
        for parent in parents {
            let switch = add(&mut topology, NodeKind::Switch, 40, &format!("switch{}", switches.len()));
            cable(&mut topology, *parent.get(&switches), switch, EDR);
            switches.push(switch);
        }
        for (number, uplinks) in adapters.iter().enumerate() {
            let adapter = add(&mut topology, NodeKind::Adapter, 2, &format!("node{number} hca0"));
            uplinks.iter().for_each(|switch| cable(&mut topology, adapter, *switch.get(&switches), EDR));
        }
        for ([a, b], rate) in cables {
            cable(&mut topology, *a.get(&switches), *b.get(&switches), if is_mixed { rate } else { EDR });
        }
        topology
    })
}

/// Tori, meshes and HyperX, with parallel cables.
pub fn grids() -> impl Strategy<Value = Topology> {
    (select(&["torus", "mesh", "hyperx"][..]), vec(1..7usize, 1..=3), 1..3usize).prop_map(
        |(kind, mut sizes, cables)| {
            sizes.truncate(if sizes.iter().product::<usize>() > 40 { 2 } else { 3 });
            let dims = sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
            softib_topo::build(&format!("{kind}:dims={dims},cables={cables}")).unwrap()
        },
    )
}

/// Small fabrics of the other recipes.
pub fn recipes() -> impl Strategy<Value = Topology> {
    let kinds = [("fat-tree", 6), ("thintree", 8), ("dragonfly+", 6), ("slim-fly", 8), ("fastree", 14)];
    (select(kinds.to_vec()), 1..=54).prop_map(|((kind, radix), hosts)| {
        softib_topo::build(&format!("{kind}:hosts={hosts},radix={radix}")).unwrap()
    })
}

pub fn peer(topology: &Topology, end: End) -> Option<End> {
    Some(topology.node(end.node).ports.get(usize::from(end.port))?.link?.peer)
}

pub fn fat_tree(hosts: usize) -> Topology {
    with_lids(&softib_topo::build(&format!("fat-tree:hosts={hosts},radix=8")).unwrap(), 0)
}

/// Switches whose port 1 leads on, and whose port 2 leads back.
pub fn ring(length: usize) -> Topology {
    let mut ring = Topology::default();
    let switches: Vec<_> =
        (0..length).map(|n| add(&mut ring, NodeKind::Switch, 2, &format!("s{n}\x1b"))).collect();
    for (index, &node) in switches.iter().enumerate() {
        ring.connect(End { node, port: 1 }, End { node: switches[(index + 1) % length], port: 2 }, EDR)
            .unwrap();
    }
    with_lids(&ring, 0)
}
