//! All that `check` says of a fabric.

use std::collections::BTreeMap;

use serde::Serialize;
use softib_route::{Engine, Router};
use softib_topo::{Hosts, LinkFault, NodeKind, Subnets, Topology};

use crate::findings::{self, Finding, Findings, Severity};
use crate::{Comparison, Routed, Routes, count};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Counts {
    pub switches: usize,
    pub adapters: usize,
    #[serde(skip_serializing_if = "is_zero")]
    pub routers: usize,
    /// The subnets that routers join.
    #[serde(skip_serializing_if = "is_zero")]
    pub subnets: usize,
    pub hosts: usize,
    pub links: usize,
    /// The links at each rate.
    pub rates: BTreeMap<String, usize>,
}

/// A fabric's size, findings and route figures.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub counts: Counts,
    /// A tree's worst ratio of hosts' rates to those of the cables above them.
    pub oversubscription: Option<f64>,
    /// The most serious first, with those of one kind together.
    pub findings: Vec<Finding>,
    pub routes: Routes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
}

impl Counts {
    pub fn of(topology: &Topology) -> Self {
        let mut rates = BTreeMap::new();
        topology.cables().for_each(|(_, link)| *rates.entry(link.rate).or_insert(0) += 1);
        Self {
            switches: topology.count(NodeKind::Switch),
            adapters: topology.adapter_count(),
            routers: topology.routers().len(),
            subnets: topology.routers().next().map_or(0, |_| Subnets::of(topology).routed_count()),
            hosts: Hosts::of(topology).len(),
            links: topology.link_count(),
            rates: rates.into_iter().map(|(rate, links)| (rate.to_string(), links)).collect(),
        }
    }

    /// As in `16 hosts, 16 adapters, 6 switches, 32 links`.
    pub fn summary(&self) -> String {
        let usual = [(self.hosts, "host"), (self.adapters, "adapter"), (self.switches, "switch")];
        let routed = [(self.routers, "router"), (self.subnets, "subnet")].into_iter().filter(|it| it.0 != 0);
        let all = usual.into_iter().chain(routed).chain([(self.links, "link")]);
        all.map(|(number, noun)| count(number, noun)).collect::<Vec<_>>().join(", ")
    }
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

impl Report {
    /// `as_read` is the fabric with the LIDs that it came with. Tables from a file are compared with those that softib
    /// would make.
    pub fn new(as_read: &Topology, faults: &[LinkFault], routed: &Routed, router: Router) -> Self {
        let mut found = Findings::about(as_read);
        findings::in_cabling(&mut found, faults);
        let router = Router { engine: Engine::Auto, ..router };
        let own = routed.is_given().then(|| router.route(&routed.topology).ok()).flatten();
        findings::in_routes(&mut found, routed, own.as_ref());
        findings::worth_disabling(&mut found, routed, router);
        Self {
            counts: Counts::of(as_read),
            oversubscription: crate::oversubscription::of(as_read),
            findings: found.ranked(),
            routes: routed.routes.clone(),
            comparison: None,
        }
    }

    pub fn with_comparison(mut self, comparison: Comparison) -> Self {
        self.findings.extend(comparison.findings.iter().cloned());
        findings::rank(&mut self.findings);
        Self { comparison: Some(comparison), ..self }
    }

    /// Whether any finding is an error or a warning.
    pub fn has_fault(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity != Severity::Note)
    }
}
