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

use softib_topo::{Hosts, Names, NodeId, Tiers, Topology};
use softib_wire::Rate;

use crate::{Counts, count};
use canvas::Canvas;

struct Fabric<'a> {
    topology: &'a Topology,
    names: Names<'a>,
    tiers: Tiers,
    /// By node: what to call an adapter that is a host's.
    devices: Vec<Option<String>>,
}

/// The cables between two boxes, by rate.
#[derive(Clone, Default)]
struct Bundle(BTreeMap<Rate, usize>);

pub(super) fn write(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    let mut devices = vec![None; topology.nodes().len()];
    for host in Hosts::of(topology).iter() {
        for device in &host.devices {
            let suffix = if host.devices.len() > 1 { format!(" {}", device.name) } else { String::new() };
            devices[device.node.index()] = Some(host.name.clone() + &suffix);
        }
    }
    let fabric = Fabric { topology, names: Names::of(topology), tiers: Tiers::of(topology), devices };
    let mut canvas = Canvas::new(topology.cables().map(|(_, link)| link.rate));
    match !fabric.tiers.is_tree() && topology.switches().all(|switch| fabric.tiers.level(switch) == 0) {
        true => ring::draw(&fabric, &mut canvas),
        false => rows::draw(&fabric, &mut canvas),
    }
    let Counts { switches, adapters, hosts, links, .. } = Counts::of(topology);
    let title =
        [count(hosts, "host"), count(adapters, "adapter"), count(switches, "switch"), count(links, "link")];
    canvas.finish(&title.join(", "), out)
}

impl Fabric<'_> {
    /// The cables between boxes, where `box_of` places each node. The lower box comes first.
    fn bundles(&self, box_of: impl Fn(NodeId) -> Option<usize>) -> BTreeMap<(usize, usize), Bundle> {
        let mut bundles = BTreeMap::<_, Bundle>::new();
        for (end, link) in self.topology.cables() {
            if let Some((a, b)) = box_of(end.node).zip(box_of(link.peer.node)).filter(|(a, b)| a != b) {
                bundles.entry((a.min(b), a.max(b))).or_default().add(link.rate);
            }
        }
        bundles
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
    fn add(&mut self, rate: Rate) {
        *self.0.entry(rate).or_default() += 1;
    }

    fn cables(&self) -> usize {
        self.0.values().sum()
    }

    fn slowest(&self) -> Option<Rate> {
        self.0.keys().copied().min_by_key(|rate| rate.nominal_mbps())
    }

    fn describe(&self, from: &str, to: &str) -> String {
        let rates: Vec<_> =
            self.0.iter().map(|(rate, &cables)| format!("{} at {rate}", count(cables, "cable"))).collect();
        format!("{from} to {to}\n{}", rates.join(", "))
    }
}
