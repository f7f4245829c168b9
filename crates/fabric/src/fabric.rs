//! The daemon's side of a fabric: powering it on, and publishing changes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Instant;
use std::{fmt, io};

use softib_topo::health::Health;
use softib_topo::{End, Node, NodeId, NodeKind, Subnets, Topology};
use softib_wire::smp::{LinearForwardingBlock, NodeDescription, NodeInfo, SwitchInfo, data_vls};
use softib_wire::{Guid, PortState, Rate};

use crate::agent::{ArbitrationTables, CongestionSettings};
use crate::cm_counters::CmCounters;
use crate::counters::Counters;
use crate::guests::Guest;
use crate::memory::{Counts, Memory, NONE, TABLE_LEN};
use crate::port::Port;
use crate::tables::{self, DEFAULT_SL_TO_VL, MULTICAST_TABLE_LEN};
use crate::taps::Captured;
use crate::timers::{Timer, Timers};
use crate::traps::Traps;
use crate::{FabricView, PKEY_TABLE_LEN, Packet, Policy, PortId};

/// A running fabric. Nodes keep the ids that they have in the topology.
pub struct Fabric {
    file: OwnedFd,
    pub(crate) view: FabricView,
    /// Every port's state. The shared file holds a copy of the fields that clients need.
    pub(crate) ports: Vec<Port>,
    /// Each switch's SwitchInfo, in the order of their forwarding tables.
    pub(crate) switches: Vec<SwitchInfo>,
    /// The first word of the pool that no table has taken.
    pub(crate) pool_used: u32,
    /// The VL arbitration tables of the ports that differ from the default.
    pub(crate) arbitration: HashMap<PortId, ArbitrationTables>,
    /// The congestion settings of the end ports that have been configured.
    pub(crate) congestion: HashMap<PortId, CongestionSettings>,
    /// The best rate of each cable that has been degraded, under both of its ends.
    pub(crate) rate_limits: HashMap<PortId, Rate>,
    pub(crate) guests: HashMap<NodeId, Guest>,
    /// By GUID, each port that has been closed, with its count of link failures just after that.
    pub(crate) closures: HashMap<Guid, (PortId, u16)>,
    pub(crate) unplugged_cables: usize,
    pub(crate) unpowered_nodes: usize,
    /// The nodes that [`Self::take_changed_nodes`] has yet to report.
    changed_nodes: HashSet<NodeId>,
    pub(crate) captured: Captured,
    pub(crate) counters: Counters,
    pub(crate) cm_counters: CmCounters,
    pub(crate) traps: Traps,
    pub(crate) timers: Timers,
    pub(crate) arrivals: VecDeque<(PortId, Packet)>,
    pub(crate) departures: VecDeque<crate::DepartingMad>,
    pub(crate) powered_on: Instant,
}

impl Fabric {
    /// Cabled ports start in Init with the topology's LIDs, the others Down, and tables empty.
    pub fn new(topology: &Topology, now: Instant) -> io::Result<Self> {
        let nodes = || topology.nodes().map(|(_, node)| node);
        let counts = Counts {
            nodes: nodes().len(),
            ports: nodes().map(|node| port_numbers(node).len()).sum(),
            switches: topology.count(NodeKind::Switch),
            pool_words: tables::POOL_START as usize + nodes().map(tables::pool_words).sum::<usize>(),
            text_bytes: nodes().map(|node| node.description.len()).sum(),
        };
        let (file, memory) = Memory::create(&counts)?;
        let mut fabric = Self {
            file,
            view: FabricView::of(memory),
            ports: Vec::with_capacity(counts.ports),
            switches: Vec::with_capacity(counts.switches),
            pool_used: tables::POOL_START,
            arbitration: HashMap::new(),
            congestion: HashMap::new(),
            rate_limits: HashMap::new(),
            guests: HashMap::new(),
            closures: HashMap::new(),
            unplugged_cables: 0,
            unpowered_nodes: 0,
            changed_nodes: HashSet::new(),
            captured: Captured::default(),
            counters: Counters::new(counts.ports),
            cm_counters: CmCounters::default(),
            traps: Traps::default(),
            timers: Timers::default(),
            arrivals: VecDeque::new(),
            departures: VecDeque::new(),
            powered_on: now,
        };
        fabric.set_policy(Policy::LENIENT);
        fabric.add_nodes(topology);
        let subnets = topology.routers().next().map(|_| Subnets::of(topology));
        for (id, node) in topology.nodes() {
            for (number, port) in port_numbers(node).zip(Port::power_on(node)) {
                let subnet =
                    subnets.as_ref().and_then(|subnets| subnets.number(End { node: id, port: number }));
                fabric.add_port(id, node, number, port, subnet);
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

    /// When [`handle_timeout`](Self::handle_timeout) next has work: a trap to send again, or a lease that ends.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some((port, timer)) = self.timers.pop_due(now) {
            match timer {
                Timer::Trap(trap) => self.send_trap(port, trap, now),
                Timer::MKeyLease => self.ports[port.index()].info.m_key_protect_bits = 0,
                Timer::CcKeyLease => self.end_cc_key_lease(port),
            }
        }
    }

    /// The nodes on which some port's [`PortStatus`](crate::PortStatus) has changed since the last call.
    pub fn take_changed_nodes(&mut self) -> HashSet<NodeId> {
        std::mem::take(&mut self.changed_nodes)
    }

    pub(crate) fn switch_mut(&mut self, node: NodeId) -> Option<&mut SwitchInfo> {
        self.switches.get_mut(self.view.node_record(node).table.load(Relaxed) as usize)
    }

    /// Tells clients that what they have cached may be stale. Call it after the change.
    pub(crate) fn advance_epoch(&self) {
        self.view.memory.header.epoch.fetch_add(1, Release);
    }

    /// Advances the epoch, and notes the port's node. Call it after any change to a port's `PortStatus`.
    pub(crate) fn announce_port_change(&mut self, id: PortId) {
        self.changed_nodes.insert(self.view.node_of(id));
        self.advance_epoch();
    }

    /// Copies to the shared file the part of a port's PortInfo that clients see.
    pub(crate) fn publish(&mut self, id: PortId) {
        let (port, record) = (&self.ports[id.index()], self.view.port_record(id));
        let info = &port.info;
        let before = self.view.port(id);
        let mut filters_changed = false;
        for (slot, value) in [
            (&record.data_vls, data_vls(info.operational_vls)),
            (&record.enforces_inbound, info.partition_enforcement_inbound.into()),
            (&record.enforces_outbound, info.partition_enforcement_outbound.into()),
        ] {
            filters_changed |= slot.load(Relaxed) != value;
            slot.store(value, Relaxed);
        }
        record.width.store(port.rate.width as u8, Relaxed);
        record.speed.store(port.rate.speed as u8, Relaxed);
        record.gid_prefix.store(info.gid_prefix, Relaxed);
        record.capability_mask.store(info.capability_mask, Relaxed);
        record.lid.store(info.lid.0, Relaxed);
        record.lmc.store(info.lmc, Relaxed);
        record.sm_lid.store(info.sm_lid.0, Relaxed);
        record.sm_sl.store(info.sm_sl.get(), Relaxed);
        record.mtu.store(info.neighbor_mtu, Relaxed);
        record.subnet_timeout.store(info.subnet_timeout, Relaxed);
        record.vl_cap.store(info.vl_cap, Relaxed);
        record.physical.store(info.physical_state, Relaxed);
        record.state.store(info.state, Release);
        let after = self.view.port(id);
        let waits = |state| port.cable.is_some() && matches!(state, PortState::Init | PortState::Armed);
        match (waits(before.state), waits(after.state)) {
            (false, true) => _ = self.view.memory.header.waiting_ports.fetch_add(1, Release),
            (true, false) => _ = self.view.memory.header.waiting_ports.fetch_sub(1, Release),
            _ => {}
        }
        if after != before {
            self.announce_port_change(id);
        } else if filters_changed {
            self.advance_epoch();
        }
    }

    /// Gives nodes the firmware, and ports the counters, that a scan found. Call it before any client looks.
    pub fn take_on(&mut self, topology: &Topology, health: &Health) {
        for (id, node) in topology.nodes() {
            if let Some(known) = health.node(topology, id) {
                let record = self.view.node_record(id);
                let (version, board) =
                    (known.firmware.map_or([0; 3], |it| it.0), known.board.as_deref().unwrap_or(""));
                record.firmware.iter().zip(version).for_each(|(slot, part)| slot.store(part, Relaxed));
                record.board.iter().zip(board.bytes()).for_each(|(slot, byte)| slot.store(byte, Relaxed));
            }
            for port in 1..=node.port_count() {
                let counts = health.counters(topology, End { node: id, port });
                let Some((port, counts)) = self.view.port_id(id, port).zip(counts) else { continue };
                counts.iter().for_each(|(counter, value)| self.set_counter(port, counter, value));
            }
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
                record.table.store(self.switches.len() as u32, Relaxed);
                self.switches.push(switch_at_power_on(node));
            }
        }
    }

    fn add_port(&mut self, node_id: NodeId, node: &Node, number: u8, port: Port, subnet: Option<usize>) {
        let id = PortId(self.ports.len() as u32);
        let (source, record) = (&node.ports[usize::from(number)], self.view.port_record(id));
        let peer = source.link.and_then(|link| self.view.port_id(link.peer.node, link.peer.port));
        record.node.store(node_id.0, Relaxed);
        record.number.store(number, Relaxed);
        record.subnet.store(subnet.unwrap_or(0) as u16, Relaxed);
        record.guid.store(source.guid.0, Relaxed);
        record.peer.store(peer.map_or(NONE, |peer| peer.0), Relaxed);
        record.sl_to_vl.store(DEFAULT_SL_TO_VL.packed, Relaxed);
        if peer.is_some_and(|peer| peer < id) {
            self.view.memory.header.cables.fetch_add(1, Relaxed);
        }
        self.ports.push(port);
        self.publish(id);
    }
}

pub(crate) fn switch_at_power_on(node: &Node) -> SwitchInfo {
    SwitchInfo {
        linear_fdb_cap: TABLE_LEN as u16,
        port_state_change: node.links().next().is_some(),
        multicast_fdb_cap: MULTICAST_TABLE_LEN as u16,
        default_port: LinearForwardingBlock::NO_PORT,
        default_multicast_primary_port: LinearForwardingBlock::NO_PORT,
        default_multicast_not_primary_port: LinearForwardingBlock::NO_PORT,
        optimized_sl_to_vl: 1,
        partition_enforcement_cap: PKEY_TABLE_LEN,
        inbound_enforcement_cap: true,
        outbound_enforcement_cap: true,
        enhanced_port0: true,
        ..SwitchInfo::default()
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
