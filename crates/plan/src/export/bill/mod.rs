//! A bill of materials as CSV: what to buy for a fabric, on a plain floor plan.

mod cabling;
mod floor;
mod media;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use softib_topo::{Hosts, NodeId, Tiers, Topology, count};

use super::as_cell;
use cabling::Front;
use floor::Floor;

/// How the hosts are built and racked. What is `None` is chosen to suit the fabric.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Site {
    pub hosts_per_rack: Option<usize>,
    pub racks_per_row: Option<usize>,
    /// Whether a host's adapters share twin-port cages in pairs, as a DGX H100's do.
    pub has_twin_port_hosts: bool,
}

pub struct Bill {
    quantities: BTreeMap<Item, usize>,
    /// For each rack, its row and what is in it.
    racks: Vec<String>,
    /// What cannot be bought as it stands.
    pub warnings: Vec<String>,
}

/// In the order of the bill.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Switch,
    Router,
    Adapter,
    Link,
    Cage,
    Cable,
    Transceiver,
    Fibre,
    Rack,
}

/// Things of which the bill gives one quantity.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Item {
    part: Part,
    /// Orders switches and links from the hosts upwards.
    tier: u32,
    kind: String,
    rate: String,
    centimetres: Option<u32>,
    detail: String,
}

impl Item {
    fn new(part: Part, kind: impl Into<String>, rate: impl Into<String>) -> Self {
        Self { part, tier: 0, kind: kind.into(), rate: rate.into(), centimetres: None, detail: String::new() }
    }
}

impl Bill {
    pub fn of(topology: &Topology, site: Site) -> Self {
        let folded = topology.folded_planes();
        let (planes, topology) = folded.as_ref().map_or((1, topology), |(planes, whole)| (*planes, whole));
        // Aggregation nodes are inside their switches.
        let is_host = Hosts::mark(topology);
        let topology = &topology
            .without(|id| !is_host[id.index()] && !topology.is_switch(id) && !topology.is_router(id));

        let (hosts, tiers) = (Hosts::of(topology), Tiers::of(topology));
        let fronts: HashMap<_, _> = topology.switches().map(|id| (id, Front::of(topology, id))).collect();
        let floor = Floor::plan(topology, &hosts, &tiers, &fronts, site);
        let mut bill = Self { quantities: BTreeMap::new(), racks: floor.contents(), warnings: Vec::new() };
        bill.add_nodes_and_links(topology, &tiers, &fronts, planes);
        cabling::add(&mut bill, topology, &hosts, &fronts, &floor, site);
        floor.kinds().for_each(|kind| bill.add(Item::new(Part::Rack, kind, "")));
        bill
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(["part", "type", "rate", "length_m", "quantity", "detail"])?;
        for (item, quantity) in &self.quantities {
            let part = format!("{:?}", item.part).to_lowercase();
            let metres = item.centimetres.map_or(String::new(), |it| (f64::from(it) / 100.0).to_string());
            csv.write_record([&part, &item.kind, &item.rate, &metres, &quantity.to_string(), &item.detail])?;
        }
        for (number, contents) in (1..).zip(&self.racks) {
            csv.write_record(["place", &format!("rack{number}"), "", "", "", &as_cell(contents)])?;
        }
        out.write_all(&csv.into_inner().map_err(io::Error::other)?)
    }

    fn add(&mut self, item: Item) {
        *self.quantities.entry(item).or_default() += 1;
    }

    fn add_nodes_and_links(
        &mut self,
        topology: &Topology,
        tiers: &Tiers,
        fronts: &HashMap<NodeId, Front>,
        planes: usize,
    ) {
        let has_tiers = tiers.is_tree() && topology.switches().any(|id| tiers.level(id) > 0);
        let role = |id| match id {
            _ if topology.is_router(id) => (0, "router"),
            _ if !topology.is_switch(id) => (0, "host"),
            _ if !has_tiers => (1, "switch"),
            _ => [(1, "leaf"), (2, "spine"), (3, "core")][tiers.level(id).min(2) as usize],
        };
        for (id, node) in topology.nodes() {
            let (tier, name) = role(id);
            let fastest = node.links().map(|(_, link)| link.rate).max_by_key(|rate| rate.nominal_mbps());
            let rate = fastest.map_or(String::new(), |rate| rate.to_string());
            let cabled = format!("{} cabled", count(node.links().count(), "port"));
            self.add(match fronts.get(&id) {
                Some(front) => {
                    let planes = if planes > 1 { format!(", in {planes} planes") } else { String::new() };
                    let detail = format!("{front}{planes}");
                    Item { tier, detail, ..Item::new(Part::Switch, name, front.speed.name()) }
                }
                None if topology.is_router(id) => Item::new(Part::Router, cabled, rate),
                None => Item::new(Part::Adapter, cabled, rate),
            });
        }
        for (end, link) in topology.cables() {
            let (a, b) = (role(end.node), role(link.peer.node));
            let (low, high) = (a.min(b), a.max(b));
            let kind = format!("{} to {}", low.1, high.1);
            self.add(Item { tier: low.0 + high.0, ..Item::new(Part::Link, kind, link.rate.to_string()) });
        }
    }
}
