//! What a new request has to do with the reads and atomics before it that have not finished.
//!
//! Unless it has a fence, a request may start before those end (IBA 10.8.3.3). Its source may then be read before
//! their results arrive, and its write may land before they fetch.

use std::ops::Range;

use softib_sys::pages::overlap;

use crate::finding::Dependence;
use crate::request::Request;
use crate::verbs::{Operation, SendFlags};

pub struct Dependencies<'a> {
    /// How many reads and atomics can be in flight when it starts.
    pub in_flight: u8,
    /// Whether all of those are reads.
    pub are_reads: bool,
    pub broken: Option<(&'a Request, Dependence)>,
}

/// `earlier` are the unfinished requests, newest first. A QP has at most `max_rd_atomic` reads and atomics in flight,
/// and its later requests wait their turn. `share_memory` confirms that two requests whose entries overlap use the same
/// bytes.
pub fn of<'a>(
    new: &Request,
    earlier: impl Iterator<Item = &'a Request>,
    max_rd_atomic: u8,
    share_memory: impl Fn([&Request; 2]) -> bool,
) -> Dependencies<'a> {
    let window = max_rd_atomic.max(1) - u8::from(new.operation.fetches());
    let mut found = Dependencies { in_flight: 0, are_reads: true, broken: None };
    let mut is_fenced = new.flags.contains(SendFlags::FENCE);
    for request in earlier {
        let is_unordered = !is_fenced && found.in_flight < window;
        if !is_unordered && new.inline_sources.is_empty() {
            break;
        }
        if request.operation.fetches() {
            let dependence = dependence(new, request, &share_memory)
                .filter(|it| is_unordered || *it == Dependence::InlinesItsResult);
            found.broken = found.broken.or(dependence.map(|dependence| (request, dependence)));
            found.in_flight += u8::from(is_unordered);
            found.are_reads &= !is_unordered || matches!(request.operation, Operation::Read(_));
        }
        is_fenced |= request.flags.contains(SendFlags::FENCE);
    }
    found
}

fn dependence(
    new: &Request,
    fetch: &Request,
    share_memory: impl Fn([&Request; 2]) -> bool,
) -> Option<Dependence> {
    let fills = |range: Range<u64>| fetch.buffers().any(|buffer| overlap(&buffer, &range).is_some());
    let changes_target = match (new.operation, fetch.operation) {
        (Operation::Read(_), _) => false,
        // A responder carries atomics out as they arrive.
        (Operation::CompareSwap { .. } | Operation::FetchAdd { .. }, earlier) => {
            matches!(earlier, Operation::Read(_))
        }
        _ => true,
    };
    match (new.target(), fetch.target()) {
        _ if new.inline_sources.iter().any(|span| fills(span.address..span.end())) => {
            Some(Dependence::InlinesItsResult)
        }
        _ if !new.operation.fetches() && new.buffers().any(fills) && share_memory([new, fetch]) => {
            Some(Dependence::SendsItsResult)
        }
        (Some((key, range)), Some((other_key, other))) if changes_target && key == other_key => {
            overlap(&range, &other).map(|_| Dependence::ChangesItsTarget)
        }
        _ => None,
    }
}

/// Whether one of two requests fills a buffer that the other sends.
pub fn fills_source(a: &Request, b: &Request) -> bool {
    a.operation.fetches() != b.operation.fetches()
        && a.buffers().any(|buffer| b.buffers().any(|other| overlap(&buffer, &other).is_some()))
}
