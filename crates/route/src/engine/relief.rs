//! Moves routes off the channels that would hold up an all-to-all, where cables differ in rate.
//!
//! A channel's *time* is its routes times its weight. In each pass the channels near the longest time are *hot*, and
//! a switch whose route crosses one may take another next hop. Only such entries change, so it suits repairs too.

use super::forest::{Forest, Tree};
use super::subnet::{Channel, Subnet};
use super::{Job, NextHops};
use crate::Tables;

/// How many channels may be looked at, over all passes. It keeps the work to about a second.
const STEPS: usize = 150_000_000;
const MAX_PASSES: usize = 40;
/// The share of the longest time from which a channel is hot.
const HOT: f64 = 0.9;
/// A move must leave less than this share of the cost.
const WORTH_MOVING: f64 = 0.99;

struct Relief<'a> {
    subnet: &'a Subnet,
    /// By channel: the routes between hosts that take it.
    loads: Vec<u64>,
    /// By channel: whether it was hot when the pass began.
    is_hot: Vec<bool>,
    /// One LID's routes.
    tree: Tree,
    /// By switch: how many routes of `tree` pass it.
    routes: Vec<u64>,
    /// The time of a host's own cable. Nothing is gained by taking a channel below it.
    host_time: f64,
    steps: usize,
}

pub(super) fn improve(job: &Job, rule: &mut impl NextHops, tables: &mut Tables) {
    let subnet = job.subnet;
    let mut forest = Forest::new(subnet, |destination| destination.is_host);
    forest.read(subnet, |at| tables.of(subnet.switches[at].node));
    let (mut relief, count, mut aim) = (Relief::new(subnet), forest.destinations.len(), None);
    for destination in 0..count {
        relief.load(&forest, destination);
        for &at in &relief.tree.busy {
            let id = relief.hop(at).id as usize;
            relief.loads[id] += relief.routes[at];
        }
    }

    for _ in 0..MAX_PASSES {
        if !relief.mark_hot() {
            break;
        }
        let mut has_moved = false;
        for destination in 0..count {
            job.progress.at("relieving slow cables", relief.steps, STEPS);
            if relief.steps >= STEPS {
                break;
            }
            relief.load(&forest, destination);
            // Where routes have merged they move together first, and then those of each leaf alone.
            for index in 0..relief.tree.busy.len() {
                let at = relief.tree.busy[index];
                if relief.routes[at] > 0 && relief.crosses_hot(at) {
                    if aim.replace(relief.tree.target) != Some(relief.tree.target) {
                        rule.aim_at(relief.tree.target);
                    }
                    has_moved |= relief.reroute(at, rule);
                }
            }
            forest.store(destination, &relief.tree);
        }
        if !has_moved {
            break;
        }
    }
    forest.write(subnet, tables);
}

impl<'a> Relief<'a> {
    fn new(subnet: &'a Subnet) -> Self {
        Self {
            subnet,
            loads: vec![0; subnet.channel_count],
            is_hot: vec![false; subnet.channel_count],
            tree: Tree::new(subnet),
            routes: vec![0; subnet.switches.len()],
            host_time: subnet.host_lids().saturating_sub(1).max(1) as f64 * subnet.host_weight,
            steps: 0,
        }
    }

    fn load(&mut self, forest: &Forest, destination: usize) {
        forest.load(destination, self.subnet, &mut self.tree);
        self.routes.fill(0);
        for &at in self.tree.busy.iter().rev() {
            self.routes[at] += u64::from(self.subnet.switches[at].hosts);
            let next = self.hop(at).to();
            self.routes[next] += self.routes[at];
        }
        self.steps += self.routes.len();
    }

    fn hop(&self, at: usize) -> Channel {
        self.subnet.switches[at].channels[usize::from(self.tree.slots[at])]
    }

    /// A channel's time with more routes, as a multiple of a host's.
    fn time(&self, channel: Channel, more: u64) -> f64 {
        (self.loads[channel.id as usize] + more) as f64 * f64::from(channel.weight) / self.host_time
    }

    /// Returns whether any channel is hot.
    fn mark_hot(&mut self) -> bool {
        let times: Vec<_> = self.subnet.channels().map(|channel| self.time(channel, 0)).collect();
        let least = (HOT * times.iter().copied().fold(0.0, f64::max)).max(1.0);
        self.is_hot = times.into_iter().map(|time| time > least).collect();
        self.is_hot.contains(&true)
    }

    fn way_from(&self, at: usize) -> impl Iterator<Item = Channel> {
        let next = |at: usize| self.tree.next_hop(self.subnet, at);
        std::iter::successors(next(at), move |hop| next(hop.to()))
    }

    fn crosses_hot(&self, at: usize) -> bool {
        self.way_from(at).any(|hop| self.is_hot[hop.id as usize] && self.time(hop, 0) > 1.0)
    }

    /// What more routes add to the sum of a high power of all times. That sum follows the longest time, but also
    /// shows a gain on one of several channels that share it.
    fn cost(&self, channel: Channel, routes: u64) -> f64 {
        let power = |time: f64| (0..4).fold(time, |power, _| power * power);
        power(self.time(channel, routes)) - power(self.time(channel, 0))
    }

    /// Gives the routes that pass a switch the cheapest way on. Returns whether that is a new one.
    fn reroute(&mut self, at: usize, rule: &impl NextHops) -> bool {
        let routes = self.routes[at];
        self.count(at, routes, u64::wrapping_sub);
        let mut least = WORTH_MOVING * self.way_from(at).map(|hop| self.cost(hop, routes)).sum::<f64>();
        let (mut best, mut way) = (Vec::new(), Vec::new());
        for &first in rule.next_hops(at) {
            way.clear();
            let (mut next, mut cost) = (Some(first), 0.0);
            while let Some(hop) = next.filter(|_| cost < least) {
                cost += self.cost(hop, routes);
                way.push(hop);
                next = self.onward(hop.to(), routes, rule);
            }
            if cost < least {
                least = cost;
                best.clone_from(&way);
            }
        }
        let mut from = at;
        for &hop in &best {
            self.tree.slots[from] = self.subnet.switches[from].slot_of(hop);
            from = hop.to();
        }
        self.count(at, routes, u64::wrapping_add);
        !best.is_empty()
    }

    /// The next hop for routes that come to a switch. They follow the LID's other routes, if any pass it.
    fn onward(&mut self, at: usize, routes: u64, rule: &impl NextHops) -> Option<Channel> {
        self.steps += 1;
        if at == self.tree.target || self.routes[at] > 0 {
            return self.tree.next_hop(self.subnet, at);
        }
        self.steps += rule.next_hops(at).len();
        let time = |hop: &Channel| (self.loads[hop.id as usize] + routes) * u64::from(hop.weight);
        rule.next_hops(at).iter().copied().min_by_key(time)
    }

    /// Adds routes to the way from a switch, or takes them off it.
    fn count(&mut self, mut at: usize, routes: u64, apply: fn(u64, u64) -> u64) {
        while let Some(hop) = self.tree.next_hop(self.subnet, at) {
            self.routes[at] = apply(self.routes[at], routes);
            self.loads[hop.id as usize] = apply(self.loads[hop.id as usize], routes);
            at = hop.to();
        }
    }
}
