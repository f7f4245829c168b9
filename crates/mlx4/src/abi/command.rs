//! The command interface.

use softib_wire::layout;

use super::at;

pub const REGISTER_SIZE: usize = 28;

layout! {
    pub struct Command[REGISTER_SIZE] {
        /// A value, or the address of a mailbox.
        input: u64 = (0, 64),
        modifier: u32 = (at(8, 31), 32),
        output: u64 = (at(12, 31), 64),
        token: u16 = (at(20, 31), 16),
        status: u8 = (at(24, 31), 8),
        /// The driver sets it, and the adapter clears it when the command has ended.
        is_running: bool = (at(24, 23), 1),
        wants_event: bool = (at(24, 22), 1),
        /// The driver flips it for each command, and waits to read it back.
        toggle: bool = (at(24, 21), 1),
        variant: u8 = (at(24, 15), 4),
        opcode: u16 = (at(24, 11), 12),
    }
}

pub mod opcode {
    pub const QUERY_DEV_CAP: u16 = 0x03;
    pub const QUERY_FW: u16 = 0x04;
    pub const QUERY_ADAPTER: u16 = 0x06;
    pub const INIT_HCA: u16 = 0x07;
    pub const CLOSE_HCA: u16 = 0x08;
    pub const INIT_PORT: u16 = 0x09;
    pub const CLOSE_PORT: u16 = 0x0a;
    pub const QUERY_HCA: u16 = 0x0b;
    pub const SET_PORT: u16 = 0x0c;
    pub const SW2HW_MPT: u16 = 0x0d;
    pub const HW2SW_MPT: u16 = 0x0f;
    pub const MAP_EQ: u16 = 0x12;
    pub const SW2HW_EQ: u16 = 0x13;
    pub const HW2SW_EQ: u16 = 0x14;
    pub const SW2HW_CQ: u16 = 0x16;
    pub const HW2SW_CQ: u16 = 0x17;
    pub const RST2INIT_QP: u16 = 0x19;
    pub const INIT2RTR_QP: u16 = 0x1a;
    pub const RTR2RTS_QP: u16 = 0x1b;
    pub const RTS2RTS_QP: u16 = 0x1c;
    pub const SQERR2RTS_QP: u16 = 0x1d;
    pub const TO_ERR_QP: u16 = 0x1e;
    pub const RTS2SQD_QP: u16 = 0x1f;
    pub const SQD2RTS_QP: u16 = 0x20;
    pub const TO_RST_QP: u16 = 0x21;
    pub const QUERY_QP: u16 = 0x22;
    pub const CONF_SPECIAL_QP: u16 = 0x23;
    pub const MAD_IFC: u16 = 0x24;
    pub const READ_MCG: u16 = 0x25;
    pub const WRITE_MCG: u16 = 0x26;
    pub const MGID_HASH: u16 = 0x27;
    pub const MODIFY_CQ: u16 = 0x2c;
    pub const INIT2INIT_QP: u16 = 0x2d;
    pub const SYNC_TPT: u16 = 0x2f;
    pub const DIAG_RPRT: u16 = 0x30;
    pub const NOP: u16 = 0x31;
    pub const MOD_STAT_CFG: u16 = 0x34;
    pub const SW2HW_SRQ: u16 = 0x35;
    pub const HW2SW_SRQ: u16 = 0x36;
    pub const QUERY_SRQ: u16 = 0x37;
    pub const SQD2SQD_QP: u16 = 0x38;
    pub const ARM_SRQ: u16 = 0x40;
    pub const QUERY_PORT: u16 = 0x43;
    pub const SET_NODE: u16 = 0x5a;
    pub const RUN_FW: u16 = 0xff6;
    pub const UNMAP_ICM: u16 = 0xff9;
    pub const MAP_ICM: u16 = 0xffa;
    pub const UNMAP_ICM_AUX: u16 = 0xffb;
    pub const MAP_ICM_AUX: u16 = 0xffc;
    pub const SET_ICM_SIZE: u16 = 0xffd;
    pub const UNMAP_FA: u16 = 0xffe;
    pub const MAP_FA: u16 = 0xfff;
}

/// Why a command failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Internal = 0x01,
    BadOpcode = 0x02,
    BadParameter = 0x03,
    BadResource = 0x05,
    Busy = 0x06,
    LimitExceeded = 0x08,
    BadResourceState = 0x09,
    BadIndex = 0x0a,
    BadQpState = 0x10,
    BadPacket = 0x30,
    BadSize = 0x40,
}

layout! {
    /// The part of INIT_HCA's mailbox that says where the driver's tables are in the ICM, and how large.
    pub struct Profile[0x110] {
        log_group_hashes: u8 = (at(0xd4, 4), 5),
        log_groups: u8 = (at(0xd8, 4), 5),
        regions: u64 = (at(0xf0, 31), 64),
        page_lists: u64 = (at(0x100, 31), 64),
    }
}

layout! {
    /// One entry of MAP_ICM's mailbox.
    pub struct IcmChunk[16] {
        icm_address: u64 = (0, 64),
        first_page: u64 = (64, 52),
        log_pages: u8 = (at(12, 4), 5),
    }
}

layout! {
    pub struct PortSettings[8] {
        clears_qkey_violations: bool = (at(0, 0), 1),
        capabilities: u32 = (at(4, 31), 32),
    }
}

pub const GROUP_SIZE: usize = 1024;
pub const GROUP_HEADER_SIZE: usize = 32;

layout! {
    /// The start of an entry of the multicast table. Its members follow.
    pub struct GroupHeader[GROUP_HEADER_SIZE] {
        /// The next entry with the same hash, or 0.
        next: u32 = (0, 26),
        members: u32 = (at(4, 23), 24),
        mgid: softib_wire::Gid = (at(16, 31), 128),
    }
}

layout! {
    pub struct GroupMember[4] {
        blocks_loopback: bool = (at(0, 30), 1),
        qpn: softib_wire::transport::Qpn = (at(0, 23), 24),
    }
}
