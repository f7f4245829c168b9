//! The device of a virtual machine's adapter, which copies work from the guest's queues to these and back.
//!
//! It differs from a program's in four ways. The guest chooses its QP numbers and its keys. One CQ takes every
//! completion. Senders must ask before they believe that it has no receive. And it has no thread of its own.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use softib_shm::looks::Ticket;
use softib_sys::program::ProgramMemory;

use crate::background::Background;
use crate::context::Context;
use crate::events::AsyncEvent;
use crate::limits::MAX_CQE;
use crate::peer::ProcessFiles;
use crate::scheduler::System;
use crate::services::{Opening, Services};
use crate::verbs::{Completion, CqHandle, QpHandle};

/// How often requests that wait for a receive are tried before their timer, as a program's polls would try them.
const EARLY_RETRY: Duration = Duration::from_millis(1);

pub struct GuestContext {
    pub context: Arc<Context>,
    /// The CQ for all its QPs.
    pub cq: CqHandle,
    background: Background,
    events: OwnedFd,
    next_early_retry: Instant,
}

impl GuestContext {
    /// As [`Context::open`]. The daemon must have made this client its node's guest.
    pub fn open<S: Services + 'static>(
        services: S,
        register: impl FnOnce(&mut S, &ProcessFiles) -> io::Result<Opening>,
    ) -> io::Result<Self> {
        let (context, events, background) =
            Context::open_without_thread(ProgramMemory::BUFFERS, (services, System), register)?;
        rustix::fs::fcntl_setfl(&events, OFlags::NONBLOCK)?;
        let (cq, _) = context.cqs.create(MAX_CQE, 0, None, 0).map_err(|error| error.errno())?;
        Ok(Self { context, cq, background, events, next_early_retry: Instant::now() })
    }

    /// Readable when [`Self::turn`] has work.
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.context.device.own.doorbell.as_fd()
    }

    /// Readable when [`Self::take_events`] has some.
    pub fn events(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    /// As [`Background::turn`]. Also gives the QPs on which a sender waits for a [look](Self::begin_look).
    pub fn turn(&mut self, has_rung: bool) -> Vec<QpHandle> {
        self.background.turn(has_rung);
        let (device, now) = (&self.context.device, Instant::now());
        if now >= self.next_early_retry {
            self.next_early_retry = now + EARLY_RETRY;
            device.timers.take_early().into_iter().for_each(|qp| _ = self.context.qps.nudge(qp));
        }
        self.background.take_unsupplied()
    }

    /// When the next turn is due. Ask after all else, since a post may set a timer.
    pub fn next_turn(&self) -> Option<Instant> {
        let timers = &self.context.device.timers;
        timers.next().into_iter().chain(timers.has_early().then_some(self.next_early_retry)).min()
    }

    /// Call it, post the receives that the guest has for the QP, and then end the look.
    pub fn begin_look(&self, qp: QpHandle) -> Option<(QpHandle, Ticket)> {
        Some((qp, self.context.device.queues.responder(qp)?.activity.looks.last_asked()))
    }

    pub fn end_look(&self, (qp, ticket): (QpHandle, Ticket)) {
        self.context.device.queues.responder(qp).inspect(|responder| responder.activity.looks.answer(ticket));
    }

    /// Appends every completion. The next that a sender makes rings the doorbell.
    pub fn take_completions(&self, completions: &mut Vec<Completion>) {
        let device = &*self.context.device;
        let Some(mut cq) = self.context.cqs.find(self.cq) else { return };
        loop {
            cq.settle(device);
            cq.take(device, usize::MAX, |completion| completions.push(*completion));
            if cq.is_armed() {
                return;
            }
            cq.arm(device, false);
        }
    }

    /// Each event, with its object's `user_handle` or its port's number.
    pub fn take_events(&self) -> Vec<(AsyncEvent, u64)> {
        let mut buffer = [0; 4096];
        let length = rustix::io::read(&self.events, &mut buffer).unwrap_or(0);
        buffer[..length].as_chunks().0.iter().filter_map(AsyncEvent::parse).collect()
    }
}

impl Drop for GuestContext {
    fn drop(&mut self) {
        self.context.close();
    }
}
