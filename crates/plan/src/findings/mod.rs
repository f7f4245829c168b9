//! Faults in a fabric's cabling and routes. There is no plan to go by, so most are found as the odd
//! one out among peers.

mod accepted;
mod advice;
mod cabling;
mod capacity;
mod duplicates;
mod health;
mod leaves;
mod lids;
mod rails;
mod rates;
mod routers;
mod routes;
mod uplinks;
mod weak_points;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::Hash;

use serde::{Deserialize, Serialize, Serializer};
use softib_topo::health::Health;
use softib_topo::{End, LinkFault, Names, NodeId, Tiers, Topology};

pub use accepted::{AcceptError, Accepted};
pub(crate) use capacity::worth_disabling;
pub(crate) use health::{changes as between_runs, find as in_health, gaps as not_examined};
pub(crate) use routes::find as in_routes;

/// How serious a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Some traffic cannot flow, or may deadlock.
    Error,
    /// The fabric works, but not as it was meant to.
    Warning,
    /// Worth knowing, and perhaps by design.
    Note,
}

/// What a finding is about. Within one severity, findings are listed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    DuplicateGuid,
    DuplicateLid,
    NoLid,
    SubnetManager,
    LostPairs,
    Unreachable,
    CreditLoop,
    MissingLeaf,
    PortErrors,
    BitErrors,
    MissingNode,
    MissingCable,
    MovedCable,
    ExtraCable,
    ExtraNode,
    ChangedRate,
    ReplacedNode,
    PortOrder,
    Miscabled,
    InactiveLink,
    NarrowLink,
    SlowLink,
    SlowUplinks,
    WorthDisabling,
    RateMismatch,
    Optics,
    HotChip,
    RailOutOfLine,
    UnevenUplinks,
    SinglePointOfFailure,
    UnevenLoad,
    HostOnSpine,
    IdleRouter,
    IbdiagnetError,
    MixedFirmware,
    ChangedFirmware,
    ReplacedModule,
    Restarted,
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
    pub weight: u64,
    /// What was measured, by name. Higher is worse.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub measures: BTreeMap<String, u64>,
    /// The one thing to do next, unless the message says it or nothing need be done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<&'static str>,
    /// Whether the user knows of it, so that it is no fault.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub accepted: bool,
}

/// A node or port that a finding is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

pub(crate) fn in_cabling(found: &mut Findings, faults: &[LinkFault], health: &Health) {
    let tiers = Tiers::of(found.topology);
    duplicates::find(found);
    lids::find(found);
    rates::find(found, &tiers, faults, health);
    capacity::slow_uplinks(found, &tiers);
    cabling::find(found, &tiers);
    uplinks::find(found, &tiers);
    rails::find(found, health);
    leaves::find(found, &tiers);
    weak_points::find(found, &tiers);
    routers::find(found);
}

pub(crate) fn rank(findings: &mut [Finding]) {
    let key =
        |finding: &Finding| (finding.accepted, finding.severity, finding.kind, u64::MAX - finding.weight);
    findings
        .sort_by(|a, b| key(a).cmp(&key(b)).then_with(|| softib_topo::natural_order(&a.message, &b.message)));
}

impl<'a> Findings<'a> {
    pub fn about(topology: &'a Topology) -> Self {
        Self { topology, names: Names::of(topology), list: Vec::new() }
    }

    /// Port 0 among the `places` stands for the whole node.
    pub fn add(&mut self, severity: Severity, kind: Kind, weight: u64, places: &[End], message: String) {
        let places = places.iter().map(|&end| Location::of(self.topology, end));
        let advice = kind.advice().filter(|_| severity != Severity::Note);
        self.list.push(Finding {
            severity,
            kind,
            message,
            places: places.collect(),
            weight,
            measures: BTreeMap::new(),
            advice,
            accepted: false,
        });
    }

    /// Gives the latest finding other advice than its kind's.
    pub fn advise(&mut self, advice: &'static str) {
        self.list.last_mut().into_iter().for_each(|finding| finding.advice = Some(advice));
    }

    /// Records a figure of the latest finding, which is accepted only while the figure does not rise.
    pub fn measure(&mut self, name: impl ToString, value: u64) {
        if let Some(finding) = self.list.last_mut() {
            finding.measures.insert(name.to_string(), value);
        }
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

impl Location {
    pub(crate) fn of(topology: &Topology, end: End) -> Self {
        let node = topology.node(end.node);
        Self {
            node: node.description.clone(),
            guid: node.guid.to_string(),
            port: Some(end.port).filter(|&it| it > 0),
        }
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
