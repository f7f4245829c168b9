//! Which pages of a program may be waiting for a payload that is still in an [inbox](crate::inbox).
//!
//! An RDMA write or read must not overtake such a payload, whichever QP it came by. Looking in every inbox would make
//! each one slow, so the owner marks the pages of the receives that it posts with their CQ. Pages share marks, as CQs
//! do, and none is ever cleared: a mark only says which inboxes are worth a look.

use std::sync::atomic::Ordering::Relaxed;

use softib_sys::program::Span;
use softib_verbs::CqHandle;

use crate::record::MAX_CARRIED;
use crate::sync::{AtomicU8, shared_struct};

const PAGE: u64 = 4096;
const MARKS: usize = 1 << 14;
/// CQs whose handles differ by a multiple of this have the same mark.
const CLASSES: u32 = 254;

/// Stands for a set of CQs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(u8);

impl Mark {
    const NO_CQ: Self = Self(0);
    /// For an SRQ's receives, and for a page that several CQs use.
    pub const ANY_CQ: Self = Self(u8::MAX);

    #[inline]
    pub fn of(cq: CqHandle) -> Self {
        Self((cq.0 % CLASSES) as u8 + 1)
    }

    #[inline]
    fn or(self, other: Self) -> Self {
        if self == other || self == Self::NO_CQ || other == Self::NO_CQ {
            Self(self.0 | other.0)
        } else {
            Self::ANY_CQ
        }
    }

    /// Those of its CQs whose handles are below `extent`.
    #[inline]
    pub fn cqs(self, extent: u32) -> impl Iterator<Item = CqHandle> {
        let (first, step) = match self {
            Self::NO_CQ => (extent, 1),
            Self::ANY_CQ => (0, 1),
            Self(class) => (u32::from(class) - 1, CLASSES),
        };
        (first..extent).step_by(step as usize).map(CqHandle)
    }
}

shared_struct! {
    pub struct ReceivePages {
        marks: [AtomicU8; MARKS],
    }
}

impl ReceivePages {
    /// For the owner, before it posts a receive with this buffer.
    #[inline]
    pub fn mark(&self, buffer: Span, mark: Mark) {
        // A datagram's payload may start after room for a GRH.
        for page in self.marks_of(Span { length: buffer.length.min(MAX_CARRIED + 64), ..buffer }) {
            let _ = page
                .fetch_update(Relaxed, Relaxed, |old| Some(mark.or(Mark(old)).0).filter(|new| *new != old));
        }
    }

    /// The CQs that may have a receive in any of these spans.
    #[inline]
    pub fn find(&self, spans: &[Span]) -> Mark {
        let pages = spans.iter().flat_map(|span| self.marks_of(*span));
        pages.fold(Mark::NO_CQ, |sum, page| sum.or(Mark(page.load(Relaxed))))
    }

    #[inline]
    fn marks_of(&self, span: Span) -> impl Iterator<Item = &AtomicU8> {
        (span.address / PAGE..span.end().div_ceil(PAGE))
            .take(MARKS)
            .map(|page| &self.marks[page as usize % MARKS])
    }
}

#[cfg(test)]
mod tests {
    use softib_sys::shm::{self, Mapping, Rights};

    use super::*;

    #[test]
    fn a_span_names_every_cq_that_has_a_receive_on_one_of_its_pages() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut any_span = |longest| Span { address: random.u64(..1 << 20), length: random.u32(1..longest) };
        for _ in 0..100 {
            let mapping =
                Mapping::whole(shm::create("test", MARKS as u64).unwrap(), Rights::ReadWrite).unwrap();
            let pages = mapping.get::<ReceivePages>(0).unwrap();
            let receives = [0, 7, 300, 999].map(|cq| (CqHandle(cq), any_span(MAX_CARRIED)));
            receives.iter().for_each(|(cq, buffer)| pages.mark(*buffer, Mark::of(*cq)));
            for span in (1..20).map(|log| any_span(1 << log)) {
                let reaches = |a: Span, b: Span| (a.end() - 1) / PAGE >= b.address / PAGE;
                let near = Vec::from_iter(
                    receives.iter().filter(|(_, it)| reaches(span, *it) && reaches(*it, span)),
                );
                let found = Vec::from_iter(pages.find(&[span]).cqs(1000));
                assert!(near.iter().all(|(cq, _)| found.contains(cq)));
                assert!(near.len() > 1 || found.len() <= 4 * near.len());
            }
        }
    }
}
