//! Ports that the subnet manager has given no LID.

use std::collections::BTreeSet;

use softib_topo::{Hosts, natural_order};

use super::{Findings, Kind, Severity};
use crate::words::{count, list};

pub(super) fn find(found: &mut Findings) {
    let topology = found.topology;
    let (lacking, others): (Vec<_>, Vec<_>) =
        topology.end_ports().partition(|&end| topology.port(end).lid.is_none());
    // A plan has no LIDs, or the few that its author wrote in.
    let is_scan = others.len() >= lacking.len()
        || others.iter().any(|end| end.port == 0) && lacking.iter().all(|end| end.port != 0);
    if lacking.is_empty() || !is_scan {
        return;
    }
    let (hosts, mut nodes) = (Hosts::of(topology), BTreeSet::from_iter(lacking.iter().map(|end| end.node)));
    let mut owners = Vec::new();
    for host in hosts.iter() {
        let taken = host.devices.iter().filter(|device| nodes.remove(&device.node)).count();
        owners.extend((taken > 0).then_some(&host.name[..]));
    }
    owners.extend(nodes.into_iter().map(|node| found.names.node(node)));
    owners.sort_by(|a, b| natural_order(a, b));
    let (has, it) = if lacking.len() == 1 { ("has", "it carries") } else { ("have", "they carry") };
    let message =
        format!("{} of {} {has} no LID, so {it} no traffic", count(lacking.len(), "port"), list(owners));
    found.add(Severity::Error, Kind::NoLid, lacking.len() as u64, &lacking, message);
}
