//! The RC, UC and UD transports.
//!
//! Every request passes through [`transmit`], which knows its path, its PSNs and its packets, and
//! which can be called again for a request that had to wait. It goes the [`direct`] way, or as a [`flight`] of packets.

mod addressing;
mod carried;
mod datagram;
mod destination;
mod direct;
mod flight;
mod halt;
pub(crate) mod handed;
mod handover;
mod ingress;
mod local;
mod looking;
mod mads;
mod multicast;
mod one_sided;
mod operations;
mod origin;
mod packets;
mod probe;
mod queue;
mod reception;
mod recording;
mod sharing;
mod two_sided;
mod uplink;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use softib_sys::local::Local;
use softib_sys::peer::Direction;
use softib_wire::transport::Qpn;

use self::datagram::Departure;
pub(crate) use self::destination::Destinations;
use self::direct::Direct;
pub(crate) use self::halt::{Attempt, Halt, Waiting};
pub(crate) use self::handover::{Handover, Mailboxes, StreamDetector};
pub use self::ingress::{Ingress, Owner};
use self::local::Locals;
pub(crate) use self::local::before_last_line;
pub(crate) use self::mads::ArrivedMads;
use self::multicast::Audience;
use self::origin::Touched;
pub(crate) use self::origin::{Origin, Requester};
pub(crate) use self::packets::psn_count;
use self::probe::Probe;
pub(crate) use self::queue::SendQueue;
use self::recording::Beginning;
pub(crate) use self::recording::record_poll;
pub(crate) use self::sharing::STREAM_GAP;
pub(crate) use self::uplink::Uplink;
use crate::limits::MAX_MESSAGE;
use crate::request::{Progress, Request};
use crate::rules::{Admission, Inbound};
use crate::verbs::{Operation, QpKind, Status};
use crate::words::{Count, counted};

/// Tries a QP's first request, and those after it that can go with it. Returns how many succeeded.
#[inline]
pub(crate) fn transmit(
    origin: &Origin<'_>,
    destinations: &mut Destinations,
    sends: &mut SendQueue,
    attempt: Attempt,
) -> Result<usize, Halt> {
    let (device, first) = (origin.device, &sends.requests[0]);
    check_length(first)?;
    if first.datagram.as_ref().is_some_and(|datagram| datagram.pd != origin.pd) {
        let why = "its address handle belongs to another protection domain";
        return Err(Halt::Failed(Status::LocalQpOperation, why.to_owned()));
    }
    let destination = destinations.select(origin, first)?;
    let needs_packets = destination.probe.as_deref().is_some_and(Probe::needs_packets);
    // A request that has begun one way ends that way.
    if needs_packets && origin.kind != QpKind::Ud && first.progress.get() == Progress::Fresh
        || sends.flight.is_some()
    {
        return transmit_packets(origin, destinations, sends, attempt);
    }
    let _using_memory = (first.operation.fetches() || origin.is_unattended).then(|| device.use_memory());
    let mut bounce = Vec::new();
    let mut local = Locals::new();
    // An adapter needs a read's or an atomic's lkey only for the answer, so the responder has its say first.
    let fault_on_answer = match local::resolve(origin, first, &mut local) {
        Ok(()) => None,
        Err(halt) if first.operation.fetches() => {
            local.clear();
            Some(halt)
        }
        Err(halt) => return Err(halt),
    };
    let buffers = match origin.memory.get().contains(Touched::DISTRUSTED_HERE) && fault_on_answer.is_none() {
        true => Some(take_through(origin, first, &mut local, &mut bounce)?),
        false => None,
    };
    if origin.kind == QpKind::Ud && first.length > destination.mtu().bytes().into() {
        let why = format!(
            "a datagram of {} exceeds the MTU of {}",
            counted(first.length, "byte"),
            Count(destination.mtu().bytes())
        );
        return Err(Halt::Failed(Status::LocalLength, why));
    }
    if origin.kind == QpKind::Ud && destination.path.qpn == Qpn::GENERAL && !destination.path.is_roce {
        return mads::send(origin, &destination.path, first, &local);
    }
    let beginning = device.is_recorded.then(Beginning::now);
    let (requests, is_carried) = (&sends.requests, needs_packets && origin.kind == QpKind::Ud);
    let departure = match is_carried && !sends.has_departed {
        true => datagram::depart(origin, destination, first, &local),
        false => Ok(Departure::Arrived(None)),
    };
    let outcome = departure.and_then(|departure| match departure {
        Departure::Left => Ok(1),
        Departure::Arrived(reached)
            if origin.kind == QpKind::Ud && destination.path.flow.dlid.is_multicast() =>
        {
            let audience = Audience {
                skips_sender: origin.blocks_own_multicast,
                reached,
                unserved: &mut sends.unserved,
            };
            multicast::send(origin, destination, first, &local, audience)
        }
        Departure::Arrived(_) => {
            destination.cache.enter(origin, &destination.path, |direct| deliver(&direct, requests, &local))
        }
    });
    let (sent, answered) = match &outcome {
        Ok(count) => (*count, origin.kind == QpKind::Rc),
        Err(Halt::Busy) => (0, false),
        Err(Halt::NoReceive(_)) if attempt == Attempt::Early => (0, false),
        Err(_) => (1, false),
    };
    if is_carried {
        sends.has_departed = sent == 0;
    } else {
        requests.iter().take(sent).for_each(|request| destination.count(origin, request, answered));
    }
    // Only RC sends a message again.
    if let Some(probe) =
        destination.probe.as_deref().filter(|_| answered || origin.kind != QpKind::Rc && sent != 0)
    {
        probe.count_bytes(origin, first);
    }
    if let (Some(beginning), Ok(count)) = (beginning, &outcome) {
        beginning.record(device, destination, sends.requests.iter().take(*count));
    }
    if let Some(buffers) = buffers.filter(|_| outcome.is_ok() && sends.requests[0].operation.fetches()) {
        local::force(origin, Direction::ToPeer, local[0], &buffers)?;
    }
    outcome.and_then(|count| fault_on_answer.map_or(Ok(count), Err))
}

#[cold]
fn transmit_packets(
    origin: &Origin<'_>,
    destinations: &mut Destinations,
    sends: &mut SendQueue,
    attempt: Attempt,
) -> Result<usize, Halt> {
    let beginning = origin.device.is_recorded.then(Beginning::now);
    let outcome = flight::advance(origin, destinations, sends, attempt);
    let is_dropped = matches!(outcome, Err(Halt::NoAnswer(_) | Halt::NoReceive(_)));
    let sent = sends.requests.iter().take(*outcome.as_ref().unwrap_or(&is_dropped.into()));
    if let Some(destination) = destinations.current() {
        destination
            .probe
            .iter()
            .for_each(|probe| sent.clone().for_each(|request| probe.count_bytes(origin, request)));
        beginning
            .filter(|_| outcome.is_ok())
            .into_iter()
            .for_each(|it| it.record(origin.device, destination, sent.clone()));
    }
    outcome
}

/// Puts `bounce` in the place of buffers that may be protected, with their bytes if they are a source. Returns them.
#[cold]
fn take_through<'a>(
    origin: &Origin<'_>,
    request: &Request,
    local: &mut Locals<'a>,
    bounce: &'a mut Vec<u8>,
) -> Result<Box<Locals<'a>>, Halt> {
    bounce.resize(request.length as usize, 0);
    let buffers = Box::new(std::mem::replace(local, Locals::from_slice(&[Local::of_mut(bounce)])));
    if !request.operation.fetches() {
        local::force(origin, Direction::FromPeer, local[0], &buffers)?;
    }
    Ok(buffers)
}

/// Whether a request would succeed at once if it were tried now. It has no effect.
#[cold]
pub(crate) fn would_succeed(origin: &Origin<'_>, destinations: &mut Destinations, request: &Request) -> bool {
    let mut rehearse = || {
        check_length(request)?;
        local::resolve(origin, request, &mut Locals::new())?;
        let destination = destinations.select(origin, request)?;
        let path = &destination.path;
        destination.cache.enter(origin, path, |direct| Ok(!path.is_probed && direct.would_take(request)))
    };
    rehearse().unwrap_or(false)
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
        direct.count(softib_fabric::TransportCounter::DuplicateRequest);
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
