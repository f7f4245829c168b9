//! The part of each QP and SRQ that pollers and other threads use without waiting for a thread that is posting sends.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use softib_shm::responder::Responder;
use softib_wire::transport::Qpn;

use crate::limits::{MAX_QP, MAX_SRQ};
use crate::receive::ReceiveQueue;
use crate::table::Table;
use crate::verbs::{CqHandle, QpHandle, SrqHandle};

/// QPs and SRQs get their handles from these tables.
pub(crate) struct WorkQueues {
    pub qps: Table<QpHandle, QpQueues>,
    pub srqs: Table<SrqHandle, ReceiveQueue>,
}

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct QpQueues {
    qpn: AtomicU32,
    /// The SRQ's handle plus 1, or 0.
    srq: AtomicU32,
    recv_cq: AtomicU32,
    /// Made with the first QP that has this handle.
    pub responder: OnceLock<Responder>,
    /// How many sends have had their place freed by a poll. It wraps.
    pub sends_polled: AtomicU32,
    pub receives: ReceiveQueue,
}

impl WorkQueues {
    pub fn new() -> Self {
        Self { qps: Table::new(MAX_QP), srqs: Table::new(MAX_SRQ) }
    }

    /// `None` if no QP has had this handle.
    #[inline]
    pub fn responder(&self, qp: QpHandle) -> Option<&Responder> {
        self.qps.get(qp)?.responder.get()
    }

    /// The SRQ of a QP that has one.
    #[inline]
    pub fn shared_receives(&self, qp: &QpQueues) -> Option<&ReceiveQueue> {
        self.srqs.get(qp.srq()?)
    }
}

impl QpQueues {
    /// A handle keeps its number for the life of the device, unless that is a guest's.
    pub fn set_qpn(&self, qpn: Qpn) {
        self.qpn.store(qpn.get(), Relaxed);
    }

    /// Starts afresh, for a new QP.
    pub fn open(&self, recv_cq: CqHandle, srq: Option<SrqHandle>) {
        self.srq.store(srq.map_or(0, |srq| srq.0 + 1), Relaxed);
        self.recv_cq.store(recv_cq.0, Relaxed);
        self.sends_polled.store(0, Relaxed);
        self.receives.completed.store(0, Relaxed);
    }

    #[inline]
    pub fn qpn(&self) -> Qpn {
        Qpn::new(self.qpn.load(Relaxed))
    }

    pub fn recv_cq(&self) -> CqHandle {
        CqHandle(self.recv_cq.load(Relaxed))
    }

    #[inline]
    pub fn srq(&self) -> Option<SrqHandle> {
        self.srq.load(Relaxed).checked_sub(1).map(SrqHandle)
    }
}
