//! Subnet administration: its header, and the records that it serves (IBA 15.2).

mod inform;
mod multicast;
mod path;
mod quality;
mod record;
mod service;
mod tables;

pub use inform::{InformInfo, InformInfoRecord, Report};
pub use multicast::{JoinState, McMemberRecord};
pub use path::{MultiPathRecord, PathRecord};
pub use quality::{Scale, Selector, rate_code};
pub use record::{Pattern, Record};
pub use service::ServiceRecord;
pub use tables::{
    GuidInfoRecord, LinearForwardingRecord, LinkRecord, MulticastForwardingRecord, NodeRecord,
    PkeyTableRecord, PortInfoRecord, SlToVlRecord, SmInfoRecord, SwitchInfoRecord, VlArbitrationRecord,
};

use crate::layout::layout;
use crate::mad::{AttributeId, BASE_VERSION, Class, MAD_SIZE, Mad, Method, Status};

pub const CLASS_VERSION: u8 = 2;
pub const HEADER_SIZE: usize = 56;
/// What one MAD holds after the header.
pub const DATA_SIZE: usize = MAD_SIZE - HEADER_SIZE;

/// The statuses that are particular to this class.
pub mod status {
    use crate::mad::Status;

    pub const NO_RESOURCES: Status = Status(0x0100);
    pub const REQUEST_INVALID: Status = Status(0x0200);
    pub const NO_RECORDS: Status = Status(0x0300);
    pub const TOO_MANY_RECORDS: Status = Status(0x0400);
    pub const INVALID_GID: Status = Status(0x0500);
    pub const INSUFFICIENT_COMPONENTS: Status = Status(0x0600);
}

/// Bits of the administrator's [`ClassPortInfo::capability_mask`](crate::mad::ClassPortInfo).
pub mod capability {
    pub const UD_MULTICAST: u16 = 1 << 9;
    pub const MULTIPATH: u16 = 1 << 10;
    pub const CAPABILITY_MASK_MATCH: u16 = 1 << 13;
}

/// Bits of the administrator's [`ClassPortInfo::capability_mask2`](crate::mad::ClassPortInfo).
pub mod capability2 {
    pub const FULL_PORT_INFO: u32 = 1 << 6;
    pub const EXTENDED_SPEEDS: u32 = 1 << 7;
    pub const MULTICAST_SERVICES: u32 = 1 << 8;
    pub const CAPABILITY_MASK2_MATCH: u32 = 1 << 10;
    pub const SEND_ONLY_FULL_MEMBER: u32 = 1 << 12;
    pub const WIDTH_2X: u32 = 1 << 13;
    pub const HDR: u32 = 1 << 15;
    pub const NDR: u32 = 1 << 17;
}

layout! {
    /// The common header, RMPP's, and the class's own.
    pub struct SaHeader[HEADER_SIZE] {
        base_version: u8 = (0, 8),
        class: Class = (8, 8),
        class_version: u8 = (16, 8),
        method: Method = (24, 8),
        status: Status = (32, 16),
        transaction: u64 = (64, 64),
        attribute: AttributeId = (128, 16),
        modifier: u32 = (160, 32),
        rmpp_version: u8 = (192, 8),
        rmpp_type: u8 = (200, 8),
        rmpp_active: bool = (215, 1),
        /// A request that knows the administrator's key is trusted. Others give 0.
        sm_key: u64 = (288, 64),
        /// The distance between a table's records, in units of 8 bytes.
        attribute_offset: u16 = (352, 16),
        /// Which of the record's components the request gives, with the first in bit 0.
        component_mask: u64 = (384, 64),
    }
}

impl SaHeader {
    pub fn request(method: Method, attribute: AttributeId, component_mask: u64) -> Self {
        Self {
            base_version: BASE_VERSION,
            class: Class::SUBNET_ADMINISTRATION,
            class_version: CLASS_VERSION,
            method,
            attribute,
            component_mask,
            ..Self::default()
        }
    }

    /// A message's header and data, unless it is too short to have a header.
    pub fn split(message: &[u8]) -> Option<(Self, &[u8])> {
        message.split_first_chunk().map(|(header, data)| (Self::parse(header), data))
    }

    /// The same header, on a transfer that the MAD layer is to segment.
    pub fn segmented(self) -> Self {
        Self { rmpp_version: 1, rmpp_type: 1, rmpp_active: true, ..self }
    }

    /// One MAD with this header and a record.
    pub fn with(&self, record: &impl Record) -> Mad {
        let mut mad = [0; MAD_SIZE];
        mad[..HEADER_SIZE].copy_from_slice(&self.emit());
        record.encode(&mut mad[HEADER_SIZE..]);
        mad
    }

    /// The records in the data of a table that has this header.
    pub fn records<R: Record>(&self, data: &[u8]) -> Vec<R> {
        let stride = usize::from(self.attribute_offset.max(1)) * 8;
        data.chunks_exact(stride).filter_map(R::decode).collect()
    }
}
