//! Switches whose cables to other switches differ from their peers'.

use std::collections::{BTreeMap, HashMap};

use softib_topo::{End, NodeId, Tiers};

use super::{Findings, Kind, Severity, usual, whole};
use crate::words::{count, list};

/// A switch's uplinks: each switch above it, with the number of cables to that switch.
type Pattern = BTreeMap<NodeId, usize>;

pub(super) fn find(found: &mut Findings, tiers: &Tiers) {
    if tiers.is_tree() { in_tree(found, tiers) } else { in_graph(found, tiers) }
}

fn in_tree(found: &mut Findings, tiers: &Tiers) {
    let topology = found.topology;
    let mut alike = BTreeMap::<Pattern, Vec<NodeId>>::new();
    for switch in topology.switches() {
        let mut pattern = Pattern::new();
        tiers
            .uplinks(topology, switch)
            .for_each(|(_, link)| *pattern.entry(link.peer.node).or_default() += 1);
        alike.entry(pattern).or_default().push(switch);
    }
    // A switch with no uplink is the top of its tree, or hangs from the side of another.
    let alike: Vec<_> = alike.into_iter().filter(|(pattern, _)| !pattern.is_empty()).collect();
    let uplinks = |pattern: &Pattern| pattern.values().sum::<usize>();
    let downlinks = |switch| {
        tiers.hosts(switch) as usize + topology.trunks(switch).count()
            - tiers.uplinks(topology, switch).count()
    };
    let all =
        || alike.iter().flat_map(|(pattern, switches)| switches.iter().map(move |&switch| (switch, pattern)));
    let usual_up = usual(all().map(|(switch, pattern)| (tiers.level(switch), uplinks(pattern))));
    let usual_down = usual(all().map(|(switch, _)| (tiers.level(switch), downlinks(switch))));

    for ((pattern, switches), model) in alike.iter().zip(models(&alike)) {
        let (own, model) = (uplinks(pattern), model.map(|index| &alike[index]));
        let differing = |more: &Pattern, less: &Pattern| -> Vec<NodeId> {
            more.iter()
                .filter(|(above, cables)| less.get(above) < Some(cables))
                .map(|(&above, _)| above)
                .collect()
        };
        let (extra, lacking) = model.map_or_else(Default::default, |(model, _)| {
            (differing(pattern, model), differing(model, pattern))
        });
        for &switch in switches {
            let (name, level) = (found.names.node(switch), tiers.level(switch));
            let compared = model.map(|(model, peers)| {
                let cables = |above: &NodeId| {
                    let [own, others] = [pattern, model].map(|it| it.get(above).copied().unwrap_or(0));
                    format!("{own} to {} (not {others})", found.names.node(*above))
                };
                format!(
                    "beside {}, it has {}",
                    found.names.node(peers[0]),
                    list(extra.iter().chain(&lacking).map(cables))
                )
            });
            let (expected, peers) = (usual_up[&level].value, &usual_up[&level]);
            if let Some(compared) = compared.as_ref().filter(|_| !extra.is_empty() && !lacking.is_empty()) {
                // Switches alike are cabled alike, so the cable at fault is one whose port leads elsewhere on the model.
                let on_model = |port: u8| topology.node(model?.1[0]).ports.get(usize::from(port))?.link;
                let is_wanted =
                    |port| on_model(port).map(|link| link.peer.node).filter(|it| lacking.contains(it));
                let suspects =
                    tiers.uplinks(topology, switch).filter(|(_, link)| extra.contains(&link.peer.node));
                let Some((port, _)) = suspects.max_by_key(|&(port, _)| is_wanted(port).is_some()) else {
                    continue;
                };
                let message = format!(
                    "an uplink of {name} leads to the wrong switch: {compared}; move the cable of port {port} to {}",
                    found.names.node(is_wanted(port).unwrap_or(lacking[0]))
                );
                found.add(Severity::Warning, Kind::Miscabled, 0, &[End { node: switch, port }], message);
            } else if own < expected || !lacking.is_empty() {
                // A switch that is built smaller has far fewer uplinks, and as few cables down.
                let is_meant =
                    4 * own < 3 * expected && downlinks(switch) * expected <= usual_down[&level].value * own;
                let mut message = format!("{name} has {}", count(own, "uplink"));
                if own < expected {
                    message += &format!(
                        ", where {} of the {} switches of its tier have {expected}",
                        peers.count, peers.of
                    );
                }
                message.extend(compared.map(|compared| format!("; {compared}")));
                let (severity, weight) =
                    (if is_meant { Severity::Note } else { Severity::Warning }, 1000 * expected / own);
                found.add(severity, Kind::UnevenUplinks, weight as u64, &[whole(switch)], message);
            }
        }
    }
}

/// For each pattern, the one that it seems to be a faulty copy of: nearly the same, and more likely to be right.
fn models(alike: &[(Pattern, Vec<NodeId>)]) -> Vec<Option<usize>> {
    let mut below = HashMap::<NodeId, Vec<(usize, usize)>>::new();
    for (index, (pattern, _)) in alike.iter().enumerate() {
        pattern.iter().for_each(|(&above, &cables)| below.entry(above).or_default().push((index, cables)));
    }
    let total = |index: usize| alike[index].0.values().sum::<usize>();
    // Of two patterns that are equally common, the one with more cables, or with them spread more evenly, is right.
    let standing = |index: usize| {
        let (pattern, switches) = &alike[index];
        (
            switches.len(),
            total(index),
            usize::MAX - pattern.values().map(|cables| cables * cables).sum::<usize>(),
        )
    };
    let standings: Vec<_> = (0..alike.len()).map(standing).collect();
    let model = |own: usize| {
        let mut shared = BTreeMap::<usize, usize>::new();
        for (above, &cables) in &alike[own].0 {
            below[above]
                .iter()
                .for_each(|&(other, theirs)| *shared.entry(other).or_default() += cables.min(theirs));
        }
        let is_near = |&(other, shared): &(usize, usize)| {
            let most = standings[own].1.max(standings[other].1);
            standings[other] > standings[own] && (3 * (most - shared) <= most || shared == standings[own].1)
        };
        shared.into_iter().filter(is_near).max_by_key(|&(other, _)| standings[other]).map(|(other, _)| other)
    };
    (0..alike.len()).map(model).collect()
}

/// Outside a tree, only a switch that has fewer cables than nearly all its peers stands out.
fn in_graph(found: &mut Findings, tiers: &Tiers) {
    let topology = found.topology;
    let is_grid = softib_route::is_grid(topology);
    // The edges of a whole mesh have fewer neighbours by design.
    let class = |switch: NodeId| {
        let neighbours: std::collections::BTreeSet<_> =
            topology.trunks(switch).map(|(_, link)| link.peer.node).collect();
        (tiers.level(switch), is_grid.then_some(neighbours.len()))
    };
    let cables = |switch| topology.trunks(switch).count();
    let usual = usual(topology.switches().map(|switch| (class(switch), cables(switch))));
    for switch in topology.switches() {
        let (own, peers) = (cables(switch), &usual[&class(switch)]);
        if own < peers.value && 3 * peers.count >= 2 * peers.of {
            let message = format!(
                "{} has {} to other switches, where {} of the {} switches like it have {}",
                found.names.node(switch),
                count(own, "cable"),
                peers.count,
                peers.of,
                peers.value
            );
            // A dragonfly's cables between groups seldom divide evenly among its spines.
            let severity = if tiers.level(switch) == 0 { Severity::Warning } else { Severity::Note };
            found.add(severity, Kind::UnevenUplinks, (peers.value - own) as u64, &[whole(switch)], message);
        }
    }
}
