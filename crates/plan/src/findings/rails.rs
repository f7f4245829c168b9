//! Hosts with several adapters that are cabled unlike their neighbours.
//!
//! In a rail-optimised fabric, each leaf carries the same device of each of its hosts. A device on another
//! rail's leaf sends all its traffic through the spines.
//!
//! Devices are known by their PCI addresses where the file has them, since a host may name its devices in any order.

use std::collections::{BTreeMap, HashSet};

use softib_topo::health::Health;
use softib_topo::{End, Host, Hosts, NodeId, Topology};

use super::{Findings, Kind, Severity, Usual, usual, whole};
use crate::words::{count, list};

/// The fewest hosts on a leaf among which one can be the odd one out.
const LEAST_HOSTS: usize = 3;

/// Those of one host's devices that are on one switch.
struct Share<'a> {
    host: &'a Host,
    switch: NodeId,
    /// Positions among the host's devices. Names alone would mislead where hosts number theirs differently.
    positions: Vec<usize>,
    /// The name or PCI address of the device at each position.
    names: Vec<String>,
    /// The switch's ports that these devices are cabled to, each with its device's name or address.
    ports: Vec<(End, String)>,
}

/// A device that is on another rail's leaf.
struct Stray {
    /// The adapter's end of the cable, and the switch's.
    ends: [End; 2],
    name: String,
    expected: Usual<Vec<String>>,
}

pub(super) fn find(found: &mut Findings, health: &Health) {
    let (topology, hosts) = (found.topology, Hosts::of(found.topology));
    let named = shares(topology, &hosts, |host| {
        Some(Vec::from_iter(host.devices.iter().map(|it| (it.node, it.name.clone()))))
    });
    let addressed = shares(topology, &hosts, |host| {
        let addresses = host.devices.iter().map(|it| Some((health.pci_address(topology, it.node)?, it.node)));
        let addresses: BTreeMap<_, _> = addresses.collect::<Option<_>>()?;
        // Labels leave out the PCI domain, so two devices may have the same one.
        let are_distinct = addresses.len() == host.devices.len();
        are_distinct
            .then(|| addresses.into_iter().map(|(address, node)| (node, format!("PCI {address}"))).collect())
    });

    let by_address = strays(topology, &addressed);
    let hosts_on = usual(addressed.iter().map(|share| (share.switch, ())));
    let judged = addressed.iter().filter(|share| hosts_on[&share.switch].of >= LEAST_HOSTS);
    let judged: HashSet<_> = judged.flat_map(|share| &share.ports).map(|(end, _)| *end).collect();
    let wrong: HashSet<_> = by_address.iter().map(|stray| stray.ends[1]).collect();
    let by_name = strays(topology, &named).into_iter().filter(|stray| !wrong.contains(&stray.ends[1]));
    let all = by_name.map(|stray| (stray, false)).chain(by_address.into_iter().map(|stray| (stray, true)));
    for (Stray { ends: ends @ [adapter, end], name, expected }, is_by_address) in all {
        let (device, port) = (found.names.node(adapter.node), found.names.port(end));
        let others =
            format!("{} of the {} hosts have {}", expected.count, expected.of, list(&expected.value));
        let (severity, message) = match is_by_address {
            true => (Severity::Warning, format!("{device} ({name}) is on {port}, where {others}")),
            false if judged.contains(&end) => (
                Severity::Note,
                format!(
                    "{device} is cabled right by its PCI address, and only named differently: on {port}, {others}"
                ),
            ),
            false => (Severity::Warning, format!("{device} is on {port}, where {others}")),
        };
        found.add(severity, Kind::RailOutOfLine, 1, &ends, message);
    }
    short_hosts(found, &named);
}

/// `devices` gives a host's devices in order, with what each is known by. A host for which it gives none is left out.
fn shares<'a>(
    topology: &Topology,
    hosts: &'a Hosts,
    devices: impl Fn(&Host) -> Option<Vec<(NodeId, String)>>,
) -> Vec<Share<'a>> {
    let mut shares = Vec::new();
    for host in hosts.iter().filter(|host| host.devices.len() > 1) {
        let mut by_switch = BTreeMap::new();
        for (position, (node, name)) in devices(host).into_iter().flatten().enumerate() {
            for end in topology.trunks(node).map(|(_, link)| link.peer) {
                let new = || Share {
                    host,
                    switch: end.node,
                    positions: Vec::new(),
                    names: Vec::new(),
                    ports: Vec::new(),
                };
                let share = by_switch.entry(end.node).or_insert_with(new);
                if !share.positions.contains(&position) {
                    share.positions.push(position);
                    share.names.push(name.clone());
                }
                share.ports.push((end, name.clone()));
            }
        }
        shares.extend(by_switch.into_values());
    }
    shares
}

/// A host with far fewer adapters than its neighbours, or with more, is another kind of machine.
fn is_peer(share: &Share, usual_size: &Usual<usize>) -> bool {
    let own = share.host.devices.len();
    own <= usual_size.value && 2 * own > usual_size.value
}

fn strays(topology: &Topology, shares: &[Share]) -> Vec<Stray> {
    let names = usual(shares.iter().map(|share| (share.switch, &share.names)));
    let positions = usual(shares.iter().map(|share| (share.switch, &share.positions)));
    let sizes = usual(shares.iter().map(|share| (share.switch, share.host.devices.len())));
    let mut strays = Vec::new();
    for share in shares.iter().filter(|share| is_peer(share, &sizes[&share.switch])) {
        let Usual { value, count, of } = names[&share.switch];
        if of < LEAST_HOSTS || 2 * count <= of || positions[&share.switch].value == &share.positions {
            continue;
        }
        // A host that only lacks a device has no stray.
        for (end, name) in share.ports.iter().filter(|(_, name)| !value.contains(name)) {
            strays.extend(topology.port(*end).link.map(|link| Stray {
                ends: [link.peer, *end],
                name: name.clone(),
                expected: Usual { value: value.clone(), count, of },
            }));
        }
    }
    strays
}

fn short_hosts(found: &mut Findings, shares: &[Share]) {
    let sizes = usual(shares.iter().map(|share| (share.switch, share.host.devices.len())));
    for first in shares.chunk_by(|a, b| std::ptr::eq(a.host, b.host)).map(|shares| &shares[0]) {
        let (host, usual) = (first.host, &sizes[&first.switch]);
        if is_peer(first, usual)
            && host.devices.len() < usual.value
            && usual.of >= LEAST_HOSTS
            && 2 * usual.count > usual.of
        {
            let message = format!(
                "{} has {}, where {} of the {} hosts on {} have {}",
                host.name,
                count(host.devices.len(), "adapter"),
                usual.count,
                usual.of,
                found.names.node(first.switch),
                usual.value
            );
            let places: Vec<_> = host.devices.iter().map(|device| whole(device.node)).collect();
            found.add(Severity::Warning, Kind::RailOutOfLine, 0, &places, message);
            found.advise("see which port is down with `ibstat` on that host");
        }
    }
}
