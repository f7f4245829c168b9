use softib_fabric::{Flow, Traffic};
use softib_wire::Sl;
use softib_wire::mad::{AttributeId, ClassPortInfo, Method, Status};
use softib_wire::perf::attribute::*;
use softib_wire::perf::*;

use crate::rig::*;

/// The LID of leaf2, which the tests' MADs enter by port 2. Data for LID 5 crosses its ports 3 and 1.
const LEAF: u16 = 3;

impl Rig {
    fn ask(&mut self, method: Method, attribute: AttributeId, data: Data) -> PerfMad {
        let request = PerfMad::request(method, attribute, data).emit();
        PerfMad::parse(&self.exchange(general(1, LEAF, request)).unwrap().mad)
    }

    fn read(&mut self, attribute: AttributeId, port_select: u8) -> Data {
        let response =
            self.ask(Method::GET, attribute, Selection { port_select, counter_select: 0xffff }.emit());
        assert_eq!((response.method, response.status), (Method::GET_RESPONSE, Status::OK));
        response.data
    }

    fn reset(&mut self, attribute: AttributeId, port_select: u8, counter_select: u16) {
        let data = Selection { port_select, counter_select }.emit();
        assert_eq!(self.ask(Method::SET, attribute, data).status, Status::OK);
    }
}

#[test]
fn narrow_counters_stop_at_their_maximum_and_wide_ones_go_on() {
    let mut rig = Rig::active();
    rig.0.count_flow(rig.port(NODE1, 1), flow(5), Traffic { packets: 7, words: 1 << 40 });
    let basic = PortCounters::parse(&rig.read(COUNTERS, 3));
    assert_eq!(
        (basic.port_select, basic.rcv_packets, basic.rcv_words, basic.xmit_words),
        (3, 7, u32::MAX, 0)
    );
    let wide = PortCountersExtended::parse(&rig.read(COUNTERS_EXTENDED, 3));
    assert_eq!((wide.rcv_words, wide.unicast_rcv_packets, wide.multicast_rcv_packets), (1 << 40, 7, 0));
}

#[test]
fn a_reset_clears_what_it_selects_but_not_the_totals() {
    let mut rig = Rig::active();
    rig.count(flow(5));
    rig.reset(COUNTERS, 3, 1 << 13);
    rig.count(flow(5));
    let (counters, totals) = (rig.counters(LEAF2, 3), rig.0.totals(rig.port(LEAF2, 3)));
    assert_eq!((counters.rcv_words, counters.rcv_packets, totals.rcv_words), (100, 4, 200));

    rig.0.set_cable(rig.port(LEAF2, 3), false, at(0));
    rig.reset(COUNTERS_EXTENDED, 3, 0xffff);
    let basic = PortCounters::parse(&rig.read(COUNTERS, 3));
    assert_eq!((basic.rcv_packets, basic.link_downed), (0, 1));
    let errors = PortCountersExtended { port_select: 3, counter_select2: 1 << 2, ..Default::default() };
    rig.ask(Method::SET, COUNTERS_EXTENDED, errors.emit());
    assert_eq!(rig.counters(LEAF2, 3).link_downed, 0);
}

#[test]
fn all_ports_can_be_summed_and_reset() {
    let mut rig = Rig::active();
    rig.reset(COUNTERS, ALL_PORTS, 0xffff);
    rig.count(flow(5));
    let sum = PortCounters::parse(&rig.read(COUNTERS, ALL_PORTS));
    // The reset's response has left, and this request has come in.
    assert_eq!((sum.xmit_words, sum.rcv_words), (100 + 72, 100 + 72));
}

#[test]
fn data_is_counted_by_sl_and_by_vl() {
    let mut rig = Rig::active();
    rig.count(flow(5));
    rig.count(Flow { sl: Sl::new(11), ..flow(5) });
    rig.get(&[1, 3], softib_wire::smp::attribute::NODE_INFO, 0);
    let by_sl = WordsByLane::parse(&rig.read(RCV_DATA_SL, 3)).words;
    assert_eq!((by_sl[0], by_sl[11], by_sl.iter().sum()), (172, 100, 272));
    assert_eq!(WordsByLane::parse(&rig.read(XMIT_DATA_SL, 1)).words[11], 100);
    let by_vl = WordsByLane::parse(&rig.read(VL_OP_DATA, 3)).words;
    assert_eq!((by_vl[0], by_vl[3], by_vl[15]), (100, 100, 72));
    let packets = PacketsByLane::parse(&rig.read(VL_OP_PACKETS, 3)).packets;
    assert_eq!((packets[0], packets[3], packets[15]), (2, 2, 1));
    assert_eq!(OpRcvCounters::parse(&rig.read(OP_RCV_COUNTERS, 3)).packets, 5);
}

#[test]
fn the_details_tell_why_packets_were_dropped() {
    let mut rig = Rig::active();
    rig.load(&[1], &[255, 1, 0, 2, 2, 3, 3, 3, 3]);
    rig.load(&[1, 2], &[255, 2, 2, 0, 1, 1, 255, 3, 4]);
    [6, 6, 7, 8].into_iter().for_each(|lid| rig.count(flow(lid)));
    let errors = RcvErrorDetails::parse(&rig.read(RCV_ERROR_DETAILS, 3));
    assert_eq!((errors.dlid_mapping, errors.looping), (4, 2));
    assert_eq!(PortCounters::parse(&rig.read(COUNTERS, 3)).rcv_switch_relay_errors, 6);
    assert_eq!(XmitDiscardDetails::parse(&rig.read(XMIT_DISCARD_DETAILS, 4)).inactive, 2);
}

#[test]
fn the_agent_tells_what_it_has_and_refuses_the_rest() {
    let mut rig = Rig::active();
    let info = ClassPortInfo::parse(rig.read(AttributeId::CLASS_PORT_INFO, 0).first_chunk().unwrap());
    assert_eq!((info.class_version, info.capability_mask, info.capability_mask2), (1, 0x1300, 2));
    for (method, attribute, port_select, status) in [
        (Method::GET, COUNTERS, 5, Status::INVALID_VALUE),
        (Method::GET, AttributeId(0x99), 1, Status::UNSUPPORTED_ATTRIBUTE),
        (Method::SET, SAMPLES_CONTROL, 1, Status::UNSUPPORTED_ATTRIBUTE),
        (Method::GET_TABLE, COUNTERS, 1, Status::UNSUPPORTED_METHOD),
    ] {
        assert_eq!(
            rig.ask(method, attribute, Selection { port_select, counter_select: 0 }.emit()).status,
            status
        );
    }
}

#[test]
fn a_counter_that_is_set_counts_on_until_it_is_reset() {
    let mut rig = Rig::active();
    rig.count(flow(5));
    let port = rig.port(LEAF2, 3);
    let totals = rig.0.totals(port);
    for (counter, value) in softib_wire::PortCounter::all().into_iter().zip(70_000..) {
        rig.0.set_counter(port, counter, value);
    }
    assert_eq!(rig.0.totals(port), totals);
    rig.count(flow(5));
    let wide = PortCountersExtended::parse(&rig.read(COUNTERS_EXTENDED, 3));
    assert_eq!((wide.symbol_errors, wide.link_error_recoveries, wide.xmit_wait), (70_000, 70_001, 70_016));
    assert_eq!((wide.rcv_words, wide.rcv_packets, wide.unicast_rcv_packets), (70_113, 70_017, 70_017));
    let basic = PortCounters::parse(&rig.read(COUNTERS, 3));
    assert_eq!((basic.symbol_errors, basic.link_downed, basic.excessive_buffer_overruns), (65_535, 255, 15));
    assert_eq!(rig.counters(LEAF2, 1).symbol_errors, 0);

    let all =
        PortCounters { port_select: 3, counter_select: 0xffff, counter_select2: 1, ..Default::default() };
    assert_eq!(PortCounters::parse(&rig.ask(Method::SET, COUNTERS, all.emit()).data), all);
}
