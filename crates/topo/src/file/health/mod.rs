//! Reads a fabric's [`Health`]: from the tables of ibdiagnet's database (`database`), from the files beside it
//! (`companions`), and from what a scan's lines say of ports (`remarks`).
//!
//! ibdiagnet's versions and files spell the same fields in different ways, so `fields` knows each by its letters and
//! digits alone. Damage here never refuses a fabric: it gives a warning, and the rest is read.

mod companions;
mod database;
mod fields;
pub(super) mod remarks;

use std::collections::HashMap;

use softib_wire::Guid;

use crate::health::{Health, NodeHealth, PortHealth};
use crate::{NodeId, Topology};
pub use companions::Companion;
pub(super) use database::read as read_database;

/// Adds readings to the nodes and ports of one fabric. Those of other nodes are dropped, which bounds the memory.
struct Recorder<'a> {
    health: &'a mut Health,
    topology: &'a Topology,
    /// By node GUID and by port GUID, since some files give only the port's.
    nodes: HashMap<Guid, NodeId>,
}

impl<'a> Recorder<'a> {
    fn new(health: &'a mut Health, topology: &'a Topology) -> Self {
        let of_ports = topology.end_ports().map(|end| (topology.port(end).guid, end.node));
        let nodes = of_ports.chain(topology.nodes().map(|(id, node)| (node.guid, id))).collect();
        Self { health, topology, nodes }
    }

    fn node_guid(&self, guid: Guid) -> Option<Guid> {
        Some(self.topology.node(*self.nodes.get(&guid)?).guid)
    }

    fn node(&mut self, guid: Guid) -> Option<&mut NodeHealth> {
        Some(self.health.nodes.entry(self.node_guid(guid)?).or_default())
    }

    fn port(&mut self, guid: Guid, number: u8) -> Option<&mut PortHealth> {
        let node = self.topology.node(*self.nodes.get(&guid)?);
        let exists = (1..=node.port_count()).contains(&number);
        exists.then(|| self.health.ports.entry((node.guid, number)).or_default())
    }
}
