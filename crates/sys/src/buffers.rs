//! Memory that this process registers with an adapter for its own use.

use std::ptr::{self, NonNull};
use std::{io, slice};

use rustix::mm::{self, MapFlags, ProtFlags};

use crate::program::{ProgramMemory, Span};

/// Slots of one size. A slot is either the owner's or, from when its span is posted until its completion,
/// the adapter's. Pages cost memory only once touched.
#[derive(Debug)]
pub struct Buffers {
    base: NonNull<u8>,
    count: usize,
    size: usize,
}

impl Buffers {
    /// For an adapter that is given no address but those of [`Buffers`], and is closed before they are dropped.
    // SAFETY: no type enforces those two conditions, which make `new`'s contract. The one user, netdev's adapter, keeps both.
    pub const MEMORY: ProgramMemory = unsafe { ProgramMemory::new() };

    pub fn new(count: usize, size: usize) -> io::Result<Self> {
        let (rights, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
        // SAFETY: the kernel chooses the place, so no other memory is touched.
        let base = unsafe { mm::mmap_anonymous(ptr::null_mut(), count * size, rights, flags)? };
        Ok(Self { base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?, count, size })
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
        // SAFETY: it is the mapping that `new` made, and no slot is borrowed.
        let _ = unsafe { mm::munmap(self.base.as_ptr().cast(), self.count * self.size) };
    }
}
