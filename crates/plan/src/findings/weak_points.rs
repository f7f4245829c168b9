//! Cables and switches whose loss alone would part hosts: the bridges and cut vertices of the graph.
//!
//! A host's own cable and leaf are not counted, since nearly every fabric has only one of each.

use softib_topo::{End, NodeId, Tiers, Topology};

use super::{Findings, Kind, Severity, whole};
use crate::words::count;

/// A switch in a depth-first search.
#[derive(Clone, Default)]
struct Visit {
    /// The switch's position in the order of the search, from 1.
    number: usize,
    /// The lowest `number` that one cable reaches from the switch or from its subtree.
    lowest: usize,
    /// The hosts' ports on the switch and in its subtree.
    hosts: u64,
    /// The switch's end of the cable by which the search reached it.
    entry: Option<End>,
    /// For each subtree that only this switch connects to the rest: the hosts' ports in it.
    parts: Vec<u64>,
}

pub(super) fn find(found: &mut Findings, tiers: &Tiers) {
    let topology = found.topology;
    let mut visits = vec![Visit::default(); topology.nodes().len()];
    for root in topology.switches() {
        if visits[root.index()].number > 0 {
            continue;
        }
        let island = search(topology, tiers, root, &mut visits);
        let total = visits[root.index()].hosts;
        let top = island.iter().map(|&switch| tiers.level(switch)).max().unwrap_or(0);
        let has_one_spine = top > 0 && island.iter().filter(|&&switch| tiers.level(switch) > 0).count() == 1;
        for switch in island {
            let visit = &visits[switch.index()];
            let cut_off = visit.hosts.min(total - visit.hosts);
            if let Some(end) = visit.entry.filter(|_| visit.lowest == visit.number && cut_off > 0) {
                let far = topology.port(end).link.map_or(end, |link| link.peer);
                let message = format!(
                    "losing the cable from {} would cut off {}",
                    found.cable(end, far),
                    count(cut_off, "host port")
                );
                found.add(Severity::Warning, Kind::SinglePointOfFailure, cut_off, &[end, far], message);
            }

            let (others, parts) = (total - u64::from(tiers.hosts(switch)), visit.parts.iter().copied());
            let largest = parts.clone().chain([others - parts.sum::<u64>()]).max().unwrap_or(0);
            if largest < others {
                let is_meant = has_one_spine && tiers.level(switch) == top;
                let (name, cut_off) = (found.names.node(switch), count(others - largest, "host port"));
                let message = format!(
                    "losing {name}{} would cut off {cut_off} on other switches",
                    if is_meant { ", the only spine," } else { "" }
                );
                let severity = if is_meant { Severity::Note } else { Severity::Warning };
                found.add(severity, Kind::SinglePointOfFailure, others - largest, &[whole(switch)], message);
            }
        }
    }
}

/// Visits all the switches that cables join to `root`, and returns them.
fn search(topology: &Topology, tiers: &Tiers, root: NodeId, visits: &mut [Visit]) -> Vec<NodeId> {
    let (mut island, mut path, mut next) = (Vec::new(), Vec::new(), Some((root, None)));
    loop {
        if let Some((switch, entry)) = next.take() {
            island.push(switch);
            let number = island.len();
            visits[switch.index()] =
                Visit { number, lowest: number, hosts: tiers.hosts(switch).into(), entry, parts: Vec::new() };
            path.push((switch, topology.trunks(switch)));
        }
        let Some((at, cables)) = path.last_mut() else { return island };
        let at = *at;
        match cables.next() {
            Some((port, _)) if visits[at.index()].entry == Some(End { node: at, port }) => {}
            Some((_, link)) => match visits[link.peer.node.index()].number {
                0 => next = Some((link.peer.node, Some(link.peer))),
                number => visits[at.index()].lowest = visits[at.index()].lowest.min(number),
            },
            None => {
                path.pop();
                let Visit { lowest, hosts, .. } = visits[at.index()];
                if let Some(parent) = path.last().map(|(parent, _)| &mut visits[parent.index()]) {
                    parent.parts.extend((lowest >= parent.number).then_some(hosts));
                    (parent.lowest, parent.hosts) = (parent.lowest.min(lowest), parent.hosts + hosts);
                }
            }
        }
    }
}
