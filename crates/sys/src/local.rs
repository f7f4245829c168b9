//! Bytes of this process that a copy may use. Every function here that writes to this process's memory takes one
//! of these, and there is no safe way to make one from a bare address.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::AtomicU64;

use crate::buffers::{self, Held};
use crate::program::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rights {
    Read,
    Write,
    /// It may be written if it lies in [`buffers::Buffers`], which is checked at each use.
    IfInBuffers,
}

/// Like a `&'a [Cell<u8>]`, except that it may be read-only, or the program's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Local<'a> {
    address: u64,
    length: u32,
    rights: Rights,
    _bytes: PhantomData<&'a [Cell<u8>]>,
}

impl<'a> Local<'a> {
    /// # Safety
    /// For all of `'a` the bytes may be used as `rights` say, and no reference rules that out.
    #[inline]
    pub(crate) unsafe fn new(Span { address, length }: Span, rights: Rights) -> Self {
        Self { address, length, rights, _bytes: PhantomData }
    }

    /// A copy that would write to it panics.
    #[inline]
    pub fn of(bytes: &'a [u8]) -> Self {
        // SAFETY: the bytes are borrowed for `'a`, and are only read.
        unsafe { Self::new(span_of(bytes), Rights::Read) }
    }

    #[inline]
    pub fn of_mut(bytes: &'a mut [u8]) -> Self {
        // SAFETY: the bytes are ours alone for `'a`, and any value is a byte.
        unsafe { Self::new(span_of(bytes), Rights::Write) }
    }

    #[inline]
    pub fn shared(words: &'a [AtomicU64]) -> Self {
        // SAFETY: the words are borrowed for `'a`, and atomics may change under a shared reference.
        unsafe { Self::new(span_of(words), Rights::Write) }
    }

    #[inline]
    pub fn span(self) -> Span {
        Span { address: self.address, length: self.length }
    }

    #[inline]
    pub fn length(self) -> u32 {
        self.length
    }

    /// Panics if it has fewer bytes.
    #[inline]
    pub fn first(self, length: u32) -> Self {
        assert!(length <= self.length);
        Self { length, ..self }
    }

    /// What follows its first `skipped` bytes. Panics if it has fewer.
    #[inline]
    pub fn after(self, skipped: u32) -> Self {
        assert!(skipped <= self.length);
        Self { address: self.address + u64::from(skipped), length: self.length - skipped, ..self }
    }

    /// Copies it to the start of `to`. Panics if that is shorter, or read-only.
    #[inline]
    pub fn copy_to(self, to: Local<'_>) {
        let _held = hold([(self, false), (to.first(self.length), true)].into_iter());
        if self.length != 0 {
            // SAFETY: `hold` has checked that the one may be read and the other written, for this length.
            unsafe { ptr::copy(self.pointer(), to.pointer(), self.length as usize) }
        }
    }

    #[inline]
    fn pointer(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address as usize)
    }
}

#[inline]
fn span_of<T>(items: *const [T]) -> Span {
    let length = u32::try_from(items.len() * size_of::<T>()).unwrap_or(u32::MAX);
    Span { address: items.expose_provenance() as u64, length }
}

/// Panics unless each may be read, or written where its flag says so. That stays true while the result is kept.
#[inline]
pub(crate) fn hold<'a>(uses: impl Iterator<Item = (Local<'a>, bool)>) -> Option<Held> {
    let mut held = None;
    for (local, is_written) in uses {
        match local.rights {
            Rights::Read => assert!(!is_written, "a copy would write to borrowed bytes"),
            Rights::Write => {}
            Rights::IfInBuffers => held.get_or_insert_with(buffers::hold).require(local.span()),
        }
    }
    held
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    #[test]
    fn a_copy_stays_within_what_was_borrowed() {
        let mut bytes = [0; 4];
        Local::of(b"abc").after(1).copy_to(Local::of_mut(&mut bytes).after(2));
        assert_eq!(&bytes, b"\0\0bc");
        assert!(catch_unwind(|| Local::of(b"abc").copy_to(Local::of_mut(&mut [0; 2]))).is_err());
        assert!(catch_unwind(|| Local::of(b"abc").copy_to(Local::of(b"def"))).is_err());
        assert!(catch_unwind(|| Local::of(b"abc").after(4).length()).is_err());
    }
}
