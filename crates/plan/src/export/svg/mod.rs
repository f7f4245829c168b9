//! A picture of a fabric. Trees are drawn by tier, and a fabric whose switches all have hosts as a ring.
//!
//! Cables between two boxes are one line, coloured by the slowest of them. Every box and line has a
//! tooltip, and the file has no script and refers to nothing outside it.

mod canvas;
mod groups;
mod ring;
mod rows;

use std::collections::BTreeMap;
use std::io::{self, Write};

use softib_topo::{End, Hosts, Names, NodeId, Tiers, Topology};
use softib_wire::Rate;

use crate::{Counts, count};
use canvas::Canvas;
pub use canvas::{COLOURS, escaped};

struct Fabric<'a> {
    topology: &'a Topology,
    names: Names<'a>,
    tiers: Tiers,
    /// By node: what to call an adapter that is a host's.
    devices: Vec<Option<String>>,
    load: Option<Load<'a>>,
}

/// The share of the time for which a port sends.
type Load<'a> = &'a dyn Fn(End) -> f64;

/// The cables between two boxes.
#[derive(Clone, Default)]
struct Bundle {
    rates: BTreeMap<Rate, usize>,
    /// The highest load of any port in the bundle, if loads are drawn.
    load: Option<f64>,
}

pub(super) fn write(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(draw(topology, None).as_bytes())
}

/// The fabric's picture as SVG, with each line coloured by the load of its busiest port.
pub fn heat_map(topology: &Topology, load: Load) -> String {
    draw(topology, Some(load))
}

fn draw(topology: &Topology, load: Option<Load>) -> String {
    let mut devices = vec![None; topology.nodes().len()];
    for host in Hosts::of(topology).iter() {
        for device in &host.devices {
            let suffix = if host.devices.len() > 1 { format!(" {}", device.name) } else { String::new() };
            devices[device.node.index()] = Some(host.name.clone() + &suffix);
        }
    }
    let fabric = Fabric { topology, names: Names::of(topology), tiers: Tiers::of(topology), devices, load };
    let mut canvas = Canvas::new(topology.cables().map(|(_, link)| link.rate));
    match !fabric.tiers.is_tree() && topology.switches().all(|switch| fabric.tiers.level(switch) == 0) {
        true => ring::draw(&fabric, &mut canvas),
        false => rows::draw(&fabric, &mut canvas),
    }
    canvas.finish(&Counts::of(topology).summary(), load.is_some())
}

impl Fabric<'_> {
    /// The cables between boxes, where `box_of` places each node. The lower box comes first.
    fn bundles(&self, box_of: impl Fn(NodeId) -> Option<usize>) -> BTreeMap<(usize, usize), Bundle> {
        let mut bundles = BTreeMap::<_, Bundle>::new();
        for (end, link) in self.topology.cables() {
            if let Some((a, b)) = box_of(end.node).zip(box_of(link.peer.node)).filter(|(a, b)| a != b) {
                self.add_cable(end, bundles.entry((a.min(b), a.max(b))).or_default());
            }
        }
        bundles
    }

    fn add_cable(&self, end: End, bundle: &mut Bundle) {
        let Some(link) = self.topology.port(end).link else { return };
        *bundle.rates.entry(link.rate).or_default() += 1;
        bundle.load = self.load.map(|load| load(end).max(load(link.peer)).max(bundle.load.unwrap_or(0.0)));
    }

    fn tooltip(&self, id: NodeId) -> String {
        let node = self.topology.node(id);
        format!(
            "{}\n{}, {} of {} ports cabled",
            self.names.node(id),
            node.guid,
            node.links().count(),
            node.port_count()
        )
    }
}

impl Bundle {
    fn cables(&self) -> usize {
        self.rates.values().sum()
    }

    fn slowest(&self) -> Option<Rate> {
        self.rates.keys().copied().min_by_key(|rate| rate.nominal_mbps())
    }

    fn describe(&self, from: &str, to: &str) -> String {
        let rates: Vec<_> = self
            .rates
            .iter()
            .map(|(rate, &cables)| format!("{} at {rate}", count(cables, "cable")))
            .collect();
        let load = self
            .load
            .map(|load| format!("\nthe busiest sends {:.0}% of the time", 100.0 * load))
            .unwrap_or_default();
        format!("{from} to {to}\n{}{load}", rates.join(", "))
    }
}
