//! Before and after: a fabric beside a plan or an earlier scan, or with parts taken out.

mod cables;
mod differences;
mod matching;
mod names;
mod pairs;
pub(crate) mod scope;

use std::collections::BTreeSet;

use serde::Serialize;
use softib_route::{RouteError, Router, Tables, TrunkChange};
use softib_topo::{End, LinkFault, NodeId, Target, Topology, Unstated};
use softib_wire::smp::LinearForwardingBlock;

use crate::findings::{Findings, Kind, Severity};
use crate::routed::rounded;
use crate::words::count;
use crate::{Finding, Routed, Routes};
use differences::Differences;
use matching::Matching;

/// How a fabric differs from an earlier one. Pairs are ordered pairs of hosts' ports that reached each other before.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    /// The nodes and cables that differ.
    pub differences: Vec<Finding>,
    pub pairs: u64,
    /// Pairs whose old route no longer arrives. They stop until the subnet manager has rerouted.
    pub broken_routes: u64,
    /// Pairs that still reach each other, by another route.
    pub moved_routes: u64,
    pub lost_pairs: u64,
    pub before: Routes,
    /// The change in effective bisection bandwidth: after minus before.
    pub ebb_change: Option<f64>,
    /// The findings that the comparison adds to the report's own.
    #[serde(skip)]
    pub(crate) findings: Vec<Finding>,
}

/// A fabric with some of it taken out.
pub struct Outage {
    pub topology: Topology,
    /// By node of the whole fabric: its id in `topology`, if it remains.
    ids: Vec<Option<NodeId>>,
}

impl Outage {
    /// Takes out the targets. A switch's aggregation node goes with the switch. A host stays, with no cables.
    pub fn new(whole: &Topology, targets: &[Target]) -> Self {
        let (mut topology, mut gone) = (whole.clone(), BTreeSet::new());
        let is_host = softib_topo::Hosts::mark(whole);
        for target in targets {
            match target {
                Target::Port(end) => drop(topology.disconnect(*end)),
                Target::Nodes(nodes) => {
                    for &node in nodes {
                        for (port, link) in whole.node(node).links() {
                            let (peer, cables) = (link.peer.node, whole.node(link.peer.node).links().count());
                            let is_inside = !is_host[peer.index()]
                                && !whole.is_switch(peer)
                                && !whole.is_router(peer)
                                && cables == 1;
                            gone.extend(is_inside.then_some(peer));
                            topology.disconnect(End { node, port });
                        }
                        gone.extend(Some(node).filter(|node| !is_host[node.index()]));
                    }
                }
            }
        }
        let mut kept = (0..).map(NodeId);
        let ids = whole.nodes().map(|(id, _)| if gone.contains(&id) { None } else { kept.next() }).collect();
        Self { topology: topology.without(|id| gone.contains(&id)), ids }
    }

    /// The whole fabric's faults, renumbered, without those on nodes that are gone.
    pub fn faults(&self, faults: &[LinkFault]) -> Vec<LinkFault> {
        let moved = |end: End| Some(End { node: self.ids[end.node.index()]?, ..end });
        let moved = faults.iter().filter_map(|&fault| match fault {
            LinkFault::RatesDiffer { end, here, there } => {
                Some(LinkFault::RatesDiffer { end: moved(end)?, here, there })
            }
            LinkFault::NotActive(end) => moved(end).map(LinkFault::NotActive),
        });
        moved.collect()
    }

    /// Reroutes what is left, and compares it with the whole fabric.
    pub fn compare(&self, whole: &Routed, router: Router) -> Result<(Routed, Comparison), RouteError> {
        let matching = Matching::from_ids(&self.ids, self.topology.nodes().len());
        let after = reroute(whole, &self.topology, &matching, router)?;
        let differences =
            Differences::of([&whole.topology, &self.topology], [&Unstated::default(); 2], &matching);
        let comparison = Comparison::with(whole, &after, &matching, differences.findings, router);
        Ok((after, comparison))
    }
}

impl Comparison {
    /// Compares a fabric with a plan or an earlier scan. With no tables `given` for it, it is routed as softib's
    /// manager would after such a change. `unstated` is what their files leave open, the earlier one first. Also returns
    /// warnings.
    pub fn against(
        before: &Routed,
        topology: &Topology,
        unstated: [&Unstated; 2],
        given: Option<Routed>,
        router: Router,
    ) -> Result<(Routed, Comparison, Vec<String>), RouteError> {
        let (matching, mut warnings) = Matching::find(&before.topology, topology);
        let differences = Differences::of([&before.topology, topology], unstated, &matching);
        let matching = matching.with_ports(differences.ports);
        warnings.extend(differences.warnings);
        let after = given.map_or_else(|| reroute(before, topology, &matching, router), Ok)?;
        let mut comparison = Self::with(before, &after, &matching, differences.findings, router);
        comparison.findings.extend(comparison.differences.iter().cloned());
        Ok((after, comparison, warnings))
    }

    fn with(
        before: &Routed,
        after: &Routed,
        matching: &Matching,
        differences: Vec<Finding>,
        router: Router,
    ) -> Self {
        let old_tables = carried_over(before, &after.topology, matching);
        let pairs = pairs::count(before, after, &old_tables, matching, router.progress);
        let mut found = Findings::about(&before.topology);
        if let Some(ends @ [from, to]) = pairs.first_lost {
            let (from, to) = (found.names.port(from), found.names.port(to));
            let message = format!(
                "{} of hosts' ports no longer reach each other, such as {from} and {to}",
                count(pairs.lost, "pair")
            );
            found.add(Severity::Error, Kind::LostPairs, 0, &ends, message);
        }
        Self {
            differences,
            pairs: pairs.all,
            broken_routes: pairs.broken,
            moved_routes: pairs.moved,
            lost_pairs: pairs.lost,
            before: before.routes.clone(),
            ebb_change: after
                .routes
                .ebb
                .zip(before.routes.ebb)
                .map(|(after, before)| rounded(after - before)),
            findings: found.ranked(),
        }
    }
}

/// Routes the changed fabric. Working routes stay where they can, unless a cable between switches is new or has
/// changed its rate.
fn reroute(
    before: &Routed,
    topology: &Topology,
    matching: &Matching,
    router: Router,
) -> Result<Routed, RouteError> {
    let change = TrunkChange::of(topology, |end| {
        let node = matching.before(end.node)?;
        let mut links = before.topology.node(node).links();
        links
            .find(|&(port, _)| matching.port_after(End { node, port }) == end.port)
            .map(|(_, link)| link.rate)
    });
    if change == TrunkChange::Faster {
        return Routed::by(router, topology);
    }
    let mut topology = topology.clone();
    topology.assign_lids();
    let old = carried_over(before, &topology, matching);
    let tables = match change {
        TrunkChange::Slower => router.rebalance(&[], &topology, |switch| Some(old.of(switch)))?,
        _ if softib_route::check(&topology, &old).is_sound() => old.made_by(before.tables.engine()),
        _ => router.reroute(&topology, |switch| Some(old.of(switch)))?,
    };
    Ok(Routed::with(topology, tables, router.progress))
}

/// The old tables, on the new fabric's switches and LIDs.
fn carried_over(before: &Routed, topology: &Topology, matching: &Matching) -> Tables {
    let lids = topology.end_ports().filter_map(|end| {
        let old = before.topology.node(matching.before(end.node)?).ports.get(usize::from(end.port))?;
        Some(topology.port(end).lids().zip(old.lids().cycle()))
    });
    let lids: Vec<_> = lids.flatten().collect();
    let top = lids.iter().map(|&(new, _)| usize::from(new)).max().unwrap_or(0);
    let mut tables = Tables::from_fn(topology, |switch| {
        let mut table = vec![LinearForwardingBlock::NO_PORT; top + 1];
        if let Some((node, old_table)) = matching.before(switch).map(|old| (old, before.tables.of(old))) {
            let port = |old: u16| matching.port_after(End { node, port: old_table[usize::from(old)] });
            lids.iter().for_each(|&(new, old)| table[usize::from(new)] = port(old));
        }
        table
    });
    lids.iter().for_each(|&(new, old)| tables.set_lane(new, before.tables.lane(old)));
    tables
}
