//! Management datagrams: what every management class has in common (IBA 13.4).

use std::fmt;

use crate::layout::{field, layout};
use crate::transport::Qpn;
use crate::{Gid, Lid, Pkey, Sl};

pub const MAD_SIZE: usize = 256;
pub const BASE_VERSION: u8 = 1;

/// A management datagram of any class, as it is on the wire.
pub type Mad = [u8; MAD_SIZE];

layout! {
    /// The common header (IBA 13.4.2).
    pub struct Header[MAD_SIZE] {
        base_version: u8 = (0, 8),
        class: Class = (8, 8),
        class_version: u8 = (16, 8),
        method: Method = (24, 8),
        status: Status = (32, 16),
        class_specific: u16 = (48, 16),
        transaction: u64 = (64, 64),
        attribute: AttributeId = (128, 16),
        modifier: u32 = (160, 32),
    }
}

/// A management class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Class(pub u8);

impl Class {
    pub const SUBNET_LID_ROUTED: Class = Class(0x01);
    pub const SUBNET_DIRECTED: Class = Class(0x81);
    pub const SUBNET_ADMINISTRATION: Class = Class(0x03);
    pub const PERFORMANCE: Class = Class(0x04);
    pub const COMMUNICATION: Class = Class(0x07);
    pub const CONGESTION_CONTROL: Class = Class(0x21);

    pub fn is_subnet_management(self) -> bool {
        self == Self::SUBNET_LID_ROUTED || self == Self::SUBNET_DIRECTED
    }
}

/// A MAD's method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Method(pub u8);

impl Method {
    pub const GET: Method = Method(0x01);
    pub const SET: Method = Method(0x02);
    pub const SEND: Method = Method(0x03);
    pub const TRAP: Method = Method(0x05);
    pub const REPORT: Method = Method(0x06);
    pub const TRAP_REPRESS: Method = Method(0x07);
    pub const GET_TABLE: Method = Method(0x12);
    pub const GET_TRACE_TABLE: Method = Method(0x13);
    pub const GET_MULTI: Method = Method(0x14);
    pub const DELETE: Method = Method(0x15);
    pub const GET_RESPONSE: Method = Method(0x81);
    pub const REPORT_RESPONSE: Method = Method(0x86);
    pub const GET_TABLE_RESPONSE: Method = Method(0x92);
    pub const GET_MULTI_RESPONSE: Method = Method(0x94);
    const RESPONSE_BIT: u8 = 0x80;

    /// Whether the response bit is set. A TrapRepress answers a trap without it.
    pub fn has_response_bit(self) -> bool {
        self.0 & Self::RESPONSE_BIT != 0
    }

    /// The method that answers this one, if it is a request that agents answer (IBA 13.4.5).
    pub fn response(self) -> Option<Method> {
        match self {
            Self::SET => Some(Self::GET_RESPONSE),
            Self::SEND | Self::TRAP | Self::TRAP_REPRESS => None,
            Method(code) => (code & Self::RESPONSE_BIT == 0).then_some(Method(code | Self::RESPONSE_BIT)),
        }
    }
}

/// An attribute's number, which has a meaning only within a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttributeId(pub u16);

/// The attributes that have the same number in every class that has them (IBA 13.4.8).
impl AttributeId {
    pub const CLASS_PORT_INFO: AttributeId = AttributeId(0x01);
    pub const NOTICE: AttributeId = AttributeId(0x02);
    pub const INFORM_INFO: AttributeId = AttributeId(0x03);
}

layout! {
    /// What a class's agent can do, and where its requests and traps go (IBA 13.4.8.1).
    pub struct ClassPortInfo[ClassPortInfo::SIZE] {
        base_version: u8 = (0, 8),
        class_version: u8 = (8, 8),
        capability_mask: u16 = (16, 16),
        capability_mask2: u32 = (32, 27),
        /// The agent answers within 4.096 us times two to this power.
        response_time: u8 = (59, 5),
        redirect_gid: Gid = (64, 128),
        redirect_traffic_class: u8 = (192, 8),
        redirect_sl: Sl = (200, 4),
        redirect_flow_label: u32 = (204, 20),
        redirect_lid: Lid = (224, 16),
        redirect_pkey: Pkey = (240, 16),
        redirect_qpn: Qpn = (264, 24),
        redirect_qkey: u32 = (288, 32),
        trap_gid: Gid = (320, 128),
        trap_traffic_class: u8 = (448, 8),
        trap_sl: Sl = (456, 4),
        trap_flow_label: u32 = (460, 20),
        trap_lid: Lid = (480, 16),
        trap_pkey: Pkey = (496, 16),
        trap_hop_limit: u8 = (512, 8),
        trap_qpn: Qpn = (520, 24),
        trap_qkey: u32 = (544, 32),
    }
}

impl ClassPortInfo {
    pub const SIZE: usize = 72;
}

/// A response's status (IBA 13.4.7).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Status(pub u16);

impl Status {
    pub const OK: Status = Status(0);
    pub const BUSY: Status = Status(0x01);
    pub const BAD_VERSION: Status = Status(0x04);
    pub const UNSUPPORTED_METHOD: Status = Status(0x08);
    pub const UNSUPPORTED_ATTRIBUTE: Status = Status(0x0c);
    pub const INVALID_VALUE: Status = Status(0x1c);
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "status {:#06x}", self.0)?;
        f.write_str(match *self {
            Self::BUSY => " (busy)",
            Self::BAD_VERSION => " (unsupported version)",
            Self::UNSUPPORTED_METHOD => " (unsupported method)",
            Self::UNSUPPORTED_ATTRIBUTE => " (the attribute does not support the method)",
            Self::INVALID_VALUE => " (invalid field or modifier)",
            _ => "",
        })
    }
}

field!(Class, |bits| Class(bits as u8), |value| value.0);
field!(Method, |bits| Method(bits as u8), |value| value.0);
field!(AttributeId, |bits| AttributeId(bits as u16), |value| value.0);
field!(Status, |bits| Status(bits as u16), |value| value.0);
