//! The memory of the program that we are loaded into, reached by the addresses it gives us.

use std::ptr;
use std::sync::atomic::AtomicU64;

use crate::buffers::{self, Held};

/// Leave to use addresses in this process as an adapter would.
#[derive(Clone, Copy, Debug)]
pub struct ProgramMemory {
    /// It follows only addresses in live [`buffers::Buffers`], and panics on any other. Copies that the kernel makes
    /// are not checked: like writes to `/proc/self/mem`, they are beyond what types can rule out.
    is_confined: bool,
}

/// A run of bytes in some process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub address: u64,
    pub length: u32,
}

impl Span {
    /// The bytes of a buffer of our own, which must outlive every use of the span.
    #[inline]
    pub fn of<T>(items: &[T]) -> Self {
        Self { address: items.as_ptr().expose_provenance() as u64, length: size_of_val(items) as u32 }
    }

    /// Like [`Span::of`], for a buffer that will be written.
    #[inline]
    pub fn of_mut(bytes: &mut [u8]) -> Self {
        Self { address: bytes.as_mut_ptr().expose_provenance() as u64, length: bytes.len() as u32 }
    }

    #[inline]
    pub fn end(self) -> u64 {
        self.address.saturating_add(self.length.into())
    }
}

impl ProgramMemory {
    /// # Safety
    /// The holder may pass only addresses that the program has handed over for that use (a
    /// registered region, inline data, a command's response), or a [`Span`] of a live buffer.
    pub const unsafe fn new() -> Self {
        Self { is_confined: false }
    }

    /// For an adapter that is given no address but those of [`buffers::Buffers`].
    pub const BUFFERS: Self = Self { is_confined: true };

    /// While the result is kept, these bytes are valid: by a check, or by the contract of `new`.
    #[inline]
    fn hold(self, address: u64, length: usize) -> Option<Held> {
        self.is_confined.then(|| buffers::hold(address, length))
    }

    #[inline]
    pub fn read(self, address: u64, into: &mut [u8]) {
        let _held = self.hold(address, into.len());
        // SAFETY: the slice is valid for its length, and the address is held.
        unsafe { copy(pointer(address), into.as_mut_ptr(), into.len()) }
    }

    #[inline]
    pub fn write(self, address: u64, bytes: &[u8]) {
        let _held = self.hold(address, bytes.len());
        // SAFETY: as in `read`.
        unsafe { copy(bytes.as_ptr(), pointer(address), bytes.len()) };
        crate::tools::mark_initialised(address, bytes.len() as u64);
    }

    /// Copies `from` into shared memory, `offset` bytes into `words`.
    #[inline]
    pub fn read_into_shared(self, from: Span, words: &[AtomicU64], offset: usize) {
        let length = from.length as usize;
        let _held = self.hold(from.address, length);
        // SAFETY: `within` checks the bounds, atomics may be written through a shared reference,
        // and the span is held.
        unsafe { copy(pointer(from.address), within(words, offset, length), length) }
    }

    /// Fills `to` from shared memory, starting `offset` bytes into `words`.
    #[inline]
    pub fn write_from_shared(self, to: Span, words: &[AtomicU64], offset: usize) {
        let length = to.length as usize;
        let _held = self.hold(to.address, length);
        // SAFETY: as in `read_into_shared`.
        unsafe { copy(within(words, offset, length), pointer(to.address), length) }
    }
}

#[inline]
fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

#[inline]
fn within(words: &[AtomicU64], offset: usize, length: usize) -> *mut u8 {
    assert!(offset + length <= size_of_val(words));
    words.as_ptr().cast::<u8>().cast_mut().wrapping_add(offset)
}

/// # Safety
/// Unless `length` is 0, both ranges are valid and do not overlap.
#[inline]
unsafe fn copy(from: *const u8, to: *mut u8, length: usize) {
    if length != 0 {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(from, to, length) }
    }
}
