//! A response in the form in which two administrators' can be compared.

use std::fmt::Debug;

use softib_wire::mad::{ClassPortInfo, Method, Status};
use softib_wire::sa::*;
use softib_wire::smp::notice::GidEvent;
use softib_wire::smp::{PortInfo, SmInfo, capability};
use softib_wire::{Guid, Lid, PortState};

/// The LIDs and numbers of such ports in `tree.txt`.
const BETWEEN_SWITCHES: [(u16, u8); 4] = [(2, 18), (4, 1), (4, 2), (70, 6)];

#[derive(Debug, PartialEq)]
pub struct Answer {
    pub method: Method,
    pub status: Status,
    /// Sorted, since a table has no order.
    pub records: Vec<String>,
}

impl Answer {
    pub fn parse(response: &[u8]) -> Self {
        let (header, data) = SaHeader::split(response).unwrap();
        let mut records = if header.status == Status::OK { records(&header, data) } else { Vec::new() };
        records.sort();
        Self { method: header.method, status: header.status, records }
    }
}

fn records(header: &SaHeader, data: &[u8]) -> Vec<String> {
    macro_rules! by_attribute {
        ($($record:ty => $mask:expr),* $(,)?) => {
            match header.attribute {
                $(<$record>::ATTRIBUTE => shown::<$record, _>(header, data, $mask),)*
                other => panic!("nothing asked for {other:?}"),
            }
        };
    }
    by_attribute! {
        // Each has its own optional features.
        ClassPortInfo => |info| Some(ClassPortInfo { capability_mask: 0, capability_mask2: 0, ..info }),
        PortInfoRecord => |record| Some(PortInfoRecord { info: comparable(record.info), ..record }),
        SmInfoRecord => |record| Some(SmInfoRecord {
            lid: Lid(0),
            info: SmInfo { guid: Guid(0), activity_count: 0, ..record.info },
        }),
        // On a little-endian machine, OpenSM puts this flag in a reserved bit.
        McMemberRecord => |record| Some(McMemberRecord { proxy_join: false, ..record }),
        // The built-in manager neither reads nor sets the P_Keys of ports between switches.
        PkeyTableRecord => |record| Some(record).filter(|_| !BETWEEN_SWITCHES.contains(&(record.lid.0, record.port))),
        // The manager is the issuer, and OpenSM leaves the notice's other bytes uninitialised.
        Report => |Report { notice, .. }| {
            Some((notice.is_generic, notice.kind, notice.producer, notice.trap_number, GidEvent::parse(&notice.details)))
        },
        NodeRecord => Some,
        SwitchInfoRecord => Some,
        LinearForwardingRecord => Some,
        LinkRecord => Some,
        GuidInfoRecord => Some,
        SlToVlRecord => Some,
        VlArbitrationRecord => Some,
        PathRecord => Some,
        ServiceRecord => Some,
        InformInfo => Some,
        InformInfoRecord => Some,
    }
}

fn shown<R: Record, T: Debug>(header: &SaHeader, data: &[u8], mask: fn(R) -> Option<T>) -> Vec<String> {
    let is_table = [Method::GET_TABLE_RESPONSE, Method::GET_MULTI_RESPONSE].contains(&header.method);
    let records = if is_table { header.records(data) } else { vec![R::decode(data).unwrap()] };
    records.into_iter().filter_map(mask).map(|record| format!("{record:x?}")).collect()
}

fn comparable(info: PortInfo) -> PortInfo {
    // Of a switch's port that is down, OpenSM keeps only the states.
    if info.state == PortState::Down as u8 {
        return PortInfo { state: info.state, physical_state: info.physical_state, ..PortInfo::default() };
    }
    PortInfo {
        // The managers sit on different ports, and so reach a switch through different ones.
        sm_lid: Lid(0),
        local_port: 0,
        capability_mask: info.capability_mask & !capability::IS_SM,
        // Only OpenSM sets these thresholds.
        vl_stall_count: 0,
        local_phy_errors: 0,
        overrun_errors: 0,
        ..info
    }
}
