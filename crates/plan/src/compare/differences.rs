//! The nodes and cables in which two fabrics differ, as findings.

use std::collections::BTreeSet;

use softib_topo::{End, Node, Topology, Unstated, natural_order};

use super::cables::{Cable, Cabling, Planned};
use super::matching::Matching;
use super::scope::Scope;
use crate::findings::{self, Finding, Findings, Kind, Severity, whole};
use crate::words::{count, list};

pub(super) struct Differences {
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
    /// For [`Matching::with_ports`].
    pub ports: Vec<Vec<u8>>,
}

struct Reporter<'a> {
    was: Findings<'a>,
    is: Findings<'a>,
    matching: &'a Matching,
    cabling: &'a Cabling<'a>,
}

impl Differences {
    pub fn of(fabrics @ [old, new]: [&Topology; 2], unstated: [&Unstated; 2], matching: &Matching) -> Self {
        let scopes = Scope::of(fabrics, unstated);
        let cabling = Cabling::of(fabrics, matching, &scopes);
        let mut reporter =
            Reporter { was: Findings::about(old), is: Findings::about(new), matching, cabling: &cabling };
        reporter.nodes(&scopes);
        reporter.replaced_nodes();
        reporter.cables();
        reporter.rates(unstated);
        reporter.port_order();

        let mut findings = [reporter.was.ranked(), reporter.is.ranked()].concat();
        findings::rank(&mut findings);
        Self { findings, warnings: scopes.iter().flat_map(Scope::warnings).collect(), ports: cabling.ports() }
    }
}

impl Reporter<'_> {
    /// Reports missing and new nodes. Their cables are not reported separately.
    fn nodes(&mut self, scopes: &[Scope; 2]) {
        let (old, new, matching) = (self.was.topology, self.is.topology, self.matching);
        for (id, node) in
            old.nodes().filter(|&(id, _)| matching.after(id).is_none() && scopes[0].has_node(id))
        {
            let (weight, cables) =
                cables_of(node, |port, peer| self.expected([peer, End { node: id, port }]));
            let message = format!("{} is missing, with {cables}", self.was.names.node(id));
            self.was.add(Severity::Warning, Kind::MissingNode, weight, &[whole(id)], message);
        }
        for (id, node) in
            new.nodes().filter(|&(id, _)| matching.before(id).is_none() && scopes[1].has_node(id))
        {
            let (weight, cables) = cables_of(node, |_, peer| self.is.names.port(peer));
            let message = format!("{} is new, with {cables}", self.is.names.node(id));
            self.is.add(Severity::Warning, Kind::ExtraNode, weight, &[whole(id)], message);
        }
    }

    /// Some forms give only port GUIDs, and a plan's GUIDs are all different from the cluster's.
    fn replaced_nodes(&mut self) {
        let (old, new, matching) = (self.was.topology, self.is.topology, self.matching);
        let pairs = || new.nodes().filter_map(|(id, node)| Some((id, node, old.node(matching.before(id)?))));
        let is_same = |a: &Node, b: &Node| {
            a.guid == b.guid
                || a.ports.iter().zip(&b.ports).any(|(a, b)| a.link.is_some() && a.guid == b.guid)
        };
        let replaced: Vec<_> = pairs().filter(|(_, now, before)| !is_same(now, before)).collect();
        if 2 * replaced.len() < pairs().count() {
            for (id, now, before) in replaced {
                let message =
                    format!("{} has the GUID {}, not {}", self.is.names.node(id), now.guid, before.guid);
                self.is.add(Severity::Note, Kind::ReplacedNode, 0, &[whole(id)], message);
            }
        }
    }

    fn cables(&mut self) {
        for &(Planned { own_ends, cable: planned }, Cable { ends, .. }, stayed) in &self.cabling.moved {
            let (end, now) = (ends[stayed], ends[1 - stayed]);
            let severity =
                if now.node == planned.ends[1 - stayed].node { Severity::Note } else { Severity::Warning };
            let expected = self.expected([own_ends[1 - stayed], own_ends[stayed]]);
            let mut message = format!(
                "{} leads to {}, not to {expected}",
                self.is.names.port(end),
                self.is.names.port(now)
            );
            if end != planned.ends[stayed] && !self.cabling.is_free([own_ends[stayed], own_ends[1 - stayed]])
            {
                message += &format!(" from port {}", planned.ends[stayed].port);
            }
            self.is.add(severity, Kind::MovedCable, 0, &[end, now], message);
        }
        for &Planned { own_ends: [a, b], .. } in &self.cabling.missing {
            let [a, b] = if self.was.topology.is_switch(a.node) { [a, b] } else { [b, a] };
            let message =
                format!("there is no cable from {} to {}", self.expected([a, b]), self.expected([b, a]));
            self.was.add(Severity::Warning, Kind::MissingCable, 0, &[a, b], message);
        }
        for Cable { ends, .. } in &self.cabling.extra {
            if ends.iter().all(|end| self.matching.before(end.node).is_some()) {
                let message = format!("there is a further cable from {}", self.is.cable(ends[0], ends[1]));
                self.is.add(Severity::Warning, Kind::ExtraCable, 0, ends, message);
            }
        }
    }

    fn rates(&mut self, unstated: [&Unstated; 2]) {
        let moved = self.cabling.moved.iter().map(|&(planned, now, _)| (planned, now));
        for (Planned { own_ends, cable: Cable { rate: was, .. } }, Cable { ends, rate }) in
            self.cabling.kept.iter().copied().chain(moved)
        {
            if rate != was && !unstated[0].allows(own_ends[0], rate) && !unstated[1].allows(ends[0], was) {
                let severity =
                    if rate.data_gbps() < was.data_gbps() { Severity::Warning } else { Severity::Note };
                let message =
                    format!("the link from {} runs at {rate}, not {was}", self.is.cable(ends[0], ends[1]));
                let ends = if self.is.topology.is_switch(ends[0].node) { ends } else { [ends[1], ends[0]] };
                self.is.add(severity, Kind::ChangedRate, 0, &ends, message);
            }
        }
    }

    /// One note for all the cables that join the right nodes by other ports.
    fn port_order(&mut self) {
        let shifted = self.cabling.kept.iter().filter(|(planned, now)| planned.cable.ends != now.ends);
        let ends = shifted.clone().flat_map(|(planned, now)| planned.cable.ends.into_iter().zip(now.ends));
        let switches: BTreeSet<_> =
            ends.filter(|(was, is)| was != is).map(|(_, end)| whole(end.node)).collect();
        let mut switches = Vec::from_iter(switches);
        switches.sort_by(|a, b| natural_order(self.is.names.node(a.node), self.is.names.node(b.node)));
        if !switches.is_empty() {
            let names = list(switches.iter().map(|end| self.is.names.node(end.node)));
            let message = format!(
                "the right nodes are joined by {} on other ports of {names}",
                count(shifted.count(), "cable")
            );
            self.is.add(Severity::Note, Kind::PortOrder, 0, &switches, message);
        }
    }

    /// Names the first end of an earlier cable as the later fabric would, with its port if that counts.
    fn expected(&self, ends @ [end, _]: [End; 2]) -> String {
        match self.matching.after(end.node) {
            Some(node) if self.cabling.is_free(ends) => self.is.names.node(node).to_owned(),
            Some(node) => self.is.names.port(End { node, ..end }),
            None => self.was.names.port(end),
        }
    }
}

/// How many cables a node has, and the same in words.
fn cables_of(node: &Node, name: impl Fn(u8, End) -> String) -> (u64, String) {
    match node.links().collect::<Vec<_>>()[..] {
        [(port, link)] => (1, format!("a cable to {}", name(port, link.peer))),
        ref links => (links.len() as u64, count(links.len(), "cable")),
    }
}
