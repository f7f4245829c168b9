//! One IPoIB interface: which destination each of its host's frames has, and what each packet is to the host.

use std::net::{IpAddr, Ipv4Addr};

use etherparse::{ArpHardwareId, ArpOperation, ArpPacket, EtherType, Ethernet2Header};
use softib_wire::roce::multicast_mac;
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Mtu, Pkey};

use crate::address::StandIns;
use crate::frame::{BROADCAST, ip_destination, is_group};
use crate::resolution::{discovery_options, translate_arp, translate_discovery};
use crate::{Arrival, Departure, Destination, HEADER, IN_PLACE, LinkAddress, Mac, too_big};

/// The MTU in connected mode, as on Linux: 16 pages, less a little.
const CONNECTED_MTU: u16 = 65_520;

/// Whether an IPoIB interface sends unicast packets as datagrams or over RC connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Datagram,
    Connected,
}

impl Mode {
    /// The mode's name, as in Linux's `mode` file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Datagram => "datagram",
            Self::Connected => "connected",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Datagram, Self::Connected].into_iter().find(|mode| mode.name() == name)
    }
}

/// One IPoIB interface, which translates between Ethernet frames and IPoIB packets.
pub struct Ipoib {
    pub address: LinkAddress,
    pub pkey: Pkey,
    /// The broadcast group's MTU, which holds for every datagram of the link.
    pub datagram_mtu: Mtu,
    mac: Mac,
    neighbours: StandIns,
    resolved: Option<Gid>,
}

impl Ipoib {
    /// `mac` is what the host takes for its own address.
    pub fn new(mac: Mac, pkey: Pkey) -> Self {
        let (address, neighbours) = Default::default();
        Self { address, pkey, datagram_mtu: Mtu::B2048, mac, neighbours, resolved: None }
    }

    pub fn mode(&self) -> Mode {
        if self.address.takes_connections { Mode::Connected } else { Mode::Datagram }
    }

    /// The longest IP packet.
    pub fn mtu(&self) -> u16 {
        if self.address.takes_connections { CONNECTED_MTU } else { self.longest_in_datagram() }
    }

    fn longest_in_datagram(&self) -> u16 {
        (self.datagram_mtu.bytes() as usize - HEADER) as u16
    }

    pub fn broadcast(&self) -> Gid {
        self.group(Ipv4Addr::BROADCAST.into())
    }

    pub fn group(&self, address: IpAddr) -> Gid {
        Gid::of_ip_group(Gid::IPOIB, self.pkey, address)
    }

    /// The service at which an interface takes connections. RFC 4755 starts it with 0x01, but Linux starts it with
    /// 0x10, and every peer is Linux or follows it.
    pub fn service_id(qpn: Qpn) -> u64 {
        0x10 << 56 | u64::from(qpn.get())
    }

    /// What goes in a REQ and a REP: the UD QP and the longest message (RFC 4755, section 6).
    pub fn private_data(&self) -> Vec<u8> {
        [self.address.qpn.get(), u32::from(CONNECTED_MTU) + HEADER as u32].map(u32::to_be_bytes).concat()
    }

    /// A gratuitous ARP, by which neighbours learn of a new QP or mode.
    pub fn announcement(&self, own: Ipv4Addr) -> Option<(Destination, Vec<u8>)> {
        let (sender, own, nobody) = (self.address.emit(), own.octets(), [0; LinkAddress::SIZE]);
        let (hardware, operation) = (ArpHardwareId::INFINIBAND, ArpOperation::REQUEST);
        let arp = ArpPacket::new(hardware, EtherType::IPV4, operation, &sender, &own, &nobody, &own).ok()?;
        Some((Destination::Group(self.broadcast()), [&header(EtherType::ARP)[..], &arp.to_bytes()].concat()))
    }

    /// Turns a frame from the host into a packet, and picks its destination. `None` drops the frame.
    pub fn transmit(&self, frame: &mut [u8]) -> Option<Departure> {
        let (ethernet, packet) = Ethernet2Header::from_slice(frame).ok()?;
        let kind = ethernet.ether_type;
        let neighbour = self.neighbours.find(&ethernet.destination);
        let by_datagram = match neighbour {
            Some(LinkAddress { gid, qpn, .. }) => Destination::Datagrams(gid, qpn),
            None if ethernet.destination == BROADCAST => Destination::Group(self.broadcast()),
            None if is_group(&ethernet.destination) => {
                Destination::Group(self.group(ip_destination(kind, packet).filter(IpAddr::is_multicast)?))
            }
            None => return None,
        };
        let widen = |mac: &[u8]| {
            let address = if mac == self.mac { self.address } else { self.neighbours.find(mac)? };
            Some(address.emit().to_vec())
        };
        // Addresses are resolved by datagram in either mode (RFC 4755, section 3).
        let resolving = match kind {
            EtherType::ARP => Some(translate_arp(packet, ArpHardwareId::INFINIBAND, |mac, _| widen(mac))?),
            EtherType::IPV6 if discovery_options(packet).is_some() => {
                Some(translate_discovery(packet, widen)?)
            }
            EtherType::IPV4 | EtherType::IPV6 => None,
            _ => return None,
        };
        let fits = resolving.as_deref().unwrap_or(packet).len() <= self.longest_in_datagram().into();
        if let Some(packet) = resolving {
            return fits.then(|| Departure::Rewritten(by_datagram, [&header(kind)[..], &packet].concat()));
        }
        let destination = match neighbour {
            Some(LinkAddress { takes_connections: true, gid, qpn }) if self.address.takes_connections => {
                (packet.len() <= CONNECTED_MTU.into()).then_some(Destination::Connection(gid, qpn))?
            }
            _ if fits => by_datagram,
            Some(_) => {
                return too_big::answer(&ethernet, packet, self.longest_in_datagram())
                    .map(Departure::Refused);
            }
            None => return None,
        };
        frame[IN_PLACE..][..HEADER].copy_from_slice(&header(kind));
        Some(Departure::InPlace(destination))
    }

    /// Turns a packet into a frame for the host. `None` drops the packet.
    pub fn receive<'a>(&mut self, packet: &'a [u8], is_multicast: bool) -> Option<Arrival<'a>> {
        let (&[high, low, _, _], packet) = packet.split_first_chunk()?;
        let ether_type = EtherType(u16::from_be_bytes([high, low]));
        let destination = match ip_destination(ether_type, packet).filter(IpAddr::is_multicast) {
            Some(group) => multicast_mac(Gid::from_ip(group)),
            None if is_multicast => BROADCAST,
            None => self.mac,
        };
        let head = Ethernet2Header { source: StandIns::NOBODY, destination, ether_type }.to_bytes();
        let resolving = match ether_type {
            EtherType::ARP => translate_arp(packet, ArpHardwareId::ETHERNET, |address, is_senders| {
                if is_senders { self.narrow(address) } else { Some(self.mac.to_vec()) }
            }),
            EtherType::IPV6 if discovery_options(packet).is_some() => {
                translate_discovery(packet, |address| self.narrow(address))
            }
            EtherType::IPV4 | EtherType::IPV6 => {
                return Some(Arrival { vlan: 0, head: head.into(), rest: packet });
            }
            _ => None,
        };
        Some(Arrival { vlan: 0, head: [&head[..], &resolving?].concat(), rest: &[] })
    }

    fn narrow(&mut self, address: &[u8]) -> Option<Vec<u8>> {
        let address = LinkAddress::parse(address)?;
        self.resolved = Some(address.gid);
        self.neighbours.learn(address).map(Vec::from)
    }

    /// The neighbour whose hardware address the last packet gave, if it gave one.
    pub fn poll_resolved(&mut self) -> Option<Gid> {
        self.resolved.take()
    }
}

/// IPoIB's encapsulation header (RFC 4391, section 6).
fn header(kind: EtherType) -> [u8; HEADER] {
    (u32::from(kind.0) << 16).to_be_bytes()
}
