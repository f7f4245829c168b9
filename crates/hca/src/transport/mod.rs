//! The RC, UC and UD transports.
//!
//! Every request passes through [`transmit`], which knows its path, its PSNs and its packets, and
//! which can be called again for a request that had to wait.

mod addressing;
mod destination;
mod direct;
pub(crate) mod handed;
mod handover;
mod local;
mod multicast;
mod one_sided;
mod packets;
mod probe;
mod recording;
mod segments;
mod sharing;
mod transmission;
mod two_sided;

use std::collections::VecDeque;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;

use softib_sys::local::Local;
use softib_sys::peer::Direction;

pub(crate) use self::destination::{Destinations, Origin};
use self::direct::Direct;
pub(crate) use self::handover::{Handover, Mailboxes, StreamDetector};
use self::local::Locals;
pub(crate) use self::local::before_last_line;
use self::multicast::Audience;
pub(crate) use self::packets::psn_count;
use self::recording::Beginning;
pub use self::recording::RecordedRequest;
pub(crate) use self::sharing::STREAM_GAP;
pub(crate) use self::transmission::{Loss, Transit};
use crate::limits::MAX_MESSAGE;
use crate::qp::{Progress, Qp, Request};
use crate::rules::{Admission, Inbound};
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
    let origin = Origin::of(context, (qp.qpn, qp.kind, qp.pd.handle), &qp.attributes);
    let origin = Origin { is_resuming: qp.sends.has_begun(), ..origin };
    let sends = &mut qp.sends;
    let first = &sends.requests[0];
    let bind_failed = |why| Halt::Failed(Status::WindowBind, why);
    let _using_memory = match &first.operation {
        Operation::Bind(binding) => {
            sends.local_requests = sends.local_requests.wrapping_add(1);
            return context.bind_window(binding, origin.pd, origin.qpn).map(|()| 1).map_err(bind_failed);
        }
        Operation::Invalidate(rkey) => {
            sends.local_requests = sends.local_requests.wrapping_add(1);
            return context.invalidate_window(*rkey, origin.pd).map(|()| 1).map_err(bind_failed);
        }
        operation => {
            operation.fetches().then(|| context.memory_users.read().unwrap_or_else(PoisonError::into_inner))
        }
    };
    check_length(first)?;
    if first.datagram.as_ref().is_some_and(|datagram| datagram.pd != origin.pd) {
        let why = "its address handle belongs to another protection domain";
        return Err(Halt::Failed(Status::LocalQpOperation, why.to_owned()));
    }
    let mut local = Locals::new();
    // An adapter needs a read's or an atomic's lkey only for the answer, so the responder has its say first.
    let fault_on_answer = match local::resolve(&origin, first, &mut local) {
        Ok(()) => None,
        Err(halt) if first.operation.fetches() => {
            local.clear();
            Some(halt)
        }
        Err(halt) => return Err(halt),
    };
    let destination = qp.destinations.select(&origin, first)?;
    if origin.kind == QpKind::Ud && first.length > destination.mtu().bytes().into() {
        let why = format!(
            "a datagram of {} exceeds the MTU of {}",
            counted(first.length, "byte"),
            Count(destination.mtu().bytes())
        );
        return Err(Halt::Failed(Status::LocalLength, why));
    }
    let beginning = context.is_recorded.then(Beginning::now);
    let is_probed = destination.path.is_probed;
    let reached =
        if is_probed { transmission::depart(&origin, destination, sends, &local, attempt)? } else { None };
    let requests = &sends.requests;
    let mut outcome = match origin.kind == QpKind::Ud && destination.path.flow.dlid.is_multicast() {
        true => {
            let audience =
                Audience { skips_sender: qp.blocks_own_multicast, reached, unserved: &mut sends.unserved };
            multicast::send(&origin, destination, &requests[0], &local, audience)
        }
        false => {
            destination.cache.enter(&origin, &destination.path, |direct| deliver(&direct, requests, &local))
        }
    };
    if is_probed {
        outcome = transmission::come_back(&origin, destination, sends, &local, outcome);
    } else {
        let (sent, answered) = match &outcome {
            Ok(count) => (*count, origin.kind == QpKind::Rc),
            Err(Halt::Busy) => (0, false),
            Err(Halt::NoReceive(_)) if attempt == Attempt::Early => (0, false),
            Err(_) => (1, false),
        };
        requests.iter().take(sent).for_each(|request| destination.count(&origin, request, answered));
    }
    if let (Some(beginning), Ok(count)) = (beginning, &outcome) {
        beginning.record(context, destination, sends.requests.iter().take(*count));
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
fn deliver(direct: &Direct<'_>, requests: &VecDeque<Request>, local: &[Local<'_>]) -> Result<usize, Halt> {
    let Some(why) = direct.lost_answer() else {
        let count = respond(direct, requests, local)?;
        if matches!(requests[0].operation, Operation::CompareSwap { .. } | Operation::FetchAdd { .. }) {
            local::store(direct.origin, local, direct.entered.saved_result().load(Relaxed))?;
        }
        return Ok(count);
    };
    // A read has no effect until its answer arrives.
    if !matches!(requests[0].operation, Operation::Read(_)) {
        match respond(direct, requests, local) {
            Ok(_) => requests[0].progress.set(Progress::Delivered),
            Err(Halt::NoReceive(_) | Halt::Failed(..)) => {}
            Err(halt) => return Err(halt),
        }
    }
    Err(Halt::NoAnswer(why.to_owned()))
}

/// Returns how many requests the responder has answered.
#[inline]
fn respond(direct: &Direct<'_>, requests: &VecDeque<Request>, local: &[Local<'_>]) -> Result<usize, Halt> {
    let inbound = direct.inbound(&requests[0], direct.origin.attributes.sq_psn);
    if direct.admit(&requests[0], &inbound)? == Admission::Duplicate {
        return Ok(1);
    }
    let count = execute(direct, &inbound, requests, local)?;
    direct.advance_sequence(requests.iter().take(count));
    Ok(count)
}

#[inline]
fn execute(
    direct: &Direct<'_>,
    inbound: &Inbound,
    requests: &VecDeque<Request>,
    local: &[Local<'_>],
) -> Result<usize, Halt> {
    match inbound.operation {
        Operation::Write(_) | Operation::AtomicWrite(_) => {
            direct.transfer(Direction::ToPeer, inbound, requests, local)
        }
        Operation::Read(_) => direct.transfer(Direction::FromPeer, inbound, requests, local),
        Operation::CompareSwap { .. } | Operation::FetchAdd { .. } => {
            direct.entered.saved_result().store(direct.update_word(inbound)?, Relaxed);
            Ok(1)
        }
        Operation::WriteWithImmediate(..) => {
            let posted = direct.next_receive()?;
            if requests[0].progress.get() != Progress::Written {
                direct.transfer(Direction::ToPeer, inbound, requests, local)?;
                requests[0].progress.set(Progress::Written);
            }
            direct.announce_write(&requests[0], posted).map(|()| 1)
        }
        _ => direct.receive(&requests[0], inbound, local).map(|()| 1),
    }
}
