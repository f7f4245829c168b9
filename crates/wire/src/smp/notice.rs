//! Notices, which traps and reports carry, and the details of each trap (IBA 13.4.8.2, 14.2.5.1).

use super::DATA_SIZE;
use crate::layout::layout;
use crate::mad::{AttributeId, Method};
use crate::{Gid, Lid};

pub const DETAILS_SIZE: usize = 54;
pub type Details = [u8; DETAILS_SIZE];

/// The numbers of the generic traps.
pub mod trap {
    pub const GID_IN_SERVICE: u16 = 64;
    pub const GID_OUT_OF_SERVICE: u16 = 65;
    pub const GROUP_CREATED: u16 = 66;
    pub const GROUP_DELETED: u16 = 67;
    pub const LINK_STATE_CHANGE: u16 = 128;
    pub const LOCAL_CHANGE: u16 = 144;
    pub const SYSTEM_GUID_CHANGE: u16 = 145;
    pub const BAD_M_KEY: u16 = 256;
    pub const BAD_PKEY: u16 = 257;
    pub const BAD_QKEY: u16 = 258;
    pub const BAD_PKEY_AT_SWITCH: u16 = 259;
}

layout! {
    /// A notice as an SMP carries it. In the other classes, the issuer's GID follows.
    pub struct Notice[DATA_SIZE] {
        is_generic: bool = (0, 1),
        kind: u8 = (1, 7),
        /// A node type or [`Notice::CLASS_MANAGER`]. In a vendor's notice, the vendor's id.
        producer: u32 = (8, 24),
        /// The trap's number or, in a vendor's notice, the device's id.
        trap_number: u16 = (32, 16),
        issuer_lid: Lid = (48, 16),
        toggle: bool = (64, 1),
        count: u16 = (65, 15),
        details: Details = (80, 432),
    }
}

impl Notice {
    pub const URGENT: u8 = 1;
    pub const SECURITY: u8 = 2;
    pub const SUBNET_MANAGEMENT: u8 = 3;
    pub const INFORMATIONAL: u8 = 4;
    pub const CLASS_MANAGER: u32 = 4;

    pub fn generic(kind: u8, producer: u32, trap_number: u16, issuer_lid: Lid, details: Details) -> Self {
        Self { is_generic: true, kind, producer, trap_number, issuer_lid, toggle: false, count: 0, details }
    }
}

layout! {
    /// Traps 64 to 67: the port or multicast group that came or went.
    pub struct GidEvent[DETAILS_SIZE] {
        gid: Gid = (48, 128),
    }
}

layout! {
    /// Trap 128: a link of this switch went up or down.
    pub struct LinkStateChange[DETAILS_SIZE] {
        switch_lid: Lid = (0, 16),
    }
}

layout! {
    /// Trap 144: an end port's capabilities, or something else about it, changed.
    pub struct LocalChange[DETAILS_SIZE] {
        lid: Lid = (16, 16),
        /// Whether `change_flags` is valid.
        other_local_changes: bool = (47, 1),
        capability_mask: u32 = (48, 32),
        change_flags: u16 = (80, 16),
        capability_mask2: u16 = (96, 16),
    }
}

impl LocalChange {
    pub const NODE_DESCRIPTION: u16 = 1 << 0;
    pub const SM_PRIORITY: u16 = 1 << 3;
}

layout! {
    /// Trap 256: the request whose M_Key was wrong.
    pub struct BadMKey[DETAILS_SIZE] {
        lid: Lid = (16, 16),
        dr_slid: Lid = (32, 16),
        method: Method = (48, 8),
        attribute: AttributeId = (64, 16),
        modifier: u32 = (80, 32),
        m_key: u64 = (112, 64),
        is_directed: bool = (184, 1),
        path_is_truncated: bool = (185, 1),
        hop_count: u8 = (186, 6),
        return_path: [u8; 30] = (192, 240),
    }
}
