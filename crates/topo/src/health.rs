//! What a scan says of a fabric besides its cabling: counters, optics, firmware and managers.
//!
//! Nodes are known by their GUIDs, so a reading still applies when nodes are taken out, and two can be compared.

use std::collections::BTreeMap;
use std::fmt;

use softib_wire::{Guid, PortCounter, Rate, Speed, Width};

use crate::{End, NodeId, Topology};

/// All that was measured. Whatever the file does not have is `None` or empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// When ibdiagnet ran, as it wrote it.
    pub date: Option<String>,
    /// Whether the file says which links are Active.
    pub has_link_states: bool,
    pub nodes: BTreeMap<Guid, NodeHealth>,
    /// By node GUID and port number.
    pub ports: BTreeMap<(Guid, u8), PortHealth>,
    pub managers: Option<Vec<Manager>>,
    /// The checks of its own in which ibdiagnet found errors, once for each place.
    pub failed_checks: Vec<FailedCheck>,
    /// The ending and the date of each file that was left in the folder by another run.
    pub other_runs: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeHealth {
    pub firmware: Option<Firmware>,
    /// The PSID, which names the board and its firmware's settings.
    pub board: Option<String>,
    /// The chip's temperature.
    pub celsius: Option<i16>,
    pub uptime_seconds: Option<u64>,
}

/// A version's three numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Firmware(pub [u16; 3]);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PortHealth {
    /// What the case or the host calls the port, such as `1/17/2` or `B184D0F0/0/0/1`.
    pub label: Option<String>,
    pub counters: Option<Counts>,
    /// How far the counters rose while ibdiagnet ran.
    pub rise: Counts,
    pub supported: Option<RateSet>,
    pub enabled: Option<RateSet>,
    pub bit_errors: Option<BitErrorRates>,
    pub module: Option<Box<Module>>,
}

/// The counters that are not 0, in the order of [`PortCounter`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts(Vec<(PortCounter, u64)>);

/// Widths, and speeds at which each of them can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateSet {
    /// PortInfo's mask.
    pub(crate) widths: u8,
    /// A bit for each [`Speed`].
    pub(crate) speeds: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BitErrorRates {
    /// Before forward error correction.
    pub raw: Option<f64>,
    /// After it.
    pub effective: Option<f64>,
    /// After the link has also sent again what it could not correct.
    pub symbol: Option<f64>,
}

/// A transceiver, or the plug at one end of a cable.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Module {
    pub vendor: Option<String>,
    pub part: Option<String>,
    pub serial: Option<String>,
    pub celsius: Option<f64>,
    /// The lowest of the module's own upper thresholds.
    pub celsius_limit: Option<f64>,
    /// The light on each lane that has any.
    pub received_dbm: Vec<f64>,
    pub least_dbm: Option<f64>,
    /// What the module has latched an alarm for, at some time since it was last read.
    pub alarms: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manager {
    pub node: Guid,
    pub port: u8,
    pub is_master: bool,
    pub priority: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailedCheck {
    /// In lower case, such as `links check`.
    pub name: String,
    /// The node's GUID and the port, which is 0 for the whole node.
    pub place: Option<(Guid, u8)>,
    pub errors: usize,
    /// ibdiagnet's text for the first error.
    pub first: String,
}

/// A PCI bus, device and function. Labels leave out the domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress([u8; 3]);

impl Health {
    pub fn node(&self, topology: &Topology, id: NodeId) -> Option<&NodeHealth> {
        self.nodes.get(&topology.node(id).guid)
    }

    pub fn port(&self, topology: &Topology, end: End) -> Option<&PortHealth> {
        self.ports.get(&(topology.node(end.node).guid, end.port))
    }

    /// Whether both runs have a time in the same zone, and this one's is the later.
    pub fn is_after(&self, other: &Self) -> bool {
        const TIME: usize = "2025-03-31 23:43:18".len();
        let [own, other] = [self, other].map(|run| run.date.as_ref()?.split_at_checked(TIME));
        own.zip(other)
            .is_some_and(|(own, other)| own.1 == other.1 && own.0.get(4..5) == Some("-") && own.0 > other.0)
    }

    pub fn has_counters(&self) -> bool {
        self.ports.values().any(|port| port.counters.is_some())
    }

    pub fn counters(&self, topology: &Topology, end: End) -> Option<&Counts> {
        self.port(topology, end)?.counters.as_ref()
    }

    pub fn module(&self, topology: &Topology, end: End) -> Option<&Module> {
        self.port(topology, end)?.module.as_deref()
    }

    /// The best rate that both ends of a cable have in one of their sets.
    pub fn best_rate(
        &self,
        topology: &Topology,
        ends: [End; 2],
        set: fn(&PortHealth) -> Option<RateSet>,
    ) -> Option<Rate> {
        let [near, far] = ends.map(|end| set(self.port(topology, end)?));
        near?.best_with(far?)
    }

    /// Where an adapter is in its host.
    pub fn pci_address(&self, topology: &Topology, adapter: NodeId) -> Option<PciAddress> {
        let guid = topology.node(adapter).guid;
        let mut ports = self.ports.range((guid, 0)..=(guid, u8::MAX));
        ports.find_map(|(_, port)| PciAddress::in_label(port.label.as_ref()?))
    }
}

impl Counts {
    pub fn get(&self, counter: PortCounter) -> u64 {
        self.iter().find(|(own, _)| *own == counter).map_or(0, |(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (PortCounter, u64)> + '_ {
        self.0.iter().copied()
    }
}

impl FromIterator<(PortCounter, u64)> for Counts {
    /// Takes the highest of a counter's values. Its narrow form stops early, and some adapters leave the wide one at 0.
    fn from_iter<I: IntoIterator<Item = (PortCounter, u64)>>(values: I) -> Self {
        let mut values = Vec::from_iter(values.into_iter().filter(|&(_, value)| value != 0));
        values.sort_by_key(|&(counter, value)| (counter, std::cmp::Reverse(value)));
        values.dedup_by_key(|&mut (counter, _)| counter);
        Self(values)
    }
}

impl RateSet {
    pub(crate) fn only(rate: Rate) -> Self {
        Self { widths: rate.width.bit(), speeds: 1 << rate.speed as u16 }
    }

    /// The rate to which a link between two such ports should train.
    fn best_with(self, other: Self) -> Option<Rate> {
        let (widths, speeds) = (self.widths & other.widths, self.speeds & other.speeds);
        let width = Width::ALL.into_iter().rfind(|width| widths & width.bit() != 0)?;
        let speed = Speed::ALL.into_iter().rfind(|&speed| speeds >> speed as u16 & 1 != 0)?;
        Some(Rate { width, speed })
    }
}

impl PciAddress {
    /// A label such as `B184D0F0/0/0/1` has the three numbers in decimal.
    fn in_label(label: &str) -> Option<Self> {
        let (bus, rest) = label.split('/').next()?.strip_prefix(['B', 'b'])?.split_once(['D', 'd'])?;
        let (device, function) = rest.split_once(['F', 'f'])?;
        Some(Self([bus.parse().ok()?, device.parse().ok()?, function.parse().ok()?]))
    }
}

impl fmt::Display for PciAddress {
    /// As `lspci` shows it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [bus, device, function] = self.0;
        write!(f, "{bus:02x}:{device:02x}.{function}")
    }
}

impl fmt::Display for Firmware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        // Since Connect-IB, whose versions start at 10, the last number has four digits.
        write!(f, "{major}.{minor}.{patch:0digits$}", digits = if major < 10 { 1 } else { 4 })
    }
}
