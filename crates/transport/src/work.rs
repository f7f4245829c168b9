//! A work request, as the packets that it becomes.

use softib_wire::Mtu;
use softib_wire::packet::{AtomicEth, Body, Immediate, Place, Reth, Trailer};
use softib_wire::transport::packet_count;

#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub operation: Operation,
    pub is_solicited: bool,
    /// It waits for the reads and atomics before it.
    pub has_fence: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// With its length.
    Send(u32, Option<Trailer>),
    Write(Reth, Option<Immediate>),
    AtomicWrite(Reth),
    Read(Reth),
    CompareSwap(AtomicEth),
    FetchAdd(AtomicEth),
}

impl Operation {
    /// Whether only its own answer can complete it.
    pub(crate) fn fetches(&self) -> bool {
        matches!(self, Self::Read(_) | Self::CompareSwap(_) | Self::FetchAdd(_))
    }

    /// The bytes that travel as payload, whichever way.
    pub(crate) fn length(&self) -> u32 {
        match *self {
            Self::Send(length, _) => length,
            Self::Write(target, _) | Self::AtomicWrite(target) | Self::Read(target) => target.length,
            Self::CompareSwap(_) | Self::FetchAdd(_) => 0,
        }
    }

    pub(crate) fn takes_receive(&self) -> bool {
        matches!(self, Self::Send(..) | Self::Write(_, Some(_)))
    }

    /// Its `index`th packet. A read's asks for the responses from that one on.
    pub(crate) fn packet(&self, index: u32, mtu: Mtu) -> Body {
        let (place, done) = (Place::of(index, packet_count(self.length(), mtu)), index * mtu.bytes());
        match *self {
            Self::Send(_, trailer) => Body::Send(place, trailer.filter(|_| place.ends())),
            Self::Write(target, immediate) => {
                Body::Write(place, place.begins().then_some(target), immediate.filter(|_| place.ends()))
            }
            Self::AtomicWrite(target) => Body::AtomicWrite(target),
            Self::Read(target) => Body::Read(rest_of(target, done)),
            Self::CompareSwap(atomic) => Body::CompareSwap(atomic),
            Self::FetchAdd(atomic) => Body::FetchAdd(atomic),
        }
    }
}

pub(crate) fn rest_of(target: Reth, done: u32) -> Reth {
    Reth { address: target.address.wrapping_add(done.into()), length: target.length - done, ..target }
}
