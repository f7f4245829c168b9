//! A send queue: requests are tried in order, wait when they must, and complete in order.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use softib_fabric::PortId;
use softib_wire::transport::{Qpn, ack_timeout, rnr_delay};

use super::{Failure, Qp};
use crate::cq::{Entry, Frees};
use crate::events::AsyncEvent;
use crate::timers::Timer;
use crate::transport::{self, Attempt, Halt, Loss, Transit};
use crate::words::{Repeats, counted};
use crate::{Address, Completion, Context, Operation, QpKind, QpState, SendFlags, Sge, Status};

const RNR_FOR_EVER: u8 = 7;
/// A request that has waited this long is explained, since the program may seem to hang.
const LONG_WAIT: Duration = Duration::from_millis(250);
/// Retries that can go on for ever come no closer together than this, over all of a device's QPs, so that thousands
/// do not keep its thread busy.
const RETRY_SPACING: Duration = Duration::from_micros(10);
/// How long `ibv_destroy_qp` waits for requests that a busy peer holds up.
const LINGER: Duration = Duration::from_secs(2);

pub(crate) struct Request {
    pub wr_id: u64,
    pub flags: SendFlags,
    pub operation: Operation,
    pub length: u64,
    /// Empty if the data is inline.
    pub sges: SmallVec<[Sge; 2]>,
    /// Inline data is here if it fits, and otherwise in `long_inline`.
    short_inline: [u8; 32],
    long_inline: Vec<u8>,
    pub datagram: Option<Datagram>,
    pub progress: Cell<Progress>,
}

#[derive(Clone, Copy)]
pub(crate) struct Datagram {
    pub address: Address,
    /// The address handle's domain.
    pub pd: u32,
    pub qpn: Qpn,
    pub qkey: u32,
}

/// How far a request has got, so that trying it again repeats no effect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Fresh,
    /// A write's data has landed, and its immediate data has not.
    Written,
    /// It has reached the responder, whose answer was lost.
    Delivered,
    /// It is in the QP's mailbox, with its data at this offset.
    HandedOver(u32),
    /// A multicast datagram has yet to be offered to those in [`SendQueue::unserved`]. It says whether any other has
    /// taken it.
    Offered(bool),
}

impl Request {
    #[inline]
    pub(super) fn new(wr_id: u64, flags: SendFlags, operation: Operation) -> Self {
        Self {
            wr_id,
            flags,
            operation,
            length: 0,
            sges: SmallVec::new(),
            short_inline: [0; 32],
            long_inline: Vec::new(),
            datagram: None,
            progress: Cell::new(Progress::Fresh),
        }
    }

    #[inline]
    pub(super) fn set_sges(&mut self, sges: &[Sge]) {
        self.sges.clear();
        self.length = 0;
        for sge in sges.iter().filter(|sge| sge.length != 0) {
            self.sges.push(*sge);
            self.length += u64::from(sge.length);
        }
    }

    #[inline]
    pub(super) fn reserve_inline(&mut self, length: usize) -> &mut [u8] {
        self.sges.clear();
        self.length = length as u64;
        self.short_inline.get_mut(..length).unwrap_or_else(|| {
            self.long_inline.resize(length, 0);
            &mut self.long_inline
        })
    }

    /// The data of a request that has no gather list.
    #[inline]
    pub fn inline(&self) -> &[u8] {
        self.short_inline.get(..self.length as usize).unwrap_or(&self.long_inline)
    }

    fn describe(&self) -> String {
        format!("{} (wr_id {})", self.operation.name(), self.wr_id)
    }
}

#[derive(Default)]
pub(crate) struct SendQueue {
    pub requests: VecDeque<Request>,
    finished: u32,
    /// Those of the finished that put nothing on the wire.
    pub local_requests: u32,
    pub transit: Cell<Transit>,
    /// The program is in a call that posts to it or polls for it, and so still has its buffers.
    pub is_calling: bool,
    pub is_posting: bool,
    /// The first request was carried out from a mailbox, and its result could not be stored.
    pub fault: Option<Halt>,
    pub unserved: Vec<(PortId, Qpn)>,
    /// Set while the first request is waiting.
    stall: Option<Stall>,
    drops: Repeats,
    long_waits: Repeats,
}

struct Stall {
    since: Instant,
    wait: Wait,
    /// When the wait is over. `None` is for ever.
    until: Option<Instant>,
    retries_left: u8,
    rnr_retries_left: u8,
    /// A packet was lost, and the next request to be posted will show that.
    ends_on_post: bool,
    explained: bool,
}

enum Wait {
    Busy,
    NoReceive(String),
    NoAnswer(String),
}

impl SendQueue {
    #[inline]
    pub fn posted(&self) -> u32 {
        self.finished.wrapping_add(self.requests.len() as u32)
    }

    /// How many messages have gone to the responder.
    pub fn messages(&self) -> u32 {
        self.finished.wrapping_sub(self.local_requests)
    }

    pub fn has_begun(&self) -> bool {
        self.stall.is_some()
    }
}

impl Context {
    /// Carries out as many of a QP's requests as can be now.
    #[inline]
    pub(super) fn advance(&self, qp: &mut Qp) {
        loop {
            if qp.handover.is_some() && !self.use_mailbox(qp) {
                return;
            }
            match qp.state() {
                QpState::Error | QpState::Sqe => return self.flush(qp),
                QpState::Sqd if !qp.sends.has_begun() => return self.report_drained(qp),
                _ if qp.sends.requests.is_empty() => return,
                _ => {}
            }
            let is_held_up = qp.sends.stall.is_some() || qp.sends.fault.is_some();
            let attempt = if is_held_up { self.attempt_due(qp) } else { Ok(Some(Attempt::Counted)) };
            let outcome = match attempt {
                Ok(Some(attempt)) => transport::transmit(self, qp, attempt).map_err(|halt| (halt, attempt)),
                Ok(None) => return,
                Err(halt) => Err((halt, Attempt::Counted)),
            };
            let goes_on = match outcome {
                Ok(count) => self.complete(qp, count, Status::Success),
                Err((halt, attempt)) => self.handle_halt(qp, halt, attempt),
            };
            if !goes_on {
                return;
            }
        }
    }

    /// Decides whether a stalled request is to be tried now, or has run out of retries.
    #[cold]
    fn attempt_due(&self, qp: &mut Qp) -> Result<Option<Attempt>, Halt> {
        qp.sends.fault.take().map_or(Ok(()), Err)?;
        let now = self.scheduler.now();
        self.explain_long_wait(qp, now);
        let Some(stall) = &mut qp.sends.stall else { return Ok(Some(Attempt::Counted)) };
        let is_due = stall.until.is_some_and(|until| until <= now)
            || stall.ends_on_post && qp.sends.requests.len() > 1;
        match &stall.wait {
            Wait::NoAnswer(_) if !is_due => Ok(None),
            Wait::NoAnswer(why) if stall.retries_left == 0 => {
                let tries = counted(qp.attributes.retry_count + 1, "attempt");
                Err(Halt::Failed(Status::RetryExceeded, format!("no answer came in {tries}: {why}")))
            }
            Wait::NoAnswer(_) => {
                stall.retries_left -= 1;
                Ok(Some(Attempt::Counted))
            }
            Wait::NoReceive(_) if !is_due => Ok(Some(Attempt::Early)),
            Wait::NoReceive(_) | Wait::Busy => Ok(Some(Attempt::Counted)),
        }
    }

    /// Returns whether the queue can go on.
    #[cold]
    fn handle_halt(&self, qp: &mut Qp, halt: Halt, attempt: Attempt) -> bool {
        let rnr_retries_left =
            qp.sends.stall.as_ref().map_or(qp.attributes.rnr_retry, |stall| stall.rnr_retries_left);
        let no_receive = |qp: &Qp| format!("no receive was posted on {}", qp.destinations.receiver());
        match halt {
            Halt::Failed(status, why) => self.fail_request(qp, status, &why),
            Halt::Busy | Halt::NoReceive(_) if attempt == Attempt::Early => false,
            Halt::Busy => self.stall(qp, Wait::Busy, |waited| {
                Some((waited / 4).clamp(Duration::from_micros(100), Duration::from_millis(20)))
            }),
            Halt::NoReceive(_) if qp.kind != QpKind::Rc => self.drop_request(qp, no_receive),
            Halt::NoAnswer(why) if qp.kind != QpKind::Rc => self.drop_request(qp, |_| why),
            Halt::NoReceive(_) if rnr_retries_left == 0 => {
                let why = format!("{}, and rnr_retry is {}", no_receive(qp), qp.attributes.rnr_retry);
                self.fail_request(qp, Status::RnrRetryExceeded, &why)
            }
            Halt::NoReceive(timer) => {
                self.stall(qp, Wait::NoReceive(no_receive(qp)), |_| Some(rnr_delay(timer)))
            }
            Halt::NoAnswer(why) => {
                let timeout = ack_timeout(qp.attributes.timeout);
                self.stall(qp, Wait::NoAnswer(why), |_| timeout)
            }
            Halt::Lost(loss) => self.recover(qp, *loss),
        }
    }

    /// Each loss takes one of the retries, whether a NAK or the timer shows it (IBA 9.7.6.1.3).
    fn recover(&self, qp: &mut Qp, Loss { why, is_noticed, has_advanced }: Loss) -> bool {
        let pause = if is_noticed { Some(Duration::ZERO) } else { ack_timeout(qp.attributes.timeout) };
        self.stall(qp, Wait::NoAnswer(why), |_| pause);
        if let Some(stall) = &mut qp.sends.stall {
            stall.ends_on_post = qp.sends.requests.len() == 1;
            if has_advanced {
                stall.retries_left = qp.attributes.retry_count;
            }
        }
        is_noticed
    }

    /// `pause` gives the length of this wait from how long the request has waited already.
    fn stall(&self, qp: &mut Qp, wait: Wait, pause: impl FnOnce(Duration) -> Option<Duration>) -> bool {
        let now = self.scheduler.now();
        let waiting_qps = self.timers.set_early(qp.handle, !matches!(wait, Wait::NoAnswer(_)));
        let stall = qp.sends.stall.get_or_insert(Stall {
            since: now,
            wait: Wait::Busy,
            until: None,
            retries_left: qp.attributes.retry_count,
            rnr_retries_left: qp.attributes.rnr_retry,
            ends_on_post: false,
            explained: false,
        });
        if let Wait::NoReceive(_) = wait {
            // The NAK shows that the way is open.
            stall.retries_left = qp.attributes.retry_count;
            stall.rnr_retries_left -= u8::from(stall.rnr_retries_left != RNR_FOR_EVER);
        }
        let is_endless = matches!(wait, Wait::NoReceive(_)) && stall.rnr_retries_left == RNR_FOR_EVER;
        let least = if is_endless { RETRY_SPACING * waiting_qps as u32 } else { Duration::ZERO };
        (stall.wait, stall.ends_on_post) = (wait, false);
        stall.until = pause(now - stall.since).map(|pause| now + pause.max(least));
        self.set_timer(Timer::Retry(qp.handle), stall.next_look());
        false
    }

    /// An adapter would have sent at once what waits here only for a peer to get a processor. Programs
    /// count on that, and destroy a QP with its last datagrams unsignalled. The device's thread sends them.
    pub(super) fn linger(&self, handle: u32) {
        let is_held_up = |qp: &Qp| matches!(qp.sends.stall, Some(Stall { wait: Wait::Busy, .. }));
        let end = self.scheduler.now() + LINGER;
        while self.qp(handle).is_ok_and(|qp| is_held_up(&qp)) && self.scheduler.now() < end {
            self.scheduler.pause(Duration::from_millis(1));
        }
    }

    fn explain_long_wait(&self, qp: &mut Qp, now: Instant) {
        let sends = &mut qp.sends;
        let Some(stall) =
            sends.stall.as_mut().filter(|stall| !stall.explained && now >= stall.since + LONG_WAIT)
        else {
            return;
        };
        stall.explained = true;
        self.set_timer(Timer::Retry(qp.handle), stall.next_look());
        let why = match &stall.wait {
            Wait::NoReceive(why) | Wait::NoAnswer(why) => why,
            Wait::Busy => "a stopped process is in its way",
        };
        if let Some(text) =
            sends.long_waits.thin(|| format!("{} is still waiting: {why}", sends.requests[0].describe()))
        {
            self.explain_qp(qp.qpn, &text);
        }
    }

    /// An unreliable sender never learns that its message was lost.
    fn drop_request(&self, qp: &mut Qp, why: impl FnOnce(&Qp) -> String) -> bool {
        let mut drops = std::mem::take(&mut qp.sends.drops);
        let text = drops.thin(|| format!("{} was dropped: {}", qp.sends.requests[0].describe(), why(qp)));
        qp.sends.drops = drops;
        if let Some(text) = text {
            self.explain_qp(qp.qpn, &text);
        }
        self.complete(qp, 1, Status::Success)
    }

    fn fail_request(&self, qp: &mut Qp, status: Status, why: &str) -> bool {
        let failed = format!("{} failed with {status}", qp.sends.requests[0].describe());
        self.explain_qp(qp.qpn, &format!("{failed}: {why}"));
        // The state changes first, so that whoever sees the completion sees the state too.
        if qp.kind == QpKind::Rc {
            self.set_state(&self.enter(qp.handle), QpState::Error);
            self.complete(qp, 1, status);
            self.note_failure(qp, Failure::Fault(format!("its {failed}")));
        } else {
            [QpState::Rts, QpState::Sqd]
                .into_iter()
                .for_each(|from| qp.responder.shift_state(from as u8, QpState::Sqe as u8));
            self.complete(qp, 1, status);
        }
        true
    }

    pub(super) fn flush_sends(&self, qp: &mut Qp) -> u32 {
        self.close_mailbox(qp);
        qp.sends.fault = None;
        let count = qp.sends.requests.len();
        self.complete(qp, count, Status::Flushed);
        count as u32
    }

    /// Retires the first `count` requests, and returns that the queue can go on.
    #[inline]
    pub(super) fn complete(&self, qp: &mut Qp, count: usize, status: Status) -> bool {
        if qp.sends.stall.is_some() {
            self.end_wait(qp);
        }
        let mut cq = None;
        for _ in 0..count {
            let Some(request) = qp.sends.requests.front() else { break };
            qp.sends.finished = qp.sends.finished.wrapping_add(1);
            let psn = &mut qp.attributes.sq_psn;
            *psn = psn.after(transport::psn_count(request, qp.attributes.path_mtu));
            if (status != Status::Success || request.flags.contains(SendFlags::SIGNALED))
                && let Ok(cq) = cq.get_or_insert_with(|| self.cq(qp.send_cq.handle))
            {
                let (wr_id, opcode, byte_len) =
                    (request.wr_id, request.operation.opcode(), request.length as u32);
                let completion =
                    Completion { wr_id, status, opcode, byte_len, qpn: qp.qpn, ..Completion::default() };
                cq.add(self, Entry { completion, qp: qp.handle, frees: Frees::Sends(qp.sends.finished) });
            }
            qp.sends.requests.pop_front();
        }
        if let Some(Ok(mut cq)) = cq {
            // A request that fails, or ends at any other time, may find the program freeing its buffers.
            if qp.sends.is_calling && status == Status::Success {
                cq.catch_up(self)
            } else {
                cq.publish_room()
            }
        }
        true
    }

    #[cold]
    pub(super) fn end_wait(&self, qp: &mut Qp) {
        (qp.sends.stall, qp.sends.transit) = Default::default();
        self.timers.set_early(qp.handle, false);
        self.set_timer(Timer::Retry(qp.handle), None);
    }

    /// For the timer of a request that waits. One that is tried too early sets no new timer, so this does.
    pub(crate) fn retry_qp(&self, handle: u32) {
        if let Ok(mut qp) = self.qp(handle) {
            self.service(&mut qp);
            self.set_timer(Timer::Retry(handle), qp.sends.stall.as_ref().and_then(Stall::next_look));
        }
    }

    fn report_drained(&self, qp: &mut Qp) {
        if std::mem::take(&mut qp.attributes.notify_when_drained) {
            self.raise(AsyncEvent::SendQueueDrained, qp.user_handle);
        }
    }
}

impl Stall {
    fn next_look(&self) -> Option<Instant> {
        self.until.into_iter().chain((!self.explained).then(|| self.since + LONG_WAIT)).min()
    }
}
