//! One completion queue.
//!
//! A CQ's entries are in its owner's own memory. Receive completions reach it through an
//! [`Inbox`], which the owner empties whenever it polls, arms or adds an entry.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use softib_sys::tools::{self, Handoff};
use softib_wire::transport::Qpn;

use super::wakeups::{Backlog, TICK, Wakeups};
use crate::arrival::Arrival;
use crate::device::Device;
use crate::events::{AsyncEvent, CompletionChannel};
use crate::notifier::Notifier;
use crate::table::Reference;
use crate::timers::Timer;
use crate::verbs::{Completion, CompletionFlags, CqHandle, QpHandle, Status, VerbError};
use crate::words::{Count, Repeats, STRAY_STORE, counted};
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
/// A poller that finds nothing this often checks that nothing has been lost.
const POLLS_PER_AUDIT: u32 = 1 << 12;

pub(crate) struct Cq {
    hold: Reference<CqHandle>,
    pub(super) user_handle: u64,
    capacity: u32,
    entries: VecDeque<Entry>,
    /// Made when the first QP chooses this CQ for its receives.
    inbox: Option<Box<(Inbox, Block)>>,
    notifier: Notifier,
    /// So many of the inbox's first records came before the CQ was last armed.
    records_before_arming: usize,
    wakeups: Wakeups,
    sleeps: Repeats,
    /// Why it is of no more use, as the cause of its QPs' failure.
    failure: Option<&'static str>,
    /// The QPs whose completions come only when their mailbox is looked at.
    streams: SmallVec<[QpHandle; 4]>,
    empty_polls: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub completion: Completion,
    pub qp: QpHandle,
    pub frees: Frees,
}

/// The room in a work queue that polling an entry gives back.
#[derive(Clone, Copy)]
pub(crate) enum Frees {
    /// Every send up to this count, unsignalled ones included.
    Sends(u32),
    Receive,
}

/// Who is landing carried payloads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Caller {
    /// The program has come for its data, so its buffers are there, and it must not be kept waiting.
    Poller,
    /// The program may have freed buffers that it no longer cares about, which an adapter allows.
    Other,
}

impl Entry {
    /// Gives its work queue the room back.
    #[inline]
    fn free_room(&self, device: &Device) {
        let Some(qp) = device.queues.qps.get(self.qp) else { return };
        match (self.frees, device.queues.shared_receives(qp)) {
            (Frees::Sends(count), _) => qp.sends_polled.store(count, Release),
            (Frees::Receive, Some(srq)) => drop(srq.polled.fetch_add(1, Release)),
            // The CQ's lock makes this the only writer.
            (Frees::Receive, None) => {
                qp.receives.polled.store(qp.receives.polled.load(Relaxed).wrapping_add(1), Release)
            }
        }
    }

    /// Tells a debugging tool that the polling thread now knows what the posting threads did.
    #[cold]
    fn observe(&self, device: &Device) {
        Handoff::Qp(self.completion.qpn.get()).observe();
        if self.completion.flags.contains(CompletionFlags::GRH) {
            Handoff::Qp(Qpn::MULTICAST.get()).observe();
        }
        if let (Frees::Receive, Some(srq)) =
            (self.frees, device.queues.qps.get(self.qp).and_then(|qp| qp.srq()))
        {
            Handoff::Srq(srq.0).observe();
        }
    }
}

impl Cq {
    pub(super) fn new(
        handle: CqHandle,
        capacity: u32,
        channel: Option<Arc<CompletionChannel>>,
        user_handle: u64,
    ) -> Self {
        Self {
            hold: Reference::new(handle),
            user_handle,
            capacity,
            entries: VecDeque::new(),
            inbox: None,
            notifier: Notifier::new(channel, user_handle),
            records_before_arming: 0,
            wakeups: Wakeups::default(),
            sleeps: Repeats::default(),
            failure: None,
            streams: SmallVec::new(),
            empty_polls: 0,
        }
    }

    pub(super) fn require_unused(&self) -> Result<(), VerbError> {
        self.hold.require_unused(|_| "a QP".to_owned())
    }

    /// Returns how many completion events the program has read.
    pub(super) fn close(self, device: &Device) -> u32 {
        let events = self.notifier.close();
        device.own.segment.list_inbox(self.hold.handle, None);
        self.inbox.into_iter().for_each(|inbox| device.release(inbox.1));
        events
    }

    /// How many completions it holds, not counting those that are still in its inbox.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether a poll would find nothing, and the program is not about to sleep on it.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.entries.is_empty() && !self.has_streams() && !self.is_armed() && !self.has_records()
    }

    #[inline(always)]
    fn has_records(&self) -> bool {
        self.inbox.as_deref().is_some_and(|(inbox, _)| inbox.has_records())
    }

    #[inline]
    pub fn collect_for_poll(&mut self, device: &Device) {
        self.collect(device, Caller::Poller);
    }

    #[inline]
    pub fn note_empty_poll(&mut self, device: &Device) {
        self.wakeups.note_poll(0);
        self.empty_polls = self.empty_polls.wrapping_add(1);
        if self.empty_polls.is_multiple_of(POLLS_PER_AUDIT) {
            self.audit(device);
        }
    }

    /// Gives up to `most` completions to the program, and returns how many.
    #[inline]
    pub fn take(&mut self, device: &Device, most: usize, mut take: impl FnMut(&Completion)) -> usize {
        let count = self.entries.len().min(most);
        if count == 0 {
            return 0;
        }
        for _ in 0..count {
            // It is read in place: a copy of what has just been stored, in other widths, stalls the processor.
            let Some(entry) = self.entries.front() else { break };
            if tools::is_present() {
                entry.observe(device);
            }
            take(&entry.completion);
            entry.free_room(device);
            self.entries.pop_front();
        }
        self.publish_room();
        self.wakeups.note_poll(count);
        // A poll that can be filled without the inbox leaves its records there.
        let has_left_some = !self.entries.is_empty() || self.records_before_arming != 0;
        self.note_backlog(device, has_left_some.then_some(Backlog::AfterPoll));
        count
    }

    pub fn arm(&mut self, device: &Device, solicited_only: bool) {
        Handoff::CqEvent(self.user_handle).publish();
        // What arrived before now raises no event. It is left for the next poll, which lands it with no system call.
        let records = |cq: &Cq| cq.inbox.as_deref().map_or(0, |(inbox, _)| inbox.count());
        let before = records(self);
        // Under a request that still stands, though, it calls for that request's event.
        if self.notifier.is_waiting() {
            self.collect(device, Caller::Other);
        } else {
            self.records_before_arming = before;
        }
        self.notifier
            .arm(if solicited_only { Arming::Solicited } else { Arming::Everything }, &device.event_pipes);
        if records(self) > self.records_before_arming {
            self.collect(device, Caller::Other);
        }
        let waiting = self.entries.len() + self.records_before_arming;
        self.wakeups.promise(waiting);
        self.note_backlog(device, (waiting != 0).then_some(Backlog::AtArming));
        if waiting != 0 && self.wakeups.has_slept() && self.is_armed() && !device.schedule.is_strict() {
            self.notify(device);
        }
    }

    #[inline]
    fn note_backlog(&mut self, device: &Device, backlog: Option<Backlog>) {
        if self.wakeups.note(backlog.filter(|_| self.is_armed())) {
            self.set_reminder(device);
        }
    }

    /// Whether any completion would raise an event.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.notifier.arming() == Arming::Everything
    }

    /// For the timer: looks for a program that sleeps on completions, and raises the events that found the channel full.
    pub fn remind(&mut self, device: &Device) {
        let (slept_on, goes_on) = self.wakeups.tick(device.schedule.is_strict());
        if let Some(backlog) = slept_on.filter(|_| self.notifier.is_waiting()) {
            self.wake_sleeper(device, backlog);
        }
        self.raise_events(device, Notifier::raise_owed);
        if goes_on {
            self.set_reminder(device);
        }
    }

    #[cold]
    fn wake_sleeper(&mut self, device: &Device, backlog: Backlog) {
        self.settle(device);
        let Some(first) = self.entries.front() else { return };
        let cause = match backlog {
            Backlog::AfterPoll => "that a poll left behind",
            Backlog::AtArming => "from before ibv_req_notify_cq",
        };
        let (qpn, count) = (first.completion.qpn, counted(self.entries.len() as u64, "completion"));
        let text = |outcome| {
            format!(
                "its CQ is armed, and holds {count} {cause}, for which no event is due. {outcome}. After arming, poll \
                 until the CQ is empty"
            )
        };
        if device.schedule.is_strict() {
            let text = self.sleeps.thin(|| text("If the program waits for one, it hangs"));
            text.inspect(|text| device.explain_qp(qpn, text));
        } else {
            let text =
                self.sleeps.thin(|| text("softib raised one, which --strict and some adapters would not"));
            text.inspect(|text| device.note_qp(qpn, text));
            self.notify(device);
        }
    }

    /// How many of `most` completions a poll may have.
    #[inline]
    pub fn limit_poll(&self, device: &Device, most: usize) -> usize {
        if !device.schedule.is_strict() || !self.notifier.has_channel() {
            most
        } else if self.notifier.is_between_armings() {
            most.min(self.wakeups.visible())
        } else if !self.notifier.has_been_armed() && self.wakeups.is_before_first_poll() {
            // Otherwise a program that is always late would never get as far as arming.
            0
        } else {
            most
        }
    }

    /// Whether the program has found the CQ empty and is about to arm it, and a receive could complete in between.
    pub fn could_race_arming(&self) -> bool {
        self.notifier.has_channel()
            && self.notifier.arming() == Arming::Nothing
            && self.wakeups.has_just_seen_nothing()
            && self.entries.is_empty()
            && self.inbox.as_deref().is_some_and(|(inbox, _)| !inbox.has_records())
    }

    /// For when a sender may have claimed the CQ's event, and not raised it.
    pub fn make_up_events(&mut self, device: &Device) {
        self.raise_events(device, Notifier::make_up_for_senders);
    }

    /// Empties the inbox, and returns why the CQ has failed, if it has.
    pub(super) fn service(&mut self, device: &Device) -> Option<&'static str> {
        self.collect(device, Caller::Other);
        self.audit(device);
        self.failure
    }

    /// Gives a QP its reference. A CQ that has failed is of no more use.
    pub fn hold(&self) -> Result<Reference<CqHandle>, VerbError> {
        match self.failure {
            None => Ok(self.hold.clone()),
            Some(OVERRUN) => Err(VerbError::invalid("the CQ has overrun; create another")),
            Some(_) => Err(VerbError::invalid("the CQ is damaged; create another")),
        }
    }

    /// Has each poll, and each arming, look at a QP's mailbox.
    pub fn add_stream(&mut self, qp: QpHandle) {
        self.streams.push(qp);
    }

    #[inline]
    pub fn has_streams(&self) -> bool {
        !self.streams.is_empty()
    }

    #[inline]
    pub fn streams(&self) -> SmallVec<[QpHandle; 4]> {
        SmallVec::from_slice(&self.streams)
    }

    pub fn remove_stream(&mut self, qp: QpHandle) {
        self.streams.retain(|stream| *stream != qp);
    }

    /// If that replaces the inbox, it returns the old one's block, and the place that the CQ's QPs must be shown.
    pub(super) fn resize(
        &mut self,
        device: &Device,
        capacity: u32,
    ) -> Result<Option<(Block, Place)>, VerbError> {
        let outgrown = self.grow_inbox(device, capacity)?;
        self.capacity = capacity;
        self.publish_room();
        Ok(outgrown)
    }

    fn grow_inbox(&mut self, device: &Device, capacity: u32) -> Result<Option<(Block, Place)>, VerbError> {
        let Some((old, _)) = self.inbox.as_deref().filter(|(inbox, _)| Segment::is_outgrown(inbox, capacity))
        else {
            return Ok(None);
        };
        let new =
            device.allocate(|segment, arena| segment.create_inbox(arena, self.hold.handle, capacity))?;
        old.close(&device.member, &device.own.segment);
        self.collect(device, Caller::Other);
        self.notifier.move_to(new.0.clone());
        let place = new.0.place;
        device.own.segment.list_inbox(self.hold.handle, Some(place));
        Ok(self.inbox.replace(Box::new(new)).map(|old| (old.1, place)))
    }

    pub fn inbox_place(&mut self, device: &Device) -> Result<Place, VerbError> {
        let create = |segment: &Segment, arena: &mut _| {
            segment.create_inbox(arena, self.hold.handle, self.capacity).map(Box::new)
        };
        let (inbox, _) = match &mut self.inbox {
            Some(inbox) => &**inbox,
            none => {
                let made = &**none.insert(device.allocate(create)?);
                self.notifier.move_to(made.0.clone());
                device.own.segment.list_inbox(self.hold.handle, Some(made.0.place));
                made
            }
        };
        let place = inbox.place;
        self.publish_room();
        Ok(place)
    }

    /// Adds a completion of the owner's own making. Call [`Self::catch_up`] or [`Self::publish_room`] after the last.
    #[inline]
    pub fn add(&mut self, device: &Device, entry: Entry) {
        self.insert(device, entry, Some(Arrival { completion: entry.completion }.wakes_at()));
    }

    /// Takes in what has arrived, so that a stream of send completions cannot starve receives.
    #[inline]
    pub fn catch_up(&mut self, device: &Device) {
        self.collect(device, Caller::Poller);
        self.publish_room();
    }

    /// Takes in every receive that has completed.
    pub fn settle(&mut self, device: &Device) {
        self.collect(device, Caller::Other);
    }

    /// Discards the completions of a QP that is being reset or destroyed.
    pub fn purge(&mut self, device: &Device, qp: QpHandle) {
        self.settle(device);
        self.entries.iter().filter(|entry| entry.qp == qp).for_each(|entry| entry.free_room(device));
        self.entries.retain(|entry| entry.qp != qp);
        self.publish_room();
    }

    #[inline]
    fn collect(&mut self, device: &Device, caller: Caller) {
        if self.has_records() {
            self.drain_inbox(device, caller);
        }
    }

    fn drain_inbox(&mut self, device: &Device, caller: Caller) {
        let Some(taken) = self.inbox.take() else { return };
        let inbox = &taken.0;
        let waiting = if caller == Caller::Poller { Waiting::Forbidden } else { Waiting::Allowed };
        let take = |record: &Record<'_>| {
            match caller {
                // Like an adapter's write, a system call is no concern of a debugging tool's.
                Caller::Poller if !tools::is_present() => device.memory.land(record)?,
                _ => device.own.land(record)?,
            }
            let (arrival, qp) = (Arrival::from_words(record.completion), record.qp());
            let qpn = device.queues.qps.get(qp).map(|slot| slot.qpn()).unwrap_or_default();
            let entry =
                Entry { completion: Completion { qpn, ..arrival.completion }, qp, frees: Frees::Receive };
            let is_earlier = self.records_before_arming != 0;
            self.records_before_arming -= usize::from(is_earlier);
            self.insert(device, entry, (!is_earlier).then(|| arrival.wakes_at()));
            Ok(())
        };
        match inbox.unread(&device.member, waiting).map(|unread| unread.drain(take)) {
            Some(Err(_)) => self.report_damage(device),
            // A sender is in the way. The program may take the CQ for empty, and these records raise no event.
            None if self.records_before_arming != 0 && self.notifier.is_waiting() => self.notify(device),
            _ => {}
        }
        inbox.rewind(&device.member, &device.own.segment);
        self.inbox = Some(taken);
        self.publish_room();
    }

    #[inline]
    fn insert(&mut self, device: &Device, entry: Entry, wakes_at: Option<Arming>) {
        if let (Frees::Receive, Some(qp)) = (entry.frees, device.queues.qps.get(entry.qp)) {
            qp.receives.completed.store(qp.receives.completed.load(Relaxed) + 1, Relaxed);
        }
        if self.failure.is_some() || self.entries.len() >= self.capacity as usize {
            return self.overflow(device, &entry);
        }
        Handoff::Qp(entry.completion.qpn.get()).publish();
        self.entries.push_back(entry);
        // A program that has learnt of a QP's failure may count on finding all that was flushed.
        if entry.completion.status != Status::Success {
            self.wakeups.promise(self.entries.len());
        }
        if wakes_at.is_some_and(|least| self.notifier.arming() >= least) {
            self.notify(device);
        }
    }

    #[cold]
    fn notify(&mut self, device: &Device) {
        self.note_backlog(device, None);
        self.wakeups.promise(self.entries.len());
        self.raise_events(device, Notifier::raise);
    }

    /// Has the device's thread come back, if the channel is too full for all that `raise` has to raise.
    fn raise_events(&mut self, device: &Device, raise: fn(&mut Notifier) -> bool) {
        if !raise(&mut self.notifier) {
            self.set_reminder(device);
        }
    }

    #[cold]
    fn set_reminder(&self, device: &Device) {
        device.set_timer(Timer::Event(self.hold.handle), Some(device.scheduler.now() + TICK));
    }

    /// The entry is lost, and the device's thread fails the QPs that use this CQ (IBA 11.6.3.2).
    #[cold]
    fn overflow(&mut self, device: &Device, lost: &Entry) {
        lost.free_room(device);
        if self.failure.is_none() {
            let text = format!(
                "CQ overrun: its CQ was full, with {} completions that were not polled, when the one for wr_id {} \
                 arrived. Poll sooner or create a larger CQ",
                Count(self.capacity),
                lost.completion.wr_id
            );
            device.explain_qp(lost.completion.qpn, &text);
            self.fail(device, OVERRUN);
        }
    }

    #[cold]
    fn audit(&mut self, device: &Device) {
        if self.inbox.as_deref().is_some_and(|(inbox, _)| inbox.audit().is_err()) {
            self.report_damage(device);
        }
    }

    #[cold]
    fn report_damage(&mut self, device: &Device) {
        if self.failure.is_none() {
            device.explain(&format!("a CQ has failed, and with it its QPs: {STRAY_STORE}"));
            self.fail(device, "its CQ was damaged");
        }
    }

    fn fail(&mut self, device: &Device, cause: &'static str) {
        self.failure = Some(cause);
        device.raise(AsyncEvent::CqError, self.user_handle);
        device.own.doorbell.ring(Message::Cq(self.hold.handle));
    }

    #[inline]
    pub fn publish_room(&self) {
        if let Some((inbox, _)) = self.inbox.as_deref() {
            inbox.set_room(self.capacity.saturating_sub(self.entries.len() as u32));
        }
    }
}
