//! A plain floor plan: which rack each node is in, and how long a cable between two must be.
//!
//! Hosts that share a leaf stand together, with their leaves in their midst. All other switches stand in the middle of
//! the room. Lengths are in centimetres, and heights in rack units.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use softib_topo::{Host, Hosts, Names, NodeId, Tiers, Topology, natural_order};

use super::Site;
use super::cabling::Front;
use crate::export::slurm::host_list;

const RACK_UNITS: f64 = 42.0;
/// The part of a rack that its hosts may fill.
const HOST_UNITS: f64 = 40.0;
/// A rack of switches is left this far from full, for the cables' sake.
const SWITCH_UNITS: f64 = 32.0;
/// Leaves that take more than this have racks of their own.
const LEAF_UNITS_AMONG_HOSTS: f64 = 4.0;
/// Sums of fractions of a unit may come out a little high.
const ROUNDING: f64 = 1e-6;
const UNIT: f64 = 4.445;
const RACK_WIDTH: f64 = 60.0;
const ROW_PITCH: f64 = 240.0;
/// Cables between racks run in a tray at this height.
const TRAY_HEIGHT: f64 = 220.0;
/// For bends, and for the way to the side of the rack and back.
const SLACK: f64 = 50.0;
const LEAST_ROW: usize = 16;

pub(super) struct Floor {
    racks: Vec<Rack>,
    per_row: usize,
    /// Each node's rack, and its height there in centimetres.
    places: HashMap<NodeId, (usize, f64)>,
}

/// From the bottom up.
#[derive(Default)]
struct Rack(Vec<Chassis>);

/// A host, a switch or a router.
struct Chassis {
    name: String,
    nodes: Vec<NodeId>,
    units: f64,
    is_host: bool,
}

/// Hosts and their leaves.
#[derive(Default)]
struct Group {
    hosts: Vec<Chassis>,
    leaves: Vec<Chassis>,
}

impl Floor {
    pub fn plan(
        topology: &Topology,
        hosts: &Hosts,
        tiers: &Tiers,
        fronts: &HashMap<NodeId, Front>,
        site: Site,
    ) -> Self {
        let (group_of_host, group_of_leaf) = groups(topology, hosts);
        let mut groups = BTreeMap::<usize, Group>::new();
        for (host, group) in hosts.iter().zip(group_of_host) {
            let per_rack = site.hosts_per_rack.unwrap_or(usual_per_rack(host));
            let nodes = host.devices.iter().map(|device| device.node).collect();
            let units = HOST_UNITS / per_rack.max(1) as f64;
            let chassis = Chassis { name: host.name.clone(), nodes, units, is_host: true };
            groups.entry(group).or_default().hosts.push(chassis);
        }
        let (names, mut central) = (Names::of(topology), Vec::new());
        let mut switches: Vec<_> = topology.switches().chain(topology.routers()).collect();
        switches.sort_by(|&a, &b| {
            tiers.level(a).cmp(&tiers.level(b)).then_with(|| natural_order(names.node(a), names.node(b)))
        });
        for id in switches {
            // One unit has room for 64 ports, and XDR's 144 take four.
            let ports = fronts.get(&id).map_or(0, |front| front.ports);
            let units = if ports <= 64 { 1.0 } else { ports.div_ceil(36) as f64 };
            let name = names.short(id).trim_end_matches("/U1").to_owned();
            let chassis = Chassis { name, nodes: vec![id], units, is_host: false };
            match group_of_leaf.get(&id) {
                Some(&group) => groups.entry(group).or_default().leaves.push(chassis),
                None => central.push(chassis),
            }
        }
        Self::lay_out(groups.into_values(), Rack::fill(central, SWITCH_UNITS), site)
    }

    fn lay_out(groups: impl Iterator<Item = Group>, central: Vec<Rack>, site: Site) -> Self {
        // `gaps` are the places between racks that do not cut a group in two.
        let (mut racks, mut gaps) = (Vec::<Rack>::new(), vec![0]);
        for group in groups {
            let mut own = group.racks();
            match (racks.last_mut(), &mut own[..]) {
                (Some(last), [only]) if last.has_room(&only.0, RACK_UNITS) => last.0.append(&mut only.0),
                _ => racks.append(&mut own),
            }
            gaps.push(racks.len());
        }
        let total = racks.len() + central.len();
        let square = (total as f64 * ROW_PITCH / RACK_WIDTH).sqrt().ceil() as usize;
        let per_row = site.racks_per_row.unwrap_or(square.max(LEAST_ROW)).max(1);
        let mut floor = Self { racks, per_row, places: HashMap::new() };

        let middle = [
            (per_row.min(total) as f64 - 1.0) * RACK_WIDTH,
            (total.div_ceil(per_row) as f64 - 1.0) * ROW_PITCH,
        ];
        let off_centre =
            |&gap: &usize| across(floor.position(gap + central.len() / 2), middle.map(|it| it / 2.0)) as u64;
        let gap = gaps.into_iter().min_by_key(off_centre).unwrap_or(0);
        floor.racks.splice(gap..gap, central);

        for (index, rack) in floor.racks.iter().enumerate() {
            // Switches alone hang from the top, near the tray.
            let mut below = if rack.has_hosts() { 0.0 } else { RACK_UNITS - units(&rack.0) };
            for chassis in &rack.0 {
                let height = (below + chassis.units / 2.0) * UNIT;
                floor.places.extend(chassis.nodes.iter().map(|&node| (node, (index, height))));
                below += chassis.units;
            }
        }
        floor
    }

    /// The length of cable between two nodes.
    pub fn distance(&self, a: NodeId, b: NodeId) -> u32 {
        let ((rack_a, height_a), (rack_b, height_b)) = (self.places[&a], self.places[&b]);
        let run = match rack_a == rack_b {
            true => (height_a - height_b).abs(),
            false => {
                2.0 * TRAY_HEIGHT - height_a - height_b + across(self.position(rack_a), self.position(rack_b))
            }
        };
        (run + SLACK).ceil() as u32
    }

    /// What each rack is for.
    pub fn kinds(&self) -> impl Iterator<Item = &'static str> {
        self.racks.iter().map(|rack| if rack.has_hosts() { "for hosts" } else { "for switches" })
    }

    /// Each rack's row, and the names in it.
    pub fn contents(&self) -> Vec<String> {
        let describe = |(index, rack): (usize, &Rack)| {
            let mut names: Vec<_> = rack.0.iter().map(|chassis| chassis.name.clone()).collect();
            names.sort_by(|a, b| natural_order(a, b));
            format!("row {}: {}", index / self.per_row + 1, host_list(&names))
        };
        self.racks.iter().enumerate().map(describe).collect()
    }

    /// Rows run to and fro, so that racks with neighbouring numbers are near.
    fn position(&self, rack: usize) -> [f64; 2] {
        let (row, place) = (rack / self.per_row, rack % self.per_row);
        let column = if row % 2 == 0 { place } else { self.per_row - 1 - place };
        [column as f64 * RACK_WIDTH, row as f64 * ROW_PITCH]
    }
}

impl Group {
    fn racks(self) -> Vec<Rack> {
        let Self { mut hosts, leaves } = self;
        // Small hosts go last, into what room the large ones leave.
        hosts.sort_by(|a, b| b.units.total_cmp(&a.units));
        if units(&leaves) <= LEAF_UNITS_AMONG_HOSTS {
            hosts.splice(hosts.len() / 2..hosts.len() / 2, leaves);
            return Rack::fill(hosts, RACK_UNITS);
        }
        let mut racks = Rack::fill(hosts, RACK_UNITS);
        racks.splice(racks.len() / 2..racks.len() / 2, Rack::fill(leaves, SWITCH_UNITS));
        racks
    }
}

impl Rack {
    /// Puts things into racks in order, with up to `most` units in each.
    fn fill(things: Vec<Chassis>, most: f64) -> Vec<Rack> {
        let mut racks = Vec::<Rack>::new();
        for chassis in things {
            match racks.last_mut().filter(|rack| rack.has_room(std::slice::from_ref(&chassis), most)) {
                Some(rack) => rack.0.push(chassis),
                None => racks.push(Rack(vec![chassis])),
            }
        }
        racks
    }

    fn has_room(&self, more: &[Chassis], most: f64) -> bool {
        let all = || self.0.iter().chain(more);
        units(all()) <= most + ROUNDING && units(all().filter(|it| it.is_host)) <= HOST_UNITS + ROUNDING
    }

    fn has_hosts(&self) -> bool {
        self.0.iter().any(|chassis| chassis.is_host)
    }
}

fn units<'a>(things: impl IntoIterator<Item = &'a Chassis>) -> f64 {
    things.into_iter().map(|chassis| chassis.units).sum()
}

fn across(a: [f64; 2], b: [f64; 2]) -> f64 {
    (a[0] - b[0]).abs() + (a[1] - b[1]).abs()
}

/// A host with many adapters has GPUs, and a rack can power few of those.
fn usual_per_rack(host: &Host) -> usize {
    match host.devices.len() {
        1 => 40,
        2 | 3 => 20,
        _ => 4,
    }
}

/// The group of each host, and of each switch that has hosts. A group is known by the position of one of its hosts.
///
/// Hosts with the same first switch belong together, and a switch belongs to those that have most cables to it. Hosts
/// that are left with no switch, such as a manager's on a spare port, join the group of theirs.
fn groups(topology: &Topology, hosts: &Hosts) -> (Vec<usize>, HashMap<NodeId, usize>) {
    let switches = |host: &Host| -> Vec<_> {
        host.devices.iter().flat_map(|it| topology.trunks(it.node)).map(|(_, link)| link.peer.node).collect()
    };
    let (mut by_first, mut cables) = (HashMap::new(), BTreeMap::<NodeId, BTreeMap<usize, usize>>::new());
    for (index, switches) in hosts.iter().map(switches).enumerate() {
        let group = *by_first.entry(switches.first().copied()).or_insert(index);
        switches.into_iter().for_each(|it| *cables.entry(it).or_default().entry(group).or_default() += 1);
    }
    let owner = |(switch, cables): (NodeId, BTreeMap<_, _>)| {
        Some((switch, cables.into_iter().max_by_key(|&(group, cables)| (cables, Reverse(group)))?.0))
    };
    let owners: HashMap<_, _> = cables.into_iter().filter_map(owner).collect();
    let group = |host| switches(host).first().map_or(hosts.len(), |first| owners[first]);
    (hosts.iter().map(group).collect(), owners)
}
