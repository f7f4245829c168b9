//! A chain of switches with hosts on each, which a test may change at will.

use std::cell::Cell;
use std::collections::HashMap;

use softib_sa::{Port, QosLevel, QosQuery, Subnet};
use softib_topo::{End, NodeId};
use softib_wire::smp::{Data, NodeDescription, NodeInfo, PortInfo, SmInfo, SwitchInfo};
use softib_wire::{Gid, Guid, Lid, Mtu, Pkey, Rate, Sl, Speed, Width};

/// A switch's port 1 leads to the previous switch, 2 to the next, and the rest to hosts.
pub const FIRST_HOST_PORT: u8 = 3;
pub const M_KEY: u64 = 0x5ec2e7;
pub const MLIDS: u16 = 40;
const EDR: Rate = Rate { width: Width::X4, speed: Speed::Edr };

/// Switches come first. Node `n` has the LIDs from `4 * (n + 1)` on, and hosts have `lmc`.
pub struct Model {
    switches: u32,
    hosts_each: u32,
    lmc: u8,
    pub pkeys: HashMap<End, Vec<Pkey>>,
    pub rates: HashMap<End, Rate>,
    pub mtus: HashMap<End, Mtu>,
    pub routes: HashMap<(NodeId, Lid), u8>,
    pub lanes: HashMap<End, [u8; 8]>,
    pub multicast: HashMap<(NodeId, Lid), u16>,
    /// How often a port was read.
    pub reads: Cell<usize>,
}

pub fn switch(index: u32) -> End {
    End { node: NodeId(index), port: 0 }
}

pub fn guid(end: End) -> Guid {
    Guid(0x1000_0000 + u64::from(end.node.0))
}

pub fn gid(end: End) -> Gid {
    Gid { prefix: Gid::DEFAULT_PREFIX, guid: guid(end) }
}

pub fn lid(end: End) -> Lid {
    Lid(4 * (end.node.0 as u16 + 1))
}

impl Model {
    pub fn new(switches: u32, hosts_each: u32, lmc: u8) -> Self {
        let (pkeys, rates, mtus, routes, lanes, multicast, reads) = Default::default();
        Self { switches, hosts_each, lmc, pkeys, rates, mtus, routes, lanes, multicast, reads }
    }

    pub fn host(&self, index: u32) -> End {
        End { node: NodeId(self.switches + index), port: 1 }
    }

    fn end_port(&self, node: u64) -> Option<End> {
        let port = u8::from(node >= self.switches.into());
        (node < self.node_count().into()).then_some(End { node: NodeId(node as u32), port })
    }

    fn peer(&self, End { node: NodeId(node), port }: End) -> Option<End> {
        let (node, port) = match (node.checked_sub(self.switches), port) {
            (Some(host), _) => (host / self.hosts_each, FIRST_HOST_PORT + (host % self.hosts_each) as u8),
            (None, 0) => return None,
            (None, 1) => (node.checked_sub(1)?, 2),
            (None, 2) => (Some(node + 1).filter(|&next| next < self.switches)?, 1),
            (None, _) => (self.switches + node * self.hosts_each + u32::from(port - FIRST_HOST_PORT), 1),
        };
        Some(End { node: NodeId(node), port })
    }
}

impl Subnet for Model {
    fn own_port(&self) -> End {
        switch(0)
    }

    fn routers(&self) -> Vec<NodeId> {
        Vec::new()
    }

    fn node_count(&self) -> u32 {
        self.switches * (1 + self.hosts_each)
    }

    fn node_info(&self, node: NodeId) -> Option<NodeInfo> {
        let (node_type, port_count) = match self.end_port(node.0.into())?.port {
            0 => (NodeInfo::SWITCH, 2 + self.hosts_each as u8),
            _ => (NodeInfo::ADAPTER, 1),
        };
        Some(NodeInfo {
            node_type,
            port_count,
            guid: guid(switch(node.0)),
            partition_cap: 64,
            ..NodeInfo::default()
        })
    }

    fn description(&self, node: NodeId) -> NodeDescription {
        NodeDescription::new(&format!("node {}", node.0))
    }

    fn switch_info(&self, node: NodeId) -> Option<SwitchInfo> {
        let linear_fdb_top = Lid(4 * self.node_count() as u16 + 3);
        let info = SwitchInfo { linear_fdb_top, multicast_fdb_cap: MLIDS, ..SwitchInfo::default() };
        (node.0 < self.switches).then_some(info)
    }

    fn port(&self, end: End) -> Option<Port> {
        self.reads.set(self.reads.get() + 1);
        let owner = self.end_port(end.node.0.into())?;
        if !(owner.port..=self.node_info(end.node)?.port_count).contains(&end.port) {
            return None;
        }
        let peer = self.peer(end);
        let mtu_cap = *self.mtus.get(&end).unwrap_or(&Mtu::B4096) as u8;
        let mut info = PortInfo { mtu_cap, ..PortInfo::default() };
        let rate = [Some(end), peer].into_iter().find_map(|end| self.rates.get(&end?));
        info.set_rate(*rate.unwrap_or(&EDR));
        if end == owner {
            info.advertise(EDR);
            info = PortInfo { lid: lid(end), lmc: self.lmc * end.port, m_key: M_KEY, guid_cap: 12, ..info };
        }
        Some(Port { guid: guid(end), info, peer })
    }

    fn port_by_lid(&self, lid: Lid) -> Option<End> {
        self.end_port((lid.0 / 4).checked_sub(1)?.into()).filter(|end| lid.0 % 4 < 1 << (self.lmc * end.port))
    }

    fn port_by_guid(&self, wanted: Guid) -> Option<End> {
        self.end_port(wanted.0.checked_sub(guid(switch(0)).0)?)
    }

    fn node_by_guid(&self, guid: Guid) -> Option<NodeId> {
        self.port_by_guid(guid).map(|end| end.node)
    }

    fn pkeys(&self, end: End) -> &[Pkey] {
        let default: &[Pkey] =
            if self.end_port(end.node.0.into()) == Some(end) { &[Pkey::DEFAULT] } else { &[] };
        self.pkeys.get(&end).map_or(default, Vec::as_slice)
    }

    fn route(&self, switch: NodeId, lid: Lid) -> Option<u8> {
        self.switch_info(switch)?;
        let target = self.port_by_lid(lid)?;
        let last = self.peer(target).unwrap_or(target);
        let port = match last.node.cmp(&switch) {
            std::cmp::Ordering::Less => 1,
            std::cmp::Ordering::Equal => last.port,
            std::cmp::Ordering::Greater => 2,
        };
        Some(*self.routes.get(&(switch, lid)).unwrap_or(&port))
    }

    fn multicast_ports(&self, switch: NodeId, mlid: Lid, position: u8) -> u16 {
        self.multicast.get(&(switch, mlid)).filter(|_| position == 0).copied().unwrap_or(0)
    }

    fn sl_to_vl(&self, output: End, _input: u8) -> Option<[u8; 8]> {
        self.lanes.get(&output).copied()
    }

    fn vl_arbitration(&self, end: End, block: u8) -> Option<Data> {
        Some([10 * end.port + block; 64])
    }

    fn qos_level(&self, _query: &QosQuery) -> Option<&QosLevel> {
        None
    }

    fn partition_sl(&self, _pkey: Pkey) -> Sl {
        Sl::ZERO
    }

    fn multicast_capacity(&self) -> u16 {
        let switches = (0..self.node_count()).filter_map(|node| self.switch_info(NodeId(node)));
        switches.map(|info| info.multicast_fdb_cap).filter(|&cap| cap != 0).min().unwrap_or(u16::MAX)
    }

    fn managers(&self) -> Vec<SmInfo> {
        let master = SmInfo { guid: guid(switch(0)), sm_key: 7, activity_count: 9, priority: 5, state: 3 };
        vec![master, SmInfo { guid: guid(self.host(1)), priority: 1, state: 2, ..master }]
    }
}
