//! The identifiers by which a subnet names its ports and partitions.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};
/// A local identifier: a port's address within its subnet. Prints in decimal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Lid(pub u16);

impl Lid {
    pub const MAX_UNICAST: Lid = Lid(0xbfff);
    pub const PERMISSIVE: Lid = Lid(0xffff);
    /// A port answers to two to the power of its LMC consecutive LIDs.
    pub const MAX_LMC: u8 = 7;

    pub fn is_unicast(self) -> bool {
        (1..=Self::MAX_UNICAST.0).contains(&self.0)
    }

    pub fn is_multicast(self) -> bool {
        self > Self::MAX_UNICAST && self != Self::PERMISSIVE
    }

    /// The low bits, which choose among the paths to a port with this LMC.
    #[inline]
    pub fn path_bits(self, lmc: u8) -> u8 {
        (self.0 & ((1 << lmc) - 1)) as u8
    }

    /// The LIDs of a port with this base LID, or `None` unless they are unicast and aligned.
    pub fn block(self, lmc: u8) -> Option<std::ops::Range<u16>> {
        let is_valid = self.is_unicast() && lmc <= Self::MAX_LMC && self.0.is_multiple_of(1 << lmc);
        is_valid.then(|| self.0..self.0 + (1 << lmc))
    }
}

impl fmt::Display for Lid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A port's index among all the ports of a fabric. Switches have a port 0 and adapters do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PortId(pub u32);

impl PortId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A globally unique identifier of a node, a port or a system image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Guid(pub u64);

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

/// A global identifier: a subnet prefix and a port's GUID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gid {
    pub prefix: u64,
    pub guid: Guid,
}

impl Gid {
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;
    /// IPoIB's byte in the signature of an MGID.
    pub const IPOIB: u8 = 0x1b;

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let value = u128::from_be_bytes(bytes);
        Self { prefix: (value >> 64) as u64, guid: Guid(value as u64) }
    }

    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.prefix) << 64 | u128::from(self.guid.0)).to_be_bytes()
    }

    /// On RoCE a GID is an IP address, with IPv4 mapped into IPv6.
    pub fn from_ip(address: IpAddr) -> Self {
        Self::from_bytes(match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        })
    }

    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.to_bytes()).to_canonical()
    }

    /// The MGID, with link-local scope, of a protocol's group in a partition. `group` has 80 bits.
    pub fn of_group(signature: u16, pkey: Pkey, group: u128) -> Self {
        let start = 0xff12 << 112 | u128::from(signature) << 96 | u128::from(pkey.0) << 80;
        Self::from_bytes((start | group & ((1 << 80) - 1)).to_be_bytes())
    }

    /// The MGID of an IP group, or of IPv4's broadcast address (RFC 4391, section 4). `protocol` is the signature's
    /// second byte.
    pub fn of_ip_group(protocol: u8, pkey: Pkey, address: IpAddr) -> Self {
        let (version, group) = match address {
            IpAddr::V4(group) if group.is_broadcast() => (0x40, group.to_bits().into()),
            IpAddr::V4(group) => (0x40, (group.to_bits() & 0x0fff_ffff).into()),
            IpAddr::V6(group) => (0x60, group.to_bits()),
        };
        Self::of_group(u16::from_be_bytes([version, protocol]), pkey, group)
    }

    /// Whether a multicast GID has the signature of IPv4 or of IPv6 (RFC 4391, section 4).
    pub fn is_ipoib_group(self) -> bool {
        matches!((self.prefix >> 32) as u16, 0x401b | 0x601b)
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.to_bytes()).fmt(f)
    }
}

/// A partition key. The top bit says whether its holder is a full member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pkey(pub u16);

impl Pkey {
    pub const DEFAULT: Pkey = Pkey(0xffff);
    const FULL_MEMBER: u16 = 0x8000;

    /// The key of a full member of the same partition.
    pub fn as_full(self) -> Pkey {
        Pkey(self.0 | Self::FULL_MEMBER)
    }

    /// The key of a limited member of the same partition.
    pub fn as_limited(self) -> Pkey {
        Pkey(self.0 & !Self::FULL_MEMBER)
    }

    /// Two keys match if they name one valid partition and at least one is a full member (IBA 10.9.3).
    pub fn admits(self, other: Pkey) -> bool {
        let partition = self.0 & !Self::FULL_MEMBER;
        partition != 0
            && partition == other.0 & !Self::FULL_MEMBER
            && (self.0 | other.0) & Self::FULL_MEMBER != 0
    }

    /// The index and key of the table's entry that admits this key. A full member's entry is preferred.
    pub fn entry_in(self, table: impl IntoIterator<Item = Pkey>) -> Option<(u16, Pkey)> {
        let entries = (0..).zip(table).filter(|(_, own)| own.admits(self));
        entries.min_by_key(|(_, own)| std::cmp::Reverse(own.0))
    }
}

impl fmt::Display for Pkey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#06x}", self.0)
    }
}
