//! The RC, UC and UD transports.
//!
//! Every request passes through [`transmit`], which knows its path, its PSNs and its packets, and
//! which can be called again for a request that had to wait.

mod addressing;
mod link;
mod local;
mod multicast;
mod one_sided;
mod packets;
mod passage;
mod recording;
mod segments;
mod tap;
mod teamwork;
mod two_sided;
mod visit;

use std::collections::VecDeque;
use std::sync::PoisonError;

use softib_sys::peer::Direction;

pub(crate) use self::link::Links;
use self::link::Origin;
use self::local::Spans;
use self::multicast::Audience;
pub(crate) use self::packets::psn_count;
pub(crate) use self::passage::{Loss, Transit};
use self::recording::Beginning;
pub use self::recording::RecordedRequest;
use self::visit::Visit;
use crate::limits::MAX_MESSAGE;
use crate::qp::{Progress, Qp, Request};
use crate::words::{Count, counted};
use crate::{Context, Operation, QpKind, Status};

/// Why a request did not complete.
#[derive(Debug)]
pub(crate) enum Halt {
    /// Another process is in the way. Nothing was sent.
    Busy,
    /// The responder had no receive, and gave this RNR timer.
    NoReceive(u8),
    /// The request, or its answer, was dropped.
    NoAnswer(String),
    /// A cable lost one of its packets, or its answer. Only RC says so.
    Lost(Box<Loss>),
    Failed(Status, String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    Counted,
    /// Made before an RNR timer is up, in case a receive has been posted. If none has, it leaves no
    /// trace. It stands for the credits by which adapters avoid such waits.
    Early,
}

/// Tries a QP's first request, and those after it that can go with it. Returns how many succeeded.
#[inline]
pub(crate) fn transmit(context: &Context, qp: &mut Qp, attempt: Attempt) -> Result<usize, Halt> {
    let (qpn, kind, pd, is_resuming) = (qp.qpn, qp.kind, qp.pd.handle, qp.sends.has_begun());
    let origin =
        Origin { context, qpn, kind, pd, attributes: &qp.attributes, is_resuming, is_paging: false.into() };
    let sends = &mut qp.sends;
    let first = &sends.requests[0];
    let bind_failed = |why| Halt::Failed(Status::WindowBind, why);
    let _fetching = match &first.operation {
        Operation::Bind(binding) => {
            sends.local_requests = sends.local_requests.wrapping_add(1);
            return context.bind_window(binding, origin.pd, origin.qpn).map(|()| 1).map_err(bind_failed);
        }
        Operation::Invalidate(rkey) => {
            sends.local_requests = sends.local_requests.wrapping_add(1);
            return context.invalidate_window(*rkey, origin.pd).map(|()| 1).map_err(bind_failed);
        }
        operation => {
            operation.fetches().then(|| context.fetching.read().unwrap_or_else(PoisonError::into_inner))
        }
    };
    check_length(first)?;
    if first.datagram.as_ref().is_some_and(|datagram| datagram.pd != origin.pd) {
        let why = "its address handle belongs to another protection domain";
        return Err(Halt::Failed(Status::LocalQpOperation, why.to_owned()));
    }
    let mut local = Spans::new();
    // An adapter needs a read's or an atomic's lkey only for the answer, so the responder has its say first.
    let fault_on_answer = match local::resolve(&origin, first, &mut local) {
        Ok(()) => None,
        Err(halt) if first.operation.fetches() => {
            local.clear();
            Some(halt)
        }
        Err(halt) => return Err(halt),
    };
    let link = qp.links.select(&origin, first)?;
    if origin.kind == QpKind::Ud && first.length > link.mtu().bytes().into() {
        let why = format!(
            "a datagram of {} exceeds the MTU of {}",
            counted(first.length, "byte"),
            Count(link.mtu().bytes())
        );
        return Err(Halt::Failed(Status::LocalLength, why));
    }
    let beginning = context.is_recorded.then(Beginning::now);
    let is_tapped = link.path.is_tapped;
    let reached = if is_tapped { passage::depart(&origin, link, sends, &local, attempt)? } else { None };
    let requests = &mut sends.requests;
    let mut outcome = match origin.kind == QpKind::Ud && link.path.flow.dlid.is_multicast() {
        true => {
            let audience =
                Audience { skips_sender: qp.blocks_own_multicast, reached, unserved: &mut sends.unserved };
            multicast::send(&origin, link, &mut requests[0], &local, audience)
        }
        false => link.reach.visit(&origin, &link.path, |visit| deliver(&visit, requests, &local)),
    };
    if is_tapped {
        outcome = passage::come_back(&origin, link, sends, &local, outcome);
    } else {
        let (sent, answered) = match &outcome {
            Ok(count) => (*count, origin.kind == QpKind::Rc),
            Err(Halt::Busy) => (0, false),
            Err(Halt::NoReceive(_)) if attempt == Attempt::Early => (0, false),
            Err(_) => (1, false),
        };
        requests.iter().take(sent).for_each(|request| link.count(&origin, request, answered));
    }
    if let (Some(beginning), Ok(count)) = (beginning, &outcome) {
        beginning.record(context, link, sends.requests.iter().take(*count));
    }
    outcome.and_then(|count| fault_on_answer.map_or(Ok(count), Err))
}

#[inline]
fn check_length(request: &Request) -> Result<(), Halt> {
    let needs_word = matches!(
        request.operation,
        Operation::CompareSwap { .. } | Operation::FetchAdd { .. } | Operation::AtomicWrite(_)
    );
    let limit = match request.length {
        length if needs_word && length != 8 => "an atomic takes exactly 8",
        length if length > MAX_MESSAGE.into() => "a message holds at most 2 GiB",
        _ => return Ok(()),
    };
    Err(Halt::Failed(
        Status::LocalLength,
        format!("its buffers total {}, and {limit}", counted(request.length, "byte")),
    ))
}

/// The responder's part, and the journey of its answer.
#[inline]
fn deliver(visit: &Visit<'_>, requests: &mut VecDeque<Request>, local: &Spans) -> Result<usize, Halt> {
    let lost_answer = visit.lost_answer();
    let (count, result) = match (requests[0].progress, lost_answer) {
        (Progress::Executed(result), _) => (1, result),
        (_, None) => execute(visit, requests, local)?,
        // A read has no effect until its answer arrives.
        (_, Some(why)) if matches!(requests[0].operation, Operation::Read(_)) => {
            return Err(Halt::NoAnswer(why.to_owned()));
        }
        (_, Some(why)) => execute(visit, requests, local).map_err(|halt| match halt {
            Halt::NoReceive(_) | Halt::Failed(..) => Halt::NoAnswer(why.to_owned()),
            halt => halt,
        })?,
    };
    if let Some(why) = lost_answer {
        requests[0].progress = Progress::Executed(result);
        return Err(Halt::NoAnswer(why.to_owned()));
    }
    if matches!(requests[0].operation, Operation::CompareSwap { .. } | Operation::FetchAdd { .. }) {
        local::store(visit.origin, local, result)?;
    }
    Ok(count)
}

/// Returns how many requests were carried out, and the value that an atomic found.
#[inline]
fn execute(visit: &Visit<'_>, requests: &mut VecDeque<Request>, local: &Spans) -> Result<(usize, u64), Halt> {
    let first = &requests[0];
    visit.accept(first)?;
    let done = match first.operation {
        Operation::Write(_) | Operation::AtomicWrite(_) => {
            (visit.transfer(Direction::ToPeer, requests, local)?, 0)
        }
        Operation::Read(_) => (visit.transfer(Direction::FromPeer, requests, local)?, 0),
        Operation::CompareSwap { compare, swap, .. } => {
            (1, visit.update_word(&first.operation, |old| if old == compare { swap } else { old })?)
        }
        Operation::FetchAdd { add, .. } => {
            (1, visit.update_word(&first.operation, |old| old.wrapping_add(add))?)
        }
        Operation::WriteWithImmediate(..) => {
            let posted = visit.next_receive()?;
            if first.progress == Progress::Fresh {
                visit.transfer(Direction::ToPeer, requests, local)?;
                requests[0].progress = Progress::Written;
            }
            visit.announce_write(&requests[0], posted)?;
            (1, 0)
        }
        _ => visit.receive(first, local).map(|()| (1, 0))?,
    };
    visit.advance_psn(requests.iter().take(done.0));
    Ok(done)
}
