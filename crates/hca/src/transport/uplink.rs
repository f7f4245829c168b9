//! A device's connection to the gateway, which carries [batches](softib_transport::batch) both ways.
//!
//! It stands for the switches between the two ports, so the device itself counts, loses and captures its packets.

use std::collections::HashMap;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use softib_fabric::FabricView;
use softib_sys::fd::PrivateFd;
use softib_sys::gather;
use softib_sys::local::Local;
use softib_transport::Packet;
use softib_transport::batch::{self, Envelope};
use softib_wire::Mtu;
use softib_wire::transport::Qpn;

use super::destination::Path;
use crate::device::Device;
use crate::words::Count;

/// A sender waits this long for the gateway to make room, as a port would for credits. Then it drops packets.
const LONGEST_WAIT: Duration = Duration::from_millis(200);
/// The most bytes of answers that wait for their QPs. Some are for QPs that no longer ask.
const MOST_WAITING: usize = 32 << 20;
const STOPPED: &str = "the gateway has stopped";

/// How a path leaves the fabric.
pub struct Exit {
    pub envelope: Envelope,
    mtu: Mtu,
}

impl Exit {
    /// `None` if the path stays on the fabric. The error says why its packets get no further.
    pub fn of(view: &FabricView, path: &Path) -> Option<Result<Self, String>> {
        let (global, gateway) =
            (path.address.global.filter(|route| view.is_foreign(route.dgid))?, view.gateway()?);
        let IpAddr::V4(external) = global.dgid.ip() else { return None };
        let name = || view.name(gateway.port);
        let route = match &path.route {
            _ if !gateway.is_running => Err(STOPPED.to_owned()),
            Err(lost) => Err(format!("the gateway at {} cannot be reached: {lost}", name())),
            Ok(route) if route.to != gateway.port => Err(format!(
                "{external} is beyond the gateway at LID {}, and LID {} leads to {}",
                view.port(gateway.port).lid,
                path.flow.dlid,
                view.name(route.to)
            )),
            Ok(_) if !view.pkey(gateway.port, 0).is_some_and(|own| own.admits(path.flow.pkey)) => {
                Err(format!(
                    "its P_Key {} does not match the first of the gateway's port, {}",
                    path.flow.pkey,
                    name()
                ))
            }
            Ok(route) => (view.follow(gateway.port, path.flow_back).map(|_| route))
                .map_err(|lost| format!("the gateway's answers are lost: {lost}")),
        };
        let (traffic_class, hop_limit) = (global.traffic_class, global.hop_limit);
        let envelope = Envelope { port: path.from, external, traffic_class, hop_limit };
        Some(route.map(|route| Self { envelope, mtu: route.mtu.min(gateway.largest_mtu) }))
    }

    /// For a packet with a payload of this length.
    pub fn admit(&self, length: usize) -> Result<Envelope, String> {
        match length <= self.mtu.bytes() as usize {
            true => Ok(self.envelope),
            false => Err(format!(
                "its packets exceed the MTU of {} of the way through the gateway",
                Count(self.mtu.bytes())
            )),
        }
    }
}

/// Why a batch was not sent.
pub enum Unsent {
    Unmapped,
    Lost(String),
}

#[derive(Default)]
pub struct Uplink {
    socket: Option<PrivateFd>,
    /// The last batch found no room in time, so the next does not wait.
    is_stuck: bool,
    answers: HashMap<Qpn, Vec<Vec<u8>>>,
    waiting: usize,
    buffer: Vec<u8>,
}

impl Uplink {
    pub fn send(&mut self, device: &Device, parts: &[Local<'_>]) -> Result<(), Unsent> {
        // A socket that is closed may be an earlier gateway's.
        for _ in 0..2 {
            let socket = match &self.socket {
                Some(socket) => socket,
                None => self.socket.insert(connect(device).map_err(Unsent::Lost)?),
            };
            let outcome =
                send_within(socket.as_fd(), parts, if self.is_stuck { Duration::ZERO } else { LONGEST_WAIT });
            self.is_stuck = outcome == Err(Errno::AGAIN);
            match outcome {
                Ok(()) => return Ok(()),
                Err(Errno::FAULT) => return Err(Unsent::Unmapped),
                Err(Errno::AGAIN) => return Err(Unsent::Lost("the gateway takes no packets".to_owned())),
                Err(_) => self.socket = None,
            }
        }
        Err(Unsent::Lost(STOPPED.to_owned()))
    }

    /// The batches of answers that have come for a QP, oldest first.
    pub fn take_answers(&mut self, qpn: Qpn) -> Vec<Vec<u8>> {
        while let Some(socket) = &self.socket {
            self.buffer.clear();
            self.buffer.reserve(batch::LONGEST);
            if !recv(socket, spare_capacity(&mut self.buffer), RecvFlags::DONTWAIT)
                .is_ok_and(|(length, _)| length != 0)
            {
                break;
            }
            if self.waiting > MOST_WAITING {
                (self.answers, self.waiting) = Default::default();
            }
            if let Some(Ok(first)) =
                batch::packets(&self.buffer).next().map(|place| Packet::parse(&self.buffer[place]))
            {
                self.answers.entry(first.headers.dest_qpn).or_default().push(self.buffer.clone());
                self.waiting += self.buffer.len();
            }
        }
        self.forget_answers(qpn)
    }

    /// Removes those that have been read from the socket.
    pub fn forget_answers(&mut self, qpn: Qpn) -> Vec<Vec<u8>> {
        let answers = self.answers.remove(&qpn).unwrap_or_default();
        self.waiting -= answers.iter().map(Vec::len).sum::<usize>();
        answers
    }
}

fn connect(device: &Device) -> Result<PrivateFd, String> {
    let socket =
        device.services.meet_gateway().map_err(|error| format!("the gateway is out of reach: {error}"))?;
    Ok(PrivateFd::new(socket.ok_or(STOPPED)?))
}

/// A socket's own timeout would start again after each of the program's signals.
fn send_within(socket: BorrowedFd<'_>, parts: &[Local<'_>], time: Duration) -> Result<(), Errno> {
    let deadline = Instant::now() + time;
    loop {
        match (gather::send(socket, parts), deadline.checked_duration_since(Instant::now())) {
            (Err(Errno::AGAIN), Some(left)) => {
                let mut room = [PollFd::from_borrowed_fd(socket, PollFlags::OUT)];
                let _ = poll(&mut room, Timespec::try_from(left).ok().as_ref());
            }
            (outcome, _) => return outcome,
        }
    }
}
