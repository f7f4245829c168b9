//! Judges tables by following them. It knows nothing of how they were made.

mod cycle;

use std::collections::{HashMap, HashSet};

use softib_route::Tables;
use softib_topo::{End, NodeId, NodeKind, Topology};

pub use self::cycle::has_cycle;

#[derive(Debug, Default)]
pub struct Verdict {
    /// Pairs of a switch and a LID whose route does not arrive.
    pub lost: usize,
    pub credit_loop: bool,
    /// Routes between hosts that are longer than the shortest path.
    pub detours: usize,
    /// The most routes between hosts on one direction of a cable between switches.
    pub max_load: usize,
    /// The switches that pass any route between hosts on to another switch.
    pub busy_switches: usize,
}

/// Hosts are the adapters whose description starts with `node`.
pub fn judge(topology: &Topology, output: impl Fn(NodeId, u16) -> u8) -> Verdict {
    let is_switch = |node: NodeId| topology.node(node).kind == NodeKind::Switch;
    let is_host = |node: NodeId| topology.node(node).description.starts_with("node");
    let switches: Vec<_> = topology.nodes().map(|(id, _)| id).filter(|&id| is_switch(id)).collect();
    let mut lids = Vec::new();
    for (node, found) in topology.nodes() {
        for (port, found) in (0..=u8::MAX).zip(&found.ports) {
            let block = found.lid.into_iter().flat_map(|lid| lid.0..lid.0 + (1 << found.lmc));
            lids.extend(block.map(|lid| (lid, End { node, port })));
        }
    }
    // The outputs that a packet takes, with the last one that leads to an adapter.
    let follow = |mut node: NodeId, lid: u16, owner: End| {
        let mut outputs = Vec::new();
        while outputs.len() <= switches.len() {
            let out = End { node, port: output(node, lid) };
            if out.port == 0 {
                return (out == owner).then_some(outputs);
            }
            outputs.push(out);
            let peer = topology.node(node).ports.get(usize::from(out.port))?.link?.peer;
            if !is_switch(peer.node) {
                return (peer == owner).then_some(outputs);
            }
            node = peer.node;
        }
        None
    };

    let (mut verdict, mut waits, mut loads) = (Verdict::default(), HashSet::new(), HashMap::new());
    for &source in &switches {
        let senders = topology.node(source).links().filter(|(_, link)| is_host(link.peer.node)).count();
        let shortest = distances(topology, source);
        for &(lid, owner) in &lids {
            let Some(outputs) = follow(source, lid, owner) else {
                verdict.lost += 1;
                continue;
            };
            waits.extend(outputs.windows(2).map(|pair| (pair[0], pair[1])));
            if let Some((last, trunks)) = outputs.split_last().filter(|_| is_host(owner.node)) {
                verdict.detours += if trunks.len() > shortest[&last.node] { senders } else { 0 };
                trunks.iter().for_each(|&trunk| *loads.entry(trunk).or_insert(0) += senders);
            }
        }
    }
    loads.retain(|_, load| *load > 0);
    verdict.busy_switches = loads.keys().map(|trunk| trunk.node).collect::<HashSet<_>>().len();
    verdict.max_load = loads.into_values().max().unwrap_or(0);
    verdict.credit_loop = has_cycle(waits);
    verdict
}

#[derive(Debug, Default)]
pub struct Totals {
    pub lost: u64,
    pub credit_loop: bool,
    pub hops: usize,
    pub load: u64,
}

/// Follows the route between each two adapters' ports by itself. The fabric must be connected.
pub fn between_adapters(topology: &Topology, tables: &Tables) -> Totals {
    let ports: Vec<_> = topology.end_ports().filter(|end| end.port > 0).collect();
    let peer =
        |end: End| topology.node(end.node).ports.get(usize::from(end.port))?.link.map(|link| link.peer);
    let (mut totals, mut waits, mut loads) = (Totals::default(), HashSet::new(), HashMap::new());
    for (&from, &to) in ports.iter().flat_map(|from| ports.iter().map(move |to| (from, to))) {
        let mut is_lost = false;
        for lid in topology.port(to).lids() {
            let step = |at: End| Some(End { port: *tables.of(at.node).get(usize::from(lid))?, ..at });
            let outputs =
                std::iter::successors(peer(from).and_then(step), |&output| peer(output).and_then(step));
            let outputs: Vec<_> = outputs.take(topology.nodes().len() + 2).collect();
            is_lost |= outputs.last().and_then(|&last| peer(last)) != Some(to);
            waits.extend(outputs.windows(2).map(|pair| (pair[0], pair[1])));
            if from != to && lid == topology.port(to).lids().start {
                totals.hops = totals.hops.max(outputs.len());
                outputs[..outputs.len() - 1].iter().for_each(|&trunk| *loads.entry(trunk).or_insert(0) += 1);
            }
        }
        totals.lost += u64::from(is_lost && from != to);
    }
    Totals { credit_loop: has_cycle(waits), load: loads.into_values().max().unwrap_or(0), ..totals }
}

fn distances(topology: &Topology, source: NodeId) -> HashMap<NodeId, usize> {
    let mut distances = HashMap::from([(source, 0)]);
    let mut queue = std::collections::VecDeque::from([source]);
    while let Some(node) = queue.pop_front() {
        for (_, link) in topology.node(node).links() {
            if topology.node(link.peer.node).kind == NodeKind::Switch
                && !distances.contains_key(&link.peer.node)
            {
                distances.insert(link.peer.node, distances[&node] + 1);
                queue.push_back(link.peer.node);
            }
        }
    }
    distances
}
