//! The daemon's side of a fabric: powering it on, and publishing changes.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::{fmt, io};

use softib_topo::{Node, NodeId, NodeKind, Topology};
use softib_wire::smp::{NodeDescription, NodeInfo, PkeyBlock, PortInfo, SwitchInfo};

use crate::memory::{Counts, Memory, NONE, TABLE_LEN};
use crate::{FabricView, PortCounters, PortId, port};

/// A running fabric. Nodes keep the ids that they have in the topology.
pub struct Fabric {
    file: OwnedFd,
    pub(crate) view: FabricView,
    /// By port. The shared file holds a copy of the fields that clients need.
    pub(crate) port_info: Vec<PortInfo>,
    pub(crate) switch_info: HashMap<NodeId, SwitchInfo>,
    pub(crate) counters: Vec<PortCounters>,
}

impl Fabric {
    /// Cabled ports start in Init with the topology's LIDs, the others Down, and tables empty.
    pub fn new(topology: &Topology) -> io::Result<Self> {
        let nodes = || topology.nodes().map(|(_, node)| node);
        let counts = Counts {
            nodes: nodes().len(),
            ports: nodes().map(|node| port_numbers(node).len()).sum(),
            switches: topology.count(NodeKind::Switch),
            text_bytes: nodes().map(|node| node.description.len()).sum(),
        };
        let (file, memory) = Memory::create(&counts)?;
        let mut fabric = Self {
            file,
            view: FabricView { memory },
            port_info: Vec::with_capacity(counts.ports),
            switch_info: HashMap::with_capacity(counts.switches),
            counters: vec![PortCounters::default(); counts.ports],
        };
        fabric.add_nodes(topology);
        for (id, node) in topology.nodes() {
            for number in port_numbers(node) {
                fabric.add_port(id, node, number);
            }
        }
        fabric.advance_epoch();
        Ok(fabric)
    }

    /// The shared file, for [`FabricView::open`] in another process.
    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn view(&self) -> &FabricView {
        &self.view
    }

    /// One port in each subnet that has a cable: port 0 of its first switch, or the first of two
    /// adapter ports that are cabled back to back. Adapters forward nothing, so they join no subnets.
    pub fn manager_ports(&self) -> Vec<PortId> {
        let view = &self.view;
        let neighbours = |end_port: PortId| {
            let ports = (end_port.0..view.port_count() as u32).map(PortId);
            let own = ports.take_while(move |&port| view.end_port(port) == end_port);
            own.filter_map(|port| Some(view.end_port(view.peer(port)?)))
        };
        let mut end_ports: Vec<_> = (0..view.port_count() as u32).map(PortId).collect();
        end_ports.retain(|&port| view.is_end_port(port) && neighbours(port).next().is_some());
        end_ports.sort_by_key(|&port| !view.is_switch(view.node_of(port)));
        let mut managed = vec![false; view.port_count()];
        end_ports.retain(|&port| {
            let is_first = !managed[port.index()];
            let mut pending = vec![port];
            while let Some(port) = pending.pop() {
                if !std::mem::replace(&mut managed[port.index()], true) {
                    pending.extend(neighbours(port));
                }
            }
            is_first
        });
        end_ports
    }

    /// Tells clients that what they have cached may be stale. Call it after the change.
    pub(crate) fn advance_epoch(&self) {
        self.view.memory.header.epoch.fetch_add(1, Release);
    }

    /// Copies to the shared file the part of a port's PortInfo that clients see.
    pub(crate) fn publish(&self, id: PortId) {
        let (info, record) = (&self.port_info[id.index()], self.view.port_record(id));
        let before = self.view.port(id);
        record.gid_prefix.store(info.gid_prefix, Relaxed);
        record.capability_mask.store(info.capability_mask, Relaxed);
        record.lid.store(info.lid.0, Relaxed);
        record.lmc.store(info.lmc, Relaxed);
        record.sm_lid.store(info.sm_lid.0, Relaxed);
        record.sm_sl.store(info.sm_sl, Relaxed);
        record.mtu.store(info.neighbor_mtu, Relaxed);
        record.subnet_timeout.store(info.subnet_timeout, Relaxed);
        record.vl_cap.store(info.vl_cap, Relaxed);
        record.physical.store(info.physical_state, Relaxed);
        record.state.store(info.state, Release);
        if self.view.port(id) != before {
            self.advance_epoch();
        }
    }

    fn add_nodes(&mut self, topology: &Topology) {
        let mut uses = HashMap::<String, usize>::new();
        for (_, node) in topology.nodes() {
            *uses.entry(NodeDescription::printable(&node.description)).or_default() += 1;
        }
        let (mut first_port, mut text_start) = (0, 0);
        for (id, node) in topology.nodes() {
            let record = self.view.node_record(id);
            record.guid.store(node.guid.0, Relaxed);
            record.system_guid.store(node.system_guid.0, Relaxed);
            record.vendor_id.store(node.vendor_id, Relaxed);
            record.device_id.store(node.device_id, Relaxed);
            let node_type = match node.kind {
                NodeKind::Switch => NodeInfo::SWITCH,
                NodeKind::Adapter if topology.is_router(id) => NodeInfo::ROUTER,
                NodeKind::Adapter => NodeInfo::ADAPTER,
            };
            record.node_type.store(node_type, Relaxed);
            record.port_count.store(node.port_count(), Relaxed);
            record.first_port.store(first_port, Relaxed);
            first_port += port_numbers(node).len() as u32;

            let repeats = uses[&NodeDescription::printable(&node.description)] > 1;
            record.description_repeats.store(repeats.into(), Relaxed);
            record.description_start.store(text_start as u32, Relaxed);
            record.description_length.store(node.description.len() as u32, Relaxed);
            for (slot, byte) in self.view.memory.text[text_start..].iter().zip(node.description.bytes()) {
                slot.store(byte, Relaxed);
            }
            text_start += node.description.len();

            record.table.store(NONE, Relaxed);
            if node.kind == NodeKind::Switch {
                record.table.store(self.switch_info.len() as u32, Relaxed);
                let info = SwitchInfo {
                    linear_fdb_cap: TABLE_LEN as u16,
                    port_state_change: node.links().next().is_some(),
                    enhanced_port0: true,
                    ..SwitchInfo::default()
                };
                self.switch_info.insert(id, info);
            }
        }
    }

    fn add_port(&mut self, node_id: NodeId, node: &Node, number: u8) {
        let id = PortId(self.port_info.len() as u32);
        let (source, record) = (&node.ports[usize::from(number)], self.view.port_record(id));
        let peer = source.link.and_then(|link| self.view.port_id(link.peer.node, link.peer.port));
        let rate = port::rate(node, number);
        record.node.store(node_id.0, Relaxed);
        record.number.store(number, Relaxed);
        record.guid.store(source.guid.0, Relaxed);
        record.peer.store(peer.map_or(NONE, |peer| peer.0), Relaxed);
        record.width.store(rate.width as u8, Relaxed);
        record.speed.store(rate.speed as u8, Relaxed);
        for (slot, key) in record.pkeys.iter().zip(PkeyBlock::default_partition().keys) {
            slot.store(key.0, Relaxed);
        }
        self.port_info.push(port::power_on(node, number));
        self.publish(id);
    }
}

fn port_numbers(node: &Node) -> std::ops::RangeInclusive<u8> {
    u8::from(node.kind == NodeKind::Adapter)..=node.port_count()
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fabric").field(&self.view).finish()
    }
}
