//! Which switches are leaves, and how many tiers above them the others are.
//!
//! Files do not say, and real trees are untidy: spines have a few hosts, and some leaves have none.

use std::collections::{HashMap, VecDeque};

use crate::{End, Hosts, Link, NodeId, Topology};

const UNKNOWN: u32 = u32::MAX;
/// A fabric still counts as a tree if at most one in this many cables between switches stays within a tier.
const CABLES_PER_STRAY: usize = 10;

/// The tier of each switch in a fabric.
#[derive(Clone, Debug)]
pub struct Tiers {
    /// By node: the tier, with 0 for a leaf. Entries for adapters are unused.
    levels: Vec<u32>,
    /// By node: the hosts' cables on a switch.
    hosts: Vec<u32>,
    /// Why the fabric is no tree: a cable between two switches of one tier.
    obstacle: Option<(End, Link)>,
}

impl Tiers {
    pub fn of(topology: &Topology) -> Tiers {
        let is_host = Hosts::mark(topology);
        let hosts = topology
            .nodes()
            .map(|(_, node)| node.links().filter(|(_, link)| is_host[link.peer.node.index()]));
        let mut tiers =
            Tiers { levels: Vec::new(), hosts: hosts.map(|it| it.count() as u32).collect(), obstacle: None };

        let usual = tiers.usual_hosts(topology);
        let is_evenly_spread =
            topology.switches().all(|id| tiers.hosts(id) > 0 && tiers.hosts(id).abs_diff(usual) <= 1);
        let mut leaves: Vec<_> =
            topology.switches().filter(|&id| is_evenly_spread || 2 * tiers.hosts(id) > usual).collect();
        tiers.rise_from(topology, &leaves);
        // Counted from the full pods' leaves, the leaves of a thinly filled pod come out above the cores.
        let known = leaves.len();
        leaves.extend(topology.switches().filter(|&id| tiers.hosts(id) > 0 && tiers.level(id) >= 4));
        if leaves.len() > known {
            tiers.rise_from(topology, &leaves);
        }
        tiers.lower_twins(topology);

        let is_trunk = |(end, link): &(End, Link)| {
            end.node != link.peer.node && topology.is_switch(end.node) && topology.is_switch(link.peer.node)
        };
        let trunks: Vec<_> = topology.cables().filter(is_trunk).collect();
        let strays =
            || trunks.iter().filter(|(end, link)| tiers.level(end.node) == tiers.level(link.peer.node));
        if strays().count() > (trunks.len() / CABLES_PER_STRAY).max(1) && has_ring(&trunks) {
            tiers.obstacle = strays().next().copied();
            let with_hosts: Vec<_> = topology.switches().filter(|&id| tiers.hosts(id) > 0).collect();
            tiers.rise_from(topology, &with_hosts);
        }
        tiers.levels.iter_mut().filter(|level| **level == UNKNOWN).for_each(|level| *level = 0);
        tiers
    }

    /// A switch's tier, with 0 for a leaf. If the fabric is no tree, this is the distance from the nearest switch with
    /// hosts.
    pub fn level(&self, switch: NodeId) -> u32 {
        self.levels[switch.index()]
    }

    /// How many of a switch's cables lead to hosts.
    pub fn hosts(&self, switch: NodeId) -> u32 {
        self.hosts[switch.index()]
    }

    pub fn is_tree(&self) -> bool {
        self.obstacle.is_none()
    }

    /// If the fabric is no tree, one of the many cables that join two switches of one tier.
    pub fn obstacle(&self) -> Option<(End, Link)> {
        self.obstacle
    }

    /// A switch's cables to the tier above.
    pub fn uplinks<'a>(
        &'a self,
        topology: &'a Topology,
        switch: NodeId,
    ) -> impl Iterator<Item = (u8, Link)> + 'a {
        topology.trunks(switch).filter(move |(_, link)| self.level(link.peer.node) > self.level(switch))
    }

    /// The number of hosts on the switch of the median host.
    fn usual_hosts(&self, topology: &Topology) -> u32 {
        let mut counts: Vec<_> = topology.switches().map(|id| self.hosts(id)).collect();
        counts.sort();
        let mut rest = counts.iter().sum::<u32>().div_ceil(2);
        let is_median = |count: &u32| {
            rest = rest.saturating_sub(*count);
            rest == 0
        };
        counts.into_iter().find(is_median).unwrap_or(0)
    }

    fn rise_from(&mut self, topology: &Topology, leaves: &[NodeId]) {
        self.levels = vec![UNKNOWN; topology.nodes().len()];
        leaves.iter().for_each(|leaf| self.levels[leaf.index()] = 0);
        let mut queue = VecDeque::from(leaves.to_vec());
        while let Some(switch) = queue.pop_front() {
            for (_, link) in topology.trunks(switch) {
                if self.level(link.peer.node) == UNKNOWN {
                    self.levels[link.peer.node.index()] = self.level(switch) + 1;
                    queue.push_back(link.peer.node);
                }
            }
        }
    }

    /// Corrects the tier of a leaf with few hosts or none, which at first comes out above its spines. Such a leaf
    /// shares most of its neighbours with a switch two tiers down, and a real core does not.
    fn lower_twins(&mut self, topology: &Topology) {
        let neighbours = |switch| {
            let mut all: Vec<_> = topology.trunks(switch).map(|(_, link)| link.peer.node).collect();
            all.sort();
            all.dedup();
            all
        };
        let neighbours: Vec<_> = topology.nodes().map(|(id, _)| neighbours(id)).collect();
        let mut high: Vec<_> =
            topology.switches().filter(|&id| (2..UNKNOWN).contains(&self.level(id))).collect();
        high.sort_by_key(|&id| self.level(id));
        let mut shared = vec![0; self.levels.len()];
        for switch in high {
            let (own, level) = (&neighbours[switch.index()], self.level(switch));
            let cousins =
                || own.iter().flat_map(|near| &neighbours[near.index()]).map(|cousin| cousin.index());
            cousins().for_each(|cousin| shared[cousin] += 1);
            let is_twin =
                |cousin: usize| self.levels[cousin] == level - 2 && 4 * shared[cousin] >= 3 * own.len();
            let has_twin = cousins().any(is_twin);
            cousins().for_each(|cousin| shared[cousin] = 0);
            if has_twin {
                self.levels[switch.index()] = level - 2;
            }
        }
    }
}

/// Whether the cables make a ring of three or more switches. A chain of switches is a tree of a kind.
fn has_ring(trunks: &[(End, Link)]) -> bool {
    let mut pairs: Vec<_> = trunks.iter().map(|(end, link)| (end.node, link.peer.node)).collect();
    pairs.sort();
    pairs.dedup();
    let mut parents = HashMap::new();
    pairs.into_iter().any(|(a, b)| {
        let [a, b] = [a, b].map(|mut node| {
            while let Some(&parent) = parents.get(&node) {
                let grandparent = *parents.get(&parent).unwrap_or(&parent);
                parents.insert(node, grandparent);
                node = grandparent;
            }
            node
        });
        a == b || parents.insert(a, b).is_some()
    })
}
