//! Faults in forwarding tables: lost routes, credit loops, and load that is badly shared.

use std::collections::BTreeMap;

use softib_route::{LostRoute, Tables, effective_bisection};
use softib_topo::{Subnets, Tiers};
use softib_wire::smp::LinearForwardingBlock;

use super::{Findings, Kind, Severity, whole};
use crate::Routed;
use crate::words::{count, grouped};

/// Given tables are a fault if their bandwidth is below this share of what softib's own would give.
const FAIR_SHARE: f64 = 0.9;

/// A weight above any number of ports, so that the total comes before its causes.
const ABOVE_ISLANDS: u64 = 1 << 32;

pub(crate) fn find(found: &mut Findings, routed: &Routed, own: Option<&Tables>) {
    let survey = &routed.survey;
    if survey.unreachable_pairs > 0 {
        let message = format!(
            "{} of the {} between adapters' ports do not arrive",
            grouped(survey.unreachable_pairs),
            count(survey.pairs, "route")
        );
        found.add(Severity::Error, Kind::Unreachable, ABOVE_ISLANDS + survey.unreachable_pairs, &[], message);
        islands(found);
        survey.lost_routes.iter().for_each(|route| lost(found, route));
    }

    if let Some(outputs) = &survey.credit_loop {
        let ends: Vec<_> = outputs.iter().map(|place| place.end).collect();
        let ports: Vec<_> = ends.iter().chain(&ends[..1]).map(|&end| found.names.port(end)).collect();
        let cycle = ports.join(" -> ");
        if routed.is_given() && routed.routes.vls == 1 && !Tiers::of(found.topology).is_tree() {
            // OpenSM's engines for such fabrics avoid deadlock by spreading routes over VLs, which no dump shows.
            let message = format!(
                "these tables can deadlock only if the routes share one VL, and the dump does not say how many are \
                 used. On one, each of these outputs can wait for the next: {cycle}"
            );
            found.add(Severity::Warning, Kind::CreditLoop, 0, &ends, message);
            found.advise(
                "see that the manager's engine is one that uses several VLs: dfsssp, lash, nue or torus-2QoS",
            );
        } else {
            let message =
                format!("each of these outputs can wait for the next, so the fabric can deadlock: {cycle}");
            found.add(Severity::Error, Kind::CreditLoop, 0, &ends, message);
        }
    }

    let better = own
        .filter(|_| survey.unreachable_pairs == 0)
        .and_then(|own| effective_bisection(&routed.topology, own));
    if let (Some(given), Some(better), Some((end, routes))) = (routed.routes.ebb, better, survey.busiest())
        && given < FAIR_SHARE * better
    {
        let message = format!(
            "these tables give an effective bisection bandwidth of {given:.3}, and those of `softib route` {better:.3}; {} \
             carries {}, and {} of the {} outputs between switches carry none",
            found.names.port(end),
            count(routes, "route"),
            grouped(routed.routes.unused_links as u64),
            grouped(survey.loads.len() as u64)
        );
        found.add(Severity::Warning, Kind::UnevenLoad, 0, &[end], message);
    }
}

fn lost(found: &mut Findings, route: &LostRoute) {
    let (names, fault) = (&found.names, route.fault.end);
    let link = found.topology.node(fault.node).ports.get(usize::from(fault.port)).and_then(|port| port.link);
    let fate = match link {
        _ if route.circles => format!("circles for ever through {}", names.port(fault)),
        _ if fault.port == LinearForwardingBlock::NO_PORT => {
            format!("ends at {}, which has no entry for it", names.node(fault.node))
        }
        _ if fault.port == 0 => format!("is delivered to {} itself", names.node(fault.node)),
        Some(link) => {
            format!("leaves by {}, and is delivered to {}", names.port(fault), names.port(link.peer))
        }
        None => format!("leaves by {}, which has no cable", names.port(fault)),
    };
    let (from, to) = (names.node(route.from.end.node), names.port(route.to.end));
    let place = if fault.port == LinearForwardingBlock::NO_PORT { whole(fault.node) } else { fault };
    found.add(
        Severity::Error,
        Kind::Unreachable,
        0,
        &[place, route.to.end],
        format!("the route from {from} to {to} (LID {}) {fate}", route.lid),
    );
}

/// Reports each part of the fabric that neither cables nor routers join to the largest.
fn islands(found: &mut Findings) {
    let topology = found.topology;
    let subnets = Subnets::of(topology);
    // Each island's first switch, and the adapters' ports in it.
    let mut islands = BTreeMap::new();
    for switch in topology.switches() {
        let adapters = topology.node(switch).links().filter(|(_, link)| !topology.is_switch(link.peer.node));
        islands.entry(subnets.routed_key(whole(switch))).or_insert((switch, 0)).1 += adapters.count() as u64;
    }
    let mut islands = Vec::from_iter(islands.into_values());
    islands.sort_by_key(|&(switch, ports)| (std::cmp::Reverse(ports), switch));
    for &(switch, ports) in islands.iter().skip(1).filter(|(_, ports)| *ports > 0) {
        let message = format!(
            "no cables join {} to the rest of the fabric, which cuts off {}",
            found.names.node(switch),
            count(ports, "adapter port")
        );
        found.add(Severity::Error, Kind::Unreachable, 1 + ports, &[whole(switch)], message);
    }
    for (id, _) in
        topology.nodes().filter(|&(id, _)| !topology.is_switch(id) && topology.trunks(id).next().is_none())
    {
        let message = format!("{} has no cable to a switch", found.names.node(id));
        found.add(Severity::Error, Kind::Unreachable, 1, &[whole(id)], message);
    }
}
