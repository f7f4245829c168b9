//! Two interfaces, and the frames that pass between their hosts.

use std::collections::HashSet;
use std::net::Ipv6Addr;
use std::time::{Duration, Instant};

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, Icmpv6Type, NetSlice, PacketBuilder, SlicedPacket, TransportSlice,
};
use proptest::prelude::*;
use softib_ipoib::{
    Departure, Destination, Eoib, IN_PLACE, Ipoib, LinkAddress, Mac, Output, Sender, WayId, Ways,
};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Guid, Lid, Pkey};

fn mac(host: u8) -> Mac {
    [2, 0, 0, 0, 0, host]
}

fn interface(host: u8, takes_connections: bool) -> Ipoib {
    let mut own = Ipoib::new(mac(host), Pkey::DEFAULT);
    let gid = Gid { prefix: Gid::DEFAULT_PREFIX, guid: Guid(host.into()) };
    own.address = LinkAddress { takes_connections, qpn: Qpn::new(0x100 + u32::from(host)), gid };
    own
}

fn arp_request(host: u8) -> Vec<u8> {
    let (sender_mac, sender_ipv4, target_ipv4) = (mac(host), [10, 0, 0, host], [10, 0, 0, 9]);
    let arp = ArpEthIpv4Packet {
        operation: ArpOperation::REQUEST,
        sender_mac,
        sender_ipv4,
        target_mac: [0; 6],
        target_ipv4,
    };
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(sender_mac, [0xff; 6]).arp(arp.into()).write(&mut frame).unwrap();
    frame
}

fn udp(to: Mac, address: [u8; 4], length: usize) -> Vec<u8> {
    let mut frame = Vec::new();
    let builder = PacketBuilder::ethernet2(mac(1), to).ipv4([10, 0, 0, 1], address, 64).udp(1, 2);
    builder.write(&mut frame, &vec![7; length - 28]).unwrap();
    frame
}

fn sent(from: &Ipoib, mut frame: Vec<u8>) -> (Destination, Vec<u8>) {
    match from.transmit(&mut frame) {
        Some(Departure::InPlace(to)) => (to, frame.split_off(IN_PLACE)),
        Some(Departure::Rewritten(to, packet)) => (to, packet),
        other => panic!("{other:?}"),
    }
}

/// The Ethernet address by which `own`'s host comes to know `other`.
fn meet(own: &mut Ipoib, other: &Ipoib, host: u8) -> Mac {
    let (_, packet) = sent(other, arp_request(host));
    own.receive(&packet, true).unwrap().head[22..28].try_into().unwrap()
}

#[test]
fn arp_has_the_form_of_rfc_4391() {
    let (to, packet) = sent(&interface(1, true), arp_request(1));
    assert_eq!(to, Destination::Group(Gid::from_ip("ff12:401b:ffff::ffff:ffff".parse().unwrap())));
    let sender = [0x80, 0, 1, 1, 0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1];
    let start = [8, 6, 0, 0, 0, 32, 8, 0, 20, 4, 0, 1];
    assert_eq!(packet, [&start[..], &sender, &[10, 0, 0, 1], &[0; 20], &[10, 0, 0, 9]].concat());
}

#[test]
fn only_a_report_on_solicited_nodes_is_idle() {
    let is_idle = |kind, groups: &[&str]| {
        let record =
            |group: &&str| [&[4, 0, 0, 0][..], &group.parse::<Ipv6Addr>().unwrap().octets()].concat();
        let report =
            Icmpv6Type::Unknown { type_u8: kind, code_u8: 0, bytes5to8: [0, 0, 0, groups.len() as u8] };
        let builder = PacketBuilder::ethernet2(mac(1), [0x33; 6]).ipv6([0; 16], [0xff; 16], 1).icmpv6(report);
        let mut frame = Vec::new();
        builder.write(&mut frame, &Vec::from_iter(groups.iter().flat_map(record))).unwrap();
        softib_ipoib::is_idle_report(&frame)
    };
    assert!(is_idle(143, &["ff02::1:ff09:1", "ff02::1:ff00:2"]));
    assert!(!is_idle(143, &["ff02::1:ff09:1", "ff05::7"]) && !is_idle(130, &["ff02::1:ff09:1"]));
}

#[test]
fn neighbour_discovery_keeps_a_right_checksum_both_ways() {
    let group: Ipv6Addr = "ff02::1:ff00:9".parse().unwrap();
    let body = [&[0xfe; 16][..], &[1, 1], &mac(1), &[14, 1, 1, 2, 3, 4, 5, 6]].concat();
    let mut frame = Vec::new();
    let builder =
        PacketBuilder::ethernet2(mac(1), [0x33, 0x33, 0xff, 0, 0, 9]).ipv6([1; 16], group.octets(), 255);
    builder.icmpv6(Icmpv6Type::NeighborSolicitation).write(&mut frame, &body).unwrap();
    let (to, packet) = sent(&interface(1, false), frame);
    assert_eq!(to, Destination::Group(Gid::from_ip("ff12:601b:ffff::1:ff00:9".parse().unwrap())));
    assert_eq!(packet[68..92], [&[1, 3, 0, 0][..], &interface(1, false).address.emit()].concat());

    let frame = interface(9, false).receive(&packet, true).unwrap().head;
    for sliced in [SlicedPacket::from_ip(&packet[4..]).unwrap(), SlicedPacket::from_ethernet(&frame).unwrap()]
    {
        let (Some(NetSlice::Ipv6(ip)), Some(TransportSlice::Icmpv6(icmp))) = (sliced.net, sliced.transport)
        else {
            panic!("it is no ICMPv6");
        };
        assert!(icmp.is_checksum_valid(ip.header().source(), ip.header().destination()));
        assert!(icmp.slice().ends_with(&[14, 1, 1, 2, 3, 4, 5, 6]));
    }
    assert_eq!(frame.len(), 14 + 40 + 8 + body.len());
}

#[test]
fn a_connection_is_used_only_if_both_ends_take_one() {
    let mut own = interface(1, true);
    let [willing, unwilling] = [interface(2, true), interface(3, false)];
    let [second, third] = [meet(&mut own, &willing, 2), meet(&mut own, &unwilling, 3)];
    let LinkAddress { gid, qpn, .. } = willing.address;
    assert_eq!(sent(&own, udp(second, [10, 0, 0, 2], 65_520)).0, Destination::Connection(gid, qpn));
    assert!(matches!(sent(&own, udp(third, [10, 0, 0, 3], 2044)).0, Destination::Datagrams(..)));
    let Some(Departure::Refused(answer)) = own.transmit(&mut udp(third, [10, 0, 0, 3], 2045)) else {
        panic!()
    };
    assert_eq!((&answer[34..36], &answer[40..42]), (&[3, 4][..], &2044u16.to_be_bytes()[..]));
    assert_eq!(own.transmit(&mut udp([1, 0, 0x5e, 0, 0, 1], [224, 0, 0, 1], 2045)), None);
    // Its stand-in outlasts a change of mode.
    assert_eq!(meet(&mut own, &interface(3, true), 3), third);
    assert!(matches!(sent(&own, udp(third, [10, 0, 0, 3], 2045)).0, Destination::Connection(..)));
}

#[test]
fn a_station_is_learned_for_one_vlan_and_for_five_minutes() {
    let (now, from) = (Instant::now(), Sender { lid: Lid(1), ..Sender::default() });
    let (far, mut near) = (Eoib::new(Pkey::DEFAULT, vec![7]), Eoib::new(Pkey::DEFAULT, vec![7]));
    let frame = udp(mac(9), [10, 0, 0, 9], 100);
    let Some(Departure::Rewritten(_, packet)) = far.transmit(7, &frame, now) else { panic!() };
    let arrival = near.receive(&packet, from, now).unwrap();
    assert_eq!((arrival.vlan, [&arrival.head, arrival.rest].concat()), (7, frame));
    let reply = udp(mac(1), [10, 0, 0, 1], 100);
    let flooded = Destination::Group(near.segment());
    for (vlan, seconds, expected) in [(7, 299, Destination::Sender(from)), (7, 300, flooded), (0, 0, flooded)]
    {
        let departure = near.transmit(vlan, &reply, now + Duration::from_secs(seconds));
        assert!(matches!(departure, Some(Departure::Rewritten(to, _)) if to == expected), "{vlan} {seconds}");
    }
}

#[test]
fn packets_wait_for_their_way_and_a_wanted_group_is_joined_again() {
    let (mut ways, start) = (Ways::default(), Instant::now());
    let outputs = |ways: &mut Ways| Vec::from_iter(std::iter::from_fn(|| ways.poll_output()));
    let (to, group) = (Destination::Datagrams(Gid::default(), Qpn::new(5)), Gid::default());
    assert_eq!([1, 2].map(|byte| ways.route(to, &[byte], start)), [None; 2]);
    assert_eq!(outputs(&mut ways), [Output::Open { way: WayId(1), to, receives: false }]);
    ways.handle_open(WayId(1));
    assert_eq!(outputs(&mut ways), [1, 2].map(|byte| Output::Send(WayId(1), vec![byte])));
    assert_eq!(ways.route(to, &[3], start), Some(WayId(1)));

    ways.receive_from(HashSet::from([group]), start);
    ways.handle_failure(WayId(2), start);
    assert_eq!(outputs(&mut ways)[1], Output::Close(WayId(2)));
    ways.handle_timeout(ways.poll_timeout().unwrap());
    assert_eq!(
        outputs(&mut ways),
        [Output::Open { way: WayId(3), to: Destination::Group(group), receives: true }]
    );
    ways.handle_open(WayId(3));
    ways.handle_timeout(ways.poll_timeout().unwrap());
    assert_eq!((outputs(&mut ways), ways.poll_timeout()), (vec![Output::Close(WayId(1))], None));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_ip_packet_arrives_as_it_left(length in 28..=2044usize, group: [u8; 3]) {
        let [a, b, c] = group;
        let frame = udp([1, 0, 0x5e, a & 0x7f, b, c], [239, a, b, c], length);
        let (_, packet) = sent(&interface(1, false), frame.clone());
        let arrival = interface(2, false).receive(&packet, true).unwrap();
        prop_assert_eq!((&arrival.head[..6], &arrival.head[12..], arrival.rest), (&frame[..6], &frame[12..14], &frame[14..]));
    }

    #[test]
    fn damaged_packets_are_dropped_or_carried_whole(
        kind in prop::sample::select(vec![0x0800u16, 0x0806, 0x86dd, 0x8100]),
        icmp in 133..138u8,
        mut body in prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..140),
    ) {
        if body.len() > 40 {
            let length = body.len() as u8 - 40;
            (body[0], body[4], body[5], body[6], body[40]) = (0x60, 0, length, 58, icmp);
        }
        let mut frame = [&[0xff; 12][..], &kind.to_be_bytes(), &body].concat();
        let _ = (softib_ipoib::solicited(&frame), softib_ipoib::reports_membership(&frame));
        let packet = [&kind.to_be_bytes()[..], &[0, 0], &body].concat();
        let arrival = interface(1, false).receive(&packet, false);
        prop_assert!(arrival.is_none_or(|arrival| arrival.head[12..14] == kind.to_be_bytes()));
        let mut eoib = Eoib::new(Pkey::DEFAULT, vec![1]);
        if let Some(Departure::Rewritten(_, packet)) = eoib.transmit(1, &frame, Instant::now()) {
            let arrival = eoib.receive(&packet, Sender::default(), Instant::now()).unwrap();
            prop_assert_eq!([&arrival.head, arrival.rest].concat(), frame.clone());
        }
        let _ = interface(1, true).transmit(&mut frame);
    }
}
