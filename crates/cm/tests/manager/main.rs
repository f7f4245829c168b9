//! The connection manager between made-up hosts, on a virtual clock.

mod early;
mod rig;

use std::net::SocketAddrV6;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softib_cm::EventKind::*;
use softib_cm::{Handle, Output, Parameters, PortSpace, SocketAddress, Stage};
use softib_wire::cm::Reason;
use softib_wire::mad::{Header, Method};
use softib_wire::sa::{HEADER_SIZE, JoinState};

use self::rig::{CLIENT, Rig, SERVER, address, offer};

const TIMED_OUT: i32 = -110;

#[test]
fn a_connection_takes_three_messages_to_make_and_two_to_end() {
    let mut rig = Rig::new();
    let (client, server) = rig.establish();
    let [ours, theirs] = [client, server].map(|id| {
        [Stage::ReadyToReceive, Stage::ReadyToSend]
            .map(|stage| rig.cm.qp_settings(&rig.hosts, id, Some(stage)).unwrap())
    });
    assert_eq!((ours[0].receive_psn, ours[1].send_psn), (theirs[1].send_psn, theirs[0].receive_psn));
    assert_eq!((ours[0].remote_qpn, theirs[0].remote_qpn), (Some(offer(2).qpn), Some(offer(1).qpn)));

    rig.cm.disconnect(client, rig.now).unwrap();
    rig.expect(SERVER, Disconnected);
    rig.cm.disconnect(server, rig.now).unwrap();
    rig.expect(CLIENT, Disconnected);
    assert_eq!(rig.sent, ["REQ", "REP", "RTU", "DREQ", "DREP"]);
    rig.expect(CLIENT, TimewaitExit);
    rig.expect(SERVER, TimewaitExit);
    assert_eq!(rig.cm.poll_timeout(), None);
}

#[test]
fn a_request_that_nobody_answers_is_sent_sixteen_times() {
    let mut rig = Rig::new();
    let (start, _) = (rig.now, rig.connect(PortSpace::Tcp, 1));
    rig.losses = vec![true; 100].into();
    assert_eq!(rig.expect(CLIENT, Unreachable).status, TIMED_OUT);
    assert_eq!(rig.sent, ["REQ"; 16]);
    assert_eq!(rig.now - start, 16 * Duration::from_millis(4096 + 2 * 1024));
}

#[test]
fn a_slow_listener_asks_for_time() {
    let mut rig = Rig::new();
    rig.listen(PortSpace::Tcp, 0);
    rig.connect(PortSpace::Tcp, 1);
    let server = Handle(rig.expect(SERVER, ConnectRequest).handle);
    rig.pass(Duration::from_secs(200));
    assert_eq!(rig.sent, ["REQ", "REQ", "MRA", "REQ", "MRA", "REQ", "MRA"]);
    assert_eq!(rig.cm.events_waiting(SERVER), 0);
    rig.cm.accept(server, Some((7, &offer(2))), rig.now).unwrap();
    rig.expect(CLIENT, ConnectResponse);
}

#[test]
fn a_disconnect_that_gets_no_reply_times_out() {
    let mut rig = Rig::new();
    let (client, _) = rig.establish();
    rig.cm.disconnect(client, rig.now).unwrap();
    assert_eq!(rig.expect(CLIENT, Disconnected).status, TIMED_OUT);
    assert_eq!(rig.cm.events_waiting(SERVER), 1);
}

#[test]
fn a_request_beyond_the_backlog_gets_in_when_it_is_sent_again() {
    let mut rig = Rig::new();
    rig.listen(PortSpace::Tcp, 1);
    let start = rig.now;
    for qpn in [1, 2] {
        rig.connect(PortSpace::Tcp, qpn);
    }
    rig.pass(Duration::ZERO);
    assert_eq!(rig.expect(SERVER, ConnectRequest).parameters.qpn, offer(1).qpn);
    assert_eq!(rig.expect(SERVER, ConnectRequest).parameters.qpn, offer(2).qpn);
    assert!(rig.now > start);
}

#[test]
fn a_qp_that_connects_twice_is_stale() {
    let mut rig = Rig::new();
    rig.establish();
    rig.connect(PortSpace::Tcp, 1);
    rig.expect(CLIENT, Disconnected);
    assert_eq!(rig.expect(CLIENT, Rejected).status, Reason::STALE_CONNECTION.0.into());
}

#[test]
fn a_lookup_that_nobody_answers_times_out() {
    let mut rig = Rig::new();
    rig.listen(PortSpace::Udp, 0);
    rig.connect(PortSpace::Udp, 1);
    assert_eq!(rig.expect(CLIENT, Unreachable).status, TIMED_OUT);
    assert_eq!((rig.sent.len(), rig.cm.events_waiting(SERVER)), (16, 1));
}

#[test]
fn a_port_joins_once_and_leaves_with_its_last_member() {
    let mut rig = Rig::new();
    let [first, second] = [1, 2].map(|tag| {
        let id = rig.create(CLIENT, PortSpace::Udp);
        rig.cm.bind(&rig.hosts, id, address("10.0.0.1:0")).unwrap();
        rig.cm.join(&rig.hosts, id, tag, address("239.1.2.3:0"), JoinState::FULL).unwrap();
        let group = rig.expect(CLIENT, MulticastJoin).datagrams.unwrap().address.global.unwrap().dgid;
        assert_eq!(group.to_string(), "ff12:4001:ffff::f01:203");
        id
    });
    rig.cm.destroy_id(&rig.hosts, first, rig.now);
    rig.pass(Duration::ZERO);
    assert_eq!(rig.queries, [Method::GET, Method::SET]);
    rig.cm.destroy_id(&rig.hosts, second, rig.now);
    rig.pass(Duration::ZERO);
    assert_eq!(rig.queries[2..], [Method::DELETE]);
}

#[test]
fn a_group_that_the_administrator_renames_can_be_joined_again() {
    let mut rig = Rig::new();
    let id = rig.create(CLIENT, PortSpace::Udp);
    rig.cm.bind(&rig.hosts, id, address("10.0.0.1:0")).unwrap();
    let join =
        |rig: &mut Rig| rig.cm.join(&rig.hosts, id, 1, address("239.1.2.3:0"), JoinState::FULL).unwrap();
    let membership = join(&mut rig);
    while let Some(Output::Query { mut mad, .. }) = rig.cm.poll_output() {
        // The last byte of the MGID.
        mad[HEADER_SIZE + 15] ^= 1;
        rig.cm.handle_answer(&rig.hosts, Header::parse(&mad).transaction as u32, Some(&mad));
    }
    rig.expect(CLIENT, MulticastJoin);
    rig.cm.leave_multicast(&rig.hosts, CLIENT, membership).unwrap();
    rig.pass(Duration::ZERO);
    join(&mut rig);
    rig.expect(CLIENT, MulticastJoin);
}

#[test]
fn a_request_that_has_not_been_read_has_no_id_to_name() {
    let mut rig = Rig::new();
    rig.listen(PortSpace::Tcp, 0);
    let next = rig.connect(PortSpace::Tcp, 1).0 + 1;
    rig.pass(Duration::ZERO);
    assert!(rig.cm.find(SERVER, next).is_err());
    assert_eq!(rig.expect(SERVER, ConnectRequest).handle, next);
    assert!(rig.cm.find(SERVER, next).is_ok());
}

#[test]
fn a_join_after_a_bounce_reaches_the_administrator() {
    let mut rig = Rig::new();
    let join = |rig: &mut Rig, state| {
        let id = rig.create(CLIENT, PortSpace::Udp);
        rig.cm.bind(&rig.hosts, id, address("10.0.0.1:0")).unwrap();
        rig.cm.join(&rig.hosts, id, 1, address("239.1.2.3:0"), state).unwrap();
    };
    join(&mut rig, JoinState::FULL);
    rig.expect(CLIENT, MulticastJoin);
    join(&mut rig, JoinState::SEND_ONLY_FULL);
    rig.hosts.registration += 1;
    rig.cm.handle_port_changes(&rig.hosts);
    join(&mut rig, JoinState::FULL);
    for kind in [MulticastError, MulticastError, MulticastJoin] {
        rig.expect(CLIENT, kind);
    }
    assert_eq!(
        rig.queries,
        [&[Method::GET][..], &[Method::SET; 2], &[Method::DELETE; 2], &[Method::GET, Method::SET]].concat()
    );
}

#[test]
fn a_port_that_is_down_leaves_its_groups_once_it_is_back() {
    let mut rig = Rig::new();
    let id = rig.create(CLIENT, PortSpace::Udp);
    rig.cm.bind(&rig.hosts, id, address("10.0.0.1:0")).unwrap();
    rig.cm.join(&rig.hosts, id, 1, address("239.1.2.3:0"), JoinState::FULL).unwrap();
    rig.expect(CLIENT, MulticastJoin);
    for (are_down, queries) in [(true, 2), (false, 3)] {
        (rig.hosts.registration, rig.hosts.are_down) = (1, are_down);
        rig.cm.handle_port_changes(&rig.hosts);
        rig.pass(Duration::ZERO);
        assert_eq!(rig.queries, [Method::GET, Method::SET, Method::DELETE][..queries]);
    }
}

#[test]
fn an_ipv6_source_keeps_its_traffic_class() {
    let mut rig = Rig::new();
    let id = rig.create(CLIENT, PortSpace::Tcp);
    let source = SocketAddrV6::new("fe80::1".parse().unwrap(), 0, 0x28 << 20, 5);
    let source = Some(SocketAddress::Ip(source.into()));
    rig.cm.resolve_address(&rig.hosts, id, source, address("[fe80::2%5]:7000"), rig.now).unwrap();
    rig.expect(CLIENT, AddressResolved);
    rig.cm.resolve_route(&rig.hosts, id, Duration::from_secs(1)).unwrap();
    rig.expect(CLIENT, RouteResolved);
    assert_eq!(rig.cm.location(id).path.unwrap().traffic_class, 0x28);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn lost_messages_only_delay_a_connection(losses in prop::collection::vec(any::<bool>(), 0..15)) {
        let mut rig = Rig::new();
        rig.losses = losses.into();
        let (client, server) = rig.establish();
        rig.cm.disconnect(client, rig.now).unwrap();
        rig.expect(SERVER, Disconnected);
        rig.cm.disconnect(server, rig.now).unwrap();
        prop_assert_eq!(rig.expect(CLIENT, Disconnected).status, 0);
    }

    #[test]
    fn no_order_of_calls_leaves_anything_behind(calls in prop::collection::vec((0..14u8, 0..6u32, any::<bool>()), 0..120)) {
        let mut rig = Rig::new();
        rig.listen(PortSpace::Tcp, 2);
        for (call, number, flag) in calls {
            let space = if flag { PortSpace::Tcp } else { PortSpace::Udp };
            let found = [CLIENT, SERVER].into_iter().find_map(|channel| Some((channel, rig.cm.find(channel, number).ok()?)));
            let Some((channel, id)) = found.filter(|_| call != 0) else {
                rig.create(CLIENT, space);
                continue;
            };
            let Rig { cm, hosts, now, .. } = &mut rig;
            match call {
                1 => drop(cm.resolve_address(hosts, id, None, address("10.0.0.2:7000"), *now)),
                2 => drop(cm.resolve_route(hosts, id, Duration::from_secs(1))),
                3 => drop(cm.connect(hosts, id, &offer(number), *now)),
                4 => drop(cm.accept(id, flag.then_some((1, &Parameters::default())), *now)),
                5 => drop(cm.reject(id, Reason::CONSUMER, &[], *now)),
                6 => drop(cm.disconnect(id, *now)),
                7 => drop(cm.destroy_id(hosts, id, *now)),
                8 => drop(cm.join(hosts, id, 1, address("239.1.1.1:0"), JoinState::FULL)),
                9 => drop(cm.leave_multicast(hosts, channel, number)),
                10 => drop(cm.next_event(channel)),
                11 => rig.losses.push_back(flag),
                12 => {
                    let id = rig.resolve(space);
                    rig.cm.connect(&rig.hosts, id, &offer(number), rig.now).unwrap();
                }
                _ => rig.pass(Duration::from_secs(number.into())),
            }
        }
        [CLIENT, SERVER].into_iter().for_each(|channel| rig.cm.close_channel(&rig.hosts, channel, rig.now));
        rig.pass(Duration::ZERO);
        prop_assert_eq!(rig.cm.poll_timeout(), None);
        let count = |method| rig.queries.iter().filter(|sent| **sent == method).count();
        prop_assert_eq!(count(Method::SET), count(Method::DELETE));
        rig.open_channels();
        rig.losses.clear();
        prop_assert_eq!(rig.establish(), (Handle(1), Handle(2)));
    }
}
