//! Ethernet over InfiniBand: each frame is one datagram, behind the header of Mellanox's EoIB.
//!
//! The hosts of a partition share one segment, which is a multicast group. Each learns where stations are as a bridge
//! does, for each VLAN apart, and floods frames for unknown stations.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use etherparse::{ArpHardwareId, ArpOperation, ArpPacket, EtherType, Ethernet2Header};
use softib_wire::{Gid, Mtu, Pkey};

use crate::frame::{BROADCAST, is_group};
use crate::{Arrival, Departure, Destination, HEADER, Mac, Sender};

/// EoIB's header, with its signature and version 0. No checksum has been verified, and there is no FCS and no further
/// segment.
const PLAIN_HEADER: [u8; HEADER] = [0xc0, 0, 0, 0];
const MGID_SIGNATURE: u16 = 0xe01b;
const ADDRESSES: usize = 12;
const TAG: usize = 4;
/// How long a station is remembered: IEEE 802.1Q's default.
const AGEING: Duration = Duration::from_secs(300);
const MOST_STATIONS: usize = 1 << 16;

/// One EoIB interface, with the stations that it has learned.
pub struct Eoib {
    pub pkey: Pkey,
    /// The MTU of the segment's multicast group.
    pub datagram_mtu: Mtu,
    /// The VLANs that have an interface of their own. The others' frames reach the host with their tags.
    untagged: Vec<u16>,
    stations: HashMap<(u16, Mac), (Sender, Instant)>,
}

impl Eoib {
    pub fn new(pkey: Pkey, untagged: Vec<u16>) -> Self {
        Self { pkey, datagram_mtu: Mtu::B2048, untagged, stations: HashMap::new() }
    }

    /// The longest payload that fits, with a tag, in a datagram of `mtu`.
    pub fn longest_payload(mtu: Mtu) -> u16 {
        (mtu.bytes() as usize - HEADER - Ethernet2Header::LEN - TAG) as u16
    }

    pub fn segment(&self) -> Gid {
        Gid::of_group(MGID_SIGNATURE, self.pkey, 0)
    }

    /// A frame that nobody answers, by which the others learn where a station now is.
    pub fn announcement(&self, vlan: u16, station: Mac) -> Option<(Destination, Vec<u8>)> {
        const REVERSE_ARP: EtherType = EtherType(0x8035);
        let (operation, nobody) = (ArpOperation(3), [0; 4]);
        let arp = ArpPacket::new(
            ArpHardwareId::ETHERNET,
            EtherType::IPV4,
            operation,
            &station,
            &nobody,
            &station,
            &nobody,
        );
        let header = Ethernet2Header { source: station, destination: BROADCAST, ether_type: REVERSE_ARP };
        let frame = [&header.to_bytes()[..], &arp.ok()?.to_bytes()].concat();
        Some((Destination::Group(self.segment()), encapsulate(vlan, &frame)?))
    }

    /// Takes a frame from the interface of a VLAN, or with 0 from the trunk. `None` drops it.
    pub fn transmit(&self, vlan: u16, frame: &[u8], now: Instant) -> Option<Departure> {
        let packet = encapsulate(vlan, frame)?;
        let (ethernet, vlan) = read(&packet[HEADER..])?;
        let known = self.stations.get(&(vlan, ethernet.destination)).filter(|(_, seen)| now < *seen + AGEING);
        let destination =
            known.map_or(Destination::Group(self.segment()), |(at, _)| Destination::Sender(*at));
        Some(match packet.len() <= self.datagram_mtu.bytes() as usize {
            true => Departure::Rewritten(destination, packet),
            false => Departure::TooLong(Self::longest_payload(self.datagram_mtu)),
        })
    }

    /// Turns a packet into a frame for the host, and learns its source. `None` drops the packet.
    pub fn receive<'a>(&mut self, packet: &'a [u8], from: Sender, now: Instant) -> Option<Arrival<'a>> {
        let (&[first, second, _, _], frame) = packet.split_first_chunk()?;
        let (ethernet, vlan) =
            read(frame).filter(|_| first & 0xf0 == PLAIN_HEADER[0] && second & 0x7f == 0)?;
        if self.stations.len() == MOST_STATIONS {
            self.forget_stations();
        }
        if !is_group(&ethernet.source) {
            self.stations.insert((vlan, ethernet.source), (from, now));
        }
        Some(match self.untagged.contains(&vlan) {
            true => Arrival { vlan, head: frame[..ADDRESSES].to_vec(), rest: &frame[ADDRESSES + TAG..] },
            false => Arrival { vlan: 0, head: Vec::new(), rest: frame },
        })
    }

    /// Forgets where all stations are. Call it when LIDs may have changed.
    pub fn forget_stations(&mut self) {
        self.stations.clear();
    }
}

fn encapsulate(vlan: u16, frame: &[u8]) -> Option<Vec<u8>> {
    let (addresses, rest) = frame.split_at_checked(ADDRESSES)?;
    let tag = [EtherType::VLAN_TAGGED_FRAME.0, vlan].map(u16::to_be_bytes);
    let tag = if vlan == 0 { &[] } else { tag.as_flattened() };
    Some([&PLAIN_HEADER, addresses, tag, rest].concat())
}

/// A frame's header and its VLAN, which is 0 if it has no tag.
fn read(frame: &[u8]) -> Option<(Ethernet2Header, u16)> {
    let (header, rest) = Ethernet2Header::from_slice(frame).ok()?;
    let vlan = match header.ether_type {
        EtherType::VLAN_TAGGED_FRAME => {
            rest.first_chunk::<TAG>().map(|tag| u16::from_be_bytes([tag[0], tag[1]]))?
        }
        _ => 0,
    };
    Some((header, vlan & 0xfff))
}
