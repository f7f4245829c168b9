//! The graph of nodes and cables. Both ends of a cable always agree.

use std::collections::BTreeSet;
use std::ops::Range;

use softib_wire::{Guid, Lid, Rate};

/// The most ports on one node. Forwarding tables use 255 to mean no port.
pub const MAX_NODE_PORTS: u8 = 254;
/// The most ports in a fabric, cabled or not. It bounds the memory that a short input can ask for.
pub const MAX_PORTS: usize = 2_000_000;
pub const MAX_LIDS: usize = Lid::MAX_UNICAST.0 as usize;
/// The longest description in a file. A real node holds 64 bytes, and each of a node's cables repeats its description.
pub const MAX_DESCRIPTION_BYTES: usize = 1024;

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

/// A port's addresses, and its cable if it has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// Every port of a switch has the switch's GUID.
    pub guid: Guid,
    /// The base LID that the source gave this port, if any. A switch has one on port 0 alone.
    pub lid: Option<Lid>,
    pub lmc: u8,
    pub link: Option<Link>,
}

impl Port {
    /// The port's LIDs. Empty if it has no base LID, or one that its LMC does not allow.
    pub fn lids(&self) -> Range<u16> {
        self.lid.and_then(|lid| lid.block(self.lmc)).unwrap_or_default()
    }
}

/// A switch or an adapter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub kind: NodeKind,
    pub guid: Guid,
    pub system_guid: Guid,
    pub vendor_id: u32,
    pub device_id: u16,
    /// The NodeDescription. Users set it, so it may hold anything.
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

/// Why two ports cannot be cabled together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CableError {
    #[error("the node has no port {}", .0.port)]
    NoSuchPort(End),
    #[error("port {} already has a cable", .0.port)]
    Occupied(End),
}

/// A fabric's nodes and the cables between them.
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

    pub fn routers(&self) -> impl ExactSizeIterator<Item = NodeId> + '_ {
        self.routers.iter().copied()
    }

    /// The channel adapters, which leaves out routers.
    pub fn adapter_count(&self) -> usize {
        self.count(NodeKind::Adapter) - self.routers.len()
    }

    /// Cables two free ports together.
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

    /// Takes out the cable on a port, if it has one.
    pub fn disconnect(&mut self, end: End) -> Option<Link> {
        let link = self.port_mut(end).link.take()?;
        self.port_mut(link.peer).link = None;
        Some(link)
    }

    /// Changes the rate of the cable on a port, if it has one.
    pub fn set_rate(&mut self, end: End, rate: Rate) {
        let Some(Link { peer, .. }) = self.port(end).link else { return };
        for (end, peer) in [(end, peer), (peer, end)] {
            self.port_mut(end).link = Some(Link { peer, rate });
        }
    }

    /// A copy without the nodes for which `is_gone` holds, and so without their cables. The rest keep their order.
    pub fn without(&self, is_gone: impl Fn(NodeId) -> bool) -> Topology {
        let mut copy = Topology::default();
        let mut keep = |(id, node): (NodeId, &Node)| match is_gone(id) {
            true => None,
            false if self.is_router(id) => Some(copy.add_router(node.clone())),
            false => Some(copy.add(node.clone())),
        };
        let ids: Vec<_> = self.nodes().map(&mut keep).collect();
        for port in copy.nodes.iter_mut().flat_map(|node| &mut node.ports) {
            let renumbered = |link: Link| {
                Some(Link { peer: End { node: ids[link.peer.node.index()]?, ..link.peer }, ..link })
            };
            port.link = port.link.and_then(renumbered);
        }
        copy
    }

    pub fn set_address(&mut self, end: End, lid: Option<Lid>, lmc: u8) {
        let port = self.port_mut(end);
        (port.lid, port.lmc) = (lid, lmc);
    }

    pub fn set_description(&mut self, id: NodeId, description: String) {
        self.nodes[id.index()].description = description;
    }

    /// Gives a LID to each end port that has none, or one that is invalid or an earlier port's. If
    /// wide LMCs leave no room for that, every port gets a single new LID.
    pub fn assign_lids(&mut self) {
        let mut is_taken = vec![false; MAX_LIDS + 1];
        let mut waiting: Vec<_> = self.end_ports().collect();
        waiting.retain(|&end| {
            let lids = self.port(end).lids();
            let lids = &mut is_taken[lids.start.into()..lids.end.into()];
            let is_free = !lids.is_empty() && !lids.contains(&true);
            lids.iter_mut().for_each(|taken| *taken |= is_free);
            !is_free
        });
        if is_taken[1..].iter().filter(|&&taken| !taken).count() < waiting.len() {
            is_taken.fill(false);
            waiting = self.end_ports().collect();
        }
        let free = (1..=Lid::MAX_UNICAST.0).filter(|&lid| !is_taken[usize::from(lid)]);
        waiting.into_iter().zip(free).for_each(|(end, lid)| self.set_address(end, Some(Lid(lid)), 0));
    }

    /// The ports that need a LID: each switch's port 0, and adapters' cabled ports.
    pub fn end_ports(&self) -> impl Iterator<Item = End> + '_ {
        self.nodes().flat_map(|(id, node)| {
            let is_switch = node.kind == NodeKind::Switch;
            let cabled = node.links().take_while(move |_| !is_switch).map(|(port, _)| port);
            is_switch.then_some(0).into_iter().chain(cabled).map(move |port| End { node: id, port })
        })
    }

    /// Each cable once, from its lower end.
    pub fn cables(&self) -> impl Iterator<Item = (End, Link)> + '_ {
        let links = self
            .nodes()
            .flat_map(|(id, node)| node.links().map(move |(port, link)| (End { node: id, port }, link)));
        links.filter(|(end, link)| *end < link.peer)
    }

    pub fn is_switch(&self, id: NodeId) -> bool {
        self.node(id).kind == NodeKind::Switch
    }

    pub fn switches(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.nodes().map(|(id, _)| id).filter(|&id| self.is_switch(id))
    }

    /// A node's cables to other switches, each with its port.
    pub fn trunks(&self, id: NodeId) -> impl Iterator<Item = (u8, Link)> + '_ {
        self.node(id).links().filter(move |(_, link)| link.peer.node != id && self.is_switch(link.peer.node))
    }

    pub fn port(&self, end: End) -> &Port {
        &self.node(end.node).ports[usize::from(end.port)]
    }

    fn port_mut(&mut self, end: End) -> &mut Port {
        &mut self.nodes[end.node.index()].ports[usize::from(end.port)]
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
