//! The next hops towards one switch that an order allows.

use std::cmp::Reverse;
use std::ops::Range;

use crate::subnet::{Channel, Subnet};

const FAR: u32 = u32::MAX - 1;

/// Any choice among the next hops gives routes that never go up after going down.
pub(super) struct Paths {
    top_down: Vec<usize>,
    up: Vec<Vec<Channel>>,
    down: Vec<Vec<Channel>>,
    has_hosts: Vec<bool>,
    /// Hops to the target going down all the way.
    descent: Vec<u32>,
    distance: Vec<u32>,
    /// A table cannot tell where a packet came from, so a switch that is entered from above must
    /// send all of the target's packets down.
    must_descend: Vec<bool>,
    next_hops: Vec<Channel>,
    next_hops_of: Vec<Range<usize>>,
    farthest_first: Vec<usize>,
}

impl Paths {
    /// Every switch in `top_down` but the first must come after one of its neighbours.
    pub fn new(subnet: &Subnet, top_down: Vec<usize>) -> Self {
        let count = top_down.len();
        let mut position = vec![0; count];
        for (index, &switch) in top_down.iter().enumerate() {
            position[switch] = index;
        }
        let (up, down) = (subnet.switches.iter().zip(&position))
            .map(|(switch, &own)| switch.channels.iter().partition(|channel| position[channel.to()] < own))
            .unzip();
        Self {
            top_down,
            up,
            down,
            has_hosts: subnet.switches.iter().map(|switch| switch.hosts > 0).collect(),
            descent: vec![FAR; count],
            distance: vec![FAR; count],
            must_descend: vec![false; count],
            next_hops: Vec::new(),
            next_hops_of: vec![0..0; count],
            farthest_first: Vec::new(),
        }
    }

    pub fn aim_at(&mut self, target: usize) {
        self.descent.fill(FAR);
        self.descent[target] = 0;
        for &switch in self.top_down.iter().rev() {
            let hops = self.descent[switch] + 1;
            if hops < FAR {
                for channel in &self.up[switch] {
                    self.descent[channel.to()] = self.descent[channel.to()].min(hops);
                }
            }
        }

        self.must_descend.fill(false);
        self.next_hops.clear();
        for &switch in &self.top_down {
            let up = if self.must_descend[switch] { &[][..] } else { &self.up[switch] };
            let ascent = up.iter().map(|channel| self.distance[channel.to()] + 1).min().unwrap_or(FAR);
            let distance = ascent.min(self.descent[switch]);
            let start = self.next_hops.len();
            if ascent == distance {
                self.next_hops
                    .extend(up.iter().filter(|channel| self.distance[channel.to()] + 1 == distance));
            }
            // Going down takes choices from the switches below, which only hosts' traffic is worth.
            if self.descent[switch] == distance && (ascent > distance || self.has_hosts[switch]) {
                for channel in self.down[switch].iter().filter(|down| self.descent[down.to()] + 1 == distance)
                {
                    self.must_descend[channel.to()] = true;
                    self.next_hops.push(*channel);
                }
            }
            self.distance[switch] = distance;
            self.next_hops_of[switch] = start..self.next_hops.len();
        }

        self.farthest_first.clear();
        self.farthest_first.extend((0..self.top_down.len()).filter(|&switch| switch != target));
        self.farthest_first.sort_by_key(|&switch| Reverse(self.distance[switch]));
    }

    /// Every switch but the target, each before all of its next hops.
    pub fn farthest_first(&self) -> &[usize] {
        &self.farthest_first
    }

    pub fn next_hops(&self, switch: usize) -> &[Channel] {
        &self.next_hops[self.next_hops_of[switch].clone()]
    }
}
