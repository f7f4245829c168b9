//! The preload library's allocator. It never waits, and never calls libc's.
//!
//! A program may call `connect` or `open` in a signal handler that interrupted `malloc`, or in a child that was
//! forked while another thread was allocating. Our hooks of those calls allocate, so they cannot share libc's locks.
//! Having mappings of our own also keeps our memory out of the program's leak reports.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;

use rustix::mm::{self, MapFlags, ProtFlags};

use crate::spin::{SpinGuard, SpinLock};
use crate::tools;

/// Blocks up to this size are cut from slabs, in powers of two. A larger one is a mapping of its own.
const LARGEST_CUT: usize = 128 << 10;
const SLAB: usize = 512 << 10;
/// What a mapping is sure to be aligned to.
const MAX_ALIGNMENT: usize = 4096;
const POOLS: usize = 8;

/// A caller takes the first pool that is not locked. Whoever holds another may be the code that the caller has
/// interrupted, or a thread that a `fork` left behind, and so may never let go.
pub struct Heap([SpinLock<Pool>; POOLS]);

/// Addresses are those of blocks whose provenance is exposed, and 0 stands for none.
struct Pool {
    /// Free blocks by the logarithm of their size. Each begins with the address of the next.
    free: [usize; LARGEST_CUT.ilog2() as usize + 1],
    /// The part of the newest slab that has never been used.
    next: usize,
    end: usize,
}

impl Heap {
    pub const fn empty() -> Self {
        Self([const { SpinLock::new(Pool { free: [0; _], next: 0, end: 0 }) }; POOLS])
    }

    fn any_pool(&self) -> Option<SpinGuard<'_, Pool>> {
        self.0.iter().find_map(SpinLock::try_lock)
    }

    /// Also returns whether the block has never been used, and so holds zeros.
    fn take(&self, layout: Layout) -> (*mut u8, bool) {
        let size = block_size(layout);
        let (address, is_new) = match (size <= LARGEST_CUT).then(|| self.any_pool()).flatten() {
            _ if layout.align() > MAX_ALIGNMENT => (0, false),
            Some(mut pool) => pool.reuse(size).map_or_else(|| (pool.cut(size), true), |block| (block, false)),
            None => (map(size), true),
        };
        (ptr::with_exposed_provenance_mut(address), is_new)
    }
}

impl Pool {
    fn reuse(&mut self, size: usize) -> Option<usize> {
        let list = &mut self.free[size.ilog2() as usize];
        let block = Some(*list).filter(|block| *block != 0)?;
        // SAFETY: only `add` puts a block on a list, and it has written the link.
        *list = unsafe { ptr::with_exposed_provenance::<usize>(block).read() };
        Some(block)
    }

    fn cut(&mut self, size: usize) -> usize {
        let mut block = self.next.next_multiple_of(size.min(MAX_ALIGNMENT));
        if block + size > self.end {
            block = map(SLAB);
            if block == 0 {
                return 0;
            }
            self.end = block + SLAB;
        }
        self.next = block + size;
        block
    }

    /// # Safety
    /// `block` has `size` bytes, is aligned as `cut` aligns such a block, and is used by nothing else.
    unsafe fn add(&mut self, block: *mut u8, size: usize) {
        let list = &mut self.free[size.ilog2() as usize];
        // SAFETY: the caller's promise, and no block is smaller than a word.
        unsafe { block.cast::<usize>().write(*list) };
        *list = block.expose_provenance();
    }
}

fn block_size(layout: Layout) -> usize {
    match layout.size().max(layout.align()).max(size_of::<usize>()) {
        size if size > LARGEST_CUT => size,
        size => size.next_power_of_two(),
    }
}

/// Returns 0 if there is no memory.
fn map(size: usize) -> usize {
    // SAFETY: the kernel picks the address, so no existing memory is replaced.
    let mapped = unsafe {
        mm::mmap_anonymous(ptr::null_mut(), size, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)
    };
    mapped.inspect(|start| tools::add_heap(start.addr(), size)).map_or(0, |start| start.expose_provenance())
}

// SAFETY: a block is aligned to its size, up to a page, and is in use or on one list, never both.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.take(layout).0
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let (block, is_new) = self.take(layout);
        if !is_new && !block.is_null() {
            // SAFETY: the block was just taken for this layout.
            unsafe { block.write_bytes(0, layout.size()) };
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let size = block_size(layout);
        if size > LARGEST_CUT {
            tools::remove_heap(block.addr(), size);
            // SAFETY: `take` mapped this block with this size, and the caller is done with it.
            let _ = unsafe { mm::munmap(block.cast(), size) };
        // With every pool locked, the block is lost.
        } else if let Some(mut pool) = self.any_pool() {
            // SAFETY: `take` gave the block for this layout, and the caller is done with it.
            unsafe { pool.add(block, size) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_zeroed_and_apart_however_many_pools_are_locked() {
        for locked in [0, 1, POOLS] {
            let heap = Heap::empty();
            let _held = Vec::from_iter((0..locked).map(|_| heap.any_pool()));
            let (mut random, mut live) = (fastrand::Rng::with_seed(1), Vec::new());
            for mark in (1..=u8::MAX).cycle().take(2000) {
                let largest = 1 << random.u32(..19);
                let layout =
                    Layout::from_size_align(random.usize(1..=largest), 1 << random.u32(..13)).unwrap();
                // SAFETY: each block is used within its layout, and given back at most once.
                unsafe {
                    let block = std::slice::from_raw_parts_mut(heap.alloc_zeroed(layout), layout.size());
                    assert!(block.as_ptr().addr().is_multiple_of(layout.align()));
                    assert!(block.iter().all(|byte| *byte == 0));
                    block.fill(mark);
                    live.push((block, layout, mark));
                    if live.len() > 50 {
                        let (block, layout, mark) = live.swap_remove(random.usize(..live.len()));
                        assert!(block.iter().all(|byte| *byte == mark));
                        heap.dealloc(block.as_mut_ptr(), layout);
                    }
                }
            }
        }
    }

    #[test]
    fn a_free_block_is_used_again() {
        let (heap, layout) = (Heap::empty(), Layout::new::<[u8; 5000]>());
        let (block, _) = heap.take(layout);
        // SAFETY: it was just taken for this layout.
        unsafe { heap.dealloc(block, layout) };
        assert_eq!(heap.take(layout), (block, false));
    }
}
