//! MADs through a switch of one of our own fabrics, so that no host's cable cuts the watcher off.

use std::io;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_control::{Envelope, Reply, Request};
use softib_daemon::registration;
use softib_watch::ASKS_IN;
use softib_wire::message::{Message, Peer};

use crate::fabric::Running;

pub struct Vantage {
    pub fabric: Running,
    /// False while no switch has power.
    is_seated: bool,
}

pub enum Heard {
    Message(Message),
    Nothing,
    /// The switch failed, and MADs now go through another.
    Moved,
    Stopped,
}

impl Vantage {
    pub fn open(fabric: Running) -> Result<Self> {
        let is_seated = matches!(fabric.connection.ask(&Request::OpenVantage)?, Reply::Done);
        for interest in ASKS_IN.iter().filter(|_| is_seated) {
            fabric.connection.send(&Request::Register(interest.class.into(), registration(interest)), &[])?;
        }
        Ok(Self { fabric, is_seated })
    }

    pub fn send(&self, message @ Message { peer, bytes }: &Message) -> io::Result<()> {
        let (class, _) = message.class_and_method().ok_or(io::ErrorKind::InvalidInput)?;
        let (agent, lid, qpn) = (class.0.into(), peer.lid.0, peer.qpn.get());
        let envelope = Envelope { agent, lid, qpn, bytes: bytes.clone(), ..Envelope::default() };
        if self.is_seated { self.fabric.connection.send(&Request::SendMad(envelope), &[]) } else { Ok(()) }
    }

    pub fn receive(&mut self, wait: Duration) -> Heard {
        let mut fds = [PollFd::new(&self.fabric.connection, PollFlags::IN)];
        match poll(&mut fds, Timespec::try_from(wait).ok().as_ref()) {
            Ok(1) => match self.fabric.connection.receive() {
                Ok((Reply::Mad(Envelope { bytes, .. }), _)) => {
                    Heard::Message(Message { peer: Peer::default(), bytes })
                }
                Ok(_) => Heard::Nothing,
                Err(_) => self.move_on(),
            },
            _ if self.is_seated || wait.is_zero() => Heard::Nothing,
            _ => self.move_on(),
        }
    }

    fn move_on(&mut self) -> Heard {
        let reopened = Running::connect(self.fabric.runtime.clone(), &self.fabric.name).and_then(Self::open);
        // Another fabric may have taken the name.
        match reopened.ok().filter(|new| new.fabric.connection.peer_pid == self.fabric.connection.peer_pid) {
            Some(new) => {
                *self = new;
                if self.is_seated { Heard::Moved } else { Heard::Nothing }
            }
            None => Heard::Stopped,
        }
    }
}
