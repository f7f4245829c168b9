//! The preload library's allocator: libc's, except under valgrind.
//!
//! There, what we hold for a device that is never closed would count as the program's leak, since hash
//! tables point into the middle of their blocks. So it comes from mappings that valgrind does not count.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use rustix::mm::{self, MapFlags, ProtFlags};

use super::{ignore_races, valgrind};

/// Blocks up to this size are cut from mappings of this size. A larger one is a mapping of its own.
const SLAB: usize = 1 << 16;
/// What a mapping is sure to be aligned to.
const MAX_ALIGNMENT: usize = 4096;

pub struct Heap {
    is_locked: AtomicBool,
    /// Free blocks by the logarithm of their size. Each begins with the address of the next.
    free: [AtomicPtr<u8>; SLAB.ilog2() as usize + 1],
}

impl Heap {
    pub const fn empty() -> Self {
        Self { is_locked: AtomicBool::new(false), free: [const { AtomicPtr::new(ptr::null_mut()) }; _] }
    }

    /// Recovers from a thread that held the lock when the process forked.
    ///
    /// # Safety
    /// The caller is the process's only thread.
    pub unsafe fn after_fork(&self) {
        if self.is_locked.load(Relaxed) {
            self.free.iter().for_each(|list| list.store(ptr::null_mut(), Relaxed));
            self.is_locked.store(false, Relaxed);
        }
    }

    fn with_list<T>(&self, size: usize, work: impl FnOnce(&AtomicPtr<u8>) -> T) -> T {
        while self.is_locked.swap(true, Acquire) {
            rustix::thread::sched_yield();
        }
        let result = work(&self.free[size.ilog2() as usize]);
        self.is_locked.store(false, Release);
        result
    }

    #[cold]
    fn take(&self, layout: Layout) -> *mut u8 {
        let size = block_size(layout);
        if layout.align() > MAX_ALIGNMENT {
            return ptr::null_mut();
        } else if size > SLAB {
            return map(size);
        }
        // SAFETY: the slab is fresh, and a block on a list is free and begins with its link.
        self.with_list(size, |list| unsafe {
            if list.load(Relaxed).is_null() {
                let slab = map(SLAB);
                if slab.is_null() {
                    return slab;
                }
                (0..SLAB).step_by(size).for_each(|offset| push(list, slab.add(offset)));
            }
            let block = list.load(Relaxed);
            list.store(block.cast::<*mut u8>().read(), Relaxed);
            block
        })
    }

    /// # Safety
    /// `block` came from [`Self::take`] with this layout, and is not used again.
    #[cold]
    unsafe fn give_back(&self, block: *mut u8, layout: Layout) {
        let size = block_size(layout);
        // SAFETY: the caller's promise.
        unsafe {
            match size > SLAB {
                true => drop(mm::munmap(block.cast(), size)),
                false => self.with_list(size, |list| push(list, block)),
            }
        }
    }
}

fn block_size(layout: Layout) -> usize {
    match layout.size().max(layout.align()).max(size_of::<*mut u8>()) {
        size if size > SLAB => size,
        size => size.next_power_of_two(),
    }
}

/// # Safety
/// The list is locked, and the block is free and of its size.
unsafe fn push(list: &AtomicPtr<u8>, block: *mut u8) {
    // SAFETY: a block is at least as large and as aligned as a pointer.
    unsafe { block.cast::<*mut u8>().write(list.swap(block, Relaxed)) }
}

fn map(size: usize) -> *mut u8 {
    // SAFETY: the kernel picks the address, so no existing memory is replaced.
    let mapped = unsafe {
        mm::mmap_anonymous(ptr::null_mut(), size, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)
    };
    mapped.inspect(|start| ignore_races(start.addr(), size)).map_or(ptr::null_mut(), |start| start.cast())
}

// SAFETY: a process is under valgrind from start to end or not at all, so each block goes back to where
// it came from. Our blocks are aligned to their size, up to a page, and no two that are in use overlap.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, as in each function below.
        if valgrind::is_running() { self.take(layout) } else { unsafe { System.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        unsafe {
            if !valgrind::is_running() {
                return System.alloc_zeroed(layout);
            }
            let block = self.take(layout);
            if !block.is_null() && layout.size() <= SLAB {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `alloc`.
        unsafe {
            if valgrind::is_running() { self.give_back(block, layout) } else { System.dealloc(block, layout) }
        }
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`.
        unsafe {
            if !valgrind::is_running() {
                return System.realloc(old, layout, size);
            }
            let new = self.take(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(old, size.min(layout.size()));
                self.give_back(old, layout);
            }
            new
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_do_not_overlap_and_are_used_again() {
        let heap = Heap::empty();
        let layouts = [(1, 1), (24, 8), (24, 8), (8, 128), (5000, 16), (SLAB, 8), (SLAB + 1, 4096)]
            .map(|(size, alignment)| Layout::from_size_align(size, alignment).unwrap());
        let blocks = layouts.map(|layout| (heap.take(layout), layout));
        for (index, (block, layout)) in blocks.iter().enumerate() {
            assert!(!block.is_null() && block.addr().is_multiple_of(layout.align()));
            let is_apart = |(other, its): &(*mut u8, Layout)| {
                other.addr() + its.size() <= block.addr() || block.addr() + layout.size() <= other.addr()
            };
            assert!(blocks[..index].iter().all(is_apart));
        }
        // SAFETY: each block is given back once.
        blocks.iter().for_each(|(block, layout)| unsafe { heap.give_back(*block, *layout) });
        assert_eq!(heap.take(layouts[4]), blocks[4].0);
    }
}
