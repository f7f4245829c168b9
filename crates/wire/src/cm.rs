//! Communication management: the messages that make and end connections (IBA 12.6, 12.11), and the
//! header by which they carry IP addresses (IBA annex A11).

use std::net::{IpAddr, Ipv6Addr};

use crate::layout::{field, layout};
use crate::mad::{AttributeId, BASE_VERSION, Class, Header, MAD_SIZE, Mad, Method};
use crate::transport::{Psn, Qpn};
use crate::{Gid, Guid, Lid, Pkey, Sl};

pub const CLASS_VERSION: u8 = 2;
const DATA_SIZE: usize = 232;

/// Why a connection was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason(pub u16);

impl Reason {
    pub const TIMEOUT: Reason = Reason(4);
    pub const INVALID_SERVICE_ID: Reason = Reason(8);
    pub const STALE_CONNECTION: Reason = Reason(10);
    pub const INVALID_GID: Reason = Reason(12);
    pub const INVALID_MTU: Reason = Reason(26);
    pub const CONSUMER: Reason = Reason(28);
    pub const VENDOR_OPTION: Reason = Reason(35);
}

/// The message that a REJ or an MRA is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subject(pub u8);

impl Subject {
    pub const REQUEST: Subject = Subject(0);
    pub const REPLY: Subject = Subject(1);
    pub const OTHER: Subject = Subject(2);
}

/// The transport service that a REQ asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transport(pub u8);

impl Transport {
    pub const RC: Transport = Transport(0);
    pub const UC: Transport = Transport(1);
}

/// The status of a SIDR_REP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LookupStatus(pub u8);

impl LookupStatus {
    pub const FOUND: LookupStatus = LookupStatus(0);
    pub const NO_SERVICE: LookupStatus = LookupStatus(1);
    pub const REJECTED: LookupStatus = LookupStatus(2);
}

field!(Reason, |bits| Reason(bits as u16), |value| value.0);
field!(Subject, |bits| Subject(bits as u8), |value| value.0);
field!(Transport, |bits| Transport(bits as u8), |value| value.0);
field!(LookupStatus, |bits| LookupStatus(bits as u8), |value| value.0);

layout! {
    /// REQ. In every message "local" is the sender, and a time field of n means 4.096 us times two to the power n.
    pub struct Request[DATA_SIZE] {
        local_id: u32 = (0, 32),
        vendor: u32 = (40, 24),
        service_id: u64 = (64, 64),
        local_guid: Guid = (128, 64),
        local_qkey: u32 = (224, 32),
        local_qpn: Qpn = (256, 24),
        responder_resources: u8 = (280, 8),
        initiator_depth: u8 = (312, 8),
        remote_response_time: u8 = (344, 5),
        transport: Transport = (349, 2),
        flow_control: bool = (351, 1),
        starting_psn: Psn = (352, 24),
        local_response_time: u8 = (376, 5),
        retry_count: u8 = (381, 3),
        pkey: Pkey = (384, 16),
        mtu: u8 = (400, 4),
        rnr_retry_count: u8 = (405, 3),
        max_retries: u8 = (408, 4),
        has_srq: bool = (412, 1),
        local_lid: Lid = (416, 16),
        remote_lid: Lid = (432, 16),
        local_gid: Gid = (448, 128),
        remote_gid: Gid = (576, 128),
        flow_label: u32 = (704, 20),
        rate: u8 = (730, 6),
        traffic_class: u8 = (736, 8),
        hop_limit: u8 = (744, 8),
        sl: Sl = (752, 4),
        is_subnet_local: bool = (756, 1),
        ack_timeout: u8 = (760, 5),
        private: [u8; 92] = (1120, 736),
    }
}

layout! {
    /// MRA: the answer will come, but late.
    pub struct Receipt[DATA_SIZE] {
        local_id: u32 = (0, 32),
        remote_id: u32 = (32, 32),
        subject: Subject = (64, 2),
        service_time: u8 = (72, 5),
    }
}

layout! {
    /// REJ.
    pub struct Reject[DATA_SIZE] {
        local_id: u32 = (0, 32),
        remote_id: u32 = (32, 32),
        subject: Subject = (64, 2),
        information_length: u8 = (72, 7),
        reason: Reason = (80, 16),
        /// The start of the additional information. In a REJ for a timeout it names the sender, which may not know the
        /// other end's id.
        local_guid: Guid = (96, 64),
        private: [u8; 148] = (672, 1184),
    }
}

layout! {
    /// REP.
    pub struct Reply[DATA_SIZE] {
        local_id: u32 = (0, 32),
        remote_id: u32 = (32, 32),
        local_qkey: u32 = (64, 32),
        local_qpn: Qpn = (96, 24),
        vendor_high: u8 = (120, 8),
        vendor_middle: u8 = (152, 8),
        starting_psn: Psn = (160, 24),
        vendor_low: u8 = (184, 8),
        responder_resources: u8 = (192, 8),
        initiator_depth: u8 = (200, 8),
        ack_delay: u8 = (208, 5),
        flow_control: bool = (215, 1),
        rnr_retry_count: u8 = (216, 3),
        has_srq: bool = (219, 1),
        local_guid: Guid = (224, 64),
        private: [u8; 196] = (288, 1568),
    }
}

layout! {
    /// RTU and DREP.
    pub struct Confirmation[DATA_SIZE] {
        local_id: u32 = (0, 32),
        remote_id: u32 = (32, 32),
    }
}

layout! {
    /// DREQ.
    pub struct Disconnect[DATA_SIZE] {
        local_id: u32 = (0, 32),
        remote_id: u32 = (32, 32),
        remote_qpn: Qpn = (64, 24),
    }
}

layout! {
    /// SIDR_REQ: which datagram QP offers a service?
    pub struct Lookup[DATA_SIZE] {
        request_id: u32 = (0, 32),
        pkey: Pkey = (32, 16),
        service_id: u64 = (64, 64),
        private: [u8; 216] = (128, 1728),
    }
}

layout! {
    /// SIDR_REP.
    pub struct LookupReply[DATA_SIZE] {
        request_id: u32 = (0, 32),
        status: LookupStatus = (32, 8),
        qpn: Qpn = (64, 24),
        service_id: u64 = (96, 64),
        qkey: u32 = (160, 32),
        private: [u8; 136] = (768, 1088),
    }
}

macro_rules! bodies {
    ($($variant:ident($type:ty) = $attribute:literal),* $(,)?) => {
        /// A connection management message, without its MAD header.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Body { $($variant($type)),* }

        impl Body {
            fn parse(attribute: AttributeId, data: &[u8; DATA_SIZE]) -> Option<Self> {
                match attribute.0 {
                    $($attribute => Some(Self::$variant(<$type>::parse(data))),)*
                    _ => None,
                }
            }

            fn emit(&self) -> (AttributeId, [u8; DATA_SIZE]) {
                match self { $(Self::$variant(body) => (AttributeId($attribute), body.emit())),* }
            }
        }
    };
}

bodies! {
    Request(Request) = 0x10,
    Receipt(Receipt) = 0x11,
    Reject(Reject) = 0x12,
    Reply(Reply) = 0x13,
    ReadyToUse(Confirmation) = 0x14,
    Disconnect(Disconnect) = 0x15,
    Disconnected(Confirmation) = 0x16,
    Lookup(Lookup) = 0x17,
    LookupReply(LookupReply) = 0x18,
}

/// A connection management MAD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub transaction: u64,
    /// A REQ's or a REP's vendor options.
    pub modifier: u32,
    pub body: Body,
}

impl Message {
    /// Whether a MAD is for the connection manager.
    pub fn is_one(mad: &Mad) -> bool {
        mad[..4] == [BASE_VERSION, Class::COMMUNICATION.0, CLASS_VERSION, Method::SEND.0]
    }

    /// Parses a connection management MAD. `None` for any other MAD, and for the messages that load an alternate path.
    pub fn parse(mad: &Mad) -> Option<Self> {
        let Header { transaction, modifier, attribute, .. } = Header::parse(mad);
        let body = Body::parse(attribute, mad.last_chunk()?).filter(|_| Self::is_one(mad))?;
        Some(Self { transaction, modifier, body })
    }

    pub fn emit(&self) -> Mad {
        let (attribute, data) = self.body.emit();
        let mut mad = Header {
            base_version: BASE_VERSION,
            class: Class::COMMUNICATION,
            class_version: CLASS_VERSION,
            method: Method::SEND,
            transaction: self.transaction,
            attribute,
            modifier: self.modifier,
            ..Header::default()
        }
        .emit();
        mad[MAD_SIZE - DATA_SIZE..].copy_from_slice(&data);
        mad
    }
}

/// The header at the start of the private data of a request between IP addresses. The destination port is in the
/// service id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    pub source: IpAddr,
    pub source_port: u16,
    pub destination: IpAddr,
}

impl IpHeader {
    pub const SIZE: usize = 36;

    pub fn parse(private: &[u8]) -> Option<Self> {
        let (&[0, version, high, low], addresses) = private.split_first_chunk()? else { return None };
        let address = |start: usize| {
            let bytes: [u8; 16] = *addresses.get(start..)?.first_chunk()?;
            match version >> 4 {
                4 => bytes.last_chunk::<4>().map(|low| IpAddr::from(*low)),
                6 => Some(IpAddr::from(bytes)),
                _ => None,
            }
        };
        Some(Self {
            source: address(0)?,
            source_port: u16::from_be_bytes([high, low]),
            destination: address(16)?,
        })
    }

    pub fn emit(&self) -> [u8; Self::SIZE] {
        let widened = |address| match address {
            IpAddr::V4(address) => Ipv6Addr::from_bits(address.to_bits().into()).octets(),
            IpAddr::V6(address) => address.octets(),
        };
        let mut bytes = [0; Self::SIZE];
        bytes[1] = if self.destination.is_ipv4() { 0x40 } else { 0x60 };
        bytes[2..4].copy_from_slice(&self.source_port.to_be_bytes());
        bytes[4..20].copy_from_slice(&widened(self.source));
        bytes[20..].copy_from_slice(&widened(self.destination));
        bytes
    }
}
