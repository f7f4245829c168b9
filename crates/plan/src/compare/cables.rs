//! The nodes and cables in which two fabrics differ.

use std::collections::HashSet;

use softib_topo::{End, Link, Topology};

use super::matching::Matching;
use crate::findings::{self, Finding, Findings, Kind, Severity, whole};
use crate::words::count;

pub(super) fn differences(old: &Topology, new: &Topology, matching: &Matching) -> Vec<Finding> {
    let (mut was, mut is) = (Findings::about(old), Findings::about(new));
    nodes(&mut was, &mut is, matching);

    let link_at = |end: End| -> Option<Link> { new.node(end.node).ports.get(usize::from(end.port))?.link };
    // The lower ends of the new cables that have been accounted for.
    let mut known = HashSet::new();
    let mut changed = Vec::new();
    for (a, link) in old.cables() {
        let Some((near, far)) = matching.after(a.node).zip(matching.after(link.peer.node)) else { continue };
        let ends = [End { node: near, ..a }, End { node: far, ..link.peer }];
        match link_at(ends[0]).filter(|now| now.peer == ends[1]) {
            None => changed.push(([a, link.peer], ends)),
            Some(now) => {
                known.insert(ends[0].min(ends[1]));
                if now.rate != link.rate {
                    let severity = if now.rate.data_gbps() < link.rate.data_gbps() {
                        Severity::Warning
                    } else {
                        Severity::Note
                    };
                    let message = format!(
                        "the link from {} runs at {}, not {}",
                        is.cable(ends[0], ends[1]),
                        now.rate,
                        link.rate
                    );
                    is.add(severity, Kind::ChangedRate, 0, &ends, message);
                }
            }
        }
    }

    for (old_ends, ends) in changed {
        // Report a move from the adapter's end if there is one: that end stays put, and tells the reader most.
        let order = if new.is_switch(ends[0].node) && !new.is_switch(ends[1].node) { [1, 0] } else { [0, 1] };
        let moved = order.into_iter().find_map(|index| {
            let now = link_at(ends[index])?.peer;
            known.insert(ends[index].min(now)).then_some((ends[index], now, ends[1 - index]))
        });
        match moved {
            Some((end, now, expected)) => {
                let severity = if now.node == expected.node { Severity::Note } else { Severity::Warning };
                let message = format!(
                    "{} leads to {}, not to {}",
                    is.names.port(end),
                    is.names.port(now),
                    is.names.port(expected)
                );
                is.add(severity, Kind::MovedCable, 0, &[end, now], message);
            }
            None => {
                let message = format!("there is no cable from {}", is.cable(ends[0], ends[1]));
                was.add(Severity::Warning, Kind::MissingCable, 0, &old_ends, message);
            }
        }
    }

    for (end, link) in new.cables().filter(|(end, _)| !known.contains(end)) {
        if [end, link.peer].iter().all(|end| matching.before(end.node).is_some()) {
            let message = format!("there is a further cable from {}", is.cable(end, link.peer));
            is.add(Severity::Warning, Kind::ExtraCable, 0, &[end, link.peer], message);
        }
    }
    let mut all = [was.ranked(), is.ranked()].concat();
    findings::rank(&mut all);
    all
}

/// Reports missing, new and replaced nodes. The cables of a missing or new node are not reported separately.
fn nodes(was: &mut Findings, is: &mut Findings, matching: &Matching) {
    let (old, new) = (was.topology, is.topology);
    let only_here = |found: &mut Findings, id, kind, what: &str| {
        let links: Vec<_> = found.topology.node(id).links().collect();
        let cables = match links[..] {
            [(_, link)] => format!("a cable to {}", found.names.port(link.peer)),
            _ => count(links.len(), "cable"),
        };
        let message = format!("{} is {what}, with {cables}", found.names.node(id));
        found.add(Severity::Warning, kind, links.len() as u64, &[whole(id)], message);
    };
    old.nodes()
        .filter(|&(id, _)| matching.after(id).is_none())
        .for_each(|(id, _)| only_here(was, id, Kind::MissingNode, "missing"));
    new.nodes()
        .filter(|&(id, _)| matching.before(id).is_none())
        .for_each(|(id, _)| only_here(is, id, Kind::ExtraNode, "new"));

    // Some forms give only port GUIDs, and a plan's GUIDs are all different from the cluster's.
    let pairs = || new.nodes().filter_map(|(id, node)| Some((id, node, old.node(matching.before(id)?))));
    let is_same = |a: &softib_topo::Node, b: &softib_topo::Node| {
        a.guid == b.guid || a.ports.iter().zip(&b.ports).any(|(a, b)| a.link.is_some() && a.guid == b.guid)
    };
    let replaced: Vec<_> = pairs().filter(|(_, now, before)| !is_same(now, before)).collect();
    if 2 * replaced.len() < pairs().count() {
        for (id, now, before) in replaced {
            let message = format!("{} has the GUID {}, not {}", is.names.node(id), now.guid, before.guid);
            is.add(Severity::Note, Kind::ReplacedNode, 0, &[whole(id)], message);
        }
    }
}
