//! What follows when a QP fails: events, and flushing the requests that it still holds.

use std::sync::atomic::Ordering::Relaxed;

use super::Qp;
use crate::cq::{Entry, Frees};
use crate::events::AsyncEvent;
use crate::shared::responder::Notices;
use crate::table::Live;
use crate::words::counted;
use crate::{Completion, Context, Opcode, QpState, Status};

pub(super) enum Failure {
    /// The program moved the QP to ERR, as many do to take it down.
    Asked,
    Fault(String),
}

impl Context {
    /// Does whatever a QP is due: events that senders left for it, retries and flushes.
    pub(crate) fn service_qp(&self, handle: u32) {
        if let Some(mut qp) = self.qps.find(handle, |slot| &slot.qp) {
            self.service(&mut qp);
        }
    }

    /// Retries or flushes a QP's requests, and returns whether it could: a thread may be posting.
    pub(crate) fn nudge_qp(&self, handle: u32) -> bool {
        let qp = self.qps.get(handle).and_then(|slot| Live::new(slot.qp.try_lock()?));
        qp.map(|mut qp| self.advance(&mut qp)).is_some()
    }

    /// Lets go of dead peers, and takes up whatever one of them did without announcing it.
    pub(crate) fn mourn(&self, handle: u32) {
        if let Some(mut qp) = self.qps.find(handle, |slot| &slot.qp) {
            qp.links.forget_departed(self);
            self.service(&mut qp);
        }
    }

    /// Puts the chosen QPs in error, for a cause that is not one of their requests.
    pub(crate) fn fail_qps(&self, cause: &str, chosen: impl Fn(&Qp) -> bool) {
        for (handle, slot) in self.qps.slots() {
            if let Some(mut qp) = Live::new(slot.qp.lock()).filter(|qp| chosen(qp))
                && !matches!(self.responder(handle).state(), QpState::Reset | QpState::Error)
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
        self.enter(qp.handle).set_state(QpState::Error);
        self.note_failure(qp, Failure::Fault(cause.to_owned()));
        self.flush(qp);
    }

    /// Records that a QP has entered state ERR, for the explanations of its flushes.
    pub(super) fn note_failure(&self, qp: &mut Qp, failure: Failure) {
        if qp.failure.is_none() {
            qp.failure = Some(failure);
            if qp.srq.is_some() {
                self.flush_receives(qp);
                self.raise(AsyncEvent::LastWqeReached, qp.user_handle);
            }
        }
    }

    pub(super) fn raise_notices(&self, qp: &Qp) {
        let notices = self.responder(qp.handle).take_notices();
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
        let state = self.responder(qp.handle).state();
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
        if let Some(slot) = self.qps.get(qp.handle) {
            slot.receives.synchronize();
        }
        let _entered = self.enter(qp.handle);
        let Ok(mut cq) = self.cq(qp.recv_cq.handle) else { return 0 };
        cq.settle(self);
        let received = &self.responder(qp.handle).activity.received;
        let mut count = 0;
        while let Some(posted) = qp.ring.get(received.load(Relaxed)) {
            let (wr_id, status, opcode) = (posted.wr_id(), Status::Flushed, Opcode::Receive);
            let completion = Completion { wr_id, status, opcode, qpn: qp.qpn, ..Completion::default() };
            cq.add(self, Entry { completion, qp: qp.handle, frees: Frees::Receive });
            received.fetch_add(1, Relaxed);
            count += 1;
        }
        cq.publish_room();
        count
    }
}
