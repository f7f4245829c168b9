//! The adapter's limits, which `ibv_query_device` reports. Each applies to one open device.

use softib_shm::segment::Segment;

const _: () = assert!(MAX_QP <= Segment::MAX_QPS && MAX_KEYS < Segment::MAX_KEYS);

// The provider makes two mappings for a QP and one for a CQ or an SRQ, and Linux allows 65,530.
pub const MAX_QP: u32 = 1 << 14;
pub const MAX_CQ: u32 = 1 << 14;
pub const MAX_SRQ: u32 = 1 << 13;
pub const MAX_PD: u32 = 1 << 16;
pub const MAX_AH: u32 = 1 << 20;
/// Memory regions and windows together.
pub const MAX_KEYS: u32 = (1 << 18) - 1;
/// Work requests in one send, receive or shared receive queue.
pub const MAX_WR: u32 = 1 << 15;
pub const MAX_SGE: u32 = softib_shm::ring::MAX_ENTRIES as u32;
pub const MAX_INLINE: u32 = 1024;
pub const MAX_CQE: u32 = (1 << 22) - 1;
pub const MAX_MESSAGE: u32 = 1 << 31;
/// Reads and atomics in flight on one QP.
pub const MAX_READS: u8 = 16;
/// Attachments of a QP to a multicast group.
pub const MAX_ATTACHMENTS: u32 = 1 << 16;
pub const COMPLETION_VECTORS: u32 = 8;
