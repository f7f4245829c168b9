//! The counters that a guest shows in `hw_counters`. Each is known by its offset in the report.

use std::collections::BTreeMap;

use softib_fabric::{FabricView, PortId, TransportCounter};

use crate::abi::entries::{Cqe, cqe_opcode, event};

pub const REPORT_SIZE: usize = 0x200;

/// By an error completion's syndrome: the counters for receives and for sends.
const ERRORS: [(u8, [Option<usize>; 2]); 10] = [
    (0x01, [Some(0x00), Some(0x04)]),
    (0x02, [Some(0x08), Some(0x0c)]),
    (0x04, [Some(0x18), Some(0x1c)]),
    (0x05, [Some(0x20), Some(0x24)]),
    (0x06, [None, Some(0x2c)]),
    (0x12, [None, Some(0x44)]),
    (0x13, [None, Some(0x4c)]),
    (0x14, [None, Some(0x54)]),
    (0x15, [None, Some(0x5c)]),
    (0x16, [None, Some(0x64)]),
];
const EVENTS: [(u8, usize); 2] = [(event::QP_REQUEST_ERROR, 0x48), (event::QP_ACCESS_ERROR, 0x50)];
const OVERRUNS: usize = 0x1a0;
/// Those that the fabric keeps for each port.
const OF_PORTS: [(TransportCounter, usize); 5] = [
    (TransportCounter::OutOfBuffer, 0x68),
    (TransportCounter::RnrNak, 0x6c),
    (TransportCounter::SequenceNak, 0x104),
    (TransportCounter::DuplicateRequest, 0x130),
    (TransportCounter::LocalAckTimeout, 0x134),
];

#[derive(Default)]
pub struct Diagnostics(BTreeMap<usize, u32>);

impl Diagnostics {
    pub fn note_completion(&mut self, entry: &Cqe) {
        if entry.opcode == cqe_opcode::ERROR {
            let counters = ERRORS.iter().find(|(syndrome, _)| *syndrome == entry.syndrome);
            self.count(counters.and_then(|(_, counters)| counters[usize::from(entry.is_send)]));
        }
    }

    pub fn note_event(&mut self, kind: u8) {
        self.count(EVENTS.iter().find(|(counted, _)| *counted == kind).map(|(_, offset)| *offset));
    }

    pub fn note_overrun(&mut self) {
        self.count(Some(OVERRUNS));
    }

    fn count(&mut self, offset: Option<usize>) {
        if let Some(count) = offset.map(|offset| self.0.entry(offset).or_default()) {
            *count = count.wrapping_add(1);
        }
    }

    pub fn report(&self, view: &FabricView, ports: &[PortId]) -> [u8; REPORT_SIZE] {
        let total = |counter| {
            ports.iter().fold(0, |sum: u32, port| sum.wrapping_add(view.transport_count(*port, counter)))
        };
        let of_ports = OF_PORTS.map(|(counter, offset)| (offset, total(counter)));
        let mut report = [0; REPORT_SIZE];
        for (offset, count) in self.0.iter().map(|(offset, count)| (*offset, *count)).chain(of_ports) {
            report[offset..][..4].copy_from_slice(&count.to_be_bytes());
        }
        report
    }
}
