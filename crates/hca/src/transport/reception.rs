//! The responder's end of a connection that goes packet by packet.
//!
//! Whoever has the packets runs it, and enters the QP as any sender does. So it works while the QP's process is stopped.

use softib_fabric::TransportCounter;
use softib_sys::local::Local;
use softib_sys::peer::Direction;
use softib_transport::{Connection, Delivery, Packet, Refusal, Responder, Target};
use softib_wire::packet::{AtomicEth, Body, Place, Reth, Trailer};
use softib_wire::transport::Psn;

use super::direct::Direct;
use super::halt::Halt;
use super::operations;
use crate::request::Request;
use crate::rules::{Inbound, Nak, Sequence};
use crate::verbs::{Operation, QpKind, QpState, Status};

pub struct Reception {
    connection: Connection,
    responder: Responder,
    /// The QP's sequence as this last set it. Any other value means that the QP has been connected afresh.
    sequence: Option<Sequence>,
    /// The bytes of the present write that have landed, which may be more than the responder has been shown.
    landed: u32,
    /// Why the last request was refused, until the caller takes it.
    pub refusal: Option<Halt>,
}

impl Reception {
    pub fn new(connection: Connection, expected: Psn, messages: u32) -> Self {
        // The QP's own limit on reads is one of its rules.
        let responder = Responder::new(connection, expected, u8::MAX).after_messages(messages);
        Self { connection, responder, sequence: None, landed: 0, refusal: None }
    }

    pub fn responder(&self) -> &Responder {
        &self.responder
    }

    /// Starts afresh if the QP has. For a caller that cannot see the requester.
    pub fn follow(&mut self, direct: &Direct<'_>) -> Result<(), Halt> {
        let sequence = direct.sequence()?;
        let was_reset =
            self.responder.failure().is_some() && QpState::of(&direct.target.responder) != QpState::Error;
        if self.sequence != Some(sequence) || was_reset {
            *self = Self { sequence: Some(sequence), ..Self::new(self.connection, sequence.expected, 0) };
        }
        Ok(())
    }

    /// Takes the first of `packets`. `whole` is its message, if the caller knows more of that than the packet says.
    ///
    /// After [`Halt::Busy`] the packet may be offered again. Any other error means that it is dropped with no answer.
    pub fn take(
        &mut self,
        direct: &Direct<'_>,
        packets: &[Packet<'_>],
        whole: Option<&Inbound>,
    ) -> Result<(), Halt> {
        let [Packet { headers, payload, .. }, following @ ..] = packets else { return Ok(()) };
        let (expected, had_failed) = (self.responder.expected(), self.responder.failure().is_some());
        let unknown = Inbound::of(Operation::Send, 0, expected, self.connection.mtu);
        let whole = whole.filter(|_| headers.psn == expected);
        let refusal = match direct
            .admit_inbound(&whole.map_or(unknown, |it| Inbound { psn: expected, ..*it }), false)
        {
            Ok(_) => None,
            Err(halt @ Halt::Failed(..)) => Some(halt),
            Err(halt) => return Err(halt),
        };
        if self.connection.is_reliable && headers.psn.is_before(expected) {
            direct.count(TransportCounter::DuplicateRequest);
        }
        let next_psn = headers.psn.after(1);
        let mut target = Entry {
            direct,
            like: unknown,
            whole,
            following,
            next_psn,
            landed: &mut self.landed,
            halt: refusal,
        };
        let outcome = self.responder.handle_request(headers, payload, &mut target);
        let halt = target.halt;
        if self.responder.expected() != expected {
            let sequence = Sequence::after(self.responder.expected().after(u32::MAX), 1);
            direct.entered.set_sequence(self.sequence.insert(sequence).to_bits());
        }
        match (outcome, halt) {
            (Err(_), halt) => return Err(halt.unwrap_or(Halt::Busy)),
            (_, None) if self.responder.failure().is_some() && !had_failed => {
                let why = format!(
                    "its packet with PSN {} is out of place, or has a length that the path MTU of {} rules out",
                    headers.psn,
                    direct.target.name()
                );
                self.refusal = Some(direct.refuse(Nak::InvalidRequest, why));
            }
            (_, Some(Halt::NoReceive(_))) if self.connection.is_reliable => {
                direct.count(TransportCounter::OutOfBuffer)
            }
            (_, Some(halt)) => self.refusal = Some(halt),
            (_, None) => {}
        }
        Ok(())
    }

    /// Appends the next answer if that needs nothing of the QP, which may be gone by now. Returns whether it did.
    pub fn answer_alone(&mut self, out: &mut Vec<u8>) -> bool {
        self.responder.poll_acknowledgement(out)
    }

    /// Appends the next answer, if one is owed. After an error it is still owed.
    pub fn answer(&mut self, direct: &Direct<'_>, out: &mut Vec<u8>) -> Result<(), Halt> {
        let like = Inbound::of(Operation::Send, 0, self.responder.expected(), self.connection.mtu);
        let mut target = Entry {
            direct,
            like,
            whole: None,
            following: &[],
            next_psn: like.psn,
            landed: &mut self.landed,
            halt: None,
        };
        match (self.responder.poll_transmit(&mut target, out), target.halt) {
            (Err(_), halt) => return Err(halt.unwrap_or(Halt::Busy)),
            (_, Some(halt)) => self.refusal = Some(halt),
            (_, None) => {}
        }
        Ok(())
    }
}

/// The entered QP, as the target of one packet.
struct Entry<'a> {
    direct: &'a Direct<'a>,
    /// What every request of the connection has in common.
    like: Inbound,
    whole: Option<&'a Inbound>,
    /// The packets that have come after this one, and the PSN with which they would carry on from it.
    following: &'a [Packet<'a>],
    next_psn: Psn,
    landed: &'a mut u32,
    /// Why the packet is refused. If that is known beforehand, nothing is carried out.
    halt: Option<Halt>,
}

impl<'a> Entry<'a> {
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Halt>) -> Result<T, Refusal> {
        let is_reliable = self.direct.origin.kind == QpKind::Rc;
        self.halt.take().map_or_else(|| work(self), Err).map_err(|halt| match self.halt.insert(halt) {
            Halt::NoReceive(timer) => Refusal::NotReady(*timer),
            Halt::Failed(Status::RemoteAccess, _) => Refusal::Nak(softib_transport::Nak::Access),
            Halt::Failed(Status::RemoteInvalidRequest, _) => {
                Refusal::Nak(softib_transport::Nak::InvalidRequest)
            }
            Halt::Failed(..) => Refusal::Nak(softib_transport::Nak::Operation),
            Halt::NoAnswer(_) if !is_reliable => Refusal::Nak(softib_transport::Nak::Operation),
            _ => Refusal::Busy,
        })
    }

    fn inbound(&self, operation: Operation, length: u32) -> Inbound {
        Inbound {
            operation,
            length,
            reads_ahead: self.whole.map_or(0, |whole| whole.reads_ahead),
            ..self.like
        }
    }

    /// The payloads of the following packets that carry a write on, within the `room` that it has left. One system call
    /// lands them all.
    fn rest_of_write(&self, mut room: u32) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (mut psn, mtu) = (self.next_psn, self.like.mtu.bytes());
        self.following.iter().map_while(move |Packet { headers, payload, .. }| {
            let carries_on = matches!(headers.body, Body::Write(Place::Middle | Place::Last, _, None))
                && headers.psn == psn
                && payload.len() == room.min(mtu) as usize
                && room != 0;
            (psn, room) = (psn.after(1), room - room.min(mtu));
            carries_on.then_some(*payload)
        })
    }
}

impl Target for Entry<'_> {
    fn receive(&mut self, offset: u32, bytes: &[u8], end: Option<Delivery>) -> Result<(), Refusal> {
        self.attempt(|entry| {
            let (local, length) = ([Local::of(bytes)], offset + bytes.len() as u32);
            let Some(Delivery { trailer, is_solicited }) = end else {
                return entry.direct.receive_part(offset, local[0], entry.whole.map(|whole| whole.length));
            };
            let operation = operations::send(trailer);
            let request = Request::arrived(operation, length, is_solicited);
            entry.direct.receive_from(offset, &request, &entry.inbound(operation, length), &local)
        })
    }

    fn write(
        &mut self,
        target: &Reth,
        offset: u32,
        bytes: &[u8],
        end: Option<Delivery>,
    ) -> Result<(), Refusal> {
        self.attempt(|entry| {
            let (direct, remote) = (entry.direct, operations::remote(target.address, target.rkey));
            let operation = match end.and_then(|end| end.trailer) {
                Some(Trailer::Immediate(data)) => {
                    Operation::WriteWithImmediate(remote, u32::from_ne_bytes(data))
                }
                _ => Operation::Write(remote),
            };
            let request = Request::arrived(operation, target.length, end.is_some_and(|end| end.is_solicited));
            let posted = end.map(|_| direct.next_receive()).transpose()?;
            let reach = offset + bytes.len() as u32;
            if offset == 0 || *entry.landed < reach {
                // Joining them costs less than the kernel's pinning of the target's pages for each.
                let parts = [bytes].into_iter().chain(entry.rest_of_write(target.length - reach));
                let joined = Vec::from_iter(parts).concat();
                let (parts, inbound) = ([Local::of(&joined)], entry.inbound(operation, target.length));
                *entry.landed =
                    offset + direct.transfer_part(Direction::ToPeer, (&request, &inbound), offset, &parts)?;
            }
            posted.map_or(Ok(()), |posted| direct.announce_write(&request, posted))
        })
    }

    fn read(&mut self, source: &Reth, bytes: &mut [u8]) -> Result<(), Refusal> {
        self.attempt(|entry| {
            let operation = Operation::Read(operations::remote(source.address, source.rkey));
            let message = (
                &Request::arrived(operation, source.length, false),
                &entry.inbound(operation, source.length),
            );
            entry.direct.transfer_part(Direction::FromPeer, message, 0, &[Local::of_mut(bytes)]).map(drop)
        })
    }

    fn update(&mut self, request: &Body, bytes: &[u8]) -> Result<u64, Refusal> {
        self.attempt(|entry| {
            let operation = match *request {
                Body::CompareSwap(AtomicEth { address, rkey, swap_or_add: swap, compare }) => {
                    Operation::CompareSwap { remote: operations::remote(address, rkey), compare, swap }
                }
                Body::FetchAdd(AtomicEth { address, rkey, swap_or_add: add, .. }) => {
                    Operation::FetchAdd { remote: operations::remote(address, rkey), add }
                }
                Body::AtomicWrite(Reth { address, rkey, .. }) => {
                    let operation = Operation::AtomicWrite(operations::remote(address, rkey));
                    let message = (&Request::arrived(operation, 8, false), &entry.inbound(operation, 8));
                    return entry
                        .direct
                        .transfer_part(Direction::ToPeer, message, 0, &[Local::of(bytes)])
                        .map(u64::from);
                }
                _ => unreachable!("the responder updates for nothing else"),
            };
            entry.direct.update_word(&entry.inbound(operation, 8))
        })
    }
}
