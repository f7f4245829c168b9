//! What is wrong with the fabric now.

use std::time::{Duration, Instant};

use softib_topo::End;
use softib_wire::PortState;

use crate::counters::{Agent, saturated};
use crate::history::FLAPS;
use crate::model::{Model, Place};
use crate::rises::listed;

/// How long errors stay a finding after the last one. A cable that carries little may be lossy and count few.
const PAST_ERRORS: Duration = Duration::from_secs(3600);

/// The kinds of finding, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    NoManager,
    Unreachable,
    Down,
    Inactive,
    Flapping,
    Errors,
    Degraded,
    Drops,
    PastErrors,
    Saturated,
}

impl Kind {
    pub const ALL: [Kind; 10] = {
        use Kind::*;
        [NoManager, Unreachable, Down, Inactive, Flapping, Errors, Degraded, Drops, PastErrors, Saturated]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::NoManager => "no_manager",
            Self::Unreachable => "unreachable",
            Self::Down => "down",
            Self::Inactive => "inactive",
            Self::Flapping => "flapping",
            Self::Errors => "errors",
            Self::Degraded => "degraded",
            Self::Drops => "drops",
            Self::PastErrors => "past_errors",
            Self::Saturated => "saturated",
        }
    }
}

pub struct Finding {
    pub kind: Kind,
    pub place: Place,
    pub text: String,
}

/// All findings, the worst first. Those about a link are given once, at its lower end.
pub fn findings(model: &Model, now: Instant) -> Vec<Finding> {
    let unmanaged = model.unmanaged().map(|End { node, .. }| {
        let subnet = if model.roots.len() > 1 {
            format!(" in the subnet of {}", model.name(node))
        } else {
            String::new()
        };
        let text = format!("no subnet manager is running{subnet}, so routes will not follow a change");
        Finding { kind: Kind::NoManager, place: node.into(), text }
    });
    let lost = model.nodes().filter(|(_, node)| node.is_reached == Some(false)).map(|(node, _)| Finding {
        kind: Kind::Unreachable,
        place: node.into(),
        text: format!("{} cannot be reached", model.name(node)),
    });
    let mut findings: Vec<_> = unmanaged.chain(lost).collect();
    for end in model.cabled_ends() {
        let mut add = |kind, text| findings.push(Finding { kind, place: end.into(), text });
        if model[end].peer.is_none_or(|peer| end < peer) {
            of_link(model, end, now, |kind, news| add(kind, format!("{} {news}", model.link_name(end))));
        }
        of_counters(model, end, now, |kind, news| add(kind, format!("{} {news}", model.port_name(end))));
    }
    findings.sort_by_key(|finding| finding.kind);
    findings
}

fn of_counters(model: &Model, end: End, now: Instant, mut add: impl FnMut(Kind, String)) {
    let history = &model[end].history;
    let rises = |is_physical| history.rises().filter(move |rise| rise.counter.is_physical == is_physical);
    let rising = |is_physical| {
        let rising = rises(is_physical).filter(|rise| history.is_rising(rise, now));
        Vec::from_iter(rising.map(|rise| rise.counter.name)).join(", ")
    };
    if history.rises().next().is_some() && model.link_state(end) == Some(PortState::Active) {
        let (errors, drops) = (rising(true), rising(false));
        let quiet = rises(true).map(|rise| now - rise.last).min().filter(|&quiet| quiet < PAST_ERRORS);
        if !errors.is_empty() {
            add(Kind::Errors, format!("has rising errors: {errors}"));
        } else if let Some(minutes) = quiet.map(|quiet| quiet.as_secs() / 60) {
            let counts = listed(rises(true).map(|rise| (rise.counter, rise.total)));
            add(Kind::PastErrors, format!("has counted errors, the last {minutes} min ago: {counts}"));
        }
        if !drops.is_empty() {
            add(Kind::Drops, format!("is dropping packets: {drops}"));
        }
    }
    let Some((counters, agent)) = history.counters().zip(model.node(end.node).agent) else { return };
    let names = Vec::from_iter(saturated(counters, agent)).join(", ");
    if !names.is_empty() {
        let reset = if agent == Agent::AllWide { "perfquery -x -R" } else { "perfquery -R" };
        add(Kind::Saturated, format!("has counters at or near their limit: {names}; {reset} clears them"));
    }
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
