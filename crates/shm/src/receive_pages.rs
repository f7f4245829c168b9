//! Which pages of a program may be waiting for a payload that is still in an [inbox](crate::inbox).
//!
//! An RDMA write or read must not overtake such a payload, whichever QP it came by. Looking in every inbox would make
//! each one slow, so the owner marks the pages of the receives that it posts. Pages share marks, and none is ever
//! cleared: a mark only says that the inboxes are worth a look.

use std::sync::atomic::Ordering::Relaxed;

use softib_sys::program::Span;

use crate::record::MAX_CARRIED;
use crate::sync::{AtomicU64, shared_struct};

const PAGE: u64 = 4096;
const WORDS: usize = 512;

shared_struct! {
    pub struct ReceivePages {
        marks: [AtomicU64; WORDS],
    }
}

impl ReceivePages {
    /// For the owner, before it posts a receive with this buffer.
    #[inline]
    pub fn mark(&self, buffer: Span) {
        // A datagram's payload may start after room for a GRH.
        for (word, bits) in self.marks_of(Span { length: buffer.length.min(MAX_CARRIED + 64), ..buffer }) {
            if word.load(Relaxed) & bits != bits {
                word.fetch_or(bits, Relaxed);
            }
        }
    }

    #[inline]
    pub fn is_marked(&self, span: Span) -> bool {
        self.marks_of(span).any(|(word, bits)| word.load(Relaxed) & bits != 0)
    }

    #[inline]
    fn marks_of(&self, span: Span) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let (first, last) = (span.address / PAGE, span.end().saturating_sub(1).max(span.address) / PAGE);
        (first / 64..last / 64 + 1).map(move |word| {
            let (low, high) = (first.saturating_sub(word * 64), (last - word * 64).min(63));
            (&self.marks[word as usize % WORDS], u64::MAX << low & u64::MAX >> (63 - high))
        })
    }
}

#[cfg(test)]
mod tests {
    use softib_sys::shm::{self, Mapping, Rights};

    use super::*;

    #[test]
    fn a_span_is_marked_if_it_shares_a_page_with_a_receive() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mapping = Mapping::whole(shm::create("test", PAGE).unwrap(), Rights::ReadWrite).unwrap();
            let pages = mapping.get::<ReceivePages>(0).unwrap();
            let receive = Span { address: random.u64(..1 << 20), length: random.u32(1..MAX_CARRIED) };
            pages.mark(receive);
            for _ in 0..100 {
                let longest = 1 << random.u32(1..20);
                let span = Span { address: random.u64(..1 << 20), length: random.u32(1..longest) };
                let reaches = |a: Span, b: Span| (a.end() - 1) / PAGE >= b.address / PAGE;
                assert_eq!(pages.is_marked(span), reaches(span, receive) && reaches(receive, span));
            }
        }
    }
}
