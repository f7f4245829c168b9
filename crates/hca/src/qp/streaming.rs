//! A send queue that has a mailbox open: when to open and close it, and completing what comes back.

use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use super::{Progress, Qp};
use crate::table::Live;
use crate::timers::Timer;
use crate::transport::handed::Handed;
use crate::transport::{Handover, Origin};
use crate::{Context, QpKind, QpState, Status};

/// A program that keeps fewer requests than this outstanding waits for each, and gains nothing from a mailbox.
const FEWEST_UNPOLLED: u32 = 4;
/// How often the device's thread looks at an open mailbox.
const CHECK: Duration = Duration::from_micros(500);
const BUSY_PAUSE: Duration = Duration::from_micros(20);

impl Context {
    /// Starts the requests that a program has just posted.
    #[inline]
    pub(super) fn start_posted(&self, qp: &mut Qp) {
        let count = qp.sends.requests.len();
        let unpolled = || {
            qp.sends
                .posted()
                .wrapping_sub(self.qps.get(qp.handle).map_or(0, |slot| slot.sends_polled.load(Acquire)))
        };
        let may_stream = qp.handover.is_none()
            && qp.sends.requests.back().is_some_and(|last| Handed::can_be(&last.operation, last.length))
            && qp.kind == QpKind::Rc
            && unpolled() >= FEWEST_UNPOLLED;
        let began = may_stream.then(|| self.scheduler.now());
        self.advance(qp);
        if let Some(began) = began
            && qp.sends.requests.is_empty()
            && qp.streams.note_post(count, began, self.scheduler.now())
        {
            self.open_mailbox(qp);
        }
    }

    #[cold]
    fn open_mailbox(&self, qp: &mut Qp) {
        // Nobody would be there to raise the event of an armed CQ.
        if self.cq(qp.send_cq.handle).is_ok_and(|mut cq| cq.add_stream(qp.handle)) {
            let origin = Origin::of(self, (qp.qpn, qp.kind, qp.pd.handle), &qp.attributes);
            qp.handover = qp
                .destinations
                .current()
                .and_then(|destination| Handover::open(&origin, destination))
                .map(Box::new);
            match qp.handover {
                Some(_) => self.set_timer(Timer::Mailbox(qp.handle), Some(self.scheduler.now() + CHECK)),
                None => self.forget_mailbox(qp, false),
            }
        }
    }

    /// Collects what has been done, and hands over what can be. Returns whether the first request may go directly.
    #[inline]
    pub(super) fn use_mailbox(&self, qp: &mut Qp) -> bool {
        loop {
            let Some(report) = qp.handover.as_deref().map(Handover::report) else { return true };
            if report.done != 0 {
                self.collect(qp, report.done);
            }
            if report.is_closed() || qp.sends.fault.is_some() || qp.state() != QpState::Rts {
                return self.try_to_close(qp);
            }
            let Some(handover) = qp.handover.as_deref_mut() else { return true };
            if let Some(destination) =
                qp.destinations.current().filter(|_| report.is_attended() && !qp.sends.has_begun())
            {
                handover.push(
                    &Origin::of(self, (qp.qpn, qp.kind, qp.pd.handle), &qp.attributes),
                    destination,
                    &qp.sends.requests,
                );
            }
            let (in_flight, is_blocked) =
                (handover.in_flight(), qp.sends.requests.len() > handover.in_flight());
            let has_done_all = report.done != 0 || qp.sends.is_posting && !is_blocked;
            if in_flight == 0 && report.is_attended() || in_flight != 0 && has_done_all && !is_blocked {
                return in_flight == 0;
            }
            if handover.is_overdue(report, self.scheduler.now()) {
                return self.try_to_close(qp);
            }
            // The program may not call again before it waits for the effect of its last request.
            if in_flight == 0 || !(is_blocked && qp.sends.is_posting) {
                return in_flight == 0;
            }
            self.scheduler.pause(Duration::ZERO);
        }
    }

    /// Closes the mailbox, if there is one. Its requests are then complete, or as if they had never been handed over.
    pub(super) fn close_mailbox(&self, qp: &mut Qp) {
        while !self.try_to_close(qp) {
            self.scheduler.pause(BUSY_PAUSE);
        }
    }

    #[cold]
    fn try_to_close(&self, qp: &mut Qp) -> bool {
        let Some(handover) = qp.handover.as_deref_mut() else { return true };
        let origin = Origin::of(self, (qp.qpn, qp.kind, qp.pd.handle), &qp.attributes);
        let Some(done) = handover.try_close(&origin, &qp.sends.requests) else { return false };
        self.collect(qp, done);
        let taken_back = qp
            .sends
            .requests
            .iter()
            .take_while(|request| matches!(request.progress.get(), Progress::HandedOver(_)));
        taken_back.for_each(|request| request.progress.set(Progress::Fresh));
        let has_paid = qp.handover.take().is_some_and(|handover| handover.finish(self));
        self.forget_mailbox(qp, has_paid);
        true
    }

    fn forget_mailbox(&self, qp: &mut Qp, has_paid: bool) {
        qp.streams.note_outcome(has_paid);
        self.set_timer(Timer::Mailbox(qp.handle), None);
        let _ = self.cq(qp.send_cq.handle).map(|mut cq| cq.remove_stream(qp.handle));
    }

    #[inline]
    fn collect(&self, qp: &mut Qp, done: usize) {
        let Some(handover) = qp.handover.as_deref_mut().filter(|_| qp.sends.fault.is_none()) else { return };
        let origin = Origin::of(self, (qp.qpn, qp.kind, qp.pd.handle), &qp.attributes);
        let (count, outcome) = handover.collect(
            &origin,
            qp.destinations.current(),
            (&qp.sends.requests, done),
            qp.sends.is_calling,
        );
        qp.sends.fault = outcome.err();
        if count != 0 {
            self.complete(qp, count, Status::Success);
        }
    }

    /// For a poll of its CQ. A thread that is posting to it does the same.
    #[inline]
    pub(crate) fn poll_mailbox(&self, handle: u32) {
        if let Some(mut qp) = self.qps.get(handle).and_then(|slot| Live::new(slot.qp.try_lock()?)) {
            qp.sends.is_calling = true;
            self.advance(&mut qp);
            qp.sends.is_calling = false;
        }
    }

    /// For the timer, in case the program has not come back.
    pub(crate) fn check_on_mailbox(&self, handle: u32) {
        let qp = self.qps.get(handle).and_then(|slot| slot.qp.try_lock());
        let is_open = qp.is_none_or(|mut qp| {
            qp.as_mut().is_some_and(|qp| {
                if qp.handover.as_deref_mut().is_some_and(Handover::has_gone_quiet) {
                    self.try_to_close(qp);
                }
                self.advance(qp);
                qp.handover.is_some()
            })
        });
        if is_open {
            self.set_timer(Timer::Mailbox(handle), Some(self.scheduler.now() + CHECK));
        }
    }

    /// Leaves a QP as if it had never had a mailbox: all that could be carried out at once has been.
    pub(crate) fn finish_streaming(&self, handle: u32) {
        if let Ok(mut qp) = self.qp(handle)
            && qp.handover.is_some()
        {
            self.close_mailbox(&mut qp);
            self.advance(&mut qp);
        }
    }
}
