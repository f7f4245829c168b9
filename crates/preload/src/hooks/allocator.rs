//! Hooks on the allocator's calls. They do nothing unless a region is registered.
//!
//! glibc's allocator gives pages back by calls that no hook sees. Two of its ways show from outside: a large block is a
//! mapping of its own, and the heap's end moves down. Other allocators call `munmap` and `madvise` as any program does.
//!
//! These symbols are hidden from `dlsym`, as those of [`super::memory`] are.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use once_cell::race::OnceBool;
use softib_hca::{PageLoss, has_pinned_regions, registrations};
use softib_sys::{frees, pages};

use super::{Next, next};
use crate::{loaded, pinning};

static FREE: Next = Next::new("free\0");
static REALLOC: Next = Next::new("realloc\0");
static TRIM: Next = Next::new("malloc_trim\0");
static BRK: Next = Next::new("brk\0");
static SBRK: Next = Next::new("sbrk\0");

unsafe extern "C" {
    /// The heap's end.
    static __curbrk: *mut c_void;
}

/// Whether the program's allocator is glibc's. Others define glibc's private names too, so the library's own name decides.
#[inline]
fn is_glibcs() -> bool {
    static ANSWER: OnceBool = OnceBool::new();
    // SAFETY: libc defines the function.
    let definer = || unsafe { loaded::next_definer(c"free") }.and_then(|object| object.soname());
    ANSWER.get_or_init(|| definer() == Some(c"libc.so.6"))
}

/// The two words before one of glibc's blocks. The second is the size of all of it, with flags in the low bits.
type Header = [u64; 2];
const IS_MAPPED: u64 = 2;

struct Block {
    bytes: Range<u64>,
    /// Its pages, if it is a mapping of its own.
    mapping: Option<Range<u64>>,
}

impl Block {
    /// Of another allocator's block, only the first byte is known.
    ///
    /// # Safety
    /// `block` is allocated.
    #[inline]
    unsafe fn at(block: *mut c_void) -> Self {
        let start = block.addr() as u64;
        if !is_glibcs() {
            return Self { bytes: start..start + 1, mapping: None };
        }
        // SAFETY: glibc keeps a header before each block.
        let [padding, size] = unsafe { block.cast::<Header>().sub(1).read() };
        let chunk = start - size_of::<Header>() as u64;
        let end = chunk.wrapping_add(size & !7);
        let mapping = (size & IS_MAPPED != 0).then(|| chunk.wrapping_sub(padding)..end);
        // glibc aborts on a header that an overrun has spoilt, and until then nothing may be done on its word.
        Self { bytes: start..end, mapping: mapping.filter(|range| *range == pages::covering(range.clone())) }
    }
}

/// Runs a call that may move the heap's end down.
#[inline]
fn watching_heap<T>(call: impl FnOnce() -> T) -> T {
    // SAFETY: libc defines the word, and a value that another thread is changing is only out of date.
    let end = || unsafe { (&raw const __curbrk).read_volatile() }.addr() as u64;
    let (before, old_end) = (registrations(), end());
    let result = call();
    let new_end = end();
    if new_end < old_end && has_pinned_regions() {
        let [start, end] = [new_end, old_end].map(|address| pages::covering(0..address).end);
        pinning::after_losing(start..end, PageLoss::Freed, before);
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn free(block: *mut c_void) {
    // SAFETY: the argument is the caller's own, as in each hook below.
    unsafe {
        match has_pinned_regions() && !block.is_null() {
            true => free_watched(block),
            false => next!(FREE, fn(*mut c_void) -> (), block),
        }
    }
}

/// # Safety
/// The program is freeing this block.
#[inline(never)]
unsafe fn free_watched(block: *mut c_void) {
    // SAFETY: the caller's promise. The contents of a mapped block are discarded, but for the header that `free` reads.
    unsafe {
        let Block { bytes, mapping } = Block::at(block);
        if frees::is_watched() {
            frees::note(bytes);
        }
        if let Some(mapping) = mapping.filter(pinning::is_pinned) {
            let header = block.cast::<Header>().sub(1);
            let saved = header.read();
            pinning::before_losing(mapping, PageLoss::Freed);
            // libfabric may be catching faults on the old mapping, by userfaultfd, and would never answer this one.
            pages::replace(pages::covering(header.addr() as u64..block.addr() as u64));
            header.write(saved);
        }
        watching_heap(|| next!(FREE, fn(*mut c_void) -> (), block));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: the arguments are the caller's own.
    let call = || unsafe { next!(REALLOC, fn(*mut c_void, usize) -> *mut c_void, block, size) };
    if !has_pinned_regions() || block.is_null() {
        return call();
    }
    // SAFETY: the program may pass only a block that is allocated.
    let (Block { bytes, mapping }, before) = (unsafe { Block::at(block) }, registrations());
    // The block may move, so it must not be in use.
    if frees::is_watched() {
        frees::note(bytes);
    }
    mapping.clone().into_iter().for_each(pinning::distrust);
    let result = watching_heap(call);
    if let Some(mapping) = mapping.filter(|_| !result.is_null() || size == 0) {
        // SAFETY: a block that has stayed is still allocated.
        let kept = (result == block).then(|| unsafe { Block::at(block) }.bytes.end - mapping.start);
        pinning::after_moving(mapping, kept.unwrap_or(0), before);
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn malloc_trim(spare: usize) -> c_int {
    // SAFETY: the argument is the caller's own.
    watching_heap(|| unsafe { next!(TRIM, fn(usize) -> c_int, spare) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn brk(end: *mut c_void) -> c_int {
    // SAFETY: the argument is the caller's own.
    watching_heap(|| unsafe { next!(BRK, fn(*mut c_void) -> c_int, end) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sbrk(change: isize) -> *mut c_void {
    // SAFETY: the argument is the caller's own.
    watching_heap(|| unsafe { next!(SBRK, fn(isize) -> *mut c_void, change) })
}
