//! A QP's send side: requests are tried in order, wait when they must, and complete in order.

use std::time::{Duration, Instant};

use softib_fabric::TransportCounter;
use softib_wire::transport::{ack_timeout, rnr_delay};

use super::pair::{Caller, Failure, Qp, set_state};
use super::resources::Resources;
use super::stall::{LONG_WAIT, Stall, Wait};
use crate::cq::{Entry, Frees};
use crate::events::AsyncEvent;
use crate::request::Progress;
use crate::timers::Timer;
use crate::transport::{self, Attempt, Halt, Waiting};
use crate::verbs::{Completion, CompletionFlags, Operation, QpKind, QpState, SendFlags, Status};

const RNR_FOR_EVER: u8 = 7;
/// Retries that can go on for ever come no closer together than this, over all of a device's QPs, so that thousands
/// do not keep its thread busy.
const RETRY_SPACING: Duration = Duration::from_micros(10);

impl Qp {
    /// Carries out as many of the requests as can be now.
    #[inline]
    pub fn advance(&mut self, env: &Resources) {
        loop {
            if self.handover.is_some() && !self.use_mailbox(env) {
                return;
            }
            match self.state() {
                QpState::Error | QpState::Sqe => return self.flush(env),
                QpState::Sqd if !self.has_begun() => return self.report_drained(env),
                _ if self.sends.requests.is_empty() => return,
                _ => {}
            }
            let is_held_up = self.stall.is_some() || self.fault.is_some();
            let attempt = if is_held_up { self.attempt_due(env) } else { Ok(Some(Attempt::Counted)) };
            let outcome = match attempt {
                Ok(Some(attempt)) => self.try_first(env, attempt).map_err(|halt| (halt, attempt)),
                Ok(None) => return,
                Err(halt) => Err((halt, Attempt::Counted)),
            };
            let goes_on = match outcome {
                Ok(count) => self.complete(env, count, Status::Success),
                Err((halt, attempt)) => self.handle_halt(env, halt, attempt),
            };
            if !goes_on {
                return;
            }
        }
    }

    /// Whether some request has begun and not ended.
    #[inline]
    pub fn has_begun(&self) -> bool {
        self.stall.is_some() || self.sends.flight.is_some()
    }

    /// Tries the first request, and those that can go with it. Returns how many succeeded.
    #[inline]
    pub fn try_first(&mut self, env: &Resources, attempt: Attempt) -> Result<usize, Halt> {
        let mut origin = self.requester.on(&env.device, self.stall.is_some());
        origin.is_unattended = self.caller != Caller::Poster;
        origin.is_early = attempt == Attempt::Early;
        origin.is_draining = self.sends.flight.is_some() && self.state() == QpState::Sqd;
        let first = &self.sends.requests[0];
        let local = match &first.operation {
            Operation::Bind(binding) => env.keys.bind_window(binding, origin.pd, origin.qpn),
            Operation::Invalidate(rkey) => env.keys.invalidate_window(*rkey, origin.pd),
            _ if first.progress.get() == Progress::Done => return Ok(1),
            _ => {
                let outcome = transport::transmit(&origin, &mut self.destinations, &mut self.sends, attempt);
                if let Some(finding) = origin.finding.take()
                    && !matches!(outcome, Err(Halt::Busy | Halt::NoReceive(_)))
                {
                    self.report(env, &self.sends.requests[0], &finding);
                }
                return outcome;
            }
        };
        self.sends.local_requests = self.sends.local_requests.wrapping_add(1);
        local.map(|()| 1).map_err(|why| Halt::Failed(Status::WindowBind, why))
    }

    /// Decides whether a stalled request is to be tried now, or has run out of retries.
    #[cold]
    fn attempt_due(&mut self, env: &Resources) -> Result<Option<Attempt>, Halt> {
        self.fault.take().map_or(Ok(()), Err)?;
        let now = env.device.scheduler.now();
        self.explain_long_wait(env, now);
        let Some(stall) = &self.stall else { return Ok(Some(Attempt::Counted)) };
        let is_due = stall.until.is_some_and(|until| until <= now);
        match &stall.wait {
            Wait::NoReceive(_) if !is_due => Ok(Some(Attempt::Early)),
            // A flight keeps its own timers.
            Wait::NoAnswer(why) if self.sends.flight.is_none() => {
                self.count(&env.device, TransportCounter::LocalAckTimeout, is_due.into());
                if is_due && stall.retries_left == 0 {
                    return Err(Halt::out_of_retries(&self.requester.attributes, why));
                }
                self.stall.iter_mut().for_each(|stall| stall.retries_left -= u8::from(is_due));
                Ok(is_due.then_some(Attempt::Counted))
            }
            _ => Ok(Some(Attempt::Counted)),
        }
    }

    /// Returns whether the queue can go on.
    #[cold]
    fn handle_halt(&mut self, env: &Resources, halt: Halt, attempt: Attempt) -> bool {
        let rnr_retries_left =
            self.stall.as_ref().map_or(self.requester.attributes.rnr_retry, |stall| stall.rnr_retries_left);
        let no_receive = |qp: &Qp| format!("no receive was posted on {}", qp.destinations.receiver());
        if matches!(halt, Halt::NoReceive(_)) && attempt == Attempt::Counted {
            let target = self.destinations.current().and_then(|destination| destination.cache.target());
            target.inspect(|target| {
                env.device.view.count_transport(target.port_id, TransportCounter::OutOfBuffer, 1)
            });
            self.count(&env.device, TransportCounter::RnrNak, (self.requester.kind == QpKind::Rc).into());
        }
        match halt {
            Halt::Failed(status, why) => self.fail_request(env, status, &why),
            Halt::Unchanged => false,
            Halt::Busy | Halt::NoReceive(_) if attempt == Attempt::Early => false,
            Halt::Busy => self.stall(env, Wait::Busy, |waited| {
                Some((waited / 4).clamp(Duration::from_micros(100), Duration::from_millis(20)))
            }),
            Halt::NoReceive(_) if self.requester.kind != QpKind::Rc => self.drop_request(env, no_receive),
            Halt::NoAnswer(why) if self.requester.kind != QpKind::Rc => self.drop_request(env, |_| why),
            Halt::NoReceive(_) if rnr_retries_left == 0 => {
                let halt =
                    Halt::out_of_rnr_retries(&self.requester.attributes, &self.destinations.receiver());
                self.handle_halt(env, halt, attempt)
            }
            Halt::NoReceive(timer) => {
                self.stall(env, Wait::NoReceive(no_receive(self)), |_| Some(rnr_delay(timer)))
            }
            Halt::NoAnswer(why) => {
                let timeout = ack_timeout(self.requester.attributes.timeout);
                self.stall(env, Wait::NoAnswer(why), |_| timeout)
            }
            Halt::InFlight(waiting) => {
                let Waiting { until, why_unanswered, is_moving, is_foreign } = *waiting;
                let now = env.device.scheduler.now();
                self.stall.iter_mut().filter(|_| is_moving).for_each(|stall| stall.since = now);
                let wait = why_unanswered.map_or_else(|| Wait::NoReceive(no_receive(self)), Wait::NoAnswer);
                self.stall(env, wait, |_| until.map(|until| until.saturating_duration_since(now)));
                if is_foreign {
                    env.device.timers.set_early(self.handle, true);
                }
                false
            }
        }
    }

    /// `pause` gives the length of this wait from how long the request has waited already.
    fn stall(
        &mut self,
        env: &Resources,
        wait: Wait,
        pause: impl FnOnce(Duration) -> Option<Duration>,
    ) -> bool {
        let now = env.device.scheduler.now();
        let waiting_qps = env.device.timers.set_early(self.handle, !matches!(wait, Wait::NoAnswer(_)));
        let stall = self.stall.get_or_insert(Stall {
            since: now,
            wait: Wait::Busy,
            until: None,
            retries_left: self.requester.attributes.retry_count,
            rnr_retries_left: self.requester.attributes.rnr_retry,
            explained: false,
        });
        if let Wait::NoReceive(_) = wait {
            // The NAK shows that the way is open.
            stall.retries_left = self.requester.attributes.retry_count;
            let is_spent = stall.rnr_retries_left != RNR_FOR_EVER && self.sends.flight.is_none();
            stall.rnr_retries_left -= u8::from(is_spent);
        }
        let is_endless = matches!(wait, Wait::NoReceive(_)) && stall.rnr_retries_left == RNR_FOR_EVER;
        let least = if is_endless { RETRY_SPACING * waiting_qps as u32 } else { Duration::ZERO };
        stall.wait = wait;
        stall.until = pause(now - stall.since).map(|pause| now + pause.max(least));
        env.device.set_timer(Timer::Retry(self.handle), stall.next_look());
        false
    }

    fn explain_long_wait(&mut self, env: &Resources, now: Instant) {
        let Some(stall) =
            self.stall.as_mut().filter(|stall| !stall.explained && now >= stall.since + LONG_WAIT)
        else {
            return;
        };
        stall.explained = true;
        env.device.set_timer(Timer::Retry(self.handle), stall.next_look());
        let why = match &stall.wait {
            Wait::NoReceive(why) | Wait::NoAnswer(why) => why,
            Wait::Busy => "a stopped process is in its way",
        };
        if let Some(text) = self
            .logged
            .long_waits
            .thin(|| format!("{} is still waiting: {why}", self.sends.requests[0].describe()))
        {
            self.explain(&env.device, &text);
        }
    }

    /// An unreliable sender never learns that its message was lost.
    fn drop_request(&mut self, env: &Resources, why: impl FnOnce(&Qp) -> String) -> bool {
        // A guest's kernel sends to IP groups that nobody has joined, as IPv6 requires.
        let route = self.sends.requests[0].datagram.and_then(|datagram| datagram.address.global);
        if env.device.is_guest && route.is_some_and(|route| route.dgid.is_ipoib_group()) {
            return self.complete(env, 1, Status::Success);
        }
        let mut drops = std::mem::take(&mut self.logged.drops);
        let text = drops.thin(|| format!("{} was dropped: {}", self.sends.requests[0].describe(), why(self)));
        self.logged.drops = drops;
        if let Some(text) = text {
            self.explain(&env.device, &text);
        }
        self.complete(env, 1, Status::Success)
    }

    fn fail_request(&mut self, env: &Resources, status: Status, why: &str) -> bool {
        let failed = format!("{} failed with {status}", self.sends.requests[0].describe());
        self.explain(&env.device, &format!("{failed}: {why}"));
        self.count(&env.device, TransportCounter::RequesterCompletionError, 1);
        match status {
            Status::RemoteAccess => self.count(&env.device, TransportCounter::RequesterRemoteAccess, 1),
            Status::RemoteInvalidRequest => {
                self.count(&env.device, TransportCounter::RequesterInvalidRequest, 1)
            }
            _ => {}
        }
        // The state changes first, so that whoever sees the completion sees the state too.
        if self.requester.kind == QpKind::Rc {
            set_state(&env.device, &self.enter(&env.device), QpState::Error);
            self.complete(env, 1, status);
            self.note_failure(env, Failure::Fault(format!("its {failed}")));
        } else {
            [QpState::Rts, QpState::Sqd]
                .into_iter()
                .for_each(|from| self.responder.shift_state(from as u8, QpState::Sqe as u8));
            self.complete(env, 1, status);
        }
        true
    }

    pub fn flush_sends(&mut self, env: &Resources) -> u32 {
        self.close_mailbox(env);
        (self.fault, self.sends.flight) = (None, None);
        self.give_up_held();
        let count = self.sends.requests.len();
        for counter in [TransportCounter::RequesterCompletionError, TransportCounter::RequesterFlush] {
            self.count(&env.device, counter, count as u32);
        }
        self.complete(env, count, Status::Flushed);
        count as u32
    }

    /// Retires the first `count` requests, and returns that the queue can go on.
    #[inline]
    pub fn complete(&mut self, env: &Resources, count: usize, status: Status) -> bool {
        if self.stall.is_some() {
            self.end_wait(env);
        }
        let mut cq = None;
        for _ in 0..count {
            let Some(request) = self.sends.requests.front() else { break };
            self.sends.finished = self.sends.finished.wrapping_add(1);
            let psn = &mut self.requester.attributes.sq_psn;
            *psn = psn.after(transport::psn_count(request, self.requester.attributes.path_mtu));
            if (status != Status::Success || request.flags.contains(SendFlags::SIGNALED))
                && let Ok(cq) = cq.get_or_insert_with(|| env.cqs.lock(self.send_cq.handle))
            {
                let (wr_id, opcode, byte_len) =
                    (request.wr_id, request.operation.opcode(), request.length as u32);
                // mlx5 flags immediate data on the sender's completion too.
                let is_flagged = matches!(
                    request.operation,
                    Operation::SendWithImmediate(_) | Operation::WriteWithImmediate(..)
                ) && status == Status::Success
                    && env.device.model.is_mlx5();
                let completion = Completion {
                    wr_id,
                    status,
                    opcode,
                    flags: if is_flagged {
                        CompletionFlags::WITH_IMMEDIATE
                    } else {
                        CompletionFlags::empty()
                    },
                    byte_len,
                    qpn: self.requester.qpn,
                    ..Completion::default()
                };
                cq.add(
                    &env.device,
                    Entry { completion, qp: self.handle, frees: Frees::Sends(self.sends.finished) },
                );
            }
            self.sends.requests.pop_front();
        }
        if let Some(Ok(mut cq)) = cq {
            self.is_awaited &= cq.is_armed();
            // A request that fails, or ends at any other time, may find the program freeing its buffers.
            if self.caller != Caller::Other && status == Status::Success {
                cq.catch_up(&env.device)
            } else {
                cq.publish_room()
            }
        }
        true
    }

    #[cold]
    pub fn end_wait(&mut self, env: &Resources) {
        (self.stall, self.sends.has_departed) = (None, false);
        env.device.timers.set_early(self.handle, false);
        env.device.set_timer(Timer::Retry(self.handle), None);
    }

    /// For the timer of a request that waits. One that is tried too early sets no new timer, so this does.
    pub fn retry(&mut self, env: &Resources) {
        self.service(env);
        env.device.set_timer(Timer::Retry(self.handle), self.stall.as_ref().and_then(Stall::next_look));
    }

    /// Whether the first request waits only for a peer to get a processor.
    pub fn is_held_up(&self) -> bool {
        matches!(self.stall, Some(Stall { wait: Wait::Busy, .. }))
    }

    fn report_drained(&mut self, env: &Resources) {
        if std::mem::take(&mut self.requester.attributes.notify_when_drained) {
            env.device.raise(AsyncEvent::SendQueueDrained, self.user_handle);
        }
    }
}
