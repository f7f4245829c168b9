//! Faults in what ibdiagnet measured, and what it did not measure.

mod changes;
mod counters;
mod managers;
mod nodes;
mod rates;
mod signals;

use softib_topo::health::{FailedCheck, Health, PortHealth};
use softib_topo::{End, Tiers, Topology};

use super::{Findings, Kind, Severity};
use crate::words::{count, grouped};
pub(crate) use changes::find as changes;
pub(super) use rates::{Standing, standing};

/// `earlier` is another run on the same fabric, which tells errors that go on from those that have stopped.
pub(crate) fn find(found: &mut Findings, health: &Health, earlier: Option<&Health>) {
    counters::find(found, health, earlier);
    signals::find(found, health);
    rates::find(found, health);
    nodes::find(found, health);
    managers::find(found, health);
    health.failed_checks.iter().for_each(|check| failed_check(found, health, check));
}

fn failed_check(found: &mut Findings, health: &Health, check: &FailedCheck) {
    let topology = found.topology;
    let end = check.place.and_then(|(guid, port)| {
        let (node, own) = topology.nodes().find(|(_, node)| node.guid == guid)?;
        Some(End { node, port: if port <= own.port_count() { port } else { 0 } })
    });
    let (at, places) = match end {
        Some(end) if end.port > 0 => (format!(" at {}", locate(found, health, end)), places(topology, end)),
        Some(end) => (format!(" at {}", found.names.node(end.node)), vec![end]),
        None => (String::new(), Vec::new()),
    };
    let (errors, first) =
        (count(check.errors, "error"), if check.errors > 1 { ", starting with" } else { "" });
    let message = format!("ibdiagnet's {} found {errors}{at}{first}: {}", check.name, check.first);
    found.add(Severity::Warning, Kind::IbdiagnetError, check.errors as u64, &places, message);
    found.measure(&check.name, check.errors as u64);
}

/// What a scan leaves unknown, so that a report with no findings is not taken for more than it is.
pub(crate) fn gaps(topology: &Topology, health: &Health) -> Vec<String> {
    let mut gaps = Vec::new();
    let mut add_unless = |is_known: bool, what: &str| gaps.extend((!is_known).then(|| what.to_owned()));
    let any_port = |has: fn(&PortHealth) -> bool| health.ports.values().any(has);
    let ends = topology.cables().flat_map(|(end, link)| [end, link.peer]);
    let uncounted = ends.filter(|&end| health.counters(topology, end).is_none()).count();

    add_unless(topology.end_ports().any(|end| topology.port(end).lid.is_some()), "LIDs");
    add_unless(Tiers::of(topology).is_tree(), "tiers (the fabric is no tree)");
    add_unless(health.has_link_states, "link states");
    match health.has_counters() {
        true => add_unless(
            uncounted == 0,
            &format!(
                "error counters on {} of the {} cabled ports",
                grouped(uncounted as u64),
                grouped(2 * topology.link_count() as u64)
            ),
        ),
        false => add_unless(false, "error counters"),
    }
    add_unless(any_port(|port| port.bit_errors.is_some()), "bit error rates");
    add_unless(any_port(|port| port.supported.is_some()), "supported rates");
    add_unless(any_port(|port| port.module.is_some()), "optics");
    add_unless(health.nodes.values().any(|node| node.celsius.is_some()), "chips' temperatures");
    add_unless(health.nodes.values().any(|node| node.firmware.is_some()), "firmware");
    add_unless(health.managers.is_some(), "subnet managers");
    gaps
}

/// Each port of the fabric of which something is known.
fn ports<'a>(topology: &'a Topology, health: &'a Health) -> impl Iterator<Item = (End, &'a PortHealth)> {
    let ends = topology
        .nodes()
        .flat_map(|(id, node)| (1..=node.port_count()).map(move |port| End { node: id, port }));
    ends.filter_map(|end| Some((end, health.port(topology, end)?)))
}

/// A port, and the far end of its cable if it has one.
fn places(topology: &Topology, end: End) -> Vec<End> {
    [end].into_iter().chain(topology.port(end).link.map(|link| link.peer)).collect()
}

/// Names a port so that a person can find both ends: `node1 mlx5_0 port 1 (to leaf1 port 3, cage 1/2/1)`.
fn locate(found: &Findings, health: &Health, end: End) -> String {
    let topology = found.topology;
    let cage = |end: End| {
        let label = health.port(topology, end)?.label.as_ref()?;
        (topology.is_switch(end.node) && *label != end.port.to_string()).then(|| format!("cage {label}"))
    };
    let far = topology.port(end).link.map(|link| link.peer);
    let to = far.map_or("with no link".to_owned(), |far| format!("to {}", found.names.port(far)));
    let details = Vec::from_iter([cage(end), Some(to), far.and_then(cage)].into_iter().flatten());
    format!("{} ({})", found.names.port(end), details.join(", "))
}
