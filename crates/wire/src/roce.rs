//! RoCE v2 (IBA annex A17): ports that are addressed by IP, and the headers that stand in for a GRH.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::transport::{Grh, size};
use crate::{Gid, Mtu};

/// The hop limit of Linux's routes, which replaces the one in a unicast address.
pub const HOP_LIMIT: u8 = 64;

/// The active MTU of a port whose interface has this MTU. Linux leaves room for IPv6, UDP, the BTH, XRC's and an
/// atomic's headers, and the ICRC.
pub fn active_mtu(interface_mtu: u32) -> Mtu {
    const HEADERS: u32 = 40 + 8 + 12 + 4 + 28 + 4;
    let fits = |mtu: &Mtu| mtu.bytes() + HEADERS <= interface_mtu;
    [Mtu::B4096, Mtu::B2048, Mtu::B1024, Mtu::B512].into_iter().find(fits).unwrap_or(Mtu::B256)
}

/// What a fabric's adapters show their hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkLayer {
    #[default]
    InfiniBand = 1,
    Ethernet = 2,
}

impl LinkLayer {
    pub fn name(self) -> &'static str {
        match self {
            Self::InfiniBand => "InfiniBand",
            Self::Ethernet => "Ethernet",
        }
    }
}

/// The Linux driver whose GID table an Ethernet port has. Either lists the link-local address, and then the IPv4 one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RoceDriver {
    /// Soft-RoCE, which has one entry for an address, of RoCE v2.
    #[default]
    Rxe,
    /// It has two entries for an address: RoCE v1, and then v2.
    Mlx5,
}

impl RoceDriver {
    pub fn of_device(name: &[u8]) -> Self {
        if name.starts_with(b"mlx5_") { Self::Mlx5 } else { Self::Rxe }
    }

    pub fn entries_per_address(self) -> u8 {
        match self {
            Self::Rxe => 1,
            Self::Mlx5 => 2,
        }
    }

    pub fn entries_in_use(self) -> u8 {
        2 * self.entries_per_address()
    }

    /// The index of the RoCE v2 GID that is of the same IP version as `other`.
    pub fn index_like(self, other: Gid) -> u8 {
        (u8::from(other.ip().is_ipv4()) + 1) * self.entries_per_address() - 1
    }

    /// Where a port's GIDs are, in words for a message.
    pub fn indexes(self) -> &'static str {
        match self {
            Self::Rxe => "its link-local GID at index 0, and its IPv4 one at index 1",
            Self::Mlx5 => {
                "its link-local GID at indexes 0 (RoCE v1) and 1 (v2), and its IPv4 one at 2 (v1) and 3 (v2)"
            }
        }
    }
}

/// An Ethernet port's addresses, which all follow from its IPv4 address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Station(pub Ipv4Addr);

impl Station {
    /// The first bytes of a station's MAC address. They are locally administered, and so no vendor's OUI.
    const MAC_PREFIX: [u8; 2] = [0x02, 0xc9];

    /// The station that would have this GID.
    pub fn with_gid(gid: Gid) -> Option<Self> {
        let station = Self(match gid.ip() {
            IpAddr::V4(address) => address,
            IpAddr::V6(address) => [10, 13, 14, 15].map(|index| address.octets()[index]).into(),
        });
        station.gids().contains(&gid).then_some(station)
    }

    pub fn mac(self) -> [u8; 6] {
        let ([first, second], [a, b, c, d]) = (Self::MAC_PREFIX, self.0.octets());
        [first, second, a, b, c, d]
    }

    /// The station's IPv6 link-local address (RFC 2464, section 4).
    pub fn link_local(self) -> Ipv6Addr {
        let [a, b, c, d, e, f] = self.mac();
        [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into()
    }

    /// Its link-local GID, and its IPv4 one.
    pub fn gids(self) -> [Gid; 2] {
        [Gid::from_ip(self.link_local().into()), Gid::from_ip(self.0.into())]
    }

    /// The station's GID that is of the same IP version as `other`.
    pub fn gid_like(self, other: Gid) -> Gid {
        self.gids()[usize::from(other.ip().is_ipv4())]
    }
}

/// The Ethernet address of an IP group (RFC 1112, section 6.4; RFC 2464, section 7).
pub fn multicast_mac(group: Gid) -> [u8; 6] {
    let [.., a, b, c, d] = group.to_bytes();
    if group.ip().is_ipv4() { [0x01, 0x00, 0x5e, b & 0x7f, c, d] } else { [0x33, 0x33, a, b, c, d] }
}

/// What a Mellanox adapter gives as the SL of a datagram that it has received: a bit for UDP, and the kind of
/// IP header. UCX drops a datagram whose header is not of that kind.
pub fn packet_kind(source: Gid, destination: Gid) -> u8 {
    const UDP: u8 = 8;
    UDP | if source.ip().is_ipv4() && destination.ip().is_ipv4() { 2 } else { 1 }
}

impl Grh {
    /// What a RoCE v2 receiver finds in place of this GRH: an IPv6 header, or an IPv4 one in the last 20 bytes.
    pub fn to_ip_header(&self) -> [u8; size::GRH as usize] {
        const UDP: u8 = 17;
        const UDP_HEADER: u16 = 8;
        const IPV4_HEADER: u16 = 20;
        const DONT_FRAGMENT: u8 = 0x40;
        let payload_length = self.payload_length + UDP_HEADER;
        let (IpAddr::V4(source), IpAddr::V4(destination)) = (self.source.ip(), self.destination.ip()) else {
            let mut bytes = Grh { payload_length, ..*self }.to_bytes();
            bytes[6] = UDP;
            return bytes;
        };
        let [high, low] = (payload_length + IPV4_HEADER).to_be_bytes();
        let mut bytes = [0; size::GRH as usize];
        bytes[20..30].copy_from_slice(&[
            0x45,
            self.traffic_class,
            high,
            low,
            0,
            0,
            DONT_FRAGMENT,
            0,
            self.hop_limit,
            UDP,
        ]);
        bytes[32..36].copy_from_slice(&source.octets());
        bytes[36..].copy_from_slice(&destination.octets());
        let checksum = !folded_sum(&bytes[20..]);
        bytes[30..32].copy_from_slice(&checksum.to_be_bytes());
        bytes
    }
}

/// The ones' complement sum of RFC 1071.
fn folded_sum(bytes: &[u8]) -> u16 {
    bytes.as_chunks().0.iter().fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(*word));
        sum + u16::from(carry)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_stations_addresses_follow_from_one() {
        let station = Station(Ipv4Addr::new(127, 77, 0, 9));
        assert_eq!(station.mac(), [0x02, 0xc9, 127, 77, 0, 9]);
        assert_eq!(station.gids().map(|gid| gid.to_string()), ["fe80::c9:7fff:fe4d:9", "::ffff:127.77.0.9"]);
        assert_eq!(Station::with_gid(Gid::default()), None);
    }

    #[test]
    fn the_active_mtu_leaves_room_for_headers() {
        let mtus = [68, 1119, 1120, 1500, 4191, 4192, 9000].map(|mtu| active_mtu(mtu).bytes());
        assert_eq!(mtus, [256, 512, 1024, 1024, 2048, 4096, 4096]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn each_gid_leads_back_to_its_station(address: u32) {
            let station = Station(address.into());
            for (index, gid) in (0..).zip(station.gids()) {
                prop_assert_eq!((Station::with_gid(gid), RoceDriver::Rxe.index_like(gid)), (Some(station), index));
            }
        }

        #[test]
        fn an_ipv4_header_has_its_checksum(ends: [u32; 2], traffic_class: u8, hop_limit: u8, length in 24..4200u16) {
            let [source, destination] = ends.map(|end| Gid::from_ip(IpAddr::V4(end.into())));
            let grh = Grh { traffic_class, flow_label: 7, payload_length: length, hop_limit, source, destination };
            let bytes = grh.to_ip_header();
            let sum: u32 = bytes.as_chunks().0.iter().map(|word| u32::from(u16::from_be_bytes(*word))).sum();
            prop_assert_eq!((&bytes[..20], sum % 0xffff), (&[0; 20][..], 0));
        }
    }
}
