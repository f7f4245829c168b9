//! rust-vmm's client, against our server.

use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ::vfio_user::Client;
use softib_pci::{Error, vfio_user, wait_for};
use zerocopy::IntoBytes;

use crate::rig::*;

const CONFIG: u32 = 7;
const MSIX: u32 = 2;
const TRIGGER_EVENTFDS: u32 = 0x24;
const TRIGGER_NOTHING: u32 = 0x21;

pub fn message(command: u16, flags: u32, body: &[u8]) -> Vec<u8> {
    [[77, command].as_bytes(), [16 + body.len() as u32, flags, 0].as_bytes(), body].concat()
}

fn connect() -> (Client, Observer, JoinHandle<Result<(), Error>>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let (listener, (mut served, function)) = (UnixListener::bind(&path).unwrap(), TestFunction::new());
    let server = thread::spawn(move || {
        wait_for(&mut served, listener.as_fd())?;
        vfio_user::serve(&mut served, listener.accept()?.0)
    });
    (Client::new(&path).unwrap(), function, server)
}

#[test]
fn a_client_finds_the_regions_and_reaches_them() {
    let (mut client, function, server) = connect();
    let sizes = Vec::from_iter((0..9).map(|index| client.region(index).unwrap().size));
    assert_eq!(sizes, [0x1_0000, 0, 0x10_0000, 0, 0, 0, 0, 256, 0]);
    let mut words = [0u32; 3];
    client.region_write(CONFIG, 4, &[0xff, 0]).unwrap();
    client.region_read(CONFIG, 0, words.as_mut_bytes()).unwrap();
    assert_eq!(words, [0x5678_1234, 0x0010_0006, 0x0207_0002]);
    client.region_read(2, 0x100, words.as_mut_bytes()).unwrap();
    assert_eq!(words, [0x102, 0x106, 0x10a]);

    let ram = memory();
    client.region_write(0, 0x20, [6u32, 7].as_bytes()).unwrap();
    client.dma_map(0x1000, 1 << 32, 0x2000, ram.as_raw_fd()).unwrap();
    client.dma_unmap(1 << 32, 0x2000).unwrap();
    client.reset().unwrap();
    let added = Call::AddRam { address: 1 << 32, length: 0x2000, offset: 0x1000 };
    assert_eq!(
        [(); 5].map(|()| function.next()),
        [
            Call::Write(0, 0x20, 6),
            Call::Write(0, 0x24, 7),
            added,
            Call::RemoveRam(1 << 32, 0x2000),
            Call::Reset
        ]
    );
    client.shutdown().unwrap();
    server.join().unwrap().unwrap();
}

#[test]
fn each_vector_signals_its_eventfd_once_it_has_one() {
    let (mut client, function, server) = connect();
    assert_eq!([0, 1, MSIX].map(|kind| client.get_irq_info(kind).unwrap().count), [0, 0, 40]);
    let events = [event(), event(), event()];
    let take = |index: usize| {
        is_readable(&events[index], LIMIT) && rustix::io::read(&events[index], &mut [0; 8]).is_ok()
    };
    client.region_write(2, RAISE.into(), 1u32.as_bytes()).unwrap();
    client.set_irqs(MSIX, TRIGGER_EVENTFDS, 1, 3, &events.each_ref().map(AsRawFd::as_raw_fd)).unwrap();
    assert!(take(0));
    client.region_write(2, RAISE_LATER.into(), 2u32.as_bytes()).unwrap();
    assert!(take(1));
    function.wake();
    assert!(take(2));

    client.set_irqs(MSIX, TRIGGER_NOTHING, 0, 0, &[]).unwrap();
    client.region_write(2, RAISE.into(), 1u32.as_bytes()).unwrap();
    client.region_write(2, POWER_OFF.into(), &[0; 4]).unwrap();
    assert_eq!(server.join().unwrap().unwrap_err().to_string(), "no power");
    assert!(!events.iter().any(|event| is_readable(event, Duration::ZERO)));
}

/// rust-vmm's client can send none of these, or cannot read an error.
#[test]
fn a_bad_request_gets_an_error_and_a_posted_write_no_reply() {
    let ((mut socket, theirs), (mut served, function)) = (UnixStream::pair().unwrap(), TestFunction::new());
    thread::spawn(move || vfio_user::serve(&mut served, theirs));
    send(&socket, &message(10, 1 << 4, [0x40u32, 0, 2, 4, 9].as_bytes()), &[]).unwrap();
    let (invalid, unsupported) = (22, 95);
    let requests: [(u16, &[u32], u32); 7] = [
        (1, &[1], unsupported),
        (5, &[32, 0, 9], invalid),
        (8, &[20, TRIGGER_EVENTFDS, MSIX, 39, 2], invalid),
        (9, &[0xfffc, 0, 0, 8], invalid),
        (9, &[!0, !0, CONFIG, 4], invalid),
        (10, &[0, 0, 2, 8, 1], invalid),
        (99, &[], unsupported),
    ];
    for (command, body, errno) in requests {
        send(&socket, &message(command, 0, body.as_bytes()), &[]).unwrap();
        let mut reply = [0u32; 4];
        socket.read_exact(reply.as_mut_bytes()).unwrap();
        assert_eq!(reply, [u32::from(command) << 16 | 77, 16, 0x21, errno], "{command}: {body:x?}");
    }
    assert_eq!(function.next(), Call::Write(2, 0x40, 9));
}
