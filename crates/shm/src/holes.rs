//! Ranges of a program's addresses that have lost the pages which were registered there.
//!
//! An adapter goes on using the old pages. Senders must know of that while the owner is stopped, so the ranges are in
//! its segment. They are numbered in order, and a [key](crate::keys) names the first that concerns it.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::seal::checksum;
use crate::sync::{AtomicU32, AtomicU64, shared_struct};

const SLOTS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hole {
    /// It is never 0.
    pub number: u64,
    pub range: Range<u64>,
    /// Where in the owner's process the old pages now are, if they could be kept.
    pub retained_at: Option<u64>,
    /// How the pages were lost, in the adapter's own encoding.
    pub cause: u8,
}

shared_struct! {
    pub struct Holes {
        /// One more than the highest slot that has been used.
        extent: AtomicU32,
        /// The last word of a slot is a checksum of the others, which also shows a slot that is half written.
        slots: [[AtomicU64; 5]; SLOTS],
    }
}

impl Holes {
    /// For the owner, one thread at a time. Returns the slot, or `None` if all are taken.
    pub fn add(&self, hole: &Hole) -> Option<usize> {
        let slot = self.slots.iter().position(|slot| slot[0].load(Relaxed) == 0)?;
        let words = [
            hole.number << 8 | u64::from(hole.cause),
            hole.range.start,
            hole.range.end,
            hole.retained_at.unwrap_or(0),
        ];
        let all = words.into_iter().chain([checksum(words)]);
        self.slots[slot].iter().zip(all).for_each(|(word, value)| word.store(value, Release));
        self.extent.fetch_max(slot as u32 + 1, Release);
        Some(slot)
    }

    /// For the owner, once no valid key is concerned.
    pub fn remove(&self, slot: usize) {
        self.slots[slot][0].store(0, Release);
    }

    /// The earliest hole, from number `first` on, that overlaps a range.
    pub fn find(&self, first: u64, range: &Range<u64>) -> Option<Hole> {
        let holes = self.slots.iter().take(self.extent.load(Acquire) as usize).filter_map(|slot| {
            let [words @ .., check] = slot.each_ref().map(|word| word.load(Acquire));
            let [name, start, end, retained_at] = words;
            (check == checksum(words)).then(|| Hole {
                number: name >> 8,
                range: start..end,
                retained_at: Some(retained_at).filter(|address| *address != 0),
                cause: name as u8,
            })
        });
        let concerns = |hole: &Hole| {
            hole.number >= first && hole.range.start < range.end && range.start < hole.range.end
        };
        holes.filter(concerns).min_by_key(|hole| hole.number)
    }
}
