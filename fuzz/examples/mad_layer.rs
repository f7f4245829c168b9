//! The kernel's MAD layer, with RMPP: any message from a program, and any damage on the wire.

#![no_main]

use std::time::{Duration, Instant};

use arbitrary::Arbitrary;
use softib_fabric::PortId;
use softib_fuzz::{Damage, Edits};
use softib_mad::{MadLayer, Output, Registration, Retry, Rmpp};
use softib_wire::Lid;
use softib_wire::mad::{AttributeId, MAD_SIZE, Method};
use softib_wire::message::{Message, Peer};
use softib_wire::sa::{HEADER_SIZE, SaHeader};

#[derive(Arbitrary, Debug)]
struct Input {
    /// Of both ports' agents.
    class: Option<u8>,
    does_own_rmpp: bool,
    messages: Vec<Send>,
    damage: Option<Damage>,
}

#[derive(Arbitrary, Debug)]
struct Send {
    is_from_second: bool,
    /// It answers the last message that arrived.
    is_response: bool,
    length: u16,
    retries: u8,
    edits: Option<Edits>,
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let (mut layer, mut now) = (MadLayer::default(), Instant::now());
    let registration = Registration {
        qp: 1,
        class: input.class.unwrap_or(3),
        class_version: 2,
        methods: u128::MAX,
        oui: 0,
        rmpp: if input.does_own_rmpp { Rmpp::User } else { Rmpp::Kernel },
        takes_every_response: false,
    };
    // A port's LID is its id.
    let [Ok(first), Ok(second)] = [1, 2].map(|port| layer.register(PortId(port), registration)) else {
        return;
    };
    let peer = |lid: u16| Peer { lid: Lid(lid), ..Peer::default() };
    let mut is_sound = input.damage.is_none() && input.class.is_none() && !input.does_own_rmpp;
    let (mut damage, mut transaction) = (input.damage.unwrap_or_default(), 0);

    for (number, send) in (0..).zip(input.messages.into_iter().take(8)) {
        let mut header = SaHeader::request(Method::GET_TABLE, AttributeId(1), 0).segmented();
        (header.class.0, header.transaction) = (registration.class, number);
        if send.is_response {
            (header.method, header.transaction) = (Method::GET_TABLE_RESPONSE, transaction);
        }
        let mut bytes = header.emit().to_vec();
        bytes.extend((0..send.length % 16_384).map(|index| (index % 251) as u8));
        send.edits.iter().for_each(|edits| edits.apply(&mut bytes));
        is_sound &= send.edits.is_none() && !send.is_response;

        let (agent, to) = if send.is_from_second { (second, 1) } else { (first, 2) };
        let retry = Retry { timeout: Duration::from_secs(1), retries: (send.retries % 4).into() };
        let _ = layer.send(agent, Message { peer: peer(to), bytes: bytes.clone() }, retry, now);
        let mut arrived = Vec::new();
        for count in 0.. {
            assert!(count < 100_000, "a transfer never ends");
            match layer.poll_output() {
                Some(Output::Packet { port, peer: to, mut mad }) => {
                    damage.apply(&mut mad);
                    layer.handle_packet(PortId(to.lid.0.into()), peer(port.0 as u16), &mad, now);
                }
                Some(Output::Received { message, .. }) => arrived.push(message.bytes),
                Some(Output::TimedOut { message, .. }) => assert!(message.bytes.len() < MAD_SIZE),
                // A request that has arrived stays open, for the next message to answer.
                None if !arrived.is_empty() => break,
                None => {
                    let Some(due) = layer.poll_timeout() else { break };
                    now = due;
                    layer.handle_timeout(now);
                }
            }
        }
        if is_sound {
            assert!(matches!(&arrived[..], [only] if only[HEADER_SIZE..] == bytes[HEADER_SIZE..]));
        }
        transaction = arrived.last().and_then(|it| SaHeader::split(it)).map_or(0, |it| it.0.transaction);
    }
});
