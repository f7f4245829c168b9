//! Prometheus' text format. A port has series once it is known to have a cable, and counters while it answers.

use std::fmt::{Display, Write};
use std::time::Instant;

use softib_topo::{End, NodeId};
use softib_wire::{PortState, Rate};

use crate::Monitor;
use crate::counters::{Counters, ERRORS};
use crate::health::{self, Kind};
use crate::model::Model;

type Total = (&'static str, &'static str, fn(&Counters) -> u64);

const TOTALS: [Total; 6] = [
    ("transmit_bytes", "Bytes sent, with their headers.", |it| it.xmit_words.saturating_mul(4)),
    ("receive_bytes", "Bytes received, with their headers.", |it| it.rcv_words.saturating_mul(4)),
    ("transmit_packets", "Packets sent.", |it| it.xmit_packets),
    ("receive_packets", "Packets received.", |it| it.rcv_packets),
    ("transmit_wait_ticks", "Ticks in which the port had data and could not send it.", |it| it.xmit_wait),
    ("link_downed", "Times that the link went down.", |it| it.link_downed),
];

pub fn render(monitor: &Monitor, now: Instant) -> String {
    let (model, mut out) = (&monitor.model, String::new());
    let ports: Vec<_> = model
        .cabled_ends()
        .map(|end| (end, format!("{},port=\"{}\"", labels(model, end.node), end.port)))
        .collect();
    let counted = || {
        let reached = ports.iter().filter(|(end, _)| model.node(end.node).is_reached == Some(true));
        reached.filter_map(|(end, labels)| Some((labels, model[*end].history.counters()?)))
    };
    for (name, help, read) in TOTALS {
        family(
            &mut out,
            &format!("port_{name}_total"),
            help,
            counted().map(|(labels, counters)| (labels, read(counters))),
        );
    }
    let errors = counted().flat_map(|(labels, counters)| {
        ERRORS.iter().map(move |error| (format!("{labels},kind=\"{}\"", error.name), (error.read)(counters)))
    });
    family(&mut out, "port_errors_total", "Errors and dropped packets, by counter.", errors);

    let mut gauge = |name, help, read: &dyn Fn(End) -> Option<f64>| {
        family(&mut out, name, help, ports.iter().filter_map(|(end, labels)| Some((labels, read(*end)?))));
    };
    let is_active = |end| model.link_state(end) == Some(PortState::Active);
    let bytes = |rate: Rate| (rate.data_gbps() * 1e9 / 8.0).round();
    gauge("port_up", "1 if the link is Active.", &|end| {
        model.link_state(end).map(|_| u8::from(is_active(end)).into())
    });
    gauge("port_rate_bytes_per_second", "What the link can carry now.", &|end| {
        model.rate(end).filter(|_| is_active(end)).map(bytes)
    });
    gauge("port_expected_rate_bytes_per_second", "What it has carried, or most links like it can.", &|end| {
        model.expected_rate(end).filter(|_| is_active(end)).map(bytes)
    });
    let peers = ports.iter().filter_map(|(end, labels)| {
        let (peer, far) = model[*end].peer.map(|peer| (peer, model.node(peer.node)))?;
        let (guid, name) = (far.info.guid, escaped(&far.name()));
        Some((format!("{labels},peer_guid=\"{guid}\",peer=\"{name}\",peer_port=\"{}\"", peer.port), 1))
    });
    family(&mut out, "port_info", "The other end of the port's cable.", peers);

    let nodes = model.nodes().filter_map(|(id, node)| {
        let kind = match node.is_switch() {
            true => "switch",
            false if node.is_router() => "router",
            false => "adapter",
        };
        Some((format!("{},type=\"{kind}\"", labels(model, id)), u8::from(node.is_reached?)))
    });
    family(&mut out, "node_up", "1 if the node answered in the last sweep.", nodes);
    let findings = health::findings(model, now);
    let count = |kind| findings.iter().filter(|finding| finding.kind == kind).count();
    family(
        &mut out,
        "findings",
        "Health findings, as the page lists them.",
        Kind::ALL.map(|kind| (format!("kind=\"{}\"", kind.name()), count(kind))),
    );
    let ages = [("links", &monitor.sweeps), ("counters", &monitor.readings)]
        .into_iter()
        .filter_map(|(name, rounds)| Some((format!("of=\"{name}\""), (now - rounds.ended?).as_secs_f64())));
    family(&mut out, "sweep_age_seconds", "The time since all were last read.", ages);
    out
}

fn family(
    out: &mut String,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (impl Display, impl Display)>,
) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let _ = writeln!(out, "# HELP softib_{name} {help}\n# TYPE softib_{name} {kind}");
    for (labels, value) in series {
        let _ = writeln!(out, "softib_{name}{{{labels}}} {value}");
    }
}

fn labels(model: &Model, id: NodeId) -> String {
    format!("guid=\"{}\",node=\"{}\"", model.node(id).info.guid, escaped(&model.node(id).name()))
}

/// Escapes a label's value. Names hold no line breaks, so those need no escape.
fn escaped(name: &str) -> String {
    name.replace('\\', "\\\\").replace('"', "\\\"")
}
