//! Which address belongs to which port of which host.
//!
//! A fabric has one IPv4 subnet, inside 127/8 unless hosts have namespaces. The Nth host's first interface has its Nth address,
//! counted from the start of its range, and further interfaces follow. In 127/8, copies of the subnet, called planes, lie above it.
//! Programs never see the planes, which carry connections that are not plain IPv4.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use softib_control::folder;
use softib_fabric::{FabricView, PortId};
use softib_topo::{Device, Hosts};
use softib_wire::roce::{LinkLayer, Station};
use softib_wire::{Guid, PhysicalState};

use super::AddressRange;
use super::subnets::FIRST_PRIVATE_ADDRESS;

/// No fabric's addresses are lower.
pub const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 0);
/// The lowest interface index: far above a machine's own, yet within the 15 bits that Open MPI keeps.
pub const FIRST_IFINDEX: u32 = 30_000;
const SMALLEST_SUBNET: u32 = 256;
/// How many of a host's interfaces have planes of their own.
pub(super) const RAILS_WITH_PLANES: usize = 16;

/// Whether it is worth looking an address up in a plan.
#[inline]
pub fn may_be_a_hosts(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_loopback() && address >= FIRST_ADDRESS,
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// How the names of a host's interfaces start. `eth` would hide the machine's own.
pub(super) fn interface_stem(link_layer: LinkLayer) -> &'static str {
    match link_layer {
        LinkLayer::InfiniBand => "ib",
        LinkLayer::Ethernet => "roce",
    }
}

pub fn interface_name(link_layer: LinkLayer, number: usize) -> String {
    format!("{}{number}", interface_stem(link_layer))
}

/// A host's ports, in the order in which its umad and issm devices are numbered.
pub fn host_ports<'a>(
    view: &'a FabricView,
    devices: &'a [Device],
) -> impl Iterator<Item = (&'a Device, PortId)> {
    devices.iter().flat_map(move |device| {
        (1..=u8::MAX).map_while(move |number| Some((device, view.port_id(device.node, number)?)))
    })
}

/// An IPoIB or Ethernet interface. Each port of a host has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Its host's position in `Hosts`.
    pub host: usize,
    /// The N of `ibN` or `roceN`, which is its port's position in [`host_ports`].
    pub number: usize,
    /// The interface's place in its host's list. Interfaces with a cable come first, because programs take
    /// the first that they find.
    pub rank: usize,
    /// Whether its port had a cable when the fabric started.
    pub has_cable: bool,
    /// The index is the same on every host. It is also the scope of the link-local address.
    pub ifindex: u32,
    pub link_layer: LinkLayer,
    pub port: PortId,
    pub guid: Guid,
    pub ipv4: Ipv4Addr,
    pub prefix_length: u8,
}

impl Interface {
    pub fn name(&self) -> String {
        interface_name(self.link_layer, self.number)
    }

    pub fn link_local(&self) -> Ipv6Addr {
        match self.link_layer {
            // RFC 4391, section 8: the port's GUID, with the universal bit set.
            LinkLayer::InfiniBand => (0xfe80 << 112 | u128::from(self.guid.0 | 1 << 57)).into(),
            LinkLayer::Ethernet => Station(self.ipv4).link_local(),
        }
    }

    pub fn netmask(&self) -> Ipv4Addr {
        (u32::MAX << (32 - self.prefix_length)).into()
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Slot {
    host: u32,
    number: u32,
    rank: u32,
    has_cable: bool,
    port: u32,
    guid: u64,
}

/// The names and addresses of all of a fabric's hosts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    range: AddressRange,
    first_ifindex: u32,
    link_layer: LinkLayer,
    has_namespaces: bool,
    /// The most interfaces that any host has.
    rails: usize,
    /// The hosts' names, end to end, so that a program reads thousands in one piece.
    names: String,
    name_ends: Vec<u32>,
    /// The interfaces, in the order of their addresses.
    slots: Vec<Slot>,
}

impl Plan {
    /// A plan that has yet to be [placed](Self::place).
    pub fn of(hosts: &Hosts, view: &FabricView, link_layer: LinkLayer) -> Self {
        let describe = |id| (id, view.port(id).guid, view.port(id).physical == PhysicalState::LinkUp);
        let plan = Self::from_ports(
            hosts
                .iter()
                .map(|host| (&*host.name, host_ports(view, &host.devices).map(|(_, id)| describe(id)))),
        );
        Self { link_layer, ..plan }
    }

    /// Each host has at least one port, given with whether it has a cable.
    fn from_ports<'a>(
        hosts: impl Iterator<Item = (&'a str, impl Iterator<Item = (PortId, Guid, bool)>)>,
    ) -> Self {
        let (mut plan, mut further) = (Self::default(), Vec::new());
        for (host, (name, ports)) in (0..).zip(hosts) {
            plan.names.push_str(name);
            plan.name_ends.push(plan.names.len() as u32);
            let mut ports: Vec<_> = (0..).zip(ports).collect();
            ports.sort_by_key(|(_, (.., has_cable))| !has_cable);
            for (rank, (number, (port, guid, has_cable))) in (0..).zip(ports) {
                let slots = if rank == 0 { &mut plan.slots } else { &mut further };
                slots.push(Slot { host, number, rank, has_cable, port: port.0, guid: guid.0 });
                plan.rails = plan.rails.max(number as usize + 1);
            }
        }
        plan.slots.append(&mut further);
        plan
    }

    /// `base` is a multiple of [`Self::block_size`], and starts [`Self::span`] free addresses.
    pub fn place(self, base: Ipv4Addr, first_ifindex: u32) -> Self {
        Self { range: AddressRange::whole(base.into(), self.block_size()), first_ifindex, ..self }
    }

    /// Hosts that have their own networks share no address with the machine or another fabric. A plan that is in
    /// namespaces already stays where it is.
    pub fn place_in_namespaces(self) -> Self {
        if self.has_namespaces {
            return self;
        }
        let base = FIRST_PRIVATE_ADDRESS.to_bits().next_multiple_of(self.block_size());
        Self { has_namespaces: true, ..self.place(base.into(), FIRST_IFINDEX) }
    }

    /// As [`Self::place_in_namespaces`], at addresses that the user has chosen.
    pub fn place_in_range(self, range: AddressRange) -> Result<Self, String> {
        let (needed, room) = (self.slots.len(), range.room());
        if needed > room as usize {
            return Err(format!(
                "the hosts' ports need {needed} addresses, and {range} has {room} from its first on; start lower, or \
                 shorten the prefix"
            ));
        }
        Ok(Self { range, ..self.place_in_namespaces() })
    }

    pub fn has_namespaces(&self) -> bool {
        self.has_namespaces
    }

    /// Leaves the plan where the fabric's programs look for it.
    pub fn publish(&self, fabric: &Path) -> io::Result<()> {
        fs::create_dir(fabric.join(folder::SOCKET_NOTES))?;
        let bytes = postcard::to_allocvec(self).map_err(|error| io::Error::other(error.to_string()))?;
        fs::write(fabric.join(folder::PLAN), bytes)
    }

    pub fn read(fabric: &Path) -> Option<Self> {
        postcard::from_bytes(&fs::read(fabric.join(folder::PLAN)).ok()?).ok()
    }

    pub fn link_layer(&self) -> LinkLayer {
        self.link_layer
    }

    pub fn range(&self) -> AddressRange {
        self.range
    }

    /// Every host's interfaces, in the order of their addresses.
    pub fn all_interfaces(&self) -> impl Iterator<Item = Interface> + '_ {
        (0..).map_while(|index| self.interface(index))
    }

    /// The size of a subnet that softib chooses: the smallest that holds every interface.
    pub fn block_size(&self) -> u32 {
        (self.slots.len() as u32 + 2).next_power_of_two().max(SMALLEST_SUBNET)
    }

    /// How many addresses the subnet and its planes take in 127/8.
    pub fn span(&self) -> u32 {
        self.block_size() * (2 + 2 * self.rails.min(RAILS_WITH_PLANES) as u32)
    }

    pub fn rails(&self) -> usize {
        self.rails
    }

    pub fn host_name(&self, host: usize) -> &str {
        let start = host.checked_sub(1).map_or(0, |before| self.name_ends[before]);
        &self.names[start as usize..self.name_ends[host] as usize]
    }

    /// The position of the host with this name, in any letter case.
    pub fn host_named(&self, name: &str) -> Option<usize> {
        (0..self.name_ends.len()).find(|host| self.host_name(*host).eq_ignore_ascii_case(name))
    }

    /// A host's interfaces, by rank.
    pub fn interfaces(&self, host: usize) -> impl Iterator<Item = Interface> + '_ {
        let hosts = self.name_ends.len();
        let further = hosts + self.slots[hosts..].partition_point(|slot| (slot.host as usize) < host);
        let slots = (host < hosts).then_some(host).into_iter().chain(further..);
        slots.map_while(move |slot| self.interface(slot).filter(|interface| interface.host == host))
    }

    /// The interface that has an address, which may be IPv4 mapped into IPv6.
    pub fn interface_at(&self, address: IpAddr) -> Option<Interface> {
        match address.to_canonical() {
            IpAddr::V4(address) => self.interface(self.position_of(address) as usize),
            IpAddr::V6(address) if address.is_unicast_link_local() => {
                self.all_interfaces().find(|interface| interface.link_local() == address)
            }
            IpAddr::V6(_) => None,
        }
    }

    /// Whether an address is in the fabric's subnet, be it a host's or not.
    pub fn is_in_subnet(&self, address: Ipv4Addr) -> bool {
        self.range.contains(address)
    }

    /// Whether an address is one that a neighbour outside the fabric may have: in the subnet, and no host's.
    pub fn is_spare(&self, address: Ipv4Addr) -> bool {
        self.range.contains(address)
            && ![self.range.subnet(), self.range.broadcast()].contains(&address)
            && self.interface_at(address.into()).is_none()
    }

    /// The [spare](Self::is_spare) addresses below the hosts', and those above.
    pub fn spare_addresses(&self) -> [std::ops::Range<Ipv4Addr>; 2] {
        let after = |address: Ipv4Addr, count| Ipv4Addr::from(address.to_bits() + count);
        let (range, count) = (self.range, self.slots.len() as u32);
        [after(range.subnet(), 1)..range.first(), after(range.first(), count)..range.broadcast()]
    }

    /// How far above the first host's an address is.
    pub(super) fn position_of(&self, address: Ipv4Addr) -> u32 {
        address.to_bits().wrapping_sub(self.range.first().to_bits())
    }

    /// Whether an address is in the part of 127/8 that the subnet and its planes take.
    pub(super) fn spans(&self, address: Ipv4Addr) -> bool {
        !self.has_namespaces && address.to_bits().wrapping_sub(self.range.subnet().to_bits()) < self.span()
    }

    /// The plane that an address is in, and the interface that it stands for.
    pub(super) fn locate(&self, address: Ipv4Addr) -> Option<(u32, Interface)> {
        let offset = self.spans(address).then(|| address.to_bits() - self.range.subnet().to_bits())?;
        let slot = (offset % self.block_size()).checked_sub(1)?;
        Some((offset / self.block_size(), self.interface(slot as usize)?))
    }

    pub(super) fn interface(&self, index: usize) -> Option<Interface> {
        let slot = self.slots.get(index)?;
        Some(Interface {
            host: slot.host as usize,
            number: slot.number as usize,
            rank: slot.rank as usize,
            has_cable: slot.has_cable,
            ifindex: self.first_ifindex + slot.number,
            link_layer: self.link_layer(),
            port: PortId(slot.port),
            guid: Guid(slot.guid),
            ipv4: (self.range.first().to_bits() + index as u32).into(),
            prefix_length: self.range.prefix_length(),
        })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Hosts `node1`, `node2`, ... with so many ports each.
    pub fn plan(ports: &[u32]) -> Plan {
        let names: Vec<_> = (1..=ports.len()).map(|number| format!("node{number}")).collect();
        let hosts = names.iter().zip(ports).zip(0..).map(|((name, count), host)| {
            let ids = (0..*count).map(move |number| host * 100 + number);
            (&**name, ids.map(|id| (PortId(id), Guid(0x0002_c903_0000_0000 + u64::from(id)), true)))
        });
        Plan::from_ports(hosts).place(FIRST_ADDRESS, 30_000)
    }

    #[test]
    fn the_nth_host_has_the_nth_address() {
        let shown = |interface: Interface| {
            format!(
                "{} {}/{} {}",
                interface.name(),
                interface.ipv4,
                interface.prefix_length,
                interface.link_local()
            )
        };
        assert_eq!(
            plan(&[1, 2, 1]).interfaces(1).map(shown).collect::<Vec<_>>(),
            ["ib0 127.77.0.2/24 fe80::202:c903:0:64", "ib1 127.77.0.4/24 fe80::202:c903:0:65"]
        );
        assert_eq!(
            plan(&[1; 40_000]).interfaces(39_999).map(shown).next().unwrap()[..20],
            *"ib0 127.77.156.64/16"
        );
    }

    #[test]
    fn a_chosen_range_leaves_the_rest_of_its_subnet_spare() {
        let placed = |range: &str| plan(&[1, 2, 1]).place_in_range(range.parse().unwrap());
        let plan = placed("10.7.1.254/16").unwrap().place_in_namespaces();
        let own =
            Vec::from_iter(plan.all_interfaces().map(|own| format!("{}/{}", own.ipv4, own.prefix_length)));
        assert_eq!(own, ["10.7.1.254/16", "10.7.1.255/16", "10.7.2.0/16", "10.7.2.1/16"]);
        let spare = |address: &str| plan.is_spare(address.parse().unwrap());
        assert_eq!(["10.7.0.1", "10.7.1.253", "10.7.2.2"].map(spare), [true; 3]);
        assert_eq!(["10.7.0.0", "10.7.1.254", "10.7.2.1", "10.7.255.255", "10.8.0.1"].map(spare), [false; 5]);
        assert!(placed("10.7.0.251/24").is_ok());
        assert!(placed("10.7.0.252/24").unwrap_err().contains("need 4 addresses, and 10.7.0.252/24 has 3"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_address_leads_back_to_its_interface(ports in prop::collection::vec(1..5u32, 1..150), is_ethernet: bool) {
            let link_layer = if is_ethernet { LinkLayer::Ethernet } else { LinkLayer::InfiniBand };
            let plan = Plan { link_layer, ..plan(&ports) };
            for (host, count) in ports.iter().enumerate() {
                prop_assert!(plan.interfaces(host).map(|interface| interface.number).eq(0..*count as usize));
                for interface in plan.interfaces(host) {
                    prop_assert_eq!(plan.interface_at(interface.ipv4.into()), Some(interface));
                    prop_assert_eq!(plan.interface_at(interface.link_local().into()), Some(interface));
                    prop_assert_eq!(plan.interface_at((interface.ipv4 | !interface.netmask()).into()), None);
                }
            }
        }
    }
}
