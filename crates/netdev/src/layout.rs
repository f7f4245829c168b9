//! Which interfaces a host has, and their names and addresses.

use std::cell::Cell;
use std::net::Ipv4Addr;

use anyhow::Result;
use softib_hostnet::taps::Folder;
use softib_hostnet::{self as net, Host, Network, Subnet, namespaces};
use softib_ipoib::{Eoib, Ipoib};
use softib_wire::roce::{LinkLayer, Station};
use softib_wire::{Gid, Mtu, Pkey};

use crate::interface::{Encapsulation, Interface};
use crate::nic::{Description, Nic};
use crate::protocol::Setup;

const EOIB: &str = "eoib0";
const ETHERNET_MTU: u16 = 1500;

type Port = net::Interface;

/// Creates a host's interfaces.
pub struct Layout<'a> {
    pub host: &'a Host,
    pub network: &'a Network,
    /// The device of each of the host's ports, by the port's number.
    pub devices: Vec<u32>,
    setup: Setup,
    /// The highest interface index so far. Further interfaces come after the ports' own, since programs take the first
    /// that they find.
    last_index: Cell<u32>,
    /// Whether an interface that is made now may have been there before: after a restart, or once the host is up.
    pub may_be_known: bool,
}

impl<'a> Layout<'a> {
    pub fn new(
        host: &'a Host,
        network: &'a Network,
        devices: Vec<u32>,
        setup: Setup,
        is_restart: bool,
    ) -> Self {
        let last_index = Cell::new(network.interfaces().map(|port| port.ifindex).max().unwrap_or(0));
        Self { host, network, devices, setup, last_index, may_be_known: is_restart }
    }

    fn next_index(&self) -> u32 {
        self.last_index.set(self.last_index.get() + 1);
        self.last_index.get()
    }

    /// The interfaces that do not depend on partitions: one for each port, and EoIB's on the first.
    pub fn lasting_interfaces(&self) -> Result<Vec<Interface<'a>>> {
        let first = self.network.first_interface();
        let own = self.network.interfaces().map(|port| match port.link_layer {
            LinkLayer::InfiniBand => self.ipoib(port, None),
            LinkLayer::Ethernet => {
                let nic = Nic::create(port, own_description(port, Eoib::longest_payload(Mtu::B4096)))?;
                let folder = Folder::create(&self.host.root, &nic.tap.name, None)?;
                self.ethernet(port, nic, Some(folder))
            }
        });
        let eoib = (first.link_layer == LinkLayer::InfiniBand)
            .then(|| self.ethernet(first, self.vlan(first, EOIB.to_owned(), 0, ETHERNET_MTU)?, None));
        own.chain(eoib).collect()
    }

    /// Gives a port a child interface for each partition but its first. Returns the children whose partition the port
    /// has left.
    pub fn follow_partitions(
        &self,
        interfaces: &mut Vec<Interface<'a>>,
        port: Port,
        partitions: &[(Pkey, u16)],
    ) -> Result<Vec<Interface<'a>>> {
        let wanted: Vec<_> = partitions.iter().skip(1).map(|(pkey, _)| *pkey).collect();
        let child_of =
            |interface: &Interface<'_>| interface.child_of.filter(|_| interface.port == port.number);
        let gone = interfaces
            .extract_if(.., |own| child_of(own).is_some_and(|pkey| !wanted.contains(&pkey)))
            .collect();
        for pkey in wanted {
            if !interfaces.iter().any(|own| child_of(own) == Some(pkey)) {
                interfaces.push(self.ipoib(port, Some(pkey))?);
            }
        }
        Ok(gone)
    }

    fn ipoib(&self, port: Port, child_of: Option<Pkey>) -> Result<Interface<'a>> {
        let mut ipoib = Ipoib::new(Station(port.ipv4).mac(), child_of.unwrap_or(Pkey::DEFAULT));
        ipoib.address.takes_connections = self.setup.is_connected;
        ipoib.address.gid = Gid { prefix: Gid::DEFAULT_PREFIX, guid: port.guid };
        let mut description = own_description(port, ipoib.mtu());
        if let Some(pkey) = child_of {
            let name = |port: Port| format!("{}.{:04x}", port.name(), pkey.0);
            let ipv4 = self.address(Subnet::Partition(pkey), port, |other| Some(name(other)))?;
            description = Description { name: name(port), index: self.next_index(), ipv4, ..description };
        }
        let folder =
            Folder::create(&self.host.root, &description.name, child_of.map(|_| port.name()).as_deref())?;
        let (device, nic) = (self.devices[port.number], Nic::create(port, description)?);
        Interface::new(
            (device, port.number, child_of),
            vec![nic],
            Some(folder),
            Encapsulation::Ip(ipoib),
            self.may_be_known,
        )
    }

    fn ethernet(&self, port: Port, trunk: Nic, folder: Option<Folder>) -> Result<Interface<'a>> {
        let vlans = if port.rank == 0 { &self.setup.vlans[..] } else { &[] };
        let (name, mtu) = (trunk.tap.name.clone(), trunk.description.mtu);
        let further = vlans.iter().map(|vlan| self.vlan(port, format!("{name}.{vlan}"), *vlan, mtu));
        let nics = [Ok(trunk)].into_iter().chain(further).collect::<Result<_>>()?;
        let eoib = Encapsulation::Ethernet(Eoib::new(Pkey::DEFAULT, vlans.to_vec()));
        Interface::new((self.devices[port.number], port.number, None), nics, folder, eoib, self.may_be_known)
    }

    fn vlan(&self, port: Port, name: String, vlan: u16, mtu: u16) -> Result<Nic> {
        let ipv4 = self.address(Subnet::Vlan(vlan), port, |other| (other.rank == 0).then(|| name.clone()))?;
        // As on Linux, a host has one Ethernet address in all its VLANs.
        let station = Station(self.network.plan.address_on(Subnet::Vlan(0), port).unwrap_or(port.ipv4));
        let (mac, link_local) = (station.mac(), station.link_local());
        Nic::create(port, Description { name, index: self.next_index(), mac, ipv4, link_local, mtu, vlan })
    }

    /// A port's address and netmask in a further subnet. Every host also gets a name there, of the form `HOST-INTERFACE`.
    fn address(
        &self,
        subnet: Subnet,
        port: Port,
        name: impl Fn(Port) -> Option<String>,
    ) -> Result<Option<(Ipv4Addr, Ipv4Addr)>> {
        let plan = &self.network.plan;
        let names = plan.all_interfaces().filter_map(|other| {
            Some((
                plan.address_on(subnet, other)?,
                format!("{}-{}", plan.host_name(other.host), name(other)?),
            ))
        });
        namespaces::add_names(&self.host.directory, names)?;
        Ok(plan.address_on(subnet, port).zip(plan.range_of(subnet).map(|range| range.netmask())))
    }
}

fn own_description(port: Port, mtu: u16) -> Description {
    Description {
        name: port.name(),
        index: port.ifindex,
        mac: Station(port.ipv4).mac(),
        ipv4: Some((port.ipv4, port.netmask())),
        link_local: port.link_local(),
        mtu,
        vlan: 0,
    }
}
