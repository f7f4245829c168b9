//! Random, damaged and truncated requests.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use softib_sa::METHODS;
use softib_wire::mad::{AttributeId, Method, Status};
use softib_wire::sa::*;

use crate::client::Client;
use crate::groups::member;
use crate::model::{Model, gid, lid};
use crate::services::{WHOLE, service};

const ATTRIBUTES: [u16; 19] =
    [1, 2, 3, 0x11, 0x12, 0x13, 0x14, 0x15, 0x17, 0x18, 0x20, 0x30, 0x31, 0x33, 0x35, 0x36, 0x38, 0x3a, 0xf3];

/// Requests that succeed, since random bytes seldom get past the first check.
fn sound_requests(client: &Client) -> Vec<Vec<u8>> {
    let (from, to) = (client.from, client.subnet.host(4));
    let joined = member(from, JoinState::FULL);
    let path =
        PathRecord { sgid: gid(from), dgid: gid(to), dlid: lid(to), mtu: 3, rate: 3, ..Default::default() };
    let counts = MultiPathRecord { source_count: 1, destination_count: 1, ..Default::default() };
    let mask = MultiPathRecord::SOURCE_COUNT | MultiPathRecord::DESTINATION_COUNT;
    let header = SaHeader::request(Method::GET_MULTI, MultiPathRecord::ATTRIBUTE, mask).segmented();
    vec![
        client.request(Method::SET, McMemberRecord::TO_CREATE, &joined),
        client.request(
            Method::SET,
            McMemberRecord::TO_CREATE,
            &McMemberRecord { mgid: Default::default(), ..joined },
        ),
        client.request(Method::DELETE, McMemberRecord::TO_JOIN, &joined),
        client.request(Method::SET, WHOLE, &service(from, 1, 60)),
        client.request(Method::DELETE, WHOLE, &service(from, 1, 60)),
        client.request(Method::SET, 0, &InformInfo::for_trap(InformInfo::ANY)),
        client.request(Method::GET_TABLE, PathRecord::SGID | PathRecord::DLID | PathRecord::MTU, &path),
        [&header.emit()[..], &counts.emit(), &gid(from).to_bytes(), &gid(to).to_bytes()].concat(),
    ]
}

fn new_client() -> Client {
    let mut client = Client::on(Model::new(3, 2, 1));
    client.sa.define_group(client.now, &client.subnet, &crate::client::broadcast_group()).unwrap();
    client
}

/// A request gets at most one answer and, unless that is a success, changes nothing.
fn check(client: &mut Client, request: &[u8]) {
    let before = client.sa.clone();
    client.send(request);
    let answers = client.drain();
    assert!(answers.len() <= 1);
    let method = SaHeader::split(request).map(|(header, _)| header.method);
    let may_change = match answers.first().map(|answer| SaHeader::split(&answer.bytes).unwrap().0.status) {
        Some(status) => status == Status::OK && matches!(method, Some(Method::SET | Method::DELETE)),
        None => method == Some(Method::REPORT_RESPONSE),
    };
    assert!(may_change || client.sa == before, "{request:02x?}");
}

fn sparse() -> impl Strategy<Value = u64> {
    any::<[u64; 4]>().prop_map(|words| words.into_iter().fold(u64::MAX, |all, word| all & word))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn random_bytes_change_nothing(requests in vec(vec(any::<u8>(), 0..300), 4)) {
        let mut client = new_client();
        for mut request in requests {
            check(&mut client, &request);
            request.iter_mut().zip([1, 3, 2]).for_each(|(byte, valid)| *byte = valid);
            request.iter_mut().skip(36).take(8).for_each(|key| *key = 0);
            check(&mut client, &request);
        }
    }

    #[test]
    fn any_record_may_be_asked_for_in_any_way(
        requests in vec((select(METHODS), select(&ATTRIBUTES[..]), sparse(), 0..2u64, any::<u32>(),
            vec(prop_oneof![4 => Just(0), 2 => 0..40u8, 1 => any::<u8>()], DATA_SIZE)), 16),
    ) {
        let mut client = new_client();
        for (method, attribute, mask, sm_key, modifier, data) in requests {
            let header = SaHeader { sm_key, modifier, ..SaHeader::request(method, AttributeId(attribute), mask) };
            check(&mut client, &[&header.emit()[..], &data].concat());
        }
    }

    #[test]
    fn a_damaged_request_succeeds_or_changes_nothing(
        steps in vec((any::<Index>(), vec((0..120usize, 0..8u8), 0..4), prop_oneof![5 => Just(256), 1 => 0..256usize]), 60),
    ) {
        let mut client = new_client();
        let sound = sound_requests(&client);
        for (which, flips, length) in steps {
            let mut request = which.get(&sound).clone();
            for (byte, bit) in flips {
                let index = byte % request.len();
                request[index] ^= 1u8 << bit;
            }
            request.truncate(length);
            check(&mut client, &request);
        }
    }
}

#[test]
fn the_undamaged_requests_succeed() {
    let mut client = new_client();
    for request in sound_requests(&client) {
        client.send(&request);
        assert_eq!(SaHeader::split(&client.drain()[0].bytes).unwrap().0.status, Status::OK);
    }
}
