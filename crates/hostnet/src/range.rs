//! The IPv4 subnet of hosts that have network namespaces, and where in it their addresses start.
//!
//! The rest of the subnet is spare. Other fabrics and real machines can have it, behind a gateway.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The networks in which Linux gives an interface no ordinary address.
const RESERVED: [(Ipv4Addr, u8, &str); 3] = [
    (Ipv4Addr::UNSPECIFIED, 8, "which is reserved"),
    (Ipv4Addr::new(127, 0, 0, 0), 8, "whose addresses never leave a host"),
    (Ipv4Addr::new(224, 0, 0, 0), 3, "which is multicast or reserved"),
];

/// A subnet and the first host's address in it, written as `10.7.1.1/16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressRange {
    first: u32,
    prefix_length: u8,
}

impl AddressRange {
    /// A subnet whose hosts start at its first address. `size` is a power of two, and divides `subnet`.
    pub(super) fn whole(subnet: u32, size: u32) -> Self {
        Self { first: subnet + 1, prefix_length: 32 - size.ilog2() as u8 }
    }

    pub fn first(self) -> Ipv4Addr {
        self.first.into()
    }

    pub fn prefix_length(self) -> u8 {
        self.prefix_length
    }

    pub fn netmask(self) -> Ipv4Addr {
        (u32::MAX << (32 - self.prefix_length)).into()
    }

    pub fn subnet(self) -> Ipv4Addr {
        self.first() & self.netmask()
    }

    pub fn broadcast(self) -> Ipv4Addr {
        self.first() | !self.netmask()
    }

    /// How many addresses the subnet has.
    pub fn size(self) -> u32 {
        1 << (32 - self.prefix_length)
    }

    /// How many addresses there are from the first host's on.
    pub(super) fn room(self) -> u32 {
        self.broadcast().to_bits() - self.first
    }

    /// Whether an address is anywhere in the subnet.
    pub fn contains(self, address: Ipv4Addr) -> bool {
        address & self.netmask() == self.subnet()
    }

    /// Whether the two subnets share an address.
    pub(super) fn overlaps(self, other: Self) -> bool {
        self.contains(other.first()) || other.contains(self.first())
    }
}

impl Default for AddressRange {
    fn default() -> Self {
        Self::whole(0, 256)
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.first(), self.prefix_length)
    }
}

impl FromStr for AddressRange {
    type Err = String;

    /// A subnet's own address stands for its first host's.
    fn from_str(text: &str) -> Result<Self, String> {
        let (address, length) = text
            .split_once('/')
            .ok_or("give the first host's address and the subnet's prefix length, as in 10.7.1.1/16")?;
        let address: Ipv4Addr = address.parse().map_err(|_| format!("{address:?} is not an IPv4 address"))?;
        let prefix_length = length
            .parse()
            .ok()
            .filter(|length| (1..=30).contains(length))
            .ok_or_else(|| format!("the prefix length is {length:?}, and must be from 1 to 30"))?;
        let given = Self { first: address.into(), prefix_length };
        for (network, prefix_length, why) in RESERVED {
            if given.overlaps(Self { first: network.into(), prefix_length }) {
                return Err(format!("the subnet overlaps {network}/{prefix_length}, {why}"));
            }
        }
        if address == given.broadcast() {
            return Err(format!("{address} is the subnet's broadcast address"));
        }
        Ok(Self { first: given.first.max(given.subnet().to_bits() + 1), ..given })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_range_is_read_or_refused_with_the_reason() {
        let read = |text: &str| text.parse().map_or_else(|why| why, |range: AddressRange| range.to_string());
        for (text, part) in [
            ("10.7.2.1/16", "10.7.2.1/16"),
            ("10.7.0.0/16", "10.7.0.1/16"),
            ("10.7.0.0", "as in 10.7.1.1/16"),
            ("fd00::/64", "not an IPv4 address"),
            ("10.7.0.0/31", "from 1 to 30"),
            ("10.7.0.0/0", "from 1 to 30"),
            ("10.7.0.255/24", "broadcast"),
            ("126.0.0.1/7", "overlaps 127.0.0.0/8"),
            ("239.1.1.1/24", "multicast"),
        ] {
            assert!(read(text).contains(part), "{text}: {}", read(text));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_range_that_is_read_has_room_and_reads_again(address: u32, length in 0..40u8) {
            if let Ok(range) = format!("{}/{length}", Ipv4Addr::from(address)).parse::<AddressRange>() {
                prop_assert!(range.contains(address.into()) && (1..=range.size() - 2).contains(&range.room()));
                prop_assert_eq!(range.to_string().parse(), Ok(range));
            }
        }
    }
}
