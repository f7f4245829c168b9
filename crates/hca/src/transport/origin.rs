//! The QP that a request comes from.

use std::cell::Cell;

use softib_wire::transport::Qpn;

use crate::attributes::QpAttributes;
use crate::device::Device;
use crate::verbs::{PdHandle, QpKind};

/// What the transports need to know of a QP, besides its queue.
pub struct Requester {
    pub qpn: Qpn,
    pub kind: QpKind,
    pub pd: PdHandle,
    pub blocks_own_multicast: bool,
    /// Its `state` and `rq_psn` are out of date: senders change those, in the QP's shared responder.
    pub attributes: QpAttributes,
}

/// A requester during one try at its first request.
pub struct Origin<'a> {
    pub device: &'a Device,
    requester: &'a Requester,
    /// The first request has had to wait. If the QP is draining, no other may start.
    pub is_resuming: bool,
    /// Set once a key has led to memory that is paged on demand. It may be absent or protected, so
    /// only the kernel may touch it.
    pub is_paging: Cell<bool>,
}

impl Requester {
    #[inline]
    pub fn on<'a>(&'a self, device: &'a Device, is_resuming: bool) -> Origin<'a> {
        Origin { device, requester: self, is_resuming, is_paging: Cell::new(false) }
    }
}

impl Origin<'_> {
    pub fn name(&self) -> String {
        format!("{} QP {}", self.device.own.label, self.qpn)
    }
}

impl std::ops::Deref for Origin<'_> {
    type Target = Requester;

    #[inline]
    fn deref(&self) -> &Requester {
        self.requester
    }
}
