//! The graph of nodes and cables. Both ends of a cable always agree.

use std::collections::BTreeSet;

use softib_wire::{Guid, Lid, Rate};

/// The most ports on one node. Forwarding tables use 255 to mean no port.
pub(crate) const MAX_NODE_PORTS: u8 = 254;
/// The most ports in a fabric, cabled or not. It bounds the memory that a short input can ask for.
pub(crate) const MAX_PORTS: usize = 2_000_000;
pub(crate) const MAX_LIDS: usize = Lid::MAX_UNICAST.0 as usize;

/// A node's position in its [`Topology`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    Switch,
    Adapter,
}

/// One end of a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct End {
    pub node: NodeId,
    pub port: u8,
}

/// A cable, as seen from one of its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub peer: End,
    pub rate: Rate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// Every port of a switch has the switch's GUID.
    pub guid: Guid,
    /// The base LID that the source gave this port, if any. A switch has one on port 0 alone.
    pub lid: Option<Lid>,
    pub lmc: u8,
    pub link: Option<Link>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub kind: NodeKind,
    pub guid: Guid,
    pub system_guid: Guid,
    pub vendor_id: u32,
    pub device_id: u16,
    /// Users' text: it may hold anything.
    pub description: String,
    /// Indexed by port number. Port 0 is a switch's own, and is unused on an adapter.
    pub ports: Vec<Port>,
}

impl Node {
    /// A node with no cables. An adapter's port GUIDs start as its own GUID plus the port number.
    pub fn new(kind: NodeKind, guid: Guid, port_count: u8, description: String) -> Self {
        let port = |number: u8| Port {
            guid: match kind {
                NodeKind::Switch => guid,
                NodeKind::Adapter => Guid(guid.0.wrapping_add(number.into())),
            },
            lid: None,
            lmc: 0,
            link: None,
        };
        let ports = (0..=port_count).map(port).collect();
        Self { kind, guid, system_guid: guid, vendor_id: 0, device_id: 0, description, ports }
    }

    pub fn port_count(&self) -> u8 {
        (self.ports.len() - 1) as u8
    }

    /// The cabled ports, by number.
    pub fn links(&self) -> impl Iterator<Item = (u8, Link)> + '_ {
        self.ports.iter().enumerate().filter_map(|(number, port)| Some((number as u8, port.link?)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CableError {
    #[error("the node has no port {}", .0.port)]
    NoSuchPort(End),
    #[error("port {} already has a cable", .0.port)]
    Occupied(End),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    nodes: Vec<Node>,
    routers: BTreeSet<NodeId>,
}

impl Topology {
    pub fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() as u32 - 1)
    }

    /// Adds a router. Within one subnet it is an end node, so its kind is [`NodeKind::Adapter`].
    pub fn add_router(&mut self, node: Node) -> NodeId {
        let id = self.add(Node { kind: NodeKind::Adapter, ..node });
        self.routers.insert(id);
        id
    }

    pub fn is_router(&self, id: NodeId) -> bool {
        self.routers.contains(&id)
    }

    pub fn connect(&mut self, a: End, b: End, rate: Rate) -> Result<(), CableError> {
        for end in [a, b] {
            let port = self.node(end.node).ports.get(usize::from(end.port)).filter(|_| end.port != 0);
            if port.ok_or(CableError::NoSuchPort(end))?.link.is_some() || a == b {
                return Err(CableError::Occupied(end));
            }
        }
        for (end, peer) in [(a, b), (b, a)] {
            self.nodes[end.node.index()].ports[usize::from(end.port)].link = Some(Link { peer, rate });
        }
        Ok(())
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId(index as u32), node))
    }

    pub fn count(&self, kind: NodeKind) -> usize {
        self.nodes.iter().filter(|node| node.kind == kind).count()
    }

    pub fn link_count(&self) -> usize {
        self.nodes.iter().flat_map(Node::links).count() / 2
    }
}
