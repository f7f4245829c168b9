//! The reliable multi-packet protocol, which carries a message of any length as MADs (IBA 13.6).
//!
//! Each segment repeats the class's headers. The receiver acknowledges a window at a time.

use softib_verbs::agent::MAX_MESSAGE;
use softib_wire::mad::{MAD_SIZE, Mad};
use softib_wire::rmpp::{ACTIVE, FLAGS, HEADER_END, data_offset, is_active};

use super::first_mad;

// The RMPP header's bytes.
const VERSION: usize = 24;
const KIND: usize = 25;
const NUMBER: usize = 28;
/// The offset of PayloadLength in a data segment, and of NewWindowLast in an acknowledgement.
const EXTENT: usize = 32;

const DATA: u8 = 1;
const ACK: u8 = 2;

const FIRST: u8 = 2;
const LAST: u8 = 4;

const WINDOW: u32 = 64;

fn offset_in(bytes: &[u8]) -> usize {
    data_offset(bytes[1]).unwrap_or(HEADER_END)
}

fn word(mad: &Mad, at: usize) -> u32 {
    u32::from_be_bytes([mad[at], mad[at + 1], mad[at + 2], mad[at + 3]])
}

/// A MAD with the class's headers from `bytes`, this RMPP header, and no data.
fn framed(bytes: &[u8], kind: u8, flags: u8, number: u32, extent: u32) -> Mad {
    let mut mad = first_mad(&bytes[..offset_in(bytes).min(bytes.len())]);
    mad[VERSION..NUMBER].copy_from_slice(&[1, kind, ACTIVE | flags, 0]);
    mad[NUMBER..EXTENT].copy_from_slice(&number.to_be_bytes());
    mad[EXTENT..HEADER_END].copy_from_slice(&extent.to_be_bytes());
    mad
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    Data {
        number: u32,
        is_last: bool,
    },
    Ack {
        number: u32,
        window: u32,
    },
    /// A stop, an abort, or something that we do not understand.
    End,
}

impl Segment {
    /// `None` for a MAD that is whole by itself.
    pub fn parse(mad: &Mad) -> Option<Self> {
        let number = word(mad, NUMBER);
        is_active(mad).then(|| match (mad[VERSION], mad[KIND]) {
            (1, DATA) if (number == 1) == (mad[FLAGS] & FIRST != 0) => {
                Self::Data { number, is_last: mad[FLAGS] & LAST != 0 }
            }
            (1, ACK) => Self::Ack { number, window: word(mad, EXTENT) },
            _ => Self::End,
        })
    }
}

pub struct Sender {
    count: u32,
    sent: u32,
    acknowledged: u32,
    window: u32,
}

impl Sender {
    pub fn new(bytes: &[u8]) -> Self {
        let offset = offset_in(bytes);
        let count = bytes.len().saturating_sub(offset).div_ceil(MAD_SIZE - offset).max(1) as u32;
        Self { count, sent: 0, acknowledged: 0, window: 1 }
    }

    pub fn is_done(&self) -> bool {
        self.acknowledged == self.count
    }

    pub fn next_segment(&mut self, bytes: &[u8]) -> Option<Mad> {
        if self.sent >= self.window.min(self.count) {
            return None;
        }
        let offset = offset_in(bytes);
        let (data, room) = (bytes.get(offset..).unwrap_or_default(), MAD_SIZE - offset);
        let part = data.chunks(room).nth(self.sent as usize).unwrap_or_default();
        self.sent += 1;
        // PayloadLength includes the class's own header, once for every segment.
        let class_header = offset - HEADER_END;
        let (flags, payload) = match (self.sent == 1, self.sent == self.count) {
            (true, is_last) => {
                (FIRST | if is_last { LAST } else { 0 }, data.len() + self.count as usize * class_header)
            }
            (false, true) => (LAST, part.len() + class_header),
            (false, false) => (0, 0),
        };
        let mut mad = framed(bytes, DATA, flags, self.sent, payload as u32);
        mad[offset..][..part.len()].copy_from_slice(part);
        Some(mad)
    }

    pub fn acknowledge(&mut self, number: u32, window: u32) {
        if (self.acknowledged..=self.count.min(self.window)).contains(&number) {
            (self.acknowledged, self.sent, self.window) =
                (number, self.sent.max(number), self.window.max(window));
        }
    }

    /// Sends again what has not been acknowledged or, if that is nothing, the whole request.
    pub fn go_back(&mut self) {
        if self.is_done() {
            (self.acknowledged, self.window) = (0, 1);
        }
        self.sent = self.acknowledged;
    }
}

#[derive(Default)]
pub struct Receiver {
    bytes: Vec<u8>,
    received: u32,
    window: u32,
    is_done: bool,
}

impl Receiver {
    /// Returns the acknowledgement to send, if one is due, and the message, if it is now whole.
    pub fn take(&mut self, mad: &Mad) -> (Option<Mad>, Option<Vec<u8>>) {
        let Some(Segment::Data { number, is_last }) = Segment::parse(mad) else { return (None, None) };
        let is_next = !self.is_done && number == self.received + 1 && self.bytes.len() < MAX_MESSAGE;
        if is_next {
            let offset = offset_in(mad);
            let end = match word(mad, EXTENT) as usize + HEADER_END {
                end if is_last && (offset..=MAD_SIZE).contains(&end) => end,
                _ => MAD_SIZE,
            };
            self.bytes.extend_from_slice(&mad[if number == 1 { 0 } else { offset }..end]);
            (self.received, self.is_done) = (number, is_last);
        }
        let is_due = if is_next { is_last || number >= self.window } else { number <= self.received };
        let ack = is_due.then(|| {
            self.window = self.window.max(self.received + WINDOW);
            let mut ack = framed(mad, ACK, 0, self.received, self.window);
            ack[3] ^= 0x80;
            ack
        });
        (ack, (is_next && is_last).then(|| std::mem::take(&mut self.bytes)))
    }
}
