//! A queue of posted receives, which its owner fills and senders only read.
//!
//! A slot is stamped with its position, so neither side reads an index that the other writes.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use softib_verbs::{Key, Lkey};

use crate::place::{LINE_WORDS, Place};
use crate::sync::{AtomicU64, Shared, prefetch, prefetch_for_write};

// A slot's words. Each scatter entry takes two.
const STAMP: usize = 0;
const WR_ID: usize = 1;
const ENTRY_COUNT: usize = 2;
const ENTRIES: usize = 3;

/// The most scatter entries that a receive can have.
pub const MAX_ENTRIES: usize = 30;

#[derive(Clone)]
pub struct ReceiveRing {
    pub place: Place,
    words: Shared<[AtomicU64]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScatterEntry {
    pub address: u64,
    pub length: u32,
    pub lkey: Lkey,
}

/// A posted receive: the words of its slot.
#[derive(Clone, Copy)]
pub struct Posted<'a>(pub(crate) &'a [AtomicU64]);

impl<'a> Posted<'a> {
    #[inline]
    pub fn wr_id(self) -> u64 {
        self.0[WR_ID].load(Relaxed)
    }

    #[inline]
    pub fn entries(self) -> impl ExactSizeIterator<Item = ScatterEntry> + 'a {
        let count = (self.0[ENTRY_COUNT].load(Relaxed) as usize).min(MAX_ENTRIES);
        self.0[ENTRIES..].chunks_exact(2).take(count).map(|pair| {
            let second = pair[1].load(Relaxed);
            ScatterEntry {
                address: pair[0].load(Relaxed),
                length: (second >> 32) as u32,
                lkey: Lkey(Key(second as u32)),
            }
        })
    }

    /// Writes all of a slot but its stamp.
    #[inline]
    pub(crate) fn fill(self, wr_id: u64, entries: impl ExactSizeIterator<Item = ScatterEntry>) {
        self.0[WR_ID].store(wr_id, Relaxed);
        self.0[ENTRY_COUNT].store(entries.len() as u64, Relaxed);
        for (pair, entry) in self.0[ENTRIES..].chunks_exact(2).zip(entries) {
            pair[0].store(entry.address, Relaxed);
            pair[1].store(u64::from(entry.length) << 32 | u64::from(entry.lkey.0.0), Relaxed);
        }
    }

    #[inline]
    pub(crate) fn stamp(self) -> &'a AtomicU64 {
        &self.0[STAMP]
    }
}

/// The cache lines of a slot with room for this many entries.
pub const fn slot_lines(entries: usize) -> usize {
    (ENTRIES + 2 * entries).div_ceil(LINE_WORDS)
}

impl ReceiveRing {
    /// `words` are as many as the place's shape says.
    pub(crate) fn new(place: Place, words: Shared<[AtomicU64]>) -> Self {
        Self { place, words }
    }

    #[inline]
    fn slot(&self, position: u64) -> Posted<'_> {
        let length = self.place.slot_words();
        Posted(&self.words[(position as usize & (self.place.slots() - 1)) * length..][..length])
    }

    /// For the owner.
    #[inline]
    pub fn write(&self, position: u64, wr_id: u64, entries: impl ExactSizeIterator<Item = ScatterEntry>) {
        let slot = self.slot(position);
        slot.fill(wr_id, entries);
        slot.stamp().store(position + 1, Release);
        prefetch_for_write(self.slot(position + 1).stamp());
    }

    /// The receive that was posted after `position` others, if it has been.
    #[inline]
    pub fn get(&self, position: u64) -> Option<Posted<'_>> {
        Some(self.slot(position)).filter(|slot| slot.stamp().load(Acquire) == position + 1)
    }

    #[inline]
    pub fn prefetch(&self, position: u64) {
        prefetch(self.slot(position).stamp());
    }
}
