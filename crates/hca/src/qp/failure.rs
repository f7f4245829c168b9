//! What follows when a QP fails: events, and flushing the requests that it still holds.

use std::sync::atomic::Ordering::Relaxed;

use softib_fabric::TransportCounter;
use softib_shm::responder::Notices;
use softib_shm::seal::Obstacle;

use super::pair::{Failure, Qp, set_state};
use super::resources::Resources;
use crate::cq::{Entry, Frees};
use crate::events::AsyncEvent;
use crate::verbs::{Completion, Opcode, QpState, Status};
use crate::words::{STRAY_STORE, counted};

impl Qp {
    /// For when a sender has asked for it, or died: raises the events that senders have left, lets go of dead peers,
    /// and looks for damage.
    pub fn review(&mut self, env: &Resources) {
        self.destinations.forget_departed(&env.device);
        if self.failure.is_none() && self.state() != QpState::Reset && self.is_damaged(env) {
            self.explain(&env.device, &format!("the QP has failed: {STRAY_STORE}"));
            env.device.raise(AsyncEvent::QpFatal, self.user_handle);
            self.fail(env, "its shared memory was damaged");
        }
        self.service(env);
    }

    fn is_damaged(&self, env: &Resources) -> bool {
        let audit = || match self.responder.try_enter(&env.device.member, &env.device.own.segment) {
            Ok(_entered) => {
                self.responder.audit().and(self.srq.as_ref().map_or(Ok(()), |srq| srq.queue.audit())).is_err()
            }
            Err(obstacle) => obstacle == Obstacle::Damaged,
        };
        // The kernel may be half way through copying the sequence from a mailbox.
        audit() && {
            let _alone = env.device.exclude_memory_users();
            audit()
        }
    }

    /// Puts the QP in error, for a cause that is not one of its requests.
    pub fn fail_if_working(&mut self, env: &Resources, cause: &str) {
        if !matches!(self.state(), QpState::Reset | QpState::Error) {
            if !env.device.has_failed() {
                env.device.raise(AsyncEvent::QpFatal, self.user_handle);
            }
            self.fail(env, cause);
        }
    }

    pub fn service(&mut self, env: &Resources) {
        self.raise_notices(env);
        self.advance(env);
    }

    pub fn fail(&mut self, env: &Resources, cause: &str) {
        set_state(&env.device, &self.enter(&env.device), QpState::Error);
        self.note_failure(env, Failure::Fault(cause.to_owned()));
        self.flush(env);
    }

    /// Records that a QP has entered state ERR, for the explanations of its flushes.
    pub fn note_failure(&mut self, env: &Resources, failure: Failure) {
        if self.failure.is_none() {
            // A sender's word for it is in memory that a stray store could change again.
            (QpState::Init as u8..QpState::Error as u8)
                .for_each(|from| self.responder.shift_state(from, QpState::Error as u8));
            self.failure = Some(failure);
            if self.srq.is_some() {
                self.flush_receives(env);
                env.device.raise(AsyncEvent::LastWqeReached, self.user_handle);
            }
        }
    }

    pub fn raise_notices(&self, env: &Resources) {
        let notices = self.responder.take_notices();
        for (notice, event) in [
            (Notices::ESTABLISHED, AsyncEvent::Established),
            (Notices::ACCESS_ERROR, AsyncEvent::QpAccessError),
            (Notices::REQUEST_ERROR, AsyncEvent::QpRequestError),
            (Notices::FATAL, AsyncEvent::QpFatal),
        ] {
            if notices.contains(notice) {
                env.device.raise(event, self.user_handle);
            }
        }
        if let Some(srq) = self.srq.as_ref().filter(|_| notices.contains(Notices::SRQ_LIMIT)) {
            env.srqs.raise_limit(srq.hold.handle);
        }
    }

    /// Completes every request of a QP that is in state ERR, or every send of one in SQE.
    #[cold]
    pub fn flush(&mut self, env: &Resources) {
        let state = self.state();
        if state == QpState::Error {
            self.raise_notices(env);
            self.note_failure(env, Failure::Fault("it refused a request from its peer".to_owned()));
        }
        let sends = self.flush_sends(env);
        let receives = if state == QpState::Error { self.flush_receives(env) } else { 0 };
        let flushed = match (sends, receives) {
            (0, 0) => return,
            (sends, 0) => counted(sends, "send"),
            (0, receives) => counted(receives, "receive"),
            (sends, receives) => format!("{} and {}", counted(sends, "send"), counted(receives, "receive")),
        };
        let cause = match &self.failure {
            Some(Failure::Asked) => "the program moved it there",
            Some(Failure::Fault(cause)) => cause,
            None => "an earlier send failed",
        };
        let text = || {
            format!("flushed {flushed} with {}: the QP is in state {state}, because {cause}", Status::Flushed)
        };
        match (self.logged.flushes.thin(text), &self.failure) {
            (Some(text), Some(Failure::Asked)) => env.device.note_qp(self.requester.qpn, &text),
            (Some(text), _) => self.explain(&env.device, &text),
            (None, _) => {}
        }
    }

    fn flush_receives(&self, env: &Resources) -> u32 {
        let slot = self.queues(&env.device);
        slot.receives.synchronize();
        let entered = self.enter(&env.device);
        let Ok(mut cq) = env.cqs.lock(self.recv_cq.handle) else { return 0 };
        cq.settle(&env.device);
        let (completed, mut count) = (&slot.receives.completed, 0);
        let next = || match &self.ring {
            Some((ring, _)) => ring.get(completed.load(Relaxed)),
            None => self.responder.activity.taken.get(completed.load(Relaxed)).ok()?,
        };
        while let Some(posted) = next() {
            let (wr_id, status, opcode) = (posted.wr_id(), Status::Flushed, Opcode::Receive);
            let completion =
                Completion { wr_id, status, opcode, qpn: self.requester.qpn, ..Completion::default() };
            cq.add(&env.device, Entry { completion, qp: self.handle, frees: Frees::Receive });
            count += 1;
        }
        entered.received().store(completed.load(Relaxed), Relaxed);
        cq.publish_room();
        for counter in [TransportCounter::ResponderCompletionError, TransportCounter::ResponderFlush] {
            self.count(&env.device, counter, count);
        }
        count
    }
}
