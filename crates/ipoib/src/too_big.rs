//! Tells a host that a packet is longer than its neighbour takes, so that it lowers that path's MTU
//! (RFC 4755, section 7.2).

use etherparse::icmpv4::DestUnreachableHeader;
use etherparse::{EtherType, Ethernet2Header, Icmpv4Type, Icmpv6Type, Ipv4Header, Ipv6Header, PacketBuilder};

/// How much of the packet the error quotes: enough to find the socket by, and within what ICMP and ICMPv6 allow.
const QUOTED: usize = 512;
const HOP_LIMIT: u8 = 64;

/// The frame of the ICMP error, which appears to come from the packet's destination.
pub fn answer(header: &Ethernet2Header, packet: &[u8], mtu: u16) -> Option<Vec<u8>> {
    let builder = PacketBuilder::ethernet2(header.destination, header.source);
    let (quoted, mut frame) = (packet.get(..QUOTED).unwrap_or(packet), Vec::new());
    let written = if header.ether_type == EtherType::IPV4 {
        let (ip, _) = Ipv4Header::from_slice(packet).ok()?;
        let why = DestUnreachableHeader::FragmentationNeeded { next_hop_mtu: mtu };
        let builder = builder.ipv4(ip.destination, ip.source, HOP_LIMIT);
        builder.icmpv4(Icmpv4Type::DestinationUnreachable(why)).write(&mut frame, quoted)
    } else {
        let (ip, _) = Ipv6Header::from_slice(packet).ok()?;
        let builder = builder.ipv6(ip.destination, ip.source, HOP_LIMIT);
        builder.icmpv6(Icmpv6Type::PacketTooBig { mtu: mtu.into() }).write(&mut frame, quoted)
    };
    written.ok().map(|()| frame)
}
