//! Follows the route between every two adapters' ports, and counts what they cross.

use std::collections::{HashMap, HashSet};

use softib_topo::{End, Hosts, NodeId, Subnets, Topology};
use softib_wire::{Lid, Vl};

use super::island::{self, Destination, Island};
use super::turns::{TILE, Turns, copy_entries};
use super::{LostRoute, Place};
use crate::{Progress, Tables};

/// The result of [`survey`]. Pairs are ordered, and aggregation nodes and routers count. An adapter with no cable counts
/// as one port. A pair that routers join is left out, since its route is made of those of other pairs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    pub pairs: u64,
    /// Includes the pairs that no cables join. A pair is lost if the route to any of its LIDs is. Two aggregation nodes
    /// that cables join are never lost: up/down routing leaves out pairs of spines, and SHARP does not need them.
    pub unreachable_pairs: u64,
    /// Lost routes between ports that cables do join: one example for each output at fault, up to a hundred.
    pub lost_routes: Vec<LostRoute>,
    /// Switches' outputs, each of which can wait for the next, and the last for the first.
    pub credit_loop: Option<Vec<Place>>,
    /// A histogram: how many pairs have each number of switches on the route to the base LID.
    pub switch_hops: Vec<u64>,
    /// Each output that leads to a switch, with the number of routes to base LIDs that take it.
    pub loads: Vec<(End, u64)>,
}

const EXAMPLES: usize = 100;

/// What becomes of one LID's packets at a switch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Unvisited,
    /// The packets arrive, after this many switches.
    Arrives(u32),
    Lost {
        at: u32,
        circles: bool,
    },
}

struct Walker<'a> {
    island: &'a Island<'a>,
    /// The switches that have adapters, each with how many.
    sources: Vec<(usize, u64)>,
    fates: Vec<Fate>,
    /// The switches that one LID's routes pass, each after the next on its route.
    passed: Vec<usize>,
    routes: Vec<u64>,
    /// By switch and port: the routes that leave there.
    loads: Vec<Vec<u64>>,
    /// By VL: the turns that routes take.
    turns: Vec<Turns>,
}

/// Follows the routes between all adapters' ports, and counts hops, loads and losses.
pub fn survey(topology: &Topology, tables: &Tables, progress: &dyn Progress) -> Survey {
    let adapters = || topology.nodes().filter(|&(id, _)| !topology.is_switch(id)).map(|(_, node)| node);
    let ports: u64 = adapters().map(|node| node.links().count().max(1) as u64).sum();
    let back_to_back =
        adapters().flat_map(|node| node.links()).filter(|(_, it)| !topology.is_switch(it.peer.node));
    let mut survey = Survey {
        pairs: ports * ports.saturating_sub(1) - routed_pairs(topology),
        switch_hops: vec![back_to_back.count() as u64],
        ..Survey::default()
    };
    let mut reached = survey.switch_hops[0];
    for island in island::all(topology, tables) {
        reached += Walker::new(&island, tables).walk(topology, tables, progress, &mut survey);
    }
    survey.unreachable_pairs = survey.pairs - reached;
    survey
}

/// The pairs of ports that are in different subnets, between which routers lead.
fn routed_pairs(topology: &Topology) -> u64 {
    let Some(subnets) = Subnets::if_several(topology) else { return 0 };
    let pairs_within = |key: fn(&Subnets, End) -> usize| {
        let mut sizes = HashMap::<usize, u64>::new();
        let ports = topology.end_ports().filter(|end| end.port != 0);
        ports.for_each(|end| *sizes.entry(key(&subnets, end)).or_default() += 1);
        sizes.values().map(|ports| ports * ports).sum::<u64>()
    };
    pairs_within(Subnets::routed_key) - pairs_within(Subnets::key)
}

impl Survey {
    pub fn max_switch_hops(&self) -> usize {
        self.switch_hops.iter().rposition(|&pairs| pairs > 0).unwrap_or(0)
    }

    pub fn mean_switch_hops(&self) -> f64 {
        let hops: u64 = self.switch_hops.iter().zip(0..).map(|(pairs, hops)| pairs * hops).sum();
        hops as f64 / self.switch_hops.iter().sum::<u64>().max(1) as f64
    }

    /// The first of the outputs with the most routes.
    pub fn busiest(&self) -> Option<(End, u64)> {
        self.loads.iter().copied().rev().max_by_key(|&(_, routes)| routes)
    }
}

impl<'a> Walker<'a> {
    fn new(island: &'a Island<'a>, tables: &Tables) -> Self {
        let switches = &island.switches;
        Self {
            island,
            sources: switches
                .iter()
                .map(|switch| switch.senders - 1)
                .enumerate()
                .filter(|it| it.1 > 0)
                .collect(),
            fates: vec![Fate::Unvisited; switches.len()],
            passed: Vec::new(),
            routes: vec![0; switches.len()],
            loads: switches.iter().map(|switch| vec![0; switch.neighbours.len()]).collect(),
            turns: (0..tables.vls()).map(|_| Turns::none(island)).collect(),
        }
    }

    /// Adds the island's routes to `survey`. Returns the number of pairs whose routes arrive.
    fn walk(
        mut self,
        topology: &Topology,
        tables: &Tables,
        progress: &dyn Progress,
        survey: &mut Survey,
    ) -> u64 {
        let (island, switches) = (self.island, &self.island.switches);
        let destinations: Vec<_> = island.destinations.iter().copied().filter(|it| it.exit.1 != 0).collect();
        let (mut tile, mut faults) = (vec![[0; TILE]; switches.len()], HashSet::new());
        // By source switch: whether a route to any LID of the current port is lost.
        let (mut is_lost, mut reached) = (vec![false; self.sources.len()], 0);
        let is_host = Hosts::mark(topology);
        let aggregates =
            |id: NodeId| !is_host[id.index()] && !topology.is_switch(id) && !topology.is_router(id);
        let aggregators = Vec::from_iter(switches.iter().map(|switch| {
            topology.node(switch.node).links().filter(|(_, link)| aggregates(link.peer.node)).count() as u64
        }));
        for (number, batch) in destinations.chunks(TILE).enumerate() {
            progress.at("following routes", number * TILE, destinations.len());
            copy_entries(switches, batch, &mut tile);
            for (column, destination) in batch.iter().enumerate() {
                let (port, lids) = (|at: usize| tile[at][column], topology.port(destination.owner).lids());
                self.follow(destination, port, tables.lane(destination.lid));
                let (is_base, to_aggregator) =
                    (destination.lid == lids.start, aggregates(destination.owner.node));
                if is_base {
                    is_lost.fill(false);
                    self.add_loads(destination, port);
                }
                for (&(source, senders), is_lost) in self.sources.iter().zip(&mut is_lost) {
                    let own = u64::from(source == destination.exit.0);
                    let (senders, exempt) =
                        (senders - own, if to_aggregator { aggregators[source] - own } else { 0 });
                    match self.fates[source] {
                        Fate::Arrives(hops) if is_base => {
                            survey.switch_hops.resize(survey.switch_hops.len().max(hops as usize + 1), 0);
                            survey.switch_hops[hops as usize] += senders;
                        }
                        Fate::Lost { at, circles } if senders > exempt => {
                            *is_lost = true;
                            let fault = switches[at as usize].output(port(at as usize));
                            if survey.lost_routes.len() < EXAMPLES && faults.insert(fault) {
                                let [from, to, fault] =
                                    [switches[source].output(0), destination.owner, fault]
                                        .map(|end| Place::of(topology, end));
                                survey.lost_routes.push(LostRoute {
                                    from,
                                    to,
                                    lid: Lid(destination.lid),
                                    fault,
                                    circles,
                                });
                            }
                        }
                        _ => {}
                    }
                    if destination.lid + 1 == lids.end {
                        reached += if *is_lost { exempt } else { senders };
                    }
                }
            }
        }

        for (switch, loads) in switches.iter().zip(self.loads) {
            let outputs = (0..=u8::MAX).zip(loads).filter(|&(port, _)| switch.neighbour(port).is_some());
            survey.loads.extend(outputs.map(|(port, routes)| (switch.output(port), routes)));
        }
        if let (None, Some(cycle)) =
            (&survey.credit_loop, self.turns.into_iter().find_map(|it| it.find_cycle(island)))
        {
            survey.credit_loop = Some(cycle.into_iter().map(|end| Place::of(topology, end)).collect());
        }
        reached
    }

    /// Finds the fate of packets to one LID from each source. Each switch is visited once: a walk stops where it meets
    /// an earlier walk, or itself.
    fn follow(&mut self, destination: &Destination, port: impl Fn(usize) -> u8, lane: Vl) {
        self.passed.drain(..).for_each(|at| self.fates[at] = Fate::Unvisited);
        for &(mut at, _) in &self.sources {
            let start = self.passed.len();
            let mut fate = loop {
                if self.fates[at] != Fate::Unvisited {
                    break self.fates[at];
                }
                self.fates[at] = Fate::Lost { at: at as u32, circles: true };
                self.passed.push(at);
                match self.island.switches[at].neighbour(port(at)) {
                    Some(next) => {
                        self.turns[lane.index()].add(at, port(at), port(next));
                        at = next;
                    }
                    None if destination.exit == (at, port(at)) => break Fate::Arrives(0),
                    None => break Fate::Lost { at: at as u32, circles: false },
                }
            };
            self.passed[start..].reverse();
            for &at in &self.passed[start..] {
                if let Fate::Arrives(hops) = &mut fate {
                    *hops += 1;
                }
                self.fates[at] = fate;
            }
        }
    }

    fn add_loads(&mut self, destination: &Destination, port: impl Fn(usize) -> u8) {
        let switches = &self.island.switches;
        self.passed
            .iter()
            .for_each(|&at| self.routes[at] = switches[at].senders - 1 - u64::from(at == destination.exit.0));
        for &at in self.passed.iter().rev() {
            if let Some(next) = switches[at].neighbour(port(at)) {
                self.loads[at][usize::from(port(at))] += self.routes[at];
                self.routes[next] += self.routes[at];
            }
        }
    }
}
