//! Hosts with several adapters that are cabled unlike their neighbours.
//!
//! In a rail-optimised fabric, each leaf carries the same device of each of its hosts. A device on another
//! rail's leaf sends all its traffic through the spines.

use std::collections::BTreeMap;

use softib_topo::{End, Host, Hosts, NodeId};

use super::{Findings, Kind, Severity, usual, whole};
use crate::words::{count, list};

/// The fewest hosts on a leaf among which one can be the odd one out.
const LEAST_HOSTS: usize = 3;

/// Those of one host's devices that are on one switch.
struct Share<'a> {
    host: &'a Host,
    switch: NodeId,
    /// Positions among the host's devices. Names alone would mislead where hosts number theirs differently.
    positions: Vec<usize>,
    /// The switch's ports that these devices are cabled to.
    ports: Vec<End>,
}

impl Share<'_> {
    fn names(&self) -> Vec<&str> {
        self.positions.iter().map(|&position| &self.host.devices[position].name[..]).collect()
    }
}

pub(super) fn find(found: &mut Findings) {
    let (topology, hosts) = (found.topology, Hosts::of(found.topology));
    let mut shares = Vec::new();
    for host in hosts.iter().filter(|host| host.devices.len() > 1) {
        let mut by_switch = BTreeMap::new();
        for (position, device) in host.devices.iter().enumerate() {
            for end in topology
                .node(device.node)
                .links()
                .map(|(_, link)| link.peer)
                .filter(|end| topology.is_switch(end.node))
            {
                let new = || Share { host, switch: end.node, positions: Vec::new(), ports: Vec::new() };
                let share = by_switch.entry(end.node).or_insert_with(new);
                share.positions.extend(Some(position).filter(|position| !share.positions.contains(position)));
                share.ports.push(end);
            }
        }
        shares.extend(by_switch.into_values());
    }

    let names = usual(shares.iter().map(|share| (share.switch, share.names())));
    let positions = usual(shares.iter().map(|share| (share.switch, &share.positions)));
    let sizes = usual(shares.iter().map(|share| (share.switch, share.host.devices.len())));
    // A host with far fewer adapters than its neighbours, or with more, is another kind of machine.
    let is_peer = |share: &&Share| {
        let (own, usual) = (share.host.devices.len(), sizes[&share.switch].value);
        own <= usual && 2 * own > usual
    };
    for share in shares.iter().filter(is_peer) {
        let (usual, own) = (&names[&share.switch], share.names());
        // A host that only lacks a device counts as in line here, and is reported below.
        let is_in_line = own.iter().all(|name| usual.value.contains(name))
            || positions[&share.switch].value == &share.positions;
        if usual.of >= LEAST_HOSTS && 2 * usual.count > usual.of && !is_in_line {
            let strays = share.ports.iter().filter_map(|&end| {
                let adapter = topology.port(end).link?.peer;
                let device = share.host.devices.iter().find(|device| device.node == adapter.node)?;
                (!usual.value.contains(&&device.name[..])).then_some([end, adapter])
            });
            for [end, adapter] in strays {
                let message = format!(
                    "{} is on {}, where {} of the {} hosts have {}",
                    found.names.node(adapter.node),
                    found.names.port(end),
                    usual.count,
                    usual.of,
                    list(&usual.value)
                );
                found.add(Severity::Warning, Kind::RailOutOfLine, 1, &[adapter, end], message);
            }
        }
    }

    for first in shares.chunk_by(|a, b| std::ptr::eq(a.host, b.host)).map(|shares| &shares[0]).filter(is_peer)
    {
        let (host, usual) = (first.host, &sizes[&first.switch]);
        if host.devices.len() < usual.value && usual.of >= LEAST_HOSTS && 2 * usual.count > usual.of {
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
        }
    }
}
