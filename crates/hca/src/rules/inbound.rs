//! What a responder can see of a request.

use softib_wire::Mtu;
use softib_wire::transport::{Psn, packet_count};

use crate::verbs::Operation;

/// A request, as its packets' headers would describe it.
#[derive(Clone, Copy, Debug)]
pub struct Inbound {
    pub operation: Operation,
    pub length: u32,
    /// The PSN of its first packet.
    pub psn: Psn,
    /// How many PSNs it takes.
    pub packets: u32,
    /// The size at which it is cut into packets.
    pub mtu: Mtu,
    /// Only a datagram has one.
    pub qkey: Option<u32>,
    /// How many reads and atomics the responder has yet to answer when it arrives.
    pub reads_ahead: u8,
}

impl Inbound {
    /// A request on a connection whose two ends have this MTU.
    #[inline]
    pub fn of(operation: Operation, length: u32, psn: Psn, mtu: Mtu) -> Self {
        Self { operation, length, psn, packets: packet_count(length, mtu), mtu, qkey: None, reads_ahead: 0 }
    }
}
