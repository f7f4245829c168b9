//! Chooses the order of the switches. Any order is safe; a good one forbids no route that hosts need.
//!
//! The top of the order is a leaf, not a spine. A fat tree that hangs from a leaf keeps all of its
//! shortest routes between leaves, and its spines reach each other through that leaf. Real trees
//! are irregular, so a few orders are grown and the one that carries hosts' traffic best is kept.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use softib_topo::{NodeId, Tiers, Topology};

use super::paths::Paths;
use crate::engine::NextHops;
use crate::engine::subnet::Subnet;

const LEAVES_TRIED: usize = 3;
/// An order is judged on as many targets as take about this many steps, and at least `MIN_TARGETS`.
const JUDGING_STEPS: usize = 1 << 20;
const MIN_TARGETS: usize = 16;

/// The order for a tree. It starts from a leaf, with the highest tier as near the top as it can be. In an uneven tree a
/// leaf may hang from a core, which blurs the tiers, so the order for any graph is tried too.
pub(super) fn for_tree(subnet: &Subnet, tiers: &Tiers) -> Vec<usize> {
    let depths: Vec<_> = subnet.nodes().map(|node| u64::from(!tiers.level(node))).collect();
    let mut roots = leaves(subnet, &depths);
    roots.resize(roots.len().max(1), 0);
    let other = (!super::is_even(subnet, tiers)).then(|| for_any_graph(subnet));
    best(subnet, roots.into_iter().map(|root| grow(subnet, root, &depths)).chain(other))
}

/// The order for any graph. It tries a few leaves and the most central switch as the root, and grows each both with
/// central switches first and breadth first.
pub(super) fn for_any_graph(subnet: &Subnet) -> Vec<usize> {
    let (remoteness, level) = (remoteness(subnet), vec![0; subnet.switches.len()]);
    let mut roots = leaves(subnet, &remoteness);
    let centre = (0..level.len()).min_by_key(|&at| remoteness[at]);
    roots.extend(centre.filter(|centre| !roots.contains(centre)));
    best(
        subnet,
        roots.into_iter().flat_map(|root| [grow(subnet, root, &remoteness), grow(subnet, root, &level)]),
    )
}

/// The order that OpenSM's `updn` has for these roots: by distance from the nearest, and then by GUID. Several roots
/// hang from one leaf, as spines do, so that they reach each other. `None` if the subnet has none of them.
pub(in crate::engine) fn below_roots(
    topology: &Topology,
    subnet: &Subnet,
    roots: &[NodeId],
) -> Option<Vec<usize>> {
    let (roots, switches) = (HashSet::<_>::from_iter(roots), &subnet.switches);
    let mut reached: Vec<_> = (0..switches.len()).filter(|&at| roots.contains(&switches[at].node)).collect();
    let (first, has_several) = (*reached.first()?, reached.len() > 1);
    let mut distances = vec![None; switches.len()];
    reached.iter().for_each(|&root| distances[root] = Some(0));
    for next in 0..switches.len() {
        let at = reached[next];
        for channel in &switches[at].channels {
            if distances[channel.to()].is_none() {
                distances[channel.to()] = distances[at].map(|distance| distance + 1);
                reached.push(channel.to());
            }
        }
    }
    reached.sort_by_key(|&at| (distances[at], topology.node(switches[at].node).guid));
    let mut rank = vec![0; switches.len()];
    reached.into_iter().zip(0..).for_each(|(at, place)| rank[at] = place);
    let top = leaves(subnet, &rank).first().copied().filter(|_| has_several).unwrap_or(first);
    Some(grow(subnet, top, &rank))
}

fn best(subnet: &Subnet, orders: impl Iterator<Item = Vec<usize>>) -> Vec<usize> {
    let judged = orders.map(|order| (congestion(subnet, &order), order));
    judged.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, order)| order).unwrap_or_default()
}

/// For each switch, the sum of its distances to all hosts. It is least at the top of a fat tree,
/// and a few hosts on spines hardly move it.
fn remoteness(subnet: &Subnet) -> Vec<u64> {
    let switches = &subnet.switches;
    let mut sources: Vec<_> = (0..switches.len()).filter(|&at| switches[at].hosts > 0).collect();
    sources.sort_by_key(|&at| switches[at].hosts);
    let alike = sources.chunk_by(|&a, &b| switches[a].hosts == switches[b].hosts);
    let mut sums = vec![0; switches.len()];
    // Each bit of a word is one breadth-first search.
    for batch in alike.flat_map(|sources| sources.chunks(u64::BITS as usize)) {
        let hosts = u64::from(switches[batch[0]].hosts);
        let mut frontier: Vec<(usize, u64)> =
            batch.iter().zip(0..).map(|(&at, bit)| (at, 1 << bit)).collect();
        let (mut seen, mut arriving) = (vec![0; sums.len()], vec![0; sums.len()]);
        let (mut distance, mut reached) = (0, Vec::new());
        while !frontier.is_empty() {
            for &(at, searches) in &frontier {
                seen[at] |= searches;
                sums[at] += distance * hosts * u64::from(searches.count_ones());
            }
            for (at, searches) in frontier.drain(..) {
                for next in switches[at].channels.iter().map(|channel| channel.to()) {
                    let new = searches & !seen[next];
                    if new != 0 && arriving[next] == 0 {
                        reached.push(next);
                    }
                    arriving[next] |= new;
                }
            }
            frontier.extend(reached.drain(..).map(|at| (at, std::mem::take(&mut arriving[at]))));
            distance += 1;
        }
    }
    sums
}

/// The best cabled of the switches that have many hosts. In a tie, those of lowest rank come first.
fn leaves(subnet: &Subnet, rank: &[u64]) -> Vec<usize> {
    let switches = &subnet.switches;
    let most_hosts = switches.iter().map(|switch| switch.hosts).max().unwrap_or(0);
    let mut roots: Vec<_> = (0..switches.len()).filter(|&at| 2 * switches[at].hosts > most_hosts).collect();
    roots.sort_by_key(|&at| (Reverse(switches[at].channels.len()), rank[at]));
    roots.truncate(LEAVES_TRIED);
    roots
}

/// Starts at `root`, and always adds the neighbour of lowest rank, or else the one found first.
fn grow(subnet: &Subnet, root: usize, rank: &[u64]) -> Vec<usize> {
    let mut seen = vec![false; subnet.switches.len()];
    seen[root] = true;
    let mut frontier = BinaryHeap::from([Reverse((0, 0, root))]);
    let mut order = Vec::with_capacity(seen.len());
    while let Some(Reverse((_, _, switch))) = frontier.pop() {
        order.push(switch);
        for channel in &subnet.switches[switch].channels {
            if !std::mem::replace(&mut seen[channel.to()], true) {
                frontier.push(Reverse((rank[channel.to()], order.len(), channel.to())));
            }
        }
    }
    order
}

/// The sum of the squares of the channels' loads when each switch splits hosts' traffic evenly.
/// Detours and bottlenecks both raise it.
fn congestion(subnet: &Subnet, order: &[usize]) -> f64 {
    let hosts = |switch: usize| subnet.switches[switch].hosts;
    let targets: Vec<_> = (0..order.len()).filter(|&switch| hosts(switch) > 0).collect();
    let sample = (JUDGING_STEPS / (subnet.channel_count + 1)).max(MIN_TARGETS);
    let mut paths = Paths::new(subnet, order.to_vec());
    let mut loads = vec![0.0; subnet.channel_count];
    for &target in targets.iter().step_by(targets.len().div_ceil(sample).max(1)) {
        paths.aim_at(target);
        let mut inflow = vec![0.0; order.len()];
        for &switch in paths.farthest_first() {
            let pairs = hosts(switch) * hosts(target);
            let share = (inflow[switch] + f64::from(pairs)) / paths.next_hops(switch).len() as f64;
            if share > 0.0 {
                for channel in paths.next_hops(switch) {
                    inflow[channel.to()] += share;
                    loads[channel.id as usize] += share;
                }
            }
        }
    }
    loads.iter().map(|load| load * load).sum()
}
