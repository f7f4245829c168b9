//! Subscriptions to events, and the reports that they bring (IBA 13.4.8.3, 15.2.5.12).

use super::record::{attribute_field, record};
use crate::layout::{layout, nested_field};
use crate::smp::Notice;
use crate::transport::Qpn;
use crate::{Gid, Lid};

layout! {
    /// Which notices a subscriber wants. All ones in a field means any.
    pub struct InformInfo[40] {
        /// The issuer's GID. If it is zero, the range of LIDs selects the issuers instead.
        gid: Gid = (0, 128),
        first_lid: Lid = (128, 16),
        /// Zero if the range is one LID.
        last_lid: Lid = (144, 16),
        is_generic: u8 = (176, 8),
        /// 1 subscribes, and 0 ends a subscription.
        subscribe: u8 = (184, 8),
        kind: u16 = (192, 16),
        /// The trap's number or, for vendors' notices, the device's id.
        trap_number: u16 = (208, 16),
        qpn: Qpn = (224, 24),
        /// The subscriber answers a report within 4.096 us times two to this power.
        response_time: u8 = (251, 5),
        /// The producer's type or, for vendors' notices, the vendor's id.
        producer: u32 = (264, 24),
    }
}

record!(InformInfo, 0x03, 40, []);
nested_field!(InformInfo, 40);

impl InformInfo {
    pub const ANY: u16 = 0xffff;
    pub const ANY_PRODUCER: u32 = 0xff_ffff;

    /// Subscribes to one generic trap, or to [`ANY`](Self::ANY), from every issuer.
    pub fn for_trap(trap_number: u16) -> Self {
        Self {
            first_lid: Lid(Self::ANY),
            is_generic: 1,
            subscribe: 1,
            kind: Self::ANY,
            trap_number,
            producer: Self::ANY_PRODUCER,
            ..Self::default()
        }
    }
}

layout! {
    pub struct InformInfoRecord[64] {
        subscriber: Gid = (0, 128),
        /// Tells one subscriber's records apart.
        number: u16 = (128, 16),
        info: InformInfo = (192, 288),
    }
}

record!(InformInfoRecord, 0xf3, 64, [128, 16, -48, 128, 16, 16, -16, 8, 8, 16, 16, 24, -3, 5, -8, 24]);

impl InformInfoRecord {
    /// A bit of the component mask.
    pub const SUBSCRIBER: u64 = 1 << 0;
}

attribute_field!(Notice);

layout! {
    /// A notice as a subscriber gets it.
    pub struct Report[80] {
        notice: Notice = (0, 512),
        issuer: Gid = (512, 128),
    }
}

record!(Report, 0x02, 80, []);
