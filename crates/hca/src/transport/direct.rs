//! The direct way: the requester enters the responder's QP, applies its rules, and moves the bytes itself.
//! It needs nothing of the responder's process, which may be stopped.

use softib_fabric::{TransportCounter, Violation};
use softib_shm::doorbell::Message;
use softib_shm::responder::{Entered, Notices};
use softib_sys::peer::{CopyCause, CopyError, Direction, Piece};
use softib_sys::tools;
use softib_wire::transport::Psn;

use super::destination::{Path, Target};
use super::halt::Halt;
use super::origin::{Origin, Touched};
use super::{local, packets::psn_count};
use crate::finding::Finding;
use crate::request::{Progress, Request};
use crate::rules::keys::{Claim, Grant, Granted, KeyFault, KeyLookup};
use crate::rules::{Admission, Inbound, Nak, Rejection, Rules, Sequence};
use crate::verbs::{Key, Operation, QpKind, QpState};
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

    #[inline]
    pub fn rules(&self) -> Rules<'_, Self> {
        Rules { qpn: self.target.qpn, settings: &self.target.settings, keys: self }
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
            reads_ahead: request.reads_ahead,
        }
    }

    /// Checks that the responder takes this request now.
    #[inline]
    pub fn admit(&self, request: &Request, inbound: &Inbound) -> Result<Admission, Halt> {
        self.admit_inbound(inbound, request.progress.get() == Progress::Delivered)
    }

    #[inline]
    pub fn sequence(&self) -> Result<Sequence, Halt> {
        self.target
            .responder
            .sequence()
            .map(Sequence::from_bits)
            .map_err(|damaged| self.target.blocked(damaged.into()))
    }

    #[inline]
    pub fn admit_inbound(&self, inbound: &Inbound, is_repeat: bool) -> Result<Admission, Halt> {
        let (rules, sequence) = (self.rules(), self.sequence()?);
        let state = QpState::of(&self.target.responder);
        let admission = match rules.admit(state, sequence, inbound) {
            // An adapter would acknowledge this, and the message would be lost with no error.
            Ok(Admission::Duplicate) if !is_repeat => {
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

    /// Whether the responder would take a request now, and its answer would arrive.
    pub fn would_take(&self, request: &Request) -> bool {
        let (inbound, rules) = (self.inbound(request, self.origin.attributes.sq_psn), self.rules());
        let admit =
            |bits| rules.admit(QpState::of(&self.target.responder), Sequence::from_bits(bits), &inbound);
        let has_room = |length| {
            self.next_receive().is_ok_and(|posted| rules.scatter(posted.entries(), (0, length), drop).is_ok())
        };
        self.lost_answer().is_none()
            && self.target.responder.sequence().map(admit) == Ok(Ok(Admission::New))
            && self.fits_links(&inbound)
            && rules.check_mtu(&inbound).and_then(|()| rules.locate(&inbound)).is_ok()
            && match request.operation {
                Operation::Send | Operation::SendWithImmediate(_) => has_room(inbound.length),
                Operation::SendWithInvalidate(rkey) => {
                    rules.check_invalidation(rkey).is_ok() && has_room(inbound.length)
                }
                Operation::WriteWithImmediate(..) => has_room(0),
                _ => true,
            }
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

    /// Adds 1 to a counter of the responder's port.
    #[cold]
    pub fn count(&self, counter: TransportCounter) {
        self.origin.device.view.count_transport(self.target.port_id, counter, 1);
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
        if let Rejection::NoResources(allowed) = *rejection {
            let in_flight = inbound.reads_ahead + 1;
            self.origin.find(Finding::TooManyReads { in_flight, allowed, responder: self.target.name() });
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

    /// Copies between this process and the responder's. The caller has landed what the bytes were waiting for.
    pub fn copy(&self, direction: Direction, pieces: &[Piece<'_>]) -> Result<(), CopyError> {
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
        match self.origin.memory.get() {
            memory if memory.is_empty() => {
                self.target.sharing.copy(self.origin.device, self.target, direction, pieces)
            }
            memory if memory.contains(Touched::ON_DEMAND) => peer.memory.copy_if_permitted(direction, pieces),
            _ => peer.memory.copy(direction, pieces),
        }
    }

    #[cold]
    pub fn explain_stop(&self, direction: Direction, cause: CopyCause) -> Halt {
        let name = self.target.name();
        match cause {
            CopyCause::LocalUnmapped => local::unmapped(direction),
            CopyCause::PeerGone => Halt::NoAnswer(format!("the process that owned {name} has exited")),
            CopyCause::RemoteUnmapped => self.refuse(
                Nak::Access,
                format!("the memory of {name} is unmapped or protected, though still registered"),
            ),
        }
    }
}

/// Each key is announced before it is looked up, so that whoever revokes it waits for us.
impl KeyLookup for Direct<'_> {
    #[inline]
    fn grant(&self, key: Key) -> Result<Grant, KeyFault> {
        self.entered.touch(key);
        self.target.peer.grant(key)
    }

    #[inline]
    fn check(&self, claim: &Claim) -> Result<Granted, KeyFault> {
        self.entered.touch(claim.key);
        self.origin.check(Some(&self.target.peer), claim)
    }
}
