//! Faults in a fabric's cabling and routes. There is no plan to go by, so most are found as the odd
//! one out among peers.

mod cabling;
mod capacity;
mod duplicates;
mod rails;
mod rates;
mod routers;
mod routes;
mod uplinks;
mod weak_points;

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;

use serde::{Serialize, Serializer};
use softib_topo::{End, LinkFault, Names, NodeId, Tiers, Topology};

pub(crate) use capacity::worth_disabling;
pub(crate) use routes::find as in_routes;

/// How serious a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Some traffic cannot flow, or may deadlock.
    Error,
    /// The fabric works, but not as it was meant to.
    Warning,
    /// Worth knowing, and perhaps by design.
    Note,
}

/// What a finding is about. Within one severity, findings are listed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    DuplicateGuid,
    DuplicateLid,
    LostPairs,
    Unreachable,
    CreditLoop,
    MissingNode,
    MissingCable,
    MovedCable,
    ExtraCable,
    ExtraNode,
    ChangedRate,
    ReplacedNode,
    Miscabled,
    InactiveLink,
    NarrowLink,
    SlowLink,
    SlowUplinks,
    WorthDisabling,
    RateMismatch,
    RailOutOfLine,
    UnevenUplinks,
    SinglePointOfFailure,
    UnevenLoad,
    HostOnSpine,
    IdleRouter,
}

/// One fault or oddity in a fabric.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub kind: Kind,
    /// One line, which is safe to print.
    pub message: String,
    pub places: Vec<Location>,
    /// Within a kind, the findings with the highest weight come first.
    #[serde(skip)]
    pub(crate) weight: u64,
}

/// A node or port that a finding is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Location {
    /// The node's description, unescaped.
    pub node: String,
    pub guid: String,
    /// `None` if the whole node is meant.
    pub port: Option<u8>,
}

/// What has been found in one fabric so far.
pub(crate) struct Findings<'a> {
    pub topology: &'a Topology,
    pub names: Names<'a>,
    list: Vec<Finding>,
}

pub(crate) fn in_cabling(found: &mut Findings, faults: &[LinkFault]) {
    let tiers = Tiers::of(found.topology);
    duplicates::find(found);
    rates::find(found, &tiers, faults);
    capacity::slow_uplinks(found, &tiers);
    cabling::find(found, &tiers);
    uplinks::find(found, &tiers);
    rails::find(found);
    weak_points::find(found, &tiers);
    routers::find(found);
}

pub(crate) fn rank(findings: &mut [Finding]) {
    let key = |finding: &Finding| (finding.severity, finding.kind, u64::MAX - finding.weight);
    findings
        .sort_by(|a, b| key(a).cmp(&key(b)).then_with(|| softib_topo::natural_order(&a.message, &b.message)));
}

impl<'a> Findings<'a> {
    pub fn about(topology: &'a Topology) -> Self {
        Self { topology, names: Names::of(topology), list: Vec::new() }
    }

    /// Port 0 among the `places` stands for the whole node.
    pub fn add(&mut self, severity: Severity, kind: Kind, weight: u64, places: &[End], message: String) {
        let places = places.iter().map(|end| {
            let node = self.topology.node(end.node);
            Location {
                node: node.description.clone(),
                guid: node.guid.to_string(),
                port: Some(end.port).filter(|&it| it > 0),
            }
        });
        self.list.push(Finding { severity, kind, message, places: places.collect(), weight });
    }

    /// Names a cable, as in `leaf1 port 3 to node3 hca0 port 1`, with a switch first.
    pub fn cable(&self, a: End, b: End) -> String {
        let (a, b) = if self.topology.is_switch(a.node) { (a, b) } else { (b, a) };
        format!("{} to {}", self.names.port(a), self.names.port(b))
    }

    pub fn ranked(mut self) -> Vec<Finding> {
        rank(&mut self.list);
        self.list
    }
}

pub(crate) fn whole(node: NodeId) -> End {
    End { node, port: 0 }
}

/// For each key: its commonest value (the greatest in a tie), how often that occurs, and how often the key does.
fn usual<K: Eq + Hash, V: Clone + Ord + Hash>(items: impl Iterator<Item = (K, V)>) -> HashMap<K, Usual<V>> {
    let mut counts = HashMap::<K, HashMap<V, usize>>::new();
    items.for_each(|(key, value)| *counts.entry(key).or_default().entry(value).or_default() += 1);
    let usual = counts.into_iter().filter_map(|(key, counts)| {
        let of = counts.values().sum();
        let (count, value) = counts.into_iter().map(|(value, count)| (count, value)).max()?;
        Some((key, Usual { value, count, of }))
    });
    usual.collect()
}

struct Usual<V> {
    value: V,
    count: usize,
    of: usize,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["error", "warning", "note"][*self as usize])
    }
}

impl fmt::Display for Kind {
    /// The variant's name in snake case.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = format!("{self:?}")
            .chars()
            .flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase()))
            .collect::<String>();
        f.pad(&words[1..])
    }
}

impl Serialize for Severity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
