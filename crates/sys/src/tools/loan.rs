//! A request's buffers, while they are the adapter's.
//!
//! AddressSanitizer and memcheck report an access as it is made, if the bytes are poisoned. ThreadSanitizer keeps a
//! history, so it is shown the adapter's access at the end, and finds the program's there. Helgrind is
//! only kept from reporting the adapter's access.

use super::sanitizers::{RUNTIME, call};
use super::threads::this_thread;
use super::{
    HELGRIND, Handoff, addresses, fiber, has, has_thread_sanitizer, ignore_races, is_present, poison,
    poisoned,
};
use crate::program::Span;

const PAGE: usize = 4096;

/// Dropping it gives the buffers back.
pub struct Loan {
    buffers: Box<[Span]>,
    poster: usize,
}

impl Loan {
    /// For the thread that posts. `None` if there are no buffers, or no tool.
    pub fn begin(buffers: impl Iterator<Item = Span>) -> Option<Self> {
        let buffers = is_present().then(|| buffers.collect::<Box<_>>()).filter(|it| !it.is_empty())?;
        let loan = Self { buffers, poster: this_thread() };
        call(RUNTIME.release, [loan.name(), 0]);
        Some(loan)
    }

    /// An address that no other loan has.
    fn name(&self) -> usize {
        self.buffers.as_ptr().addr()
    }

    /// Has AddressSanitizer or memcheck report any access, a read or a write, until the loan ends.
    pub fn poison(&self) {
        if poison::is_possible() {
            let mut poisoned = poisoned::lock();
            self.buffers.iter().for_each(|span| poisoned.add(addresses(*span), self.name()));
        }
    }

    /// Has ThreadSanitizer report the accesses since the post that race with the adapter's, which it shows at `site`.
    ///
    /// The adapter's access stays in the history. It is ordered only before a completion of the QP, an asynchronous
    /// event, [`Handoff::Fetches`], and the end of the poster's next verb.
    pub fn report_races(&self, is_written: bool, qpn: u32, site: u64) {
        if !has_thread_sanitizer() {
            return;
        }
        let pages = || {
            let numbers = self
                .buffers
                .iter()
                .map(|span| addresses(*span))
                .map(|it| it.start / PAGE..it.end.div_ceil(PAGE));
            numbers.flat_map(|numbers| numbers.take(Handoff::NAMES)).map(Handoff::Page)
        };
        let _one_at_a_time = poisoned::lock();
        fiber::run(c"the adapter", |fiber| {
            call(RUNTIME.acquire, [self.name(), 0]);
            pages().for_each(Handoff::observe);
            self.buffers.iter().for_each(|span| fiber.access(*span, is_written, site));
            pages()
                .chain([
                    Handoff::Qp(qpn),
                    Handoff::Fetches(qpn),
                    Handoff::Poster(self.poster),
                    Handoff::OtherEvent,
                ])
                .for_each(Handoff::publish);
        });
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // Helgrind records even a silenced thread's accesses, and this one is about to use the buffers.
        if has(HELGRIND) && self.poster != this_thread() {
            self.buffers.iter().for_each(|span| ignore_races(span.address as usize, span.length as usize));
        }
        if poison::is_possible() {
            let mut poisoned = poisoned::lock();
            self.buffers.iter().for_each(|span| poisoned.lift(span.address as usize, self.name()));
        }
    }
}
