//! Completion queues.
//!
//! A CQ's entries are in its owner's own memory. Receive completions reach it through an
//! [`Inbox`], which the owner empties whenever it polls, arms or adds an entry.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use softib_sys::local::Local;
use softib_sys::spin::{SpinGuard, SpinLock};
use softib_sys::tools::{self, Handoff};

use crate::arrival::Arrival;
use crate::events::{AsyncEvent, CompletionChannel};
use crate::limits::{COMPLETION_VECTORS, MAX_CQE};
use crate::notifier::Notifier;
use crate::table::{Live, Reference, lock};
use crate::timers::Timer;
use crate::words::{Count, STRAY_STORE};
use crate::{Completion, Context, VerbError, pace, serving};
use smallvec::SmallVec;
use softib_shm::arena::Block;
use softib_shm::arming::Arming;
use softib_shm::doorbell::Message;
use softib_shm::inbox::Inbox;
use softib_shm::lock::Waiting;
use softib_shm::place::Place;
use softib_shm::record::Record;
use softib_shm::segment::Segment;

const OVERRUN: &str = "its CQ overran";
const REMINDER: Duration = Duration::from_millis(10);
/// A poller that finds nothing this often checks that nothing has been lost.
const POLLS_PER_AUDIT: u32 = 1 << 12;

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct CqSlot {
    cq: SpinLock<Option<Cq>>,
    turn: SpinLock<()>,
}

pub(crate) struct Cq {
    hold: Reference,
    user_handle: u64,
    capacity: u32,
    entries: VecDeque<Entry>,
    /// Made when the first QP chooses this CQ for its receives.
    inbox: Option<Box<(Inbox, Block)>>,
    notifier: Notifier,
    /// So many of the inbox's first records came before the CQ was last armed.
    records_before_arming: usize,
    /// The last poll left entries behind while the CQ was armed.
    has_backlog: bool,
    /// Why it is of no more use, as the cause of its QPs' failure.
    failure: Option<&'static str>,
    /// The QPs whose completions come only when their mailbox is looked at.
    streams: SmallVec<[u32; 4]>,
    empty_polls: u32,
}

#[derive(Clone, Copy)]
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
            hold: Reference::new(handle),
            user_handle,
            capacity,
            entries: VecDeque::new(),
            inbox: None,
            notifier: Notifier::new(channel, user_handle),
            records_before_arming: 0,
            has_backlog: false,
            failure: None,
            streams: SmallVec::new(),
            empty_polls: 0,
        });
        Ok((handle, capacity))
    }

    pub fn resize_cq(&self, handle: u32, entries: u32) -> Result<u32, VerbError> {
        let _alone = lock(&self.inbox_changes);
        let mut cq = self.cq(handle)?;
        let capacity = capacity_for(entries)?;
        cq.collect(self, Caller::Other);
        if cq.entries.len() > entries as usize {
            return Err(VerbError::invalid(format!(
                "the CQ holds {} completions, more than {entries}",
                cq.entries.len()
            )));
        }
        let outgrown = cq.grow_inbox(self, capacity)?;
        cq.capacity = capacity;
        cq.publish_room();
        if let Some((block, place)) = outgrown {
            drop(cq);
            self.redirect_qps(handle, place);
            self.release(block);
        }
        Ok(capacity)
    }

    pub fn destroy_cq(&self, handle: u32) -> Result<CqEventCounts, VerbError> {
        let cq = self.cq(handle)?;
        cq.hold.require_unused(|_| "a QP".to_owned())?;
        let cq = cq.remove();
        let completion = cq.notifier.close();
        if let Some(inbox) = cq.inbox {
            self.release(inbox.1);
        }
        self.cqs.release(handle);
        Ok(CqEventCounts { completion, asynchronous: self.events.retire(cq.user_handle, 0) })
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
            if !cq.streams.is_empty() {
                let streams = cq.streams.clone();
                drop(cq);
                streams.into_iter().for_each(|qp| self.poll_mailbox(qp));
                cq = self.cq(handle)?;
            }
            cq.collect(self, Caller::Poller);
        }
        if cq.entries.len().min(most) == 0 {
            cq.empty_polls = cq.empty_polls.wrapping_add(1);
            if cq.empty_polls.is_multiple_of(POLLS_PER_AUDIT) {
                cq.audit(self);
            }
            drop(cq);
            serving::serve_while_polling(self);
            self.timers.take_early().into_iter().for_each(|qp| _ = self.nudge_qp(qp));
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
        let has_backlog = cq.notifier.arming() == Arming::Everything && !cq.entries.is_empty();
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
        // What arrived before now raises no event. It is left for the next poll, which lands it with no system call.
        let records = |cq: &Cq| cq.inbox.as_deref().map_or(0, |(inbox, _)| inbox.count());
        let before = records(&cq);
        // Under a request that still stands, though, it calls for that request's event.
        if cq.notifier.is_waiting() {
            cq.collect(self, Caller::Other);
        } else {
            cq.records_before_arming = before;
        }
        cq.notifier
            .arm(if solicited_only { Arming::Solicited } else { Arming::Everything }, &self.event_pipes);
        if records(&cq) > cq.records_before_arming {
            cq.collect(self, Caller::Other);
        }
        let streams = cq.streams.clone();
        drop(cq);
        streams.into_iter().for_each(|qp| self.finish_streaming(qp));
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
        match cq {
            Some(mut cq) if cq.has_backlog => cq.notify(self),
            Some(mut cq) => cq.raise_events(self, Notifier::raise_owed),
            None => {}
        }
    }

    /// For when a sender may have claimed a CQ's event, and not raised it.
    pub(crate) fn make_up_events(&self, handle: u32) {
        if let Some(mut cq) = self.cqs.find(handle, |slot| &slot.cq) {
            cq.raise_events(self, Notifier::make_up_for_senders);
        }
    }

    /// Empties a CQ's inbox on the program's behalf, and returns why its QPs must fail, if they must.
    pub(crate) fn service_cq(&self, handle: u32) -> Option<&'static str> {
        let mut cq = self.cqs.find(handle, |slot| &slot.cq)?;
        cq.collect(self, Caller::Other);
        cq.audit(self);
        cq.failure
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
    /// Takes a hold for a QP. A CQ that has failed is of no more use.
    pub fn hold(&self) -> Result<Reference, VerbError> {
        match self.failure {
            None => Ok(self.hold.clone()),
            Some(OVERRUN) => Err(VerbError::invalid("the CQ has overrun; create another")),
            Some(_) => Err(VerbError::invalid("the CQ is damaged; create another")),
        }
    }

    /// Has each poll look at a QP's mailbox. It refuses while the CQ is armed.
    pub fn add_stream(&mut self, qp: u32) -> bool {
        let is_polled = self.notifier.arming() == Arming::Nothing;
        self.streams.extend(is_polled.then_some(qp));
        is_polled
    }

    pub fn remove_stream(&mut self, qp: u32) {
        self.streams.retain(|stream| *stream != qp);
    }

    /// Replaces an inbox that is too small. Returns the old one's block, and the place that its QPs must be shown.
    fn grow_inbox(&mut self, context: &Context, capacity: u32) -> Result<Option<(Block, Place)>, VerbError> {
        let Some((old, _)) = self.inbox.as_deref().filter(|(inbox, _)| Segment::is_outgrown(inbox, capacity))
        else {
            return Ok(None);
        };
        let new =
            context.allocate(|segment, arena| segment.create_inbox(arena, self.hold.handle, capacity))?;
        old.close(&context.member, &context.own.segment);
        self.collect(context, Caller::Other);
        self.notifier.move_to(new.0.clone());
        let place = new.0.place;
        Ok(self.inbox.replace(Box::new(new)).map(|old| (old.1, place)))
    }

    pub fn inbox_place(&mut self, context: &Context) -> Result<Place, VerbError> {
        let create = |segment: &Segment, arena: &mut _| {
            segment.create_inbox(arena, self.hold.handle, self.capacity).map(Box::new)
        };
        let (inbox, _) = match &mut self.inbox {
            Some(inbox) => &**inbox,
            none => {
                let made = &**none.insert(context.allocate(create)?);
                self.notifier.move_to(made.0.clone());
                made
            }
        };
        let place = inbox.place;
        self.publish_room();
        Ok(place)
    }

    /// Adds a completion of the owner's own making. Call [`Self::catch_up`] or [`Self::publish_room`] after the last.
    #[inline]
    pub fn add(&mut self, context: &Context, entry: Entry) {
        self.insert(
            context,
            entry,
            Some(Arrival { completion: entry.completion, is_solicited: false }.wakes_at()),
        );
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
        let waiting = if caller == Caller::Poller { Waiting::Forbidden } else { Waiting::Allowed };
        let take = |record: &Record<'_>| {
            match caller {
                // Like an adapter's write, a system call is no concern of a debugging tool's.
                Caller::Poller if !tools::is_present() => record.for_each_unlanded(|span, offset| {
                    Local::shared(record.payload())
                        .after(offset)
                        .first(span.length)
                        .copy_to(context.memory.at(span))
                })?,
                _ => context.own.land(record)?,
            }
            let (arrival, qp) = (Arrival::from_words(record.completion), record.qp());
            let qpn = context.qps.get(qp).map(|slot| slot.qpn()).unwrap_or_default();
            let entry =
                Entry { completion: Completion { qpn, ..arrival.completion }, qp, frees: Frees::Receive };
            let is_earlier = self.records_before_arming != 0;
            self.records_before_arming -= usize::from(is_earlier);
            self.insert(context, entry, (!is_earlier).then(|| arrival.wakes_at()));
            Ok(())
        };
        match inbox.unread(&context.member, waiting).map(|unread| unread.drain(take)) {
            Some(Err(_)) => self.report_damage(context),
            // A sender is in the way. The program may take the CQ for empty, and these records raise no event.
            None if self.records_before_arming != 0 && self.notifier.is_waiting() => self.notify(context),
            _ => {}
        }
        inbox.rewind(&context.member, &context.own.segment);
        self.inbox = Some(taken);
        self.publish_room();
    }

    #[inline]
    fn insert(&mut self, context: &Context, entry: Entry, wakes_at: Option<Arming>) {
        if let (Frees::Receive, Some(qp)) = (entry.frees, context.qps.get(entry.qp)) {
            qp.receives.completed.store(qp.receives.completed.load(Relaxed) + 1, Relaxed);
        }
        if self.failure.is_some() || self.entries.len() >= self.capacity as usize {
            return self.overflow(context, &entry);
        }
        Handoff::Qp(entry.completion.qpn.get()).publish();
        self.entries.push_back(entry);
        if wakes_at.is_some_and(|least| self.notifier.arming() >= least) {
            self.notify(context);
        }
    }

    #[cold]
    fn notify(&mut self, context: &Context) {
        self.has_backlog = false;
        self.raise_events(context, Notifier::raise);
    }

    /// Has the device's thread come back, if the channel is too full for all that `raise` has to raise.
    fn raise_events(&mut self, context: &Context, raise: fn(&mut Notifier) -> bool) {
        if !raise(&mut self.notifier) {
            self.set_reminder(context);
        }
    }

    #[cold]
    fn set_reminder(&self, context: &Context) {
        context.set_timer(Timer::Event(self.hold.handle), Some(context.scheduler.now() + REMINDER));
    }

    /// The entry is lost, and the device's thread fails the QPs that use this CQ (IBA 11.6.3.2).
    #[cold]
    fn overflow(&mut self, context: &Context, lost: &Entry) {
        context.free_room(lost);
        if self.failure.is_none() {
            let text = format!(
                "CQ overrun: its CQ was full, with {} completions that were not polled, when the one for wr_id {} \
                 arrived. Poll sooner or create a larger CQ",
                Count(self.capacity),
                lost.completion.wr_id
            );
            context.explain_qp(lost.completion.qpn, &text);
            self.fail(context, OVERRUN);
        }
    }

    #[cold]
    fn audit(&mut self, context: &Context) {
        if self.inbox.as_deref().is_some_and(|(inbox, _)| inbox.audit().is_err()) {
            self.report_damage(context);
        }
    }

    #[cold]
    fn report_damage(&mut self, context: &Context) {
        if self.failure.is_none() {
            context.explain(&format!("a CQ has failed, and with it its QPs: {STRAY_STORE}"));
            self.fail(context, "its CQ was damaged");
        }
    }

    fn fail(&mut self, context: &Context, cause: &'static str) {
        self.failure = Some(cause);
        context.raise(AsyncEvent::CqError, self.user_handle);
        context.own.doorbell.ring(Message::Cq(self.hold.handle));
    }

    #[inline]
    pub fn publish_room(&self) {
        if let Some((inbox, _)) = self.inbox.as_deref() {
            inbox.set_room(self.capacity.saturating_sub(self.entries.len() as u32));
        }
    }
}
