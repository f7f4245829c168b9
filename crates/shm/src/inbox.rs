//! A CQ's inbox: the ring through which senders hand over [records](crate::record) of completed receives.
//!
//! Senders add records under one lock, and the owner takes them under another, so neither waits for the other. The
//! ring has room for all that the CQ can hold, since its owner may be stopped. It is sparse, and stays small in
//! memory and in cache, because the owner goes back to its start whenever it finds it empty.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use smallvec::SmallVec;
use softib_sys::program::Span;
use softib_verbs::{CqHandle, QpHandle};

use crate::arming::{Arming, Request, Trigger};
use crate::lock::{Held, Lock, Waiting};
use crate::place::{LINE_WORDS, Place};
use crate::record::{Delivery, MAX_CARRIED, MAX_LINES, Record, lines_for};
use crate::seal::{Damaged, Obstacle, Sealed};
use crate::segment::Segment;
use crate::switchboard::Member;
use crate::sync::{AtomicU32, AtomicU64, Shared, fence, prefetch, shared_struct};

/// Payloads may fill this many lines, or half of a smaller ring. The rest is for bare completions.
const PAYLOAD_LINES: usize = 1 << 13;
/// The owner goes back to the start once it is this far in.
const HOT_LINES: usize = 1 << 12;
pub(crate) const FEWEST_LINES: u32 = 1 << 9;
/// It is odd, so a secret does not come back, and changes high bits, which no cursor does.
const SECRET_STEP: u64 = 0x9e37_79b9_7f4a_7c15;
const MOST_LINES: u32 = 1 << 19;

/// The lines of a ring for a CQ of this capacity.
pub(crate) fn lines_for_capacity(capacity: u32) -> u32 {
    let with_payloads =
        (4 * capacity).min(capacity + PAYLOAD_LINES as u32).max(2 * capacity.min(PAYLOAD_LINES as u32));
    with_payloads.next_power_of_two().clamp(FEWEST_LINES, MOST_LINES)
}

/// A record that starts near the end of the ring runs on into some slack, and so is never split.
pub(crate) fn words_of(place: Place) -> usize {
    (place.slots() + MAX_LINES) * LINE_WORDS
}

/// A position: a count of lines and one of records, 24 bits each, so that one store moves both.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Cursor(u64);

const WRAP: u32 = (1 << 24) - 1;

impl Cursor {
    fn line(self) -> u32 {
        self.0 as u32 & WRAP
    }

    fn records(self) -> u32 {
        (self.0 >> 24) as u32
    }

    #[inline]
    fn after(self, records: u32, lines: usize) -> Self {
        Self(
            u64::from((self.records() + records) & WRAP) << 24
                | u64::from((self.line() + lines as u32) & WRAP),
        )
    }

    /// Whether it has more records before it than `count`, which is less than half a wrap away.
    #[inline]
    fn is_past(self, count: u32) -> bool {
        count.wrapping_sub(self.records()) & WRAP > WRAP / 2
    }
}

shared_struct! {
    #[repr(align(128))]
    struct Settings {
        secret: AtomicU64,
        cq: AtomicU32,
        is_closed: AtomicU32,
        /// Two [`PipeName`]s, or zeros.
        pipes: [AtomicU64; 2],
    }
}

shared_struct! {
    #[repr(align(128))]
    struct Progress {
        head: AtomicU64,
        /// The count of records beyond which the CQ overruns.
        limit: AtomicU32,
    }
}

shared_struct! {
    /// Senders only read it.
    pub struct OwnersPart {
        settings: Settings,
        progress: Progress,
    }
}

shared_struct! {
    #[repr(align(128))]
    struct Tail {
        lock: Lock,
        cursor: Sealed,
        // Copies of the owner's values, read again only when they stand in the way.
        head: Sealed,
        limit: AtomicU32,
    }
}

shared_struct! {
    #[repr(align(128))]
    struct Landing {
        /// Held to land payloads: by the owner, or by a sender that cannot wait for it.
        lock: Lock,
    }
}

shared_struct! {
    /// Bounds on the addresses of every payload that the inbox has carried. The start is inverted, so that zeros are
    /// an empty range.
    #[repr(align(128))]
    struct Reach {
        inverted_start: AtomicU64,
        end: AtomicU64,
    }
}

impl Reach {
    #[inline]
    fn widen(&self, span: Span) {
        for (bound, value) in [(&self.inverted_start, !span.address), (&self.end, span.end())] {
            if bound.load(Relaxed) < value {
                bound.store(value, Relaxed);
            }
        }
    }
}

shared_struct! {
    pub struct SendersPart {
        reach: Reach,
        tail: Tail,
        landing: Landing,
        trigger: Trigger,
    }
}

/// A pipe that an inbox's owner has open.
#[derive(Clone, Copy)]
pub struct PipeName {
    pub fd: u32,
    pub inode: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Pushed {
    Quietly,
    /// The owner has asked for an event.
    Awaited(Request),
    /// The owner must find that its CQ has overrun, or is damaged.
    WakeOwner,
    Full,
}

#[derive(Clone)]
pub struct Inbox {
    pub place: Place,
    owner: Shared<OwnersPart>,
    senders: Shared<SendersPart>,
    words: Shared<[AtomicU64]>,
}

impl Inbox {
    /// There are [`words_of`] the place.
    pub(crate) fn open(
        place: Place,
        owner: Shared<OwnersPart>,
        senders: Shared<SendersPart>,
        words: Shared<[AtomicU64]>,
    ) -> Self {
        Self { place, owner, senders, words }
    }

    /// For the owner, on zeroed memory.
    pub(crate) fn initialise(&self, secret: u64, cq: CqHandle) {
        self.owner.settings.secret.store(secret, Relaxed);
        self.owner.settings.cq.store(cq.0, Relaxed);
        self.senders.tail.cursor.store(0, Release);
        self.trigger().arm(Arming::Nothing, 0);
    }

    #[inline]
    pub fn trigger(&self) -> &Trigger {
        &self.senders.trigger
    }

    /// For the owner: names the pipes by which senders may raise its events.
    pub fn offer_pipes(&self, names: [PipeName; 2]) {
        for (word, PipeName { fd, inode }) in self.owner.settings.pipes.iter().zip(names) {
            word.store(u64::from(fd) << 32 | u64::from(inode), Release);
        }
    }

    pub fn pipes(&self) -> Option<[PipeName; 2]> {
        let words = self.owner.settings.pipes.each_ref().map(|word| word.load(Acquire));
        (!words.contains(&0))
            .then(|| words.map(|word| PipeName { fd: (word >> 32) as u32, inode: word as u32 }))
    }

    pub fn cq(&self) -> CqHandle {
        CqHandle(self.owner.settings.cq.load(Relaxed))
    }

    #[inline]
    fn index(&self, cursor: Cursor) -> usize {
        cursor.line() as usize & (self.place.slots() - 1)
    }

    #[inline]
    fn words_at(&self, cursor: Cursor) -> (&[AtomicU64], u64) {
        (&self.words[self.index(cursor) * LINE_WORDS..], self.owner.settings.secret.load(Relaxed) ^ cursor.0)
    }

    #[inline(always)]
    fn record_at(&self, cursor: Cursor) -> Option<Record<'_>> {
        let (words, key) = self.words_at(cursor);
        Record::read(words, key)
    }

    fn records_from(&self, mut cursor: Cursor) -> impl Iterator<Item = Record<'_>> {
        std::iter::from_fn(move || {
            self.record_at(cursor).inspect(|record| cursor = cursor.after(1, record.lines()))
        })
    }

    #[inline]
    fn head(&self) -> Cursor {
        Cursor(self.owner.progress.head.load(Acquire) & ((1 << 48) - 1))
    }

    #[inline]
    fn tail(&self) -> Result<Cursor, Damaged> {
        self.senders.tail.cursor.load(Acquire).map(Cursor)
    }
}

/// The senders' side.
impl Inbox {
    /// Whether a payload for so many spans may ride in its record.
    #[inline]
    pub fn can_carry(&self, length: u32, spans: usize) -> bool {
        let (lines, room) = (lines_for(length, spans), PAYLOAD_LINES.min(self.place.slots() / 2));
        lines == 1 || length <= MAX_CARRIED && self.tail().is_ok_and(|tail| self.fits(tail, lines, room))
    }

    #[inline]
    fn fits(&self, tail: Cursor, lines: usize, room: usize) -> bool {
        let fits = |head: Cursor| (tail.line().wrapping_sub(head.line()) & WRAP) as usize + lines <= room;
        let copy = &self.senders.tail.head;
        copy.load(Acquire).is_ok_and(|head| fits(Cursor(head))) || {
            let head = self.head();
            copy.store(head.0, Release);
            fits(head)
        }
    }

    /// The QPs whose unread records have still to fill some of these bytes. It takes no lock, since the owner may be
    /// stopped while holding it.
    #[inline]
    pub fn qps_with_payloads_for(&self, spans: &[Span]) -> SmallVec<[QpHandle; 2]> {
        let touches =
            |start: u64, end: u64| spans.iter().any(|span| span.address < end && start < span.end());
        let (reach, mut qps) = (&self.senders.reach, SmallVec::new());
        while touches(!reach.inverted_start.load(Relaxed), reach.end.load(Relaxed)) {
            let head = self.head();
            for record in self.records_from(head) {
                // The owner will find any damage, and land nothing.
                let _ = record.for_each_unlanded(|span, _| {
                    if touches(span.address, span.end()) && !qps.contains(&record.qp()) {
                        qps.push(record.qp());
                    }
                });
            }
            // Until the head moves, no record after it is overwritten.
            fence(Acquire);
            if self.head() == head {
                break;
            }
        }
        qps
    }

    /// Completes the next receive of a QP that the caller has entered, and adds 1 to its count of those `received`.
    /// It calls for an event if the CQ is armed for `needs` or more. `fill` is given the words for the payload.
    #[inline]
    pub fn push(
        &self,
        (member, segment): (&Member, &Segment),
        received: &Sealed,
        (delivery, needs): (&Delivery<'_>, Arming),
        fill: impl FnOnce(&[AtomicU64]),
    ) -> Result<Pushed, Obstacle> {
        let held = self.lock_for_sending(member, segment, Waiting::Forbidden)?;
        if self.owner.settings.is_closed.load(Relaxed) != 0 {
            return Err(Obstacle::Busy);
        }
        let (tail, count) = (self.tail()?, received.load(Relaxed)? + 1);
        if !self.fits(tail, delivery.lines(), self.place.slots()) {
            return Ok(Pushed::Full);
        }
        // Pairs with the fence in `qps_with_payloads_for`: whoever reads what we overwrite sees that the head has moved.
        fence(Release);
        let (words, key) = self.words_at(tail);
        delivery.to.iter().for_each(|span| self.senders.reach.widen(*span));
        delivery.write(words, key, count, fill);
        received.store(count, Release);
        let (tail, limit) = (tail.after(1, delivery.lines()), &self.senders.tail.limit);
        self.senders.tail.cursor.store(tail.0, Release);
        let has_overrun = tail.is_past(limit.load(Relaxed)) && {
            let fresh = self.owner.progress.limit.load(Relaxed);
            limit.store(fresh, Relaxed);
            tail.is_past(fresh)
        };
        drop(held);
        Ok(match self.trigger().request(needs) {
            _ if has_overrun => Pushed::WakeOwner,
            Err(Damaged) => Pushed::WakeOwner,
            // A request that was made after the owner took this record is for a later one.
            Ok(Some(request)) if tail.is_past(self.head().records()) => Pushed::Awaited(request),
            Ok(_) => Pushed::Quietly,
        })
    }

    /// Takes the senders' lock, and accounts for a record that a dead sender stamped.
    #[inline]
    pub(crate) fn lock_for_sending(
        &self,
        member: &Member,
        segment: &Segment,
        waiting: Waiting,
    ) -> Result<Held<'_>, Obstacle> {
        waiting.take(&self.senders.tail.lock, member).ok_or(Obstacle::Busy)?.repaired(|| self.repair(segment))
    }

    #[cold]
    fn repair(&self, segment: &Segment) -> Result<(), Obstacle> {
        let tail = self.tail()?;
        if let Some(record) = self.record_at(tail) {
            let activity = segment.activity(record.qp())?;
            if let Ok(count) = activity.visit.received.load(Relaxed)
                && (count + 1) as u16 == record.count()
            {
                activity.visit.received.store(count + 1, Release);
            }
            self.senders.tail.cursor.store(tail.after(1, record.lines()).0, Release);
        }
        Ok(())
    }
}

/// The owner's side.
impl Inbox {
    #[inline(always)]
    pub fn has_records(&self) -> bool {
        let (words, key) = self.words_at(self.head());
        // An MPI message with its header takes two lines. This way their misses overlap.
        prefetch(&words[LINE_WORDS]);
        Record::read(words, key).is_some()
    }

    /// How many records there are. The caller keeps other threads from taking any.
    pub fn count(&self) -> usize {
        self.records_from(self.head()).count()
    }

    /// Fails if senders have added a record that is not there. The caller keeps other threads from taking records.
    pub fn audit(&self) -> Result<(), Damaged> {
        if self.tail()?.is_past(self.head().records()) && !self.has_records() { Err(Damaged) } else { Ok(()) }
    }

    /// Locks the records that the owner has not taken.
    #[inline]
    pub fn unread(&self, member: &Member, waiting: Waiting) -> Option<Unread<'_>> {
        let mut held = waiting.take(&self.senders.landing.lock, member)?;
        // A payload that a dead sender half landed is still marked, and lands again.
        held.needs_repair = false;
        Some(Unread { inbox: self, _held: held })
    }

    /// Moves an empty ring on to its next lap, if it has gone far enough and no sender is in the way.
    #[inline]
    pub fn rewind(&self, member: &Member, segment: &Segment) {
        if self.index(self.head()) >= HOT_LINES {
            self.start_lap(member, segment);
        }
    }

    #[cold]
    pub(crate) fn start_lap(&self, member: &Member, segment: &Segment) {
        let head = self.head();
        if self.tail() == Ok(head)
            && let Ok(_held) = self.lock_for_sending(member, segment, Waiting::Forbidden)
            && self.tail() == Ok(head)
        {
            let start = head.after(0, self.place.slots() - self.index(head));
            // The lines that are skipped keep their records, which must not match again when the cursor wraps.
            let secret = &self.owner.settings.secret;
            secret.store(secret.load(Relaxed).wrapping_add(SECRET_STEP), Relaxed);
            self.owner.progress.head.store(start.0, Release);
            self.senders.tail.cursor.store(start.0, Release);
        }
    }

    /// Once this returns no record is added, and senders wait to be shown another inbox.
    pub fn close(&self, member: &Member, segment: &Segment) {
        let _held = self.lock_for_sending(member, segment, Waiting::Allowed);
        self.owner.settings.is_closed.store(1, Relaxed);
    }

    /// Says how many more completions the CQ can hold.
    #[inline]
    pub fn set_room(&self, room: u32) {
        self.owner.progress.limit.store(self.head().records() + room, Relaxed);
    }
}

pub struct Unread<'a> {
    inbox: &'a Inbox,
    _held: Held<'a>,
}

impl Unread<'_> {
    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        self.inbox.records_from(self.inbox.head())
    }

    /// For the owner. Gives each record to `take`, and then its space back to the senders. At most one lap is
    /// taken, however fast they are.
    #[inline]
    pub fn drain(self, mut take: impl FnMut(&Record<'_>) -> Result<(), Damaged>) -> Result<(), Damaged> {
        let (mut head, mut outcome) = (self.inbox.head(), Ok(()));
        while let Some(record) = self.inbox.record_at(head) {
            outcome = take(&record);
            if outcome.is_err() {
                break;
            }
            head = head.after(1, record.lines());
        }
        self.inbox.owner.progress.head.store(head.0, Release);
        outcome
    }
}
