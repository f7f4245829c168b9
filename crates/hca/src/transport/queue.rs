//! A send queue, as the transports see it.

use std::collections::VecDeque;

use softib_fabric::PortId;
use softib_wire::transport::Qpn;

use super::flight::Flight;
use crate::request::Request;

#[derive(Default)]
pub(crate) struct SendQueue {
    /// The requests that have not finished, oldest first.
    pub requests: VecDeque<Request>,
    /// How many requests have finished. It wraps.
    pub finished: u32,
    /// How many of the finished requests put nothing on the wire.
    pub local_requests: u32,
    /// The first requests, while they go packet by packet.
    pub flight: Option<Box<Flight>>,
    /// The first request is a datagram that has crossed a probed path, and found its responder busy.
    pub has_departed: bool,
    /// The members of a group that the first request has yet to be offered to.
    pub unserved: Vec<(PortId, Qpn)>,
}

impl SendQueue {
    #[inline]
    pub fn posted(&self) -> u32 {
        self.finished.wrapping_add(self.requests.len() as u32)
    }

    /// How many messages have gone to the responder.
    pub fn messages(&self) -> u32 {
        self.finished.wrapping_sub(self.local_requests)
    }
}
