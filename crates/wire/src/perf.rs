//! Performance management: the attributes that hold a port's counters (IBA 16.1).
//!
//! Counters stop at their maximum. A Set clears those whose bits are set in `counter_select`, where
//! bit 0 stands for the first counter of the attribute.

use crate::layout::{array_field, layout};
use crate::mad::{AttributeId, BASE_VERSION, Class, MAD_SIZE, Method, Status};

pub const CLASS_VERSION: u8 = 1;
pub const DATA_SIZE: usize = 192;
/// The `port_select` that sums over a node's ports.
pub const ALL_PORTS: u8 = 0xff;

pub type Data = [u8; DATA_SIZE];

pub mod attribute {
    use crate::mad::AttributeId;

    pub const SAMPLES_CONTROL: AttributeId = AttributeId(0x10);
    pub const COUNTERS: AttributeId = AttributeId(0x12);
    pub const RCV_ERROR_DETAILS: AttributeId = AttributeId(0x15);
    pub const XMIT_DISCARD_DETAILS: AttributeId = AttributeId(0x16);
    pub const OP_RCV_COUNTERS: AttributeId = AttributeId(0x17);
    pub const FLOW_CONTROL_COUNTERS: AttributeId = AttributeId(0x18);
    pub const VL_OP_PACKETS: AttributeId = AttributeId(0x19);
    pub const VL_OP_DATA: AttributeId = AttributeId(0x1a);
    pub const VL_FLOW_CONTROL_ERRORS: AttributeId = AttributeId(0x1b);
    pub const VL_XMIT_WAIT: AttributeId = AttributeId(0x1c);
    pub const COUNTERS_EXTENDED: AttributeId = AttributeId(0x1d);
    pub const EXTENDED_SPEEDS_COUNTERS: AttributeId = AttributeId(0x1f);
    pub const SWITCH_VL_CONGESTION: AttributeId = AttributeId(0x30);
    pub const RCV_CONGESTION_CONTROL: AttributeId = AttributeId(0x31);
    pub const SL_RCV_FECN: AttributeId = AttributeId(0x32);
    pub const SL_RCV_BECN: AttributeId = AttributeId(0x33);
    pub const XMIT_CONGESTION_CONTROL: AttributeId = AttributeId(0x34);
    pub const VL_XMIT_TIME_CONGESTED: AttributeId = AttributeId(0x35);
    pub const XMIT_DATA_SL: AttributeId = AttributeId(0x36);
    pub const RCV_DATA_SL: AttributeId = AttributeId(0x37);
}

/// Bits of this class's ClassPortInfo.
pub mod capability {
    pub const ALL_PORT_SELECT: u16 = 1 << 8;
    pub const EXTENDED_WIDTH: u16 = 1 << 9;
    pub const XMIT_WAIT: u16 = 1 << 12;
    /// In the second mask: the extended attribute has the error counters too.
    pub const EXTENDED_ERRORS: u32 = 1 << 1;
}

layout! {
    /// A MAD of the performance management class (IBA 16.1.1).
    pub struct PerfMad[MAD_SIZE] {
        base_version: u8 = (0, 8),
        class: Class = (8, 8),
        class_version: u8 = (16, 8),
        method: Method = (24, 8),
        status: Status = (32, 16),
        transaction: u64 = (64, 64),
        attribute: AttributeId = (128, 16),
        modifier: u32 = (160, 32),
        data: Data = (512, 1536),
    }
}

impl PerfMad {
    pub fn request(method: Method, attribute: AttributeId, data: Data) -> Self {
        Self {
            base_version: BASE_VERSION,
            class: Class::PERFORMANCE,
            class_version: CLASS_VERSION,
            method,
            attribute,
            data,
            ..Self::default()
        }
    }
}

layout! {
    /// The fields with which every attribute of counters starts.
    pub struct Selection[DATA_SIZE] {
        port_select: u8 = (8, 8),
        counter_select: u16 = (16, 16),
    }
}

layout! {
    /// A port's basic counters (IBA 16.1.3.5). Data is counted in words of four bytes.
    pub struct PortCounters[DATA_SIZE] {
        port_select: u8 = (8, 8),
        counter_select: u16 = (16, 16),
        symbol_errors: u16 = (32, 16),
        link_error_recoveries: u8 = (48, 8),
        link_downed: u8 = (56, 8),
        rcv_errors: u16 = (64, 16),
        rcv_remote_physical_errors: u16 = (80, 16),
        rcv_switch_relay_errors: u16 = (96, 16),
        xmit_discards: u16 = (112, 16),
        xmit_constraint_errors: u8 = (128, 8),
        rcv_constraint_errors: u8 = (136, 8),
        /// Selects `xmit_wait`.
        counter_select2: u8 = (144, 8),
        local_link_integrity_errors: u8 = (152, 4),
        excessive_buffer_overruns: u8 = (156, 4),
        vl15_dropped: u16 = (176, 16),
        xmit_words: u32 = (192, 32),
        rcv_words: u32 = (224, 32),
        xmit_packets: u32 = (256, 32),
        rcv_packets: u32 = (288, 32),
        xmit_wait: u32 = (320, 32),
    }
}

layout! {
    /// A port's 64-bit counters (IBA 16.1.4.11).
    pub struct PortCountersExtended[DATA_SIZE] {
        port_select: u8 = (8, 8),
        counter_select: u16 = (16, 16),
        /// Selects the counters from `symbol_errors` on.
        counter_select2: u32 = (32, 32),
        xmit_words: u64 = (64, 64),
        rcv_words: u64 = (128, 64),
        xmit_packets: u64 = (192, 64),
        rcv_packets: u64 = (256, 64),
        unicast_xmit_packets: u64 = (320, 64),
        unicast_rcv_packets: u64 = (384, 64),
        multicast_xmit_packets: u64 = (448, 64),
        multicast_rcv_packets: u64 = (512, 64),
        symbol_errors: u64 = (576, 64),
        link_error_recoveries: u64 = (640, 64),
        link_downed: u64 = (704, 64),
        rcv_errors: u64 = (768, 64),
        rcv_remote_physical_errors: u64 = (832, 64),
        rcv_switch_relay_errors: u64 = (896, 64),
        xmit_discards: u64 = (960, 64),
        xmit_constraint_errors: u64 = (1024, 64),
        rcv_constraint_errors: u64 = (1088, 64),
        local_link_integrity_errors: u64 = (1152, 64),
        excessive_buffer_overruns: u64 = (1216, 64),
        vl15_dropped: u64 = (1280, 64),
        xmit_wait: u64 = (1344, 64),
    }
}

layout! {
    /// Why packets were refused or not relayed (IBA 16.1.4.1).
    pub struct RcvErrorDetails[DATA_SIZE] {
        port_select: u8 = (8, 8),
        counter_select: u16 = (16, 16),
        local_physical: u16 = (32, 16),
        malformed: u16 = (48, 16),
        buffer_overrun: u16 = (64, 16),
        dlid_mapping: u16 = (80, 16),
        vl_mapping: u16 = (96, 16),
        looping: u16 = (112, 16),
    }
}

layout! {
    /// Why packets could not leave (IBA 16.1.4.2).
    pub struct XmitDiscardDetails[DATA_SIZE] {
        port_select: u8 = (8, 8),
        counter_select: u16 = (16, 16),
        inactive: u16 = (32, 16),
        neighbor_mtu: u16 = (48, 16),
        switch_lifetime: u16 = (64, 16),
        head_of_queue_lifetime: u16 = (80, 16),
    }
}

layout! {
    /// What was received with the opcode of [`SamplesControl`] (IBA 16.1.4.3).
    pub struct OpRcvCounters[DATA_SIZE] {
        port_select: u8 = (8, 8),
        counter_select: u16 = (16, 16),
        packets: u32 = (32, 32),
        words: u32 = (64, 32),
    }
}

layout! {
    /// Packets on each VL.
    pub struct PacketsByLane[DATA_SIZE] {
        port_select: u8 = (8, 8),
        counter_select: u16 = (16, 16),
        packets: [u16; 16] = (32, 256),
    }
}

array_field!(u32);

layout! {
    /// Data on each SL or VL.
    pub struct WordsByLane[DATA_SIZE] {
        port_select: u8 = (8, 8),
        counter_select: u16 = (16, 16),
        words: [u32; 16] = (32, 512),
    }
}

layout! {
    /// The fields that describe a port's sampling, without those that start a sample (IBA 16.1.3.2).
    pub struct SamplesControl[DATA_SIZE] {
        opcode: u8 = (0, 8),
        port_select: u8 = (8, 8),
        tick: u8 = (16, 8),
        counter_width: u8 = (29, 3),
        sample_mechanisms: u8 = (80, 8),
        sample_status: u8 = (94, 2),
    }
}

impl SamplesControl {
    pub const EVERY_OPCODE: u8 = 0xff;
    pub const WIDTH_32_BITS: u8 = 4;
}
