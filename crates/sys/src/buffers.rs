//! Memory that this process registers with an adapter for its own use.

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::{io, slice};

use rustix::mm::{self, MapFlags, ProtFlags};

use crate::program::Span;

/// Each [`Buffers`] that exists, and each [guest's memory](crate::guest).
static LIVE: RwLock<Vec<Entry>> = RwLock::new(Vec::new());

struct Entry {
    whole: Range<u64>,
    /// The slot to which its owner may have a reference.
    borrowed: Option<Span>,
}

/// While this is kept, no [`Buffers`] is unmapped and no slot is borrowed afresh.
pub(crate) struct Held(RwLockReadGuard<'static, Vec<Entry>>);

#[cold]
pub(crate) fn hold() -> Held {
    Held(LIVE.read().unwrap_or_else(PoisonError::into_inner))
}

/// Lets adapters use a mapping, to which no reference exists.
pub(crate) fn list(whole: Range<u64>) {
    LIVE.write().unwrap_or_else(PoisonError::into_inner).push(Entry { whole, borrowed: None });
}

/// Once this returns, no adapter holds the mapping that starts here.
pub(crate) fn unlist(start: u64) {
    LIVE.write().unwrap_or_else(PoisonError::into_inner).retain(|entry| entry.whole.start != start);
}

impl Held {
    /// Panics unless the bytes lie within live buffers, and outside a borrowed slot.
    #[cold]
    pub(crate) fn require(&self, span: Span) {
        let is_apart = |slot: Span| slot.end() <= span.address || span.end() <= slot.address;
        let covers = |Entry { whole, borrowed }: &Entry| {
            whole.start <= span.address && span.end() <= whole.end && borrowed.is_none_or(is_apart)
        };
        assert!(span.length == 0 || self.0.iter().any(covers), "{:#x} is not in a lent buffer", span.address);
    }
}

/// Slots of one size. A slot is either the owner's or, from when its span is posted until its completion,
/// the adapter's. Pages cost memory only once touched.
#[derive(Debug)]
pub struct Buffers {
    base: NonNull<u8>,
    count: usize,
    size: usize,
    borrowed: Option<usize>,
}

impl Buffers {
    pub fn new(count: usize, size: usize) -> io::Result<Self> {
        let length = count.checked_mul(size).filter(|length| u32::try_from(*length).is_ok());
        let length = length.ok_or(io::ErrorKind::OutOfMemory)?;
        let (rights, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
        // SAFETY: the kernel chooses the place, so no other memory is touched.
        let base = unsafe { mm::mmap_anonymous(ptr::null_mut(), length, rights, flags)? };
        let buffers = Self {
            base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?,
            count,
            size,
            borrowed: None,
        };
        list(buffers.whole().address..buffers.whole().end());
        Ok(buffers)
    }

    pub fn whole(&self) -> Span {
        Span {
            address: self.base.as_ptr().expose_provenance() as u64,
            length: (self.count * self.size) as u32,
        }
    }

    /// Gives a slot to the adapter.
    pub fn lend(&mut self, slot: usize) -> Span {
        self.set_borrowed(None);
        self.span(slot)
    }

    /// A slot that is the owner's. A copy that reaches it before the next [`Self::lend`] panics.
    pub fn slot(&mut self, slot: usize) -> &mut [u8] {
        assert!(slot < self.count);
        self.set_borrowed(Some(slot));
        // SAFETY: it lies within the mapping. `Held::require` now keeps copies out of it, until a call that needs
        // `self` again.
        unsafe { slice::from_raw_parts_mut(self.base.as_ptr().add(slot * self.size), self.size) }
    }

    fn span(&self, slot: usize) -> Span {
        Span { address: self.whole().address + (slot * self.size) as u64, length: self.size as u32 }
    }

    fn set_borrowed(&mut self, slot: Option<usize>) {
        if std::mem::replace(&mut self.borrowed, slot) != slot {
            let mut live = LIVE.write().unwrap_or_else(PoisonError::into_inner);
            let own = live.iter_mut().filter(|entry| entry.whole.start == self.whole().address);
            own.for_each(|entry| entry.borrowed = slot.map(|slot| self.span(slot)));
        }
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        unlist(self.whole().address);
        // SAFETY: it is the mapping that `new` made, no slot is borrowed, and no adapter can hold it any more.
        let _ = unsafe { mm::munmap(self.base.as_ptr().cast(), self.count * self.size) };
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;
    use crate::program::ProgramMemory;

    #[test]
    fn a_confined_adapter_reaches_only_live_buffers() {
        let write = |address| catch_unwind(|| ProgramMemory::BUFFERS.write(address, &[7, 8])).is_ok();
        let mut buffers = Buffers::new(2, 4096).unwrap();
        let last = buffers.lend(1);
        assert!(write(last.address) && !write(last.end() - 1) && !write(8));
        assert_eq!(buffers.slot(1)[..2], [7, 8]);
        assert!(!write(last.address) && !write(last.address - 1) && write(last.address - 2));
        assert!(write(buffers.lend(1).address));
        drop(buffers);
        assert!(!write(last.address));
    }
}
