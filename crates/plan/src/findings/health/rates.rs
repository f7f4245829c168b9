//! Links that run below what both of their ends support.

use softib_topo::health::Health;
use softib_topo::{End, Hosts, Topology};
use softib_wire::{Rate, Width};

use crate::findings::{Findings, Kind, Severity};

/// How a link's rate compares with the best that its ends have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::findings) enum Standing {
    Below(Rate),
    Best,
    Unknown,
}

pub(in crate::findings) fn standing(
    topology: &Topology,
    health: &Health,
    ends: [End; 2],
    rate: Rate,
) -> Standing {
    let is_top_speed = |end: &End| topology.node(end.node).top_speed() == Some(rate.speed);
    match health.best_rate(topology, ends, |port| port.supported) {
        // Many ports claim 8x or 12x, which need a cable that few have.
        Some(best) if rate.data_gbps() < Rate { width: best.width.min(Width::X4), ..best }.data_gbps() => {
            Standing::Below(best)
        }
        Some(_) => Standing::Best,
        None if rate.width >= Width::X4 && ends.iter().any(is_top_speed) => Standing::Best,
        None => Standing::Unknown,
    }
}

pub(super) fn find(found: &mut Findings, health: &Health) {
    let (topology, is_host) = (found.topology, Hosts::mark(found.topology));
    // An aggregation node is inside its switch.
    let has_cable =
        |end: &End| is_host[end.node.index()] || topology.is_switch(end.node) || topology.is_router(end.node);
    for (end, link) in topology.cables() {
        let (ends, rate) = ([end, link.peer], link.rate);
        let Standing::Below(best) = standing(topology, health, ends, rate) else { continue };
        if !ends.iter().all(has_cable) {
            continue;
        }
        let enabled = health.best_rate(topology, ends, |port| port.enabled);
        let is_set_so = enabled.is_some_and(|enabled| enabled.data_gbps() <= rate.data_gbps());
        let message = format!(
            "the link from {} runs at {rate}, and both ends support {best}{}",
            found.cable(end, link.peer),
            if is_set_so { ", which is not enabled" } else { "" }
        );
        let kind = if rate.width < best.width.min(Width::X4) { Kind::NarrowLink } else { Kind::SlowLink };
        found.add(
            Severity::Warning,
            kind,
            (1000.0 * best.data_gbps() / rate.data_gbps()) as u64,
            &ends,
            message,
        );
        if is_set_so {
            found.advise("enable the higher rate on both ports");
        }
    }
}
