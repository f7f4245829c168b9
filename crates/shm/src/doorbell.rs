//! How other processes get a device's attention: a pipe of short messages.
//!
//! Flags in shared memory would do, but then any sender's stray store could hide another's message.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::pipe::{self, PipeFlags};
use softib_sys::fd::PrivateFd;
use softib_verbs::{CqHandle, QpHandle};

/// A pipe holds at least a page, so one from which less was read has refused nothing.
const LEAST_CAPACITY: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Message {
    /// Look at the ports and the timers.
    Wake,
    /// A peer is gone, perhaps between delivering a message and announcing it.
    PeerDied,
    /// This QP has notices or is in error.
    Qp(QpHandle),
    /// This CQ's inbox has a record that calls for an event, or is full or damaged.
    Cq(CqHandle),
    /// A sender uses this QP, which the owner had stopped watching.
    InUse(QpHandle),
    /// This QP's sender offers a share of a large copy.
    Assist(QpHandle),
    /// This QP's sender has a mailbox to attend.
    Invited(QpHandle),
    /// A sender has claimed this CQ's event, and could not raise it.
    Unraised(CqHandle),
    /// This QP is a guest's, and a sender has asked for a [look](crate::looks).
    NoReceive(QpHandle),
    /// The daemon has MADs for UD QPs.
    Mads,
    /// A gateway has passed on answers for this QP.
    Answered(QpHandle),
    /// The pipe was full, so any of the others may have been lost.
    Overflow,
}

impl Message {
    fn emit(self) -> [u8; 4] {
        let (kind, handle) = match self {
            Self::Wake => (0, 0),
            Self::PeerDied => (1, 0),
            Self::Qp(handle) => (2, handle.0),
            Self::Cq(handle) => (3, handle.0),
            Self::InUse(handle) => (4, handle.0),
            Self::Assist(handle) => (5, handle.0),
            Self::Invited(handle) => (6, handle.0),
            Self::Unraised(handle) => (7, handle.0),
            Self::NoReceive(handle) => (8, handle.0),
            Self::Mads => (9, 0),
            Self::Answered(handle) => (10, handle.0),
            Self::Overflow => (11, 0),
        };
        (handle << 8 | kind).to_ne_bytes()
    }

    fn parse(bytes: [u8; 4]) -> Self {
        let word = u32::from_ne_bytes(bytes);
        let (qp, cq) = (QpHandle(word >> 8), CqHandle(word >> 8));
        match word as u8 {
            0 => Self::Wake,
            1 => Self::PeerDied,
            2 => Self::Qp(qp),
            3 => Self::Cq(cq),
            4 => Self::InUse(qp),
            5 => Self::Assist(qp),
            6 => Self::Invited(qp),
            7 => Self::Unraised(cq),
            8 => Self::NoReceive(qp),
            9 => Self::Mads,
            10 => Self::Answered(qp),
            _ => Self::Overflow,
        }
    }
}

/// A pipe's one descriptor for both reading and writing. It never blocks, and never raises SIGPIPE.
pub fn open_both_ends(end: impl AsFd) -> io::Result<OwnedFd> {
    let path = format!("/proc/thread-self/fd/{}", end.as_fd().as_raw_fd());
    Ok(rustix::fs::open(path, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?)
}

/// A new pipe, opened as by [`open_both_ends`].
pub fn create_pipe() -> io::Result<OwnedFd> {
    open_both_ends(pipe::pipe_with(PipeFlags::CLOEXEC)?.0)
}

#[derive(Debug)]
pub struct Doorbell(PrivateFd);

impl Doorbell {
    pub fn create() -> io::Result<Self> {
        create_pipe().map(Self::adopt)
    }

    /// Takes another process's.
    pub fn adopt(pipe: OwnedFd) -> Self {
        Self(PrivateFd::new(pipe))
    }

    pub fn ring(&self, message: Message) {
        // It fails only when the pipe is full, which its reader then sees.
        let _ = rustix::io::write(&self.0, &message.emit());
    }

    /// For the owner, one thread at a time: gives `take` every message that has come.
    pub fn drain(&self, mut take: impl FnMut(Message)) {
        let (mut buffer, mut total) = ([0; 512], 0);
        while let Ok(length) = rustix::io::read(&self.0, &mut buffer) {
            buffer[..length].as_chunks().0.iter().for_each(|bytes| take(Message::parse(*bytes)));
            total += length;
            // Senders could keep this going for ever, and after an overflow the rest says nothing new.
            if total >= LEAST_CAPACITY {
                take(Message::Overflow);
            }
            if length < buffer.len() || total >= 64 * LEAST_CAPACITY {
                return;
            }
        }
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_in_order_and_a_loss_is_reported() {
        use Message::*;
        let (doorbell, mut heard) = (Doorbell::create().unwrap(), Vec::new());
        let (qp, cq) = (QpHandle(1), CqHandle(16_383));
        let messages =
            [Wake, PeerDied, Qp(qp), Cq(cq), InUse(qp), Assist(qp), Invited(qp), Unraised(cq), NoReceive(qp)];
        messages.into_iter().for_each(|message| doorbell.ring(message));
        doorbell.drain(|message| heard.push(message));
        assert_eq!(heard, messages);
        (0..100_000).for_each(|qp| doorbell.ring(Qp(QpHandle(qp))));
        doorbell.drain(|message| heard.push(message));
        assert!(heard.len() < 100_000 && heard.contains(&Overflow));
    }
}
