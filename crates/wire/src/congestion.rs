//! Congestion control: the settings of switches and adapters (IBA annex A10).

use crate::layout::{Field, array_field, layout, nested_field};
use crate::mad::{AttributeId, BASE_VERSION, Class, MAD_SIZE, Method, Status};

pub const CLASS_VERSION: u8 = 2;
pub const DATA_SIZE: usize = 192;

pub type Data = [u8; DATA_SIZE];

pub mod attribute {
    use crate::mad::AttributeId;

    pub const INFO: AttributeId = AttributeId(0x11);
    pub const KEY_INFO: AttributeId = AttributeId(0x12);
    pub const LOG: AttributeId = AttributeId(0x13);
    pub const SWITCH_SETTING: AttributeId = AttributeId(0x14);
    pub const SWITCH_PORT_SETTING: AttributeId = AttributeId(0x15);
    pub const ADAPTER_SETTING: AttributeId = AttributeId(0x16);
    pub const CONTROL_TABLE: AttributeId = AttributeId(0x17);
    pub const TIMESTAMP: AttributeId = AttributeId(0x18);
}

layout! {
    /// A MAD of the congestion control class.
    pub struct CongestionMad[MAD_SIZE] {
        base_version: u8 = (0, 8),
        class: Class = (8, 8),
        class_version: u8 = (16, 8),
        method: Method = (24, 8),
        status: Status = (32, 16),
        transaction: u64 = (64, 64),
        attribute: AttributeId = (128, 16),
        modifier: u32 = (160, 32),
        cc_key: u64 = (192, 64),
        /// The start of a log, whose events run on into `data`.
        log: [u8; 32] = (256, 256),
        data: Data = (512, 1536),
    }
}

impl CongestionMad {
    pub fn request(method: Method, attribute: AttributeId, modifier: u32, data: Data) -> Self {
        Self {
            base_version: BASE_VERSION,
            class: Class::CONGESTION_CONTROL,
            class_version: CLASS_VERSION,
            method,
            attribute,
            modifier,
            data,
            ..Self::default()
        }
    }
}

layout! {
    pub struct CongestionInfo[DATA_SIZE] {
        has_credit_starvation: bool = (15, 1),
        /// The size of the congestion control table, in units of [`ControlTableBlock`].
        control_table_cap: u8 = (16, 8),
    }
}

layout! {
    pub struct KeyInfo[DATA_SIZE] {
        cc_key: u64 = (0, 64),
        /// Whether a Get needs the key too.
        protect: bool = (64, 1),
        /// The key's lease in seconds; 0 is for ever.
        lease_period: u16 = (80, 16),
        violations: u16 = (96, 16),
    }
}

layout! {
    pub struct SwitchLog[32] {
        log_type: u8 = (0, 8),
        event_count: u16 = (16, 16),
        timestamp: u32 = (32, 32),
    }
}

impl SwitchLog {
    pub const TYPE: u8 = 1;
}

layout! {
    pub struct AdapterLog[32] {
        log_type: u8 = (0, 8),
        event_count: u16 = (16, 16),
        timestamp: u32 = (64, 32),
    }
}

impl AdapterLog {
    pub const TYPE: u8 = 2;
}

layout! {
    pub struct SwitchSetting[DATA_SIZE] {
        /// Which of the other fields are valid.
        control_map: u32 = (0, 32),
        victim_mask: [u8; 32] = (32, 256),
        credit_mask: [u8; 32] = (288, 256),
        threshold: u8 = (544, 4),
        packet_size: u8 = (552, 8),
        starvation_threshold: u8 = (560, 4),
        starvation_return_delay: u16 = (576, 16),
        marking_rate: u16 = (592, 16),
    }
}

/// Bits of the control map.
impl SwitchSetting {
    pub const VICTIM_MASK: u32 = 1 << 0;
    pub const CREDIT_MASK: u32 = 1 << 1;
    /// Covers both `threshold` and `packet_size`.
    pub const THRESHOLD: u32 = 1 << 2;
    pub const STARVATION: u32 = 1 << 3;
    pub const MARKING_RATE: u32 = 1 << 4;
}

layout! {
    pub struct SwitchPortSetting[4] {
        is_valid: bool = (0, 1),
        /// Whether the values are for credit starvation, and not for marking.
        is_for_starvation: bool = (1, 1),
        threshold: u8 = (4, 4),
        packet_size: u8 = (8, 8),
        /// The marking rate, or the return delay.
        parameter: u16 = (16, 16),
    }
}

layout! {
    pub struct SlSetting[8] {
        timer: u16 = (0, 16),
        increase: u8 = (16, 8),
        trigger_threshold: u8 = (24, 8),
        minimum: u8 = (32, 8),
    }
}

nested_field!(SwitchPortSetting, 4);
nested_field!(SlSetting, 8);
array_field!(SwitchPortSetting, SlSetting);

layout! {
    /// The settings of 48 ports. The modifier is the block's number.
    pub struct SwitchPortBlock[DATA_SIZE] {
        ports: [SwitchPortSetting; 48] = (0, 1536),
    }
}

impl SwitchPortBlock {
    pub const LEN: usize = 48;
}

/// An adapter's settings. Each SL's takes eight bytes on the wire, of which three are reserved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AdapterSetting {
    pub port_control: u16,
    /// The SLs whose settings are valid, with SL 0 in bit 0.
    pub control_map: u16,
    pub sls: [SlSetting; 16],
}

impl AdapterSetting {
    pub fn parse(bytes: &Data) -> Self {
        Self {
            port_control: Field::read(bytes, 0, 16),
            control_map: Field::read(bytes, 16, 16),
            sls: Field::read(bytes, 32, 1024),
        }
    }

    pub fn emit(&self) -> Data {
        let mut bytes = [0; DATA_SIZE];
        self.port_control.write(&mut bytes, 0, 16);
        self.control_map.write(&mut bytes, 16, 16);
        self.sls.write(&mut bytes, 32, 1024);
        bytes
    }
}

layout! {
    /// 64 of the delays between an adapter's packets. The modifier is the block's number.
    pub struct ControlTableBlock[DATA_SIZE] {
        /// The last index in use in the whole table.
        limit: u16 = (0, 16),
        /// Each is a shift of 2 bits and a multiplier of 14.
        entries: [u16; 64] = (32, 1024),
    }
}

impl ControlTableBlock {
    pub const LEN: usize = 64;
}

layout! {
    pub struct Timestamp[DATA_SIZE] {
        /// The time in units of 1.024 us. It wraps.
        ticks: u32 = (0, 32),
    }
}
