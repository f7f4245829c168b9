//! The management agents of every node. A refused request changes nothing but the counts of violations.
//!
//! Each attribute has one function, which applies the data of a Set, if any, and returns the value.

mod congestion;
mod m_key;
mod performance;
mod subnet;
mod tables;

pub(crate) use congestion::CongestionSettings;
pub(crate) use m_key::Access;
use softib_wire::mad::{BASE_VERSION, ClassPortInfo, Method, Status};
pub(crate) use tables::{ARBITRATION_LEN, ArbitrationTables};

use crate::{Fabric, PortId};

/// An agent answers within 4.096 us times two to this power.
pub(crate) const RESPONSE_TIME: u8 = 16;

pub(crate) fn require(is_valid: bool) -> Result<(), Status> {
    if is_valid { Ok(()) } else { Err(Status::INVALID_VALUE) }
}

/// Whether a request is a Set and not a Get, given its base and class versions and the agent's own.
fn is_set(versions: (u8, u8), class_version: u8, method: Method) -> Result<bool, Status> {
    match method {
        _ if versions != (BASE_VERSION, class_version) => Err(Status::BAD_VERSION),
        Method::GET => Ok(false),
        Method::SET => Ok(true),
        _ => Err(Status::UNSUPPORTED_METHOD),
    }
}

/// The ClassPortInfo of an agent that redirects nothing, as the data of its class.
fn class_port_info<const N: usize>(
    class_version: u8,
    capability_mask: u16,
    capability_mask2: u32,
) -> [u8; N] {
    let info = ClassPortInfo {
        base_version: BASE_VERSION,
        class_version,
        capability_mask,
        capability_mask2,
        response_time: RESPONSE_TIME,
        ..ClassPortInfo::default()
    };
    let mut data = [0; N];
    data[..ClassPortInfo::SIZE].copy_from_slice(&info.emit());
    data
}

impl Fabric {
    /// The port that a request names. On an adapter, 0 is the port by which the request came in.
    fn named_port(&self, entry: PortId, number: u32) -> Result<PortId, Status> {
        let port = match u8::try_from(number) {
            Ok(0) => Some(self.view.end_port(entry)),
            Ok(number) => self.view.port_id(self.view.node_of(entry), number),
            Err(_) => None,
        };
        port.ok_or(Status::INVALID_VALUE)
    }

    fn is_on_switch(&self, port: PortId) -> bool {
        self.view.is_switch(self.view.node_of(port))
    }
}
