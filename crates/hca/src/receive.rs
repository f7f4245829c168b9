//! Posting receives, to a QP or to a shared receive queue.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::io::Errno;
use softib_shm::receive_pages::{Mark, ReceivePages};
use softib_sys::program::Span;
use softib_sys::spin::SpinLock;
use softib_sys::tools;

use crate::table::Live;
use crate::verbs::{Sge, VerbError};
use crate::words::{Count, Repeats};
use softib_shm::ring::{ReceiveRing, ScatterEntry};

/// The owner's end of a receive ring.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct ReceiveQueue {
    poster: SpinLock<Option<Receives>>,
    /// As on an adapter, a receive holds its place until its completion is polled.
    pub polled: AtomicU32,
    /// Of a QP: how many of its receives have reached its CQ, under whose lock this changes. Senders keep a
    /// count too, but a stray store could change theirs.
    pub completed: AtomicU64,
}

struct Receives {
    ring: ReceiveRing,
    posted: u64,
    capacity: u32,
    max_sge: u32,
    refusals: Repeats,
    /// Under a debugging tool, copies of the last `wr_id`s. One may be the only pointer to a buffer, and a
    /// search for leaks does not look in the ring.
    wr_ids: Box<[u64]>,
}

/// Slots in the ring of a queue of this capacity. The spare half keeps the slot that the owner
/// writes next away from the one that a sender reads next.
pub(crate) fn ring_slots(capacity: u32) -> u32 {
    (2 * capacity).next_power_of_two()
}

impl ReceiveQueue {
    pub fn open(&self, ring: ReceiveRing, capacity: u32, max_sge: u32) {
        self.polled.store(0, Relaxed);
        let wr_ids = vec![0; if tools::is_present() { capacity as usize } else { 0 }].into();
        *self.poster.lock() =
            Some(Receives { ring, wr_ids, posted: 0, capacity, max_sge, refusals: Repeats::default() });
    }

    pub fn close(&self) {
        *self.poster.lock() = None;
    }

    /// Waits for a post that is under way. Later ones see whatever the caller did before.
    pub fn synchronize(&self) {
        drop(self.poster.lock());
    }

    /// Forgets every receive, and returns how many have ever been posted.
    pub fn discard_all(&self) -> Option<u64> {
        let posted = self.poster.lock().as_ref()?.posted;
        self.polled.store(posted as u32, Relaxed);
        Some(posted)
    }

    /// Posts each `(wr_id, scatter list)`, stopping at the first that is refused. `check` runs first, under the queue's
    /// lock. `explain` is given the log's line for a refusal. `None` if the queue is not open.
    #[inline]
    pub fn post<'a>(
        &self,
        pages: (&ReceivePages, Mark),
        (verb, explain): (&str, impl FnOnce(&str)),
        check: impl FnOnce() -> Result<(), VerbError>,
        mut requests: impl Iterator<Item = (u64, &'a [Sge])>,
    ) -> Option<Result<(), Errno>> {
        let mut receives = Live::new(self.poster.lock())?;
        let posted = check().and_then(|()| {
            requests.try_for_each(|(wr_id, sges)| receives.post(&self.polled, pages, wr_id, sges))
        });
        Some(posted.map_err(|error| receives.refuse(verb, &error, explain)))
    }
}

impl Receives {
    #[inline]
    fn post(
        &mut self,
        polled: &AtomicU32,
        (pages, mark): (&ReceivePages, Mark),
        wr_id: u64,
        sges: &[Sge],
    ) -> Result<(), VerbError> {
        if (self.posted as u32).wrapping_sub(polled.load(Acquire)) >= self.capacity {
            let why = format!(
                "the receive queue is full: its {} places are freed as their completions are polled",
                Count(self.capacity)
            );
            return Err(VerbError::new(Errno::NOMEM, why));
        }
        if sges.len() > self.max_sge as usize {
            let why = format!(
                "wr_id {wr_id} has {} scatter entries, and the queue allows {}",
                sges.len(),
                self.max_sge
            );
            return Err(VerbError::invalid(why));
        }
        sges.iter().for_each(|&Sge { address, length, .. }| pages.mark(Span { address, length }, mark));
        let entry = |&Sge { address, length, lkey }: &Sge| ScatterEntry { address, length, lkey };
        self.ring.write(self.posted, wr_id, sges.iter().map(entry));
        if let Some(index) = (self.posted as usize).checked_rem(self.wr_ids.len()) {
            self.wr_ids[index] = wr_id;
        }
        self.posted += 1;
        Ok(())
    }

    #[cold]
    fn refuse(&mut self, verb: &str, error: &VerbError, explain: impl FnOnce(&str)) -> Errno {
        if let Some(text) = self.refusals.thin(|| error.explain(verb)) {
            explain(&text);
        }
        error.errno()
    }
}
