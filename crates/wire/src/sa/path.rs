//! How to address packets from one port to another (IBA 15.2.5.16, 15.2.5.20).

use super::Selector;
use super::record::record;
use crate::layout::layout;
use crate::{Gid, Lid, Pkey, Sl};

layout! {
    /// A path between two ports. The constants are bits of the component mask. Those for a value with a selector have
    /// two bits.
    pub struct PathRecord[64] {
        service_id: u64 = (0, 64),
        dgid: Gid = (64, 128),
        sgid: Gid = (192, 128),
        dlid: Lid = (320, 16),
        slid: Lid = (336, 16),
        raw_traffic: bool = (352, 1),
        flow_label: u32 = (356, 20),
        hop_limit: u8 = (376, 8),
        traffic_class: u8 = (384, 8),
        reversible: bool = (392, 1),
        /// In a request, the most paths to give for each pair of ports.
        path_count: u8 = (393, 7),
        pkey: Pkey = (400, 16),
        qos_class: u16 = (416, 12),
        sl: Sl = (428, 4),
        mtu_selector: Selector = (432, 2),
        mtu: u8 = (434, 6),
        rate_selector: Selector = (440, 2),
        rate: u8 = (442, 6),
        lifetime_selector: Selector = (448, 2),
        lifetime: u8 = (450, 6),
        /// The path's rank among those between the same ports. 0 is the best.
        preference: u8 = (456, 8),
    }
}

record!(
    PathRecord,
    0x35,
    64,
    [8, 56, 128, 128, 16, 16, 1, -3, 20, 8, 8, 1, 7, 16, 12, 4, 2, 6, 2, 6, 2, 6, 8]
);

impl PathRecord {
    pub const SERVICE_ID: u64 = 0b11;
    pub const DGID: u64 = 1 << 2;
    pub const SGID: u64 = 1 << 3;
    pub const DLID: u64 = 1 << 4;
    pub const SLID: u64 = 1 << 5;
    pub const RAW_TRAFFIC: u64 = 1 << 6;
    pub const FLOW_LABEL: u64 = 1 << 8;
    pub const HOP_LIMIT: u64 = 1 << 9;
    pub const TRAFFIC_CLASS: u64 = 1 << 10;
    pub const REVERSIBLE: u64 = 1 << 11;
    pub const PATH_COUNT: u64 = 1 << 12;
    pub const PKEY: u64 = 1 << 13;
    pub const QOS_CLASS: u64 = 1 << 14;
    pub const SL: u64 = 1 << 15;
    pub const MTU: u64 = 0b11 << 16;
    pub const RATE: u64 = 0b11 << 18;
    pub const LIFETIME: u64 = 0b11 << 20;
}

layout! {
    /// Asks, by GetMulti, for paths between sets of ports. The source GIDs follow, then the destinations.
    pub struct MultiPathRecord[24] {
        /// A [`PathRecord`]'s components from `raw_traffic` to `lifetime`.
        demands: [u8; 13] = (0, 104),
        service_id_high: u8 = (104, 8),
        independence: u8 = (112, 2),
        source_count: u8 = (120, 8),
        destination_count: u8 = (128, 8),
        service_id_low: u64 = (136, 56),
    }
}

record!(MultiPathRecord, 0x3a, 24, [1, -3, 20, 8, 8, 1, 7, 16, 12, 4, 2, 6, 2, 6, 2, 6, 8, 2, -6, 8, 8, 56]);

impl MultiPathRecord {
    pub const PATH_COUNT: u64 = 1 << 6;
    pub const SOURCE_COUNT: u64 = 1 << 19;
    pub const DESTINATION_COUNT: u64 = 1 << 20;

    /// The path query, and its component mask, that asks the same of each path.
    pub fn path_query(&self, component_mask: u64) -> (PathRecord, u64) {
        let mut bytes = [0; 64];
        bytes[44..57].copy_from_slice(&self.demands);
        let service_id = u64::from(self.service_id_high) << 56 | self.service_id_low;
        let service_mask = component_mask >> 16 & 1 | (component_mask >> 21 & 1) << 1;
        (
            PathRecord { service_id, ..PathRecord::parse(&bytes) },
            (component_mask & 0xffff) << 6 | service_mask,
        )
    }
}
