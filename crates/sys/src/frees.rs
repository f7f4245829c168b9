//! The blocks that the program has freed lately, for finding a request whose buffer went before it was read.
//!
//! `free` must stay fast and take no lock, so it writes to a ring, and only while someone is watching.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize, fence};

const SLOTS: u64 = 256;

static WATCHES: AtomicUsize = AtomicUsize::new(0);
static COUNT: AtomicU64 = AtomicU64::new(0);
/// Each slot has the count of frees up to and including its own, and then the block's start and end.
static RING: [[AtomicU64; 3]; SLOTS as usize] = [const { [const { AtomicU64::new(0) }; 3] }; _];

#[inline]
pub fn is_watched() -> bool {
    WATCHES.load(Relaxed) != 0
}

/// Call it before the block is freed, and so before it can be allocated again.
pub fn note(block: Range<u64>) {
    let number = COUNT.fetch_add(1, Relaxed);
    let [stamp, start, end] = &RING[(number % SLOTS) as usize];
    stamp.store(0, Relaxed);
    fence(Release);
    start.store(block.start, Relaxed);
    end.store(block.end, Relaxed);
    stamp.store(number + 1, Release);
}

/// While it is kept, frees are noted.
pub struct Watch {
    since: u64,
}

impl Watch {
    pub fn begin() -> Self {
        WATCHES.fetch_add(1, Relaxed);
        Self { since: COUNT.load(Relaxed) }
    }

    /// The blocks that have been freed since the watch began, or the last of them if there are many.
    pub fn freed(&self) -> impl Iterator<Item = Range<u64>> {
        let count = COUNT.load(Relaxed);
        (self.since.max(count.saturating_sub(SLOTS))..count).filter_map(|number| {
            let [stamp, start, end] = &RING[(number % SLOTS) as usize];
            let (before, block) = (stamp.load(Acquire), start.load(Relaxed)..end.load(Relaxed));
            fence(Acquire);
            (before == number + 1 && stamp.load(Relaxed) == before).then_some(block)
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        WATCHES.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_sees_only_later_frees_and_the_last_of_many() {
        note(1..2);
        let watch = Watch::begin();
        note(3..4);
        note(5..6);
        assert_eq!(Vec::from_iter(watch.freed()), [3..4, 5..6]);
        (100..1000).for_each(|start| note(start..start + 1));
        assert!(watch.freed().map(|block| block.start).eq(1000 - SLOTS..1000));
    }
}
