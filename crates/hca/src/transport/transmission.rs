//! One try at a request on a probed path: its packets go out, and its answers come back (IBA 9.7).
//!
//! Between the two the responder does its work in one step, as on any path. So a message takes effect once,
//! when the last of its packets has arrived, however many tries they took.

use softib_fabric::PortId;
use softib_sys::local::Local;
use softib_wire::packet::syndrome;

use super::destination::Destination;
use super::halt::{Attempt, Halt, Loss};
use super::origin::Origin;
use super::probe::{PacketSender, Probe, Way};
use super::queue::{SendQueue, Transit};
use super::segments::Segments;
use crate::request::{Progress, Request};
use crate::verbs::{Operation, QpKind, Status};

/// The packets that are on their way behind a lost one, any of which shows the gap.
const WINDOW: u32 = 8;

struct Transmission<'a> {
    sender: PacketSender<'a>,
    request: &'a Request,
    segments: Segments<'a>,
    transit: Transit,
    is_followed: bool,
}

/// Sends the packets. Goes on only if the responder is to get the request; for a multicast that lost copies,
/// with the ports that got one.
#[cold]
pub(super) fn depart(
    origin: &Origin<'_>,
    destination: &mut Destination,
    sends: &SendQueue,
    local: &[Local<'_>],
    attempt: Attempt,
) -> Result<Option<Vec<PortId>>, Halt> {
    if attempt == Attempt::Early {
        destination.cache.enter(origin, &destination.path, |direct| direct.next_receive().map(drop))?;
    }
    let Some(probe) = destination.probe.as_deref().filter(|_| !sends.transit.get().is_held) else {
        return Ok(None);
    };
    let mut transmission = Transmission::new(origin, destination, probe, sends, local);
    if origin.kind == QpKind::Ud && destination.path.flow.dlid.is_multicast() {
        let (reached, losers) = transmission.sender.scatter(&transmission.segments.request(0));
        return Ok(Some(reached).filter(|_| !losers.is_empty()));
    }
    let sent =
        if origin.kind == QpKind::Rc { transmission.send_reliably() } else { transmission.send_once() };
    sends.transit.set(transmission.end());
    if sent.is_err() && origin.kind != QpKind::Rc {
        count_bytes(origin, probe, &sends.requests[0]);
    }
    sent.map(|()| None)
}

/// Brings back what the responder made of the request.
#[cold]
pub(super) fn come_back(
    origin: &Origin<'_>,
    destination: &Destination,
    sends: &SendQueue,
    local: &[Local<'_>],
    outcome: Result<usize, Halt>,
) -> Result<usize, Halt> {
    let Some(probe) = destination.probe.as_deref() else { return outcome };
    let mut transmission = Transmission::new(origin, destination, probe, sends, local);
    transmission.transit.is_held = matches!(outcome, Err(Halt::Busy));
    let is_delivered = outcome.is_ok();
    let outcome = if origin.kind == QpKind::Rc { transmission.answer(outcome) } else { outcome };
    let transit = transmission.end();
    sends.transit.set(if outcome.is_ok() { Transit::default() } else { transit });
    let request = &sends.requests[0];
    match (is_delivered, &outcome) {
        (true, Err(_)) => request.progress.set(Progress::Delivered),
        (_, Err(Halt::Busy)) => {}
        (_, Err(_)) if origin.kind == QpKind::Rc => {}
        _ => count_bytes(origin, probe, request),
    }
    outcome
}

/// A message counts once it has been sent for the last time.
fn count_bytes(origin: &Origin<'_>, probe: &Probe, request: &Request) {
    if probe.counts_bytes && origin.device.view.count_bytes(request.length) {
        origin.device.services.await_scenario();
    }
}

impl<'a> Transmission<'a> {
    fn new(
        origin: &'a Origin<'a>,
        destination: &'a Destination,
        probe: &'a Probe,
        sends: &'a SendQueue,
        local: &'a [Local<'a>],
    ) -> Self {
        let request = &sends.requests[0];
        Self {
            sender: PacketSender {
                origin,
                path: &destination.path,
                probe,
                meter: &destination.meter,
                local,
                copies: Vec::new(),
            },
            request,
            segments: Segments::of(origin, request, sends.messages()),
            transit: sends.transit.get(),
            is_followed: sends.requests.len() > 1,
        }
    }

    fn end(self) -> Transit {
        self.transit
    }

    fn send_once(&mut self) -> Result<(), Halt> {
        let fates = (0..self.segments.count)
            .map(|index| self.sender.carry(Way::There, &self.segments.request(index)));
        let first_loss = fates.reduce(Result::and).and_then(Result::err);
        first_loss.map_or(Ok(()), |port| Err(Halt::NoAnswer(self.blame(port))))
    }

    fn send_reliably(&mut self) -> Result<(), Halt> {
        let (arrived, count) = (self.transit.arrived, self.segments.count);
        let indices = match self.request.progress.get() {
            _ if self.request.operation.fetches() => arrived..arrived + 1,
            // The responder acknowledges a duplicate, and does not carry it out again.
            Progress::Delivered => count - 1..count,
            _ => arrived..count,
        };
        for index in indices.clone() {
            let Err(port) = self.sender.carry(Way::There, &self.segments.request(index)) else { continue };
            let mut later = index + 1..indices.end.min(index + 1 + WINDOW);
            let is_noticed = match later.is_empty() {
                true => self.is_noticed_by_next(),
                false => {
                    later.any(|index| self.sender.carry(Way::There, &self.segments.request(index)).is_ok())
                        && self.sender.path.route.is_ok()
                        && self.acknowledge(index, syndrome::SEQUENCE_ERROR).is_ok()
                }
            };
            return Err(self.lose(port, is_noticed, indices.start, index));
        }
        Ok(())
    }

    fn answer(&mut self, outcome: Result<usize, Halt>) -> Result<usize, Halt> {
        let last = self.segments.count - 1;
        let answered = match (&outcome, self.request.operation) {
            (Ok(_), Operation::Read(_)) => return self.respond_to_read().and(outcome),
            (Ok(_), operation) if operation.fetches() => {
                self.sender.carry(Way::Back, &self.segments.atomic_response(self.value_found()))
            }
            (Ok(_), _) => self.acknowledge(last, syndrome::ACK),
            (Err(Halt::NoReceive(timer)), operation) => {
                // A write needs its receive only for its last packet.
                self.transit.arrived =
                    if matches!(operation, Operation::WriteWithImmediate(..)) { last } else { 0 };
                self.acknowledge(self.transit.arrived, syndrome::RNR | timer)
            }
            (Err(Halt::Failed(Status::RemoteAccess, _)), _) => self.acknowledge(0, syndrome::ACCESS_ERROR),
            (Err(Halt::Failed(Status::RemoteInvalidRequest, _)), _) => {
                self.acknowledge(0, syndrome::INVALID_REQUEST)
            }
            (Err(Halt::Failed(Status::RemoteOperation, _)), _) => {
                self.acknowledge(0, syndrome::OPERATION_ERROR)
            }
            (Err(_), _) => Ok(()),
        };
        let arrived = self.transit.arrived;
        answered.map_err(|port| self.lose(port, self.is_noticed_by_next(), arrived, arrived)).and(outcome)
    }

    fn respond_to_read(&mut self) -> Result<(), Halt> {
        let (first, count) = (self.transit.arrived, self.segments.count);
        let respond = |transmission: &mut Self, index| {
            transmission.sender.carry(Way::Back, &transmission.segments.read_response(first, index))
        };
        for index in first..count {
            let Err(port) = respond(self, index) else { continue };
            let is_noticed =
                (index + 1..count).take(WINDOW as usize).any(|index| respond(self, index).is_ok())
                    || self.is_noticed_by_next();
            return Err(self.lose(port, is_noticed, first, index));
        }
        Ok(())
    }

    fn acknowledge(&mut self, index: u32, syndrome: u8) -> Result<(), PortId> {
        self.sender.carry(Way::Back, &self.segments.acknowledgement(index, syndrome))
    }

    /// An adapter would have sent the next request by now, whose answer shows the loss.
    fn is_noticed_by_next(&self) -> bool {
        self.is_followed && self.sender.lets_another_through()
    }

    /// This try began at packet `first`, and the next is to begin at `lost`.
    fn lose(&mut self, port: PortId, is_noticed: bool, first: u32, lost: u32) -> Halt {
        self.transit.arrived = lost;
        Halt::Lost(Box::new(Loss { why: self.blame(port), is_noticed, has_advanced: lost > first }))
    }

    /// What an atomic has put in its buffer.
    fn value_found(&self) -> u64 {
        let mut word = [0; 8];
        if matches!(self.request.operation, Operation::CompareSwap { .. } | Operation::FetchAdd { .. }) {
            self.sender.read(0, &mut word);
        }
        u64::from_ne_bytes(word)
    }

    fn blame(&self, port: PortId) -> String {
        format!("the cable into {} loses packets", self.sender.origin.device.view.name(port))
    }
}
