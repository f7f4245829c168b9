//! The connection manager's messages.

use std::net::{IpAddr, Ipv4Addr};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softib_wire::cm::*;
use softib_wire::mad::Mad;
use softib_wire::transport::{Psn, Qpn};
use softib_wire::{Lid, Pkey};

#[test]
fn a_request_has_its_fields_where_the_architecture_puts_them() {
    let request = Request {
        service_id: 0x0106_1c06,
        local_qpn: Qpn::new(0x12_3456),
        responder_resources: 4,
        remote_response_time: 20,
        transport: Transport::UC,
        flow_control: true,
        starting_psn: Psn::new(0xab_cdef),
        retry_count: 6,
        pkey: Pkey(0x8001),
        mtu: 5,
        rnr_retry_count: 7,
        remote_lid: Lid(9),
        rate: 16,
        ack_timeout: 19,
        private: [0xee; 92],
        ..Request::default()
    };
    let mad = Message { transaction: 1, modifier: 0, body: Body::Request(request) }.emit();
    assert_eq!((&mad[..4], &mad[16..18]), (&[1, 7, 2, 3][..], &[0, 0x10][..]));
    let data = &mad[24..];
    assert_eq!(data[8..16], [0, 0, 0, 0, 1, 6, 0x1c, 6]);
    assert_eq!(data[32..36], [0x12, 0x34, 0x56, 4]);
    assert_eq!(data[43..56], [20 << 3 | 1 << 1 | 1, 0xab, 0xcd, 0xef, 6, 0x80, 1, 0x57, 0, 0, 0, 0, 9]);
    assert_eq!((data[91], data[95], data[139], data[140]), (16, 19 << 3, 0, 0xee));
}

#[test]
fn an_ipv4_address_ends_its_field() {
    let [source, destination] = [1, 9].map(|last| IpAddr::V4(Ipv4Addr::new(10, 0, 0, last)));
    let bytes = IpHeader { source, source_port: 0x8001, destination }.emit();
    assert_eq!((&bytes[..4], &bytes[15..20]), (&[0, 0x40, 0x80, 1][..], &[0, 10, 0, 0, 1][..]));
    assert_eq!(bytes[32..], [10, 0, 0, 9]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn messages_round_trip(mut mad: Mad, attribute in 0x0e..0x1cu8) {
        mad[..4].copy_from_slice(&[1, 7, 2, 3]);
        mad[16..18].copy_from_slice(&[0, attribute]);
        let message = Message::parse(&mad);
        prop_assert_eq!(message.is_some(), (0x10..=0x18).contains(&attribute));
        prop_assert_eq!(message.and_then(|message| Message::parse(&message.emit())), message);
    }

    #[test]
    fn headers_round_trip_and_may_be_cut_short(source: IpAddr, source_port: u16, length in 0..IpHeader::SIZE) {
        let header = IpHeader { source, source_port, destination: source };
        prop_assert_eq!(IpHeader::parse(&header.emit()), Some(header));
        prop_assert_eq!(IpHeader::parse(&header.emit()[..length]), None);
    }
}
