//! Cables between switches that hold hosts back: a whole tier of slow ones, or a few that are better out of use.

use std::collections::BTreeMap;

use softib_route::{Engine, Router, Tables, all_to_all, spare_slow_cables};
use softib_topo::{End, Hosts, Tiers, Topology};
use softib_wire::Rate;

use super::{Findings, Kind, Severity};
use crate::words::{count, list};
use crate::{Routed, tier_name};

/// Uplinks of the generation before the hosts' are a common design. Those that are this many times slower are not.
const FAR_SLOWER: f64 = 3.0;
/// What disabling ports must multiply the rate of an all-to-all by.
const WORTH_DISABLING: f64 = 1.1;

/// Reports each tier whose median cable is far slower than the median host's. Such cables are like their peers, so
/// they are not found one by one.
pub(super) fn slow_uplinks(found: &mut Findings, tiers: &Tiers) {
    let (topology, is_host) = (found.topology, Hosts::mark(found.topology));
    let (mut hosts, mut by_tier) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (end, link) in topology.cables() {
        let nodes = [end.node, link.peer.node];
        if nodes.iter().any(|node| is_host[node.index()]) {
            hosts.push((link.rate, end));
        } else if nodes.iter().all(|&node| topology.is_switch(node)) && nodes[0] != nodes[1] {
            let [a, b] = nodes.map(|node| tiers.level(node));
            let tier = (tiers.is_tree() && a != b).then(|| a.min(b));
            by_tier.entry(tier).or_default().push((link.rate, if a <= b { end } else { link.peer }));
        }
    }
    let Some((host_rate, _)) = median(&mut hosts) else { return };
    let has_tiers = by_tier.keys().any(Option::is_some);
    for (tier, mut cables) in by_tier.into_iter().filter(|(tier, _)| tier.is_some() == has_tiers) {
        let Some((rate, end)) = median(&mut cables) else { continue };
        let times = host_rate.data_gbps() / rate.data_gbps();
        if times > FAR_SLOWER {
            let which = tier.map_or("cables between switches".to_owned(), |level| {
                format!("uplinks of the {}", tier_name(level as usize))
            });
            let message = format!(
                "{} of the {} {which} run at {rate}, {times:.0} times slower than the hosts' links at {host_rate}; \
                 check the speeds and widths that are enabled on {}, which is one of them",
                cables.iter().filter(|cable| cable.0 == rate).count(),
                cables.len(),
                found.names.port(end)
            );
            let are_enough = crate::oversubscription::of(topology).is_some_and(|ratio| ratio <= 1.05);
            let severity = if are_enough { Severity::Note } else { Severity::Warning };
            found.add(severity, Kind::SlowUplinks, times as u64, &[end], message);
        }
    }
}

fn median(cables: &mut [(Rate, End)]) -> Option<(Rate, End)> {
    cables.sort_by(|a, b| a.0.data_gbps().total_cmp(&b.0.data_gbps()));
    let (rate, _) = *cables.get(cables.len() / 2)?;
    cables.iter().copied().find(|cable| cable.0 == rate)
}

/// Says so if an all-to-all would be faster with some slow cables out of use. softib's own routes avoid them as far as
/// that helps, so unless tables are given, it judges routes that take no account of rates, as OpenSM's do.
pub(crate) fn worth_disabling(found: &mut Findings, routed: &Routed, router: Router) {
    let (topology, sets) = (&routed.topology, spare_slow_cables(&routed.topology));
    if sets.is_empty() || routed.survey.unreachable_pairs > 0 {
        return;
    }
    let gbps = |topology: &Topology, tables: &Tables| all_to_all(topology, tables).map(|it| it.gbps);
    let blindly = |topology: &Topology| {
        gbps(topology, &Router { engine: Engine::Auto, ..router }.route(&at_one_rate(topology)).ok()?)
    };
    let Some(now) = (if routed.is_given() { gbps(topology, &routed.tables) } else { blindly(topology) })
    else {
        return;
    };
    // Given tables may be poor for other reasons, which disabling a port would not mend.
    let mut needed = if routed.is_given() { blindly(topology).map_or(now, |it| it.max(now)) } else { now };
    let mut best = None;
    for cables in sets.iter().rev() {
        let mut rest = topology.clone();
        cables.iter().for_each(|&end| _ = rest.disconnect(end));
        if let Some(then) = blindly(&rest).filter(|&then| then > needed * WORTH_DISABLING) {
            (needed, best) = (then, Some(cables));
        }
    }
    let Some(cables) = best else { return };

    let tiers = Tiers::of(topology);
    let lower_first = |&end: &End| {
        let far = topology.port(end).link?.peer;
        Some(if tiers.level(far.node) < tiers.level(end.node) { [far, end] } else { [end, far] })
    };
    let cables: Vec<_> = cables.iter().filter_map(lower_first).collect();
    let ports = list(cables.iter().map(|ends| found.names.port(ends[0])));
    let (severity, routes) = match routed.is_given() {
        true => (Severity::Warning, "with these tables"),
        false => (Severity::Note, "under a manager that ignores rates, as OpenSM does"),
    };
    let message = format!(
        "disable {ports}: {routes}, an all-to-all gets {now:.1} Gb/s a port, and would get {needed:.1} without {}",
        if cables.len() == 1 {
            "that slow cable".to_owned()
        } else {
            format!("those {}", count(cables.len(), "slow cable"))
        }
    );
    found.add(severity, Kind::WorthDisabling, 0, cables.as_flattened(), message);
}

fn at_one_rate(topology: &Topology) -> Topology {
    let (mut copy, mut first) = (topology.clone(), None);
    topology.cables().for_each(|(end, link)| copy.set_rate(end, *first.get_or_insert(link.rate)));
    copy
}
