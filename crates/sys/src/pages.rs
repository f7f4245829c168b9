//! Keeps pages alive after the program has let go of them, as an adapter's pinning does.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, MsyncFlags, ProtFlags};

use crate::process::keeping_errno;

/// Pages that have been moved to an address which only we know. They are freed with it.
#[derive(Debug)]
pub struct RetainedPages(Range<u64>);

impl RetainedPages {
    /// Moves the pages of `range`, which lies within one mapping and stays mapped. `None`, with nothing changed, before
    /// Linux 5.7, and before 5.13 unless the mapping is private and anonymous.
    ///
    /// # Safety
    /// The owner of the range is discarding its contents: a private mapping reads afterwards as if it were new.
    pub unsafe fn take(range: Range<u64>) -> Option<Self> {
        let (start, length) = parts(&range);
        let hint = distant_place(&range);
        // With these flags Linux takes the fifth argument for a hint, and rustix leaves that one unset.
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP;
        // SAFETY: the caller's promise covers the old place, and the kernel picks a free one for the new.
        let moved =
            keeping_errno(|| unsafe { libc::syscall(libc::SYS_mremap, start, length, length, flags, hint) });
        let moved = ptr::with_exposed_provenance_mut::<std::ffi::c_void>(moved.ok()?);
        // SAFETY: the mapping is ours, and this advice changes no byte of it.
        let _ = unsafe { mm::madvise(moved, length, Advice::LinuxDontFork) };
        let address = moved.expose_provenance() as u64;
        Some(Self(address..address + length as u64))
    }

    pub fn address(&self) -> u64 {
        self.0.start
    }
}

impl Drop for RetainedPages {
    fn drop(&mut self) {
        let (start, length) = parts(&self.0);
        // SAFETY: the mapping is ours, and only system calls are given its address.
        let _ = unsafe { mm::munmap(start, length) };
    }
}

/// Where to keep the pages of `range`. Left to itself, Linux would fill a gap that the program has just made, and that
/// the program may be about to map again. So they go well below the libraries, where its mappings do not reach.
fn distant_place(range: &Range<u64>) -> u64 {
    // Pages that keep their offset in a huge page move without being split.
    const HUGE_PAGE: u64 = 2 << 20;
    static USED: AtomicU64 = AtomicU64::new(0);
    let among_libraries = (&raw const USED).addr() as u64;
    let room = among_libraries / 16;
    let used = USED.fetch_add(range.end.saturating_sub(range.start) + 2 * HUGE_PAGE, Relaxed);
    (among_libraries - 2 * room + used % room).next_multiple_of(HUGE_PAGE) + range.start % HUGE_PAGE
}

/// Puts a new private mapping in the place of some pages. If that fails they stay as they are.
///
/// # Safety
/// Their owner is discarding their contents.
pub unsafe fn replace(range: Range<u64>) {
    let ((start, length), rights) = (parts(&range), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the caller's promise.
    let _ = unsafe { mm::mmap_anonymous(start, length, rights, MapFlags::PRIVATE | MapFlags::FIXED) };
}

/// Whether `mlock` holds any page of the range, which begins at a page.
pub fn is_locked(range: &Range<u64>) -> bool {
    let (start, length) = parts(range);
    // SAFETY: with these flags Linux only looks for a lock.
    unsafe { mm::msync(start, length, MsyncFlags::ASYNC | MsyncFlags::INVALIDATE) == Err(Errno::BUSY) }
}

fn parts(range: &Range<u64>) -> (*mut std::ffi::c_void, usize) {
    (ptr::with_exposed_provenance_mut(range.start as usize), range.end.saturating_sub(range.start) as usize)
}

/// The addresses that two ranges share, if any.
pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> Option<Range<u64>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|both| !both.is_empty())
}

/// The pages that a range touches.
pub fn covering(range: Range<u64>) -> Range<u64> {
    let page = rustix::param::page_size() as u64;
    range.start & !(page - 1)..range.end.checked_next_multiple_of(page).unwrap_or(u64::MAX)
}
