//! Improves finished tables within their rule: each host's LID in turn is routed again, given all the
//! others, and keeps the new routes if they cost less.
//!
//! A fixed count of steps bounds the passes, so the result never depends on the clock. Large, even trees are not
//! refined, nor are tables that are being repaired.

use super::forest::{Forest, NOWHERE, Tree};
use super::traffic::{MAX_TURNS, Onward, Traffic};
use super::{Job, NextHops};
use crate::Tables;

/// How many channels may be looked at, over all LIDs and passes. It keeps the work to about a second.
const STEPS: usize = 400_000_000;
const MAX_PASSES: usize = 12;
/// A pass that saves less than one part in this many is the last.
const LEAST_GAIN: u128 = 500;

pub(super) fn improve(job: &Job, rule: &mut impl NextHops, tables: &mut Tables) {
    let subnet = job.subnet;
    let passes = (STEPS / (subnet.host_lids() * subnet.channel_count).max(1)).min(MAX_PASSES);
    if passes == 0 || subnet.turn_count > MAX_TURNS || subnet.sources.len() < 2 {
        return;
    }
    let mut forest = Forest::new(subnet, |destination| destination.is_host);
    forest.read(subnet, |at| tables.of(subnet.switches[at].node));
    let (mut traffic, mut old, mut new) = (Traffic::new(subnet), Tree::new(subnet), Tree::new(subnet));
    let count = forest.destinations.len();
    for destination in 0..count {
        forest.load(destination, subnet, &mut old);
        traffic.add(&old);
    }

    let (mut onward, mut aim) = (vec![Onward::default(); subnet.switches.len()], None);
    for pass in 0..passes {
        let (mut total, mut saved) = (0u128, 0u128);
        for destination in 0..count {
            job.progress.at("balancing routes", pass * count + destination, passes * count);
            forest.load(destination, subnet, &mut old);
            if aim.replace(old.target) != Some(old.target) {
                rule.aim_at(old.target);
            }
            traffic.remove(&old);
            (new.target, new.slots[old.target], onward[old.target]) =
                (old.target, NOWHERE, Onward::default());
            for &at in rule.farthest_first().iter().rev() {
                let switch = &subnet.switches[at];
                // In a tie, the next hop in use is kept.
                let in_use = switch.channels[usize::from(old.slots[at])].id;
                let ranked = rule.next_hops(at).iter().zip(0..).map(|(&hop, index)| {
                    let cost = traffic.through(hop, onward[hop.to()]) - traffic.own(hop);
                    cost << 9 | u64::from(hop.id != in_use) << 8 | index
                });
                let hop = rule.next_hops(at)[usize::from(ranked.min().unwrap_or(0) as u8)];
                new.slots[at] = switch.slot_of(hop);
                onward[at] = traffic.before(hop, onward[hop.to()]);
            }
            new.list_busy(subnet);
            let (before, after) = (traffic.cost(&old), traffic.cost(&new));
            total += u128::from(before);
            if after < before {
                saved += u128::from(before - after);
                forest.store(destination, &new);
            }
            traffic.add(if after < before { &new } else { &old });
        }
        if saved <= total / LEAST_GAIN {
            break;
        }
    }
    forest.write(subnet, tables);
}
