//! The packet way: the first requests of a connected QP, on a path where each packet counts.
//!
//! A flight has the requester's end of the [transport](softib_transport), with its timers and its retries. It lasts
//! until all that it has begun has ended, whatever becomes of the path.

mod external;
mod internal;

use std::collections::VecDeque;
use std::time::Instant;

use softib_fabric::TransportCounter;
use softib_sys::local::Local;
use softib_transport::{Connection, Failure, Landing, Nak, Outgoing, Packet, Requester, Retries};
use softib_wire::Pkey;
use softib_wire::packet::{Body, syndrome};
use softib_wire::transport::ack_timeout;

use super::destination::{Destination, Destinations, Path};
use super::halt::{Attempt, Halt, Waiting};
use super::local::{self, Locals};
use super::origin::Origin;
use super::probe::{PacketSender, Probe};
use super::queue::SendQueue;
use super::reception::Reception;
use super::{check_length, operations};
use crate::finding::Finding;
use crate::request::{Progress, Request};
use crate::verbs::{QpKind, Status};

pub struct Flight {
    requester: Requester,
    /// The other end, where that is on this fabric.
    reception: Reception,
    /// The numbers, as work, of the queue's first request and of the first that has not begun.
    first: u64,
    next: u64,
    packet: Vec<u8>,
    /// `packet` is of this work, and is at a responder that was busy.
    held: Option<u64>,
    /// The responder was busy, so the timer says nothing of a loss.
    is_held_up: bool,
    /// Its QP has been told what it waits for.
    is_waiting: bool,
    /// The first work that has failed on this side. Nothing more is sent from it on.
    fault: Option<(u64, Halt)>,
    /// Each is reported when its work is first.
    findings: VecDeque<(u64, Box<Finding>)>,
    /// Why a packet last went unanswered.
    why_unanswered: Option<String>,
}

impl Flight {
    fn new(origin: &Origin<'_>, path: &Path, is_foreign: bool, messages: u32) -> Self {
        let attributes = &origin.attributes;
        let (is_reliable, mtu) = (origin.kind == QpKind::Rc, attributes.mtu());
        let (pkey, window) = match origin.device.view.gateway().filter(|_| is_foreign) {
            Some(gateway) => (Pkey::DEFAULT, external::window(gateway.window, mtu, attributes.max_rd_atomic)),
            None => (path.flow.pkey, internal::window(attributes.max_rd_atomic)),
        };
        let there = Connection { is_reliable, mtu, pkey, dest_qpn: path.qpn };
        let back = Connection { pkey: path.flow_back.pkey, dest_qpn: origin.qpn, ..there };
        let (retry_count, rnr_retry) = (attributes.retry_count, attributes.rnr_retry);
        let retries = Retries { timeout: ack_timeout(attributes.timeout), retry_count, rnr_retry };
        Self {
            requester: Requester::new(there, attributes.sq_psn, retries, window),
            reception: Reception::new(back, attributes.sq_psn, messages),
            first: 0,
            next: 0,
            packet: Vec::new(),
            held: None,
            is_held_up: false,
            is_waiting: false,
            fault: None,
            findings: VecDeque::new(),
            why_unanswered: None,
        }
    }

    /// How many of the queue's first requests have succeeded.
    fn succeeded(&self) -> usize {
        let later_finding = self.findings.iter().map(|(work, _)| *work).find(|work| *work != self.first);
        let ends = [self.fault.as_ref().map(|(work, _)| *work), self.held, later_finding];
        (ends.into_iter().flatten().fold(self.requester.succeeded(), u64::min) - self.first) as usize
    }

    /// Whether the first request has ended, one way or the other.
    fn is_decided(&self) -> bool {
        let is_faulty = self.fault.as_ref().is_some_and(|(work, _)| *work == self.first);
        self.succeeded() != 0 || is_faulty || self.requester.failure().is_some()
    }

    /// What to make of the first request, which has not succeeded. Also returns whether the flight is over.
    fn halt(&mut self, origin: &Origin<'_>, destinations: &Destinations, waiting: Waiting) -> (Halt, bool) {
        if let Some((_, halt)) = self.fault.take_if(|(work, _)| *work == self.first) {
            return (halt, true);
        }
        let external =
            || destinations.current().and_then(|it| it.path.address.global).unwrap_or_default().dgid.ip();
        let why_unanswered =
            || self.why_unanswered.clone().unwrap_or_else(|| format!("{} does not answer", external()));
        let halt = match self.requester.failure() {
            None => {
                let (until, why_unanswered) =
                    (self.requester.poll_timeout(), (!self.requester.is_paused()).then(why_unanswered));
                return (Halt::InFlight(Box::new(Waiting { until, why_unanswered, ..waiting })), false);
            }
            Some(Failure::RetriesExceeded) => Halt::out_of_retries(&origin.attributes, &why_unanswered()),
            Some(Failure::RnrRetriesExceeded) => {
                Halt::out_of_rnr_retries(&origin.attributes, &destinations.receiver())
            }
            Some(Failure::BadResponse) => {
                Halt::Failed(Status::BadResponse, format!("the answer from {} does not fit it", external()))
            }
            Some(Failure::Refused(nak)) => match self.reception.refusal.take() {
                Some(halt @ Halt::Failed(..)) => halt,
                _ => refused_beyond(nak, &external()),
            },
        };
        (halt, true)
    }
}

fn refused_beyond(nak: Nak, external: &dyn std::fmt::Display) -> Halt {
    let (status, causes) = match nak {
        Nak::Access => (Status::RemoteAccess, "a wrong rkey, range or right"),
        Nak::InvalidRequest => (
            Status::RemoteInvalidRequest,
            "a receive that is too short, another path MTU, or a QP that does not allow the operation",
        ),
        Nak::Operation => (Status::RemoteOperation, "a faulty receive"),
    };
    Halt::Failed(status, format!("{external} refused it, as for {causes}"))
}

/// Takes the QP's flight as far as it can go now, or begins one. Returns how many requests have succeeded.
#[cold]
pub(super) fn advance(
    origin: &Origin<'_>,
    destinations: &mut Destinations,
    sends: &mut SendQueue,
    attempt: Attempt,
) -> Result<usize, Halt> {
    let _using_memory = origin.device.use_memory();
    let Destination { path, probe, meter, cache, .. } = destinations.select(origin, &sends.requests[0])?;
    let exit = probe.as_deref().and_then(|probe| probe.exit.as_ref());
    // Once the path is plain again the flight only finishes. A UC flight has one message, so that the log can say
    // why that one was dropped.
    let is_draining = if sends.flight.is_some() { origin.is_draining } else { origin.is_resuming };
    let takes_more =
        probe.as_deref().is_some_and(Probe::needs_packets) && origin.kind == QpKind::Rc && !is_draining;
    let mut flight = match sends.flight.take() {
        Some(flight) => flight,
        // An early try must leave no trace.
        None if attempt == Attempt::Early => return Err(Halt::Busy),
        None => {
            exit.inspect(|_| _ = origin.device.uplink().forget_answers(origin.qpn));
            Box::new(Flight::new(origin, path, exit.is_some(), sends.messages()))
        }
    };
    let standing = |flight: &Flight| (flight.requester.acknowledged(), flight.requester.poll_timeout());
    let (before, was_waiting) = (standing(&flight), origin.is_resuming && flight.is_waiting);
    let (sender, now) =
        (PacketSender::new(origin, path, probe.as_deref(), meter), origin.device.scheduler.now());
    let mut advancing =
        Advancing { origin, flight: &mut flight, requests: &sends.requests, sender, takes_more, now };
    let outcome = match exit {
        Some(exit) => advancing.advance_external(exit),
        None => advancing.advance_internal(cache, attempt),
    };
    drop(advancing);
    let is_moving = standing(&flight).0 != before.0;
    let waiting = Waiting { until: None, why_unanswered: None, is_moving, is_foreign: exit.is_some() };
    let finding =
        flight.findings.front().is_some_and(|(work, _)| *work == flight.first) && flight.is_decided();
    let (outcome, is_over) = match (flight.succeeded(), outcome) {
        // The responder is busy.
        (0, Err(halt)) => (Err(halt), false),
        // The QP already waits for the same thing.
        (0, _) if was_waiting && standing(&flight) == before && !flight.is_decided() => {
            (Err(Halt::Unchanged), false)
        }
        // The first request has failed, or waits.
        (0, _) => {
            let (halt, is_over) = flight.halt(origin, destinations, waiting);
            (Err(halt), is_over)
        }
        // A UC message has been sent, whether or not it arrived.
        (_, _) if origin.kind == QpKind::Uc => {
            let dropped =
                flight.why_unanswered.take().map(Halt::NoAnswer).or(flight.reception.refusal.take());
            (dropped.map_or(Ok(1), Err), true)
        }
        (count, _) => {
            flight.first += count as u64;
            (Ok(count), flight.first == flight.next)
        }
    };
    flight.is_waiting = matches!(outcome, Err(Halt::InFlight(_) | Halt::Unchanged));
    origin.finding.set(finding.then(|| flight.findings.pop_front()).flatten().map(|(_, finding)| finding));
    sends.flight = Some(flight).filter(|_| !is_over);
    outcome
}

/// A flight while it is being advanced.
struct Advancing<'a> {
    origin: &'a Origin<'a>,
    flight: &'a mut Flight,
    requests: &'a VecDeque<Request>,
    sender: PacketSender<'a>,
    /// Whether requests behind the first may begin.
    takes_more: bool,
    now: Instant,
}

impl<'a> Advancing<'a> {
    fn request(&self, work: u64) -> &'a Request {
        &self.requests[(work - self.flight.first) as usize]
    }

    fn count(&self, counter: TransportCounter) {
        self.origin.device.view.count_transport(self.sender.path.from, counter, 1);
    }

    fn handle_timeout(&mut self) {
        let requester = &self.flight.requester;
        if requester.poll_timeout().is_some_and(|due| due <= self.now) && !requester.is_paused() {
            self.count(TransportCounter::LocalAckTimeout);
        }
        self.flight.requester.handle_timeout(self.now);
    }

    /// The next packet to send. A request begins only when all before it have been sent.
    fn next_packet(&mut self) -> Option<Outgoing> {
        loop {
            match self.flight.requester.poll_transmit(self.now) {
                Some(packet) if self.flight.fault.as_ref().is_some_and(|(work, _)| packet.work >= *work) => {}
                None if self.flight.requester.has_sent_all() && self.begin_next() => {}
                packet => return packet,
            }
        }
    }

    /// Returns whether there was one that could begin.
    fn begin_next(&mut self) -> bool {
        let Flight { first, next, .. } = *self.flight;
        let is_fresh = |request: &&Request| request.progress.get() == Progress::Fresh;
        let request = self.requests.get((next - first) as usize).filter(is_fresh);
        let may_begin = self.flight.fault.is_none() && (next == first || self.takes_more);
        let Some((request, work)) = request.zip(request.and_then(operations::work)).filter(|_| may_begin)
        else {
            return false;
        };
        // An adapter needs a read's or an atomic's lkey only for the answer, so the responder has its say first.
        let checked = check_length(request).and_then(|()| match request.operation.fetches() {
            true => Ok(()),
            false => local::resolve(self.origin, request, &mut Locals::new()),
        });
        let is_sound = self.note(next, checked).is_some();
        if is_sound {
            self.flight.next = self.flight.requester.post(work) + 1;
        }
        is_sound
    }

    /// Keeps what has been found out about a work: a hazard, and a fault of its own buffers.
    fn note<T>(&mut self, work: u64, outcome: Result<T, Halt>) -> Option<T> {
        let Flight { findings, fault, .. } = &mut *self.flight;
        if let Some(finding) =
            self.origin.finding.take().filter(|_| findings.back().is_none_or(|it| it.0 < work))
        {
            findings.push_back((work, finding));
        }
        let is_first_fault = fault.as_ref().is_none_or(|(earlier, _)| work < *earlier);
        outcome.map_err(|halt| is_first_fault.then(|| *fault = Some((work, halt)))).ok()
    }

    /// Where a packet's payload is. Its lkey is checked again, since the region may have gone.
    fn payload(&mut self, packet: &Outgoing) -> Option<Locals<'a>> {
        let parts = local::resolve_part(self.origin, self.request(packet.work), packet.payload.clone());
        self.note(packet.work, parts)
    }

    /// Appends a whole packet, and returns whether it could.
    fn emit(&mut self, packet: &Outgoing, payload: &[Local<'_>], out: &mut Vec<u8>) -> bool {
        let start = out.len();
        let place = Local::of_mut(packet.headers.emit(packet.payload.len(), out));
        let loaded = local::load_by_kernel(self.origin, payload, place);
        self.note(packet.work, loaded).ok_or_else(|| out.truncate(start)).is_ok()
    }

    /// Returns whether the answer was the next that a read or an atomic needed.
    fn handle_answer(&mut self, Packet { headers, payload, .. }: &Packet<'_>) -> bool {
        match headers.body {
            Body::Acknowledge(it) if it.syndrome == syndrome::SEQUENCE_ERROR => {
                self.count(TransportCounter::SequenceNak)
            }
            Body::Acknowledge(it) if it.syndrome & 0xe0 == syndrome::RNR => {
                self.count(TransportCounter::RnrNak)
            }
            _ => {}
        }
        let word;
        let (work, offset, bytes) =
            match self.flight.requester.handle_answer(headers, payload.len(), self.now) {
                None => return false,
                Some(Landing::Payload(work, offset)) => (work, offset, *payload),
                Some(Landing::Word(work, found)) => {
                    word = found.to_ne_bytes();
                    (work, 0, &word[..])
                }
            };
        let landed =
            local::resolve_part(self.origin, self.request(work), offset..offset + bytes.len() as u32)
                .and_then(|parts| local::store_by_kernel(self.origin, &parts, Local::of(bytes)));
        self.note(work, landed).is_some()
    }
}
