//! What this process has pinned, over all its devices, in a form that libc's hooks can read with no lock.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

const STRETCH: u64 = 1 << 20;

static REGISTRATIONS: AtomicU64 = AtomicU64::new(0);
static LIVE: AtomicU64 = AtomicU64::new(0);
/// How many regions touch each stretch of addresses. Stretches that are far apart share a count.
static REGIONS: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; _];

fn counts_of(range: &Range<u64>) -> impl Iterator<Item = &'static AtomicU32> {
    let stretches = (range.start / STRETCH..range.end.div_ceil(STRETCH)).take(REGIONS.len());
    stretches.map(|stretch| &REGIONS[stretch as usize % REGIONS.len()])
}

/// How many pinned regions have ever been registered.
#[inline]
pub fn registrations() -> u64 {
    REGISTRATIONS.load(Relaxed)
}

#[inline]
pub fn has_pinned_regions() -> bool {
    LIVE.load(Relaxed) != 0
}

/// False if no pinned region is near the range.
pub fn may_be_pinned(range: &Range<u64>) -> bool {
    counts_of(range).any(|count| count.load(Relaxed) != 0)
}

/// Counts a pinned region for as long as it is kept.
pub struct Pin {
    /// What [`registrations`] gave just before.
    pub number: u64,
    pages: Range<u64>,
}

impl Pin {
    pub fn new(pages: Range<u64>) -> Self {
        LIVE.fetch_add(1, Relaxed);
        counts_of(&pages).for_each(|count| _ = count.fetch_add(1, Relaxed));
        Self { number: REGISTRATIONS.fetch_add(1, Relaxed), pages }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        counts_of(&self.pages).for_each(|count| _ = count.fetch_sub(1, Relaxed));
        LIVE.fetch_sub(1, Relaxed);
    }
}
