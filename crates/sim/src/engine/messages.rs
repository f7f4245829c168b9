//! Starts each message once those that it waits for have got far enough.

use super::list::{Linked, NONE};
use super::wheel::Kind;
use super::{Engine, NEVER};
use crate::traffic::{Message, Milestone};
use crate::{Model, Time, Workload};

pub(super) struct MessageState {
    pub started: Time,
    pub arrived: Time,
    pub bytes_left: u64,
    /// How many milestones of other messages this one still needs. A turnstile counts here the waiters it has released.
    count: u32,
    next: u32,
}

impl MessageState {
    pub fn new(message: &Message) -> Self {
        let count = if message.is_turnstile { 0 } else { message.needs };
        Self { started: NEVER, arrived: NEVER, bytes_left: message.bytes, count, next: NONE }
    }
}

impl Linked for MessageState {
    fn next(&mut self) -> &mut u32 {
        &mut self.next
    }
}

/// When a message starts, if all that it waits for has happened by `now`.
fn due(message: &Message, model: &Model, now: Time) -> Time {
    message.start.max(now + (message.delay as f64 * model.compute_scale).round() as Time)
}

pub(super) fn timetable(workload: &Workload, model: &Model) -> Vec<u32> {
    let mut free: Vec<_> = (0..workload.messages.len() as u32)
        .rev()
        .filter(|&id| workload.messages[id as usize].needs == 0)
        .collect();
    free.sort_by_cached_key(|&id| std::cmp::Reverse(due(&workload.messages[id as usize], model, 0)));
    free
}

impl<const IS_PLAIN: bool> Engine<'_, IS_PLAIN> {
    pub(super) fn announce_next_due(&mut self) {
        if let Some(&id) = self.timetable.last() {
            self.schedule(due(&self.workload.messages[id as usize], self.network.model, 0), Kind::Due, id);
        }
    }

    pub(super) fn start_due(&mut self, now: Time) {
        self.timetable.pop().into_iter().for_each(|id| self.start(id, now));
        self.announce_next_due();
    }

    pub(super) fn start(&mut self, id: u32, now: Time) {
        self.messages[id as usize].started = now;
        self.release(id, Milestone::Started, now);
        let (message, mut done) = (&self.workload.messages[id as usize], now);
        if let Some(qp) = self.workload.qps.get(message.qp as usize) {
            let (adapter, free_at) =
                (&self.network.adapters[qp.from as usize], &mut self.adapters[qp.from as usize].posting);
            let posted = now.max(*free_at);
            *free_at = posted + adapter.message_gap;
            if qp.from != qp.to {
                return self.schedule(posted + adapter.latency, Kind::Posted, id);
            }
            // A message to the sender's own port loops back inside the adapter.
            self.totals.bytes_sent += message.bytes;
            self.totals.bytes_received += message.bytes;
            done = posted + self.network.ideal(message, qp).round() as Time;
        }
        self.schedule(done, Kind::Arrived, id);
        self.schedule(done, Kind::Acknowledged, id);
    }

    pub(super) fn arrive(&mut self, id: u32, now: Time) {
        self.messages[id as usize].arrived = now;
        self.release(id, Milestone::Arrived, now);
    }

    pub(super) fn release(&mut self, id: u32, reached: Milestone, now: Time) {
        let workload = self.workload;
        for waiter in workload.waiters(id).iter().filter(|waiter| waiter.milestone == reached) {
            let count = &mut self.messages[waiter.message as usize].count;
            if !workload.messages[waiter.message as usize].is_turnstile {
                self.satisfy(waiter.message, now);
            } else if let Some(next) = workload.waiters(waiter.message).get(*count as usize) {
                *count += 1;
                self.satisfy(next.message, now);
            }
        }
    }

    fn satisfy(&mut self, id: u32, now: Time) {
        let count = &mut self.messages[id as usize].count;
        if std::mem::replace(count, count.saturating_sub(1)) == 1 {
            self.schedule(
                due(&self.workload.messages[id as usize], self.network.model, now),
                Kind::Started,
                id,
            );
        }
    }
}
