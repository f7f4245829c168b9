//! Counts the pairs of hosts whose routes a change breaks, moves or loses.

use std::collections::BTreeMap;

use softib_route::{Progress, Tables};
use softib_topo::{End, Hosts, NodeId, Subnets, Topology};

use super::matching::Matching;
use crate::Routed;

#[derive(Default)]
pub(super) struct Pairs {
    pub all: u64,
    pub broken: u64,
    pub moved: u64,
    pub lost: u64,
    /// The first lost pair, as ports of the earlier fabric.
    pub first_lost: Option<[End; 2]>,
}

/// Follows a fabric's routes to one port. A route is a hash of its output ports, or `None` if it does not arrive.
struct Follower<'a> {
    topology: &'a Topology,
    tables: &'a Tables,
    /// By node: the number that stands for it in the hash. A node has the same number in both fabrics.
    labels: Vec<u64>,
    /// For the earlier fabric: what gives its ports their later numbers.
    renumbering: Option<&'a Matching>,
    target: Option<End>,
    routes: Vec<Option<Option<u64>>>,
    visited: Vec<End>,
}

/// `old_tables` are the earlier fabric's, on the later one's switches.
pub(super) fn count(
    before: &Routed,
    after: &Routed,
    old_tables: &Tables,
    matching: &Matching,
    progress: &dyn Progress,
) -> Pairs {
    let (old, new) = (&before.topology, &after.topology);
    let counterpart = |end: End| {
        let node = matching.after(end.node)?;
        new.node(node).ports.get(usize::from(end.port))?.link.map(|_| End { node, ..end })
    };
    let switch_of = |topology: &Topology, end: End| {
        Some(topology.port(end).link?.peer.node).filter(|&it| topology.is_switch(it))
    };
    let is_host = Hosts::mark(old);
    let ports: Vec<_> = old.end_ports().filter(|end| is_host[end.node.index()]).collect();
    // Ports that were on one switch, and are on one now, share all their routes.
    let mut groups = BTreeMap::<_, Vec<End>>::new();
    for &end in &ports {
        let Some(was) = switch_of(old, end) else { continue };
        groups.entry((was, counterpart(end).and_then(|end| switch_of(new, end)))).or_default().push(end);
    }

    let mut was = Follower { renumbering: Some(matching), ..Follower::new(old, &before.tables, Some) };
    let [mut kept, mut is] =
        [old_tables, &after.tables].map(|tables| Follower::new(new, tables, |id| matching.before(id)));
    let (mut pairs, [old_subnets, new_subnets]) = (Pairs::default(), [old, new].map(Subnets::of));
    for (done, &target) in ports.iter().enumerate() {
        progress.at("comparing routes", done, ports.len());
        was.aim_at(Some(target));
        [&mut kept, &mut is].into_iter().for_each(|follower| follower.aim_at(counterpart(target)));
        for (&(old_switch, new_switch), sources) in &groups {
            if old_subnets.are_routed(sources[0], target) {
                let ends = counterpart(sources[0]).zip(counterpart(target));
                let is_joined =
                    ends.is_some_and(|(a, b)| new_subnets.routed_key(a) == new_subnets.routed_key(b));
                pairs.add_routed(sources, target, is_joined);
                continue;
            }
            let Some(old_route) = was.route(old_switch) else { continue };
            let count = (sources.len() - usize::from(sources.binary_search(&target).is_ok())) as u64;
            pairs.all += count;
            pairs.broken +=
                if new_switch.and_then(|switch| kept.route(switch)).is_none() { count } else { 0 };
            match new_switch.and_then(|switch| is.route(switch)) {
                Some(route) => pairs.moved += if route == old_route { 0 } else { count },
                None => {
                    pairs.lost += count;
                    pairs.first_lost = pairs
                        .first_lost
                        .or_else(|| Some([*sources.iter().find(|&&it| it != target)?, target]));
                }
            }
        }
    }
    pairs
}

impl Pairs {
    /// Which router a pair takes is for the administrator to say, so one that is still joined counts as unchanged.
    fn add_routed(&mut self, sources: &[End], target: End, is_joined: bool) {
        let count = sources.len() as u64;
        self.all += count;
        if !is_joined {
            self.broken += count;
            self.lost += count;
            self.first_lost.get_or_insert([sources[0], target]);
        }
    }
}

impl<'a> Follower<'a> {
    fn new(topology: &'a Topology, tables: &'a Tables, old_id: impl Fn(NodeId) -> Option<NodeId>) -> Self {
        let labels = topology
            .nodes()
            .map(|(id, _)| old_id(id).map_or(1 << 32 | u64::from(id.0), |old| old.0.into()))
            .collect();
        Self {
            topology,
            tables,
            labels,
            renumbering: None,
            target: None,
            routes: vec![None; topology.nodes().len()],
            visited: Vec::new(),
        }
    }

    fn aim_at(&mut self, target: Option<End>) {
        self.visited.drain(..).for_each(|output| self.routes[output.node.index()] = None);
        self.target = target;
    }

    /// The route from a switch to the target. Each switch is visited once: a walk stops where it meets an earlier walk,
    /// or itself.
    fn route(&mut self, from: NodeId) -> Option<u64> {
        const ODD_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
        let (target, start, mut at) = (self.target?, self.visited.len(), from);
        let lid = usize::from(self.topology.port(target).lids().start);
        let mut route = loop {
            if let Some(route) = self.routes[at.index()] {
                break route;
            }
            self.routes[at.index()] = Some(None);
            let port = self.tables.of(at)[lid];
            self.visited.push(End { node: at, port });
            match self.topology.node(at).ports.get(usize::from(port)).and_then(|port| port.link) {
                Some(link) if self.topology.is_switch(link.peer.node) => at = link.peer.node,
                link => break link.filter(|link| link.peer == target).map(|_| 0),
            }
        };
        for output in self.visited[start..].iter().rev() {
            let port = self.renumbering.map_or(output.port, |matching| matching.port_after(*output));
            let step = self.labels[output.node.index()] << 8 | u64::from(port);
            route = route.map(|rest: u64| (rest.rotate_left(29) ^ step).wrapping_mul(ODD_MULTIPLIER));
            self.routes[output.node.index()] = Some(route);
        }
        route
    }
}
