//! When a QP or a CQ that is waiting must next be looked at.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use smallvec::SmallVec;

use crate::table::lock;
use crate::verbs::{CqHandle, QpHandle};

/// An empty poll retries this many QPs, in turn, so that its cost does not grow with their number.
const RETRIES_PER_POLL: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// A QP's first request is waiting.
    Retry(QpHandle),
    /// A QP has a mailbox open, and its program may not come back to it.
    Mailbox(QpHandle),
    /// Some QP holds requests that are due.
    Held,
    /// A QP was too busy to take a MAD.
    Mads,
    /// A CQ owes an event, or may have a program asleep on it.
    Event(CqHandle),
}

#[derive(Default)]
pub(crate) struct Timers {
    book: Mutex<Book>,
    /// Whether `early` has any, for pollers to read with no lock.
    has_early: AtomicBool,
}

#[derive(Default)]
struct Book {
    due: BTreeMap<Timer, Instant>,
    by_time: BTreeSet<(Instant, Timer)>,
    /// The QPs whose request might succeed before its timer is up.
    early: BTreeSet<QpHandle>,
    next_early: QpHandle,
    /// The time that [`Timers::next`] last gave, or an earlier one that has been announced since.
    announced: Option<Instant>,
}

impl Timers {
    /// `None` stops a timer. Returns whether whoever waits for the next one must be woken.
    #[must_use]
    pub fn set(&self, timer: Timer, at: Option<Instant>) -> bool {
        let book = &mut *lock(&self.book);
        if let Some(before) = book.due.remove(&timer) {
            book.by_time.remove(&(before, timer));
        }
        let Some(at) = at else { return false };
        book.due.insert(timer, at);
        book.by_time.insert((at, timer));
        let is_sooner = book.announced.is_none_or(|announced| at < announced);
        book.announced = if is_sooner { Some(at) } else { book.announced };
        is_sooner
    }

    pub fn next(&self) -> Option<Instant> {
        let book = &mut *lock(&self.book);
        book.announced = book.by_time.first().map(|(at, _)| *at);
        book.announced
    }

    /// Stops the timers that are up, and gives them.
    pub fn take_due(&self, now: Instant) -> Vec<Timer> {
        let (book, mut due) = (&mut *lock(&self.book), Vec::new());
        while let Some(&(_, timer)) = book.by_time.first().filter(|(at, _)| *at <= now) {
            book.by_time.pop_first();
            book.due.remove(&timer);
            due.push(timer);
        }
        due
    }

    /// Says whether a thread that has nothing else to do should retry a QP. Returns how many such QPs there are.
    pub fn set_early(&self, qp: QpHandle, is_early: bool) -> usize {
        let early = &mut lock(&self.book).early;
        let _ = if is_early { early.insert(qp) } else { early.remove(&qp) };
        self.has_early.store(!early.is_empty(), Relaxed);
        early.len()
    }

    #[inline]
    pub fn has_early(&self) -> bool {
        self.has_early.load(Relaxed)
    }

    /// The QPs whose turn it is to be retried early.
    #[inline]
    pub fn take_early(&self) -> SmallVec<[QpHandle; RETRIES_PER_POLL]> {
        if !self.has_early() {
            return SmallVec::new();
        }
        let book = &mut *lock(&self.book);
        let in_turn = book.early.range(book.next_early..).chain(book.early.range(..book.next_early));
        let chosen: SmallVec<[QpHandle; _]> = in_turn.take(RETRIES_PER_POLL).copied().collect();
        book.next_early = QpHandle(chosen.last().map_or(0, |last| last.0 + 1));
        chosen
    }
}
