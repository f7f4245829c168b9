//! What the queues hold. The top bit of one byte of an entry says whose it is, and flips at each lap of the queue.

use softib_wire::transport::Qpn;
use softib_wire::{Gid, Lid, Pkey, Sl, layout};

use super::at;

/// Of a CQ and of an EQ. The owner's bit is in the last byte.
pub const ENTRY_SIZE: usize = 32;

layout! {
    pub struct Cqe[ENTRY_SIZE] {
        qpn: Qpn = (at(0, 23), 24),
        /// Immediate data, the key that was invalidated, or else the P_Key's index.
        detail: u32 = (at(4, 31), 32),
        has_grh: bool = (at(8, 31), 1),
        path_bits: u8 = (at(8, 30), 7),
        source_qpn: Qpn = (at(8, 23), 24),
        sl: Sl = (at(12, 31), 4),
        slid: Lid = (at(12, 15), 16),
        length: u32 = (at(20, 31), 32),
        wqe_index: u16 = (at(24, 31), 16),
        syndrome: u8 = (at(24, 7), 8),
        is_send: bool = (at(28, 6), 1),
        /// A send's is that of its work request.
        opcode: u8 = (at(28, 4), 5),
    }
}

pub mod cqe_opcode {
    pub const WRITE_WITH_IMMEDIATE: u8 = 0x00;
    pub const RECEIVE: u8 = 0x01;
    pub const RECEIVE_WITH_IMMEDIATE: u8 = 0x02;
    pub const RECEIVE_WITH_INVALIDATE: u8 = 0x03;
    /// The entries after this one are in the CQ's new pages.
    pub const RESIZE: u8 = 0x16;
    pub const ERROR: u8 = 0x1e;
}

layout! {
    pub struct Eqe[ENTRY_SIZE] {
        kind: u8 = (at(0, 23), 8),
        subtype: u8 = (at(0, 7), 8),
        /// The number of a QP, a CQ or an SRQ, or a command's token.
        object: u32 = (at(4, 31), 32),
        port: u8 = (at(12, 31), 4),
        status: u8 = (at(12, 7), 8),
        output: u64 = (at(16, 31), 64),
    }
}

pub mod event {
    pub const COMPLETION: u8 = 0x00;
    pub const ESTABLISHED: u8 = 0x02;
    pub const SEND_QUEUE_DRAINED: u8 = 0x03;
    pub const CQ_ERROR: u8 = 0x04;
    pub const QP_FATAL: u8 = 0x05;
    pub const PORT_CHANGE: u8 = 0x09;
    pub const COMMAND: u8 = 0x0a;
    pub const QP_REQUEST_ERROR: u8 = 0x10;
    pub const QP_ACCESS_ERROR: u8 = 0x11;
    pub const LAST_WQE_REACHED: u8 = 0x13;
    pub const SRQ_LIMIT: u8 = 0x14;

    /// The subtypes of [`PORT_CHANGE`].
    pub const PORT_DOWN: u8 = 1;
    pub const PORT_ACTIVE: u8 = 4;
    /// The statuses of [`CQ_ERROR`].
    pub const CQ_OVERRUN: u8 = 1;
    pub const CQ_UNREACHABLE: u8 = 2;
}

/// A work request, or WQE, is made of segments whose sizes are multiples of this.
pub const SEGMENT: usize = 16;

layout! {
    /// The first segment of a send.
    pub struct Control[SEGMENT] {
        owner: bool = (0, 1),
        opcode: u8 = (at(0, 4), 5),
        has_fence: bool = (at(4, 6), 1),
        segments: u8 = (at(4, 5), 6),
        is_signalled: bool = (at(8, 3), 1),
        is_solicited: bool = (at(8, 1), 1),
        /// Immediate data, or the key to invalidate.
        detail: u32 = (at(12, 31), 32),
    }
}

pub mod wqe_opcode {
    pub const NOP: u8 = 0x00;
    pub const SEND_WITH_INVALIDATE: u8 = 0x01;
    pub const WRITE: u8 = 0x08;
    pub const WRITE_WITH_IMMEDIATE: u8 = 0x09;
    pub const SEND: u8 = 0x0a;
    pub const SEND_WITH_IMMEDIATE: u8 = 0x0b;
    pub const READ: u8 = 0x10;
    pub const COMPARE_SWAP: u8 = 0x11;
    pub const FETCH_ADD: u8 = 0x12;
    pub const MASKED_COMPARE_SWAP: u8 = 0x14;
    pub const MASKED_FETCH_ADD: u8 = 0x15;
    pub const FAST_REGISTER: u8 = 0x19;
    pub const INVALIDATE: u8 = 0x1b;
}

/// It ends a receive's scatter list.
pub const NO_KEY: u32 = 0x100;

layout! {
    pub struct Data[SEGMENT] {
        /// The bytes then follow the length.
        is_inline: bool = (0, 1),
        length: u32 = (1, 31),
        lkey: u32 = (at(4, 31), 32),
        address: u64 = (at(8, 31), 64),
    }
}

layout! {
    pub struct RemoteAddress[SEGMENT] {
        address: u64 = (0, 64),
        rkey: u32 = (at(8, 31), 32),
    }
}

layout! {
    /// An atomic's operands. A masked compare and swap has a second, with their masks. A masked fetch and add has its
    /// mask in place of `compare`.
    pub struct Operands[SEGMENT] {
        swap_or_add: u64 = (0, 64),
        compare: u64 = (64, 64),
    }
}

layout! {
    pub struct Destination[3 * SEGMENT] {
        port: u8 = (at(0, 25), 2),
        pd: u32 = (at(0, 23), 24),
        is_global: bool = (at(4, 23), 1),
        path_bits: u8 = (at(4, 22), 7),
        dlid: Lid = (at(4, 15), 16),
        sgid_index: u8 = (at(8, 22), 7),
        hop_limit: u8 = (at(8, 7), 8),
        sl: Sl = (at(12, 31), 4),
        traffic_class: u8 = (at(12, 27), 8),
        flow_label: u32 = (at(12, 19), 20),
        dgid: Gid = (at(16, 31), 128),
        qpn: Qpn = (at(32, 23), 24),
        qkey: u32 = (at(36, 31), 32),
    }
}

layout! {
    pub struct FastRegistration[3 * SEGMENT] {
        /// As those of a [region](super::contexts::RegionContext).
        rights: u8 = (0, 5),
        key: u32 = (at(4, 31), 32),
        /// The physical address of a list of pages.
        page_list: u64 = (at(8, 31), 64),
        start: u64 = (at(16, 31), 64),
        length: u64 = (at(24, 31), 64),
        page_shift: u32 = (at(36, 31), 32),
    }
}

layout! {
    pub struct Invalidation[2 * SEGMENT] {
        key: u32 = (at(8, 31), 32),
    }
}

layout! {
    /// The first segment of a receive in an SRQ, whose free entries form a list.
    pub struct Link[SEGMENT] {
        next: u16 = (16, 16),
    }
}

layout! {
    /// The LRH with which a send on QP0 or QP1 begins. Of the SLID, the driver gives only the path bits.
    pub struct RouteHeader[8] {
        sl: Sl = (8, 4),
        has_grh: bool = (15, 1),
        dlid: Lid = (16, 16),
        path_bits: u8 = (57, 7),
    }
}

layout! {
    /// Its BTH and DETH.
    pub struct DatagramHeaders[20] {
        pkey: Pkey = (16, 16),
        dest_qpn: Qpn = (40, 24),
        qkey: u32 = (96, 32),
    }
}
