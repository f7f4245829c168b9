//! Two ports on a wire that may lose packets, under a virtual clock. A port's LID is its id.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SA: u8 = 3;
const GET_TABLE: u8 = 0x12;
const PERSISTENT: Retry = Retry { timeout: Duration::from_millis(100), retries: 10_000 };

struct Wire {
    layer: MadLayer,
    now: Instant,
    client: AgentId,
    server: AgentId,
}

fn registration(methods: u128) -> Registration {
    Registration {
        qp: 1,
        class: SA,
        class_version: 2,
        methods,
        oui: 0,
        rmpp: Rmpp::Kernel,
        takes_every_response: false,
    }
}

fn to(lid: u16) -> Peer {
    Peer { lid: Lid(lid), ..Peer::default() }
}

fn query(method: u8) -> Message {
    let mut bytes = vec![0; MAD_SIZE];
    bytes[..4].copy_from_slice(&[1, SA, 2, method]);
    bytes[15] = 7;
    Message { peer: to(2), bytes }
}

impl Wire {
    fn new() -> Self {
        let mut layer = MadLayer::default();
        let client = layer.register(PortId(1), registration(0)).unwrap();
        let server = layer.register(PortId(2), registration(1 << GET_TABLE)).unwrap();
        Self { layer, now: Instant::now(), client, server }
    }

    /// Runs until an agent gets something, or nothing is left to do.
    fn run(&mut self, mut is_lost: impl FnMut() -> bool) -> Option<Output> {
        loop {
            match self.layer.poll_output() {
                Some(Output::Packet { .. }) if is_lost() => {}
                Some(Output::Packet { port, peer, mad }) => {
                    self.layer.handle_packet(PortId(peer.lid.0.into()), to(port.0 as u16), &mad, self.now);
                }
                Some(output) => return Some(output),
                None => {
                    self.now = self.layer.poll_timeout()?;
                    self.layer.handle_timeout(self.now);
                }
            }
        }
    }

    fn received(&mut self, by: AgentId, is_lost: impl FnMut() -> bool) -> Message {
        match self.run(is_lost) {
            Some(Output::Received { agent, message }) if agent == by => message,
            other => panic!("got {other:?}"),
        }
    }
}

#[test]
fn an_unanswered_request_is_sent_again_and_then_handed_back() {
    let mut wire = Wire::new();
    let start = wire.now;
    wire.layer.send(wire.client, query(GET_TABLE), Retry { retries: 2, ..PERSISTENT }, start).unwrap();
    let mut sent = 0;
    let output = wire.run(|| {
        sent += 1;
        true
    });
    assert!(matches!(output, Some(Output::TimedOut { message, .. }) if message.bytes.len() == HEADER_SIZE));
    assert_eq!((sent, wire.now - start), (3, Duration::from_millis(300)));
}

#[test]
fn a_get_that_nobody_takes_is_answered_as_unsupported() {
    let mut wire = Wire::new();
    wire.layer.send(wire.client, query(1), PERSISTENT, wire.now).unwrap();
    assert_eq!(wire.received(wire.client, || false).bytes[3..6], [0x81, 0, 0x0c]);
}

#[test]
fn a_method_has_one_agent_on_a_port_until_that_one_leaves() {
    let mut wire = Wire::new();
    let clash = wire.layer.register(PortId(2), registration(1 << GET_TABLE | 2)).unwrap_err();
    assert_eq!(clash.to_string(), "another agent on the port already takes method 0x12 of class 0x3");
    wire.layer.unregister(wire.server);
    wire.layer.register(PortId(2), registration(1 << GET_TABLE)).unwrap();
}

#[test]
fn an_agent_that_leaves_takes_only_its_own_requests_with_it() {
    let mut wire = Wire::new();
    let other = wire.layer.register(PortId(1), registration(0)).unwrap();
    for agent in [wire.client, other] {
        wire.layer.send(agent, query(GET_TABLE), Retry { retries: 0, ..PERSISTENT }, wire.now).unwrap();
    }
    wire.layer.unregister(wire.client);
    assert!(matches!(wire.run(|| true), Some(Output::TimedOut { agent, .. }) if agent == other));
    assert_eq!(wire.run(|| true), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn a_table_arrives_whole_and_once_whatever_is_lost(
        length in prop_oneof![0..3usize, 199..202usize, 0..40_000usize],
        losses in prop::collection::vec(prop::bool::weighted(0.1), 300),
    ) {
        let mut wire = Wire::new();
        wire.layer.send(wire.client, query(GET_TABLE), Retry { timeout: Duration::from_secs(30), retries: 0 }, wire.now).unwrap();
        let mut table = wire.received(wire.server, || false);
        table.bytes.truncate(56);
        table.bytes.extend((0..length).map(|index| (index % 251) as u8));
        (table.bytes[3], table.bytes[26]) = (0x92, 1);
        wire.layer.send(wire.server, table.clone(), PERSISTENT, wire.now).unwrap();
        let mut losses = losses.into_iter();
        let arrived = wire.received(wire.client, || losses.next() == Some(true));
        prop_assert_eq!(&arrived.bytes[..24], &table.bytes[..24]);
        prop_assert_eq!(&arrived.bytes[36..], &table.bytes[36..]);
        prop_assert_eq!(wire.run(|| false), None);
    }

    #[test]
    fn random_segments_leave_nothing_behind(headers in prop::collection::vec((any::<bool>(), 0..5u8, 0..8u8, 0..4u8, any::<u32>()), 0..50)) {
        let mut wire = Wire::new();
        for (is_response, kind, flags, number, extent) in headers {
            let mut mad = first_mad(&query(GET_TABLE | u8::from(is_response) << 7).bytes);
            mad[24..32].copy_from_slice(&[1, kind, flags, 0, 0, 0, 0, number]);
            mad[32..36].copy_from_slice(&extent.to_be_bytes());
            wire.layer.handle_packet(PortId(2), to(1), &mad, wire.now);
        }
        while wire.run(|| false).is_some() {}
        prop_assert!(wire.layer.pending.is_empty());
    }
}
