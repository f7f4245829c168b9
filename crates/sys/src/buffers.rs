//! Memory that this process registers with an adapter for its own use.

use std::ptr::{self, NonNull};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::{io, slice};

use rustix::mm::{self, MapFlags, ProtFlags};

use crate::program::Span;

/// The whole of each [`Buffers`] that exists.
static LIVE: RwLock<Vec<Span>> = RwLock::new(Vec::new());

/// No [`Buffers`] is unmapped while this is kept.
pub(crate) type Held = RwLockReadGuard<'static, Vec<Span>>;

/// Panics unless the bytes lie within live buffers.
#[cold]
pub(crate) fn hold(address: u64, length: usize) -> Held {
    let live = LIVE.read().unwrap_or_else(PoisonError::into_inner);
    let covers =
        |whole: &Span| whole.address <= address && address.saturating_add(length as u64) <= whole.end();
    assert!(length == 0 || live.iter().any(covers), "{address:#x} is not in a buffer");
    live
}

/// Slots of one size. A slot is either the owner's or, from when its span is posted until its completion,
/// the adapter's. Pages cost memory only once touched.
#[derive(Debug)]
pub struct Buffers {
    base: NonNull<u8>,
    count: usize,
    size: usize,
}

impl Buffers {
    pub fn new(count: usize, size: usize) -> io::Result<Self> {
        let (rights, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
        // SAFETY: the kernel chooses the place, so no other memory is touched.
        let base = unsafe { mm::mmap_anonymous(ptr::null_mut(), count * size, rights, flags)? };
        let buffers =
            Self { base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?, count, size };
        LIVE.write().unwrap_or_else(PoisonError::into_inner).push(buffers.whole());
        Ok(buffers)
    }

    pub fn whole(&self) -> Span {
        Span {
            address: self.base.as_ptr().expose_provenance() as u64,
            length: (self.count * self.size) as u32,
        }
    }

    pub fn span(&self, slot: usize) -> Span {
        Span { address: self.whole().address + (slot * self.size) as u64, length: self.size as u32 }
    }

    /// A slot that is the owner's.
    pub fn slot(&mut self, slot: usize) -> &mut [u8] {
        assert!(slot < self.count);
        // SAFETY: it lies within the mapping, `self` is borrowed, and an adapter touches only posted slots.
        unsafe { slice::from_raw_parts_mut(self.base.as_ptr().add(slot * self.size), self.size) }
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        LIVE.write().unwrap_or_else(PoisonError::into_inner).retain(|whole| *whole != self.whole());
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
        let last = buffers.span(1);
        assert!(write(last.address) && !write(last.end() - 1) && !write(8));
        assert_eq!(buffers.slot(1)[..2], [7, 8]);
        drop(buffers);
        assert!(!write(last.address));
    }
}
