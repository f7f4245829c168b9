//! Routes held by destination, as the engines that revise them need. Each LID has a tree.

use super::subnet::{Channel, Subnet};
use crate::Tables;

/// A *slot* is the position of a next hop among a switch's channels. This one means no next hop: the switch is the
/// target, or is not yet routed.
pub(super) const NOWHERE: u8 = u8::MAX;

/// Tables are copied for this many LIDs at a time, so that both sides stay in cache.
const TILE: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Destination {
    pub lid: u16,
    pub switch: usize,
    pub exit: u8,
    pub is_host: bool,
}

pub(super) struct Forest {
    pub destinations: Vec<Destination>,
    /// By destination and switch: the position of the next hop among the switch's channels.
    slots: Vec<u8>,
    switches: usize,
}

/// One destination's routes.
#[derive(Clone)]
pub(super) struct Tree {
    pub target: usize,
    /// By switch: the slot of its next hop.
    pub slots: Vec<u8>,
    /// The switches that carry hosts' traffic, each after its next hop. The target is left out.
    pub busy: Vec<usize>,
    is_listed: Vec<bool>,
}

impl Forest {
    /// An empty tree for each wanted LID. Destinations on one switch are adjacent.
    pub fn new(subnet: &Subnet, wanted: impl Fn(&Destination) -> bool) -> Self {
        let ends = subnet
            .switches
            .iter()
            .enumerate()
            .flat_map(|(at, switch)| switch.ends.iter().map(move |end| (at, end)));
        let destinations = ends.flat_map(|(switch, end)| {
            end.lids.clone().map(move |lid| Destination { lid, switch, exit: end.exit, is_host: end.is_host })
        });
        let (destinations, switches): (Vec<_>, _) =
            (destinations.filter(wanted).collect(), subnet.switches.len());
        Self { slots: vec![NOWHERE; destinations.len() * switches], destinations, switches }
    }

    /// Takes each entry that names a channel from the switches' tables.
    pub fn read<'a>(&mut self, subnet: &Subnet, table: impl Fn(usize) -> &'a [u8]) {
        for (tile, destinations) in
            self.slots.chunks_mut(TILE * self.switches).zip(self.destinations.chunks(TILE))
        {
            for (at, switch) in subnet.switches.iter().enumerate() {
                let table = table(at);
                for (row, destination) in destinations.iter().enumerate().filter(|(_, it)| it.switch != at) {
                    let port = table.get(usize::from(destination.lid));
                    let slot =
                        port.and_then(|port| switch.channels.binary_search_by_key(port, |it| it.port).ok());
                    tile[row * self.switches + at] = slot.map_or(NOWHERE, |slot| slot as u8);
                }
            }
        }
    }

    /// Writes the trees into the tables. Every tree must be complete.
    pub fn write(&self, subnet: &Subnet, tables: &mut Tables) {
        for (tile, destinations) in
            self.slots.chunks(TILE * self.switches).zip(self.destinations.chunks(TILE))
        {
            for (at, switch) in subnet.switches.iter().enumerate() {
                let table = tables.of_mut(switch.node);
                for (row, destination) in destinations.iter().enumerate() {
                    let channel = switch.channels.get(usize::from(tile[row * self.switches + at]));
                    table[usize::from(destination.lid)] =
                        channel.map_or(destination.exit, |channel| channel.port);
                }
            }
        }
    }

    pub fn slots(&self, destination: usize) -> &[u8] {
        &self.slots[destination * self.switches..][..self.switches]
    }

    /// Copies a destination's tree into `tree`. The routes from all hosts must arrive.
    pub fn load(&self, destination: usize, subnet: &Subnet, tree: &mut Tree) {
        tree.target = self.destinations[destination].switch;
        tree.slots.copy_from_slice(self.slots(destination));
        tree.list_busy(subnet);
    }

    pub fn store(&mut self, destination: usize, tree: &Tree) {
        self.slots[destination * self.switches..][..self.switches].copy_from_slice(&tree.slots);
    }
}

impl Tree {
    pub fn new(subnet: &Subnet) -> Self {
        let count = subnet.switches.len();
        Self { target: 0, slots: vec![NOWHERE; count], busy: Vec::new(), is_listed: vec![false; count] }
    }

    pub fn next_hop(&self, subnet: &Subnet, switch: usize) -> Option<Channel> {
        subnet.switches[switch].channels.get(usize::from(self.slots[switch])).copied()
    }

    pub fn list_busy(&mut self, subnet: &Subnet) {
        self.busy.clear();
        self.is_listed.fill(false);
        self.is_listed[self.target] = true;
        for &source in &subnet.sources {
            let (start, mut at) = (self.busy.len(), source);
            while !std::mem::replace(&mut self.is_listed[at], true) {
                self.busy.push(at);
                at = subnet.switches[at].channels[usize::from(self.slots[at])].to();
            }
            self.busy[start..].reverse();
        }
    }
}
