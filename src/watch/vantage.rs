//! MADs through a switch in each subnet of one of our own fabrics, so that no host's cable cuts the watcher off.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_control::opening::{self, OpenVantage};
use softib_control::umad::{Delivery, Register, SendMad};
use softib_control::{Answer, Connection, packets};
use softib_daemon::registration;
use softib_watch::ASKS_IN;
use softib_wire::message::{Message, Peer};

use crate::fabric::Running;

/// How often to look for a switch in a subnet where none has power.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

pub struct Vantage {
    pub fabric: Running,
    /// By subnet. One is `None` while no switch there has power.
    umads: Vec<Option<Connection>>,
    last_look: Instant,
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
        let mut umads = Vec::new();
        while let Some(umad) = open_in(&fabric, umads.len())? {
            umads.push(umad);
        }
        Ok(Self { fabric, umads, last_look: Instant::now() })
    }

    pub fn subnets(&self) -> usize {
        self.umads.len()
    }

    pub fn send(&self, subnet: usize, message @ Message { peer, bytes }: &Message) -> io::Result<()> {
        let (class, _) = message.class_and_method().ok_or(io::ErrorKind::InvalidInput)?;
        let message =
            Message { peer: Peer { lid: peer.lid, qpn: peer.qpn, ..Peer::default() }, bytes: bytes.clone() };
        let request = SendMad { agent: class.0.into(), message, timeout: Duration::ZERO, retries: 0 };
        self.umads[subnet].as_ref().map_or(Ok(()), |umad| umad.notify(request))
    }

    pub fn receive(&mut self, wait: Duration) -> Heard {
        if self.umads.iter().any(Option::is_none) && self.last_look.elapsed() >= LOOK_AGAIN {
            return self.move_on(None);
        }
        let open =
            || self.umads.iter().enumerate().filter_map(|(subnet, umad)| Some((subnet, umad.as_ref()?)));
        let mut fds: Vec<_> = open().map(|(_, umad)| PollFd::new(umad, PollFlags::IN)).collect();
        let _ = poll(&mut fds, Timespec::try_from(wait).ok().as_ref());
        let Some(((subnet, umad), _)) = open().zip(&fds).find(|(_, fd)| !fd.revents().is_empty()) else {
            return Heard::Nothing;
        };
        match packets::receive::<Answer<_>>(umad.as_fd()) {
            Ok((Ok(Delivery { message: Message { bytes, .. }, timed_out: false, .. }), _)) => {
                Heard::Message(Message { peer: Peer::default(), bytes })
            }
            Ok(_) => Heard::Nothing,
            Err(_) => self.move_on(Some(subnet)),
        }
    }

    /// Looks for a switch in each subnet that has none, and in the one whose switch has `failed`.
    fn move_on(&mut self, failed: Option<usize>) -> Heard {
        failed.into_iter().for_each(|subnet| self.umads[subnet] = None);
        self.last_look = Instant::now();
        let fabric = Running::connect(self.fabric.runtime.clone(), &self.fabric.name).ok();
        // Another fabric may have taken the name.
        let Some(fabric) = fabric.filter(|new| new.connection.peer_pid == self.fabric.connection.peer_pid)
        else {
            return Heard::Stopped;
        };
        let mut heard = Heard::Nothing;
        for (subnet, slot) in self.umads.iter_mut().enumerate().filter(|(_, slot)| slot.is_none()) {
            let Ok(Some(umad)) = open_in(&fabric, subnet) else { return Heard::Stopped };
            if umad.is_some() {
                (*slot, heard) = (umad, Heard::Moved);
            }
        }
        heard
    }
}

/// `None` if there is no such subnet, and `Some(None)` if no switch there has power.
fn open_in(fabric: &Running, subnet: usize) -> Result<Option<Option<Connection>>> {
    let (umad, opened) = fabric.open(OpenVantage { subnet: subnet.try_into()? })?;
    if opened != opening::Vantage::Opened {
        return Ok((opened == opening::Vantage::NoSwitchHasPower).then_some(None));
    }
    for interest in &ASKS_IN {
        umad.notify(Register { agent: interest.class.into(), registration: registration(interest) })?;
    }
    Ok(Some(Some(umad)))
}
