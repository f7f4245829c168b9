//! What follows when a QP fails: events, and flushing the requests that it still holds.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;

use super::Qp;
use crate::cq::{Entry, Frees};
use crate::events::AsyncEvent;
use crate::table::Live;
use crate::words::{STRAY_STORE, counted};
use crate::{Completion, Context, Opcode, QpState, Status};
use softib_shm::responder::Notices;
use softib_shm::seal::Obstacle;

pub(super) enum Failure {
    /// The program moved the QP to ERR, as many do to take it down.
    Asked,
    Fault(String),
}

impl Context {
    /// Retries or flushes a QP's requests, and returns whether it could: a thread may be posting.
    pub(crate) fn nudge_qp(&self, handle: u32) -> bool {
        let qp = self.qps.get(handle).and_then(|slot| Live::new(slot.qp.try_lock()?));
        qp.map(|mut qp| self.advance(&mut qp)).is_some()
    }

    /// For when a sender has asked for it, or died: raises the events that senders have left, lets go of dead peers,
    /// and looks for damage.
    pub(crate) fn review_qp(&self, handle: u32) {
        let Some(mut qp) = self.qps.find(handle, |slot| &slot.qp) else { return };
        qp.destinations.forget_departed(self);
        if qp.failure.is_none() && qp.state() != QpState::Reset && self.is_damaged(&qp) {
            self.explain_qp(qp.qpn, &format!("the QP has failed: {STRAY_STORE}"));
            self.raise(AsyncEvent::QpFatal, qp.user_handle);
            self.fail(&mut qp, "its shared memory was damaged");
        }
        self.service(&mut qp);
    }

    fn is_damaged(&self, qp: &Qp) -> bool {
        let audit = || match qp.responder.try_enter(&self.member, &self.own.segment) {
            Ok(_entered) => {
                qp.responder.audit().and(qp.srq.as_ref().map_or(Ok(()), |srq| srq.queue.audit())).is_err()
            }
            Err(obstacle) => obstacle == Obstacle::Damaged,
        };
        // The kernel may be half way through copying the sequence from a mailbox.
        audit() && {
            let _alone = self.memory_users.write().unwrap_or_else(PoisonError::into_inner);
            audit()
        }
    }

    /// Puts the chosen QPs in error, for a cause that is not one of their requests.
    pub(crate) fn fail_qps(&self, cause: &str, chosen: impl Fn(&Qp) -> bool) {
        for (_, slot) in self.qps.slots() {
            if let Some(mut qp) = Live::new(slot.qp.lock()).filter(|qp| chosen(qp))
                && !matches!(qp.state(), QpState::Reset | QpState::Error)
            {
                if self.require_fabric().is_ok() {
                    self.raise(AsyncEvent::QpFatal, qp.user_handle);
                }
                self.fail(&mut qp, cause);
            }
        }
    }

    pub(super) fn service(&self, qp: &mut Qp) {
        self.raise_notices(qp);
        self.advance(qp);
    }

    pub(super) fn fail(&self, qp: &mut Qp, cause: &str) {
        self.set_state(&self.enter(qp.handle), QpState::Error);
        self.note_failure(qp, Failure::Fault(cause.to_owned()));
        self.flush(qp);
    }

    /// Records that a QP has entered state ERR, for the explanations of its flushes.
    pub(super) fn note_failure(&self, qp: &mut Qp, failure: Failure) {
        if qp.failure.is_none() {
            // A sender's word for it is in memory that a stray store could change again.
            (QpState::Init as u8..QpState::Error as u8)
                .for_each(|from| qp.responder.shift_state(from, QpState::Error as u8));
            qp.failure = Some(failure);
            if qp.srq.is_some() {
                self.flush_receives(qp);
                self.raise(AsyncEvent::LastWqeReached, qp.user_handle);
            }
        }
    }

    pub(super) fn raise_notices(&self, qp: &Qp) {
        let notices = qp.responder.take_notices();
        for (notice, event) in [
            (Notices::ESTABLISHED, AsyncEvent::Established),
            (Notices::ACCESS_ERROR, AsyncEvent::QpAccessError),
            (Notices::REQUEST_ERROR, AsyncEvent::QpRequestError),
            (Notices::FATAL, AsyncEvent::QpFatal),
        ] {
            if notices.contains(notice) {
                self.raise(event, qp.user_handle);
            }
        }
        if let Some(srq) = qp.srq.as_ref().filter(|_| notices.contains(Notices::SRQ_LIMIT)) {
            self.raise_srq_limit(srq.hold.handle);
        }
    }

    /// Completes every request of a QP that is in state ERR, or every send of one in SQE.
    #[cold]
    pub(super) fn flush(&self, qp: &mut Qp) {
        let state = qp.state();
        if state == QpState::Error {
            self.raise_notices(qp);
            self.note_failure(qp, Failure::Fault("it refused a request from its peer".to_owned()));
        }
        let sends = self.flush_sends(qp);
        let receives = if state == QpState::Error { self.flush_receives(qp) } else { 0 };
        let flushed = match (sends, receives) {
            (0, 0) => return,
            (sends, 0) => counted(sends, "send"),
            (0, receives) => counted(receives, "receive"),
            (sends, receives) => format!("{} and {}", counted(sends, "send"), counted(receives, "receive")),
        };
        let cause = match &qp.failure {
            Some(Failure::Asked) => "the program moved it there",
            Some(Failure::Fault(cause)) => cause,
            None => "an earlier send failed",
        };
        let text = || {
            format!("flushed {flushed} with {}: the QP is in state {state}, because {cause}", Status::Flushed)
        };
        match (qp.flushes.thin(text), &qp.failure) {
            (Some(text), Some(Failure::Asked)) => self.services.note(self.about_qp(qp.qpn, &text)),
            (Some(text), _) => self.explain_qp(qp.qpn, &text),
            (None, _) => {}
        }
    }

    fn flush_receives(&self, qp: &Qp) -> u32 {
        let Some(slot) = self.qps.get(qp.handle) else { return 0 };
        slot.receives.synchronize();
        let entered = self.enter(qp.handle);
        let Ok(mut cq) = self.cq(qp.recv_cq.handle) else { return 0 };
        cq.settle(self);
        let (completed, mut count) = (&slot.receives.completed, 0);
        let next = || match &qp.ring {
            Some((ring, _)) => ring.get(completed.load(Relaxed)),
            None => qp.responder.activity.taken.get(completed.load(Relaxed)).ok()?,
        };
        while let Some(posted) = next() {
            let (wr_id, status, opcode) = (posted.wr_id(), Status::Flushed, Opcode::Receive);
            let completion = Completion { wr_id, status, opcode, qpn: qp.qpn, ..Completion::default() };
            cq.add(self, Entry { completion, qp: qp.handle, frees: Frees::Receive });
            count += 1;
        }
        entered.received().store(completed.load(Relaxed), Relaxed);
        cq.publish_room();
        count
    }
}
