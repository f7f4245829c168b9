//! The adapter's limits, which `ibv_query_device` reports, and the [`Model`] that may narrow them. Each applies to one
//! open device.

use rustix::io::Errno;
use softib_fabric::{FabricView, Mode, NodeId};
use softib_shm::segment::Segment;
use softib_wire::roce::RoceDriver;

use crate::verbs::VerbError;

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

/// Whose limits and answers a device has, where adapters differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    /// Close to Soft-RoCE's. Every limit can be had at once, and a completion has all its fields.
    Lenient,
    /// Those of Linux with an mlx5 adapter.
    Mlx5,
    /// The same, with garbage in the fields of a completion that mlx5 does not write.
    StrictMlx5,
}

impl Model {
    /// An Ethernet port is lenient unless it is named after mlx5, since suites for RoCE are written for Soft-RoCE.
    pub(crate) fn of(view: &FabricView, node: NodeId) -> Self {
        let is_named_mlx5 = |port| view.roce_driver(port) == RoceDriver::Mlx5;
        let mut ports = (1..=view.node(node).port_count).filter_map(|number| view.port_id(node, number));
        match view.policy().mode {
            _ if view.is_ethernet() && !ports.any(is_named_mlx5) => Self::Lenient,
            Mode::Lenient => Self::Lenient,
            Mode::Default => Self::Mlx5,
            Mode::Strict => Self::StrictMlx5,
        }
    }

    #[inline]
    pub fn is_mlx5(self) -> bool {
        self != Self::Lenient
    }

    /// The error for a send with more gather entries or inline data than its QP has room for.
    #[cold]
    pub(crate) fn oversized_send(self, why: String) -> VerbError {
        VerbError::new(if self.is_mlx5() { Errno::NOMEM } else { Errno::INVAL }, why)
    }
}
