//! The half of a QP that takes requests (IBA 9.7.4 and 9.7.5).

use std::collections::VecDeque;
use std::ops::Range;

use softib_wire::packet::{Aeth, Body, Headers, Place, Reth, Trailer, syndrome};
use softib_wire::transport::{Psn, packet_count};

use crate::Connection;
use crate::work::rest_of;

/// A responder's rules and memory. A call that is refused has had no effect.
pub trait Target {
    /// Lands part of a send in the next receive. An `offset` of 0 begins a message, even if the last did not end.
    fn receive(&mut self, offset: u32, bytes: &[u8], end: Option<Delivery>) -> Result<(), Refusal>;
    /// Lands part of a write, whose whole range must be allowed. Only one with immediate data has an `end`.
    fn write(
        &mut self,
        target: &Reth,
        offset: u32,
        bytes: &[u8],
        end: Option<Delivery>,
    ) -> Result<(), Refusal>;
    /// Fills `bytes` from the start of a range, all of which must be allowed.
    fn read(&mut self, source: &Reth, bytes: &mut [u8]) -> Result<(), Refusal>;
    /// Carries out an atomic, or an atomic write of `bytes`, and returns what the word held.
    fn update(&mut self, request: &Body, bytes: &[u8]) -> Result<u64, Refusal>;
}

/// What completes a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub trailer: Option<Trailer>,
    pub is_solicited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Ask again later.
    Busy,
    /// No receive is posted. It has the code of the RNR timer.
    NotReady(u8),
    Nak(Nak),
}

/// Each puts both QPs in error (IBA 9.9.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Nak {
    InvalidRequest = syndrome::INVALID_REQUEST,
    Access = syndrome::ACCESS_ERROR,
    Operation = syndrome::OPERATION_ERROR,
}

impl Nak {
    pub(crate) fn from_syndrome(code: u8) -> Option<Self> {
        [Self::InvalidRequest, Self::Access, Self::Operation].into_iter().find(|nak| *nak as u8 == code)
    }
}

/// The target was busy, and nothing has changed. Make the same call later, or treat the packet as lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Busy;

const INVALID: Refusal = Refusal::Nak(Nak::InvalidRequest);

pub struct Responder {
    connection: Connection,
    max_reads: u8,
    expected: Psn,
    /// How many messages it has completed. It wraps.
    messages: u32,
    /// The message that has begun and not ended.
    current: Option<Message>,
    /// The last packet of a send or a write that it has carried out.
    last_landed: Option<Psn>,
    /// The last reads and atomics, oldest first. A requester may ask for any of them again.
    fetches: VecDeque<Fetch>,
    /// None of those before this place has anything left to send.
    first_owed: usize,
    /// The ACK or NAK that follows their answers. A later one stands for all before it.
    acknowledgement: Option<(Psn, u8)>,
    /// It has sent a NAK, and is silent until the expected packet comes.
    is_waiting: bool,
    failure: Option<Nak>,
}

#[derive(Clone, Copy)]
struct Message {
    /// Where it writes. A send has none.
    range: Option<Reth>,
    landed: u32,
}

struct Fetch {
    psn: Psn,
    packets: u32,
    answer: Answer,
    messages: u32,
    /// Which of its packets are still to be sent, and which of them began this try.
    unsent: Range<u32>,
    first: u32,
    has_been_answered: bool,
}

#[derive(Clone, Copy)]
enum Answer {
    Read(Reth),
    Word(u64),
}

impl Responder {
    pub fn new(connection: Connection, expected: Psn, max_reads: u8) -> Self {
        let (fetches, current, acknowledgement, failure) = Default::default();
        Self {
            connection,
            max_reads,
            expected,
            messages: 0,
            current,
            last_landed: None,
            fetches,
            first_owed: 0,
            acknowledgement,
            is_waiting: false,
            failure,
        }
    }

    /// For one that takes over a connection on which so many messages have been completed.
    pub fn after_messages(self, messages: u32) -> Self {
        Self { messages, ..self }
    }

    /// Whether [`Self::poll_transmit`] has something.
    pub fn owes_answer(&self) -> bool {
        self.acknowledgement.is_some() || self.owes_response()
    }

    /// Whether a read or an atomic has yet to be answered in full.
    pub fn owes_response(&self) -> bool {
        self.first_owed < self.fetches.len()
    }

    fn skip_answered(&mut self) {
        self.first_owed +=
            self.fetches.range(self.first_owed..).take_while(|fetch| fetch.unsent.is_empty()).count();
    }

    pub fn expected(&self) -> Psn {
        self.expected
    }

    /// Once it has failed, it sends the answers that it owes and takes nothing more.
    pub fn failure(&self) -> Option<Nak> {
        self.failure
    }

    pub fn handle_request(
        &mut self,
        headers: &Headers,
        payload: &[u8],
        target: &mut impl Target,
    ) -> Result<(), Busy> {
        let is_foreign = headers.body.is_answer() || matches!(headers.body, Body::Datagram(..));
        if is_foreign || headers.is_reliable != self.connection.is_reliable || self.failure.is_some() {
            return Ok(());
        }
        if !self.connection.is_reliable {
            return self.handle_unreliable(headers, payload, target);
        }
        if headers.psn.is_before(self.expected) {
            self.handle_duplicate(headers);
        } else if headers.psn != self.expected {
            if !std::mem::replace(&mut self.is_waiting, true) {
                self.acknowledgement = Some((self.expected, syndrome::SEQUENCE_ERROR));
            }
        } else {
            match self.execute(headers, payload, target) {
                // A NAK that has not left yet is no longer true.
                Ok(()) if headers.wants_ack || self.is_waiting => {
                    let has_answer = is_fetch(&headers.body);
                    (self.acknowledgement, self.is_waiting) =
                        ((!has_answer).then_some((headers.psn, syndrome::ACK)), false);
                }
                Ok(()) => {}
                Err(refusal) => self.refuse(headers.psn, refusal)?,
            }
        }
        Ok(())
    }

    /// A message that loses a packet, or is refused, is dropped. Whatever begins a message is taken (IBA 9.8.1).
    fn handle_unreliable(
        &mut self,
        headers: &Headers,
        payload: &[u8],
        target: &mut impl Target,
    ) -> Result<(), Busy> {
        let (Body::Send(place, _) | Body::Write(place, ..)) = headers.body else { return Ok(()) };
        if headers.psn != self.expected || place.begins() {
            (self.current, self.expected) = (None, headers.psn);
        }
        match self.execute(headers, payload, target) {
            Err(Refusal::Busy) => return Err(Busy),
            Err(_) => self.current = None,
            Ok(()) => {}
        }
        Ok(())
    }

    fn refuse(&mut self, psn: Psn, refusal: Refusal) -> Result<(), Busy> {
        let code = match refusal {
            Refusal::Busy => return Err(Busy),
            Refusal::NotReady(timer) => syndrome::RNR | timer & 31,
            Refusal::Nak(nak) => *self.failure.insert(nak) as u8,
        };
        (self.acknowledgement, self.is_waiting) = (Some((psn, code)), true);
        Ok(())
    }

    /// Nothing is carried out twice, but a read is answered afresh.
    fn handle_duplicate(&mut self, headers: &Headers) {
        if is_fetch(&headers.body) {
            if let Some(place) = self.fetches.iter().rposition(|it| headers.psn.since(it.psn) < it.packets) {
                let fetch = &mut self.fetches[place];
                self.first_owed = self.first_owed.min(place);
                fetch.first = headers.psn.since(fetch.psn);
                fetch.unsent = fetch.first..fetch.packets;
            }
        } else if headers.wants_ack && self.acknowledgement.is_none() {
            // Soft-RoCE would take an ACK with a read's PSN for that read's answer, and complete it with no data.
            let psn = self.last_landed.filter(|last| !last.is_before(headers.psn)).unwrap_or(headers.psn);
            self.acknowledgement = Some((psn, syndrome::ACK));
        }
    }

    /// For the expected packet.
    fn execute(
        &mut self,
        headers: &Headers,
        payload: &[u8],
        target: &mut impl Target,
    ) -> Result<(), Refusal> {
        let packets = match headers.body {
            Body::Send(..) | Body::Write(..) => self.land(headers, payload, target).map(|()| 1)?,
            _ if self.current.is_some() => return Err(INVALID),
            Body::AtomicWrite(word) if word.length == 8 && payload.len() == 8 => {
                target.update(&headers.body, payload).map(|_| 1)?
            }
            _ if !payload.is_empty() || !self.has_room_for_fetch() => return Err(INVALID),
            Body::Read(source) if source.length <= 1 << 31 => {
                target.read(&source, &mut [])?;
                self.keep(Answer::Read(source), packet_count(source.length, self.connection.mtu))
            }
            Body::CompareSwap(_) | Body::FetchAdd(_) => {
                self.keep(Answer::Word(target.update(&headers.body, &[])?), 1)
            }
            _ => return Err(INVALID),
        };
        if !is_fetch(&headers.body) {
            self.last_landed = Some(self.expected);
        }
        self.expected = self.expected.after(packets);
        self.messages = self.messages.wrapping_add(self.current.is_none().into());
        Ok(())
    }

    fn land(&mut self, headers: &Headers, payload: &[u8], target: &mut impl Target) -> Result<(), Refusal> {
        let begin = |range| Message { range, landed: 0 };
        let (place, trailer, Message { range, landed: offset }) = match (headers.body, self.current) {
            (Body::Send(place, trailer), None) if place.begins() => (place, trailer, begin(None)),
            (Body::Send(place, trailer), Some(current @ Message { range: None, .. })) if !place.begins() => {
                (place, trailer, current)
            }
            (Body::Write(place, range @ Some(_), data), None) => {
                (place, data.map(Trailer::Immediate), begin(range))
            }
            (Body::Write(place, None, data), Some(current @ Message { range: Some(_), .. })) => {
                (place, data.map(Trailer::Immediate), current)
            }
            _ => return Err(INVALID),
        };
        let mtu = self.connection.mtu.bytes() as usize;
        let sizes = match place {
            Place::First | Place::Middle => mtu..=mtu,
            Place::Last => 1..=mtu,
            Place::Only => 0..=mtu,
        };
        let total = offset
            .checked_add(payload.len() as u32)
            .filter(|_| sizes.contains(&payload.len()))
            .ok_or(INVALID)?;
        let end = place.ends().then_some(Delivery { trailer, is_solicited: headers.is_solicited });
        match range {
            None => target.receive(offset, payload, end)?,
            Some(range) if total > range.length || place.ends() != (total == range.length) => {
                return Err(INVALID);
            }
            Some(range) => target.write(&range, offset, payload, end.filter(|_| trailer.is_some()))?,
        }
        self.current = (!place.ends()).then_some(Message { range, landed: total });
        Ok(())
    }

    /// A requester that keeps to the limit has had the oldest's answer.
    fn has_room_for_fetch(&self) -> bool {
        self.fetches.len() < self.max_reads.into()
            || self.fetches.front().is_some_and(|it| it.has_been_answered)
    }

    fn keep(&mut self, answer: Answer, packets: u32) -> u32 {
        if self.fetches.len() >= self.max_reads.into() {
            self.fetches.pop_front();
            self.first_owed = self.first_owed.saturating_sub(1);
            self.skip_answered();
        }
        let (psn, messages) = (self.expected, self.messages.wrapping_add(1));
        let fetch =
            Fetch { psn, packets, answer, messages, unsent: 0..packets, first: 0, has_been_answered: false };
        self.fetches.push_back(fetch);
        packets
    }

    /// Appends the next answer if it is an ACK or a NAK, or an atomic's, and returns whether it is. Those need no target.
    pub fn poll_acknowledgement(&mut self, out: &mut Vec<u8>) -> bool {
        let (psn, body) = match self.fetches.get_mut(self.first_owed) {
            Some(Fetch { psn, answer: Answer::Word(found), messages, unsent, has_been_answered, .. }) => {
                (unsent.start, *has_been_answered) = (unsent.end, true);
                (*psn, Body::AtomicAcknowledge(Aeth { syndrome: syndrome::ACK, msn: *messages }, *found))
            }
            Some(_) => return false,
            None => {
                let Some((psn, syndrome)) = self.acknowledgement.take() else { return false };
                (psn, Body::Acknowledge(Aeth { syndrome, msn: self.messages }))
            }
        };
        self.connection.headers(psn, body).emit(0, out);
        self.skip_answered();
        true
    }

    /// Appends the next answer, from its BTH on, and returns whether there was one.
    pub fn poll_transmit(&mut self, target: &mut impl Target, out: &mut Vec<u8>) -> Result<bool, Busy> {
        let position = self.first_owed;
        let Some(Answer::Read(source)) = self.fetches.get(position).map(|fetch| fetch.answer) else {
            return Ok(self.poll_acknowledgement(out));
        };
        let (fetch, start) = (&mut self.fetches[position], out.len());
        let (index, aeth) = (fetch.unsent.start, Aeth { syndrome: syndrome::ACK, msn: fetch.messages });
        let (psn, place) =
            (fetch.psn.after(index), Place::of(index - fetch.first, fetch.packets - fetch.first));
        let body = Body::ReadResponse(place, (place != Place::Middle).then_some(aeth));
        let part = self.connection.part(source.length, index);
        let payload = self.connection.headers(psn, body).emit(part.len(), out);
        // The region may have gone since the request was checked.
        if let Err(refusal) = target.read(&rest_of(source, part.start), payload) {
            out.truncate(start);
            self.refuse(psn, refusal)?;
            self.fetches.truncate(position);
            return Ok(self.poll_acknowledgement(out));
        }
        fetch.unsent.start += 1;
        fetch.has_been_answered |= place.ends();
        self.skip_answered();
        Ok(true)
    }
}

fn is_fetch(request: &Body) -> bool {
    matches!(request, Body::Read(_) | Body::CompareSwap(_) | Body::FetchAdd(_))
}
