//! The routes between hosts on each channel, and what one more route would meet.
//!
//! A route's cost is the number of other routes that it shares a channel with, each counted once however far they run
//! together. Routes to the same LID or from the same host do not count, since one link limits them anyway. Under random
//! traffic, that cost is in proportion to the chance of being slowed down, which the plain load of each channel is not.
//!
//! A route that is met on a slow channel counts as many times more as the channel is slower. Such a channel costs
//! something even when it is idle.

use super::forest::Tree;
use super::subnet::{Channel, Subnet};

/// The most turns in a subnet for which anything is kept per turn. It bounds the memory used.
pub(super) const MAX_TURNS: usize = 1 << 25;

pub(super) struct Traffic<'a> {
    subnet: &'a Subnet,
    /// By channel: the routes that take it.
    loads: Vec<u32>,
    /// By channel: the routes that start with it from any one host of its switch.
    per_host: Vec<u32>,
    turns: Vec<u32>,
    /// The routes that an idle channel counts as having, for its slowness: half of those from one switch to a LID.
    least_load: u64,
    least_weight: u16,
    /// Working space by switch, for one tree at a time.
    scratch: Vec<u64>,
}

/// The cost of the rest of a route, from some switch to the target.
#[derive(Clone, Copy, Default)]
pub(super) struct Onward {
    pub cost: u64,
    /// The number of the first turn into the switch's next hop. `None` at the target.
    pub turns: Option<u32>,
    /// The weight of that hop.
    weight: u16,
}

impl<'a> Traffic<'a> {
    pub fn new(subnet: &'a Subnet) -> Self {
        let (loads, turns) = (vec![0; subnet.channel_count], vec![0; subnet.turn_count]);
        Self {
            subnet,
            per_host: loads.clone(),
            loads,
            turns,
            least_load: (subnet.host_lids() / subnet.sources.len().max(1)).div_ceil(2) as u64,
            least_weight: subnet.least_weight(),
            scratch: vec![0; subnet.switches.len()],
        }
    }

    pub fn add(&mut self, tree: &Tree) {
        self.count(tree, u32::wrapping_add);
    }

    pub fn remove(&mut self, tree: &Tree) {
        self.count(tree, u32::wrapping_sub);
    }

    fn count(&mut self, tree: &Tree, apply: impl Fn(u32, u32) -> u32) {
        let subnet = self.subnet;
        tree.busy.iter().for_each(|&at| self.scratch[at] = subnet.switches[at].hosts.into());
        for &at in tree.busy.iter().rev() {
            let (switch, routes) = (&subnet.switches[at], self.scratch[at]);
            let channel = switch.channels[usize::from(tree.slots[at])];
            let id = channel.id as usize;
            self.loads[id] = apply(self.loads[id], routes as u32);
            self.per_host[id] = apply(self.per_host[id], switch.hosts.min(1));
            if let Some(next) = tree.next_hop(subnet, channel.to()) {
                let turn = subnet.turn(channel, next);
                self.turns[turn] = apply(self.turns[turn], routes as u32);
                self.scratch[channel.to()] += routes;
            }
        }
    }

    /// The cost of taking `channel`, and going on from its far end.
    #[inline]
    pub fn through(&self, channel: Channel, onward: Onward) -> u64 {
        let together = onward.turns.map_or(0, |turns| self.turns[turns as usize + usize::from(channel.back)]);
        let met = u64::from(self.loads[channel.id as usize]) * u64::from(channel.weight);
        let counted = u64::from(together) * u64::from(channel.weight.min(onward.weight));
        met - counted + self.least_load * u64::from(channel.weight - self.least_weight) + onward.cost
    }

    /// The rest of a route that takes `channel`, and goes on from its far end.
    #[inline]
    pub fn before(&self, channel: Channel, onward: Onward) -> Onward {
        let turns = Some(self.subnet.turns_into(channel));
        Onward { cost: self.through(channel, onward), turns, weight: channel.weight }
    }

    /// The part of [`through`](Self::through) that does not count for a route which starts with `channel`: the routes
    /// from its own host.
    #[inline]
    pub fn own(&self, channel: Channel) -> u64 {
        u64::from(self.per_host[channel.id as usize]) * u64::from(channel.weight)
    }

    /// The cost of all routes of a tree that is not counted in the traffic.
    pub fn cost(&mut self, tree: &Tree) -> u64 {
        let (subnet, mut total) = (self.subnet, 0);
        for &at in &tree.busy {
            let channel = subnet.switches[at].channels[usize::from(tree.slots[at])];
            let onward = tree.next_hop(subnet, channel.to()).map_or(Onward::default(), |next| Onward {
                cost: self.scratch[channel.to()],
                turns: Some(subnet.turns_into(next)),
                weight: next.weight,
            });
            self.scratch[at] = self.through(channel, onward);
            total += u64::from(subnet.switches[at].hosts) * (self.scratch[at] - self.own(channel));
        }
        total
    }
}
