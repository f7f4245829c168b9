//! A function for tests, and what clients share.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use softib_pci::{Description, Function, Ram};

pub const DESCRIPTION: Description = Description {
    vendor: 0x1234,
    device: 0x5678,
    revision: 2,
    class: 0x02_07_00,
    bars: [0x1_0000, 0, 0x10_0000, 0, 0, 0],
    vectors: 40,
    vector_table: 0x8000,
    pending_bits: 0x9000,
};

// Registers of BAR 2. Every word of either BAR reads as its own offset plus the BAR's number.
/// Raises the vector whose number is written.
pub const RAISE: u32 = 0x10;
/// The same, at the function's deadline.
pub const RAISE_LATER: u32 = 0x14;
/// Makes `work` fail.
pub const POWER_OFF: u32 = 0xf_fff0;
/// What the function raises when its descriptor is readable.
pub const WAKE_VECTOR: u16 = 3;

pub const LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq, Eq)]
pub enum Call {
    Write(u8, u32, u32),
    AddRam { address: u64, length: u64, offset: u64 },
    RemoveRam(u64, u64),
    Reset,
}

pub struct TestFunction {
    calls: mpsc::Sender<Call>,
    wake: OwnedFd,
    raised: VecDeque<u16>,
    later: Option<(Instant, u16)>,
    is_off: bool,
}

/// A test's view of its function.
pub struct Observer {
    calls: mpsc::Receiver<Call>,
    wake: OwnedFd,
}

impl Observer {
    #[track_caller]
    pub fn next(&self) -> Call {
        self.calls.recv_timeout(LIMIT).unwrap()
    }

    pub fn wake(&self) {
        rustix::io::write(&self.wake, &1u64.to_ne_bytes()).unwrap();
    }
}

impl TestFunction {
    pub fn new() -> (Self, Observer) {
        let ((sender, calls), wake) = (mpsc::channel(), event());
        let observer = Observer { calls, wake: wake.try_clone().unwrap() };
        (Self { calls: sender, wake, raised: VecDeque::new(), later: None, is_off: false }, observer)
    }

    fn check(bar: u8, offset: u32) {
        assert!(
            offset.is_multiple_of(4) && offset < DESCRIPTION.bars[usize::from(bar)],
            "{bar}, {offset:#x}"
        );
    }
}

impl AsFd for TestFunction {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wake.as_fd()
    }
}

impl Function for TestFunction {
    fn describe(&self) -> Description {
        DESCRIPTION
    }

    fn read(&mut self, bar: u8, offset: u32) -> [u8; 4] {
        Self::check(bar, offset);
        (offset + u32::from(bar)).to_le_bytes()
    }

    fn write(&mut self, bar: u8, offset: u32, bytes: [u8; 4]) {
        Self::check(bar, offset);
        let value = u32::from_le_bytes(bytes);
        match (bar, offset) {
            (2, RAISE) => self.raised.push_back(value as u16),
            (2, RAISE_LATER) => self.later = Some((Instant::now() + Duration::from_millis(20), value as u16)),
            (2, POWER_OFF) => self.is_off = true,
            _ => self.calls.send(Call::Write(bar, offset, value)).unwrap(),
        }
    }

    fn add_ram(&mut self, Ram { address, length, offset, .. }: Ram) -> io::Result<()> {
        self.calls.send(Call::AddRam { address, length, offset }).map_err(io::Error::other)
    }

    fn remove_ram(&mut self, address: u64, length: u64) {
        self.calls.send(Call::RemoveRam(address, length)).unwrap();
    }

    fn reset(&mut self) {
        self.calls.send(Call::Reset).unwrap();
    }

    fn work(&mut self) -> io::Result<Option<Instant>> {
        self.raised.extend(rustix::io::read(&self.wake, &mut [0; 8]).map(|_| WAKE_VECTOR));
        self.raised.extend(self.later.take_if(|(at, _)| *at <= Instant::now()).map(|(_, vector)| vector));
        if self.is_off { Err(io::Error::other("no power")) } else { Ok(self.later.map(|(at, _)| at)) }
    }

    fn poll_interrupt(&mut self) -> Option<u16> {
        self.raised.pop_front()
    }
}

pub fn event() -> OwnedFd {
    eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC).unwrap()
}

pub fn memory() -> OwnedFd {
    memfd_create("ram", MemfdFlags::CLOEXEC).unwrap()
}

pub fn is_readable(fd: impl AsFd, within: Duration) -> bool {
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&within.try_into().unwrap())).unwrap() == 1
}

pub fn send(socket: &UnixStream, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(40))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(fds)));
    sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}
