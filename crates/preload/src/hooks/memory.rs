//! Hooks on the calls that change the memory map. They do nothing unless a region is registered.
//!
//! UCX, Open MPI and libfabric look these functions up by name and rewrite them, to follow the same changes. They must
//! find libc's and not ours, so the build hides ours from `dlsym`. See `build/hidden_symbols.rs`.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use softib_hca::{PageLoss, has_pinned_regions, registrations};
use softib_sys::{maps, pages};

use super::{Next, next};
use crate::pinning;
use crate::process::as_system_call;

static MMAP: Next = Next::new("mmap\0");
static MUNMAP: Next = Next::new("munmap\0");
static MREMAP: Next = Next::new("mremap\0");
static MADVISE: Next = Next::new("madvise\0");
static MPROTECT: Next = Next::new("mprotect\0");
static SHMDT: Next = Next::new("shmdt\0");

/// The pages that a call names. `None` if there are no regions, or the kernel will refuse the range.
#[inline]
fn watched(address: *mut c_void, length: usize) -> Option<Range<u64>> {
    let start = has_pinned_regions().then(|| address.expose_provenance() as u64)?;
    let range = pages::covering(start..start.checked_add(length as u64)?);
    (range.start == start && length != 0 && range.end <= isize::MAX as u64).then_some(range)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn munmap(address: *mut c_void, length: usize) -> c_int {
    // SAFETY: the range is about to be unmapped, and the arguments are the caller's own, as in each hook below.
    unsafe {
        if let Some(range) = watched(address, length) {
            pinning::before_losing(range, PageLoss::Unmapped);
        }
        next!(MUNMAP, fn(*mut c_void, usize) -> c_int, address, length)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn mmap(
    address: *mut c_void,
    length: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: i64,
) -> *mut c_void {
    // SAFETY: the arguments are the caller's own, or ask for a place that the kernel chooses.
    let map = |address: *mut c_void, flags: c_int| unsafe {
        next!(
            MMAP,
            fn(*mut c_void, usize, c_int, c_int, c_int, i64) -> *mut c_void,
            address,
            length,
            protection,
            flags,
            fd,
            offset
        )
    };
    if flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) == libc::MAP_FIXED
        && let Some(range) = watched(address, length).filter(pinning::is_pinned)
    {
        // A call that fails must leave the old pages in place, so it is first tried elsewhere.
        let trial = map(std::ptr::null_mut(), flags & !(libc::MAP_FIXED | libc::MAP_POPULATE));
        if trial != libc::MAP_FAILED {
            // SAFETY: the trial is ours, and the range is about to be replaced.
            unsafe {
                next!(MUNMAP, fn(*mut c_void, usize) -> c_int, trial, length);
                pinning::before_losing(range, PageLoss::Replaced);
            }
        }
    }
    map(address, flags)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn mmap64(
    address: *mut c_void,
    length: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: i64,
) -> *mut c_void {
    // SAFETY: on a 64-bit machine the two are one function.
    unsafe { mmap(address, length, protection, flags, fd, offset) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn madvise(address: *mut c_void, length: usize, advice: c_int) -> c_int {
    let (range, before) = (watched(address, length), registrations());
    // SAFETY: this advice discards the contents of private mappings.
    let result = unsafe {
        if let Some(range) = range.clone().filter(|_| advice == libc::MADV_DONTNEED) {
            pinning::before_losing(range, PageLoss::Dropped);
        }
        next!(MADVISE, fn(*mut c_void, usize, c_int) -> c_int, address, length, advice)
    };
    if let Some(range) = range.filter(|_| advice == libc::MADV_REMOVE && result == 0) {
        pinning::after_losing(range, PageLoss::Dropped, before);
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn mprotect(address: *mut c_void, length: usize, protection: c_int) -> c_int {
    if let Some(range) = watched(address, length).filter(|_| protection & libc::PROT_WRITE == 0) {
        pinning::distrust(range);
    }
    // SAFETY: the arguments are the caller's own.
    unsafe { next!(MPROTECT, fn(*mut c_void, usize, c_int) -> c_int, address, length, protection) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn mremap(
    old: *mut c_void,
    old_length: usize,
    length: usize,
    flags: c_int,
    new: *mut c_void,
) -> *mut c_void {
    let (source, before) = (watched(old, old_length), registrations());
    let replaced = (flags & libc::MREMAP_FIXED != 0).then(|| watched(new, length)).flatten();
    source.iter().chain(&replaced).cloned().for_each(pinning::distrust);
    // SAFETY: the arguments are the caller's own.
    let result = unsafe {
        next!(
            MREMAP,
            fn(*mut c_void, usize, usize, c_int, ...) -> *mut c_void,
            old,
            old_length,
            length,
            flags,
            new
        )
    };
    if result != libc::MAP_FAILED {
        let kept = if result == old { length as u64 } else { 0 };
        source.into_iter().for_each(|source| pinning::after_moving(source, kept, before));
        replaced.into_iter().for_each(|range| pinning::after_losing(range, PageLoss::Replaced, before));
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn shmdt(address: *mut c_void) -> c_int {
    let area_at = |page: Range<u64>| as_system_call(None, || maps::areas(page).ok()?.pop());
    let area = watched(address, 1).and_then(area_at).map(|area| area.range);
    let before = registrations();
    area.clone().into_iter().for_each(pinning::distrust);
    // SAFETY: the argument is the caller's own.
    let result = unsafe { next!(SHMDT, fn(*mut c_void) -> c_int, address) };
    area.into_iter()
        .filter(|_| result == 0)
        .for_each(|area| pinning::after_losing(area, PageLoss::Unmapped, before));
    result
}
