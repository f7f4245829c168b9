//! The requests that a QP holds back, and the choice of which to hold. See [`crate::schedule`].

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Instant;

use softib_fabric::{Mode, Policy};
use softib_sys::frees;
use softib_sys::tools::{self, Loan};

use super::buffers::Checksum;
use crate::request::Request;
use crate::verbs::QpHandle;

/// By default a QP holds this many of its first requests. After them the gaps grow with its count of requests.
/// Under a debugging tool it holds them all.
const FIRST_HELD: u64 = 64;
const LONGEST_GAP: u64 = 1 << 14;

pub struct Held {
    pub request: Request,
    /// `None` if it waits only because an earlier request does.
    pub chosen: Option<Chosen>,
    /// It is to run before the reads or atomics in front of it.
    pub overtakes: bool,
}

pub struct Chosen {
    pub since: Instant,
    /// Its source as it was posted, unless that may rightly change.
    pub checksum: Option<Checksum>,
    pub frees: Option<frees::Watch>,
    pub loan: Option<Loan>,
}

/// These requests come after all that are on the send queue.
pub struct HeldQueue {
    pub requests: VecDeque<Held>,
    /// How many of them are reads or atomics.
    pub fetches: usize,
    /// A signalled request that was still held when the QP was moved to ERR, and its place among the QP's requests.
    pub cut_off: Option<Box<(Request, u32)>>,
    /// The schedule has an entry for the QP.
    pub is_scheduled: bool,
    /// The address of the call that posted the last source which the program changed too soon.
    pub faulty_site: Cell<Option<u64>>,
    /// So many more requests pass before one is chosen.
    gap: u64,
    /// How many requests there will have been by then.
    count: u64,
    mode: Mode,
    random: fastrand::Rng,
}

impl HeldQueue {
    pub fn new(Policy { mode, seed, .. }: Policy, qp: QpHandle) -> Self {
        Self {
            requests: VecDeque::new(),
            fetches: 0,
            cut_off: None,
            is_scheduled: false,
            faulty_site: Cell::new(None),
            gap: if mode == Mode::Lenient { u64::MAX } else { 0 },
            count: 0,
            mode,
            random: fastrand::Rng::with_seed(seed ^ u64::from(qp.0) << 32),
        }
    }

    /// Whether so many new requests can all run at once. If not, each must be given to [`Self::chooses_next`].
    #[inline]
    pub fn lets_pass(&mut self, count: usize) -> bool {
        let passes = self.requests.is_empty() && self.gap >= count as u64;
        self.gap -= if passes { count as u64 } else { 0 };
        passes
    }

    pub fn chooses_next(&mut self) -> bool {
        if self.gap != 0 {
            self.gap -= 1;
            return false;
        }
        if self.mode == Mode::Default && self.count + 1 >= FIRST_HELD && !tools::is_present() {
            self.gap = self.random.u64(..(self.count / 4).min(LONGEST_GAP));
        }
        self.count += 1 + self.gap;
        true
    }

    pub fn push(&mut self, held: Held) {
        self.fetches += usize::from(held.request.operation.fetches());
        self.requests.push_back(held);
    }

    pub fn pop(&mut self) -> Option<Held> {
        self.requests
            .pop_front()
            .inspect(|held| self.fetches -= usize::from(held.request.operation.fetches()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(mode: Mode, seed: u64, count: u64) -> Vec<u64> {
        let mut queue = HeldQueue::new(Policy { mode, seed, ..Policy::LENIENT }, QpHandle(3));
        (0..count).filter(|_| !queue.lets_pass(1) && queue.chooses_next()).collect()
    }

    #[test]
    fn the_default_holds_the_first_requests_and_a_thinning_sample_that_follows_the_seed() {
        let sample = chosen(Mode::Default, 1, 1_000_000);
        assert!(sample.iter().copied().take(FIRST_HELD as usize).eq(0..FIRST_HELD));
        assert!((150..400).contains(&sample.len()) && sample[sample.len() - 1] > 980_000, "{sample:?}");
        assert_eq!(sample, chosen(Mode::Default, 1, 1_000_000));
        assert_ne!(sample, chosen(Mode::Default, 2, 1_000_000));
        assert_eq!([Mode::Lenient, Mode::Strict].map(|mode| chosen(mode, 1, 1000).len()), [0, 1000]);
    }
}
