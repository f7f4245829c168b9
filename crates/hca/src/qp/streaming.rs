//! A send queue that has a mailbox open: when to open and close it, and completing what comes back.

use std::time::Duration;

use super::pair::{Caller, Qp};
use super::resources::Resources;
use crate::request::Progress;
use crate::timers::Timer;
use crate::transport::Handover;
use crate::transport::handed::Handed;
use crate::verbs::{QpKind, QpState, Status};

/// A program that keeps fewer requests than this outstanding waits for each, and gains nothing from a mailbox.
const FEWEST_UNPOLLED: u32 = 4;
/// How often the device's thread looks at an open mailbox.
pub const CHECK: Duration = Duration::from_micros(500);
const BUSY_PAUSE: Duration = Duration::from_micros(20);

impl Qp {
    /// Starts the requests that a program has just posted, among which one may be signalled.
    #[inline]
    pub fn start_posted(&mut self, env: &Resources, has_signalled: bool) {
        let count = self.sends.requests.len();
        let may_stream = self.handover.is_none()
            && self.sends.requests.back().is_some_and(|last| Handed::can_be(&last.operation, last.length))
            && self.requester.kind != QpKind::Ud
            && self.unpolled_sends(&env.device) >= FEWEST_UNPOLLED;
        let began = may_stream.then(|| env.device.scheduler.now());
        self.advance(env);
        if self.is_awaited && has_signalled {
            self.drain_mailbox(env);
        }
        if let Some(began) = began
            && self.sends.requests.is_empty()
            && self.streams.note_post(count, began, env.device.scheduler.now())
        {
            self.open_mailbox(env);
        }
    }

    #[cold]
    fn open_mailbox(&mut self, env: &Resources) {
        let Ok(mut cq) = env.cqs.lock(self.send_cq.handle) else { return };
        cq.add_stream(self.handle);
        self.is_awaited = cq.is_armed();
        drop(cq);
        let origin = self.requester.on(&env.device, false);
        let open = |destination| Handover::open(&origin, destination, &env.mailboxes).map(Box::new);
        self.handover = self.destinations.current().and_then(open);
        match self.handover {
            Some(_) => {
                env.device.set_timer(Timer::Mailbox(self.handle), Some(env.device.scheduler.now() + CHECK))
            }
            None => self.forget_mailbox(env, false),
        }
    }

    /// Collects what has been done, and hands over what can be. Returns whether the first request may go directly.
    #[inline]
    pub fn use_mailbox(&mut self, env: &Resources) -> bool {
        loop {
            let Some(report) = self.handover.as_deref().map(Handover::report) else { return true };
            if report.done != 0 {
                self.collect(env, report.done);
            }
            if report.is_closed() || self.fault.is_some() || self.state() != QpState::Rts {
                return self.try_to_close(env);
            }
            let Some(handover) = self.handover.as_deref_mut() else { return true };
            if let Some(destination) =
                self.destinations.current().filter(|_| report.is_attended() && self.stall.is_none())
            {
                handover.push(&self.requester.on(&env.device, false), destination, &self.sends.requests);
            }
            let (in_flight, is_blocked) =
                (handover.in_flight(), self.sends.requests.len() > handover.in_flight());
            let has_done_all = report.done != 0 || self.caller == Caller::Poster && !is_blocked;
            if in_flight == 0 && report.is_attended() || in_flight != 0 && has_done_all && !is_blocked {
                return in_flight == 0;
            }
            if handover.is_overdue(report, env.device.scheduler.now()) {
                return self.try_to_close(env);
            }
            // The program may not call again before it waits for the effect of its last request.
            if in_flight == 0 || !(is_blocked && self.caller == Caller::Poster) {
                return in_flight == 0;
            }
            env.device.scheduler.pause(Duration::ZERO);
        }
    }

    /// Closes the mailbox, if there is one. Its requests are then complete, or as if they had never been handed over.
    pub fn close_mailbox(&mut self, env: &Resources) {
        while !self.try_to_close(env) {
            env.device.scheduler.pause(BUSY_PAUSE);
        }
    }

    #[cold]
    fn try_to_close(&mut self, env: &Resources) -> bool {
        let Some(handover) = self.handover.as_deref_mut() else { return true };
        let origin = self.requester.on(&env.device, false);
        let Some(done) = handover.try_close(&origin, &self.sends.requests) else { return false };
        self.collect(env, done);
        let taken_back = self
            .sends
            .requests
            .iter()
            .take_while(|request| matches!(request.progress.get(), Progress::HandedOver(_)));
        taken_back.for_each(|request| request.progress.set(Progress::Fresh));
        let has_paid =
            self.handover.take().is_some_and(|handover| handover.finish(&env.device, &env.mailboxes));
        self.forget_mailbox(env, has_paid);
        true
    }

    fn forget_mailbox(&mut self, env: &Resources, has_paid: bool) {
        self.streams.note_outcome(has_paid);
        env.device.set_timer(Timer::Mailbox(self.handle), None);
        let _ = env.cqs.lock(self.send_cq.handle).map(|mut cq| cq.remove_stream(self.handle));
    }

    #[inline]
    fn collect(&mut self, env: &Resources, done: usize) {
        let Some(handover) = self.handover.as_deref_mut().filter(|_| self.fault.is_none()) else { return };
        let origin = self.requester.on(&env.device, false);
        let (count, outcome) = handover.collect(
            &origin,
            self.destinations.current(),
            (&self.sends.requests, done),
            self.caller != Caller::Other,
        );
        self.fault = outcome.err();
        if count != 0 {
            self.complete(env, count, Status::Success);
        }
    }

    /// The QP's CQ has been armed, so what is in the mailbox must complete now.
    pub fn await_mailbox(&mut self, env: &Resources) {
        self.is_awaited = true;
        self.drain_mailbox(env);
    }

    /// Waits until no request is in flight. A responder that takes too long has its mailbox closed.
    pub fn drain_mailbox(&mut self, env: &Resources) {
        while self.handover.as_deref().is_some_and(|handover| handover.in_flight() != 0) {
            env.device.scheduler.pause(Duration::ZERO);
            self.advance(env);
        }
    }

    /// For the timer, in case the program has not come back. Returns whether the mailbox is still open.
    pub fn check_on_mailbox(&mut self, env: &Resources) -> bool {
        if self.handover.as_deref_mut().is_some_and(Handover::has_gone_quiet) {
            self.try_to_close(env);
        }
        self.advance(env);
        self.handover.is_some()
    }

    /// Leaves the QP as if it had never had a mailbox: all that could be carried out at once has been.
    pub fn finish_streaming(&mut self, env: &Resources) {
        // Answers may be waiting at a flight's uplink.
        if self.handover.is_some() || self.sends.flight.is_some() {
            self.close_mailbox(env);
            self.advance(env);
        }
    }
}
