//! The records that show what the manager read from, or set on, nodes and ports (IBA 15.2.5).
//!
//! Each begins with the base LID of an end port. The constants are bits of the component mask.

use super::record::{attribute_field, record};
use crate::layout::layout;
use crate::smp::{Data, NodeDescription, NodeInfo, PortInfo, SmInfo, SwitchInfo};
use crate::{Guid, Lid, Pkey};

attribute_field!(NodeDescription, NodeInfo, PortInfo, SmInfo, SwitchInfo);

layout! {
    /// A node, as seen through one end port. There is a record for each.
    pub struct NodeRecord[112] {
        lid: Lid = (0, 16),
        info: NodeInfo = (32, 320),
        description: NodeDescription = (352, 512),
    }
}

record!(NodeRecord, 0x11, 112, [16, -16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512]);

impl NodeRecord {
    pub const LID: u64 = 1 << 0;
    pub const NODE_TYPE: u64 = 1 << 4;
    pub const NODE_GUID: u64 = 1 << 7;
    pub const PORT_GUID: u64 = 1 << 8;
    pub const DESCRIPTION: u64 = 1 << 14;
}

layout! {
    pub struct PortInfoRecord[72] {
        lid: Lid = (0, 16),
        port: u8 = (16, 8),
        options: u8 = (24, 8),
        info: PortInfo = (32, 512),
    }
}

#[rustfmt::skip]
const PORT_INFO_COMPONENTS: [i16; 58] = [
    16, 8, 8,
    // From M_Key to LinkWidthActive.
    64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8,
    // From LinkSpeedSupported to InitType.
    4, 4, 4, 4, 2, -3, 3, 4, 4, 4, 4, 4, 4,
    // From VLHighLimit to FilterRawOutbound.
    8, 8, 8, 4, 4, 3, 5, 4, 1, 1, 1, 1,
    // From M_KeyViolations to OverrunErrors.
    16, 16, 16, 8, 1, 2, 5, -3, 5, 4, 4,
    // From MaxCreditHint to LinkSpeedExtEnabled.
    16, -8, 24, 16, 4, 4, -3, 5,
];

record!(PortInfoRecord, 0x12, 72, PORT_INFO_COMPONENTS);

impl PortInfoRecord {
    pub const LID: u64 = 1 << 0;
    pub const PORT: u64 = 1 << 1;
    pub const OPTIONS: u64 = 1 << 2;
    pub const M_KEY: u64 = 1 << 3;
    pub const CAPABILITY_MASK: u64 = 1 << 7;
    pub const CAPABILITY_MASK2: u64 = 1 << 53;
    /// In the modifier: ports match if they have the capabilities asked for, whatever others they have.
    pub const MATCH_CAPABILITY_BITS: u32 = 1 << 31;
}

layout! {
    /// An SL-to-VL table. An adapter's record has 0 for both ports.
    pub struct SlToVlRecord[16] {
        lid: Lid = (0, 16),
        input: u8 = (16, 8),
        output: u8 = (24, 8),
        table: [u8; 8] = (64, 64),
    }
}

record!(SlToVlRecord, 0x13, 16, [16, 8, 8, -32, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4]);

impl SlToVlRecord {
    pub const LID: u64 = 1 << 0;
    pub const INPUT: u64 = 1 << 1;
    pub const OUTPUT: u64 = 1 << 2;
}

layout! {
    pub struct SwitchInfoRecord[24] {
        lid: Lid = (0, 16),
        info: SwitchInfo = (32, 160),
    }
}

record!(
    SwitchInfoRecord,
    0x14,
    24,
    [16, -16, 16, 16, 16, 16, 8, 8, 8, 5, 1, 2, 16, 16, 1, 1, 1, 1, 1, -11, 16]
);

impl SwitchInfoRecord {
    pub const LID: u64 = 1 << 0;
}

layout! {
    pub struct LinearForwardingRecord[72] {
        lid: Lid = (0, 16),
        block: u16 = (16, 16),
        ports: [u8; 64] = (64, 512),
    }
}

record!(LinearForwardingRecord, 0x15, 72, [16, 16, -32, 512]);

impl LinearForwardingRecord {
    pub const LID: u64 = 1 << 0;
    pub const BLOCK: u64 = 1 << 1;
}

layout! {
    pub struct MulticastForwardingRecord[72] {
        lid: Lid = (0, 16),
        position: u8 = (16, 4),
        block: u16 = (23, 9),
        masks: [u16; 32] = (64, 512),
    }
}

record!(MulticastForwardingRecord, 0x17, 72, [16, 4, -3, 9, -32, 512]);

impl MulticastForwardingRecord {
    pub const LID: u64 = 1 << 0;
    pub const BLOCK: u64 = 1 << 3;
}

layout! {
    pub struct SmInfoRecord[32] {
        lid: Lid = (0, 16),
        info: SmInfo = (32, 168),
    }
}

record!(SmInfoRecord, 0x18, 32, [16, -16, 64, 64, 32, 4, 4]);

impl SmInfoRecord {
    pub const LID: u64 = 1 << 0;
}

layout! {
    /// One direction of a cable.
    pub struct LinkRecord[8] {
        from_lid: Lid = (0, 16),
        from_port: u8 = (16, 8),
        to_port: u8 = (24, 8),
        to_lid: Lid = (32, 16),
    }
}

record!(LinkRecord, 0x20, 8, [16, 8, 8, 16]);

impl LinkRecord {
    pub const FROM_LID: u64 = 1 << 0;
    pub const FROM_PORT: u64 = 1 << 1;
    pub const TO_LID: u64 = 1 << 3;
}

layout! {
    pub struct GuidInfoRecord[72] {
        lid: Lid = (0, 16),
        block: u8 = (16, 8),
        guids: [Guid; 8] = (64, 512),
    }
}

record!(GuidInfoRecord, 0x30, 72, [16, 8, -8, -32, 64, 64, 64, 64, 64, 64, 64, 64]);

impl GuidInfoRecord {
    pub const LID: u64 = 1 << 0;
}

layout! {
    pub struct PkeyTableRecord[72] {
        lid: Lid = (0, 16),
        block: u16 = (16, 16),
        port: u8 = (32, 8),
        keys: [Pkey; 32] = (64, 512),
    }
}

record!(PkeyTableRecord, 0x33, 72, [16, 16, 8, -24, 512]);

impl PkeyTableRecord {
    pub const LID: u64 = 1 << 0;
    pub const BLOCK: u64 = 1 << 1;
    pub const PORT: u64 = 1 << 2;
}

layout! {
    pub struct VlArbitrationRecord[72] {
        lid: Lid = (0, 16),
        port: u8 = (16, 8),
        block: u8 = (24, 8),
        table: Data = (64, 512),
    }
}

record!(VlArbitrationRecord, 0x36, 72, [16, 8, 8, -32, 512]);

impl VlArbitrationRecord {
    pub const LID: u64 = 1 << 0;
    pub const PORT: u64 = 1 << 1;
    pub const BLOCK: u64 = 1 << 2;
}
