//! Requests that wait or are in flight: the window, transactions, timeouts and retries.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::request::Request;

/// VL15 has no flow control, so the requests in flight are bounded.
const WINDOW: usize = 64;
const TIMEOUT: Duration = Duration::from_millis(200);
pub(crate) const MAX_ATTEMPTS: u8 = 8;

#[derive(Clone, Copy)]
struct Attempt {
    request: Request,
    /// A retry keeps it, so that a late response still counts. Linux uses the upper half of the field.
    transaction: u32,
    number: u8,
}

#[derive(Default)]
pub(crate) struct Exchange {
    waiting: VecDeque<Request>,
    timed_out: VecDeque<Attempt>,
    /// In the order of their deadlines.
    in_flight: VecDeque<(Instant, Attempt)>,
    last_transaction: u32,
    pub sent: u64,
    pub retries: u64,
}

impl Exchange {
    pub fn queue(&mut self, requests: impl IntoIterator<Item = Request>) {
        self.waiting.extend(requests);
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.timed_out.is_empty() && self.in_flight.is_empty()
    }

    /// The next request to send and its transaction, if the window has room.
    pub fn send(&mut self, now: Instant) -> Option<(Request, u32)> {
        if self.in_flight.len() >= WINDOW {
            return None;
        }
        let attempt = if let Some(attempt) = self.timed_out.pop_front() {
            self.retries += 1;
            Attempt { number: attempt.number + 1, ..attempt }
        } else {
            let request = self.waiting.pop_front()?;
            self.last_transaction = self.last_transaction.wrapping_add(1);
            Attempt { request, transaction: self.last_transaction, number: 1 }
        };
        self.sent += 1;
        self.in_flight.push_back((now + TIMEOUT, attempt));
        Some((attempt.request, attempt.transaction))
    }

    /// Ends a transaction, if it is open and `fits` accepts its request.
    pub fn finish(&mut self, transaction: u32, fits: impl Fn(Request) -> bool) -> Option<Request> {
        let matches = |attempt: &Attempt| attempt.transaction == transaction && fits(attempt.request);
        let attempt = match self.in_flight.iter().position(|(_, attempt)| matches(attempt)) {
            Some(index) => self.in_flight.remove(index)?.1,
            None => self.timed_out.remove(self.timed_out.iter().position(matches)?)?,
        };
        Some(attempt.request)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.in_flight.front().map(|&(deadline, _)| deadline)
    }

    /// Queues overdue requests again. Fails with one that has had all of its attempts.
    pub fn expire(&mut self, now: Instant) -> Result<(), Request> {
        while let Some(&(_, attempt)) = self.in_flight.front().filter(|&&(deadline, _)| deadline <= now) {
            if attempt.number == MAX_ATTEMPTS {
                return Err(attempt.request);
            }
            self.in_flight.pop_front();
            self.timed_out.push_back(attempt);
        }
        Ok(())
    }
}
