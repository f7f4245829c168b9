//! Programs' management agents, and the issm device.

use std::os::fd::AsFd;
use std::time::Duration;

use softib_control::command::TracePath;
use softib_control::opening::{Issm, OpenIssm, OpenUmad};
use softib_control::umad::{Delivery, Register, SendMad};
use softib_control::{Connection, send_request};
use softib_verbs::agent::{Registration, Rmpp};
use softib_wire::mad::{MAD_SIZE, Method};
use softib_wire::message::{Message, Peer};
use softib_wire::transport::Qpn;

use crate::rig::{Rig, ms, received};

const VENDOR_CLASS: u8 = 9;
const AGENT: u32 = 5;

/// A umad device with one agent, which takes Gets if it `listens`.
fn open(rig: &mut Rig, host: &str, listens: bool) -> Connection {
    let device = rig.connect();
    rig.call(&device, OpenUmad { host: host.to_owned(), port: 0, program: "test".to_owned() });
    register(rig, &device, listens);
    device
}

fn register(rig: &mut Rig, device: &Connection, listens: bool) {
    let registration = Registration {
        qp: 1,
        class: VENDOR_CLASS,
        class_version: 1,
        methods: u128::from(listens) << Method::GET.0,
        oui: 0,
        rmpp: Rmpp::Nobody,
        takes_every_response: false,
    };
    device.notify(Register { agent: AGENT, registration }).unwrap();
    rig.settle();
}

/// A Get from node1 to node8, which is tried three times.
fn get(rig: &mut Rig) -> SendMad {
    let lid = rig.command(TracePath { from: "node1".to_owned(), to: "node8".to_owned() }).to.lid;
    let mut bytes = vec![0; MAD_SIZE];
    bytes[..4].copy_from_slice(&[1, VENDOR_CLASS, 1, Method::GET.0]);
    let message = Message { peer: Peer { lid, qpn: Qpn::GENERAL, ..Peer::default() }, bytes };
    SendMad { agent: AGENT, message, timeout: ms(100), retries: 2 }
}

fn deliveries(device: &Connection) -> Vec<Delivery> {
    received(device).into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_request_reaches_its_listener_and_the_response_comes_back() {
    let mut rig = Rig::new();
    let (client, server) = (open(&mut rig, "node1", false), open(&mut rig, "node8", true));
    client.notify(get(&mut rig)).unwrap();
    rig.settle();
    let [Delivery { agent: AGENT, mut message, timed_out: false }] =
        <[_; 1]>::try_from(deliveries(&server)).unwrap()
    else {
        panic!("the request was not delivered to its agent")
    };
    message.bytes[3] = Method::GET_RESPONSE.0;
    message.bytes[100] = 42;
    server.notify(SendMad { agent: AGENT, message, timeout: Duration::ZERO, retries: 0 }).unwrap();
    rig.advance(ms(1000));
    assert!(
        matches!(&deliveries(&client)[..], [Delivery { message, timed_out: false, .. }] if message.bytes[100] == 42)
    );
    assert!(deliveries(&server).is_empty());
}

#[test]
fn an_unanswered_request_is_sent_again_and_then_times_out() {
    let mut rig = Rig::new();
    let (client, server) = (open(&mut rig, "node1", false), open(&mut rig, "node8", true));
    client.notify(get(&mut rig)).unwrap();
    rig.advance(ms(299));
    assert_eq!((deliveries(&server).len(), deliveries(&client).len()), (3, 0));
    rig.advance(ms(1));
    assert!(matches!(&deliveries(&client)[..], [Delivery { agent: AGENT, timed_out: true, .. }]));
}

#[test]
fn a_method_is_free_once_its_agents_device_has_closed() {
    let mut rig = Rig::new();
    let (client, first, second) =
        (open(&mut rig, "node1", false), open(&mut rig, "node8", true), open(&mut rig, "node8", true));
    assert!(
        matches!(&rig.failures()[..], [line] if line.contains("another agent on the port already takes"))
    );

    drop(first);
    register(&mut rig, &second, true);
    client.notify(get(&mut rig)).unwrap();
    rig.settle();
    assert_eq!((deliveries(&second).len(), rig.failures().len()), (1, 1));
}

#[test]
fn a_mad_from_an_unknown_agent_is_logged() {
    let mut rig = Rig::new();
    let client = open(&mut rig, "node1", false);
    client.notify(SendMad { agent: 7, ..get(&mut rig) }).unwrap();
    rig.settle();
    assert!(
        matches!(&rig.failures()[..], [line] if line.contains("a MAD was dropped: agent 7 is not registered"))
    );
}

#[test]
fn issm_has_one_holder_and_passes_to_the_one_that_waits() {
    let mut rig = Rig::new();
    let [holder, impatient, patient] = [true, false, true].map(|may_wait| {
        let (device, host, program) = (rig.connect(), "node1".to_owned(), "test".to_owned());
        send_request(device.as_fd(), OpenIssm { host, port: 0, program, may_wait }, &[]).unwrap();
        rig.settle();
        device
    });
    assert_eq!(
        [&holder, &impatient, &patient].map(received),
        [vec![Ok(Issm::Held)], vec![Ok(Issm::Busy)], vec![]]
    );
    drop(holder);
    rig.settle();
    assert_eq!(received(&patient), [Ok(Issm::Held)]);
}
