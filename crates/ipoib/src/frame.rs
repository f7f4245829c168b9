//! A host's Ethernet frames, and what can become of one.

use std::net::{IpAddr, Ipv6Addr};

use etherparse::{
    ArpOperation, ArpPacketSlice, EtherType, Ethernet2Header, IpNumber, SlicedPacket, TransportSlice,
};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Lid, Sl};

use crate::Destination;

pub type Mac = [u8; 6];

/// The length of IPoIB's header, and of EoIB's.
pub const HEADER: usize = 4;
/// Where a packet starts once its header has been written over the end of the frame's.
pub const IN_PLACE: usize = Ethernet2Header::LEN - HEADER;

pub(crate) const BROADCAST: Mac = [0xff; 6];
pub(crate) const IPV6_HEADER: usize = 40;

/// What becomes of a frame that the host has sent.
#[derive(Debug, PartialEq, Eq)]
pub enum Departure {
    /// The frame's own bytes are the packet, from [`IN_PLACE`] on.
    InPlace(Destination),
    Rewritten(Destination, Vec<u8>),
    /// The frame cannot be sent, and the host gets this ICMP error in return.
    Refused(Vec<u8>),
    /// The frame is dropped, since the link carries no more than this payload.
    TooLong(u16),
}

/// A frame for the host, in two parts so that its payload is not copied.
#[derive(Debug, PartialEq, Eq)]
pub struct Arrival<'a> {
    /// The VLAN whose interface gets the frame, or 0 if no tag was taken off.
    pub vlan: u16,
    pub head: Vec<u8>,
    pub rest: &'a [u8],
}

/// Where a datagram came from, which is enough to answer it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sender {
    pub lid: Lid,
    pub sl: Sl,
    /// Set only on RoCE, which has no LIDs.
    pub gid: Option<Gid>,
    pub qpn: Qpn,
}

pub(crate) fn is_group(mac: &Mac) -> bool {
    mac[0] & 1 != 0
}

pub(crate) fn ip_destination(kind: EtherType, packet: &[u8]) -> Option<IpAddr> {
    match kind {
        EtherType::IPV4 => packet.get(16..)?.first_chunk::<4>().map(|address| (*address).into()),
        EtherType::IPV6 => packet.get(24..)?.first_chunk::<16>().map(|address| (*address).into()),
        _ => None,
    }
}

/// An IPv6 packet's ICMP message, unless extension headers come first. Neighbour discovery has none.
pub(crate) fn icmpv6(packet: &[u8]) -> Option<&[u8]> {
    packet.get(IPV6_HEADER..).filter(|_| packet[6] == IpNumber::IPV6_ICMP.0)
}

/// The address that a frame asks for, by ARP or by neighbour discovery.
pub fn solicited(frame: &[u8]) -> Option<IpAddr> {
    use etherparse::icmpv6::TYPE_NEIGHBOR_SOLICITATION;
    let (header, packet) = Ethernet2Header::from_slice(frame).ok()?;
    match header.ether_type {
        EtherType::ARP => {
            let arp = ArpPacketSlice::from_slice(packet).ok()?;
            let target: [u8; 4] = arp.target_protocol_addr().try_into().ok()?;
            (arp.operation() == ArpOperation::REQUEST).then(|| target.into())
        }
        EtherType::IPV6 => {
            let message = icmpv6(packet).filter(|icmp| icmp.first() == Some(&TYPE_NEIGHBOR_SOLICITATION))?;
            Some(Ipv6Addr::from(*message.get(8..)?.first_chunk::<16>()?).into())
        }
        _ => None,
    }
}

/// Whether a frame may be IGMP or MLD, as the host sends whenever it joins or leaves a group.
pub fn reports_membership(frame: &[u8]) -> bool {
    Ethernet2Header::from_slice(frame).is_ok_and(|(header, packet)| match header.ether_type {
        EtherType::IPV4 => packet.get(9) == Some(&IpNumber::IGMP.0),
        EtherType::IPV6 => packet.get(6) == Some(&IpNumber::IPV6_HEADER_HOP_BY_HOP.0),
        _ => false,
    })
}

/// Whether a frame is an MLD report on nothing but solicited-node groups, as each interface sends when it comes up.
/// Nothing on these links forwards by such reports, and every host would hear every other's.
pub fn is_idle_report(frame: &[u8]) -> bool {
    const VERSION_2_REPORT: u8 = 143;
    /// ff02::1:ff00:0/104
    const SOLICITED: [u8; 13] = [0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff];
    let Ok(SlicedPacket { transport: Some(TransportSlice::Icmpv6(icmp)), .. }) =
        SlicedPacket::from_ethernet(frame)
    else {
        return false;
    };
    // A record with no sources and no further data has 4 bytes, and then its group (RFC 3810, section 5.2).
    let is_idle =
        |record: &[u8]| record.len() == 20 && record[1..4] == [0; 3] && record[4..].starts_with(&SOLICITED);
    icmp.type_u8() == VERSION_2_REPORT && icmp.payload().chunks(20).all(is_idle)
}
