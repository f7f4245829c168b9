//! The half of a QP that sends requests (IBA 9.7.6).
//!
//! Packets are counted from the first in 64 bits, so only what goes on the wire wraps.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use softib_wire::packet::{Body, Headers, Place, Reth, syndrome};
use softib_wire::transport::{Psn, packet_count, rnr_delay};

use crate::work::rest_of;
use crate::{Connection, Nak, Operation, Work};

const RNR_FOR_EVER: u8 = 7;
/// No more PSNs than this may be outstanding, or the responder could not tell a new one from an old.
const HALF_OF_PSNS: u64 = 1 << 23;
/// A loss is noticed at once only if a packet follows it.
const SMALLEST_WINDOW: u32 = 16;

#[derive(Clone, Copy, Debug)]
pub struct Retries {
    /// `None` is for ever.
    pub timeout: Option<Duration>,
    pub retry_count: u8,
    pub rnr_retry: u8,
}

/// How much a requester may have outstanding.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The packets that are sent or asked for, and not acknowledged.
    pub packets: u32,
    /// The reads and atomics among them.
    pub reads: u8,
    /// A read of more packets than this becomes several, since nothing else can slow its responses.
    pub longest_read: u32,
}

pub struct Requester {
    connection: Connection,
    retries: Retries,
    window: Window,
    /// The part of the window in use. A loss may be a full buffer's doing, so it halves this, which then grows back.
    congestion_window: u32,
    start: Psn,
    /// The work that has not ended.
    queue: VecDeque<Entry>,
    /// How much work has been posted, and how many reads and atomics that has made.
    posted: u64,
    fetches: u64,
    /// The packets before these are acknowledged; are sent, in this try; have ever been sent; belong to posted work.
    acknowledged: u64,
    sent: u64,
    ever_sent: u64,
    end: u64,
    left: Retries,
    timer: Option<Timer>,
    /// It has gone back since it last advanced, so more signs of the same loss are to be expected.
    has_gone_back: bool,
    failure: Option<Failure>,
}

struct Entry {
    work: Work,
    number: u64,
    /// Where it starts in its work's buffers. Only the later parts of a long read have one.
    offset: u32,
    packets: Range<u64>,
    fetches_before: u64,
}

#[derive(Clone, Copy)]
enum Timer {
    Acknowledgement(Instant),
    NotReady(Instant),
}

/// Why the first work that has not succeeded never will.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    RetriesExceeded,
    RnrRetriesExceeded,
    Refused(Nak),
    /// An answer did not fit its request.
    BadResponse,
}

/// A packet to send, with these bytes of the work that has this number.
#[derive(Clone, Debug)]
pub struct Outgoing {
    pub headers: Headers,
    pub work: u64,
    pub payload: Range<u32>,
}

/// What an answer has for the buffers of the work with this number. It must land before that work is completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landing {
    /// The answer's payload, at this offset.
    Payload(u64, u32),
    /// What an atomic found.
    Word(u64, u64),
}

impl Requester {
    pub fn new(connection: Connection, start: Psn, retries: Retries, window: Window) -> Self {
        let Window { packets, reads, longest_read } = window;
        let window =
            Window { packets: packets.max(1), reads: reads.max(1), longest_read: longest_read.max(1) };
        Self {
            connection,
            retries,
            window,
            congestion_window: window.packets,
            start,
            queue: VecDeque::new(),
            posted: 0,
            fetches: 0,
            acknowledged: 0,
            sent: 0,
            ever_sent: 0,
            end: 0,
            left: retries,
            timer: None,
            has_gone_back: false,
            failure: None,
        }
    }

    /// Work is numbered from 0. UC takes only sends and writes.
    pub fn post(&mut self, work: Work) -> u64 {
        let (number, mut offset) = (self.posted, 0);
        if let Operation::Read(source) = work.operation {
            let longest = self.window.longest_read.saturating_mul(self.connection.mtu.bytes());
            while source.length - offset > longest {
                let operation = Operation::Read(Reth { length: longest, ..rest_of(source, offset) });
                self.enqueue(Work { operation, ..work }, offset);
                offset += longest;
            }
            self.enqueue(Work { operation: Operation::Read(rest_of(source, offset)), ..work }, offset);
        } else {
            self.enqueue(work, 0);
        }
        self.posted += 1;
        number
    }

    fn enqueue(&mut self, work: Work, offset: u32) {
        let (number, fetches_before, first) = (self.posted, self.fetches, self.end);
        self.end += u64::from(packet_count(work.operation.length(), self.connection.mtu));
        self.fetches += u64::from(work.operation.fetches());
        self.queue.push_back(Entry { work, number, offset, packets: first..self.end, fetches_before });
    }

    /// Whether all posted work has been sent in this try, so that more could follow at once.
    pub fn has_sent_all(&self) -> bool {
        self.sent == self.end
    }

    /// How many packets have been acknowledged.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// Whether it waits because the responder had no receive.
    pub fn is_paused(&self) -> bool {
        matches!(self.timer, Some(Timer::NotReady(_)))
    }

    /// For a caller that knows the responder to have a receive now.
    pub fn end_pause(&mut self) {
        self.timer.take_if(|timer| matches!(timer, Timer::NotReady(_)));
    }

    /// All work with a lower number than this has succeeded.
    pub fn succeeded(&self) -> u64 {
        self.queue.front().map_or(self.posted, |entry| entry.number)
    }

    /// Once it has failed, it does nothing more.
    pub fn failure(&self) -> Option<Failure> {
        self.failure
    }

    /// The PSN with which the next work will begin.
    pub fn next_psn(&self) -> Psn {
        self.start.after(self.end as u32)
    }

    pub fn poll_transmit(&mut self, now: Instant) -> Option<Outgoing> {
        let entry = self.queue.get(self.queue.partition_point(|entry| entry.packets.end <= self.sent))?;
        let Work { operation, is_solicited, has_fence } = entry.work;
        let after = if operation.fetches() { entry.packets.end } else { self.sent + 1 };
        let (ahead, fetching) =
            (self.sent - self.acknowledged, entry.fetches_before - self.queue[0].fetches_before);
        let must_wait = self.failure.is_some()
            || self.is_paused()
            || ahead >= self.congestion_window.into()
            || ahead != 0 && after - self.acknowledged > HALF_OF_PSNS
            || operation.fetches() && fetching >= self.window.reads.into()
            || has_fence && fetching != 0;
        if must_wait {
            return None;
        }
        let (index, is_last) = ((self.sent - entry.packets.start) as u32, after == entry.packets.end);
        // Asking several times in a window keeps it open.
        let is_due = after.is_multiple_of(u64::from(self.congestion_window.div_ceil(4)))
            || ahead + 1 == self.congestion_window.into();
        let headers = Headers {
            is_solicited: is_solicited && is_last && operation.takes_receive(),
            wants_ack: self.connection.is_reliable && (is_last || is_due),
            ..self
                .connection
                .headers(self.start.after(self.sent as u32), operation.packet(index, self.connection.mtu))
        };
        let payload =
            if operation.fetches() { 0..0 } else { self.connection.part(operation.length(), index) };
        let outgoing = Outgoing { headers, work: entry.number, payload };
        (self.sent, self.ever_sent) = (after, self.ever_sent.max(after));
        if !self.connection.is_reliable {
            self.advance_to(after, now);
        } else if self.timer.is_none() {
            self.restart_timer(now);
        }
        Some(outgoing)
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let (Timer::Acknowledgement(at) | Timer::NotReady(at)) =
            self.timer.filter(|_| self.failure.is_none())?;
        Some(at)
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        if self.poll_timeout().is_some_and(|at| at <= now)
            && let Some(Timer::Acknowledgement(_)) = self.timer.take()
        {
            self.go_back();
        }
    }

    /// `length` is that of the answer's payload.
    pub fn handle_answer(&mut self, headers: &Headers, length: usize, now: Instant) -> Option<Landing> {
        let packet =
            self.acknowledged + u64::from(headers.psn.since(self.start.after(self.acknowledged as u32)));
        if packet >= self.ever_sent || self.failure.is_some() || !headers.body.is_answer() {
            return None;
        }
        // Any answer acknowledges what came before it, and an ACK its own packet too.
        let is_ack = matches!(headers.body, Body::Acknowledge(aeth) if aeth.syndrome < syndrome::RNR);
        let reached = packet + u64::from(is_ack);
        let first_fetch = self
            .queue
            .iter()
            .take_while(|it| it.packets.start < reached)
            .find(|it| it.work.operation.fetches());
        let unanswered = first_fetch.map(|entry| entry.packets.start.max(self.acknowledged));
        self.advance_to(unanswered.map_or(reached, |first| first.min(reached)), now);
        if self.acknowledged < reached {
            // The answer to a read or an atomic has been lost (IBA 9.7.6.1.2).
            self.note_loss();
            return None;
        }
        match headers.body {
            Body::Acknowledge(_) if is_ack => {}
            Body::Acknowledge(aeth) => self.handle_nak(aeth.syndrome, now),
            body => return self.land(&body, length, now),
        }
        None
    }

    /// For the answer to the first packet that is not acknowledged.
    fn land(&mut self, body: &Body, length: usize, now: Instant) -> Option<Landing> {
        let Entry { work, number, offset, ref packets, .. } = *self.queue.front()?;
        let part = self.connection.part(work.operation.length(), (self.acknowledged - packets.start) as u32);
        let landing = match (*body, work.operation) {
            (Body::ReadResponse(..), Operation::Read(_)) if length == part.len() => {
                Some(Landing::Payload(number, offset + part.start))
            }
            (Body::AtomicAcknowledge(_, found), Operation::CompareSwap(_) | Operation::FetchAdd(_)) => {
                Some(Landing::Word(number, found))
            }
            // This is how Soft-RoCE answers one.
            (Body::ReadResponse(Place::Only, _), Operation::AtomicWrite(_)) if length == 0 => None,
            _ => {
                self.failure = Some(Failure::BadResponse);
                return None;
            }
        };
        self.advance_to(self.acknowledged + 1, now);
        landing
    }

    fn handle_nak(&mut self, code: u8, now: Instant) {
        match Nak::from_syndrome(code) {
            Some(nak) => self.failure = Some(Failure::Refused(nak)),
            None if code == syndrome::SEQUENCE_ERROR => self.note_loss(),
            None if code & 0xe0 != syndrome::RNR || self.is_paused() => {}
            None if self.left.rnr_retry == 0 => self.failure = Some(Failure::RnrRetriesExceeded),
            None => {
                self.left.rnr_retry -= u8::from(self.left.rnr_retry != RNR_FOR_EVER);
                // The NAK shows that the way is open.
                self.left.retry_count = self.retries.retry_count;
                (self.sent, self.timer) = (self.acknowledged, Some(Timer::NotReady(now + rnr_delay(code))));
            }
        }
    }

    fn advance_to(&mut self, packet: u64, now: Instant) {
        if packet > self.acknowledged {
            (self.acknowledged, self.sent) = (packet, self.sent.max(packet));
            (self.left, self.has_gone_back) = (self.retries, false);
            self.congestion_window = self.window.packets.min(self.congestion_window.saturating_add(1));
            self.queue.drain(..self.queue.partition_point(|entry| entry.packets.end <= packet));
            self.restart_timer(now);
        }
    }

    fn restart_timer(&mut self, now: Instant) {
        let timeout = self.retries.timeout.filter(|_| self.acknowledged < self.sent);
        self.timer = timeout.map(|timeout| Timer::Acknowledgement(now + timeout));
    }

    fn note_loss(&mut self) {
        if !self.has_gone_back && !self.is_paused() {
            self.go_back();
        }
    }

    /// Each loss takes one of the retries, whether an answer or the timer shows it (IBA 9.7.6.1.3).
    fn go_back(&mut self) {
        match self.left.retry_count.checked_sub(1) {
            None => self.failure = Some(Failure::RetriesExceeded),
            Some(left) => self.left.retry_count = left,
        }
        self.congestion_window = (self.congestion_window / 2).max(SMALLEST_WINDOW).min(self.window.packets);
        (self.sent, self.timer, self.has_gone_back) = (self.acknowledged, None, true);
    }
}
