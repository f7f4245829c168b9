//! What an adapter's transport counts for each port, with the names and meanings of mlx5's `hw_counters`.
//!
//! Programs' own processes add to these in shared memory, and only when something has gone wrong.

use std::sync::atomic::Ordering::Relaxed;

use crate::{FabricView, PortId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransportCounter {
    /// At the responder: a message found no receive posted, and drew an RNR NAK or was dropped.
    OutOfBuffer,
    /// At the responder: a request came again after it had been carried out.
    DuplicateRequest,
    /// At the responder: a message was longer than its receive.
    ResponderLocalLength,
    /// At the responder: a receive completed with an error, a flush included.
    ResponderCompletionError,
    ResponderFlush,
    /// At the requester: its timer ran out, whether or not a retry was left.
    LocalAckTimeout,
    /// At the requester: an RNR NAK came, whether or not a retry was left.
    RnrNak,
    /// At the requester: a NAK for a sequence error came.
    SequenceNak,
    RequesterRemoteAccess,
    RequesterInvalidRequest,
    /// At the requester: a request completed with an error, a flush included.
    RequesterCompletionError,
    RequesterFlush,
}

impl TransportCounter {
    /// Each counter, with the name of its file in sysfs.
    pub const ALL: [(Self, &str); 12] = [
        (Self::OutOfBuffer, "out_of_buffer"),
        (Self::DuplicateRequest, "duplicate_request"),
        (Self::ResponderLocalLength, "resp_local_length_error"),
        (Self::ResponderCompletionError, "resp_cqe_error"),
        (Self::ResponderFlush, "resp_cqe_flush_error"),
        (Self::LocalAckTimeout, "local_ack_timeout_err"),
        (Self::RnrNak, "rnr_nak_retry_err"),
        (Self::SequenceNak, "packet_seq_err"),
        (Self::RequesterRemoteAccess, "req_remote_access_errors"),
        (Self::RequesterInvalidRequest, "req_remote_invalid_request"),
        (Self::RequesterCompletionError, "req_cqe_error"),
        (Self::RequesterFlush, "req_cqe_flush_error"),
    ];
}

impl FabricView {
    /// Any process may call it, for any port. Like an adapter's, the counter wraps at 32 bits.
    pub fn count_transport(&self, id: PortId, counter: TransportCounter, amount: u32) {
        if let Some(tallies) = self.memory.writable_tallies() {
            tallies.ports[id.index()].transport[counter as usize].fetch_add(amount, Relaxed);
        }
    }

    pub fn transport_count(&self, id: PortId, counter: TransportCounter) -> u32 {
        self.memory.tallies.ports[id.index()].transport[counter as usize].load(Relaxed)
    }
}
