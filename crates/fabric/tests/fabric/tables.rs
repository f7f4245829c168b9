//! The tables that act on data: SL to VL, partition enforcement and multicast.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softib_fabric::{Fabric, Flow, PortId};
use softib_topo::{End, Node, NodeKind, Topology};
use softib_wire::mad::Status;
use softib_wire::smp::attribute::*;
use softib_wire::smp::{MulticastForwardingBlock, SlToVlTable, SwitchInfo, VlArbitrationBlock, VlWeight};
use softib_wire::{Guid, Lid, Mtu, Pkey, Sl, Vl};

use crate::rig::*;

const MLID: u16 = 0xc021;

impl Rig {
    fn map_lanes(&mut self, path: &[u8], modifier: u32, vl: u8) {
        assert_eq!(
            self.set(path, SL_TO_VL_TABLE, modifier, SlToVlTable::new([Vl::new(vl); 16]).emit()),
            Status::OK
        );
    }

    fn lane(&mut self, input: u8, output: u8) -> u8 {
        let response = self.get(&[1], SL_TO_VL_TABLE, SlToVlTable::modifier(input, output)).unwrap();
        SlToVlTable::parse(&response.data).vl(Sl::new(9)).get()
    }

    /// Gives each leaf its mask of ports for [`MLID`].
    fn load_group(&mut self, masks: [u16; 2]) {
        for (path, mask) in [&[1][..], &[1, 2]].into_iter().zip(masks) {
            let mut block = MulticastForwardingBlock::default();
            block.masks[1] = mask;
            assert_eq!(self.set(path, MULTICAST_FORWARDING_TABLE, 1, block.emit()), Status::OK);
        }
    }

    fn receivers(&self, from: PortId) -> Vec<PortId> {
        let mut ports: Vec<_> =
            self.0.view().multicast(from, flow(MLID)).iter().map(|route| route.to).collect();
        ports.sort();
        ports
    }
}

#[test]
fn a_switch_has_a_lane_table_for_each_pair_of_ports() {
    let mut rig = Rig::new();
    let lanes =
        |rig: &mut Rig| [(1, 2), (3, 2), (1, 3), (0, 0)].map(|(input, output)| rig.lane(input, output));
    assert_eq!(lanes(&mut rig), [1; 4]);
    rig.map_lanes(&[1], SlToVlTable::modifier(1, 2), 5);
    assert_eq!(lanes(&mut rig), [5, 1, 1, 1]);
    rig.map_lanes(&[1], SlToVlTable::ALL_INPUTS | 2, 6);
    assert_eq!(lanes(&mut rig), [6, 6, 1, 1]);
    rig.map_lanes(&[1], SlToVlTable::ALL_OUTPUTS | SlToVlTable::modifier(1, 0), 7);
    assert_eq!(lanes(&mut rig), [7, 6, 7, 1]);
    rig.map_lanes(&[1], SlToVlTable::ALL_OUTPUTS | SlToVlTable::ALL_INPUTS, 2);
    assert_eq!(lanes(&mut rig), [2; 4]);
}

#[test]
fn data_needs_a_working_lane_on_every_link() {
    let mut rig = Rig::active();
    let epoch = rig.0.view().epoch();
    rig.map_lanes(&[1], SlToVlTable::modifier(1, 2), 15);
    assert!(rig.0.view().epoch() > epoch && rig.follow(flow(5)).is_ok());
    assert_eq!(rig.follow(flow(4)).unwrap_err(), "leaf1 port 2 maps SL 0 to VL 15, which discards data");
    rig.count(flow(4));
    assert_eq!(rig.counters(LEAF1, 1).rcv_switch_relay_errors, 2);

    let (on_sl2, epoch) = (Flow { sl: Sl::new(2), ..flow(5) }, rig.0.view().epoch());
    rig.change_port(&[1, 2], 3, |info| info.operational_vls = 2);
    assert!(rig.0.view().epoch() > epoch && rig.follow(Flow { sl: Sl::new(1), ..on_sl2 }).is_ok());
    assert_eq!(
        rig.follow(on_sl2).unwrap_err(),
        "SL 2 reaches leaf2 port 3 on VL 2, which it does not operate"
    );
    rig.map_lanes(&[], 0, 8);
    assert_eq!(
        rig.follow(on_sl2).unwrap_err(),
        "node1 hca0 port 1 maps SL 2 to VL 8, which it does not operate"
    );
    rig.count(on_sl2);
    assert_eq!(rig.counters(NODE1, 1).xmit_discards, 2);
}

#[test]
fn arbitration_tables_keep_as_many_entries_as_they_have() {
    let mut rig = Rig::new();
    let read = |rig: &mut Rig, block, port| {
        let response = rig.get(&[1], VL_ARBITRATION_TABLE, VlArbitrationBlock::modifier(block, port));
        VlArbitrationBlock::parse(&response.unwrap().data).entries
    };
    let (low, high) = (VlArbitrationBlock::LOW, VlArbitrationBlock::HIGH);
    let others = [read(&mut rig, low, 2), read(&mut rig, high, 3)];
    let entry = VlWeight { vl: Vl::new(3), weight: 200 };
    let data = VlArbitrationBlock { entries: [entry; 32] }.emit();
    assert_eq!(rig.set(&[1], VL_ARBITRATION_TABLE, VlArbitrationBlock::modifier(high, 2), data), Status::OK);
    assert_eq!(read(&mut rig, high, 2)[7..9], [entry, VlWeight::default()]);
    assert_eq!([read(&mut rig, low, 2), read(&mut rig, high, 3)], others);
}

#[test]
fn switches_enforce_partitions_once_asked_to() {
    let mut rig = Rig::active();
    let with_key = |key| Flow { pkey: Pkey(key), ..flow(4) };
    let passes =
        |rig: &Rig| [0x0001, 0x8001, 0x0002, 0x8002, 0x8003, 0].map(|key| rig.follow(with_key(key)).is_ok());
    rig.set_pkeys(&[1], 1, &[0x0001, 0x8002]);
    rig.set_pkeys(&[1, 2], 1, &[0x0001, 0x8002]);
    assert_eq!(passes(&rig), [true; 6]);

    rig.change_port(&[1, 2], 1, |info| info.partition_enforcement_outbound = true);
    assert_eq!(passes(&rig), [true, true, true, true, false, false]);
    rig.count(with_key(0x8003));
    rig.change_port(&[1], 1, |info| info.partition_enforcement_inbound = true);
    assert_eq!(passes(&rig), [true, false, true, true, false, false]);
    rig.count(with_key(0x8001));
    assert_eq!(rig.counters(LEAF2, 1).xmit_constraint_errors, 2);
    assert_eq!(rig.counters(LEAF1, 1).rcv_constraint_errors, 2);
    let reason = "leaf1 port 1 enforces partitions, and its table does not allow P_Key 0x8003";
    assert_eq!(rig.follow(with_key(0x8003)).unwrap_err(), reason);
}

#[test]
fn multicast_follows_the_tree_and_is_counted_on_it() {
    let mut rig = Rig::active();
    let [node1, leaf2, node2] = [(NODE1, 1), (LEAF2, 0), (NODE2, 1)].map(|(node, port)| rig.port(node, port));
    assert_eq!(rig.receivers(node1), []);
    rig.load_group([0b1010, 0b1011]);
    assert_eq!(rig.receivers(node1), [leaf2, node2]);
    assert_eq!(rig.receivers(node2), [node1, leaf2]);
    assert_eq!(rig.receivers(leaf2), [node1, node2]);

    rig.change_port(&[1, 2], 1, |info| info.neighbor_mtu = Mtu::B512 as u8);
    let mtus: Vec<_> = rig.0.view().multicast(node1, flow(MLID)).iter().map(|route| route.mtu).collect();
    assert_eq!(mtus, [Mtu::B4096, Mtu::B512]);
    rig.count(flow(MLID));
    let sent = [1, 2, 3].map(|number| rig.counters(LEAF1, number).multicast_xmit_packets);
    assert_eq!((sent, rig.counters(NODE2, 1).multicast_rcv_packets), ([0, 0, 2], 2));

    let info = SwitchInfo { multicast_fdb_top: Lid(MLID - 1), ..SwitchInfo::default() };
    assert_eq!(rig.set(&[1], SWITCH_INFO, 0, info.emit()), Status::OK);
    assert_eq!(rig.receivers(node1), []);
}

#[test]
fn the_widest_switch_has_room_for_all_its_tables() {
    let mut topology = Topology::default();
    let ends = [(NodeKind::Adapter, 1), (NodeKind::Switch, 254)].map(|(kind, ports)| End {
        node: topology.add(Node::new(kind, Guid(ports.into()), ports, String::new())),
        port: 1,
    });
    topology.connect(ends[0], ends[1], RATE).unwrap();
    let mut rig = Rig(Fabric::new(&topology, std::time::Instant::now()).unwrap());
    for port in 0..=254 {
        rig.set_pkeys(&[1], port.into(), &[0x8000 | u16::from(port)]);
        rig.map_lanes(&[1], SlToVlTable::modifier(254, port), 3);
    }
    for position in 0..16 {
        let modifier = MulticastForwardingBlock::modifier(127, position);
        let data = MulticastForwardingBlock { masks: [0x8000 | u16::from(position); 32] }.emit();
        assert_eq!(rig.set(&[1], MULTICAST_FORWARDING_TABLE, modifier, data), Status::OK);
    }
    for position in 0..16 {
        let response =
            rig.get(&[1], MULTICAST_FORWARDING_TABLE, MulticastForwardingBlock::modifier(127, position));
        // There is no port 255.
        let expected = if position == 15 { 15 } else { 0x8000 | u16::from(position) };
        assert_eq!(MulticastForwardingBlock::parse(&response.unwrap().data).masks, [expected; 32]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_multicast_tables_give_each_listed_port_at_most_one_copy(masks in any::<[u16; 2]>()) {
        let mut rig = Rig::active();
        rig.load_group(masks);
        let reaches_leaf2 = masks[0] & 0b1100 != 0;
        let expected = [
            (masks[0] & 1 != 0, rig.port(LEAF1, 0)),
            (reaches_leaf2 && masks[1] & 1 != 0, rig.port(LEAF2, 0)),
            (reaches_leaf2 && masks[1] & 2 != 0, rig.port(NODE2, 1)),
        ];
        let expected: Vec<_> = expected.into_iter().filter_map(|(is_listed, port)| is_listed.then_some(port)).collect();
        prop_assert_eq!(rig.receivers(rig.port(NODE1, 1)), expected);
    }
}
