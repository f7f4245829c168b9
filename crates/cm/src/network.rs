//! What the connection managers need to know of the hosts that they serve.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use softib_verbs::{Address, GlobalRoute};
use softib_wire::roce::{RoceDriver, Station};
use softib_wire::sa::PathRecord;
use softib_wire::{Gid, Guid, Lid, Mtu, Pkey, PortId, Sl};

use crate::SocketAddress;

/// A host's position among the fabric's hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(pub usize);

/// The hosts, ports and addresses that the connection managers serve.
pub trait Network {
    fn host_name(&self, host: HostId) -> &str;
    /// The name of every host's first interface, such as `ib0`.
    fn first_interface_name(&self) -> String;
    /// A host's ports, in the order of its interfaces. Never empty.
    fn ports(&self, host: HostId) -> Vec<Port>;
    /// `None` unless the port is a host's.
    fn port(&self, id: PortId) -> Option<Port>;
    /// The port whose interface has this address.
    fn port_at(&self, address: IpAddr) -> Option<Port>;
    /// Whether a host would look for this address on its adapters' interfaces.
    fn is_on_link(&self, address: IpAddr) -> bool;
    fn pkeys(&self, id: PortId) -> Vec<Pkey>;

    /// A port with its child interface for a partition, if it has one.
    fn child(&self, _port: PortId, _pkey: Pkey) -> Option<Port> {
        None
    }

    /// For the GID of a node beyond a running gateway: the gateway's port, and the MTU to ask for.
    fn gateway_to(&self, _gid: Gid) -> Option<(Port, Mtu)> {
        None
    }

    /// Whether another's connection manager answers for an address: a guest's, or an external node's.
    fn has_own_manager(&self, _address: IpAddr) -> bool {
        false
    }

    /// Whether the machine that all the hosts are on has this address on an interface of its own.
    fn is_the_machines(&self, _address: Ipv4Addr) -> bool {
        false
    }

    /// If a GID is that of a port in another subnet, what keeps a port's packets from it.
    fn obstacle_beyond(&self, _from: PortId, _dgid: Gid) -> Option<String> {
        None
    }

    /// The index of a partition in a port's P_Key table. A full member's entry is preferred.
    fn pkey_index(&self, id: PortId, pkey: Pkey) -> Option<u16> {
        pkey.as_full().entry_in(self.pkeys(id)).map(|(index, _)| index)
    }
}

/// A host's port as it is now, with its interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub id: PortId,
    pub host: HostId,
    pub node_guid: Guid,
    pub number: u8,
    /// Set on a RoCE port, which has no LIDs and no subnet administrator.
    pub station: Option<Station>,
    pub roce_driver: RoceDriver,
    /// The GID at index 0.
    pub gid: Gid,
    pub mtu: Mtu,
    pub lid: Lid,
    pub lmc: u8,
    pub sm_lid: Lid,
    pub sm_sl: Sl,
    pub is_active: bool,
    /// Changes whenever the subnet administrator may have forgotten what the port had joined.
    pub registration: u32,
    pub interface_index: u32,
    pub ipv4: Ipv4Addr,
    pub ipv6: Ipv6Addr,
    /// Set where `ipv4` is that of the port's child interface for a partition.
    pub child_of: Option<Pkey>,
}

impl Port {
    /// The port's own GID for traffic with `address`.
    pub(crate) fn gid_for(&self, address: &SocketAddress) -> Gid {
        address.ip().map_or(self.gid, |ip| self.gid_like(Gid::from_ip(ip)))
    }

    pub(crate) fn path_bits(&self, lid: Lid) -> u8 {
        lid.path_bits(self.lmc)
    }

    /// How this port addresses packets along a path that starts here.
    pub(crate) fn address(&self, path: &PathRecord) -> Address {
        Address {
            port: self.number,
            dlid: path.dlid,
            sl: path.sl,
            source_path_bits: self.path_bits(path.slid),
            static_rate: path.rate,
            global: self.needs_grh(path).then_some(GlobalRoute {
                dgid: path.dgid,
                flow_label: path.flow_label,
                sgid_index: self.gid_index_like(path.dgid),
                hop_limit: path.hop_limit,
                traffic_class: path.traffic_class,
            }),
        }
    }
}
