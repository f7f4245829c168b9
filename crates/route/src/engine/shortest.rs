//! The next hops of `minhop`: every channel that leads nearer.

use std::ops::Range;

use super::NextHops;
use super::subnet::{Channel, Subnet};

pub(super) struct Shortest<'a> {
    subnet: &'a Subnet,
    farthest_first: Vec<usize>,
    channels: Vec<Channel>,
    next_hops_of: Vec<Range<usize>>,
}

impl<'a> Shortest<'a> {
    pub fn new(subnet: &'a Subnet) -> Self {
        let next_hops_of = vec![0..0; subnet.switches.len()];
        Self { subnet, farthest_first: Vec::new(), channels: Vec::new(), next_hops_of }
    }
}

impl NextHops for Shortest<'_> {
    fn aim_at(&mut self, target: usize) {
        let (nearest_first, distances) = self.subnet.spread_from(target);
        self.farthest_first = nearest_first[1..].iter().rev().copied().collect();
        self.channels.clear();
        for (at, switch) in self.subnet.switches.iter().enumerate() {
            let start = self.channels.len();
            self.channels
                .extend(switch.channels.iter().filter(|channel| distances[channel.to()] < distances[at]));
            self.next_hops_of[at] = start..self.channels.len();
        }
    }

    fn farthest_first(&self) -> &[usize] {
        &self.farthest_first
    }

    fn next_hops(&self, switch: usize) -> &[Channel] {
        &self.channels[self.next_hops_of[switch].clone()]
    }
}
