//! Questions about the subnet that several kinds of record ask.

use std::ops::RangeInclusive;

use softib_topo::{End, NodeId, router_rank};
use softib_wire::sa::rate_code;
use softib_wire::smp::{NodeInfo, PortInfo};
use softib_wire::{Gid, Guid, Lid, Mtu, Pkey};

use crate::{Port, Subnet};

/// A port that has a LID.
#[derive(Clone, Copy)]
pub(crate) struct EndPort {
    pub end: End,
    pub guid: Guid,
    pub info: PortInfo,
}

impl EndPort {
    pub fn lid(&self) -> Lid {
        self.info.lid
    }

    pub fn lids(&self) -> RangeInclusive<u16> {
        self.lid().0..=self.lid().0.saturating_add((1 << (self.info.lmc & Lid::MAX_LMC)) - 1)
    }

    pub fn is_switch(&self) -> bool {
        self.end.port == 0
    }

    /// The code of the largest packet that its own link carries.
    pub fn mtu(&self) -> u8 {
        link_mtu(&self.info)
    }

    pub fn rate(&self) -> Option<u8> {
        self.info.rate(&self.info).map(rate_code)
    }
}

pub(crate) fn link_mtu(info: &PortInfo) -> u8 {
    // A switch's base port 0 has no neighbour, and a port may report anything.
    let valid = [info.mtu_cap, info.neighbor_mtu].into_iter().filter_map(Mtu::from_code);
    valid.min().unwrap_or(Mtu::B256) as u8
}

/// A P_Key without its membership bit. Zero is no partition.
pub(crate) fn partition(pkey: Pkey) -> u16 {
    pkey.as_limited().0
}

pub(crate) fn is_multicast(gid: Gid) -> bool {
    gid.prefix >> 56 == 0xff
}

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub subnet: &'a dyn Subnet,
    pub prefix: u64,
}

impl<'a> View<'a> {
    pub fn end_port(self, end: End) -> Option<EndPort> {
        let Port { guid, info, .. } = self.subnet.port(end)?;
        info.lid.is_unicast().then_some(EndPort { end, guid, info })
    }

    /// The end port whose LID and capabilities stand for this port.
    pub fn owner(self, end: End) -> Option<EndPort> {
        self.end_port(if self.is_switch(end.node) { End { port: 0, ..end } } else { end })
    }

    pub fn is_switch(self, node: NodeId) -> bool {
        self.subnet.node_info(node).is_some_and(|info| info.node_type == NodeInfo::SWITCH)
    }

    pub fn by_lid(self, lid: Lid) -> Option<EndPort> {
        self.end_port(self.subnet.port_by_lid(Some(lid).filter(|lid| lid.is_unicast())?)?)
    }

    pub fn by_guid(self, guid: Guid) -> Option<EndPort> {
        self.end_port(self.subnet.port_by_guid(guid)?)
    }

    /// A port answers to the link-local prefix as well as to the subnet's.
    pub fn is_local(self, gid: Gid) -> bool {
        [self.prefix, Gid::DEFAULT_PREFIX].contains(&gid.prefix)
    }

    pub fn by_gid(self, gid: Gid) -> Option<EndPort> {
        self.is_local(gid).then(|| self.by_guid(gid.guid))?
    }

    /// The routers' ports, beginning with the one that is to carry a port's packets to a GID of another subnet.
    pub fn routers_between(self, source: &EndPort, dgid: Gid) -> Vec<EndPort> {
        let mut routers = self.subnet.routers();
        routers.sort_by_key(|&node| {
            self.subnet.node_info(node).map(|info| router_rank([source.guid, dgid.guid], info.guid))
        });
        routers.into_iter().flat_map(|node| self.end_ports_of(node)).collect()
    }

    pub fn gid(self, guid: Guid) -> Gid {
        Gid { prefix: self.prefix, guid }
    }

    pub fn end_ports_of(self, node: NodeId) -> impl Iterator<Item = EndPort> + use<'a> {
        let numbers = self.subnet.node_info(node).map(|info| match info.node_type {
            NodeInfo::SWITCH => 0..=0,
            _ => 1..=info.port_count,
        });
        numbers.into_iter().flatten().filter_map(move |port| self.end_port(End { node, port }))
    }

    /// The end port with this LID or, given none, all of them.
    pub fn end_ports(self, lid: Option<Lid>) -> impl Iterator<Item = EndPort> + use<'a> {
        let nodes = 0..if lid.is_some() { 0 } else { self.subnet.node_count() };
        let all = nodes.flat_map(move |node| self.end_ports_of(NodeId(node)));
        lid.and_then(|lid| self.by_lid(lid)).into_iter().chain(all)
    }

    /// The numbers of the ports that share an end port's LID.
    pub fn port_numbers(self, owner: &EndPort) -> RangeInclusive<u8> {
        match self.subnet.node_info(owner.end.node) {
            Some(info) if owner.is_switch() => 0..=info.port_count,
            _ => owner.end.port..=owner.end.port,
        }
    }

    pub fn pkeys(self, end: End) -> impl Iterator<Item = Pkey> + use<'a> {
        self.subnet.pkeys(end).iter().copied().filter(|&key| partition(key) != 0)
    }

    /// Whether a port is a member, full or limited, of a key's partition. Every port counts as a member of partition 0.
    pub fn is_member(self, end: End, pkey: Pkey) -> bool {
        partition(pkey) == 0 || self.pkeys(end).any(|key| partition(key) == partition(pkey))
    }

    /// The keys with which one port can send to another.
    pub fn common_pkeys(self, from: End, to: End) -> impl Iterator<Item = Pkey> + use<'a> {
        self.pkeys(from).filter(move |key| self.pkeys(to).any(|other| key.admits(other)))
    }

    /// Whether one port may learn of another (IBA 15.4.1). A port with no keys, such as a switch's
    /// that enforces no partition, is hidden from nobody.
    pub fn sees(self, one: End, other: End) -> bool {
        one == other
            || self.common_pkeys(one, other).next().is_some()
            || [one, other].into_iter().any(|end| self.pkeys(end).next().is_none())
    }
}
