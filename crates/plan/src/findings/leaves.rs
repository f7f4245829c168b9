//! Leaves that a scan does not show, because they are dead or cut off. The adapters behind them are not shown either.
//!
//! Two traces remain: a rack whose hosts have fewer rails than other racks', and a gap among the spines' ports.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use softib_topo::{End, Host, Hosts, NodeId, Tiers, Topology};

use super::{Findings, Kind, Severity, usual, whole};
use crate::words::{count, list};

/// Some leaves, and the hosts that have a cable to each of them and to no other.
type Rack<'a> = (Vec<NodeId>, Vec<&'a Host>);

/// Hosts by the set of leaves that they are cabled to.
type ByLeaves<'a> = BTreeMap<Vec<NodeId>, Vec<&'a Host>>;

pub(super) fn find(found: &mut Findings, tiers: &Tiers) {
    // A node that is shown cut off explains a gap, and has its own finding.
    let topology = found.topology;
    let is_whole = topology.nodes().all(|(id, _)| topology.trunks(id).next().is_some());
    let hosts = Hosts::of(topology);
    let sets = by_leaves(topology, &hosts);
    let racks = racks(&sets);
    racks.iter().for_each(|rack| half_empty(found, rack, &sets));
    if !in_racks(found, &racks) && tiers.is_tree() && is_whole {
        on_spines(found, tiers);
    }
}

/// Returns whether a rack lacks a leaf.
fn in_racks(found: &mut Findings, racks: &[Rack]) -> bool {
    let topology = found.topology;
    // Storage and login hosts have fewer adapters by design, so a rack's peers are those whose hosts are named alike.
    // Hardly any machine is built with all but one of four or more rails, so for such a rack the names do not matter.
    let kinds = |host: &Host| {
        [Some(letters(host)), None].map(|letters| (letters, topology.node(host.devices[0].node).device_id))
    };
    let members = || {
        racks.iter().flat_map(|(leaves, hosts)| kinds(hosts[0]).map(|kind| (kind, leaves.len(), hosts[0])))
    };
    let sizes = usual(members().map(|(kind, size, _)| (kind, size)));
    let examples: HashMap<_, _> = members().map(|(kind, size, host)| ((kind, size), host)).collect();

    let mut has_found = false;
    for (leaves, hosts) in racks {
        let (host, [by_name, by_model]) = (hosts[0], kinds(hosts[0]));
        let lacks_one = leaves.len() >= 3 && sizes[&by_model].value == leaves.len() + 1;
        let kind = if lacks_one { by_model } else { by_name };
        let peers = &sizes[&kind];
        let example = examples[&(kind, peers.value)];
        if leaves.len() >= peers.value
            || 2 * leaves.len() < peers.value
            || host.devices.len() >= example.devices.len()
        {
            continue;
        }
        let lacking = example.devices.iter().filter(|wanted| {
            let mut names = wanted.alias.iter().chain([&wanted.name]);
            !names.any(|name| host.devices.iter().any(|device| device.is_named(name)))
        });
        let lacking = Vec::from_iter(lacking.map(|device| &device.name));
        let rail = match lacking.len() == example.devices.len() - host.devices.len() {
            true => format!("the leaf for {}", list(lacking)),
            false => "a rail's leaf".to_owned(),
        };
        let message = format!(
            "the rack of {} ({}) has lost {rail}: it has only {}, where {} of the {} racks like it have {} leaves",
            host.name,
            count(hosts.len(), "host"),
            list(leaves.iter().map(|&leaf| found.names.node(leaf))),
            peers.count,
            peers.of,
            peers.value,
        );
        let places = Vec::from_iter(leaves.iter().copied().map(whole));
        found.add(
            Severity::Warning,
            Kind::MissingLeaf,
            (peers.value - leaves.len()) as u64,
            &places,
            message,
        );
        has_found = true;
    }
    has_found
}

fn letters(host: &Host) -> String {
    host.name.chars().filter(|c| !c.is_ascii_digit()).collect()
}

/// Finds a leaf that has lost half of its rack's hosts or more. So many are no longer the odd ones out.
fn half_empty(found: &mut Findings, (leaves, whole_hosts): &Rack, sets: &ByLeaves) {
    let topology = found.topology;
    let uplinks = |leaf| topology.trunks(leaf).count();
    for &leaf in leaves.iter().filter(|_| leaves.len() >= 3 && whole_hosts.len() > 1) {
        let others = Vec::from_iter(leaves.iter().copied().filter(|&other| other != leaf));
        let short = sets.get(&others).into_iter().flatten().filter(|host| {
            letters(host) == letters(whole_hosts[0]) && host.devices.len() < whole_hosts[0].devices.len()
        });
        let short = Vec::from_iter(short);
        // A leaf that was built for fewer hosts, such as for storage, has fewer uplinks too.
        if short.len() < whole_hosts.len()
            || others.iter().all(|&other| 4 * uplinks(leaf) < 3 * uplinks(other))
        {
            continue;
        }
        let message = format!(
            "{} have no link to {}, which the other {} of their rack have",
            list(short.iter().map(|host| &host.name)),
            found.names.node(leaf),
            count(whole_hosts.len(), "host"),
        );
        found.add(Severity::Warning, Kind::RailOutOfLine, short.len() as u64, &[whole(leaf)], message);
        found.advise("find the links that are down with `iblinkinfo --down`");
    }
}

fn by_leaves<'a>(topology: &Topology, hosts: &'a Hosts) -> ByLeaves<'a> {
    let mut sets = ByLeaves::new();
    for host in hosts.iter() {
        let links = host.devices.iter().flat_map(|device| topology.trunks(device.node));
        let leaves = BTreeSet::from_iter(links.map(|(_, link)| link.peer.node));
        sets.entry(Vec::from_iter(leaves)).or_default().push(host);
    }
    sets
}

/// Each leaf belongs to the widest set that several hosts share. Other sets are those of hosts with a cable out or astray.
fn racks<'a>(sets: &ByLeaves<'a>) -> Vec<Rack<'a>> {
    let mut racks = Vec::from_iter(sets.clone());
    racks.sort_by_key(|(leaves, hosts)| std::cmp::Reverse((hosts.len() > 1, leaves.len(), hosts.len())));
    let mut taken = HashSet::new();
    racks.retain(|(leaves, _)| {
        !leaves.is_empty() && leaves.iter().filter(|&&leaf| taken.insert(leaf)).count() == leaves.len()
    });
    racks
}

/// Finds each pod in which every spine has room for a few more leaves between its cables to the others.
fn on_spines(found: &mut Findings, tiers: &Tiers) {
    let (topology, mut seen) = (found.topology, HashSet::new());
    for first in topology.switches().filter(|&switch| tiers.level(switch) == 1) {
        let (mut pod, mut next) = (Vec::from_iter(seen.insert(first).then_some(first)), 0);
        while let Some(&switch) = pod.get(next) {
            let neighbours = topology.trunks(switch).map(|(_, link)| link.peer.node);
            pod.extend(neighbours.filter(|&other| tiers.level(other) <= 1 && seen.insert(other)));
            next += 1;
        }
        let (mut spines, leaves): (Vec<_>, Vec<_>) =
            pod.into_iter().partition(|&switch| tiers.level(switch) == 1);
        spines.sort();
        let gaps: Option<Vec<_>> =
            spines.iter().map(|&spine| gap(topology, tiers, spine, leaves.len())).collect();
        // One free port is too little to go by.
        let Some(gaps) = gaps.filter(|gaps| gaps.iter().flatten().count() > 1) else { continue };
        let message = format!(
            "a leaf seems to be missing: each spine above {} has free ports for more between those in use, such as {}",
            found.names.node(leaves[0]),
            found.names.port(gaps[0][0])
        );
        found.add(Severity::Warning, Kind::MissingLeaf, 1, &gaps.concat(), message);
    }
}

/// The free ports among a spine's cables to leaves, if those ports and cables are as many as a few more leaves would need.
/// Gaps for half as many again are a way of cabling.
fn gap(topology: &Topology, tiers: &Tiers, spine: NodeId, leaves: usize) -> Option<Vec<End>> {
    let down = Vec::from_iter(topology.trunks(spine).filter(|(_, link)| tiers.level(link.peer.node) == 0));
    let mut cables = HashMap::<NodeId, usize>::new();
    down.iter().for_each(|(_, link)| *cables.entry(link.peer.node).or_default() += 1);
    let each = usual(cables.into_values().map(|cables| ((), cables))).remove(&())?.value;
    let span = (down.first()?.0..=down.last()?.0).map(|port| End { node: spine, port });
    let free = Vec::from_iter(span.clone().filter(|&end| topology.port(end).link.is_none()));
    let (ports, missing) = (span.count(), free.len() / each);
    let is_exact = ports == each * (leaves + missing) && free.len() + down.len() == ports;
    (is_exact && missing > 0 && 2 * missing < leaves).then_some(free)
}
