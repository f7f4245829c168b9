//! Multicast groups and their members (IBA 15.2.5.17).

use super::Selector;
use super::record::record;
use crate::layout::{field, layout};
use crate::{Gid, Lid, Pkey, Sl};

/// The ways in which a port belongs to a group. It may hold several at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JoinState(pub u8);

impl JoinState {
    pub const NONE: JoinState = JoinState(0);
    pub const FULL: JoinState = JoinState(1);
    pub const NON_MEMBER: JoinState = JoinState(2);
    pub const SEND_ONLY: JoinState = JoinState(4);
    pub const SEND_ONLY_FULL: JoinState = JoinState(8);

    /// Whether the group's packets are delivered to such a port.
    pub fn receives(self) -> bool {
        self.0 & (Self::FULL.0 | Self::NON_MEMBER.0) != 0
    }

    /// Whether such a port creates the group, and keeps it from being deleted.
    pub fn is_full(self) -> bool {
        self.0 & (Self::FULL.0 | Self::SEND_ONLY_FULL.0) != 0
    }
}

field!(JoinState, |bits| JoinState(bits as u8), |value| value.0);

layout! {
    /// A multicast group, or a port's membership of one. The constants are bits of the component mask. Those for a
    /// value with a selector have two bits.
    pub struct McMemberRecord[56] {
        mgid: Gid = (0, 128),
        port_gid: Gid = (128, 128),
        qkey: u32 = (256, 32),
        mlid: Lid = (288, 16),
        mtu_selector: Selector = (304, 2),
        mtu: u8 = (306, 6),
        traffic_class: u8 = (312, 8),
        pkey: Pkey = (320, 16),
        rate_selector: Selector = (336, 2),
        rate: u8 = (338, 6),
        lifetime_selector: Selector = (344, 2),
        lifetime: u8 = (346, 6),
        sl: Sl = (352, 4),
        flow_label: u32 = (356, 20),
        hop_limit: u8 = (376, 8),
        scope: u8 = (384, 4),
        join_state: JoinState = (388, 4),
        /// Another port joined on this one's behalf.
        proxy_join: bool = (392, 1),
    }
}

record!(McMemberRecord, 0x38, 56, [128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1]);

impl McMemberRecord {
    pub const MGID: u64 = 1 << 0;
    pub const PORT_GID: u64 = 1 << 1;
    pub const QKEY: u64 = 1 << 2;
    pub const MLID: u64 = 1 << 3;
    pub const MTU: u64 = 0b11 << 4;
    pub const TRAFFIC_CLASS: u64 = 1 << 6;
    pub const PKEY: u64 = 1 << 7;
    pub const RATE: u64 = 0b11 << 8;
    pub const LIFETIME: u64 = 0b11 << 10;
    pub const SL: u64 = 1 << 12;
    pub const FLOW_LABEL: u64 = 1 << 13;
    pub const HOP_LIMIT: u64 = 1 << 14;
    pub const SCOPE: u64 = 1 << 15;
    pub const JOIN_STATE: u64 = 1 << 16;
    /// What a join or a leave must give.
    pub const TO_JOIN: u64 = Self::MGID | Self::PORT_GID | Self::JOIN_STATE;
    /// What a join must give to create the group.
    pub const TO_CREATE: u64 =
        Self::TO_JOIN | Self::QKEY | Self::TRAFFIC_CLASS | Self::PKEY | Self::SL | Self::FLOW_LABEL;
}
