//! Up*/down* routing (Schroeder et al., Autonet), for `updn` and `ftree`.
//!
//! Switches are put in one order, and a route never goes up after it has gone down. No cycle of
//! channels can then wait on itself. Every switch but the first has a neighbour above it, so every
//! pair has such a route, between spines too.
//!
//! `order` picks the order, and `paths` finds the next hops that it allows.

mod order;
mod paths;

use std::collections::HashMap;

use softib_topo::Tiers;

use super::subnet::{Subnet, Switch};
use super::{Job, balance};
use crate::Tables;
pub(super) use order::below_roots;
use paths::Paths;

/// Targets are sampled down to about this many steps of search.
const SAMPLE_STEPS: usize = 1 << 20;
/// An even tree is refined only if a pass looks at no more channels than this.
const REFINED_ANYWAY: usize = 10_000_000;

/// With `tiers`, the order follows the tiers of a tree.
pub(super) fn fill(job: &Job, tiers: Option<&Tiers>, tables: &mut Tables) {
    let subnet = job.subnet;
    let chosen =
        || tiers.map_or_else(|| order::for_any_graph(subnet), |tiers| order::for_tree(subnet, tiers));
    let top_down = job.top_down.clone().unwrap_or_else(chosen);
    tables.set_order(top_down.iter().map(|&switch| subnet.switches[switch].node));
    let mut paths = Paths::new(subnet, top_down);
    let is_large = subnet.host_lids() * subnet.channel_count > REFINED_ANYWAY;
    match tiers.filter(|tiers| is_large && is_even(subnet, tiers)) {
        Some(tiers) if job.top_down.is_none() && has_full_pods(subnet, tiers) => {
            balance::fill_in_parts(job, &paths, tables)
        }
        Some(_) => balance::fill(job, &mut paths, tables),
        None => job.share(&mut paths, tables),
    }
}

/// Whether an even tree has three tiers, and pods whose spines share their leaves and have as many cables up as down.
/// The routes to one pod then go a whole number of times round each switch's uplinks.
fn has_full_pods(subnet: &Subnet, tiers: &Tiers) -> bool {
    let level = |at: usize| tiers.level(subnet.switches[at].node);
    let pods: Vec<_> = (0..subnet.switches.len()).map(|at| balance::first_neighbour(subnet, at)).collect();
    subnet.switches.iter().enumerate().all(|(at, switch)| {
        let leaves: Vec<_> = switch.channels.iter().map(|it| it.to()).filter(|&to| level(to) == 0).collect();
        let is_full =
            2 * leaves.len() == switch.channels.len() && leaves.iter().all(|&it| pods[it] == pods[leaves[0]]);
        level(at) == 0 || switch.hosts == 0 && (level(at) == 2 || level(at) == 1 && is_full)
    })
}

/// Whether the switches of each tier are alike, with as many cables up as down at each leaf, all of one rate.
/// Taking turns on the cables then leaves little or nothing to gain.
pub(super) fn is_even(subnet: &Subnet, tiers: &Tiers) -> bool {
    let level = |switch: &Switch| tiers.level(switch.node);
    let mut usual = HashMap::new();
    !subnet.is_mixed
        && subnet.switches.iter().all(|switch| {
            let up = switch
                .channels
                .iter()
                .filter(|channel| level(&subnet.switches[channel.to()]) > level(switch))
                .count();
            let shape = (switch.hosts, switch.channels.len(), up);
            *usual.entry(level(switch)).or_insert(shape) == shape
                && (level(switch) > 0 || switch.hosts as usize == up)
        })
}

/// The ratio of the length of routes to that of shortest paths, in switches, for a sample of leaves.
pub(super) fn stretch(subnet: &Subnet, tiers: &Tiers, tables: &Tables) -> f64 {
    let leaves: Vec<_> =
        subnet.sources.iter().copied().filter(|&at| tiers.level(subnet.switches[at].node) == 0).collect();
    let sample = (SAMPLE_STEPS / (subnet.channel_count + 1)).max(4);
    let (mut taken, mut shortest) = (1, 1);
    for &target in leaves.iter().step_by(leaves.len().div_ceil(sample).max(1)) {
        let hosts = subnet.switches[target].ends.iter().filter(|end| end.is_host);
        let Some(lid) = hosts.flat_map(|end| end.lids.clone()).next() else { continue };
        let (_, distances) = subnet.spread_from(target);
        let step = |&at: &usize| {
            let switch = &subnet.switches[at];
            let port = tables.of(switch.node)[usize::from(lid)];
            switch.channels.iter().find(|channel| channel.port == port).map(|channel| channel.to())
        };
        for &leaf in &leaves {
            taken += std::iter::successors(Some(leaf), step).count();
            shortest += distances[leaf] as usize + 1;
        }
    }
    taken as f64 / shortest as f64
}
