//! The descriptions by which the driver hands objects to the adapter.
//!
//! A queue lies in a list of pages. Its `page_list` is that list's offset in the table of them, the MTT, and its pages
//! have 4,096 bytes times 2 to the `log_page`. Its entries have 16 bytes times 2 to the `log_stride`.

use softib_wire::transport::{Psn, Qpn};
use softib_wire::{Gid, Lid, Sl, layout};

use super::at;

layout! {
    pub struct EqContext[64] {
        log_size: u8 = (at(12, 28), 5),
        vector: u8 = (at(20, 7), 8),
        log_page: u8 = (at(24, 29), 6),
        page_list: u64 = (at(24, 7), 40),
    }
}

layout! {
    pub struct CqContext[64] {
        log_size: u8 = (at(12, 28), 5),
        uar: u32 = (at(12, 23), 24),
        eq: u8 = (at(20, 7), 8),
        log_page: u8 = (at(24, 29), 6),
        page_list: u64 = (at(24, 7), 40),
        /// Where the guest counts the entries that it has polled.
        doorbell_record: u64 = (at(56, 31), 64),
    }
}

layout! {
    pub struct SrqContext[48] {
        log_size: u8 = (at(0, 27), 4),
        log_stride: u8 = (at(4, 26), 3),
        log_page: u8 = (at(16, 29), 6),
        page_list: u64 = (at(16, 7), 40),
        pd: u32 = (at(24, 23), 24),
        limit: u16 = (at(28, 31), 16),
        /// Where the guest counts the receives that it has posted.
        doorbell_record: u64 = (at(40, 31), 64),
    }
}

pub const REGION_SIZE: usize = 64;
/// A [`RegionContext::status`]: a fast-registered region that has no memory yet.
pub const REGION_FREE: u8 = 0x3;
/// The driver has taken the region back, to destroy or to change it.
pub const REGION_SOFTWARE_OWNED: u8 = 0xf;

layout! {
    /// An entry of the table of regions, the MPT.
    pub struct RegionContext[REGION_SIZE] {
        status: u8 = (0, 4),
        /// From the high bit down: atomic, remote write, remote read, local write and local read.
        rights: u8 = (at(0, 14), 5),
        /// Its addresses are the guest's physical ones, and it has no list of pages.
        is_physical: bool = (at(0, 9), 1),
        /// Otherwise it is a window.
        is_region: bool = (at(0, 8), 1),
        /// The key, with its low byte moved to the top.
        rotated_key: u32 = (at(8, 31), 32),
        is_fast: bool = (at(12, 27), 1),
        pd: u32 = (at(12, 23), 24),
        start: u64 = (at(16, 31), 64),
        length: u64 = (at(24, 31), 64),
        page_list: u64 = (at(44, 31), 64),
        /// For a fast-registered region.
        most_pages: u32 = (at(52, 31), 32),
        page_shift: u32 = (at(56, 31), 32),
    }
}

pub mod transport {
    pub const RC: u8 = 0;
    pub const UC: u8 = 1;
    pub const UD: u8 = 3;
    /// QP0 and QP1, whose sends hold their own headers.
    pub const MLX: u8 = 7;
}

/// The bits of [`QpContext::optional`].
pub mod optional {
    pub const ALTERNATE_PATH: u32 = 1;
    pub const RIGHTS: u32 = 0b1110;
    pub const PKEY_INDEX: u32 = 1 << 4;
    pub const QKEY: u32 = 1 << 5;
    pub const RNR_TIMER: u32 = 1 << 6;
    pub const PATH: u32 = 1 << 7;
    pub const MAX_READS: u32 = 1 << 8;
    pub const MAX_DEST_READS: u32 = 1 << 9;
    pub const RETRY_COUNT: u32 = 1 << 12;
    pub const RNR_RETRY: u32 = 1 << 13;
    pub const TIMEOUT: u32 = 1 << 14;
    pub const PORT: u32 = 1 << 16;
}

layout! {
    /// The mailbox of the commands that change a QP's state, and of QUERY_QP.
    pub struct QpContext[256] {
        /// Which attributes to set, besides those that the change requires.
        optional: u32 = (0, 32),
        state: u8 = (at(8, 31), 4),
        transport: u8 = (at(8, 23), 8),
        migration_state: u8 = (at(8, 12), 2),
        pd: u32 = (at(12, 23), 24),
        mtu: u8 = (at(16, 31), 3),
        rq_log_size: u8 = (at(16, 22), 4),
        rq_log_stride: u8 = (at(16, 18), 3),
        sq_log_size: u8 = (at(16, 14), 4),
        sq_log_stride: u8 = (at(16, 10), 3),
        uar: u32 = (at(20, 23), 24),
        dest_qpn: Qpn = (at(28, 23), 24),
        pkey_index: u16 = (at(32, 6), 7),
        is_global: bool = (at(36, 23), 1),
        path_bits: u8 = (at(36, 22), 7),
        dlid: Lid = (at(36, 15), 16),
        timeout: u8 = (at(40, 31), 5),
        sgid_index: u8 = (at(40, 22), 7),
        static_rate: u8 = (at(40, 15), 8),
        hop_limit: u8 = (at(40, 7), 8),
        traffic_class: u8 = (at(44, 27), 8),
        flow_label: u32 = (at(44, 19), 20),
        dgid: Gid = (at(48, 31), 128),
        is_on_second_port: bool = (at(64, 30), 1),
        sl: Sl = (at(64, 29), 4),
        log_max_reads: u8 = (at(120, 23), 3),
        retry_count: u8 = (at(120, 18), 3),
        rnr_retry: u8 = (at(120, 15), 3),
        /// It is the kernel's, and may register memory by a work request.
        is_privileged: bool = (at(120, 11), 1),
        sq_psn: Psn = (at(128, 23), 24),
        send_cq: u32 = (at(132, 23), 24),
        log_max_dest_reads: u8 = (at(152, 23), 3),
        takes_reads: bool = (at(152, 15), 1),
        takes_writes: bool = (at(152, 14), 1),
        takes_atomics: bool = (at(152, 13), 1),
        min_rnr_timer: u8 = (at(156, 28), 5),
        rq_psn: Psn = (at(156, 23), 24),
        recv_cq: u32 = (at(164, 23), 24),
        /// Where the guest counts the receives that it has posted.
        doorbell_record: u64 = (at(168, 31), 64),
        qkey: u32 = (at(176, 31), 32),
        has_srq: bool = (at(180, 24), 1),
        srq: u32 = (at(180, 23), 24),
        log_page: u8 = (at(208, 29), 6),
        page_list: u64 = (at(208, 7), 40),
    }
}
