//! The daemon's protocol: any packet, with or without descriptors, taken as each role's request and as a reply.

#![no_main]

use std::fmt::Debug;
use std::io::{IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;
use softib_control::{Answer, Connection, RoleKind, capture, command, device, opening, packets, ucma, umad};

/// The bytes of a packet before its body, which is also put in the file that its descriptors name.
const FRAMING: usize = 2;
const MOST_FDS: usize = 6;

fn check<T: Serialize + DeserializeOwned + Debug>(packet: &[u8], fds: &[BorrowedFd]) {
    let (ours, theirs) = Connection::pair().unwrap();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FDS))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    assert!(fds.is_empty() || ancillary.push(SendAncillaryMessage::ScmRights(fds)));
    net::sendmsg(&theirs, &[IoSlice::new(packet)], &mut ancillary, SendFlags::empty()).unwrap();

    let peeked = packets::peek::<T>(ours.as_fd()).ok();
    let message = packets::receive::<T>(ours.as_fd()).ok().map(|(message, _)| message);
    // Messages have no equality, so their debugging forms stand in.
    assert_eq!(format!("{peeked:?}"), format!("{message:?}"));
    let Some(message) = message else { return };
    packets::send(ours.as_fd(), &message, &[]).unwrap();
    let (again, fds) = packets::receive::<T>(theirs.as_fd()).unwrap();
    assert_eq!((format!("{again:?}"), fds.len()), (format!("{message:?}"), 0));
}

/// The version that starts every sound packet.
fn version() -> u8 {
    let ((ours, theirs), mut first) = (Connection::pair().unwrap(), [0]);
    ours.notify(opening::OpenCommands).unwrap();
    net::recv(&theirs, &mut first, RecvFlags::empty()).unwrap();
    first[0]
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&fd_count, rest)) = bytes.split_first() else { return };
    // A zero stands for the right version, so that inputs outlast it.
    let mut packet = rest.to_vec();
    packet.iter_mut().take(1).for_each(|first| *first ^= version());

    let mut file = std::fs::File::from(memfd_create("body", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(rest.get(FRAMING..).unwrap_or_default()).unwrap();
    let fds = vec![file.as_fd(); usize::from(fd_count) % (MOST_FDS + 1)];
    check::<(RoleKind, opening::Request)>(&packet, &fds);
    check::<(RoleKind, command::Request)>(&packet, &fds);
    check::<(RoleKind, device::Request)>(&packet, &fds);
    check::<(RoleKind, umad::Request)>(&packet, &fds);
    check::<(RoleKind, ucma::Request)>(&packet, &fds);
    check::<(RoleKind, capture::Request)>(&packet, &fds);
    check::<Answer<command::Status>>(&packet, &fds);
    check::<Answer<command::Played>>(&packet, &fds);
    check::<Answer<device::Identity>>(&packet, &fds);
    check::<Answer<umad::Delivery>>(&packet, &fds);
    check::<Answer<ucma::Outcome>>(&packet, &fds);
    check::<Answer<capture::Event>>(&packet, &fds);
});
