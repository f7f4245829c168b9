//! Sends, and writes with immediate data: requests that complete a receive.
//!
//! A small payload rides in the receiver's inbox with its completion, and needs no system call. A
//! large one, or one in memory that is paged on demand, is copied straight into the receive's buffers.

use std::sync::atomic::Ordering::Relaxed;

use softib_sys::peer::{CopyCause, CopyError, Direction};
use softib_sys::program::Span;
use softib_wire::transport::{Grh, size};

use super::link::path_bits;
use super::local::{self, Pieces, Spans};
use super::visit::{Refusal, Stopped, Visit};
use super::{Halt, packets};
use crate::qp::Request;
use crate::shared::inbox::{Arrival, Cargo, Pushed};
use crate::shared::key::Claim;
use crate::shared::responder::Notices;
use crate::shared::ring::{Handover, Posted};
use crate::words::{Count, counted};
use crate::{
    Access, Completion, CompletionFlags, GlobalRoute, Opcode, Operation, QpKind, QpState, SendFlags, Status,
};

impl<'a> Visit<'a> {
    /// The receive that the next message will complete. It stays posted until then.
    #[inline]
    pub fn next_receive(&self) -> Result<Posted<'a>, Halt> {
        let target = self.target;
        let position = self.responder.activity.received.load(Relaxed);
        if let Some(srq) = target.srq.as_ref().filter(|_| target.ring.get(position).is_none()) {
            match srq.hand_over(&self.origin.context.member, &target.peer.segment, &target.ring, position) {
                Handover::Busy => return Err(Halt::Busy),
                Handover::Done { limit_reached: true } => self.notify(Notices::SRQ_LIMIT),
                Handover::Done { .. } | Handover::Empty => {}
            }
        }
        target.ring.get(position).ok_or(Halt::NoReceive(target.settings.min_rnr_timer))
    }

    #[inline]
    pub fn receive(&self, request: &Request, local: &Spans) -> Result<(), Halt> {
        let posted = self.next_receive()?;
        let mut arrival = self.arrival(request, posted, Opcode::Receive);
        if let Operation::SendWithInvalidate(rkey) = request.operation {
            self.check_invalidation(rkey)?;
        }
        let (mut skip, mut grh) = (0, None);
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
        let mut to = Spans::new();
        self.scatter(posted, skip, arrival.completion.byte_len, &mut to)
            .map_err(|(status, why)| self.fail_receive(arrival, status, &why))?;
        let cargo = Cargo {
            memory: self.origin.context.memory,
            grh: grh.as_ref(),
            from: local,
            to: &to,
            length: arrival.completion.byte_len - skip,
        };
        let cargo =
            Some(&cargo).filter(|cargo| !self.origin.is_paging.get() && self.target.inbox.can_carry(cargo));
        if cargo.is_some() {
            self.note_carried(&to);
        } else if let Some(grh) = &grh {
            let from = Spans::from_iter([Span::of(grh)].into_iter().chain(local.iter().copied()));
            self.copy_directly(arrival, &from, &to)?;
        } else {
            self.copy_directly(arrival, local, &to)?;
        }
        // The key is gone before the completion says so.
        if let Operation::SendWithInvalidate(rkey) = request.operation {
            self.target.peer.segment.keys.revoke(rkey);
        }
        self.announce(&arrival, cargo)
    }

    pub fn announce_write(&self, request: &Request, posted: Posted<'_>) -> Result<(), Halt> {
        self.announce(&self.arrival(request, posted, Opcode::ReceiveWrite), None)
    }

    #[inline]
    fn arrival(&self, request: &Request, posted: Posted<'_>, opcode: Opcode) -> Arrival {
        let (flags, immediate) = match request.operation {
            Operation::SendWithImmediate(data) | Operation::WriteWithImmediate(_, data) => {
                (CompletionFlags::WITH_IMMEDIATE, data)
            }
            Operation::SendWithInvalidate(rkey) => (CompletionFlags::WITH_INVALIDATE, rkey),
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
            dlid_path_bits: path_bits(&self.target.port, self.path.address.dlid.0) as u8,
            ..Completion::default()
        };
        Arrival {
            completion,
            qp: self.target.handle,
            solicited: request.flags.contains(SendFlags::SOLICITED),
        }
    }

    fn grh(&self, request: &Request, route: &GlobalRoute) -> [u8; 40] {
        let payload = (request.length as u32).next_multiple_of(4);
        let header = Grh {
            traffic_class: route.traffic_class,
            flow_label: route.flow_label,
            payload_length: (size::BTH + packets::extended_headers(request) + payload + size::ICRC) as u16,
            hop_limit: route.hop_limit,
            source: self.path.sgid,
            destination: route.dgid,
        };
        if self.path.is_roce { header.to_ip_header() } else { header.to_bytes() }
    }

    /// Finds where bytes `skip..length` of a receive are, checking the keys of the entries that
    /// they use.
    #[inline]
    fn scatter(
        &self,
        posted: Posted<'_>,
        mut skip: u32,
        length: u32,
        to: &mut Spans,
    ) -> Result<(), (Status, String)> {
        let target = self.target;
        let mut left = length;
        for sge in posted.sges() {
            let used = sge.length.min(left);
            let skipped = used.min(skip);
            (left, skip) = (left - used, skip - skipped);
            if used > skipped {
                let (pd, needs) = (target.settings.receive_pd, Access::LOCAL_WRITE);
                let address = sge.address.wrapping_add(skipped.into());
                let claim = Claim { key: sge.lkey, address, length: used - skipped, pd, needs, via: None };
                let granted = self.check_key(&claim);
                let granted = granted.map_err(|fault| {
                    (Status::LocalProtection, format!("it was to take {}", fault.explain(&claim)))
                })?;
                to.push(granted);
            }
        }
        if left != 0 {
            let grh = if self.origin.kind == QpKind::Ud {
                ", counting the 40 that UD reserves for a GRH"
            } else {
                ""
            };
            let why = format!(
                "its buffer of {} is too short for a message of {}{grh}",
                counted(length - left, "byte"),
                Count(length)
            );
            return Err((Status::LocalLength, why));
        }
        Ok(())
    }

    fn copy_directly(&self, arrival: Arrival, from: &[Span], to: &[Span]) -> Result<(), Halt> {
        let mut pieces = Pieces::new();
        local::pair(from, to, &mut pieces);
        self.copy(Direction::ToPeer, &pieces).map_err(|stopped| match stopped {
            Stopped::Fault(CopyError { cause: CopyCause::RemoteUnmapped, .. }) => {
                let why = "its buffer is unmapped or protected, though still registered";
                self.fail_receive(arrival, Status::LocalProtection, why)
            }
            _ => self.explain_stop(Direction::ToPeer, stopped),
        })
    }

    /// Only a type 2 window that is bound to this QP, or no longer bound, can be invalidated from afar.
    fn check_invalidation(&self, rkey: u32) -> Result<(), Halt> {
        use crate::shared::key::KeyFault::Revoked;
        match self.target.peer.segment.keys.grant(rkey) {
            Ok(grant) if grant.qpn == Some(self.target.qpn) => Ok(()),
            Err(Revoked { is_window: true }) => Ok(()),
            _ => {
                let why =
                    format!("rkey {rkey:#x} is not that of a type 2 window bound to {}", self.target.name());
                Err(self.refuse(Refusal::InvalidRequest, why))
            }
        }
    }

    #[inline]
    fn announce(&self, arrival: &Arrival, cargo: Option<&Cargo<'_>>) -> Result<(), Halt> {
        let (context, target) = (self.origin.context, self.target);
        let pushed =
            target.inbox.push(&context.member, (&target.peer.segment, self.responder), arrival, cargo);
        if matches!(pushed, Pushed::WakeOwner | Pushed::Full) {
            target.peer.flag_cq(target.inbox.cq());
        }
        target.ring.prefetch(self.responder.activity.received.load(Relaxed));
        match pushed {
            Pushed::Quietly | Pushed::WakeOwner => Ok(()),
            Pushed::Full | Pushed::Busy => Err(Halt::Busy),
        }
    }

    /// A reliable write with immediate data that is denied access takes its receive with it.
    #[cold]
    pub fn refuse_transfer(&self, request: &Request, refusal: Refusal, why: String) -> Halt {
        if let (QpKind::Rc, Operation::WriteWithImmediate(..), Refusal::Access) =
            (self.origin.kind, &request.operation, refusal)
            && let Ok(posted) = self.next_receive()
        {
            let arrival = self.arrival(request, posted, Opcode::ReceiveWrite);
            return self.fail_receive(arrival, Status::LocalAccess, &why);
        }
        self.refuse(refusal, why)
    }

    /// The receive completes in error, and its QP fails.
    #[cold]
    fn fail_receive(&self, mut arrival: Arrival, status: Status, why: &str) -> Halt {
        arrival.completion = Completion { wr_id: arrival.completion.wr_id, status, ..Completion::default() };
        // Whoever sees the completion must see the state too. If the inbox is busy, it is flushed instead.
        self.entered.set_state(QpState::Error);
        let _ = self.announce(&arrival, None);
        let why = format!(
            "the receive (wr_id {}) on {} failed with {status}: {why}",
            arrival.completion.wr_id,
            self.target.name()
        );
        let refusal = match status {
            Status::LocalLength => Refusal::InvalidRequest,
            Status::LocalAccess => Refusal::Access,
            _ => Refusal::Operation,
        };
        self.break_responder(refusal, Notices::empty(), why)
    }
}
