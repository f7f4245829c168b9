//! A small fabric, set up through MADs: node1 - leaf1 = leaf2 - node2.
//!
//! Each leaf has its host on port 1, the other leaf on ports 2 and 3, and nothing on port 4.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use softib_fabric::{Fabric, Flow, Packet, PortCounters, PortId, PortStatus, Route, Traffic};
use softib_topo::{End, Node, NodeId, NodeKind, Topology};
use softib_wire::mad::{AttributeId, Mad, Method, Status};
use softib_wire::smp::{
    Data, DirectedPath, LinearForwardingBlock, PkeyBlock, PortInfo, Smp, SwitchInfo, attribute,
};
use softib_wire::transport::Qpn;
use softib_wire::{Guid, Lid, Pkey, PortState, Rate, Sl, Speed, Width};

pub const RATE: Rate = Rate { width: Width::X4, speed: Speed::Fdr10 };
/// Their LIDs are 1, 2, 3, and 4 with 5.
pub const NODE1: NodeId = NodeId(0);
pub const LEAF1: NodeId = NodeId(1);
pub const LEAF2: NodeId = NodeId(2);
pub const NODE2: NodeId = NodeId(3);

pub const TRAFFIC: Traffic = Traffic { packets: 2, words: 100 };

/// The test's clock, which stands at 0 unless a test moves it.
pub fn at(milliseconds: u64) -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + Duration::from_millis(milliseconds)
}

pub fn flow(dlid: u16) -> Flow {
    Flow { dlid: Lid(dlid), sl: Sl::ZERO, pkey: Pkey::DEFAULT, global: None }
}

/// A MAD between two QP1s.
pub fn general(slid: u16, dlid: u16, mad: Mad) -> Packet {
    Packet { source_qpn: Qpn::new(1), dest_qpn: Qpn::new(1), ..Packet::smp(Lid(slid), Lid(dlid), mad) }
}

/// Nodes that start with `leaf` are switches of four ports, and the others adapters of two.
pub fn fabric(nodes: &[&str], cables: &[[(u32, u8); 2]]) -> Fabric {
    fabric_at(RATE, nodes, cables)
}

pub fn fabric_at(rate: Rate, nodes: &[&str], cables: &[[(u32, u8); 2]]) -> Fabric {
    let mut topology = Topology::default();
    for (lid, name) in (1..).zip(nodes) {
        let (kind, ports, own) =
            if name.starts_with("leaf") { (NodeKind::Switch, 4, 0) } else { (NodeKind::Adapter, 2, 1) };
        let mut node = Node::new(kind, Guid(u64::from(lid) << 8), ports, name.to_string());
        (node.ports[own].lid, node.ports[own].lmc) = (Some(Lid(lid)), u8::from(lid == 4));
        topology.add(node);
    }
    for cable in cables {
        let [a, b] = cable.map(|(node, port)| End { node: NodeId(node), port });
        topology.connect(a, b, rate).unwrap();
    }
    Fabric::new(&topology, std::time::Instant::now()).unwrap()
}

pub struct Rig(pub Fabric);

impl Rig {
    pub fn new() -> Self {
        Self::at_rate(RATE)
    }

    pub fn at_rate(rate: Rate) -> Self {
        let cables = [[(0, 1), (1, 1)], [(1, 2), (2, 2)], [(1, 3), (2, 3)], [(2, 1), (3, 1)]];
        Self(fabric_at(rate, &["node1 hca0", "leaf1", "leaf2", "node2 hca0"], &cables))
    }

    pub fn routed() -> Self {
        let mut rig = Self::new();
        rig.load(&[1], &[255, 1, 0, 2, 2, 3]);
        rig.load(&[1, 2], &[255, 2, 2, 0, 1, 1]);
        rig
    }

    pub fn active() -> Self {
        let mut rig = Self::routed();
        let ports: [(&[u8], _); 4] = [(&[], 1..=1), (&[1], 0..=3), (&[1, 2], 0..=3), (&[1, 2, 1], 1..=1)];
        for (path, numbers) in ports {
            numbers.for_each(|number| rig.activate(path, number));
        }
        rig
    }

    pub fn port(&self, node: NodeId, number: u8) -> PortId {
        self.0.view().port_id(node, number).unwrap()
    }

    pub fn status(&self, node: NodeId, number: u8) -> PortStatus {
        self.0.view().port(self.port(node, number))
    }

    pub fn counters(&self, node: NodeId, number: u8) -> PortCounters {
        self.0.counters(self.port(node, number))
    }

    pub fn follow(&self, flow: Flow) -> Result<Route, String> {
        self.0.view().follow(self.port(NODE1, 1), flow).map_err(|error| error.to_string())
    }

    pub fn count(&mut self, flow: Flow) {
        self.0.count_flow(self.port(NODE1, 1), flow, TRAFFIC);
    }

    pub fn arrivals(&mut self) -> Vec<(PortId, Packet)> {
        std::iter::from_fn(|| self.0.poll_arrival()).collect()
    }

    /// Sends from port 1 of the first node, and takes the first arrival, which must be there.
    pub fn exchange(&mut self, packet: Packet) -> Option<Packet> {
        self.0.send(self.port(NODE1, 1), packet, at(0));
        let (port, packet) = self.0.poll_arrival()?;
        assert_eq!(port, self.port(NODE1, 1));
        Some(packet)
    }

    pub fn send(&mut self, dlid: Lid, smp: Smp) -> Option<Smp> {
        self.exchange(Packet::smp(Lid(1), dlid, smp.emit())).map(|packet| Smp::parse(&packet.mad))
    }

    pub fn get(&mut self, path: &[u8], attribute: AttributeId, modifier: u32) -> Option<Smp> {
        self.send(Lid::PERMISSIVE, directed(path, Method::GET, attribute, modifier))
    }

    pub fn set(&mut self, path: &[u8], attribute: AttributeId, modifier: u32, data: Data) -> Status {
        self.send(Lid::PERMISSIVE, Smp { data, ..directed(path, Method::SET, attribute, modifier) })
            .unwrap()
            .status
    }

    pub fn change_port(&mut self, path: &[u8], number: u32, change: impl FnOnce(&mut PortInfo)) -> Status {
        let mut info =
            PortInfo::parse(&self.get(path, attribute::PORT_INFO, number).unwrap().data).unchanged();
        change(&mut info);
        self.set(path, attribute::PORT_INFO, number, info.emit())
    }

    pub fn activate(&mut self, path: &[u8], number: u32) {
        for state in [PortState::Armed, PortState::Active] {
            assert_eq!(self.change_port(path, number, |info| info.state = state as u8), Status::OK);
        }
    }

    /// `number` counts only on a switch.
    pub fn set_pkeys(&mut self, path: &[u8], number: u32, keys: &[u16]) {
        let block = PkeyBlock { keys: std::array::from_fn(|index| Pkey(*keys.get(index).unwrap_or(&0))) };
        assert_eq!(self.set(path, attribute::PKEY_TABLE, number << 16, block.emit()), Status::OK);
    }

    pub fn load(&mut self, path: &[u8], entries: &[u8]) {
        let mut ports = [LinearForwardingBlock::NO_PORT; 64];
        ports[..entries.len()].copy_from_slice(entries);
        assert_eq!(self.set(path, attribute::LINEAR_FORWARDING_TABLE, 0, ports), Status::OK);
        let info = SwitchInfo { linear_fdb_top: Lid(entries.len() as u16 - 1), ..SwitchInfo::default() };
        assert_eq!(self.set(path, attribute::SWITCH_INFO, 0, info.emit()), Status::OK);
    }
}

pub fn directed(path: &[u8], method: Method, attribute: AttributeId, modifier: u32) -> Smp {
    let path = path.iter().try_fold(DirectedPath::LOCAL, |path, &port| path.then(port)).unwrap();
    Smp::request(method, attribute, modifier).along(&path)
}
