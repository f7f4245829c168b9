//! An array in a segment that takes space only as it grows. Its items never move.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use softib_sys::shm::{Shareable, Shared};

use crate::arena::Arena;
use crate::chunks::Chunks;

const PARTS: usize = 11;

/// Where each part is in the segment, or 0 until its owner has made it.
pub type PartOffsets = [AtomicU64; PARTS];

/// Its first part has `FIRST_PART` items, a power of two, and each further part twice as many as the one before.
pub struct GrowingArray<T, const FIRST_PART: u64> {
    mapped: [OnceLock<Shared<[T]>>; PARTS],
    offsets: Shared<PartOffsets>,
    chunks: Arc<Chunks>,
}

/// The part that holds an item, and the item's position in it.
#[inline]
fn locate<const FIRST_PART: u64>(index: u32) -> (usize, usize) {
    let shifted = u64::from(index) + FIRST_PART;
    ((shifted.ilog2() - FIRST_PART.ilog2()) as usize, (shifted ^ 1 << shifted.ilog2()) as usize)
}

impl<T: Shareable, const FIRST_PART: u64> GrowingArray<T, FIRST_PART> {
    pub const MAX_ITEMS: u32 = FIRST_PART as u32 * ((1 << PARTS) - 1);

    pub fn open(chunks: &Arc<Chunks>, offsets_at: usize) -> io::Result<Self> {
        Ok(Self {
            mapped: Default::default(),
            offsets: chunks.get(offsets_at as u64)?,
            chunks: Arc::clone(chunks),
        })
    }

    /// `None` if the array has not grown that far. It fails if this process cannot map the item.
    #[inline]
    pub fn get(&self, index: u32) -> io::Result<Option<&T>> {
        let (part, position) = locate::<FIRST_PART>(index);
        Ok(self.part(part)?.and_then(|items| items.get(position)))
    }

    /// As [`Self::get`], for an item that is to be kept.
    pub fn share(&self, index: u32) -> io::Result<Option<Shared<T>>> {
        let (part, position) = locate::<FIRST_PART>(index);
        Ok(self.part(part)?.and_then(|items| items.item(position)))
    }

    /// For the owner: makes an item all zeros again, and frees the pages that it has to itself.
    pub fn clear(&self, index: u32) -> io::Result<()> {
        let (part, position) = locate::<FIRST_PART>(index);
        let start = self.offsets.get(part).map(|offset| offset.load(Acquire)).filter(|start| *start != 0);
        let offset = start.ok_or(io::ErrorKind::InvalidData)? + (position * size_of::<T>()) as u64;
        self.chunks.punch_hole(offset, size_of::<T>() as u64)
    }

    /// For the owner. From now on it can get this item without fail. A new item is all zeros.
    pub fn grow_to_hold(&self, index: u32, arena: &mut Arena) -> io::Result<()> {
        let (part, _) = locate::<FIRST_PART>(index);
        let offset = self.offsets.get(part).ok_or(rustix::io::Errno::NOMEM)?;
        if offset.load(Acquire) == 0 {
            offset.store(arena.allocate(size_of::<T>() * (FIRST_PART << part) as usize)?.offset, Release);
        }
        self.part(part).map(drop)
    }

    #[inline]
    fn part(&self, part: usize) -> io::Result<Option<&Shared<[T]>>> {
        match self.mapped.get(part).and_then(OnceLock::get) {
            Some(items) => Ok(Some(items)),
            None => self.map(part),
        }
    }

    #[cold]
    fn map(&self, part: usize) -> io::Result<Option<&Shared<[T]>>> {
        let Some(offset @ 1..) = self.offsets.get(part).map(|offset| offset.load(Acquire)) else {
            return Ok(None);
        };
        let items = self.chunks.slice(offset, (FIRST_PART << part) as usize)?;
        Ok(Some(self.mapped[part].get_or_init(|| items)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_index_has_a_place_of_its_own() {
        let places = (0..PARTS).flat_map(|part| (0..16 << part).map(move |position| (part, position)));
        let most = GrowingArray::<AtomicU64, 16>::MAX_ITEMS;
        assert!((0..most).map(locate::<16>).eq(places));
        assert!(locate::<16>(most).0 == PARTS && locate::<16>(u32::MAX).0 > PARTS);
    }
}
