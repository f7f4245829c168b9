//! The rate of an all-to-all, as far as the busiest cable allows it.

use softib_topo::{End, Hosts, Topology};

use super::island::{self, Island};
use crate::Tables;

/// The result of [`all_to_all`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AllToAll {
    /// What each host's port sends, in Gb/s of data.
    pub gbps: f64,
    /// The output between switches that sets the rate. `None` if the hosts' own cables do.
    pub bottleneck: Option<End>,
}

/// Each host's port sends as much to every other that cables join it to. Hosts count at their median rate, so that one
/// slow host does not hide all else. Where there are several subnets, this gives the one that is furthest below its
/// hosts' rate. `None` if no two hosts are joined.
pub fn all_to_all(topology: &Topology, tables: &Tables) -> Option<AllToAll> {
    let is_host = Hosts::mark(topology);
    let islands = island::all(topology, tables);
    let figures = islands.iter().filter_map(|island| within(topology, island, &is_host));
    figures.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, figure)| figure)
}

/// An island's figure, behind its share of the hosts' rate.
fn within(topology: &Topology, island: &Island, is_host: &[bool]) -> Option<(f64, AllToAll)> {
    let (switches, gbps) = (&island.switches, |end| Some(topology.port(end).link?.rate.data_gbps()));
    let hosts = island.destinations.iter().filter(|it| is_host[it.owner.node.index()]);
    let hosts: Vec<_> = hosts.filter(|it| it.lid == topology.port(it.owner).lids().start).collect();
    let mut rates: Vec<_> = hosts.iter().filter_map(|host| gbps(host.owner)).collect();
    rates.sort_by(f64::total_cmp);
    let host_gbps = *rates.get(rates.len() / 2).filter(|_| hosts.len() > 1)?;

    let mut senders = vec![0u64; switches.len()];
    hosts.iter().for_each(|host| senders[host.exit.0] += 1);
    let sources: Vec<_> = senders.into_iter().enumerate().filter(|&(_, hosts)| hosts > 0).collect();
    let mut loads: Vec<_> = switches.iter().map(|switch| vec![0; switch.neighbours.len()]).collect();
    for host in &hosts {
        for &(mut at, routes) in &sources {
            for _ in 0..switches.len() {
                let Some(&port) = switches[at].table.get(usize::from(host.lid)) else { break };
                let Some(next) = switches[at].neighbour(port) else { break };
                loads[at][usize::from(port)] += routes;
                at = next;
            }
        }
    }

    let mut least = AllToAll { gbps: host_gbps, bottleneck: None };
    for (switch, loads) in switches.iter().zip(loads) {
        for (port, routes) in (0..=u8::MAX).zip(loads).filter(|&(_, routes)| routes > 0) {
            let output = switch.output(port);
            let allowed = gbps(output)? * (hosts.len() - 1) as f64 / routes as f64;
            if allowed < least.gbps {
                least = AllToAll { gbps: allowed, bottleneck: Some(output) };
            }
        }
    }
    Some((least.gbps / host_gbps, least))
}
