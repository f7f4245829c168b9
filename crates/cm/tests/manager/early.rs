//! A request that comes between a server's two listeners.

use std::time::Duration;

use softib_cm::EventKind::*;
use softib_cm::{Handle, PortSpace};

use crate::rig::{CLIENT, Rig, SERVER};

const NO_LISTENER: i32 = 8;

/// Returns the server's id too.
fn connected_but_not_listening() -> (Rig, Handle) {
    let mut rig = Rig::new();
    let (_, server) = rig.establish();
    rig.cm.destroy_id(&rig.hosts, rig.listener.unwrap(), rig.now);
    (rig, server)
}

#[test]
fn it_waits_for_the_next_listener() {
    for space in [PortSpace::Tcp, PortSpace::Udp] {
        let (mut rig, _) = connected_but_not_listening();
        rig.connect(space, 3);
        rig.pass(Duration::from_millis(500));
        rig.listen(space, 0);
        rig.pass(Duration::ZERO);
        assert_eq!([CLIENT, SERVER].map(|channel| rig.cm.events_waiting(channel)), [0, 1]);
        rig.expect(SERVER, ConnectRequest);
    }
}

#[test]
fn it_is_rejected_if_none_comes() {
    let (mut rig, _) = connected_but_not_listening();
    let (start, _) = (rig.now, rig.connect(PortSpace::Tcp, 3));
    assert_eq!(rig.expect(CLIENT, Rejected).status, NO_LISTENER);
    assert_eq!(rig.now - start, Duration::from_secs(1));
}

#[test]
fn it_does_not_wait_for_a_server_that_has_finished() {
    let (mut rig, server) = connected_but_not_listening();
    rig.cm.destroy_id(&rig.hosts, server, rig.now);
    rig.expect(CLIENT, Disconnected);
    let (start, _) = (rig.now, rig.connect(PortSpace::Tcp, 3));
    assert_eq!(rig.expect(CLIENT, Rejected).status, NO_LISTENER);
    assert_eq!(rig.now, start);
}

#[test]
fn once_withdrawn_it_reaches_no_listener() {
    let (mut rig, _) = connected_but_not_listening();
    let client = rig.connect(PortSpace::Tcp, 3);
    rig.cm.destroy_id(&rig.hosts, client, rig.now);
    rig.pass(Duration::ZERO);
    rig.listen(PortSpace::Tcp, 0);
    rig.pass(Duration::from_secs(2));
    assert_eq!(rig.cm.events_waiting(SERVER), 0);
}
