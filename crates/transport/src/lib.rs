//! The RC and UC transports, packet by packet (IBA 9.7 and 9.8). Nothing here does I/O, or keeps a payload.
//!
//! A [`Requester`] is given work, answers and the time, and says which packets to send and which work has ended. A
//! [`Responder`] is given requests, and says which answers to send. It keeps only the sequence: keys, rights, receives
//! and memory are its [`Target`]'s.
//!
//! Packets may be lost, repeated, reordered or forged. Whatever comes, neither end panics or grows.

pub mod batch;
mod requester;
mod responder;
mod work;

use softib_wire::packet::{Body, Headers, Malformed};
use softib_wire::transport::{Psn, Qpn};
use softib_wire::{Mtu, Pkey};

pub use requester::{Failure, Landing, Outgoing, Requester, Retries, Window};
pub use responder::{Busy, Delivery, Nak, Refusal, Responder, Target};
pub use work::{Operation, Work};

/// A packet that has been parsed.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    pub headers: Headers,
    pub payload: &'a [u8],
    /// All of it from its BTH on, without its CRCs.
    pub bytes: &'a [u8],
}

impl<'a> Packet<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Headers::parse(bytes).map(|(headers, payload)| Self { headers, payload, bytes })
    }
}

/// What both halves of a QP have.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub is_reliable: bool,
    pub mtu: Mtu,
    pub pkey: Pkey,
    pub dest_qpn: Qpn,
}

impl Connection {
    fn headers(&self, psn: Psn, body: Body) -> Headers {
        let Self { is_reliable, pkey, dest_qpn, .. } = *self;
        Headers { is_reliable, pkey, dest_qpn, psn, is_solicited: false, wants_ack: false, body }
    }

    /// Which bytes of a message its `index`th packet carries.
    fn part(&self, length: u32, index: u32) -> std::ops::Range<u32> {
        let start = index * self.mtu.bytes();
        start..length.min(start.saturating_add(self.mtu.bytes()))
    }
}
