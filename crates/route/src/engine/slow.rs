//! Decides which slow cables to use, where those between switches differ in rate.
//!
//! An engine's rule may leave no way round a slow cable, as when it is a short cut. So the fabric is routed without
//! each class of slow cables as well as with it, and the slower class is used only if that clearly gains. A cable or
//! spine that does not help then leaves hosts with the very tables that they would have without it.

use std::collections::VecDeque;

use softib_topo::{End, NodeId, Topology};

use super::RouteError;
use super::subnet::{self, Subnet};
use crate::Tables;
use crate::check::{all_to_all, sample_bisections};

/// The most sets of cables that a fabric is routed without.
const MAX_SETS: usize = 4;
/// The most single cables that are then left out as well.
const MAX_RETRIES: usize = 2;
/// What slower cables must gain in an all-to-all. Their queues hold up other traffic, which the figure does not show.
const MARGIN: f64 = 1.05;
/// What they must gain in bisection bandwidth instead, where an all-to-all is held up by other cables.
const BISECTION_MARGIN: f64 = 1.3;
/// How many flows the bandwidth is sampled on.
const FLOWS: usize = 5_000;
const SEED: u64 = 2;

/// A fabric without some slow cables.
struct Reduced {
    topology: Topology,
    /// The switches that hosts then have no use for, each as its port that leads towards the rest. Every one comes
    /// after the switch at that port's far end.
    stubs: Vec<End>,
}

/// Sets of slow cables between switches that hosts can do without, each cable by one of its ends. The first has all
/// but the fastest, and each later one leaves out the next rate. There are none if the cables have one rate.
pub fn spare_slow_cables(topology: &Topology) -> Vec<Vec<End>> {
    spare_sets(topology, &subnet::split(topology))
}

fn spare_sets(topology: &Topology, subnets: &[Subnet]) -> Vec<Vec<End>> {
    let spare: Vec<_> = subnets.iter().flat_map(spare_in).collect();
    let gbps = |end: End| topology.port(end).link.map_or(0.0, |link| link.rate.data_gbps());
    let mut rates: Vec<_> = spare.iter().map(|&end| gbps(end)).collect();
    rates.sort_by(|a, b| b.total_cmp(a));
    rates.dedup();
    let up_to = |&rate: &f64| spare.iter().copied().filter(|&end| gbps(end) <= rate).collect();
    rates.iter().take(MAX_SETS).map(up_to).collect()
}

/// Joins switches by the cables of one rate after another, fastest first. A cable is spare if faster ones have
/// joined its ends already, or have joined all hosts.
fn spare_in(subnet: &Subnet) -> Vec<End> {
    if !subnet.is_mixed || subnet.sources.len() < 2 {
        return Vec::new();
    }
    let switches = subnet.switches.iter().enumerate();
    let cables = switches.flat_map(|(at, switch)| switch.channels.iter().map(move |channel| (at, channel)));
    let mut cables: Vec<_> = cables.filter(|(at, channel)| *at < channel.to()).collect();
    cables.sort_by_key(|(_, channel)| channel.weight);

    let (mut parents, mut spare) = (Vec::from_iter(0..subnet.switches.len()), Vec::new());
    for class in cables.chunk_by(|a, b| a.1.weight == b.1.weight) {
        let groups: Vec<_> = (0..parents.len()).map(|at| group_of(&mut parents, at)).collect();
        let are_hosts_joined = subnet.sources.iter().all(|&at| groups[at] == groups[subnet.sources[0]]);
        for &(at, channel) in class {
            if are_hosts_joined || groups[at] == groups[channel.to()] {
                spare.push(End { node: subnet.switches[at].node, port: channel.port });
            } else {
                let [a, b] = [at, channel.to()].map(|at| group_of(&mut parents, at));
                parents[a] = b;
            }
        }
    }
    spare
}

fn group_of(parents: &mut [usize], mut at: usize) -> usize {
    while parents[at] != at {
        parents[at] = parents[parents[at]];
        at = parents[at];
    }
    at
}

/// Routes the fabric with more and more of its slow cables, and keeps the best tables. Tables that are `is_final` end
/// the search. An engine that declines the fabric without some cables may still take it whole, and the reverse.
pub(super) fn choose(
    topology: &Topology,
    subnets: &[Subnet],
    route: impl Fn(&Topology, &[Subnet]) -> Result<Tables, RouteError>,
    is_final: impl Fn(&Tables) -> bool,
) -> Result<Tables, RouteError> {
    let sets = spare_sets(topology, subnets);
    if sets.is_empty() {
        return route(topology, subnets);
    }
    let (mut best, mut refusal, mut retries) = (None::<Candidate>, None, 0..MAX_RETRIES);
    let mut last_size = usize::MAX;
    for mut left_out in sets.iter().cloned().chain([Vec::new()]) {
        let before = std::mem::replace(&mut last_size, left_out.len());
        while left_out.len() < before {
            let routed = match left_out.is_empty() {
                true => route(topology, subnets),
                false => Reduced::new(topology, subnets, &left_out).route(topology, &route),
            };
            let candidate = match routed {
                Ok(tables) if is_final(&tables) => return Ok(tables),
                Ok(tables) => Candidate::new(topology, tables),
                Err(error) => {
                    refusal = Some(error);
                    break;
                }
            };
            if best.as_ref().is_none_or(|best| candidate.beats(best)) {
                best = Some(candidate);
                break;
            }
            // One cable that routes are forced onto, such as a short cut, must not rule out the others of its rate.
            let ends =
                candidate.bottleneck.map(|end| [Some(end), topology.port(end).link.map(|link| link.peer)]);
            let spare = sets[0].iter().find(|&&end| ends.is_some_and(|ends| ends.contains(&Some(end))));
            let Some((&cable, _)) = spare.zip(retries.next()) else { break };
            left_out.push(cable);
        }
    }
    best.map(|best| best.tables).ok_or_else(|| refusal.expect("the whole fabric was tried"))
}

struct Candidate {
    tables: Tables,
    all_to_all: f64,
    bottleneck: Option<End>,
    bisection: f64,
}

impl Candidate {
    fn new(topology: &Topology, tables: Tables) -> Self {
        let (all_to_all, bottleneck) =
            all_to_all(topology, &tables).map_or((0.0, None), |it| (it.gbps, it.bottleneck));
        let bisection = sample_bisections(topology, &tables, FLOWS, SEED).unwrap_or(0.0);
        Self { tables, all_to_all, bottleneck, bisection }
    }

    fn beats(&self, other: &Self) -> bool {
        self.all_to_all > other.all_to_all * MARGIN
            || (self.all_to_all >= other.all_to_all && self.bisection > other.bisection * BISECTION_MARGIN)
    }
}

impl Reduced {
    fn new(whole: &Topology, subnets: &[Subnet], cables: &[End]) -> Self {
        let mut topology = whole.clone();
        cables.iter().for_each(|&end| _ = topology.disconnect(end));
        let (mut is_reached, mut stubs) = (vec![false; whole.nodes().len()], Vec::new());
        for subnet in subnets {
            let first = subnet.switches[subnet.sources.first().copied().unwrap_or(0)].node;
            is_reached[first.index()] = true;
            let mut used = vec![first];
            let mut next = 0;
            while let Some(&switch) = used.get(next) {
                let far = topology.trunks(switch).map(|(_, link)| link.peer.node);
                used.extend(far.filter(|far| !std::mem::replace(&mut is_reached[far.index()], true)));
                next += 1;
            }
            let mut waiting = VecDeque::from(used);
            while let Some(switch) = waiting.pop_front() {
                for (_, link) in whole.trunks(switch) {
                    if !std::mem::replace(&mut is_reached[link.peer.node.index()], true) {
                        stubs.push(link.peer);
                        waiting.push_back(link.peer.node);
                    }
                }
            }
        }
        for &End { node, .. } in &stubs {
            whole.trunks(node).for_each(|(port, _)| _ = topology.disconnect(End { node, port }));
        }
        Self { topology, stubs }
    }

    fn route(
        &self,
        whole: &Topology,
        route: impl Fn(&Topology, &[Subnet]) -> Result<Tables, RouteError>,
    ) -> Result<Tables, RouteError> {
        let is_stub = |subnet: &Subnet| self.stubs.iter().any(|stub| stub.node == subnet.switches[0].node);
        let (stubs, used): (Vec<_>, Vec<_>) = subnet::split(&self.topology).into_iter().partition(is_stub);
        let mut tables = route(&self.topology, &used)?;
        for &stem in &self.stubs {
            let stub = stubs.iter().map(|it| &it.switches[0]).find(|switch| switch.node == stem.node);
            attach(whole, stem, &stub.expect("a stub has no cable left").ends, &mut tables);
        }
        Ok(tables)
    }
}

/// Routes a stub by its one port, `stem`. Its LIDs are routed as those of the switch that it hangs from. No route
/// passes through a stub but to another below it, so this closes no credit loop.
fn attach(topology: &Topology, stem: End, ends: &[subnet::EndPort], tables: &mut Tables) {
    const NO_PORT: u8 = softib_wire::smp::LinearForwardingBlock::NO_PORT;
    let parent = topology.port(stem).link.expect("a stem has a cable").peer;
    let parents_lid = topology.port(End { port: 0, ..parent }).lids().start;
    let onward = tables.of(parent.node).iter().map(|&port| if port == NO_PORT { port } else { stem.port });
    let onward: Vec<_> = onward.collect();
    tables.of_mut(stem.node).copy_from_slice(&onward);
    tables.hang(stem);
    for (lid, exit) in ends.iter().flat_map(|end| end.lids.clone().map(|lid| (lid, end.exit))) {
        let port_at = |switch: NodeId, table: &[u8]| match switch {
            _ if switch == stem.node => exit,
            _ if switch == parent.node => parent.port,
            _ => table[usize::from(parents_lid)],
        };
        for switch in topology.switches() {
            let table = tables.of_mut(switch);
            table[usize::from(lid)] = port_at(switch, table);
        }
        tables.set_lane(lid, tables.lane(parents_lid));
    }
}
