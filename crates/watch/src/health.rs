//! What is wrong with the fabric now.

use std::time::Instant;

use softib_topo::{End, NodeId};
use softib_wire::PortState;

use crate::counters::{FLAPS, saturated};
use crate::model::Model;

/// The kinds of finding, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Down,
    Unreachable,
    Inactive,
    Flapping,
    Errors,
    Degraded,
    Drops,
    Saturated,
}

impl Kind {
    pub const ALL: [Kind; 8] = {
        use Kind::*;
        [Down, Unreachable, Inactive, Flapping, Errors, Degraded, Drops, Saturated]
    };

    pub fn name(self) -> &'static str {
        ["down", "unreachable", "inactive", "flapping", "errors", "degraded", "drops", "saturated"]
            [self as usize]
    }
}

pub struct Finding {
    pub kind: Kind,
    pub node: NodeId,
    pub port: Option<u8>,
    pub text: String,
}

/// All findings, the worst first. Those about a link are given once, at its lower end.
pub fn findings(model: &Model, now: Instant) -> Vec<Finding> {
    let lost = model.nodes().filter(|(_, node)| node.is_reached == Some(false));
    let mut findings: Vec<_> = lost
        .map(|(node, it)| Finding {
            kind: Kind::Unreachable,
            node,
            port: None,
            text: format!("{} cannot be reached", it.name()),
        })
        .collect();
    for end in model.cabled_ends() {
        let mut add =
            |kind, text| findings.push(Finding { kind, node: end.node, port: Some(end.port), text });
        if model[end].peer.is_none_or(|peer| end < peer) {
            of_link(model, end, now, |kind, news| add(kind, format!("{} {news}", model.link_name(end))));
        }
        for (kind, is_physical, what) in
            [(Kind::Errors, true, "has rising errors"), (Kind::Drops, false, "is dropping packets")]
        {
            let rising = model[end].history.rising(now).filter(|error| error.is_physical == is_physical);
            let names: Vec<_> = rising.map(|error| error.name).collect();
            if !names.is_empty() && model.link_state(end) == Some(PortState::Active) {
                add(kind, format!("{} {what}: {}", model.port_name(end), names.join(", ")));
            }
        }
        let read = model[end].history.counters().zip(model.node(end.node).agent);
        let names: Vec<_> =
            read.into_iter().flat_map(|(counters, agent)| saturated(counters, agent)).collect();
        if !names.is_empty() {
            let (port, names) = (model.port_name(end), names.join(", "));
            add(
                Kind::Saturated,
                format!("{port} has counters at or near their limit: {names}; perfquery -R clears them"),
            );
        }
    }
    findings.sort_by_key(|finding| finding.kind);
    findings
}

fn of_link(model: &Model, end: End, now: Instant, mut add: impl FnMut(Kind, String)) {
    match (model.link_state(end), model.rate(end).zip(model.expected_rate(end))) {
        (Some(PortState::Down), _) => add(Kind::Down, "is down".to_owned()),
        (Some(state @ (PortState::Init | PortState::Armed)), _) => {
            add(Kind::Inactive, format!("is in state {state:?}: no subnet manager has activated it"))
        }
        (Some(_), Some((rate, expected))) if rate != expected => {
            add(Kind::Degraded, format!("runs at {rate}, not {expected}"))
        }
        _ => {}
    }
    if [end].into_iter().chain(model[end].peer).any(|end| model[end].history.is_flapping(now)) {
        add(
            Kind::Flapping,
            format!("is flapping: it went down at least {} times in {} s", FLAPS.0, FLAPS.1.as_secs()),
        );
    }
}
