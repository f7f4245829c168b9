//! A topology as engines see it: connected switches, each with the LIDs that leave the fabric there.

use std::ops::Range;

use softib_topo::{End, Hosts, NodeId, NodeKind, Topology};

pub(crate) struct Subnet {
    pub switches: Vec<Switch>,
    pub channel_count: usize,
}

pub(crate) struct Switch {
    pub node: NodeId,
    /// The cables to other switches.
    pub channels: Vec<Channel>,
    /// The switch's own port 0, and the adapters' ports on it.
    pub ends: Vec<EndPort>,
    pub hosts: u32,
}

/// One direction of a cable between two switches.
#[derive(Clone, Copy)]
pub(crate) struct Channel {
    /// Dense within the subnet.
    pub id: u32,
    pub to: u32,
    pub port: u8,
}

pub(crate) struct EndPort {
    pub end: End,
    /// The switch's port that leads to it.
    pub exit: u8,
    pub lids: Range<u16>,
    /// Only hosts' traffic counts towards balance: switches and aggregation nodes send little.
    pub is_host: bool,
}

impl Channel {
    pub fn to(self) -> usize {
        self.to as usize
    }
}

/// The connected groups of switches. Within each, switches are in breadth-first order.
pub(crate) fn split(topology: &Topology) -> Vec<Subnet> {
    let mut is_host = vec![false; topology.nodes().len()];
    for device in Hosts::of(topology).iter().flat_map(|host| &host.devices) {
        is_host[device.node.index()] = true;
    }
    let end_port = |end: End, exit: u8| {
        let port = &topology.node(end.node).ports[usize::from(end.port)];
        let lids = port.lid.and_then(|lid| lid.block(port.lmc)).unwrap_or_default();
        EndPort { end, exit, lids, is_host: is_host[end.node.index()] }
    };

    let mut index_of = vec![None; topology.nodes().len()];
    let mut subnets = Vec::new();
    for (first, node) in topology.nodes() {
        if node.kind != NodeKind::Switch || index_of[first.index()].is_some() {
            continue;
        }
        index_of[first.index()] = Some(0);
        let mut found = vec![first];
        let mut subnet = Subnet { switches: Vec::new(), channel_count: 0 };
        while let Some(&node) = found.get(subnet.switches.len()) {
            let (mut channels, mut ends) = (Vec::new(), vec![end_port(End { node, port: 0 }, 0)]);
            for (port, link) in topology.node(node).links().filter(|(_, link)| link.peer.node != node) {
                if topology.node(link.peer.node).kind == NodeKind::Adapter {
                    ends.push(end_port(link.peer, port));
                    continue;
                }
                let to = *index_of[link.peer.node.index()].get_or_insert_with(|| {
                    found.push(link.peer.node);
                    found.len() as u32 - 1
                });
                channels.push(Channel { id: subnet.channel_count as u32, to, port });
                subnet.channel_count += 1;
            }
            let hosts = ends.iter().filter(|end| end.is_host).count() as u32;
            subnet.switches.push(Switch { node, channels, ends, hosts });
        }
        subnets.push(subnet);
    }
    subnets
}
