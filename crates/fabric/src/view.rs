//! What any process can read of a running fabric.

use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::{fmt, io};

use softib_topo::health::Firmware;
use softib_topo::{NodeId, NodeKind};
use softib_wire::smp::NodeDescription;
use softib_wire::{Gid, Guid, Lid, Mtu, PhysicalState, Pkey, PortState, Rate, Sl, Speed, Width};

use crate::PortId;
use crate::memory::{Memory, NONE, NodeRecord, PortRecord, Table};
use crate::routers::RouterIndex;

/// What never changes about a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeFacts {
    pub kind: NodeKind,
    pub guid: Guid,
    pub system_guid: Guid,
    pub vendor_id: u32,
    pub device_id: u16,
    /// This and the board's PSID are known only from a scan.
    pub firmware: Option<Firmware>,
    pub board: Option<String>,
    pub port_count: u8,
    /// Text from the user, which may hold any character.
    pub description: String,
}

/// A port as it is now. Of a switch's ports, only port 0 has addresses and capabilities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortStatus {
    pub node: NodeId,
    pub number: u8,
    pub guid: Guid,
    pub state: PortState,
    pub physical: PhysicalState,
    pub rate: Rate,
    pub mtu: Mtu,
    pub lid: Lid,
    pub lmc: u8,
    pub sm_lid: Lid,
    pub sm_sl: Sl,
    pub gid_prefix: u64,
    pub capability_mask: u32,
    pub subnet_timeout: u8,
    /// PortInfo's code for the number of data VLs: 4 means eight.
    pub vl_cap: u8,
    /// How often the link has gone down. This and the next two counts wrap. They let a reader notice events that leave
    /// the other fields as they were.
    pub link_downs: u16,
    /// How often the P_Key table has changed.
    pub pkey_changes: u16,
    /// How often a subnet manager has asked clients to register again.
    pub reregistrations: u16,
}

/// Why an end port refused a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    Pkey,
    Qkey,
}

/// A reader of a fabric's shared file. Methods panic on an id that is not of this fabric.
pub struct FabricView {
    pub(crate) memory: Memory,
    pub(crate) router_index: OnceLock<RouterIndex>,
}

impl FabricView {
    /// Maps the file that [`Fabric::file`](crate::Fabric::file) gave. The descriptor may be closed afterwards.
    pub fn open(file: impl AsFd) -> io::Result<Self> {
        Memory::open(file).map(Self::of)
    }

    pub(crate) fn of(memory: Memory) -> Self {
        Self { memory, router_index: OnceLock::new() }
    }

    /// Changes after any change to a route, a [`PortStatus`] or a P_Key table, and is never 0.
    /// To cache an answer, read the epoch before asking.
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.memory.header.epoch.load(Acquire)
    }

    pub fn node_count(&self) -> usize {
        self.memory.nodes.len()
    }

    pub fn port_count(&self) -> usize {
        self.memory.ports.len()
    }

    pub fn node(&self, id: NodeId) -> NodeFacts {
        let record = self.node_record(id);
        let description: Vec<u8> = self.description(id).iter().map(|byte| byte.load(Relaxed)).collect();
        let firmware = std::array::from_fn(|part| record.firmware[part].load(Relaxed));
        let board = record.board.iter().map(|byte| byte.load(Relaxed)).take_while(u8::is_ascii_graphic);
        NodeFacts {
            firmware: (firmware != [0; 3]).then_some(Firmware(firmware)),
            board: Some(String::from_iter(board.map(char::from))).filter(|board| !board.is_empty()),
            kind: if self.is_switch(id) { NodeKind::Switch } else { NodeKind::Adapter },
            guid: Guid(record.guid.load(Relaxed)),
            system_guid: Guid(record.system_guid.load(Relaxed)),
            vendor_id: record.vendor_id.load(Relaxed),
            device_id: record.device_id.load(Relaxed),
            port_count: record.port_count.load(Relaxed),
            description: String::from_utf8_lossy(&description).into_owned(),
        }
    }

    /// `None` if there is no such node or port.
    pub fn port_id(&self, node: NodeId, number: u8) -> Option<PortId> {
        let record = self.memory.nodes.get(node.index())?;
        let offset = number.checked_sub(if self.is_switch(node) { 0 } else { 1 })?;
        let id = PortId(record.first_port.load(Relaxed) + u32::from(offset));
        (number <= record.port_count.load(Relaxed)).then_some(id)
    }

    pub fn port(&self, id: PortId) -> PortStatus {
        let record = self.port_record(id);
        PortStatus {
            state: self.state(id),
            node: self.node_of(id),
            number: self.number(id),
            guid: Guid(record.guid.load(Relaxed)),
            physical: PhysicalState::from_code(record.physical.load(Relaxed))
                .unwrap_or(PhysicalState::Polling),
            rate: Rate {
                width: Width::ALL[usize::from(record.width.load(Relaxed))],
                speed: Speed::ALL[usize::from(record.speed.load(Relaxed))],
            },
            mtu: self.mtu(id),
            lid: self.lid(id),
            lmc: record.lmc.load(Relaxed),
            sm_lid: Lid(record.sm_lid.load(Relaxed)),
            sm_sl: Sl::new(record.sm_sl.load(Relaxed)),
            gid_prefix: record.gid_prefix.load(Relaxed),
            capability_mask: record.capability_mask.load(Relaxed),
            subnet_timeout: record.subnet_timeout.load(Relaxed),
            vl_cap: record.vl_cap.load(Relaxed),
            link_downs: record.link_downs.load(Relaxed),
            pkey_changes: record.pkey_changes.load(Relaxed),
            reregistrations: record.reregistrations.load(Relaxed),
        }
    }

    /// Whether there is a cable, and every port that has a link is Active.
    pub fn subnet_is_up(&self) -> bool {
        let header = &self.memory.header;
        header.cables.load(Relaxed) != 0 && header.waiting_ports.load(Acquire) == 0
    }

    /// `None` beyond the end of the table, and on a switch's external ports, whose tables only filter.
    pub fn pkey(&self, id: PortId, index: u16) -> Option<Pkey> {
        self.pkeys(id).keys.get(usize::from(index)).copied().filter(|_| self.is_end_port(id))
    }

    /// The entry by which a port's QP1 accepts a packet that carries `key`: that of a full member, if any.
    pub fn admitting_pkey(&self, id: PortId, key: Pkey) -> Option<(u16, Pkey)> {
        key.entry_in(self.pkeys(id).keys)
    }

    /// A port's partitions in the order of its table, each as a full member's key with the entry to use. The first is
    /// that of the port's own IP interface, and each other has a child.
    pub fn partitions(&self, id: PortId) -> Vec<(Pkey, u16)> {
        let mut found: Vec<(Pkey, u16)> = Vec::new();
        for key in self.pkeys(id).keys.map(Pkey::as_full) {
            if found.iter().all(|(other, _)| *other != key) {
                found.extend(self.admitting_pkey(id, key).map(|(index, _)| (key, index)));
            }
        }
        found
    }

    /// Records a packet that an end port refused. Any process may call it.
    pub fn count_violation(&self, id: PortId, violation: Violation) {
        let Some(tallies) = self.memory.writable_tallies() else { return };
        let count = &tallies.ports[id.index()].violations[violation as usize];
        // The count stays at its maximum.
        let _ = count.fetch_update(Relaxed, Relaxed, |count| count.checked_add(1));
    }

    /// How many packets the port has refused since a Set of its PortInfo last cleared the count.
    pub fn violations(&self, id: PortId, violation: Violation) -> u32 {
        self.memory.tallies.ports[id.index()].violations[violation as usize].load(Relaxed)
    }

    /// A port's name for messages, such as `leaf1 port 3`. It is safe to print.
    pub fn name(&self, id: PortId) -> String {
        format!("{} port {}", self.node_name(self.node_of(id)), self.number(id))
    }

    /// A node's name for messages: its description, and its GUID where that is not enough.
    pub fn node_name(&self, id: NodeId) -> String {
        let NodeFacts { description, guid, .. } = self.node(id);
        match NodeDescription::printable(&description) {
            name if name.is_empty() => guid.to_string(),
            name if self.node_record(id).description_repeats.load(Relaxed) != 0 => format!("{name} ({guid})"),
            name => name,
        }
    }

    pub(crate) fn description(&self, id: NodeId) -> &[AtomicU8] {
        let record = self.node_record(id);
        let text = &self.memory.text[record.description_start.load(Relaxed) as usize..];
        &text[..record.description_length.load(Relaxed) as usize]
    }

    pub(crate) fn node_record(&self, id: NodeId) -> &NodeRecord {
        &self.memory.nodes[id.index()]
    }

    pub(crate) fn port_record(&self, id: PortId) -> &PortRecord {
        &self.memory.ports[id.index()]
    }

    pub(crate) fn table(&self, node: NodeId) -> Option<&Table> {
        self.memory.tables.get(self.node_record(node).table.load(Relaxed) as usize)
    }

    pub(crate) fn is_switch(&self, node: NodeId) -> bool {
        self.node_record(node).table.load(Relaxed) != NONE
    }

    /// The number of a node's last port.
    pub(crate) fn last_number(&self, node: NodeId) -> u8 {
        self.node_record(node).port_count.load(Relaxed)
    }

    /// The indices of a node's ports.
    pub(crate) fn port_range(&self, node: NodeId) -> Range<u32> {
        let first = self.node_record(node).first_port.load(Relaxed);
        let count = u32::from(self.last_number(node)) + u32::from(self.is_switch(node));
        first..first + count
    }

    pub(crate) fn node_of(&self, id: PortId) -> NodeId {
        NodeId(self.port_record(id).node.load(Relaxed))
    }

    pub(crate) fn number(&self, id: PortId) -> u8 {
        self.port_record(id).number.load(Relaxed)
    }

    /// The port that has the addresses: an adapter's port itself, or a switch's port 0.
    pub(crate) fn end_port(&self, id: PortId) -> PortId {
        self.port_id(self.node_of(id), 0).unwrap_or(id)
    }

    pub(crate) fn is_end_port(&self, id: PortId) -> bool {
        self.end_port(id) == id
    }

    pub(crate) fn is_unplugged(&self, id: PortId) -> bool {
        self.port_record(id).is_unplugged.load(Relaxed) != 0
    }

    /// The other end of the port's cable, plugged in or not.
    pub fn peer(&self, id: PortId) -> Option<PortId> {
        Some(PortId(self.port_record(id).peer.load(Relaxed))).filter(|peer| peer.0 != NONE)
    }

    pub(crate) fn state(&self, id: PortId) -> PortState {
        PortState::from_code(self.port_record(id).state.load(Acquire)).unwrap_or(PortState::Down)
    }

    pub(crate) fn mtu(&self, id: PortId) -> Mtu {
        Mtu::from_code(self.port_record(id).mtu.load(Relaxed)).unwrap_or(Mtu::B256)
    }

    pub fn gid(&self, id: PortId) -> Gid {
        let record = self.port_record(id);
        Gid { prefix: record.gid_prefix.load(Relaxed), guid: Guid(record.guid.load(Relaxed)) }
    }

    pub(crate) fn lid(&self, id: PortId) -> Lid {
        Lid(self.port_record(id).lid.load(Relaxed))
    }
}

impl fmt::Debug for FabricView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FabricView {{ nodes: {}, epoch: {} }}", self.node_count(), self.epoch())
    }
}
