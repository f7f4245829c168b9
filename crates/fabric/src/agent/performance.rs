//! The performance management agent (IBA 16.1).
//!
//! PortCounters and PortCountersExtended are two views of the same counts, so a reset of one shows
//! in the other. Packets never queue, so the counters of waiting do not move.

use std::ops::Range;

use softib_wire::mad::{AttributeId, Mad, Status};
use softib_wire::perf::{
    ALL_PORTS, CLASS_VERSION, Data, OpRcvCounters, PacketsByLane, PerfMad, PortCounters,
    PortCountersExtended, RcvErrorDetails, SamplesControl, Selection, WordsByLane, XmitDiscardDetails,
    attribute, capability,
};
use softib_wire::{Sl, Vl};

use super::{class_port_info, is_set};
use crate::counters::Counter::{self, *};
use crate::counters::Counters;
use crate::{Fabric, PortId};

/// The counters of the ports that a request selects.
struct Selected<'a> {
    counters: &'a mut Counters,
    ports: Range<u32>,
    selection: Selection,
    /// The bits of the counters that the request resets.
    resets: u64,
}

/// Where the bits of an attribute's second mask start in [`Selected::resets`].
const SECOND_MASK: u32 = 16;
const FOUR_BITS: u8 = 0xf;

impl Fabric {
    /// Turns a request into its response, all but the method.
    pub(crate) fn answer_performance(&mut self, port: PortId, mad: &mut Mad) {
        let request = PerfMad::parse(mad);
        let (status, data) = match self.serve_performance(port, &request) {
            Ok(data) => (Status::OK, data),
            Err(status) => (status, [0; _]),
        };
        PerfMad { status, data, ..request }.write(mad);
    }

    fn serve_performance(&mut self, port: PortId, request: &PerfMad) -> Result<Data, Status> {
        let is_set = is_set((request.base_version, request.class_version), CLASS_VERSION, request.method)?;
        let read: fn(&mut Selected, &Data) -> Data = match request.attribute {
            AttributeId::CLASS_PORT_INFO if !is_set => {
                let mask = capability::ALL_PORT_SELECT | capability::EXTENDED_WIDTH | capability::XMIT_WAIT;
                return Ok(class_port_info(CLASS_VERSION, mask, capability::EXTENDED_ERRORS));
            }
            attribute::SAMPLES_CONTROL if !is_set => |selected, _| selected.samples_control(),
            attribute::COUNTERS => |selected, data| selected.basic(data),
            attribute::COUNTERS_EXTENDED => |selected, data| selected.extended(data),
            attribute::RCV_ERROR_DETAILS => |selected, _| selected.rcv_error_details(),
            attribute::XMIT_DISCARD_DETAILS => |selected, _| selected.xmit_discard_details(),
            attribute::OP_RCV_COUNTERS => |selected, _| selected.op_rcv_counters(),
            attribute::VL_OP_PACKETS => |selected, _| selected.packets_by_vl(),
            attribute::VL_OP_DATA => |selected, _| selected.words_by_lane(Vl::all().map(RcvWordsOnVl)),
            attribute::XMIT_DATA_SL => |selected, _| selected.words_by_lane(Sl::all().map(XmitWordsOnSl)),
            attribute::RCV_DATA_SL => |selected, _| selected.words_by_lane(Sl::all().map(RcvWordsOnSl)),
            attribute::SWITCH_VL_CONGESTION if !self.is_on_switch(port) => {
                return Err(Status::UNSUPPORTED_ATTRIBUTE);
            }
            attribute::FLOW_CONTROL_COUNTERS
            | attribute::VL_FLOW_CONTROL_ERRORS
            | attribute::VL_XMIT_WAIT
            | attribute::EXTENDED_SPEEDS_COUNTERS
            | attribute::SWITCH_VL_CONGESTION
            | attribute::RCV_CONGESTION_CONTROL
            | attribute::SL_RCV_FECN
            | attribute::SL_RCV_BECN
            | attribute::XMIT_CONGESTION_CONTROL
            | attribute::VL_XMIT_TIME_CONGESTED => |selected, _| selected.selection.emit(),
            _ => return Err(Status::UNSUPPORTED_ATTRIBUTE),
        };
        let selection = Selection::parse(&request.data);
        let ports = match selection.port_select {
            ALL_PORTS => self.view.port_range(self.view.node_of(port)),
            number => self.named_port(port, number.into()).map(|port| port.0..port.0 + 1)?,
        };
        let second_mask = match request.attribute {
            attribute::COUNTERS_EXTENDED => PortCountersExtended::parse(&request.data).counter_select2,
            attribute::COUNTERS => PortCounters::parse(&request.data).counter_select2.into(),
            _ => 0,
        };
        let selects = u64::from(second_mask) << SECOND_MASK | u64::from(selection.counter_select);
        let resets = if is_set { selects } else { 0 };
        Ok(read(&mut Selected { counters: &mut self.counters, ports, selection, resets }, &request.data))
    }
}

/// The type of a counter's field.
trait Register: TryFrom<u64> {
    const MAX: Self;
}

macro_rules! registers {
    ($($type:ty),*) => {$(impl Register for $type { const MAX: Self = <$type>::MAX; })*};
}

registers!(u8, u16, u32, u64);

impl Selected<'_> {
    /// A counter's sum over the ports, after resetting it if its bit asks for that.
    fn read<T: Register>(&mut self, bit: u32, counter: Counter) -> T {
        let mut sum = 0u64;
        for port in self.ports.clone().map(PortId) {
            if self.resets >> bit & 1 != 0 {
                self.counters.reset(port, counter);
            }
            sum = sum.saturating_add(self.counters.since_reset(port, counter));
        }
        sum.try_into().unwrap_or(T::MAX)
    }

    fn basic(&mut self, request: &Data) -> Data {
        let Selection { port_select, counter_select } = self.selection;
        PortCounters {
            port_select,
            counter_select,
            counter_select2: PortCounters::parse(request).counter_select2,
            symbol_errors: self.read(0, SymbolErrors),
            link_downed: self.read(2, LinkDowned),
            rcv_errors: self.read(3, RcvErrors),
            rcv_switch_relay_errors: self.read(5, RelayErrors),
            xmit_discards: self.read(6, XmitDiscards),
            xmit_constraint_errors: self.read(7, XmitConstraintErrors),
            rcv_constraint_errors: self.read(8, RcvConstraintErrors),
            vl15_dropped: self.read(11, Vl15Dropped),
            xmit_words: self.read(12, XmitWords),
            rcv_words: self.read(13, RcvWords),
            xmit_packets: self.read(14, XmitPackets),
            rcv_packets: self.read(15, RcvPackets),
            xmit_wait: self.read(SECOND_MASK, XmitWait),
            link_error_recoveries: self.read(1, LinkErrorRecoveries),
            rcv_remote_physical_errors: self.read(4, RemotePhysicalErrors),
            local_link_integrity_errors: self.read::<u8>(9, LinkIntegrityErrors).min(FOUR_BITS),
            excessive_buffer_overruns: self.read::<u8>(10, BufferOverruns).min(FOUR_BITS),
        }
        .emit()
    }

    fn extended(&mut self, request: &Data) -> Data {
        let Selection { port_select, counter_select } = self.selection;
        PortCountersExtended {
            port_select,
            counter_select,
            counter_select2: PortCountersExtended::parse(request).counter_select2,
            xmit_words: self.read(0, XmitWords),
            rcv_words: self.read(1, RcvWords),
            xmit_packets: self.read(2, XmitPackets),
            rcv_packets: self.read(3, RcvPackets),
            unicast_xmit_packets: self.read(4, UnicastXmitPackets),
            unicast_rcv_packets: self.read(5, UnicastRcvPackets),
            multicast_xmit_packets: self.read(6, MulticastXmitPackets),
            multicast_rcv_packets: self.read(7, MulticastRcvPackets),
            symbol_errors: self.read(SECOND_MASK, SymbolErrors),
            link_downed: self.read(SECOND_MASK + 2, LinkDowned),
            rcv_errors: self.read(SECOND_MASK + 3, RcvErrors),
            rcv_switch_relay_errors: self.read(SECOND_MASK + 5, RelayErrors),
            xmit_discards: self.read(SECOND_MASK + 6, XmitDiscards),
            xmit_constraint_errors: self.read(SECOND_MASK + 7, XmitConstraintErrors),
            rcv_constraint_errors: self.read(SECOND_MASK + 8, RcvConstraintErrors),
            vl15_dropped: self.read(SECOND_MASK + 11, Vl15Dropped),
            xmit_wait: self.read(SECOND_MASK + 12, XmitWait),
            link_error_recoveries: self.read(SECOND_MASK + 1, LinkErrorRecoveries),
            rcv_remote_physical_errors: self.read(SECOND_MASK + 4, RemotePhysicalErrors),
            local_link_integrity_errors: self.read(SECOND_MASK + 9, LinkIntegrityErrors),
            excessive_buffer_overruns: self.read(SECOND_MASK + 10, BufferOverruns),
        }
        .emit()
    }

    fn rcv_error_details(&mut self) -> Data {
        let Selection { port_select, counter_select } = self.selection;
        RcvErrorDetails {
            port_select,
            counter_select,
            local_physical: self.read(0, PhysicalErrors),
            malformed: self.read(1, MalformedPackets),
            dlid_mapping: self.read(3, DlidMappingErrors),
            vl_mapping: self.read(4, VlMappingErrors),
            looping: self.read(5, LoopingErrors),
            ..RcvErrorDetails::default()
        }
        .emit()
    }

    fn xmit_discard_details(&mut self) -> Data {
        let Selection { port_select, counter_select } = self.selection;
        XmitDiscardDetails {
            port_select,
            counter_select,
            inactive: self.read(0, InactiveDiscards),
            head_of_queue_lifetime: self.read(3, HeadOfQueueDiscards),
            ..XmitDiscardDetails::default()
        }
        .emit()
    }

    fn op_rcv_counters(&mut self) -> Data {
        let Selection { port_select, counter_select } = self.selection;
        let (packets, words) = (self.read(0, OpRcvPackets), self.read(1, OpRcvWords));
        OpRcvCounters { port_select, counter_select, packets, words }.emit()
    }

    fn packets_by_vl(&mut self) -> Data {
        let Selection { port_select, counter_select } = self.selection;
        let packets = Vl::all().map(|vl| self.read(vl.get().into(), RcvPacketsOnVl(vl)));
        PacketsByLane { port_select, counter_select, packets }.emit()
    }

    fn words_by_lane(&mut self, counters: [Counter; 16]) -> Data {
        let Selection { port_select, counter_select } = self.selection;
        let words = std::array::from_fn(|lane| self.read(lane as u32, counters[lane]));
        WordsByLane { port_select, counter_select, words }.emit()
    }

    /// No sample can be started. The attribute only reports that the counters by opcode cover every opcode.
    fn samples_control(&self) -> Data {
        SamplesControl {
            opcode: SamplesControl::EVERY_OPCODE,
            port_select: self.selection.port_select,
            counter_width: SamplesControl::WIDTH_32_BITS,
            ..SamplesControl::default()
        }
        .emit()
    }
}
