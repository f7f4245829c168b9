//! The interfaces that a host lists: `lo`, and one for each port.
//!
//! The machine's others are left out. They would have the same address on every host, and no host's
//! wildcard server answers there, so a stack that advertised one could not be reached.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;

use softib_fabric::PortStatus;
use softib_wire::PortState;
use softib_wire::roce::{LinkLayer, Station};

use super::{Interface, Network};

const IFF_UP: u32 = 0x1;
const IFF_BROADCAST: u32 = 0x2;
const IFF_LOOPBACK: u32 = 0x8;
const IFF_RUNNING: u32 = 0x40;
const IFF_MULTICAST: u32 = 0x1000;
const IFF_LOWER_UP: u32 = 0x1_0000;

const ARPHRD_ETHER: u16 = 1;
pub const ARPHRD_INFINIBAND: u16 = 32;
const ARPHRD_LOOPBACK: u16 = 772;

/// RFC 4391, section 9.1.1: a byte of flags and a QP number go before the GID.
const QP: [u8; 4] = [0, 0, 0, 0x48];
/// The default partition's broadcast group.
const BROADCAST: [u8; 20] =
    [0, 0xff, 0xff, 0xff, 0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff];
/// A 2,048-byte datagram, less IPoIB's header.
const DATAGRAM_MTU: u32 = 2044;
/// Room for 4,096 bytes of payload, and the 96 that Linux sets aside for RoCE's headers.
const ETHERNET_MTU: u32 = 4200;

/// A network interface, as ioctls, netlink and sysfs describe it.
#[derive(Clone, Debug)]
pub struct Link {
    pub name: String,
    pub index: u32,
    /// An `ARPHRD_` number.
    pub hardware_type: u16,
    pub hardware_address: Vec<u8>,
    pub hardware_broadcast: Vec<u8>,
    /// A port without a cable is left down, or libfabric would offer it and ranks would take it in turn.
    pub is_up: bool,
    pub has_carrier: bool,
    pub mtu: u32,
    pub queue_length: u32,
    /// Each address comes with the length of its prefix.
    pub ipv4: (Ipv4Addr, u8),
    pub ipv6: Option<(Ipv6Addr, u8)>,
}

impl Link {
    pub fn loopback() -> Self {
        let has_ipv6 = fs::read("/proc/sys/net/ipv6/conf/lo/disable_ipv6").is_ok_and(|text| text == b"0\n");
        Self {
            name: "lo".to_owned(),
            index: 1,
            hardware_type: ARPHRD_LOOPBACK,
            hardware_address: vec![0; 6],
            hardware_broadcast: vec![0; 6],
            is_up: true,
            has_carrier: true,
            mtu: 65536,
            queue_length: 1000,
            ipv4: (Ipv4Addr::LOCALHOST, 8),
            ipv6: has_ipv6.then_some((Ipv6Addr::LOCALHOST, 128)),
        }
    }

    pub fn on_port(interface: Interface, port: &PortStatus) -> Self {
        let address = match interface.link_layer {
            LinkLayer::InfiniBand => {
                [&QP[..], &port.gid_prefix.to_be_bytes(), &port.guid.0.to_be_bytes()].concat()
            }
            LinkLayer::Ethernet => Station(interface.ipv4).mac().into(),
        };
        Self::new(interface, address, port.state == PortState::Active)
    }

    fn new(interface: Interface, hardware_address: Vec<u8>, has_carrier: bool) -> Self {
        let (hardware_type, hardware_broadcast, mtu, queue_length) = match interface.link_layer {
            LinkLayer::InfiniBand => (ARPHRD_INFINIBAND, BROADCAST.into(), DATAGRAM_MTU, 256),
            LinkLayer::Ethernet => (ARPHRD_ETHER, vec![0xff; 6], ETHERNET_MTU, 1000),
        };
        Self {
            name: interface.name(),
            index: interface.ifindex,
            hardware_type,
            hardware_address,
            hardware_broadcast,
            is_up: interface.has_cable,
            has_carrier,
            mtu,
            queue_length,
            ipv4: (interface.ipv4, interface.prefix_length),
            ipv6: Some((interface.link_local(), 64)),
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.hardware_type == ARPHRD_LOOPBACK
    }

    pub fn is_ipoib(&self) -> bool {
        self.hardware_type == ARPHRD_INFINIBAND
    }

    /// The flags that do not follow the carrier, which are all that sysfs shows.
    pub fn settings(&self) -> u32 {
        let kind = if self.is_loopback() { IFF_LOOPBACK } else { IFF_BROADCAST | IFF_MULTICAST };
        kind | if self.is_up { IFF_UP } else { 0 }
    }

    pub fn flags(&self) -> u32 {
        self.settings() | if self.has_carrier { IFF_RUNNING | IFF_LOWER_UP } else { 0 }
    }

    pub fn netmask(&self) -> Ipv4Addr {
        (u32::MAX << (32 - self.ipv4.1)).into()
    }

    pub fn broadcast(&self) -> Option<Ipv4Addr> {
        (!self.is_loopback()).then(|| self.ipv4.0 | !self.netmask())
    }
}

impl Network {
    /// Describes an interface. Its changing state is read from the host's sysfs tree, which the daemon keeps up to
    /// date.
    pub fn link(&self, interface: Interface) -> Link {
        let folder = self.root.join("sys/class/net").join(interface.name());
        let has_carrier = fs::read(folder.join("carrier")).is_ok_and(|text| text == b"1\n");
        Link::new(interface, read_address(&folder.join("address")), has_carrier)
    }

    pub fn links(&self) -> Vec<Link> {
        [Link::loopback()]
            .into_iter()
            .chain(self.interfaces().map(|interface| self.link(interface)))
            .collect()
    }
}

/// A hardware address as sysfs has it.
pub fn address_text(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
}

pub(super) fn read_address(file: &Path) -> Vec<u8> {
    let text = fs::read_to_string(file).unwrap_or_default();
    text.trim().split(':').filter_map(|byte| u8::from_str_radix(byte, 16).ok()).collect()
}

/// Whether a name is of the kinds that Linux and udev give to IPoIB interfaces, such as `ib0`,
/// `ib0.8001` and `ibp3s0`, or is like `roce0`. On a host it never means one of the machine's.
pub fn is_infiniband_name(name: &[u8]) -> bool {
    matches!(name, [b'i', b'b', b'0'..=b'9', ..] | [b'i', b'b', b'p' | b'P' | b's' | b'o', b'0'..=b'9', ..])
        || matches!(name.strip_prefix(b"roce"), Some([b'0'..=b'9', ..]))
}
