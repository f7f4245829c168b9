//! A word in shared memory that the kernel itself changes when its holder dies or calls `exec`.
//!
//! It is a robust futex. The change is visible before the holder's parent is told, so whoever has
//! waited for a process never finds it still answering.

use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

const OWNER_DIED: u32 = 0x4000_0000;

crate::shared_struct! {
    pub struct Lifeline {
        word: AtomicU32,
    }
}

/// `struct robust_list_head` of `linux/futex.h`.
#[repr(C)]
struct ListHead {
    first: *const Entry,
    futex_offset: isize,
    pending: *const Entry,
}

#[repr(C)]
struct Entry {
    next: *const ListHead,
}

impl Lifeline {
    #[inline]
    pub fn is_cut(&self) -> bool {
        self.word.load(Acquire) & OWNER_DIED != 0
    }

    /// The id of the thread that holds it.
    pub fn holder(&self) -> u32 {
        self.word.load(Acquire) & !OWNER_DIED
    }

    /// Holds the lifeline while `body` runs, and cuts it afterwards. It replaces libc's list of
    /// robust mutexes for good, so it is for threads of our own.
    pub fn hold(&self, body: impl FnOnce()) {
        struct Held<'a>(&'a Lifeline);
        impl Drop for Held<'_> {
            fn drop(&mut self) {
                self.0.word.store(OWNER_DIED, Release);
                set_robust_list(ptr::null());
            }
        }

        let mut entry = Entry { next: ptr::null() };
        let first = &raw mut entry;
        let futex_offset = (self.word.as_ptr() as isize).wrapping_sub(first as isize);
        let head = ListHead { first, futex_offset, pending: ptr::null() };
        // SAFETY: `first` points at `entry`, which nothing else refers to.
        unsafe { first.write_volatile(Entry { next: &raw const head }) };
        self.word.store(crate::process::thread_id(), Release);
        let _held = Held(self);
        set_robust_list(&raw const head);
        body();
    }
}

fn set_robust_list(head: *const ListHead) {
    // SAFETY: the kernel only records the address, and `hold` withdraws it before the list is gone.
    unsafe { libc::syscall(libc::SYS_set_robust_list, head, size_of::<ListHead>()) };
}
