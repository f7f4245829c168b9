//! A queue of posted receives, which its owner fills and senders read.
//!
//! A slot is stamped with its position, so neither side reads an index that the other writes.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use softib_sys::shm::Shared;
use softib_sys::{cpu, shared_struct};

use super::arena::{Arena, Block};
use super::lock::{Held, Lock, Waiting};
use super::segment::{LINE_WORDS, Place, Segment};
use super::switchboard::Member;
use crate::Sge;

// A slot's words. Each scatter entry takes two.
const STAMP: usize = 0;
const WR_ID: usize = 1;
const SGE_COUNT: usize = 2;
const SGES: usize = 3;

shared_struct! {
    /// Used by a shared receive queue alone. A QP's own ring is guarded by the QP's lock.
    #[repr(align(128))]
    struct Sharing {
        lock: Lock,
        limit: AtomicU32,
        taken: AtomicU64,
        /// What `taken` becomes once the receive is stamped in the QP's ring named below.
        intent: AtomicU64,
        intent_ring: AtomicU64,
        intent_position: AtomicU64,
    }
}

#[derive(Clone)]
pub struct ReceiveRing {
    pub place: Place,
    sharing: Shared<Sharing>,
    words: Shared<[AtomicU64]>,
}

/// A posted receive.
#[derive(Clone, Copy)]
pub struct Posted<'a>(&'a [AtomicU64]);

impl<'a> Posted<'a> {
    #[inline]
    pub fn wr_id(self) -> u64 {
        self.0[WR_ID].load(Relaxed)
    }

    #[inline]
    pub fn sges(self) -> impl ExactSizeIterator<Item = Sge> + 'a {
        self.0[SGES..].chunks_exact(2).take(self.0[SGE_COUNT].load(Relaxed) as usize).map(|pair| {
            let second = pair[1].load(Relaxed);
            Sge { address: pair[0].load(Relaxed), length: (second >> 32) as u32, lkey: second as u32 }
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Handover {
    Done { limit_reached: bool },
    Empty,
    Busy,
}

impl ReceiveRing {
    /// `slots` is a power of two.
    pub fn create(
        segment: &Segment,
        arena: &mut Arena,
        slots: u32,
        max_sge: u32,
    ) -> io::Result<(Self, Block)> {
        let lines = (SGES + 2 * max_sge as usize).div_ceil(LINE_WORDS);
        let block = arena.allocate(size_of::<Sharing>() + slots as usize * lines * 64)?;
        Ok((Self::open(segment, Place::new(block.offset, slots, lines as u32))?, block))
    }

    pub fn open(segment: &Segment, place: Place) -> io::Result<Self> {
        let (sharing, words) = segment.queue(place, place.slots() * place.lines_per_slot() * LINE_WORDS)?;
        Ok(Self { place, sharing, words })
    }

    #[inline]
    fn slot(&self, position: u64) -> &[AtomicU64] {
        let length = self.place.lines_per_slot() * LINE_WORDS;
        &self.words[(position as usize & (self.place.slots() - 1)) * length..][..length]
    }

    #[inline]
    pub fn write(&self, position: u64, wr_id: u64, sges: impl ExactSizeIterator<Item = Sge>) {
        let slot = self.slot(position);
        slot[WR_ID].store(wr_id, Relaxed);
        slot[SGE_COUNT].store(sges.len() as u64, Relaxed);
        for (pair, sge) in slot[SGES..].chunks_exact(2).zip(sges) {
            pair[0].store(sge.address, Relaxed);
            pair[1].store(u64::from(sge.length) << 32 | u64::from(sge.lkey), Relaxed);
        }
        slot[STAMP].store(position + 1, Release);
        cpu::prefetch_for_write(&self.slot(position + 1)[STAMP]);
    }

    #[inline]
    pub fn get(&self, position: u64) -> Option<Posted<'_>> {
        let slot = self.slot(position);
        (slot[STAMP].load(Acquire) == position + 1).then_some(Posted(slot))
    }

    #[inline]
    pub fn prefetch(&self, position: u64) {
        cpu::prefetch(&self.slot(position)[STAMP]);
    }

    pub fn limit(&self) -> &AtomicU32 {
        &self.sharing.limit
    }

    /// Moves this shared queue's next receive into a QP's own ring, at `position`.
    pub fn hand_over(&self, member: &Member, segment: &Segment, to: &ReceiveRing, position: u64) -> Handover {
        let Some(_held) = self.lock(member, segment, Waiting::Forbidden) else { return Handover::Busy };
        let sharing = &*self.sharing;
        let taken = sharing.taken.load(Relaxed);
        let Some(posted) = self.get(taken) else { return Handover::Empty };
        sharing.intent_ring.store(to.place.0, Relaxed);
        sharing.intent_position.store(position, Relaxed);
        sharing.intent.store(taken + 1, Release);
        to.write(position, posted.wr_id(), posted.sges());
        sharing.taken.store(taken + 1, Release);
        self.prefetch(taken + 1);
        let limit = sharing.limit.load(Relaxed);
        let limit_reached = limit != 0
            && self.get(taken + u64::from(limit)).is_none()
            && sharing.limit.compare_exchange(limit, 0, Relaxed, Relaxed).is_ok();
        Handover::Done { limit_reached }
    }

    /// Takes the shared queue's lock, finishing a handover that a dead sender began.
    pub fn lock(&self, member: &Member, segment: &Segment, waiting: Waiting) -> Option<Held<'_>> {
        let sharing = &*self.sharing;
        let mut held = waiting.take(&sharing.lock, member)?;
        if held.needs_repair {
            let intent = sharing.intent.load(Acquire);
            if intent == sharing.taken.load(Relaxed) + 1 {
                let ring = Self::open(segment, Place(sharing.intent_ring.load(Relaxed))).ok()?;
                if ring.get(sharing.intent_position.load(Relaxed)).is_some() {
                    sharing.taken.store(intent, Release);
                }
            }
            sharing.intent.store(0, Release);
            held.needs_repair = false;
        }
        Some(held)
    }

    /// Leaves things as a sender would that was killed just before it recorded a handover.
    #[cfg(test)]
    pub fn die_before_recording(&self, member: &Member) {
        self.sharing.taken.fetch_sub(1, Relaxed);
        std::mem::forget(self.sharing.lock.take(member));
    }
}
