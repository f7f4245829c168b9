//! The further subnets of hosts that have network namespaces: one for each partition and each VLAN.
//!
//! A port has the same place in each, and a subnet's place follows from its number, so nothing is handed out.

use std::net::Ipv4Addr;

use softib_wire::Pkey;

use super::{AddressRange, Interface, Plan};

/// The first subnet starts here, or as little above as its size allows.
pub const FIRST_PRIVATE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 0);

/// Each range is a start and a size, with room for every number while subnets have 256 addresses.
const PARTITIONS: (Ipv4Addr, u32) = (Ipv4Addr::new(10, 128, 0, 0), 1 << 23);
const VLANS: (Ipv4Addr, u32) = (Ipv4Addr::new(172, 16, 0, 0), 1 << 20);

/// A subnet other than the fabric's first: a partition's or a VLAN's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subnet {
    Partition(Pkey),
    /// VLAN 0 is the untagged network.
    Vlan(u16),
}

impl Plan {
    /// `None` if the fabric's subnets are so large that there is no room for this one, or if the first subnet is in
    /// its way.
    pub fn range_of(&self, subnet: Subnet) -> Option<AddressRange> {
        let ((start, room), number) = match subnet {
            Subnet::Partition(pkey) => (PARTITIONS, pkey.as_limited().0),
            Subnet::Vlan(id) => (VLANS, id),
        };
        let offset = u32::from(number).checked_mul(self.block_size()).filter(|offset| *offset < room)?;
        Some(AddressRange::whole(start.to_bits() + offset, self.block_size()))
            .filter(|range| !range.overlaps(self.range()))
    }

    pub fn address_on(&self, subnet: Subnet, interface: Interface) -> Option<Ipv4Addr> {
        Some((self.range_of(subnet)?.first().to_bits() + self.position_of(interface.ipv4)).into())
    }

    /// The further subnet that an address is in, and the interface whose place it has.
    pub fn on_further_subnet(&self, address: Ipv4Addr) -> Option<(Subnet, Interface)> {
        let within = |(start, room): (Ipv4Addr, u32)| {
            let offset = address.to_bits().wrapping_sub(start.to_bits());
            (self.has_namespaces() && offset < room).then(|| (offset / self.block_size()) as u16)
        };
        let partition = within(PARTITIONS).map(|number| Subnet::Partition(Pkey(number).as_full()));
        let subnet = partition.or_else(|| within(VLANS).map(Subnet::Vlan))?;
        let position = address.to_bits().checked_sub(self.range_of(subnet)?.first().to_bits())?;
        Some((subnet, self.interface(position as usize)?))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::plan::tests::plan;

    #[test]
    fn a_subnets_number_is_in_its_addresses() {
        let plan = plan(&[1; 9]).place_in_namespaces();
        let ninth = plan.interfaces(8).next().unwrap();
        let shown = |subnet| plan.address_on(subnet, ninth).unwrap().to_string();
        assert_eq!(ninth.ipv4.to_string(), "10.77.0.9");
        assert_eq!(shown(Subnet::Partition(Pkey(0x8005))), "10.128.5.9");
        assert_eq!([0, 7].map(Subnet::Vlan).map(shown), ["172.16.0.9", "172.16.7.9"]);
    }

    #[test]
    fn further_subnets_stay_where_they_are_unless_a_chosen_range_is_there() {
        let plan = plan(&[1; 9]).place_in_range("172.16.1.100/23".parse().unwrap()).unwrap();
        let ninth = plan.interfaces(8).next().unwrap();
        let addresses = [0, 1, 2].map(|id| plan.address_on(Subnet::Vlan(id), ninth));
        assert_eq!(addresses, [None, None, Some(Ipv4Addr::new(172, 16, 2, 9))]);
        assert_eq!(plan.on_further_subnet(Ipv4Addr::new(172, 16, 0, 9)), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_address_leads_back(hosts in 1..2000usize, host: prop::sample::Index, key in 1..0x8000u16) {
            let plan = plan(&vec![1; hosts]).place_in_namespaces();
            let interface = plan.interfaces(host.index(hosts)).next().unwrap();
            for subnet in [Subnet::Partition(Pkey(key).as_full()), Subnet::Vlan(key % 4095)] {
                let address = plan.address_on(subnet, interface);
                prop_assert!(address.is_some() || hosts > 254);
                prop_assert!(address.is_none_or(|own| plan.on_further_subnet(own) == Some((subnet, interface))));
            }
        }
    }
}
