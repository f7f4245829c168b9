//! What an engine gives: a linear forwarding table for each switch.

use std::collections::HashMap;

use softib_topo::{NodeId, NodeKind, Topology};
use softib_wire::smp::LinearForwardingBlock;
use softib_wire::{Guid, Lid};

use crate::Engine;
use crate::subnet::{self, Subnet};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tables {
    engine: Engine,
    top: Lid,
    /// By node, then by LID. An adapter's is empty.
    ports: Vec<Vec<u8>>,
    /// By node: a switch's place in an order in which all but the first have a neighbour before them.
    ranks: Vec<u32>,
}

impl Tables {
    pub(crate) fn empty(topology: &Topology, engine: Engine) -> Self {
        let ports = topology.nodes().flat_map(|(_, node)| &node.ports);
        let last_lids = ports.filter_map(|port| port.lid?.block(port.lmc)?.next_back());
        let top = Lid(last_lids.max().unwrap_or(0));
        let table = |kind| match kind {
            NodeKind::Switch => vec![LinearForwardingBlock::NO_PORT; usize::from(top.0) + 1],
            NodeKind::Adapter => Vec::new(),
        };
        let ports = topology.nodes().map(|(_, node)| table(node.kind)).collect();
        Self { engine, top, ports, ranks: vec![0; topology.nodes().len()] }
    }

    /// Tables from elsewhere: `table` gives each switch's. Entries that it lacks have no route.
    pub fn from_fn(topology: &Topology, mut table: impl FnMut(NodeId) -> Vec<u8>) -> Self {
        let mut tables = Self::empty(topology, Engine::Auto);
        for subnet in subnet::split(topology) {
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

    /// Every node's table, in the order of the nodes. An adapter's is empty.
    pub fn into_ports(self) -> Vec<Vec<u8>> {
        self.ports
    }

    pub(crate) fn set_order(&mut self, top_down: impl Iterator<Item = NodeId>) {
        top_down.zip(0..).for_each(|(switch, rank)| self.ranks[switch.index()] = rank);
    }

    pub(crate) fn rank(&self, switch: NodeId) -> u32 {
        self.ranks[switch.index()]
    }

    pub(crate) fn of_mut(&mut self, switch: NodeId) -> &mut [u8] {
        &mut self.ports[switch.index()]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RouteError {
    #[error("port {port} has LID {lid} with LMC {lmc}, which is not an aligned range of unicast LIDs")]
    InvalidLid { port: Guid, lid: Lid, lmc: u8 },
    #[error("ports {} and {} both have LID {lid}", .ports[0], .ports[1])]
    SharedLid { ports: [Guid; 2], lid: Lid },
}

pub(crate) fn check_lids(topology: &Topology, subnet: &Subnet) -> Result<(), RouteError> {
    let mut owners = HashMap::new();
    for end in subnet.switches.iter().flat_map(|switch| &switch.ends) {
        let port = &topology.node(end.end.node).ports[usize::from(end.end.port)];
        let Some(lid) = port.lid else { continue };
        for lid in
            lid.block(port.lmc).ok_or(RouteError::InvalidLid { port: port.guid, lid, lmc: port.lmc })?
        {
            if let Some(other) = owners.insert(lid, port.guid) {
                return Err(RouteError::SharedLid { ports: [other, port.guid], lid: Lid(lid) });
            }
        }
    }
    Ok(())
}
