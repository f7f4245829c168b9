//! Tells debugging tools what posting and polling mean. See [`softib_sys::tools`].
//!
//! A completion orders threads through locks that no tool knows, so posting and polling annotate one address for each QP.

use softib_sys::tools::{self, Handoff};

use crate::cq::{Entry, Frees};
use crate::keys::Registration;
use crate::qp::Qp;
use crate::table::lock;
use crate::{Access, CompletionFlags, Context};

/// A longer region stands for the address space, and not for memory.
const LONGEST_MARKED: u64 = 1 << 40;

/// A thread has posted to a queue, and hands its work to whoever polls the result.
#[inline]
pub(crate) fn publish_post(queue: Handoff) {
    queue.publish();
    Handoff::OtherEvent.publish();
}

/// The same for sends, whose receiver may be in this process too.
#[cold]
pub(crate) fn publish_sends(qp: &Qp) {
    publish_post(Handoff::Qp(qp.qpn.get()));
    let datagrams = qp.sends.requests.iter().map_while(|request| request.datagram);
    for receiver in datagrams.map(|datagram| datagram.qpn).chain([qp.attributes.dest_qpn]) {
        // A datagram QP has no `dest_qpn`.
        if receiver.get() != 0 {
            Handoff::Qp(receiver.get()).publish();
        }
    }
}

impl Registration {
    /// A peer's write needs no completion, so the program may read it at any time from now on.
    pub(crate) fn expect_remote_writes(&self) {
        if self.access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC | Access::MW_BIND) {
            self.mark_initialised();
        }
    }

    fn mark_initialised(&self) {
        if self.access.contains(Access::LOCAL_WRITE) && self.length <= LONGEST_MARKED {
            tools::mark_initialised(self.address, self.length);
        }
    }
}

impl Context {
    #[cold]
    pub(crate) fn observe_completion(&self, entry: &Entry) {
        Handoff::Qp(entry.completion.qpn.get()).observe();
        if entry.completion.flags.contains(CompletionFlags::GRH) {
            Handoff::Qp(softib_wire::transport::Qpn::MULTICAST.get()).observe();
        }
        if let (Frees::Receive, Some(srq)) = (entry.frees, self.qps.get(entry.qp).and_then(|qp| qp.srq())) {
            Handoff::Srq(srq).observe();
        }
    }

    /// Marks as initialised whatever has been written into this process since the last call.
    #[inline]
    pub(crate) fn mark_arrivals(&self) {
        if tools::tracks_initialisation() {
            self.read_journal();
        }
    }

    #[cold]
    fn read_journal(&self) {
        let keys = lock(&self.keys);
        let Some(journal) = &self.own.journal else { return };
        if !journal.read(|span| tools::mark_initialised(span.address, span.length.into())) {
            keys.registrations().for_each(Registration::mark_initialised);
        }
    }
}
