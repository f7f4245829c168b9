//! Shows the connection manager the cluster's hosts, ports and addresses.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use softib_cm::{HostId, Network, Port};
use softib_fabric::{FabricView, PortId};
use softib_hostnet::{Interface, Plan, Subnet, interface_name};
use softib_wire::{Gid, Mtu, Pkey, PortState};

use crate::cluster::Cluster;

/// Finds hosts' interfaces with no search. The tables are made on first use, since many fabrics see no connection.
#[derive(Default)]
pub struct Interfaces {
    by_port: OnceCell<HashMap<PortId, Interface>>,
    by_link_local: OnceCell<HashMap<Ipv6Addr, Interface>>,
}

impl Interfaces {
    pub fn of<'a>(&'a self, cluster: &'a Cluster) -> Hosts<'a> {
        Hosts { plan: &cluster.plan, view: cluster.view(), interfaces: self }
    }
}

/// The hosts as they are now.
pub struct Hosts<'a> {
    plan: &'a Plan,
    view: &'a FabricView,
    interfaces: &'a Interfaces,
}

impl Hosts<'_> {
    fn describe(&self, interface: Interface) -> Port {
        let port = self.view.presented(interface.port);
        Port {
            id: interface.port,
            host: HostId(interface.host),
            node_guid: self.view.node(port.node).guid,
            number: port.number,
            station: self.view.station(interface.port),
            roce_driver: self.view.roce_driver(interface.port),
            gid: self.view.gids(interface.port)[0],
            mtu: port.mtu,
            lid: port.lid,
            lmc: port.lmc,
            sm_lid: port.sm_lid,
            sm_sl: port.sm_sl,
            is_active: port.state == PortState::Active,
            registration: u32::from(port.link_downs) << 16 | u32::from(port.reregistrations),
            interface_index: interface.ifindex,
            ipv4: interface.ipv4,
            ipv6: interface.link_local(),
            child_of: None,
        }
    }

    fn interface(&self, id: PortId) -> Option<Interface> {
        let all = || self.plan.all_interfaces().map(|own| (own.port, own)).collect();
        self.interfaces.by_port.get_or_init(all).get(&id).copied()
    }

    fn interface_with(&self, link_local: Ipv6Addr) -> Option<Interface> {
        let all = || {
            let mut all = HashMap::new();
            // Where a file gives two ports one GUID, the first has the address.
            self.plan.all_interfaces().for_each(|own| _ = all.entry(own.link_local()).or_insert(own));
            all
        };
        self.interfaces.by_link_local.get_or_init(all).get(&link_local).copied()
    }
}

impl Network for Hosts<'_> {
    fn host_name(&self, host: HostId) -> &str {
        self.plan.host_name(host.0)
    }

    fn first_interface_name(&self) -> String {
        interface_name(self.plan.link_layer(), 0)
    }

    fn ports(&self, host: HostId) -> Vec<Port> {
        self.plan.interfaces(host.0).map(|interface| self.describe(interface)).collect()
    }

    fn port(&self, id: PortId) -> Option<Port> {
        self.interface(id).map(|interface| self.describe(interface))
    }

    fn child(&self, id: PortId, pkey: Pkey) -> Option<Port> {
        let is_child = self.view.partitions(id).iter().skip(1).any(|(own, _)| *own == pkey);
        let interface = self.interface(id).filter(|_| is_child)?;
        let ipv4 = self.plan.address_on(Subnet::Partition(pkey), interface)?;
        Some(Port { ipv4, child_of: Some(pkey), ..self.describe(interface) })
    }

    fn port_at(&self, address: IpAddr) -> Option<Port> {
        if let IpAddr::V4(address) = address
            && let Some((Subnet::Partition(pkey), interface)) = self.plan.on_further_subnet(address)
        {
            return self.child(interface.port, pkey);
        }
        let interface = match address {
            IpAddr::V4(_) => self.plan.interface_at(address),
            // Linux has no route to an IPv4 address in IPv6's form, so only link-local ones count.
            IpAddr::V6(address) => self.interface_with(address),
        };
        interface.map(|interface| self.describe(interface))
    }

    fn gateway_to(&self, gid: Gid) -> Option<(Port, Mtu)> {
        let gateway =
            self.view.gateway().filter(|gateway| gateway.is_running && self.view.is_foreign(gid))?;
        Some((self.port(gateway.port)?, gateway.mtu))
    }

    fn has_own_manager(&self, address: IpAddr) -> bool {
        let is_guests = |port: Port| self.view.guest(self.view.port(port.id).node).is_some();
        self.port_at(address).map_or_else(|| self.view.is_foreign(Gid::from_ip(address)), is_guests)
    }

    fn is_on_link(&self, address: IpAddr) -> bool {
        match address {
            IpAddr::V4(address) => self.plan.is_in_subnet(address),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
    }

    /// Only a local address can be both a socket's source and its destination. Nothing is sent.
    fn is_the_machines(&self, address: Ipv4Addr) -> bool {
        let reaches_itself = |socket: UdpSocket| socket.connect(socket.local_addr()?);
        !(self.plan.has_namespaces()
            || address.is_loopback()
            || address.is_unspecified()
            || address.is_multicast())
            && UdpSocket::bind((address, 0)).and_then(reaches_itself).is_ok()
    }

    fn obstacle_beyond(&self, from: PortId, dgid: Gid) -> Option<String> {
        let to = self.view.port_beyond(from, dgid)?;
        let why = match self.view.gid(to) {
            own if own != dgid => format!("its GID is {own}"),
            _ => self.view.obstacle_between(from, to)?,
        };
        Some(format!("{} is in another subnet, and {why}", self.view.name(to)))
    }

    fn pkeys(&self, id: PortId) -> Vec<Pkey> {
        (0..self.view.pkey_table_len()).map_while(|index| self.view.pkey(id, index)).collect()
    }
}
