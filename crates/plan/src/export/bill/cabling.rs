//! From links to what plugs into cages.
//!
//! A cage holds one port, or two from NDR on, and a split port has two links. A cable's plugs are fixed to it, so it
//! must carry all the links of each cage that it enters. Any other set of links takes transceivers and fibres.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use softib_topo::{End, Hosts, Names, NodeId, Topology, count, switch_speed, usual_radix};
use softib_wire::{Rate, Speed, Width};

use super::floor::Floor;
use super::media::{self, Medium};
use super::{Bill, Item, Part, Site};

/// A switch's ports and cages.
#[derive(Clone, Copy)]
pub(super) struct Front {
    pub speed: Speed,
    /// Whole ports, of four lanes.
    pub ports: usize,
    /// Whether each whole port has two numbers, of which a link of four lanes takes the odd one.
    is_split: bool,
}

impl Front {
    pub fn of(topology: &Topology, switch: NodeId) -> Self {
        let node = topology.node(switch);
        let speeds = node.links().map(|(_, link)| link.rate.speed).chain(switch_speed(node.device_id));
        let speed = speeds.max().unwrap_or(Speed::Sdr);
        let (usual, numbers) = (usual_radix(speed), usize::from(node.port_count()));
        // The aggregation node has one more port, inside the switch.
        let numbers = if [usual + 1, 2 * usual + 1].contains(&numbers) { numbers - 1 } else { numbers };
        let is_narrow = |rate: Rate| rate.width <= Width::X2;
        let is_split = speed >= Speed::Hdr
            && numbers != usual
            && node.links().all(|(port, link)| port % 2 == 1 || is_narrow(link.rate))
            && (numbers == 2 * usual || node.links().any(|(_, link)| is_narrow(link.rate)));
        Self { speed, ports: if is_split { numbers.div_ceil(2) } else { numbers }, is_split }
    }

    fn has_twin_ports(self) -> bool {
        self.speed >= Speed::Ndr
    }
}

impl fmt::Display for Front {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&count(self.ports, "port"))?;
        if self.has_twin_ports() {
            write!(f, " in {}", count(self.ports.div_ceil(2), "twin-port cage"))?;
        }
        f.write_str(if self.is_split { ", set to split" } else { "" })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Cage {
    /// The lowest port in it.
    first: End,
    is_twin: bool,
    is_on_switch: bool,
}

/// Where one end of a link plugs in.
#[derive(Clone, Copy)]
struct Socket {
    cage: Cage,
    /// The whole port, by its lowest number.
    port: End,
    /// Whether the link has half of that port.
    is_half: bool,
}

struct Link {
    sockets: [Socket; 2],
    rate: Rate,
    centimetres: u32,
}

pub(super) fn add(
    bill: &mut Bill,
    topology: &Topology,
    hosts: &Hosts,
    fronts: &HashMap<NodeId, Front>,
    floor: &Floor,
    site: Site,
) {
    let pairs = hosts.iter().filter(|_| site.has_twin_port_hosts).flat_map(|it| it.devices.chunks_exact(2));
    let twins: HashMap<_, _> = pairs.flat_map(|pair| pair.iter().map(|it| (it.node, pair[0].node))).collect();
    let socket = |end: End, rate: Rate| {
        let first_of = |size: u8| End { port: (end.port - 1) / size * size + 1, ..end };
        let Some(front) = fronts.get(&end.node) else {
            let twin = twins.get(&end.node).filter(|_| rate.speed >= Speed::Ndr);
            let first = twin.map_or(end, |&node| End { node, ..end });
            let cage = Cage { first, is_twin: twin.is_some(), is_on_switch: false };
            return Socket { cage, port: end, is_half: false };
        };
        let (numbers, is_twin) = (1 + u8::from(front.is_split), front.has_twin_ports());
        let cage = Cage { first: first_of(numbers << u8::from(is_twin)), is_twin, is_on_switch: true };
        Socket { cage, port: first_of(numbers), is_half: front.is_split && rate.width <= Width::X2 }
    };
    let links = topology.cables().map(|(end, link)| Link {
        sockets: [end, link.peer].map(|end| socket(end, link.rate)),
        rate: link.rate,
        centimetres: floor.distance(end.node, link.peer.node),
    });
    let links: Vec<_> = links.collect();

    let mut faults = Faults::default();
    groups(&links).iter().for_each(|group| add_group(bill, group, &mut faults));
    let names = Names::of(topology);
    for (places, noun, fault) in [
        (faults.too_long, "link", "beyond the reach of every medium; give another --racks-per-row"),
        (faults.mixed, "twin-port cage", "with one port split and one whole, which no transceiver serves"),
    ] {
        let warning = |&first| {
            format!("the bill has {} {fault} (one is at {})", count(places.len(), noun), names.port(first))
        };
        bill.warnings.extend(places.first().map(warning));
    }
}

#[derive(Default)]
struct Faults {
    too_long: Vec<End>,
    mixed: Vec<End>,
}

/// The sets of links that shared cages tie together.
fn groups(links: &[Link]) -> Vec<Vec<&Link>> {
    let mut by_cage = HashMap::<_, Vec<_>>::new();
    for (index, link) in links.iter().enumerate() {
        link.sockets.iter().for_each(|socket| by_cage.entry(socket.cage).or_default().push(index));
    }
    let (mut groups, mut is_taken) = (Vec::new(), vec![false; links.len()]);
    for first in 0..links.len() {
        let (mut group, mut waiting) = (Vec::new(), vec![first]);
        while let Some(index) = waiting.pop() {
            if !std::mem::replace(&mut is_taken[index], true) {
                group.push(&links[index]);
                waiting
                    .extend(links[index].sockets.iter().filter_map(|it| by_cage.remove(&it.cage)).flatten());
            }
        }
        groups.extend((!group.is_empty()).then_some(group));
    }
    groups
}

/// The links of a group share plugs or transceivers, so the longest decides the medium for all.
fn add_group(bill: &mut Bill, links: &[&Link], faults: &mut Faults) {
    let mut cages = BTreeMap::<Cage, Vec<Socket>>::new();
    links.iter().flat_map(|link| link.sockets).for_each(|it| cages.entry(it.cage).or_default().push(it));
    let form = |cage: &Cage| if cage.is_twin { "twin-port" } else { "single-port" };
    for (cage, sockets) in &cages {
        let owner = if cage.is_on_switch { "switch" } else { "host" };
        bill.add(Item {
            detail: "in use".to_owned(),
            ..Item::new(Part::Cage, format!("{owner} {}", form(cage)), "")
        });
        faults.mixed.extend(sockets.iter().any(|it| it.is_half != sockets[0].is_half).then_some(cage.first));
    }

    let rate = links.iter().map(|link| link.rate).max_by_key(|rate| rate.speed).unwrap_or(links[0].rate);
    let longest = links.iter().map(|link| link.centimetres).max().unwrap_or(0);
    let is_to_adapters = cages.keys().any(|cage| !cage.is_on_switch);
    let shape = cable_shape(&cages, links.len());
    match (media::choose(rate.speed, longest, is_to_adapters, shape.is_some()), shape) {
        (Some(Medium::Cable(medium, sold)), Some(shape)) => {
            let item = Item::new(Part::Cable, format!("{medium}{shape}"), rate.to_string());
            bill.add(Item { centimetres: Some(sold), ..item });
        }
        (Some(Medium::Fibre(mode, metres)), _) => {
            for cage in cages.keys() {
                let watts = match (cage.is_twin, rate.speed, mode) {
                    (true, Speed::Ndr, "multimode") => ", draws 15 W",
                    (true, Speed::Ndr, _) => ", draws 17 W",
                    _ => "",
                };
                let owner = if cage.is_on_switch { "switch" } else { "host" };
                let item = Item::new(Part::Transceiver, format!("{mode} {}", form(cage)), rate.speed.name());
                bill.add(Item { detail: format!("for a {owner}, reaches {metres} m{watts}"), ..item });
            }
            add_fibres(bill, links, mode);
        }
        _ => {
            for link in links {
                let item = Item::new(Part::Cable, "none reaches", link.rate.to_string());
                bill.add(Item { centimetres: Some(media::optical_length(link.centimetres)), ..item });
                faults.too_long.push(link.sockets[0].port);
            }
        }
    }
}

/// The words for the one cable that enters just these cages, if such cables are made. A splitter's ends fit only
/// single-port cages, and it has as many as its first cage has room for.
fn cable_shape(cages: &BTreeMap<Cage, Vec<Socket>>, links: usize) -> Option<String> {
    let is_first = |(_, sockets): &(&Cage, &Vec<Socket>)| sockets.len() == links;
    let ends = |(cage, sockets): (&Cage, &Vec<Socket>)| {
        (1 + usize::from(cage.is_twin)) * (1 + usize::from(sockets.iter().any(|it| it.is_half)))
    };
    let first = cages.iter().filter(is_first).max_by_key(|&it| (it.0.is_twin, ends(it)))?;
    let others = || cages.iter().filter(|(cage, _)| *cage != first.0);
    let form = if first.0.is_twin { " twin-port" } else { "" };
    if cages.len() == 2
        && others().all(|other| other.0.is_twin == first.0.is_twin && ends(other) == ends(first))
    {
        return Some(form.to_owned());
    }
    let are_single = others().all(|(cage, sockets)| !cage.is_twin && sockets.len() == 1);
    are_single.then(|| format!("{form} splitter 1 to {}", ends(first)))
}

/// A fibre joins two whole ports. A split one has two tails, which lead to adapters or to other split fibres' tails.
fn add_fibres(bill: &mut Bill, links: &[&Link], mode: &str) {
    let mut halves = HashMap::<End, (BTreeSet<End>, u32)>::new();
    for link in links {
        for (near, far) in [(0, 1), (1, 0)].into_iter().filter(|&(near, _)| link.sockets[near].is_half) {
            let (peers, longest) = halves.entry(link.sockets[near].port).or_default();
            peers.insert(link.sockets[far].port);
            *longest = link.centimetres.max(*longest);
        }
    }
    let mut add = |shape: &str, length| {
        let item = Item::new(Part::Fibre, format!("{mode}{shape}"), "");
        bill.add(Item { centimetres: Some(media::optical_length(length)), ..item });
    };
    let mut served = HashSet::new();
    for link in links {
        let ports = link.sockets.map(|socket| socket.port);
        let peers = ports.map(|port| halves.get(&port).map(|(peers, _)| peers.len()));
        if peers == [None; 2] || peers == [Some(1); 2] {
            if served.insert(ports[0].min(ports[1])) {
                add("", link.centimetres);
            }
            continue;
        }
        for port in ports.into_iter().filter(|&port| halves.contains_key(&port) && served.insert(port)) {
            add(" splitter 1 to 2", halves[&port].1);
        }
    }
}
