use softib_fabric::{PortCounters, PortId, Route};
use softib_topo::NodeId;
use softib_wire::{Mtu, PortState};

use crate::rig::*;

impl Rig {
    fn route(&self, dlid: u16) -> Result<Route, String> {
        self.follow(flow(dlid))
    }

    /// What each port counts of traffic to a LID, without the MADs that came before.
    fn counted(&mut self, dlid: u16) -> impl Fn(NodeId, u8) -> PortCounters {
        let ports = 0..self.0.view().port_count() as u32;
        let before: Vec<_> = ports.map(|port| self.0.counters(PortId(port))).collect();
        self.count(flow(dlid));
        move |node, number| {
            let (before, after) = (before[self.port(node, number).index()], self.counters(node, number));
            PortCounters {
                xmit_words: after.xmit_words - before.xmit_words,
                rcv_words: after.rcv_words - before.rcv_words,
                xmit_packets: after.xmit_packets - before.xmit_packets,
                rcv_packets: after.rcv_packets - before.rcv_packets,
                ..after
            }
        }
    }
}

#[test]
fn every_lid_is_reached_at_the_smallest_mtu_on_its_way() {
    let mut rig = Rig::active();
    rig.change_port(&[1], 3, |info| info.neighbor_mtu = Mtu::B1024 as u8);
    for (lid, node, number, mtu) in [
        (1, NODE1, 1, Mtu::B4096),
        (2, LEAF1, 0, Mtu::B4096),
        (3, LEAF2, 0, Mtu::B4096),
        (4, NODE2, 1, Mtu::B4096),
        (5, NODE2, 1, Mtu::B1024),
    ] {
        assert_eq!(rig.route(lid), Ok(Route { to: rig.port(node, number), mtu }));
    }
}

#[test]
fn data_needs_active_ports() {
    let init = "node1 hca0 port 1 is in state Init: no subnet manager has activated it";
    assert_eq!([1, 4].map(|lid| Rig::routed().route(lid).unwrap_err()), [init; 2]);

    let mut rig = Rig::active();
    rig.change_port(&[1], 2, |info| info.state = PortState::Down as u8);
    rig.activate(&[1], 2);
    assert_eq!(
        rig.route(4).unwrap_err(),
        "leaf2 port 2 is in state Init: no subnet manager has activated it"
    );
    let counted = rig.counted(4);
    assert_eq!((counted(LEAF1, 2).xmit_words, counted(LEAF2, 2).rcv_errors), (100, 2));
}

#[test]
fn a_drop_is_explained_and_counted_where_it_happens() {
    let relay: fn(PortCounters) -> u64 = |counters| counters.rcv_switch_relay_errors;
    let discards: fn(PortCounters) -> u64 = |counters| counters.xmit_discards;
    let errors: fn(PortCounters) -> u64 = |counters| counters.rcv_errors;
    for (outputs, message, (node, number), counter) in [
        ([255, 1], "leaf1 has no route to LID 6", (LEAF1, 1), relay),
        ([2, 9], "leaf2 routes LID 6 to port 9, which it does not have", (LEAF2, 2), relay),
        ([2, 2], "the route to LID 6 enters and leaves by leaf2 port 2", (LEAF2, 2), relay),
        ([2, 4], "leaf2 port 4 is in state Down: it has no cable", (LEAF2, 4), discards),
        ([2, 3], "the route to LID 6 goes round in a loop through leaf2", (LEAF1, 2), discards),
        ([2, 1], "the route to LID 6 ends at node2 hca0 port 1, whose LID is 4", (NODE2, 1), errors),
        ([0, 1], "the route to LID 6 ends at leaf1 port 0, whose LID is 2", (LEAF1, 0), errors),
    ] {
        let mut rig = Rig::active();
        rig.load(&[1], &[outputs[0]; 7]);
        rig.load(&[1, 2], &[outputs[1]; 7]);
        assert_eq!(rig.route(6).unwrap_err(), message);
        assert_eq!(rig.route(7).unwrap_err(), "leaf1 has no route to LID 7");
        let counted = rig.counted(6);
        assert_eq!(counter(counted(node, number)), 2, "{message}");
        assert_eq!(counted(LEAF1, 2).xmit_words, if outputs[0] == 2 { 100 } else { 0 }, "{message}");
    }
    for lid in [0, 0xc000, 0xffff] {
        assert!(Rig::active().route(lid).unwrap_err().ends_with("not a unicast LID"));
    }
}

#[test]
fn traffic_is_counted_on_each_port_that_it_crosses() {
    let sent = PortCounters { xmit_packets: 2, xmit_words: 100, ..PortCounters::default() };
    let received = PortCounters { rcv_packets: 2, rcv_words: 100, ..PortCounters::default() };
    let mut rig = Rig::active();
    let counted = rig.counted(5);
    for (sender, receiver) in [((NODE1, 1), (LEAF1, 1)), ((LEAF1, 3), (LEAF2, 3)), ((LEAF2, 1), (NODE2, 1))] {
        assert_eq!((counted(sender.0, sender.1), counted(receiver.0, receiver.1)), (sent, received));
    }
    assert_eq!(counted(LEAF1, 2), PortCounters::default());

    let mut rig = Rig::active();
    let counted = rig.counted(1);
    assert_eq!(counted(NODE1, 1), PortCounters { xmit_packets: 2, xmit_words: 100, ..received });
    assert_eq!(counted(LEAF1, 1), PortCounters::default());
}

#[test]
fn adapters_work_back_to_back() {
    let mut rig = Rig(fabric(&["left", "right"], &[[(0, 1), (1, 1)]]));
    rig.activate(&[], 1);
    rig.activate(&[1], 1);
    assert_eq!(rig.route(2).unwrap().to, rig.port(NodeId(1), 1));
    assert_eq!(rig.route(3).unwrap_err(), "the route to LID 3 ends at right port 1, whose LID is 2");
}

#[test]
fn what_arrived_just_before_its_cable_was_pulled_is_counted_all_the_way() {
    let mut rig = Rig::active();
    rig.0.set_cable(rig.port(LEAF1, 3), false, at(0));
    let words = |rig: &Rig| [rig.counters(LEAF1, 3).xmit_words, rig.counters(NODE2, 1).rcv_words];
    let before = words(&rig);
    rig.0.count_arrived(rig.port(NODE1, 1), rig.port(NODE2, 1), flow(5), TRAFFIC);
    assert_eq!(words(&rig), before.map(|words| words + TRAFFIC.words));
    assert_eq!(rig.counters(LEAF1, 3).xmit_discards, 0);
}
