//! Effective bisection bandwidth (Hoefler, Schneider and Lumsdaine, 2008).
//!
//! The hosts' ports are paired at random, and one of each pair sends. The flows on a link share its rate
//! equally. A flow gets the least of its shares, or nothing if it does not arrive, as a part of its sender's rate.
//! Where routers join subnets, each port is paired within its own.

use softib_topo::{End, Hosts, NodeId, Port, Subnets, Topology};

use crate::Tables;

/// The flows to sample: enough that the third decimal varies by about one.
const FLOWS: usize = 200_000;
const LEAST_PATTERNS: usize = 20;
const MOST_PATTERNS: usize = 20_000;

/// The effective bisection bandwidth, from 0 to 1, or `None` with fewer than two hosts' ports. The same tables always
/// give the same figure.
pub fn effective_bisection(topology: &Topology, tables: &Tables) -> Option<f64> {
    sample_bisections(topology, tables, FLOWS, 1)
}

pub(crate) fn sample_bisections(
    topology: &Topology,
    tables: &Tables,
    flows: usize,
    seed: u64,
) -> Option<f64> {
    let is_host = Hosts::mark(topology);
    // All ports are numbered in one sequence. `firsts` has each node's port 0, and `peers` each port's far end.
    let (mut firsts, mut peers, mut ports) = (Vec::new(), Vec::new(), Vec::new());
    let (mut rates, gbps) = (Vec::new(), |port: &Port| port.link.map_or(0.0, |link| link.rate.data_gbps()));
    for (id, node) in topology.nodes() {
        rates.extend(node.ports.iter().map(gbps));
        firsts.push(peers.len());
        peers.extend(node.ports.iter().map(|port| port.link.map(|link| link.peer)));
        if is_host[id.index()] {
            let cabled = node.links().map(|(port, _)| port).chain(node.links().next().is_none().then_some(0));
            ports.extend(cabled.map(|port| End { node: id, port }));
        }
    }
    // Sorted by GUID, since each file format of one fabric lists the nodes in another order.
    let subnets = Subnets::if_several(topology);
    let subnet = |end: End| subnets.as_ref().and_then(|subnets| subnets.number(end));
    ports.sort_by_cached_key(|&end| (subnet(end), topology.port(end).guid));
    let mut groups: Vec<_> = ports.chunk_by_mut(|&a, &b| subnet(a) == subnet(b)).collect();
    let pairs = Some(groups.iter().map(|ports| ports.len() / 2).sum::<usize>()).filter(|&pairs| pairs > 0)?;
    let longest = topology.switches().count();
    let output = |node: NodeId, port: u8| {
        let (first, next) =
            (firsts[node.index()], firsts.get(node.index() + 1).copied().unwrap_or(peers.len()));
        Some(first + usize::from(port)).filter(|&output| output < next)
    };
    let follow = |from: End, to: End, path: &mut Vec<usize>| {
        let (lid, mut at) =
            (usize::from(topology.port(to).lids().start), peers[output(from.node, from.port)?]?);
        for _ in 0..longest {
            let Some(&port) = tables.of(at.node).get(lid) else { break };
            path.push(output(at.node, port)?);
            at = peers[path[path.len() - 1]]?;
        }
        (at == to).then_some(())
    };

    let patterns = (flows / pairs).clamp(LEAST_PATTERNS, MOST_PATTERNS);
    let (mut random, mut loads) = (fastrand::Rng::with_seed(seed), vec![0u32; peers.len()]);
    let (mut crossed, mut ends, mut total) = (Vec::new(), vec![0], 0.0);
    let mut own_rates = Vec::new();
    for _ in 0..patterns {
        groups.iter_mut().for_each(|ports| random.shuffle(ports));
        for pair in groups.iter().flat_map(|ports| ports.chunks_exact(2)) {
            match follow(pair[0], pair[1], &mut crossed) {
                Some(()) => {
                    ends.push(crossed.len());
                    own_rates.push(gbps(topology.port(pair[0])));
                }
                None => crossed.truncate(ends[ends.len() - 1]),
            }
        }
        crossed.iter().for_each(|&output| loads[output] += 1);
        let shares = ends.windows(2).zip(own_rates.drain(..)).map(|(path, own)| {
            let shares = crossed[path[0]..path[1]].iter().map(|&at| rates[at] / f64::from(loads[at]));
            shares.fold(own, f64::min) / own
        });
        total += shares.sum::<f64>();
        crossed.drain(..).for_each(|output| loads[output] = 0);
        ends.truncate(1);
    }
    Some(total / (patterns * pairs) as f64)
}
