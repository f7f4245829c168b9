//! How rdma-core's mlx5 provider lays out queues, which decides what a QP can have and how much memory a queue locks.
//! The sources are `mlx5_calc_sq_size`, `mlx5_calc_rq_size` and `mlx5_alloc_srq_buf`.

use crate::limits::MAX_WR;
use crate::verbs::{QpKind, VerbError};
use crate::words::Count;

/// A send queue is made of blocks of this size, and it is these that `max_qp_wr` counts.
const BLOCK: u32 = 64;
const LONGEST_SEND: u32 = 1024;
/// The size of a gather or scatter entry, and the unit of a request's other parts.
const ENTRY: u32 = 16;
/// The length field before inline data.
const INLINE_HEADER: u32 = 4;
const COMPLETION: u64 = 64;

/// The operations that a QP is made for. The one with the longest header decides, and that is the later one here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendOperations {
    Sends,
    ReadsAndWrites,
    Atomics,
    /// Binds and local invalidations.
    Windows,
}

/// The place that each request takes in a send queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SendSlot {
    header: u32,
    bytes: u32,
}

impl SendSlot {
    /// A QP that does not declare its `operations` gets room for all those of its transport. The counts must be
    /// within the device's limits.
    pub fn new(kind: QpKind, operations: Option<SendOperations>, entries: u32, inline_data: u32) -> Self {
        let header = Self::header(kind, operations);
        let inline_part = if inline_data == 0 { 0 } else { INLINE_HEADER + inline_data };
        Self { header, bytes: (header + inline_part.max(entries * ENTRY)).next_multiple_of(BLOCK) }
    }

    fn header(kind: QpKind, operations: Option<SendOperations>) -> u32 {
        let (all, address) =
            if kind == QpKind::Ud { (SendOperations::Sends, 48) } else { (SendOperations::Windows, 0) };
        address
            + match operations.unwrap_or(all) {
                SendOperations::Sends => 16,
                SendOperations::ReadsAndWrites => 32,
                SendOperations::Atomics => 48,
                SendOperations::Windows => 192,
            }
    }

    pub fn most_inline_data(kind: QpKind, operations: Option<SendOperations>) -> u32 {
        LONGEST_SEND - Self::header(kind, operations) - INLINE_HEADER
    }

    pub fn inline_data(self) -> u32 {
        (self.bytes - self.header).saturating_sub(INLINE_HEADER)
    }

    pub fn queue_bytes(self, requests: u32) -> u32 {
        if requests == 0 { 0 } else { (requests * self.bytes).next_power_of_two() }
    }

    /// How many requests a queue holds that was asked for `requests`.
    pub fn depth(self, requests: u32) -> Result<u32, VerbError> {
        let most = MAX_WR * BLOCK / self.bytes;
        if requests <= most {
            return Ok(self.queue_bytes(requests) / self.bytes);
        }
        Err(VerbError::invalid(format!(
            "max_send_wr is {}, and the limit for this QP is {}. On mlx5, max_qp_wr counts blocks of 64 bytes, and \
             each of these requests takes {}. Ask for fewer requests, gather entries or inline bytes",
            Count(requests),
            Count(most),
            self.bytes / BLOCK
        )))
    }
}

/// A receive queue's number of places, and the scatter entries in each.
pub(crate) fn receive_queue(requests: u32, entries: u32) -> (u32, u32) {
    let entries = entries.next_power_of_two();
    (if requests == 0 { 0 } else { requests.next_power_of_two().max(BLOCK / ENTRY / entries) }, entries)
}

pub(crate) fn receive_queue_bytes(requests: u32, entries: u32) -> u32 {
    let (places, entries) = receive_queue(requests, entries);
    places * entries * ENTRY
}

/// The provider doubles an SRQ where it can, and links its places with an entry in each.
pub(crate) fn srq_bytes(requests: u32, entries: u32) -> u64 {
    let places = (2 * requests + 1).next_power_of_two().min(MAX_WR);
    u64::from(places * (entries + 1).next_power_of_two() * ENTRY)
}

pub(crate) fn cq_bytes(capacity: u32) -> u64 {
    (u64::from(capacity) + 1) * COMPLETION
}
