//! A sender inside a responder: the checks that every request passes, and what a refusal does.

use std::sync::atomic::Ordering::Relaxed;

use softib_fabric::Violation;
use softib_sys::peer::{CopyCause, CopyError, Direction, Piece};
use softib_sys::program::Span;
use softib_sys::tools;
use softib_wire::transport::Psn;

use super::link::{Origin, Path, Target};
use super::{Halt, local, psn_count};
use crate::qp::Request;
use crate::shared::key::{Claim, KeyFault, index_of};
use crate::shared::lock::Waiting;
use crate::shared::responder::{Entered, Notices, Responder};
use crate::words::{Count, counted};
use crate::{Operation, QpKind, QpState, Status};

pub struct Visit<'a> {
    pub origin: &'a Origin<'a>,
    pub path: &'a Path,
    pub target: &'a Target,
    pub responder: &'a Responder,
    pub entered: Entered<'a>,
}

/// The ways in which a responder can refuse a request (IBA 9.9.3).
#[derive(Clone, Copy)]
pub enum Refusal {
    Access,
    InvalidRequest,
    Operation,
}

impl Refusal {
    fn notice(self) -> Notices {
        match self {
            Self::Access => Notices::ACCESS_ERROR,
            Self::InvalidRequest => Notices::REQUEST_ERROR,
            Self::Operation => Notices::FATAL,
        }
    }

    fn status(self) -> Status {
        match self {
            Self::Access => Status::RemoteAccess,
            Self::InvalidRequest => Status::RemoteInvalidRequest,
            Self::Operation => Status::RemoteOperation,
        }
    }
}

impl Visit<'_> {
    #[inline]
    pub fn lost_answer(&self) -> Option<&str> {
        self.target.lost_answer.as_deref()
    }

    /// Checks that the responder takes this request now.
    #[inline]
    pub fn accept(&self, request: &Request) -> Result<(), Halt> {
        let (target, activity) = (self.target, &self.responder.activity);
        let state = self.responder.state();
        if matches!(state, QpState::Reset | QpState::Init | QpState::Error) {
            return Err(Halt::NoAnswer(format!(
                "{} is in state {state}, and receives nothing",
                target.name()
            )));
        }
        if let Some(datagram) = request.datagram {
            if datagram.qkey != target.settings.qkey {
                self.origin.context.view.count_violation(target.port_id, Violation::Qkey);
                let expected = format!("{} expects Q_Key {:#x}", target.name(), target.settings.qkey);
                return Err(Halt::NoAnswer(format!("it carries Q_Key {:#x}, and {expected}", datagram.qkey)));
            }
            return self.check_packet_size(request);
        }
        // An unreliable responder takes whatever PSN begins a message.
        let (psn, expected) = (self.origin.attributes.sq_psn, Psn::new(activity.expected_psn.load(Relaxed)));
        if self.origin.kind == QpKind::Rc && psn != expected {
            return Err(Halt::NoAnswer(format!(
                "the two QPs disagree on the starting PSN: this one sends {psn} (sq_psn), and {} expects {expected} (rq_psn)",
                target.name()
            )));
        }
        if state == QpState::Rtr && activity.established.load(Relaxed) == 0 {
            activity.established.store(1, Relaxed);
            self.notify(Notices::ESTABLISHED);
        }
        self.check_packet_size(request)
    }

    /// Whether a request's packets suit the links and the responder, whatever their MTUs.
    #[inline]
    pub fn fits_every_mtu(&self, request: &Request) -> bool {
        let (ours, theirs) = (self.origin.attributes.mtu(), self.target.settings.mtu);
        let smallest = ours.min(theirs).min(self.target.link_mtu);
        request.length <= smallest.bytes().into() || ours == smallest && theirs == smallest
    }

    #[inline]
    fn check_packet_size(&self, request: &Request) -> Result<(), Halt> {
        if self.fits_every_mtu(request) { Ok(()) } else { Err(self.misfit(request)) }
    }

    #[cold]
    fn misfit(&self, request: &Request) -> Halt {
        let (ours, theirs) = (self.origin.attributes.mtu().bytes(), self.target.settings.mtu.bytes());
        let link = self.target.link_mtu.bytes();
        if request.length.min(ours.into()) > link.into() {
            return Halt::NoAnswer(format!(
                "its packets exceed the MTU of {} of a link on the way",
                Count(link)
            ));
        }
        let why = format!(
            "the two QPs disagree on the path MTU, {} here and {} on {}, and the message has {}",
            Count(ours),
            Count(theirs),
            self.target.name(),
            counted(request.length, "byte")
        );
        self.refuse(Refusal::InvalidRequest, why)
    }

    #[inline]
    pub fn advance_psn<'r>(&self, done: impl Iterator<Item = &'r Request>) {
        let attributes = self.origin.attributes;
        let next =
            done.fold(attributes.sq_psn, |psn, request| psn.after(psn_count(request, attributes.path_mtu)));
        self.responder.activity.expected_psn.store(next.get(), Relaxed);
    }

    pub fn notify(&self, notices: Notices) {
        self.entered.notify(notices);
        self.target.peer.flag_qp(self.target.handle);
    }

    /// A reliable responder fails along with the request. An unreliable one drops it and goes on.
    #[cold]
    pub fn refuse(&self, refusal: Refusal, why: String) -> Halt {
        match self.origin.kind {
            QpKind::Rc => self.break_responder(refusal, refusal.notice(), why),
            _ => Halt::NoAnswer(why),
        }
    }

    #[cold]
    pub fn break_responder(&self, refusal: Refusal, notices: Notices, why: String) -> Halt {
        self.entered.set_state(QpState::Error);
        self.notify(notices);
        match self.origin.kind {
            QpKind::Rc => Halt::Failed(refusal.status(), why),
            _ => Halt::NoAnswer(why),
        }
    }

    #[inline]
    pub fn check_key(&self, claim: &Claim) -> Result<Span, KeyFault> {
        self.entered.touch(index_of(claim.key));
        let (span, is_on_demand) = self.target.peer.segment.keys.check(claim)?;
        self.origin.is_paging.update(|so_far| so_far | is_on_demand);
        Ok(span)
    }

    /// Copies between this process and the responder's.
    pub fn copy(&self, direction: Direction, pieces: &[Piece]) -> Result<(), Stopped> {
        self.land_carried(pieces).map_err(|Busy| Stopped::Busy)?;
        match direction {
            Direction::ToPeer => self
                .note_writes(pieces.iter().map(|piece| Span { address: piece.remote, length: piece.length })),
            // The responder's thread may make part of the copy, which our own tool would not see.
            Direction::FromPeer => {
                pieces.iter().for_each(|piece| tools::mark_initialised(piece.local, piece.length.into()))
            }
        }
        if self.origin.is_paging.get() {
            return self.target.peer.memory.copy_if_permitted(direction, pieces).map_err(Stopped::Fault);
        }
        self.target
            .teamwork
            .copy(self.origin.context, &self.target.peer, direction, pieces)
            .map_err(Stopped::Fault)
    }

    #[inline]
    pub fn note_writes(&self, spans: impl IntoIterator<Item = Span>) {
        self.target.peer.directory().journal.note(spans);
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
                Refusal::Access,
                format!("the memory of {name} is unmapped or protected, though still registered"),
            ),
        }
    }

    /// Notes that a payload for these spans is in the responder's inbox.
    #[inline]
    pub fn note_carried(&self, spans: &[Span]) {
        self.target.carried.set(spans.iter().fold(self.target.carried.get(), widen));
    }

    /// A direct copy must not overtake an earlier send to the same bytes whose payload is still in
    /// the inbox. The owner may be stopped, so the sender lands such payloads itself.
    fn land_carried(&self, pieces: &[Piece]) -> Result<(), Busy> {
        let target = self.target;
        let touches = |(low, high): (u64, u64)| {
            pieces.iter().any(|piece| piece.remote < high && low < piece.remote + u64::from(piece.length))
        };
        if !touches(target.carried.get()) {
            return Ok(());
        }
        let (bounds, overlaps) = target.inbox.survey(target.handle, |spans| {
            spans.fold((NOWHERE, false), |(bounds, overlaps), span| {
                (widen(bounds, &span), overlaps || touches((span.address, span.end())))
            })
        });
        if overlaps {
            let unread = target.inbox.unread(&self.origin.context.member, Waiting::Forbidden).ok_or(Busy)?;
            unread
                .iter()
                .filter(|record| record.qp() == target.handle)
                .for_each(|record| target.peer.land(record));
        }
        target.carried.set(if overlaps { NOWHERE } else { bounds });
        Ok(())
    }

    /// How a sentence about this request begins.
    pub fn actor(&self, operation: &Operation) -> String {
        let verb = match operation {
            Operation::Read(_) => "read",
            Operation::CompareSwap { .. } | Operation::FetchAdd { .. } => "updated",
            Operation::Write(_) | Operation::WriteWithImmediate(..) | Operation::AtomicWrite(_) => "wrote",
            _ => "sent",
        };
        format!("{} {verb}", self.origin.name())
    }
}

struct Busy;

const NOWHERE: (u64, u64) = (u64::MAX, 0);

#[inline]
fn widen((low, high): (u64, u64), span: &Span) -> (u64, u64) {
    (low.min(span.address), high.max(span.end()))
}

/// Why a copy did not finish.
#[derive(Clone, Copy)]
pub enum Stopped {
    Busy,
    Fault(CopyError),
}
