//! The direct way: the requester enters the responder's QP, applies its rules, and moves the bytes itself.
//! It needs nothing of the responder's process, which may be stopped.

use softib_fabric::Violation;
use softib_shm::doorbell::Message;
use softib_shm::lock::Waiting;
use softib_shm::responder::{Entered, Notices};
use softib_shm::seal::Obstacle;
use softib_sys::peer::{CopyCause, CopyError, Direction, Piece};
use softib_sys::program::Span;
use softib_sys::tools;
use softib_wire::transport::Psn;

use super::destination::{Path, Target};
use super::halt::Halt;
use super::origin::Origin;
use super::{local, packets::psn_count};
use crate::request::{Progress, Request};
use crate::rules::keys::{Grant, Granted, KeyFault};
use crate::rules::{Admission, Inbound, Nak, Rejection, Rules, Sequence};
use crate::verbs::{Key, QpKind, QpState};
use crate::words::Count;

/// A requester that has entered a responder.
pub struct Direct<'a> {
    pub origin: &'a Origin<'a>,
    pub path: &'a Path,
    pub target: &'a Target,
    pub entered: Entered<'a>,
}

impl Direct<'_> {
    #[inline]
    pub fn lost_answer(&self) -> Option<&str> {
        self.target.lost_answer.as_deref()
    }

    /// Each key is announced before it is looked up, so that whoever revokes it waits for us.
    #[inline]
    pub fn rules(&self) -> Rules<'_, impl Fn(Key) -> Result<Grant, KeyFault>> {
        let grant_of = |key| {
            self.entered.touch(key);
            self.target.peer.grant(key)
        };
        Rules { qpn: self.target.qpn, settings: &self.target.settings, grant_of }
    }

    /// The first request of the send queue, or with another `psn` a later one.
    #[inline]
    pub fn inbound(&self, request: &Request, psn: Psn) -> Inbound {
        let attributes = &self.origin.attributes;
        Inbound {
            operation: request.operation,
            length: request.length as u32,
            psn,
            packets: psn_count(request, attributes.path_mtu),
            mtu: attributes.mtu(),
            qkey: request.datagram.map(|datagram| datagram.qkey),
        }
    }

    /// Checks that the responder takes this request now.
    #[inline]
    pub fn admit(&self, request: &Request, inbound: &Inbound) -> Result<Admission, Halt> {
        let (responder, rules) = (&self.target.responder, self.rules());
        let sequence =
            Sequence::from_bits(responder.sequence().map_err(|damaged| self.target.blocked(damaged.into()))?);
        let state = QpState::of(responder);
        let admission = match rules.admit(state, sequence, inbound) {
            // An adapter would acknowledge this, and the message would be lost with no error.
            Ok(Admission::Duplicate) if request.progress.get() != Progress::Delivered => {
                Err(Rejection::Sequence { expected: sequence.expected })
            }
            admission => admission,
        };
        let admission = admission.map_err(|rejection| self.reject(inbound, &rejection))?;
        if state == QpState::Rtr && inbound.qkey.is_none() && self.entered.establish() {
            self.notify(Notices::ESTABLISHED);
        }
        if !self.fits_links(inbound) {
            let mtu = Count(self.target.link_mtu.bytes());
            return Err(Halt::NoAnswer(format!("its packets exceed the MTU of {mtu} of a link on the way")));
        }
        rules.check_mtu(inbound).map_err(|rejection| self.reject(inbound, &rejection))?;
        Ok(admission)
    }

    #[inline]
    pub fn fits_links(&self, inbound: &Inbound) -> bool {
        inbound.length.min(inbound.mtu.bytes()) <= self.target.link_mtu.bytes()
    }

    /// Records in the responder that these requests, from the first of the send queue on, have been carried out.
    #[inline]
    pub fn advance_sequence<'r>(&self, done: impl Iterator<Item = &'r Request>) {
        let attributes = &self.origin.attributes;
        let sequence = done.fold(Sequence::starting_at(attributes.sq_psn), |sequence, request| {
            Sequence::after(sequence.expected, psn_count(request, attributes.path_mtu))
        });
        self.entered.set_sequence(sequence.to_bits());
    }

    pub fn notify(&self, notices: Notices) {
        self.entered.notify(notices);
        self.target.peer.doorbell.ring(Message::Qp(self.target.handle));
    }

    #[cold]
    pub fn reject(&self, inbound: &Inbound, rejection: &Rejection) -> Halt {
        if let Rejection::Qkey { .. } = rejection {
            self.origin.device.view.count_violation(self.target.port_id, Violation::Qkey);
        }
        let why = self.explain(inbound, rejection);
        match rejection.nak() {
            Some(nak) => self.refuse(nak, why),
            None => Halt::NoAnswer(why),
        }
    }

    pub fn explain(&self, inbound: &Inbound, rejection: &Rejection) -> String {
        rejection.explain(inbound, &self.origin.name(), &self.target.name())
    }

    /// A reliable responder fails along with the request. An unreliable one drops it and goes on.
    #[cold]
    pub fn refuse(&self, nak: Nak, why: String) -> Halt {
        let notice = match nak {
            Nak::Access => Notices::ACCESS_ERROR,
            Nak::InvalidRequest => Notices::REQUEST_ERROR,
            Nak::Operation => Notices::FATAL,
        };
        if self.origin.kind == QpKind::Rc {
            self.break_responder(nak, notice, why)
        } else {
            Halt::NoAnswer(why)
        }
    }

    #[cold]
    pub fn break_responder(&self, nak: Nak, notices: Notices, why: String) -> Halt {
        self.entered.break_qp();
        self.notify(notices);
        if self.origin.kind == QpKind::Rc { Halt::Failed(nak.status(), why) } else { Halt::NoAnswer(why) }
    }

    /// Notes that memory is about to be used, and gives its place.
    #[inline]
    pub fn span_of(&self, granted: Granted) -> Span {
        self.origin.is_paging.update(|so_far| so_far | granted.is_on_demand);
        granted.span
    }

    /// Copies between this process and the responder's.
    pub fn copy(&self, direction: Direction, pieces: &[Piece<'_>]) -> Result<(), Stopped> {
        self.land_carried(pieces).map_err(|_| Stopped::Busy)?;
        let peer = &self.target.peer;
        for piece in pieces {
            match direction {
                Direction::ToPeer => peer.note_write(piece.remote_span()),
                // The responder's thread may make part of the copy, which our own tool would not see.
                Direction::FromPeer => {
                    tools::mark_initialised(piece.local.span().address, piece.length().into())
                }
            }
        }
        match self.origin.is_paging.get() {
            true => peer.memory.copy_if_permitted(direction, pieces),
            false => self.target.sharing.copy(self.origin.device, self.target, direction, pieces),
        }
        .map_err(Stopped::Fault)
    }

    #[cold]
    pub fn explain_stop(&self, direction: Direction, stopped: Stopped) -> Halt {
        let name = self.target.name();
        match stopped {
            Stopped::Busy => Halt::Busy,
            Stopped::Fault(CopyError { cause: CopyCause::LocalUnmapped, .. }) => local::unmapped(direction),
            Stopped::Fault(CopyError { cause: CopyCause::PeerGone, .. }) => {
                Halt::NoAnswer(format!("the process that owned {name} has exited"))
            }
            Stopped::Fault(CopyError { cause: CopyCause::RemoteUnmapped, .. }) => self.refuse(
                Nak::Access,
                format!("the memory of {name} is unmapped or protected, though still registered"),
            ),
        }
    }

    /// Notes that a payload for these spans is in the responder's inbox.
    #[inline]
    pub fn note_carried(&self, spans: &[Span]) {
        self.target.carried.set(spans.iter().copied().fold(self.target.carried.get(), widen));
    }

    /// A direct copy must not overtake an earlier send to the same bytes whose payload is still in
    /// the inbox. The owner may be stopped, so the sender lands such payloads itself.
    fn land_carried(&self, pieces: &[Piece<'_>]) -> Result<(), Obstacle> {
        let target = self.target;
        let touches = |(low, high): (u64, u64)| {
            pieces.iter().any(|piece| piece.remote < high && low < piece.remote_span().end())
        };
        if !touches(target.carried.get()) {
            return Ok(());
        }
        let (bounds, overlaps) =
            target.inbox.fold_unlanded(target.handle, (NOWHERE, false), |(bounds, overlaps), span| {
                (widen(bounds, span), overlaps || touches((span.address, span.end())))
            });
        if overlaps {
            let unread =
                target.inbox.unread(&self.origin.device.member, Waiting::Forbidden).ok_or(Obstacle::Busy)?;
            // A damaged record is for its owner to report.
            unread
                .iter()
                .filter(|record| record.qp() == target.handle)
                .for_each(|record| _ = target.peer.land(&record));
        }
        target.carried.set(if overlaps { NOWHERE } else { bounds });
        Ok(())
    }
}

const NOWHERE: (u64, u64) = (u64::MAX, 0);

#[inline]
fn widen((low, high): (u64, u64), span: Span) -> (u64, u64) {
    (low.min(span.address), high.max(span.end()))
}

/// Why a copy did not finish.
#[derive(Clone, Copy)]
pub enum Stopped {
    Busy,
    Fault(CopyError),
}
