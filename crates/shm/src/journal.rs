//! Where other processes have written, for an owner whose debugging tool cannot see them do it.
//!
//! Senders note each write here, and the owner tells memcheck of them as it polls.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use softib_sys::program::Span;
use softib_sys::shared_struct;

const FREE: u64 = 0;
/// In place of a length while an entry is being filled. A sender that dies then costs one entry.
const CLAIMED: u64 = u64::MAX;

shared_struct! {
    struct Entry {
        length: AtomicU64,
        address: AtomicU64,
    }
}

shared_struct! {
    /// Senders write it, so it has pages of its own.
    #[repr(align(4096))]
    pub struct Journal {
        has_news: AtomicU32,
        has_overflowed: AtomicU32,
        entries: [Entry; 1024],
    }
}

impl Journal {
    /// Comes before the completion that tells the owner of this write.
    #[cold]
    pub fn note(&self, span: Span) {
        let claim = |entry: &&Entry| entry.length.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok();
        if self.has_overflowed.load(SeqCst) == 0 {
            match self.entries.iter().find(claim) {
                Some(entry) => {
                    entry.address.store(span.address, Relaxed);
                    entry.length.store(span.length.into(), Release);
                }
                None => self.has_overflowed.store(1, SeqCst),
            }
        }
        self.has_news.store(1, SeqCst);
    }

    /// Gives each span to `take`, and returns whether those were all. One thread reads at a time.
    pub fn read(&self, mut take: impl FnMut(Span)) -> bool {
        if self.has_news.swap(0, SeqCst) == 0 {
            return true;
        }
        for entry in &self.entries {
            let length = entry.length.load(Acquire);
            if length != FREE && length != CLAIMED {
                take(Span { address: entry.address.load(Relaxed), length: length as u32 });
                entry.length.store(FREE, Release);
            }
        }
        self.has_overflowed.swap(0, SeqCst) == 0
    }
}
