//! A set of switches that cables join, with their tables and the LIDs that they must deliver.

use softib_topo::{End, NodeId, NodeKind, Topology};

use crate::Tables;

pub(super) struct Island<'a> {
    pub switches: Vec<Switch<'a>>,
    /// In order of LID.
    pub destinations: Vec<Destination>,
}

pub(super) struct Switch<'a> {
    pub node: NodeId,
    pub table: &'a [u8],
    /// By port: the switch at the far end, if there is one.
    pub neighbours: Vec<Option<u32>>,
    /// How many end ports send their packets into the fabric here, the switch's own port 0 included.
    pub senders: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Destination {
    pub lid: u16,
    pub owner: End,
    /// The switch and port by which its packets must leave.
    pub exit: (usize, u8),
}

impl Switch<'_> {
    pub fn neighbour(&self, port: u8) -> Option<usize> {
        self.neighbours.get(usize::from(port)).copied().flatten().map(|index| index as usize)
    }

    pub fn output(&self, port: u8) -> End {
        End { node: self.node, port }
    }
}

pub(super) fn all<'a>(topology: &Topology, tables: &'a Tables) -> Vec<Island<'a>> {
    let mut numbers = vec![None; topology.nodes().len()];
    let mut islands = Vec::new();
    for (id, node) in topology.nodes() {
        if node.kind == NodeKind::Switch && numbers[id.index()].is_none() {
            islands.push(around(id, topology, tables, &mut numbers));
        }
    }
    islands
}

fn around<'a>(
    first: NodeId,
    topology: &Topology,
    tables: &'a Tables,
    numbers: &mut [Option<u32>],
) -> Island<'a> {
    let mut island = Island { switches: Vec::new(), destinations: Vec::new() };
    let mut nodes = vec![first];
    numbers[first.index()] = Some(0);
    while let Some(&node) = nodes.get(island.switches.len()) {
        let mut neighbours = vec![None; topology.node(node).ports.len()];
        let mut end_ports = vec![(0, End { node, port: 0 })];
        for (port, link) in topology.node(node).links() {
            let far = link.peer.node;
            if topology.node(far).kind == NodeKind::Adapter {
                end_ports.push((port, link.peer));
                continue;
            }
            if numbers[far.index()].is_none() {
                numbers[far.index()] = Some(nodes.len() as u32);
                nodes.push(far);
            }
            neighbours[usize::from(port)] = numbers[far.index()];
        }
        for &(port, owner) in &end_ports {
            let lids = topology.port(owner).lids();
            let exit = (island.switches.len(), port);
            island.destinations.extend(lids.map(|lid| Destination { lid, owner, exit }));
        }
        let senders = end_ports.len() as u64;
        island.switches.push(Switch { node, table: tables.of(node), neighbours, senders });
    }
    island.destinations.sort_by_key(|destination| destination.lid);
    island
}
