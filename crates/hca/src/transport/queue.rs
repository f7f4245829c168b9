//! A send queue, as the transports see it.

use std::cell::Cell;
use std::collections::VecDeque;

use softib_fabric::PortId;
use softib_wire::transport::Qpn;

use crate::request::Request;

#[derive(Default)]
pub(crate) struct SendQueue {
    /// The requests that have not finished, oldest first.
    pub requests: VecDeque<Request>,
    /// How many requests have finished. It wraps.
    pub finished: u32,
    /// How many of the finished requests put nothing on the wire.
    pub local_requests: u32,
    pub transit: Cell<Transit>,
    /// The members of a group that the first request has yet to be offered to.
    pub unserved: Vec<(PortId, Qpn)>,
}

/// How far the first request of a queue has got on a probed path, while it waits.
#[derive(Clone, Copy, Default)]
pub struct Transit {
    /// The packets of the request, or of a read's response, that have arrived in order.
    pub(super) arrived: u32,
    /// The request is at the responder, which was busy.
    pub(super) is_held: bool,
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
