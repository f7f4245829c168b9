//! Completion queues.
//!
//! A CQ's entries are in its owner's own memory. Receive completions reach it through an
//! [`Inbox`], which the owner empties whenever it polls, arms or adds an entry.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, Instant};

use softib_sys::spin::{SpinGuard, SpinLock};
use softib_sys::tools::{self, Handoff};

use crate::events::{AsyncEvent, CompletionChannel};
use crate::limits::{COMPLETION_VECTORS, MAX_CQE};
use crate::progress::{Alarm, Sleeper};
use crate::shared::arena::Block;
use crate::shared::inbox::{Arming, Inbox};
use crate::shared::lock::Waiting;
use crate::shared::segment::Place;
use crate::table::{Hold, Live};
use crate::words::Count;
use crate::{Completion, Context, VerbError, pace};

const REMINDER: Duration = Duration::from_millis(10);

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct CqSlot {
    cq: SpinLock<Option<Cq>>,
    turn: SpinLock<()>,
}

pub(crate) struct Cq {
    hold: Hold,
    user_handle: u64,
    capacity: u32,
    entries: VecDeque<Entry>,
    /// Made when the first QP chooses this CQ for its receives.
    inbox: Option<Box<(Inbox, Block)>>,
    channel: Option<Arc<CompletionChannel>>,
    arming: Arming,
    /// The last poll left entries behind while the CQ was armed.
    has_backlog: bool,
    /// Events that did not fit in the channel, and are still to be raised.
    events_owed: u32,
    overrun: bool,
}

pub(crate) struct Entry {
    pub completion: Completion,
    pub qp: u32,
    pub frees: Frees,
}

/// The room in a work queue that polling an entry gives back.
#[derive(Clone, Copy)]
pub(crate) enum Frees {
    /// Every send up to this count, unsignalled ones included.
    Sends(u32),
    Receive,
}

/// How many events the program has read, and so must acknowledge.
pub struct CqEventCounts {
    pub completion: u32,
    pub asynchronous: u32,
}

/// Who is landing carried payloads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Caller {
    /// The program has come for its data, so its buffers are there, and it must not be kept waiting.
    Poller,
    /// The program may have freed buffers that it no longer cares about, which an adapter allows.
    Other,
}

fn capacity_for(entries: u32) -> Result<u32, VerbError> {
    VerbError::check_limit("cqe", entries, MAX_CQE)?;
    match entries {
        0 => Err(VerbError::invalid("a CQ needs at least 1 entry")),
        _ => Ok((entries + 1).next_power_of_two() - 1),
    }
}

impl Context {
    /// Returns the handle and the capacity.
    pub fn create_cq(
        &self,
        entries: u32,
        vector: u32,
        channel: Option<Arc<CompletionChannel>>,
        user_handle: u64,
    ) -> Result<(u32, u32), VerbError> {
        VerbError::check_limit("comp_vector", vector, COMPLETION_VECTORS - 1)?;
        let capacity = capacity_for(entries)?;
        let (handle, slot) = self.cqs.allocate()?;
        *slot.cq.lock() = Some(Cq {
            hold: Hold::new(handle),
            user_handle,
            capacity,
            entries: VecDeque::new(),
            inbox: None,
            channel,
            arming: Arming::Nothing,
            has_backlog: false,
            events_owed: 0,
            overrun: false,
        });
        Ok((handle, capacity))
    }

    pub fn resize_cq(&self, handle: u32, entries: u32) -> Result<u32, VerbError> {
        let mut cq = self.cq(handle)?;
        let capacity = capacity_for(entries)?;
        cq.collect(self, Caller::Other);
        if cq.entries.len() > entries as usize {
            return Err(VerbError::invalid(format!(
                "the CQ holds {} completions, more than {entries}",
                cq.entries.len()
            )));
        }
        cq.capacity = capacity;
        cq.publish_room();
        Ok(capacity)
    }

    pub fn destroy_cq(&self, handle: u32) -> Result<CqEventCounts, VerbError> {
        let cq = self.cq(handle)?;
        cq.hold.require_unused(|_| "a QP".to_owned())?;
        let cq = cq.remove();
        if let Some(inbox) = cq.inbox {
            self.release(inbox.1);
        }
        self.cqs.release(handle);
        Ok(CqEventCounts {
            completion: cq.channel.map_or(0, |channel| channel.retire(cq.user_handle)),
            asynchronous: self.events.retire(cq.user_handle),
        })
    }

    /// Gives up to `most` completions to `take`, and returns how many.
    #[inline]
    pub fn poll_cq(
        &self,
        handle: u32,
        most: usize,
        mut take: impl FnMut(&Completion),
    ) -> Result<usize, VerbError> {
        let mut cq = self.cq(handle)?;
        if cq.entries.len() < most {
            cq.collect(self, Caller::Poller);
        }
        if cq.entries.len().min(most) == 0 {
            drop(cq);
            self.retry_hopeful_stalls();
            if !pace::idle(self) {
                return Ok(0);
            }
            // "Empty" must not be a time slice old. A program that next hears of a disconnect would
            // destroy its QP, and with it the peer's last message.
            cq = self.cq(handle)?;
            cq.collect(self, Caller::Poller);
        }
        let count = cq.entries.len().min(most);
        if count == 0 {
            return Ok(0);
        }
        if self.is_recorded {
            self.record_poll();
        }
        for _ in 0..count {
            let Some(entry) = cq.entries.pop_front() else { break };
            if tools::is_present() {
                self.observe_completion(&entry);
            }
            take(&entry.completion);
            self.free_room(&entry);
        }
        cq.publish_room();
        let has_backlog = cq.arming == Arming::Everything && !cq.entries.is_empty();
        if !std::mem::replace(&mut cq.has_backlog, has_backlog) && has_backlog {
            cq.set_reminder(self);
        }
        drop(cq);
        self.mark_arrivals();
        pace::found_work();
        Ok(count)
    }

    /// Keeps other threads out from `ibv_start_poll` to `ibv_end_poll`.
    #[inline]
    pub fn take_cq_turn(&self, handle: u32) -> Option<SpinGuard<'_, ()>> {
        Some(self.cqs.get(handle)?.turn.lock())
    }

    pub fn cq_user_handle(&self, handle: u32) -> Result<u64, VerbError> {
        Ok(self.cq(handle)?.user_handle)
    }

    /// Asks for one event, at the next completion or the next solicited one.
    pub fn arm_cq(&self, handle: u32, solicited_only: bool) -> Result<(), VerbError> {
        let mut cq = self.cq(handle)?;
        Handoff::CqEvent(cq.user_handle).publish();
        // What arrived before now raises no event.
        cq.collect(self, Caller::Other);
        let arming = cq.arming.max(if solicited_only { Arming::Solicited } else { Arming::Everything });
        cq.arm(arming);
        cq.collect(self, Caller::Other);
        Ok(())
    }

    #[inline]
    pub(crate) fn cq(&self, handle: u32) -> Result<Live<'_, Cq>, VerbError> {
        self.cqs.lock(handle, |slot| &slot.cq)
    }

    /// Raises the event of an armed CQ that the program has polled in part and then left, and any that
    /// found the channel full.
    ///
    /// On an adapter, completions trickle in, and later ones wake such a program. Here a whole queue
    /// of requests completes at once, so none would.
    pub(crate) fn remind_of_events(&self, handle: u32) {
        let cq = self.cqs.find(handle, |slot| &slot.cq);
        self.set_alarm(Sleeper::Cq(handle), None);
        match cq {
            Some(mut cq) if cq.has_backlog => cq.notify(self),
            Some(mut cq) => cq.raise_owed_events(self),
            None => {}
        }
    }

    /// Empties a CQ's inbox on the program's behalf, and returns whether the CQ has overrun.
    pub(crate) fn service_cq(&self, handle: u32) -> bool {
        let cq = self.cqs.find(handle, |slot| &slot.cq);
        cq.is_some_and(|mut cq| {
            cq.collect(self, Caller::Other);
            cq.overrun
        })
    }

    pub(crate) fn land_carried_payloads(&self) {
        for handle in 0..self.cqs.extent() {
            self.service_cq(handle);
        }
    }

    #[inline]
    fn free_room(&self, entry: &Entry) {
        let Some(qp) = self.qps.get(entry.qp) else { return };
        match (entry.frees, qp.srq().and_then(|srq| self.srqs.get(srq))) {
            (Frees::Sends(count), _) => qp.sends_polled.store(count, Release),
            (Frees::Receive, Some(srq)) => drop(srq.receives.polled.fetch_add(1, Release)),
            // The CQ's lock makes this the only writer.
            (Frees::Receive, None) => {
                qp.receives.polled.store(qp.receives.polled.load(Relaxed).wrapping_add(1), Release)
            }
        }
    }
}

impl Cq {
    /// Takes a hold for a QP. An overrun CQ is of no more use.
    pub fn hold(&self) -> Result<Hold, VerbError> {
        match self.overrun {
            false => Ok(self.hold.clone()),
            true => Err(VerbError::invalid("the CQ has overrun; create another")),
        }
    }

    pub fn inbox_place(&mut self, context: &Context) -> Result<Place, VerbError> {
        let create = |segment: &_, arena: &mut _| {
            Inbox::create(segment, arena, self.hold.handle, self.capacity).map(Box::new)
        };
        let (inbox, _) = match &mut self.inbox {
            Some(inbox) => &**inbox,
            none => &**none.insert(context.allocate(create)?),
        };
        inbox.arm(self.arming);
        Ok(inbox.place)
    }

    /// Adds a completion of the owner's own making. Call [`Self::catch_up`] or [`Self::publish_room`] after the last.
    #[inline]
    pub fn add(&mut self, context: &Context, entry: Entry) {
        self.insert(context, entry, false);
    }

    /// Takes in what has arrived, so that a stream of send completions cannot starve receives.
    #[inline]
    pub fn catch_up(&mut self, context: &Context) {
        self.collect(context, Caller::Poller);
        self.publish_room();
    }

    /// Takes in every receive that has completed.
    pub fn settle(&mut self, context: &Context) {
        self.collect(context, Caller::Other);
    }

    /// Discards the completions of a QP that is being reset or destroyed.
    pub fn purge(&mut self, context: &Context, qp: u32) {
        self.settle(context);
        self.entries.iter().filter(|entry| entry.qp == qp).for_each(|entry| context.free_room(entry));
        self.entries.retain(|entry| entry.qp != qp);
        self.publish_room();
    }

    #[inline]
    fn collect(&mut self, context: &Context, caller: Caller) {
        if self.inbox.as_deref().is_some_and(|(inbox, _)| inbox.has_records()) {
            self.drain_inbox(context, caller);
        }
    }

    fn drain_inbox(&mut self, context: &Context, caller: Caller) {
        let Some(taken) = self.inbox.take() else { return };
        let inbox = &taken.0;
        let arming = self.arming;
        let waiting = if caller == Caller::Poller { Waiting::Forbidden } else { Waiting::Allowed };
        if let Some(unread) = inbox.unread(&context.member, waiting) {
            unread.drain(|record| {
                match caller {
                    // Like an adapter's write, a system call is no concern of a debugging tool's.
                    Caller::Poller if !tools::is_present() => record.unlanded().for_each(|(span, offset)| {
                        context.memory.write_from_shared(span, record.payload(), offset)
                    }),
                    _ => context.own.land(record),
                }
                let mut arrival = record.arrival();
                arrival.completion.qpn = context.qps.get(arrival.qp).map(|qp| qp.qpn()).unwrap_or_default();
                let entry = Entry { completion: arrival.completion, qp: arrival.qp, frees: Frees::Receive };
                self.insert(context, entry, arrival.solicited);
            });
        }
        if self.arming != arming {
            inbox.arm(self.arming);
        }
        self.inbox = Some(taken);
        self.publish_room();
    }

    #[inline]
    fn insert(&mut self, context: &Context, entry: Entry, solicited: bool) {
        if self.overrun || self.entries.len() >= self.capacity as usize {
            return self.overflow(context, &entry);
        }
        let needed = Arming::needed_for(entry.completion.status, solicited);
        Handoff::Qp(entry.completion.qpn.get()).publish();
        self.entries.push_back(entry);
        if self.arming >= needed {
            self.notify(context);
        }
    }

    #[cold]
    fn notify(&mut self, context: &Context) {
        self.arm(Arming::Nothing);
        self.has_backlog = false;
        self.events_owed = self.events_owed.saturating_add(self.channel.is_some().into());
        Handoff::CqEvent(self.user_handle).publish();
        self.raise_owed_events(context);
    }

    /// The CQ is no longer armed, so an event that was dropped would leave its owner asleep for good.
    fn raise_owed_events(&mut self, context: &Context) {
        let Some(channel) = &self.channel else { return };
        while self.events_owed != 0 {
            if channel.push(self.user_handle, 0).is_err() {
                return self.set_reminder(context);
            }
            self.events_owed -= 1;
        }
    }

    #[cold]
    fn set_reminder(&self, context: &Context) {
        let alarm = Alarm { at: Some(Instant::now() + REMINDER), hopeful: false };
        context.set_alarm(Sleeper::Cq(self.hold.handle), Some(alarm));
    }

    /// The entry is lost, and the progress thread fails the QPs that use this CQ (IBA 11.6.3.2).
    #[cold]
    fn overflow(&mut self, context: &Context, lost: &Entry) {
        context.free_room(lost);
        if !std::mem::replace(&mut self.overrun, true) {
            let text = format!(
                "CQ overrun: its CQ was full, with {} completions that were not polled, when the one for wr_id {} \
                 arrived. Poll sooner or create a larger CQ",
                Count(self.capacity),
                lost.completion.wr_id
            );
            context.explain_qp(lost.completion.qpn, &text);
            context.raise(AsyncEvent::CqError, self.user_handle);
            context.own.flag_cq(self.hold.handle);
        }
    }

    fn arm(&mut self, arming: Arming) {
        self.arming = arming;
        if let Some((inbox, _)) = self.inbox.as_deref() {
            inbox.arm(arming);
        }
    }

    #[inline]
    pub fn publish_room(&self) {
        if let Some((inbox, _)) = self.inbox.as_deref() {
            inbox.set_room(self.capacity - self.entries.len() as u32);
        }
    }
}
