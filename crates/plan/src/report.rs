//! All that `check` says of a fabric.

use std::collections::BTreeMap;

use serde::Serialize;
use softib_route::{Engine, Router};
use softib_topo::health::Health;
use softib_topo::{Hosts, LinkFault, NodeKind, Subnets, Topology};

use crate::findings::{self, AcceptError, Accepted, Finding, Findings, Kind, Severity};
use crate::{Comparison, Routed, Routes, Suspect, count, suspects};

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
    /// What the fabric's file does not tell, such as `error counters`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_examined: Vec<String>,
    /// The cables to look at, once [`list_cables`](Self::list_cables) has found them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cables: Vec<Suspect>,
}

/// What was measured on a real fabric.
#[derive(Clone, Copy)]
pub struct Measured<'a> {
    pub health: &'a Health,
    /// An earlier run on the same fabric.
    pub earlier: Option<&'a Health>,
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
        Self::of_scan(as_read, faults, None, routed, router)
    }

    /// Also judges what was `measured`, and says what was not. With `None`, the fabric exists only on paper.
    pub fn of_scan(
        as_read: &Topology,
        faults: &[LinkFault],
        measured: Option<Measured>,
        routed: &Routed,
        router: Router,
    ) -> Self {
        let mut found = Findings::about(as_read);
        findings::in_cabling(&mut found, faults, measured.map_or(&Health::default(), |it| it.health));
        let mut not_examined = Vec::new();
        if let Some(Measured { health, earlier }) = measured {
            // Beside itself, a run would seem to show that all its errors have stopped.
            let earlier = earlier.filter(|&earlier| earlier != health && !earlier.is_after(health));
            findings::in_health(&mut found, health, earlier);
            earlier.into_iter().for_each(|earlier| findings::between_runs(&mut found, health, earlier));
            not_examined = findings::not_examined(as_read, health);
            not_examined.extend((!routed.is_given()).then(|| "forwarding tables".to_owned()));
        }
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
            not_examined,
            cables: Vec::new(),
        }
    }

    /// For a plan, which has no cables inside its directors: drops the findings that would need them.
    pub fn skip_directors(&mut self) {
        use Kind::*;
        let needs_them =
            [Unreachable, Miscabled, MissingLeaf, UnevenUplinks, SinglePointOfFailure, HostOnSpine];
        self.findings.retain(|finding| !needs_them.contains(&finding.kind));
        self.not_examined
            .insert(0, "reachability and uplinks (the plan has no directors' inner cables)".to_owned());
    }

    pub fn with_comparison(mut self, comparison: Comparison) -> Self {
        self.findings.extend(comparison.findings.iter().cloned());
        findings::rank(&mut self.findings);
        Self { comparison: Some(comparison), ..self }
    }

    /// Marks the findings that are known, and puts them last. Returns the lines of the file that matched none.
    pub fn accept(&mut self, topology: &Topology, known: &Accepted) -> Result<Vec<usize>, AcceptError> {
        known.mark(topology, &mut self.findings).inspect(|_| findings::rank(&mut self.findings))
    }

    /// Lists the cables that the findings so far blame.
    pub fn list_cables(&mut self, topology: &Topology, health: &Health) {
        self.cables = suspects::list(topology, health, &self.findings);
    }

    /// Whether any finding is an error or a warning, and has not been accepted.
    pub fn has_fault(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity != Severity::Note && !finding.accepted)
    }
}
