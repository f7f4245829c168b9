//! What an engine gives: a linear forwarding table for each switch.

use softib_topo::{End, NodeId, NodeKind, Topology};
use softib_wire::smp::LinearForwardingBlock;
use softib_wire::{Lid, Vl};

use crate::Engine;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tables {
    engine: Engine,
    top: Lid,
    /// By node, then by LID. An adapter's is empty.
    ports: Vec<Vec<u8>>,
    /// By LID: the VL of all packets to it.
    lanes: Vec<Vl>,
    /// By node: a switch's place in an order in which all but the first have a neighbour before them.
    ranks: Vec<u32>,
    /// By node: the one port by which multicast trees may go up from a switch. `None` allows any.
    stems: Vec<Option<u8>>,
}

impl Tables {
    pub(crate) fn empty(topology: &Topology, engine: Engine) -> Self {
        let ports = topology.nodes().flat_map(|(_, node)| &node.ports);
        let top = Lid(ports.filter_map(|port| port.lids().next_back()).max().unwrap_or(0));
        let (lids, nodes) = (usize::from(top.0) + 1, topology.nodes().len());
        let table = |kind| match kind {
            NodeKind::Switch => vec![LinearForwardingBlock::NO_PORT; lids],
            NodeKind::Adapter => Vec::new(),
        };
        let ports = topology.nodes().map(|(_, node)| table(node.kind)).collect();
        Self {
            engine,
            top,
            ports,
            lanes: vec![Vl::ZERO; lids],
            ranks: vec![0; nodes],
            stems: vec![None; nodes],
        }
    }

    /// Tables from elsewhere: `table` gives each switch's. Entries that it lacks have no route.
    pub fn from_fn(topology: &Topology, mut table: impl FnMut(NodeId) -> Vec<u8>) -> Self {
        let mut tables = Self::empty(topology, Engine::Auto);
        for subnet in crate::engine::subnet::split(topology) {
            tables.set_order(subnet.switches.iter().map(|switch| switch.node));
            for switch in &subnet.switches {
                let entries = tables.of_mut(switch.node).iter_mut();
                entries.zip(table(switch.node)).for_each(|(entry, port)| *entry = port);
            }
        }
        tables
    }

    /// The engine that made the tables. It is [`Engine::Auto`] only for those from elsewhere.
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// The highest LID in use.
    pub fn top(&self) -> Lid {
        self.top
    }

    /// A switch's output port for each LID from 0 to [`top`](Self::top); 255 where it has no route.
    pub fn of(&self, switch: NodeId) -> &[u8] {
        &self.ports[switch.index()]
    }

    /// The VL, and the SL of the same number, that every packet to a LID must use.
    pub fn lane(&self, lid: u16) -> Vl {
        self.lanes.get(usize::from(lid)).copied().unwrap_or_default()
    }

    /// How many VLs the routes need.
    pub fn vls(&self) -> u8 {
        self.lanes.iter().max().map_or(1, |last| last.get() + 1)
    }

    /// Every node's table, in the order of the nodes. An adapter's is empty.
    pub fn into_ports(self) -> Vec<Vec<u8>> {
        self.ports
    }

    /// Names the engine of tables that came through [`from_fn`](Self::from_fn) but that an engine once made.
    pub fn made_by(self, engine: Engine) -> Self {
        Self { engine, ..self }
    }

    pub fn set_lane(&mut self, lid: u16, lane: Vl) {
        self.lanes[usize::from(lid)] = lane;
    }

    pub(crate) fn set_order(&mut self, top_down: impl Iterator<Item = NodeId>) {
        top_down.zip(0..).for_each(|(switch, rank)| self.ranks[switch.index()] = rank);
    }

    pub(crate) fn rank(&self, switch: NodeId) -> u32 {
        self.ranks[switch.index()]
    }

    pub(crate) fn set_stem(&mut self, switch: NodeId, port: u8) {
        self.stems[switch.index()] = Some(port);
    }

    /// Puts a switch below all that are ordered so far, with one port to go up by.
    pub(crate) fn hang(&mut self, stem: End) {
        self.ranks[stem.node.index()] = self.ranks.iter().max().map_or(0, |last| last + 1);
        self.set_stem(stem.node, stem.port);
    }

    pub(crate) fn may_climb(&self, switch: NodeId, port: u8) -> bool {
        self.stems[switch.index()].is_none_or(|stem| stem == port)
    }

    pub(crate) fn of_mut(&mut self, switch: NodeId) -> &mut [u8] {
        &mut self.ports[switch.index()]
    }
}
