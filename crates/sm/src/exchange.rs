//! Requests that wait or are in flight: the window, transactions, timeouts and retries.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use softib_wire::mad::AttributeId;

/// What an [`Exchange`] needs to know of a request.
pub trait Asked: Copy {
    fn attribute(self) -> AttributeId;

    /// How many times to send the request, given the usual number.
    fn attempts(self, usual: u32) -> u32 {
        usual
    }
}

#[derive(Clone, Copy)]
struct Attempt<Request> {
    request: Request,
    /// The low half of the transaction id. A retry keeps it, so that a late response still counts. MAD layers use the
    /// high half.
    transaction: u32,
    number: u32,
}

/// Sends requests a few at a time, matches their responses, and retries those that time out.
pub struct Exchange<Request> {
    /// The most requests in flight. They are bounded because VL15 has no flow control.
    window: usize,
    timeout: Duration,
    pub attempts: u32,
    waiting: VecDeque<Request>,
    timed_out: VecDeque<Attempt<Request>>,
    /// The requests in flight, in the order of their deadlines.
    in_flight: VecDeque<(Instant, Attempt<Request>)>,
    last_transaction: u32,
    pub sent: u64,
    pub retries: u64,
}

impl<Request: Asked> Exchange<Request> {
    pub fn new(window: usize, timeout: Duration, attempts: u32) -> Self {
        Self {
            window: window.max(1),
            timeout,
            attempts,
            waiting: VecDeque::new(),
            timed_out: VecDeque::new(),
            in_flight: VecDeque::new(),
            last_transaction: 0,
            sent: 0,
            retries: 0,
        }
    }

    pub fn queue(&mut self, requests: impl IntoIterator<Item = Request>) {
        self.waiting.extend(requests);
    }

    pub fn queue_first(&mut self, request: Request) {
        self.waiting.push_front(request);
    }

    /// Drops the requests that are not yet sent and that `is_useless` picks.
    pub fn withdraw(&mut self, is_useless: impl Fn(Request) -> bool) {
        self.waiting.retain(|&request| !is_useless(request));
    }

    /// Forgets every request. Responses that still come are ignored.
    pub fn cancel(&mut self) {
        self.waiting = VecDeque::new();
        self.timed_out.clear();
        self.in_flight.clear();
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.timed_out.is_empty() && self.in_flight.is_empty()
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn next_transaction(&mut self) -> u32 {
        self.last_transaction = self.last_transaction.wrapping_add(1);
        self.last_transaction
    }

    /// The next request to send and its transaction, if the window has room.
    pub fn send(&mut self, now: Instant) -> Option<(Request, u32)> {
        if self.in_flight.len() >= self.window {
            return None;
        }
        let attempt = if let Some(attempt) = self.timed_out.pop_front() {
            self.retries += 1;
            Attempt { number: attempt.number + 1, ..attempt }
        } else {
            let request = self.waiting.pop_front()?;
            Attempt { request, transaction: self.next_transaction(), number: 1 }
        };
        self.sent += 1;
        self.in_flight.push_back((now + self.timeout, attempt));
        Some((attempt.request, attempt.transaction))
    }

    /// Ends a transaction, if it is open and about this attribute.
    pub fn finish(&mut self, transaction: u32, attribute: AttributeId) -> Option<Request> {
        let matches = |attempt: &Attempt<Request>| {
            attempt.transaction == transaction && attempt.request.attribute() == attribute
        };
        let attempt = match self.in_flight.iter().position(|(_, attempt)| matches(attempt)) {
            Some(0) => self.in_flight.pop_front()?.1,
            Some(index) => self.in_flight.remove(index)?.1,
            None => self.timed_out.remove(self.timed_out.iter().position(matches)?)?,
        };
        Some(attempt.request)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.in_flight.front().map(|&(deadline, _)| deadline)
    }

    /// Queues overdue requests again, and returns those that have had all of their attempts.
    pub fn expire(&mut self, now: Instant) -> Vec<Request> {
        let mut unanswered = Vec::new();
        while let Some(&(_, attempt)) = self.in_flight.front().filter(|&&(deadline, _)| deadline <= now) {
            self.in_flight.pop_front();
            if attempt.number >= attempt.request.attempts(self.attempts) {
                unanswered.push(attempt.request);
            } else {
                self.timed_out.push_back(attempt);
            }
        }
        unanswered
    }
}
