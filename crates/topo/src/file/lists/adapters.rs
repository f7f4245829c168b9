//! Puts adapters together from their ports, for the forms that have no node GUIDs.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Row, Side};
use crate::file::line::Role;
use crate::graph::MAX_NODE_PORTS;

/// The largest gap that is known between the port GUIDs of one adapter.
const GUID_SPAN: u64 = 16;

/// Ports are one adapter's if they share a description, and their GUIDs rise closely with their
/// numbers. The adapter takes the GUID of the first.
pub(super) fn join_ports(rows: &mut [Row]) {
    let ports: BTreeSet<_> =
        end_ports(rows).map(|side| (side.description, side.node, side.plug.port)).collect();
    let ports = Vec::from_iter(ports);
    let mut nodes = HashMap::new();
    for adapter in ports.chunk_by(|a, b| a.0 == b.0 && b.1.0 - a.1.0 <= GUID_SPAN && a.2 < b.2) {
        nodes.extend(adapter.iter().map(|port| (port.1, adapter[0].1)));
    }
    end_ports(rows).for_each(|side| side.node = nodes[&side.node]);
}

/// A port GUID that appears with two LIDs belongs to two ports. The second takes the next port number, so that both
/// cables are kept and the duplicate is reported.
pub(super) fn separate_twins(rows: &mut [Row]) {
    let (mut numbers, mut taken) = (HashMap::new(), HashSet::new());
    for side in end_ports(rows).filter(|side| side.plug.address.lid.is_some()) {
        let port = side.plug.port;
        let free = || (port..=MAX_NODE_PORTS).find(|&port| taken.insert((side.node, port))).unwrap_or(port);
        side.plug.port = *numbers.entry((side.node, port, side.plug.address.lid)).or_insert_with(free);
        side.ports = side.plug.port;
    }
}

fn end_ports<'r, 'a>(rows: &'r mut [Row<'a>]) -> impl Iterator<Item = &'r mut Side<'a>> {
    rows.iter_mut().flat_map(Row::sides_mut).filter(|side| side.role != Role::Switch)
}
