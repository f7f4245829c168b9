//! Roles, and the order in which the daemon takes what its clients send.

use std::os::fd::AsFd;

use softib_control::command::{GetStatus, HostLog, ListHosts, Log};
use softib_control::device::ClaimQpns;
use softib_control::opening::{OpenChannel, OpenUmad};
use softib_control::send_request;

use crate::rig::{Rig, is_closed, received};

#[test]
fn a_request_of_another_role_is_logged_and_ends_its_connection() {
    let mut rig = Rig::new();
    let (unopened, command, umad, channel) = (rig.connect(), rig.commands(), rig.connect(), rig.connect());
    rig.call(&umad, OpenUmad { host: "node1".to_owned(), port: 0, program: "test".to_owned() });
    rig.call(&channel, OpenChannel { host: "node1".to_owned(), program: "test".to_owned() });
    for connection in [&unopened, &command, &umad, &channel] {
        send_request(connection.as_fd(), ClaimQpns { block: 0 }, &[]).unwrap();
        rig.settle();
        assert!(is_closed(connection));
    }
    let failures = rig.failures();
    assert_eq!(failures.len(), 4);
    assert!(
        failures.iter().all(|line| line.contains("a request of role Device is out of place")),
        "{failures:?}"
    );
}

#[test]
fn a_connection_whose_opening_is_refused_may_try_another() {
    let mut rig = Rig::new();
    let connection = rig.connect();
    let open = |port| OpenUmad { host: "node1".to_owned(), port, program: "test".to_owned() };
    send_request(connection.as_fd(), open(9), &[]).unwrap();
    rig.settle();
    assert_eq!(received::<()>(&connection), [Err("node1 has no port 9".to_owned())]);
    rig.call(&connection, open(0));
}

#[test]
fn a_line_of_a_client_that_has_gone_is_logged() {
    let mut rig = Rig::new();
    let line = Log::Failure("last words".to_owned());
    rig.commands().notify(HostLog { host: "node1".to_owned(), line }).unwrap();
    assert_eq!(rig.command(GetStatus).hosts, 8);
    assert_eq!(rig.failures(), ["last words"]);
}

#[test]
fn a_client_that_does_not_read_holds_nobody_up_and_loses_no_reply() {
    const CALLS: usize = 2000;
    let mut rig = Rig::new();
    let slow = rig.commands();
    for _ in 0..CALLS {
        send_request(slow.as_fd(), ListHosts, &[]).unwrap();
        rig.settle();
    }
    assert_eq!(rig.command(ListHosts).len(), 8);
    let batches = std::iter::repeat_with(|| {
        rig.settle();
        received::<Vec<String>>(&slow).len()
    });
    let batches: Vec<_> = batches.take_while(|count| *count != 0).collect();
    assert!(batches.len() > 1, "the socket never filled");
    assert_eq!(batches.iter().sum::<usize>(), CALLS);
}
