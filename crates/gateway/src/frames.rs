//! Ethernet frames of ARP, IPv4 and RoCE v2.
//!
//! Each frame here has Linux's offload header in front. With it one frame can stand for a run of UDP datagrams of equal
//! length, whose IP ids count up. The kernel cuts it up, unless it goes to another gateway on a virtual link.

use std::net::Ipv4Addr;
use std::ops::Range;

use etherparse::checksum::Sum16BitWords;
use etherparse::{
    ArpHardwareId, ArpOperation, ArpPacket, ArpPacketSlice, EtherType, Ethernet2Header, IpNumber,
    Ipv4HeaderSlice,
};
use softib_sys::packet_socket::OFFLOAD_HEADER;
use softib_transport::batch::{self, Envelope};
use softib_wire::packet::{Bth, ROCE_PORT, roce_icrc, roce_source_port};

pub type Mac = [u8; 6];
pub const BROADCAST: Mac = [0xff; 6];

const IPV4_HEADER: usize = 20;
/// The IPv4 and UDP headers.
const HEADERS: usize = IPV4_HEADER + 8;
const LINK_HEADERS: usize = OFFLOAD_HEADER + Ethernet2Header::LEN;
const ICRC: usize = 4;
/// In the offload header: the UDP checksum is yet to be finished, and the frame is a run of UDP datagrams.
const NEEDS_CHECKSUM: u8 = 1;
const UDP_RUN: u8 = 5;
/// Linux's limit.
const LONGEST_RUN: usize = 64;

pub struct Frame<'a> {
    pub source_mac: Mac,
    pub destination_mac: Mac,
    /// The IP addresses of its sender and of its target.
    pub source: Ipv4Addr,
    pub destination: Ipv4Addr,
    pub content: Content<'a>,
}

pub enum Content<'a> {
    ArpRequest,
    ArpReply,
    Roce(Roce<'a>),
    OtherIp,
}

/// One RoCE packet, or a run of them.
pub struct Roce<'a> {
    headers: &'a [u8; HEADERS],
    payload: &'a [u8],
    each: usize,
}

impl<'a> Frame<'a> {
    /// `None` unless it is whole, and is ARP or IPv4.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (offloads, rest) = bytes.split_first_chunk::<OFFLOAD_HEADER>()?;
        let (ethernet, rest) = Ethernet2Header::from_slice(rest).ok()?;
        let (mut source_mac, destination_mac) = (ethernet.source, ethernet.destination);
        let address = |bytes: &[u8]| <[u8; 4]>::try_from(bytes).ok().map(Ipv4Addr::from);
        let (source, destination, content) = match ethernet.ether_type {
            EtherType::ARP => {
                let arp = ArpPacketSlice::from_slice(rest).ok()?;
                source_mac = arp.sender_hw_addr().try_into().ok()?;
                let content = if arp.operation() == ArpOperation::REQUEST {
                    Content::ArpRequest
                } else {
                    Content::ArpReply
                };
                (address(arp.sender_protocol_addr())?, address(arp.target_protocol_addr())?, content)
            }
            EtherType::IPV4 => {
                let ip = Ipv4HeaderSlice::from_slice(rest).ok()?;
                let content = Roce::parse(offloads, &ip, rest).map_or(Content::OtherIp, Content::Roce);
                (ip.source_addr(), ip.destination_addr(), content)
            }
            _ => return None,
        };
        Some(Self { source_mac, destination_mac, source, destination, content })
    }
}

impl<'a> Roce<'a> {
    fn parse(offloads: &[u8; OFFLOAD_HEADER], ip: &Ipv4HeaderSlice<'_>, datagram: &'a [u8]) -> Option<Self> {
        let (headers, payload) = datagram.get(..ip.total_len().into())?.split_first_chunk::<HEADERS>()?;
        let is_roce = ip.protocol() == IpNumber::UDP
            && ip.slice().len() == IPV4_HEADER
            && !ip.is_fragmenting_payload()
            && headers[IPV4_HEADER + 2..][..2] == ROCE_PORT.to_be_bytes();
        let each = match offloads[1] {
            UDP_RUN => u16::from_ne_bytes([offloads[4], offloads[5]]).into(),
            _ => payload.len(),
        };
        is_roce.then_some(Self { headers, payload, each: each.max(1) })
    }

    pub fn traffic_class(&self) -> u8 {
        self.headers[1]
    }

    pub fn hop_limit(&self) -> u8 {
        self.headers[8]
    }

    /// Each packet from its BTH on, without its ICRC, or `None` if that is wrong.
    pub fn packets(&self) -> impl Iterator<Item = Option<&'a [u8]>> + use<'a> {
        let headers = *self.headers;
        (0..=u16::MAX).zip(self.payload.chunks(self.each)).map(move |(index, packet)| {
            let (transport, icrc) = packet.split_last_chunk()?;
            (roce_icrc(&headers_of_part(headers, index, packet.len()), transport) == *icrc)
                .then_some(transport)
        })
    }
}

/// The headers that a run's `index`th datagram has on a wire, but for the checksums.
fn headers_of_part(mut headers: [u8; HEADERS], index: u16, length: usize) -> [u8; HEADERS] {
    let id = u16::from_be_bytes([headers[4], headers[5]]).wrapping_add(index);
    let total = (HEADERS + length) as u16;
    headers[2..6].copy_from_slice([total, id].map(u16::to_be_bytes).as_flattened());
    headers[IPV4_HEADER + 4..][..2].copy_from_slice(&(total - IPV4_HEADER as u16).to_be_bytes());
    headers
}

/// The addresses of a frame's sender and of its target.
#[derive(Clone, Copy)]
pub struct Ends {
    pub macs: [Mac; 2],
    pub addresses: [Ipv4Addr; 2],
}

impl Ends {
    fn link_headers(&self, ether_type: EtherType) -> [u8; LINK_HEADERS] {
        let ([source, destination], mut bytes) = (self.macs, [0; LINK_HEADERS]);
        bytes[OFFLOAD_HEADER..]
            .copy_from_slice(&Ethernet2Header { source, destination, ether_type }.to_bytes());
        bytes
    }

    /// A request if the target is [`BROADCAST`], and else a reply.
    pub fn arp(&self) -> Vec<u8> {
        let ([source, destination], [from, to]) = (self.macs, self.addresses.map(|address| address.octets()));
        let (operation, target) = if destination == BROADCAST {
            (ArpOperation::REQUEST, [0; 6])
        } else {
            (ArpOperation::REPLY, destination)
        };
        let arp =
            ArpPacket::new(ArpHardwareId::ETHERNET, EtherType::IPV4, operation, &source, &from, &target, &to);
        [&self.link_headers(EtherType::ARP)[..], &arp.expect("the addresses are of their sizes").to_bytes()]
            .concat()
    }
}

/// Seals a [batch](batch)'s packets where they lie, and gives `send` the head and the body of each frame.
pub fn frame_batch(bytes: &mut [u8], ends: Ends, makes_runs: bool, mut send: impl FnMut(&[u8], &[u8])) {
    let (Some(envelope), places) = (Envelope::of(bytes), Vec::from_iter(batch::packets(bytes))) else {
        return;
    };
    let mut rest = &places[..];
    while let [first, ..] = rest {
        let Some(bth) = bytes[first.clone()].first_chunk().filter(|_| first.len() < batch::FULL / 2) else {
            return;
        };
        let headers = ip_and_udp(&envelope, ends.addresses, roce_source_port(0, Bth::parse(bth).dest_qpn));
        let run;
        (run, rest) = rest.split_at(if makes_runs { run_length(rest) } else { 1 });
        for (index, place) in (0..).zip(run) {
            let icrc = roce_icrc(&headers_of_part(headers, index, place.len() + ICRC), &bytes[place.clone()]);
            bytes[place.end..][..ICRC].copy_from_slice(&icrc);
        }
        let (body, mut head) =
            (&bytes[first.start..run[run.len() - 1].end + ICRC], [0; LINK_HEADERS + HEADERS]);
        let (link, inner) = head.split_at_mut(LINK_HEADERS);
        link.copy_from_slice(&ends.link_headers(EtherType::IPV4));
        inner.copy_from_slice(&headers_of_part(headers, 0, body.len()));
        let sum = |bytes: &[u8]| Sum16BitWords::new().add_slice(bytes).ones_complement();
        let checksum = sum(&inner[..IPV4_HEADER]);
        inner[10..12].copy_from_slice(&checksum.to_ne_bytes());
        if run.len() > 1 {
            let [udp, each] = [Ethernet2Header::LEN + IPV4_HEADER, first.len() + ICRC].map(|it| it as u16);
            link[..2].copy_from_slice(&[NEEDS_CHECKSUM, UDP_RUN]);
            link[2..OFFLOAD_HEADER]
                .copy_from_slice([udp + 8, each, udp, 6].map(u16::to_ne_bytes).as_flattened());
            // The kernel expects the sum of the pseudo-header there.
            let pseudo =
                [&inner[12..IPV4_HEADER], &[0, IpNumber::UDP.0], &inner[IPV4_HEADER + 4..][..2]].concat();
            inner[HEADERS - 2..].copy_from_slice(&(!sum(&pseudo)).to_ne_bytes());
        }
        send(&head, body);
    }
}

/// How many of these packets fit one frame. Only the last may be shorter than the first.
fn run_length(places: &[Range<usize>]) -> usize {
    let each = places[0].len();
    let most = ((usize::from(u16::MAX) - HEADERS) / (each + ICRC)).min(LONGEST_RUN).min(places.len());
    let equal = places[..most].iter().take_while(|place| place.len() == each).count();
    equal + usize::from(equal < most && places[equal].len() < each)
}

/// They lack their lengths and checksums. The IP id is 0, which a datagram that may not be fragmented can have.
fn ip_and_udp(envelope: &Envelope, addresses: [Ipv4Addr; 2], source_port: u16) -> [u8; HEADERS] {
    const DONT_FRAGMENT: u8 = 0x40;
    let mut bytes = [0; HEADERS];
    (bytes[0], bytes[1], bytes[6]) = (0x45, envelope.traffic_class, DONT_FRAGMENT);
    (bytes[8], bytes[9]) = (envelope.hop_limit.max(1), IpNumber::UDP.0);
    bytes[12..IPV4_HEADER].copy_from_slice(addresses.map(|address| address.octets()).as_flattened());
    bytes[IPV4_HEADER..][..4].copy_from_slice([source_port, ROCE_PORT].map(u16::to_be_bytes).as_flattened());
    bytes
}

#[cfg(test)]
mod tests {
    use softib_wire::PortId;

    use super::*;

    #[test]
    fn packets_survive_framing_alone_or_in_runs_and_a_changed_bit_does_not() {
        let mut random = fastrand::Rng::with_seed(1);
        let addresses = [[10, 0, 0, 1], [10, 0, 0, 200]].map(Ipv4Addr::from);
        let envelope = Envelope { port: PortId(0), external: addresses[1], traffic_class: 8, hop_limit: 64 };
        for round in 0..400 {
            let (mut bytes, mut sent) = (Vec::new(), Vec::new());
            envelope.begin(&mut bytes);
            for _ in 0..random.usize(1..100) {
                let length = [16, 16, 1036, 1036, 1036, 1052, 4108][random.usize(..7 - round % 7)];
                sent.push(Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(length)));
                batch::add(&mut bytes, 0, |out| out.extend(&sent[sent.len() - 1]));
            }
            batch::end(&mut bytes);
            let (mut frames, mut read) = (Vec::new(), Vec::new());
            let ends = Ends { macs: [[2; 6], [4; 6]], addresses };
            frame_batch(&mut bytes, ends, round % 2 == 0, |head, body| frames.push([head, body].concat()));
            assert!(round % 2 == 0 || frames.len() == sent.len());
            for frame in &mut frames {
                let ip = Ipv4HeaderSlice::from_slice(&frame[LINK_HEADERS..]).unwrap().to_header();
                assert_eq!(ip.header_checksum, ip.calc_header_checksum());
                let packets = |frame: &[u8]| match Frame::parse(frame).unwrap().content {
                    Content::Roce(roce) => {
                        Vec::from_iter(roce.packets().map(|packet| packet.map(<[u8]>::to_vec)))
                    }
                    _ => panic!("it is not RoCE"),
                };
                read.extend(packets(frame).into_iter().flatten());
                *frame.last_mut().unwrap() ^= 1;
                assert_eq!(packets(frame).pop(), Some(None));
            }
            assert!(read == sent, "round {round}");
        }
    }
}
