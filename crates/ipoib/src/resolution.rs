//! Changes the hardware addresses in ARP and neighbour discovery from one size to the other.

use etherparse::icmpv6::{
    TYPE_NEIGHBOR_ADVERTISEMENT, TYPE_NEIGHBOR_SOLICITATION, TYPE_REDIRECT_MESSAGE,
    TYPE_ROUTER_ADVERTISEMENT, TYPE_ROUTER_SOLICITATION,
};
use etherparse::{ArpHardwareId, ArpPacket, ArpPacketSlice, Icmpv6Type, Ipv6Header};

use crate::LinkAddress;
use crate::frame::{IPV6_HEADER, icmpv6};

/// The options that hold a source's and a target's hardware address (RFC 4861, section 4.6.1).
const ADDRESS_OPTIONS: [u8; 2] = [1, 2];
const OPTION_UNIT: usize = 8;

/// Rewrites the hardware addresses in an ARP packet. `None` if the packet is malformed, or `change` does not know its
/// sender. A target that `change` does not know, as in a request, becomes zeros.
pub fn translate_arp(
    packet: &[u8],
    hardware: ArpHardwareId,
    mut change: impl FnMut(&[u8], bool) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let arp = ArpPacketSlice::from_slice(packet).ok()?;
    let sender = change(arp.sender_hw_addr(), true)?;
    let target = change(arp.target_hw_addr(), false).unwrap_or_else(|| vec![0; sender.len()]);
    let (from, to) = (arp.sender_protocol_addr(), arp.target_protocol_addr());
    let arp = ArpPacket::new(hardware, arp.proto_addr_type(), arp.operation(), &sender, from, &target, to);
    Some(arp.ok()?.to_bytes().to_vec())
}

/// Where the options start in an IPv6 packet, if it is one of neighbour discovery.
pub fn discovery_options(packet: &[u8]) -> Option<usize> {
    let fixed = match *icmpv6(packet)?.first()? {
        TYPE_ROUTER_SOLICITATION => 8,
        TYPE_ROUTER_ADVERTISEMENT => 16,
        TYPE_NEIGHBOR_SOLICITATION | TYPE_NEIGHBOR_ADVERTISEMENT => 24,
        TYPE_REDIRECT_MESSAGE => 40,
        _ => return None,
    };
    Some(IPV6_HEADER + fixed)
}

/// Rewrites the hardware addresses in a neighbour discovery packet. `None` if the packet is malformed, or `change` does
/// not know an address.
pub fn translate_discovery(
    packet: &[u8],
    mut change: impl FnMut(&[u8]) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let (mut header, _) = Ipv6Header::from_slice(packet).ok()?;
    let packet = packet.get(..IPV6_HEADER + usize::from(header.payload_length))?;
    let (fixed, mut options) = packet.split_at_checked(discovery_options(packet)?)?;
    let mut message = fixed[IPV6_HEADER..].to_vec();
    while let [kind, units @ 1..=u8::MAX, ..] = *options {
        let (option, rest) = options.split_at_checked(usize::from(units) * OPTION_UNIT)?;
        if ADDRESS_OPTIONS.contains(&kind) {
            // IPoIB's address has two bytes of padding before it (RFC 4391, section 9.3).
            let address =
                change(option.last_chunk::<{ LinkAddress::SIZE }>().map_or(&option[2..], |own| own))?;
            let size = (2 + address.len()).next_multiple_of(OPTION_UNIT);
            message.extend([kind, (size / OPTION_UNIT) as u8]);
            message.resize(message.len() + size - 2 - address.len(), 0);
            message.extend(address);
        } else {
            message.extend(option);
        }
        options = rest;
    }
    let (&[type_u8, code_u8, _, _, a, b, c, d], body) = message.split_first_chunk()?;
    let checksum = Icmpv6Type::Unknown { type_u8, code_u8, bytes5to8: [a, b, c, d] }
        .calc_checksum(header.source, header.destination, body)
        .ok()?;
    message[2..4].copy_from_slice(&checksum.to_be_bytes());
    header.set_payload_length(message.len()).ok()?;
    options.is_empty().then(|| [&header.to_bytes()[..], &message].concat())
}
