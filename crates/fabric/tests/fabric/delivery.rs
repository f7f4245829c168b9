//! MADs that are for a host's software.

use softib_fabric::{Packet, Violation};
use softib_wire::mad::{AttributeId, Class, Header, Mad, Method};
use softib_wire::smp::{Smp, attribute};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Guid, Lid, Pkey, PortState, Sl};

use crate::rig::*;

fn request(class: Class) -> Mad {
    let (method, attribute) = (Method::GET, AttributeId::CLASS_PORT_INFO);
    Header { base_version: 1, class, class_version: 1, method, attribute, ..Header::default() }.emit()
}

impl Rig {
    /// Whether a packet from the first node comes out at the second.
    fn delivers(&mut self, packet: Packet) -> bool {
        self.0.send(self.port(NODE1, 1), packet, at(0));
        self.arrivals().iter().any(|(port, _)| *port == self.port(NODE2, 1))
    }
}

#[test]
fn sm_info_goes_to_software_and_back_by_every_kind_of_route() {
    let permissive = Lid::PERMISSIVE;
    let get = |path| directed(path, Method::GET, attribute::SM_INFO, 0);
    for (dlid, request, seen_from, return_path) in [
        (permissive, get(&[1, 3, 1]), permissive, &[0, 1, 3, 1][..]),
        (Lid(3), Smp { dr_slid: Lid(1), ..get(&[1]) }, permissive, &[0, 1]),
        (permissive, Smp { dr_dlid: Lid(4), ..get(&[1]) }, Lid(2), &[0, 1]),
        (Lid(2), Smp { dr_slid: Lid(1), dr_dlid: Lid(4), ..get(&[3]) }, Lid(3), &[0, 3]),
    ] {
        let mut rig = Rig::routed();
        rig.0.send(rig.port(NODE1, 1), Packet::smp(Lid(1), dlid, request.emit()), at(0));
        let [(port, arrival)] = rig.arrivals().try_into().unwrap();
        let seen = Smp::parse(&arrival.mad);
        assert_eq!((port, arrival.slid), (rig.port(NODE2, 1), seen_from));
        assert_eq!(seen.hop_pointer, seen.hop_count + 1);
        assert_eq!(&seen.return_path[..return_path.len()], return_path);

        let response = Smp { method: Method::GET_RESPONSE, returning: true, data: [9; 64], ..seen };
        rig.0.send(port, Packet::smp(Lid(4), arrival.slid, response.emit()), at(0));
        let [(port, arrival)] = rig.arrivals().try_into().unwrap();
        assert_eq!(
            (port, Smp::parse(&arrival.mad)),
            (rig.port(NODE1, 1), Smp { hop_pointer: 0, ..response })
        );
    }
}

#[test]
fn a_bad_directed_route_is_counted_where_it_fails() {
    let mut rig = Rig::new();
    rig.get(&[1, 9], attribute::NODE_INFO, 0);
    rig.get(&[1, 4], attribute::NODE_INFO, 0);
    assert_eq!((rig.counters(LEAF1, 1).vl15_dropped, rig.counters(LEAF1, 4).xmit_discards), (1, 1));
}

#[test]
fn other_classes_arrive_as_they_were_sent_with_the_senders_gid() {
    let mut rig = Rig::active();
    let gid = |guid| Some(Gid { prefix: Gid::DEFAULT_PREFIX, guid: Guid(guid) });
    for class in [Class::SUBNET_ADMINISTRATION, Class::COMMUNICATION, Class(0x32)] {
        let packet = Packet { sl: Sl::new(3), gid: gid(0x401), ..general(1, 5, request(class)) };
        rig.0.send(rig.port(NODE1, 1), packet.clone(), at(0));
        assert_eq!(rig.arrivals(), [(rig.port(NODE2, 1), Packet { gid: gid(0x101), ..packet })]);
    }
    assert!(!rig.delivers(Packet { gid: gid(0x999), ..general(1, 4, request(Class(0x32))) }));
    assert_eq!(rig.counters(NODE2, 1).rcv_errors, 1);
}

#[test]
fn each_class_keeps_to_its_queue_pair() {
    let mut rig = Rig::active();
    assert!(!rig.delivers(Packet { dest_qpn: Qpn::new(0), ..general(1, 4, request(Class(0x32))) }));
    assert!(!rig.delivers(general(1, 4, Smp::request(Method::GET, attribute::SM_INFO, 0).emit())));
}

#[test]
fn an_armed_port_receives_but_does_not_answer() {
    let mut rig = Rig::active();
    rig.change_port(&[1, 2], 1, |info| info.state = PortState::Down as u8);
    rig.activate(&[1, 2], 1);
    assert!(!rig.delivers(general(1, 4, request(Class(0x32)))));
    rig.change_port(&[1, 2, 1], 1, |info| info.state = PortState::Armed as u8);
    assert!(rig.delivers(general(1, 4, request(Class(0x32)))));
    assert_eq!(rig.exchange(general(1, 4, request(Class::PERFORMANCE))), None);
}

#[test]
fn qp1_checks_p_keys_and_answers_with_its_own() {
    let mut rig = Rig::active();
    rig.set_pkeys(&[1, 2, 1], 0, &[0x7fff, 0x0001, 0x8001]);
    let packet = |key, class| Packet { pkey: Pkey(key), ..general(1, 4, request(class)) };
    let keys = [0xffff, 0x0001, 0x7fff, 0x8002, 0x8000];
    assert_eq!(keys.map(|key| rig.delivers(packet(key, Class(0x32)))), [true, true, false, false, false]);
    assert_eq!(rig.0.view().violations(rig.port(NODE2, 1), Violation::Pkey), 3);
    assert_eq!(rig.exchange(packet(0xffff, Class::PERFORMANCE)).unwrap().pkey, Pkey(0x7fff));
    assert_eq!(rig.0.view().admitting_pkey(rig.port(NODE2, 1), Pkey(0x8001)), Some((2, Pkey(0x8001))));
}

#[test]
fn mads_move_the_counters_of_the_links_that_they_cross() {
    let mut rig = Rig::new();
    rig.get(&[], attribute::NODE_INFO, 0);
    rig.get(&[1, 3], attribute::NODE_INFO, 0);
    for (node, number, packets) in [(NODE1, 1, 1), (LEAF1, 1, 1), (LEAF1, 2, 0), (LEAF1, 3, 1), (LEAF2, 3, 1)]
    {
        let counters = rig.counters(node, number);
        assert_eq!((counters.xmit_packets, counters.rcv_words), (packets, 72 * packets));
    }
}
