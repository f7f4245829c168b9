//! Management datagrams: what every management class has in common (IBA 13.4).

use std::fmt;

use crate::layout::{field, layout};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Class(pub u8);

impl Class {
    pub const SUBNET_LID_ROUTED: Class = Class(0x01);
    pub const SUBNET_DIRECTED: Class = Class(0x81);

    pub fn is_subnet_management(self) -> bool {
        self == Self::SUBNET_LID_ROUTED || self == Self::SUBNET_DIRECTED
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Method(pub u8);

impl Method {
    pub const GET: Method = Method(0x01);
    pub const SET: Method = Method(0x02);
    pub const SEND: Method = Method(0x03);
    pub const TRAP: Method = Method(0x05);
    pub const TRAP_REPRESS: Method = Method(0x07);
    pub const GET_RESPONSE: Method = Method(0x81);
    const RESPONSE_BIT: u8 = 0x80;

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
