//! Up*/down* routing (Schroeder et al., Autonet).
//!
//! Switches are put in one order, and a route never goes up after it has gone down. No cycle of
//! channels can then wait on itself. Every switch but the first has a neighbour above it, so every
//! pair has such a route, between spines too.
//!
//! `order` picks the order, `paths` finds the next hops that it allows, and `balance` shares LIDs
//! among them.

mod balance;
mod order;
mod paths;
mod staged;

use crate::Tables;
use crate::subnet::Subnet;

/// `old` has, for each switch, the entries to keep if they fit.
pub(crate) fn fill(subnet: &Subnet, old: &[&[u8]], tables: &mut Tables) {
    let top_down = order::choose(subnet);
    tables.set_order(top_down.iter().map(|&switch| subnet.switches[switch].node));
    let mut paths = paths::Paths::new(subnet, top_down);
    let mut balancer = balance::Balancer::new(subnet, old);
    for target in siblings_together(subnet) {
        paths.aim_at(target);
        balancer.route_to(target, &paths, tables);
    }
    balancer.finish(tables);
}

/// The switches, with those that share a neighbour side by side. Consecutive LIDs take turns on
/// the links, so this spreads the hosts of one pod over all the links into it.
fn siblings_together(subnet: &Subnet) -> Vec<usize> {
    let mut targets: Vec<usize> = (0..subnet.switches.len()).collect();
    targets.sort_by_cached_key(|&target| {
        subnet.switches[target].channels.iter().map(|channel| channel.to).min()
    });
    targets
}
