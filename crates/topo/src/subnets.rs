//! A fabric's subnets: the sets of ports that switches join, and which of them routers join in turn.
//!
//! XDR's planes count as such subnets. No route leads from one to another, and none need, since each adapter is in all.

use softib_wire::Guid;

use crate::{End, NodeId, Topology};

/// Which subnet each port is in. Adapters forward nothing, so one may have ports in several.
#[derive(Clone, Debug)]
pub struct Subnets {
    /// By node: the position of its port 0 in `subnets`.
    firsts: Vec<usize>,
    /// By port: the position of the first port of its subnet, which stands for the subnet.
    subnets: Vec<usize>,
    /// The subnets that a router joins to another, in order, each with the first of all those that it can reach.
    routed: Vec<(usize, usize)>,
}

impl Subnets {
    pub fn of(topology: &Topology) -> Self {
        let (mut firsts, mut sets) = (Vec::new(), Sets(Vec::new()));
        for (id, node) in topology.nodes() {
            let first = sets.0.len();
            firsts.push(first);
            sets.0.extend(
                (0..node.ports.len()).map(|port| if topology.is_switch(id) { first } else { first + port }),
            );
        }
        let position = |end: End| firsts[end.node.index()] + usize::from(end.port);
        topology.cables().for_each(|(end, link)| sets.join(position(end), position(link.peer)));
        let subnets: Vec<_> = (0..sets.0.len()).map(|port| sets.find(port)).collect();

        let mut routed = Vec::new();
        for node in joints(topology) {
            let ports = topology.node(node).links().map(|(port, _)| subnets[position(End { node, port })]);
            let sides: Vec<_> = ports.collect();
            if sides.iter().any(|side| *side != sides[0]) {
                sides.iter().for_each(|&side| sets.join(sides[0], side));
                routed.extend(sides);
            }
        }
        routed.sort_unstable();
        routed.dedup();
        Self {
            routed: routed.into_iter().map(|subnet| (subnet, sets.find(subnet))).collect(),
            firsts,
            subnets,
        }
    }

    /// `None` if the fabric has neither routers nor planes, and so is meant to be one subnet.
    pub fn if_several(topology: &Topology) -> Option<Self> {
        joints(topology).next().map(|_| Self::of(topology))
    }

    /// How many subnets a router joins to another.
    pub fn routed_count(&self) -> usize {
        self.routed.len()
    }

    /// A value that two ports have in common if, and only if, they are in one subnet.
    pub fn key(&self, end: End) -> usize {
        self.subnets[self.firsts[end.node.index()] + usize::from(end.port)]
    }

    /// The number of a port's subnet, from 1 in the order of the nodes. `None` unless a router joins it to another.
    pub fn number(&self, end: End) -> Option<usize> {
        self.routed.binary_search_by_key(&self.key(end), |&(subnet, _)| subnet).ok().map(|index| index + 1)
    }

    /// As [`key`](Self::key), for all the subnets that routers join.
    pub fn routed_key(&self, end: End) -> usize {
        self.number(end).map_or(self.key(end), |number| self.routed[number - 1].1)
    }

    /// Whether two ports are in different subnets, between which routers lead.
    pub fn are_routed(&self, a: End, b: End) -> bool {
        self.key(a) != self.key(b) && self.routed_key(a) == self.routed_key(b)
    }

    /// The numbers of the subnets that a router joins.
    pub fn joined_by(&self, topology: &Topology, router: NodeId) -> Vec<usize> {
        let ports = topology.node(router).links().map(|(port, _)| End { node: router, port });
        let mut numbers: Vec<_> = ports.filter_map(|end| self.number(end)).collect();
        numbers.sort_unstable();
        numbers.dedup();
        if numbers.len() > 1 { numbers } else { Vec::new() }
    }
}

/// The nodes that are meant to have ports in several subnets.
fn joints(topology: &Topology) -> impl Iterator<Item = NodeId> {
    let ids = topology.nodes().map(|(id, _)| id);
    ids.filter(|&id| topology.is_router(id) || crate::planes::chips_of(topology, id).is_some())
}

/// Orders the routers for the traffic between two ports: it takes the one with the lowest rank. The order is the same
/// from both ends, and a router that is lost moves only its own pairs.
pub fn router_rank(ports: [Guid; 2], router: Guid) -> u64 {
    // SplitMix64's finaliser. The choice must not change with the version of a library.
    let mix = |value: u64| {
        let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        value ^ value >> 31
    };
    mix(mix(ports[0].0).wrapping_add(mix(ports[1].0)) ^ mix(router.0))
}

/// Disjoint sets of numbers. Each is known by its lowest.
struct Sets(Vec<usize>);

impl Sets {
    fn find(&mut self, mut item: usize) -> usize {
        while self.0[item] != item {
            self.0[item] = self.0[self.0[item]];
            item = self.0[item];
        }
        item
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b);
    }
}
