//! The model as a topology, so that hosts and nodes have the names that other commands give them.

use softib_topo::{Device, Host, Hosts, Names, Node, NodeId, NodeKind, Topology};
use softib_wire::{Rate, Speed, Width};

use crate::model::Model;

/// It includes the cables that are down, so that a fault changes neither names nor the layout. Nodes have the model's
/// ids, but one that was found in the present sweep is missing.
#[derive(Default)]
pub struct Cabling {
    /// The model's version when this was made.
    pub version: u64,
    pub topology: Topology,
    pub hosts: Hosts,
    /// By node. A description that several nodes share is followed by the GUID.
    pub names: Vec<String>,
    /// By node, the positions of an adapter's host and device.
    devices: Vec<Option<(usize, usize)>>,
}

impl Cabling {
    pub fn of(model: &Model) -> Self {
        let mut topology = Topology::default();
        for node in &model.nodes {
            let kind = if node.is_switch() { NodeKind::Switch } else { NodeKind::Adapter };
            // A node that was replaced leaves its name to the new one.
            let description = if node.is_present() { node.description.clone() } else { String::new() };
            let blank = Node::new(kind, node.info.guid, node.info.port_count, description);
            let made = Node { vendor_id: node.info.vendor_id, device_id: node.info.device_id, ..blank };
            if node.is_router() {
                topology.add_router(made)
            } else {
                topology.add(made)
            };
        }
        for (end, peer) in model.cables() {
            let _ = topology.connect(end, peer, Rate { width: Width::X1, speed: Speed::Sdr });
        }
        let (hosts, names) = (Hosts::of(&topology), Names::of(&topology));
        let names = topology.nodes().map(|(id, _)| names.node(id).to_owned()).collect();
        let mut devices = vec![None; model.nodes.len()];
        for (position, host) in hosts.iter().enumerate() {
            for (index, device) in host.devices.iter().enumerate() {
                devices[device.node.index()] = Some((position, index));
            }
        }
        Self { version: model.version, topology, hosts, names, devices }
    }

    /// An adapter's host and device. An aggregation node has neither.
    pub fn device(&self, node: NodeId) -> Option<(&Host, &Device)> {
        let (host, device) = (*self.devices.get(node.index())?)?;
        self.hosts.get(host).map(|host| (host, &host.devices[device]))
    }
}
