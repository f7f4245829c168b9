//! MADs through a switch of one of our own fabrics, so that no host's cable cuts the watcher off.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_control::opening::{self, OpenVantage};
use softib_control::umad::{Delivery, Register, SendMad};
use softib_control::{Answer, Connection, packets};
use softib_daemon::registration;
use softib_watch::ASKS_IN;
use softib_wire::message::{Message, Peer};

use crate::fabric::Running;

pub struct Vantage {
    pub fabric: Running,
    umad: Connection,
    /// False while no switch has power.
    has_switch: bool,
}

/// What came of waiting for a MAD.
pub enum Heard {
    Message(Message),
    Nothing,
    /// The switch failed, and MADs now go through another.
    Moved,
    Stopped,
}

impl Vantage {
    pub fn open(fabric: Running) -> Result<Self> {
        let (umad, opened) = fabric.open(OpenVantage)?;
        let has_switch = opened == opening::Vantage::Opened;
        for interest in ASKS_IN.iter().filter(|_| has_switch) {
            umad.notify(Register { agent: interest.class.into(), registration: registration(interest) })?;
        }
        Ok(Self { fabric, umad, has_switch })
    }

    pub fn send(&self, message @ Message { peer, bytes }: &Message) -> io::Result<()> {
        let (class, _) = message.class_and_method().ok_or(io::ErrorKind::InvalidInput)?;
        let message =
            Message { peer: Peer { lid: peer.lid, qpn: peer.qpn, ..Peer::default() }, bytes: bytes.clone() };
        let request = SendMad { agent: class.0.into(), message, timeout: Duration::ZERO, retries: 0 };
        if self.has_switch { self.umad.notify(request) } else { Ok(()) }
    }

    pub fn receive(&mut self, wait: Duration) -> Heard {
        let mut fds = [PollFd::new(&self.umad, PollFlags::IN)];
        match poll(&mut fds, Timespec::try_from(wait).ok().as_ref()) {
            Ok(1) => match packets::receive::<Answer<_>>(self.umad.as_fd()) {
                Ok((Ok(Delivery { message: Message { bytes, .. }, timed_out: false, .. }), _)) => {
                    Heard::Message(Message { peer: Peer::default(), bytes })
                }
                Ok(_) => Heard::Nothing,
                Err(_) => self.move_on(),
            },
            _ if self.has_switch || wait.is_zero() => Heard::Nothing,
            _ => self.move_on(),
        }
    }

    fn move_on(&mut self) -> Heard {
        let reopened = Running::connect(self.fabric.runtime.clone(), &self.fabric.name).and_then(Self::open);
        // Another fabric may have taken the name.
        match reopened.ok().filter(|new| new.fabric.connection.peer_pid == self.fabric.connection.peer_pid) {
            Some(new) => {
                *self = new;
                if self.has_switch { Heard::Moved } else { Heard::Nothing }
            }
            None => Heard::Stopped,
        }
    }
}
