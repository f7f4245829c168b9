//! Sends, and writes with immediate data: requests that complete a receive.
//!
//! A small payload rides in the receiver's inbox with its completion, and needs no system call. A
//! large one, or one in memory that only the kernel may touch, is copied straight into the receive's buffers.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use softib_fabric::TransportCounter;
use softib_shm::doorbell::Message;
use softib_shm::inbox::Pushed;
use softib_shm::record::Delivery;
use softib_shm::responder::Notices;
use softib_shm::ring::Posted;
use softib_shm::seal::Obstacle;
use softib_sys::local::Local;
use softib_sys::peer::{CopyCause, Direction};
use softib_sys::program::Span;
use softib_wire::transport::{Grh, size};

use super::carried;
use super::destination::{Receives, Target};
use super::direct::Direct;
use super::halt::Halt;
use super::local::{self, Locals, Pieces, Spans};
use super::packets;
use crate::arrival::Arrival;
use crate::notifier::Raised;
use crate::request::Request;
use crate::rules::{Inbound, Nak, ReceiveFault, Rejection};
use crate::verbs::{Completion, CompletionFlags, GlobalRoute, Opcode, Operation, QpKind, SendFlags, Status};

/// Bytes to carry in a record: from the sender's spans to the receiver's.
#[derive(Clone, Copy, Default)]
struct Payload<'a> {
    from: &'a [Local<'a>],
    to: &'a [Span],
    length: u32,
}

impl<'a> Direct<'a> {
    /// The receive that the next message will complete. It stays posted until then.
    #[inline]
    pub fn next_receive(&self) -> Result<Posted<'a>, Halt> {
        let posted = self.find_receive().map_err(|obstacle| self.target.blocked(obstacle))?;
        posted.map_or_else(|| self.make_sure_of_none(), Ok)
    }

    #[cold]
    fn make_sure_of_none(&self) -> Result<Posted<'a>, Halt> {
        let mut posted = None;
        if self.target.is_guest {
            self.await_look()?;
            posted = self.find_receive().map_err(|obstacle| self.target.blocked(obstacle))?;
        }
        posted.ok_or(Halt::NoReceive(self.target.settings.min_rnr_timer))
    }

    #[inline]
    fn find_receive(&self) -> Result<Option<Posted<'a>>, Obstacle> {
        let (target, position) = (self.target, self.entered.received().load(Relaxed)?);
        let srq = match &target.receives {
            Receives::Own(ring) => return Ok(ring.get(position)),
            Receives::Shared(srq) => srq,
        };
        let slot = &target.responder.activity.taken;
        if let Some(posted) = slot.get(position)? {
            return Ok(Some(posted));
        }
        let taken =
            srq.take((&self.origin.device.member, &target.peer.segment), (target.handle, slot), position)?;
        if taken.as_ref().is_some_and(|taken| taken.has_reached_limit) {
            self.notify(Notices::SRQ_LIMIT);
        }
        Ok(taken.map(|taken| taken.receive))
    }

    #[inline]
    pub fn receive(&self, request: &Request, inbound: &Inbound, local: &[Local<'_>]) -> Result<(), Halt> {
        self.receive_from(0, request, inbound, local)
    }

    /// Lands a packet that does not end its message. The message's `whole` length is only for an explanation.
    pub fn receive_part(&self, offset: u32, bytes: Local<'_>, whole: Option<u32>) -> Result<(), Halt> {
        let (posted, mut to, reach) = (self.next_receive()?, Spans::new(), offset + bytes.length());
        let arrival = Arrival { completion: Completion { wr_id: posted.wr_id(), ..Completion::default() } };
        let scattered =
            self.rules().scatter(posted.entries(), (offset, reach), |granted| to.push(granted.span()));
        self.origin.name_receive(|| self.describe_receive(posted.wr_id()));
        scattered.map_err(|mut fault| {
            let mut bound = "";
            if let ReceiveFault::TooShort { length, .. } = &mut fault {
                (*length, bound) = whole.map_or((reach + 1, " or more"), |whole| (whole, ""));
            }
            let (status, why) = fault.explain();
            self.fail_receive(arrival, (status, why + bound))
        })?;
        self.copy_directly(arrival, &[bytes], &to)
    }

    /// Lands a message from `offset` on, and completes its receive.
    #[inline(always)]
    pub fn receive_from(
        &self,
        offset: u32,
        request: &Request,
        inbound: &Inbound,
        local: &[Local<'_>],
    ) -> Result<(), Halt> {
        let (posted, rules) = (self.next_receive()?, self.rules());
        let mut arrival = self.arrival(request, posted, Opcode::Receive);
        if let Operation::SendWithInvalidate(rkey) = request.operation {
            rules.check_invalidation(rkey).map_err(|rejection| self.reject(inbound, &rejection))?;
        }
        let (mut skip, mut grh) = (offset, None);
        if self.origin.kind == QpKind::Ud {
            // A datagram's buffer starts with room for a GRH, whether or not there is one.
            arrival.completion.byte_len += size::GRH;
            if let Some(route) = &self.path.address.global {
                grh = Some(self.grh(request, route));
                arrival.completion.flags |= CompletionFlags::GRH;
            } else {
                skip = size::GRH;
            }
        }
        let (mut to, length) = (Spans::new(), arrival.completion.byte_len);
        let scattered = rules.scatter(posted.entries(), (skip, length), |granted| to.push(granted.span()));
        if scattered.is_err() || !self.origin.is_plain() {
            self.origin.name_receive(|| self.describe_receive(posted.wr_id()));
        }
        scattered.map_err(|fault| self.fail_receive(arrival, fault.explain()))?;
        let with_grh =
            grh.as_ref().map(|grh| Locals::from_iter([Local::of(grh)].iter().chain(local).copied()));
        let (from, mut payload) = (with_grh.as_deref().unwrap_or(local), Payload::default());
        // Only the start of a receive is marked as a place for which an inbox may have bytes.
        if offset == 0 && self.origin.is_plain() && self.target.inbox.can_carry(length - skip, to.len()) {
            payload = Payload { from, to: &to, length: length - skip };
        } else {
            self.copy_directly(arrival, from, &to)?;
        }
        // The key is gone before the completion says so.
        if let Operation::SendWithInvalidate(rkey) = request.operation {
            self.target.peer.segment.revoke(rkey.0).map_err(|_| Halt::Busy)?;
        }
        self.announce(&arrival, &payload)
    }

    pub fn announce_write(&self, request: &Request, posted: Posted<'_>) -> Result<(), Halt> {
        self.announce(&self.arrival(request, posted, Opcode::ReceiveWrite), &Payload::default())
    }

    #[inline]
    fn arrival(&self, request: &Request, posted: Posted<'_>, opcode: Opcode) -> Arrival {
        let (flags, immediate) = match request.operation {
            Operation::SendWithImmediate(data) | Operation::WriteWithImmediate(_, data) => {
                (CompletionFlags::WITH_IMMEDIATE, data)
            }
            Operation::SendWithInvalidate(rkey) => (CompletionFlags::WITH_INVALIDATE, rkey.get()),
            _ => (CompletionFlags::empty(), 0),
        };
        let completion = Completion {
            wr_id: posted.wr_id(),
            opcode,
            flags,
            byte_len: request.length as u32,
            immediate,
            source_qpn: self.origin.qpn,
            slid: self.path.slid,
            sl: self.path.sl,
            dlid_path_bits: self.path.dlid.path_bits(self.target.port.lmc),
            is_solicited: request.flags.contains(SendFlags::SOLICITED),
            ..Completion::default()
        };
        Arrival { completion }
    }

    fn grh(&self, request: &Request, route: &GlobalRoute) -> [u8; 40] {
        let payload = (request.length as u32).next_multiple_of(4);
        let header = Grh {
            traffic_class: route.traffic_class,
            flow_label: route.flow_label,
            payload_length: (size::BTH + packets::extended_headers(request) + payload + size::ICRC) as u16,
            hop_limit: self.path.hop_limit,
            source: self.path.sgid,
            destination: route.dgid,
        };
        if self.path.is_roce { header.to_ip_header() } else { header.to_bytes() }
    }

    fn copy_directly(&self, arrival: Arrival, from: &[Local<'_>], to: &[Span]) -> Result<(), Halt> {
        let mut pieces = Pieces::new();
        local::pair(from, to, &mut pieces);
        carried::land_in_own_inbox(&self.origin.device.member, self.target, to).map_err(|_| Halt::Busy)?;
        self.copy(Direction::ToPeer, &pieces).map_err(|error| match error.cause {
            CopyCause::RemoteUnmapped => {
                let why = "its buffer is unmapped or protected, though still registered";
                self.fail_receive(arrival, (Status::LocalProtection, why.to_owned()))
            }
            cause => self.explain_stop(Direction::ToPeer, cause),
        })
    }

    #[inline]
    fn announce(&self, arrival: &Arrival, payload: &Payload<'_>) -> Result<(), Halt> {
        let (device, target, received) = (self.origin.device, self.target, self.entered.received());
        let delivery = Delivery {
            qp: target.handle,
            completion: arrival.to_words(),
            to: payload.to,
            length: payload.length,
        };
        let fill = |words: &[AtomicU64]| local::gather(payload.from, Local::shared(words));
        let pushed = target
            .inbox
            .push((&device.member, &target.peer.segment), received, (&delivery, arrival.wakes_at()), fill)
            .map_err(|obstacle| target.blocked(obstacle))?;
        if pushed != Pushed::Quietly {
            self.alert_owner(&pushed);
        }
        if let (Receives::Own(ring), Ok(next)) = (&target.receives, received.load(Relaxed)) {
            ring.prefetch(next);
        }
        if pushed == Pushed::Full { Err(Halt::Busy) } else { Ok(()) }
    }

    #[cold]
    fn alert_owner(&self, pushed: &Pushed) {
        let Target { inbox, peer, events, .. } = self.target;
        let raised = match *pushed {
            Pushed::Awaited(request) => events.raise(
                (inbox, request),
                peer.directory().process.pid.load(Relaxed),
                &self.origin.device.event_pipes,
            ),
            _ => Raised::No,
        };
        match raised {
            Raised::Yes => {}
            Raised::No => peer.doorbell.ring(Message::Cq(inbox.cq())),
            Raised::OnlyClaimed => peer.doorbell.ring(Message::Unraised(inbox.cq())),
        }
    }

    /// A reliable write with immediate data that is denied access takes its receive with it.
    #[cold]
    pub fn reject_transfer(&self, request: &Request, inbound: &Inbound, rejection: &Rejection) -> Halt {
        if let (QpKind::Rc, Operation::WriteWithImmediate(..), Some(Nak::Access)) =
            (self.origin.kind, &request.operation, rejection.nak())
            && let Ok(posted) = self.next_receive()
        {
            let arrival = self.arrival(request, posted, Opcode::ReceiveWrite);
            return self.fail_receive(arrival, (Status::LocalAccess, self.explain(inbound, rejection)));
        }
        self.reject(inbound, rejection)
    }

    /// The receive completes in error, and its QP fails.
    #[cold]
    fn fail_receive(&self, mut arrival: Arrival, (status, why): (Status, String)) -> Halt {
        self.count(TransportCounter::ResponderCompletionError);
        if status == Status::LocalLength {
            self.count(TransportCounter::ResponderLocalLength);
        }
        let wr_id = arrival.completion.wr_id;
        arrival.completion = Completion { wr_id, status, ..Completion::default() };
        // Whoever sees the completion must see the state too. If the inbox is busy, it is flushed instead.
        self.entered.break_qp();
        let _ = self.announce(&arrival, &Payload::default());
        let why = format!("{} failed with {status}: {why}", self.describe_receive(wr_id));
        self.break_responder(Nak::after_receive(status), Notices::empty(), why)
    }

    fn describe_receive(&self, wr_id: u64) -> String {
        format!("the receive (wr_id {wr_id}) on {}", self.target.name())
    }
}
