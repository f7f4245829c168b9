//! GUIDs that more than one node or port has, and LIDs that repeat within a subnet.

use std::collections::{BTreeMap, BTreeSet};

use softib_topo::{End, Subnets};

use super::{Findings, Kind, Severity, whole};
use crate::words::list;

pub(super) fn find(found: &mut Findings) {
    let topology = found.topology;
    let nodes = shared(topology.nodes().map(|(id, node)| (node.guid, whole(id))));
    let twins: BTreeSet<_> = nodes.iter().flat_map(|(_, ends)| ends).map(|end| end.node).collect();
    for (guid, ends) in nodes {
        // The nodes' names may be alike and hold the same GUID, so the message tells them apart by their cables.
        let placed = ends.iter().map(|end| match topology.node(end.node).links().next() {
            Some((_, link)) => {
                format!("{} (cabled to {})", found.names.node(end.node), found.names.port(link.peer))
            }
            None => found.names.node(end.node).to_owned(),
        });
        let message = format!("{} share the node GUID {guid}", list(placed));
        found.add(Severity::Error, Kind::DuplicateGuid, 0, &ends, message);
    }

    let name = |found: &Findings, ends: &[End]| {
        list(ends.iter().map(|&end| {
            if end.port == 0 { found.names.node(end.node).to_owned() } else { found.names.port(end) }
        }))
    };
    for (guid, ends) in shared(topology.end_ports().map(|end| (topology.port(end).guid, end))) {
        if !ends.iter().all(|end| twins.contains(&end.node)) {
            let message = format!("{} share the port GUID {guid}", name(found, &ends));
            found.add(Severity::Error, Kind::DuplicateGuid, 0, &ends, message);
        }
    }

    let subnets = Subnets::of(topology);
    let lids = topology.end_ports().flat_map(|end| {
        let (port, subnet) = (topology.port(end), subnets.key(end));
        port.lid.into_iter().flat_map(move |base| {
            (base.0..base.0.saturating_add(1 << port.lmc)).map(move |lid| ((subnet, lid), end))
        })
    });
    let mut lids = shared(lids);
    lids.dedup_by(|a, b| a.1 == b.1);
    for ((_, lid), ends) in lids {
        let message = format!("{} share LID {lid}", name(found, &ends));
        found.add(Severity::Error, Kind::DuplicateLid, 0, &ends, message);
    }
}

/// The keys that have several owners.
fn shared<K: Ord>(owners: impl Iterator<Item = (K, End)>) -> Vec<(K, Vec<End>)> {
    let mut all = BTreeMap::<K, Vec<End>>::new();
    owners.for_each(|(key, end)| all.entry(key).or_default().push(end));
    all.into_iter().filter(|(_, ends)| ends.len() > 1).collect()
}
