//! Gathers the switches of a long tier into boxes: the leaves of a pod, its spines, and planes of cores.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use softib_topo::{NodeId, natural_order};

use super::Fabric;

/// If any tier has more switches than this, all are drawn in groups.
const LONGEST_ROW: usize = 36;

/// By tier, the boxes, each in natural order.
pub(super) fn by_tier(fabric: &Fabric) -> Vec<Vec<Vec<NodeId>>> {
    let mut tiers = BTreeMap::<u32, Vec<NodeId>>::new();
    fabric
        .topology
        .switches()
        .for_each(|switch| tiers.entry(fabric.tiers.level(switch)).or_default().push(switch));
    let is_large = tiers.values().any(|switches| switches.len() > LONGEST_ROW);
    let rows = tiers.into_values().map(|mut switches| {
        switches.sort_by(|&a, &b| natural_order(fabric.names.node(a), fabric.names.node(b)));
        if is_large {
            gather(fabric, &switches)
        } else {
            switches.into_iter().map(|switch| vec![switch]).collect()
        }
    });
    rows.collect()
}

/// A switch joins the group that has most of its neighbours: those above a leaf, and those below any other.
fn gather(fabric: &Fabric, switches: &[NodeId]) -> Vec<Vec<NodeId>> {
    let (mut groups, mut claims) = (Vec::<Vec<NodeId>>::new(), HashMap::<NodeId, BTreeSet<usize>>::new());
    for &switch in switches {
        let level = fabric.tiers.level(switch);
        let peers = fabric.topology.trunks(switch).map(|(_, link)| link.peer.node);
        let neighbours: BTreeSet<_> =
            peers.filter(|&peer| fabric.tiers.level(peer) == level.abs_diff(1)).collect();
        let mut votes = BTreeMap::<usize, usize>::new();
        neighbours
            .iter()
            .filter_map(|peer| claims.get(peer))
            .flatten()
            .for_each(|&group| *votes.entry(group).or_default() += 1);
        let best = votes
            .into_iter()
            .max_by_key(|&(_, votes)| votes)
            .filter(|&(_, votes)| 3 * votes >= 2 * neighbours.len());
        let group = best.map_or(groups.len(), |(group, _)| group);
        groups.resize(groups.len().max(group + 1), Vec::new());
        groups[group].push(switch);
        neighbours.into_iter().for_each(|peer| _ = claims.entry(peer).or_default().insert(group));
    }
    groups
}
