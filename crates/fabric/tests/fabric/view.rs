use softib_fabric::{FabricView, PKEY_TABLE_LEN, PortId};
use softib_topo::{NodeId, NodeKind};
use softib_wire::{Lid, PhysicalState, Pkey, PortState};

use crate::rig::*;

#[test]
fn ports_start_as_they_are_cabled() {
    let rig = Rig::new();
    let view = rig.0.view();
    assert_eq!((view.node_count(), view.port_count()), (4, 14));
    assert_eq!((view.node(LEAF1).kind, view.node(LEAF1).description.as_str()), (NodeKind::Switch, "leaf1"));
    let cabled = view.port(rig.port(NODE2, 1));
    assert_eq!((cabled.state, cabled.physical), (PortState::Init, PhysicalState::LinkUp));
    assert_eq!((cabled.lid, cabled.lmc, cabled.rate), (Lid(4), 1, RATE));
    let spare = view.port(rig.port(NODE2, 2));
    assert_eq!((spare.state, spare.physical), (PortState::Down, PhysicalState::Polling));
    for (node, number) in [(NODE1, 0), (NODE1, 3), (LEAF1, 5), (NodeId(4), 1)] {
        assert_eq!(view.port_id(node, number), None);
    }
    let keys = [0, 1, PKEY_TABLE_LEN].map(|index| view.pkey(rig.port(NODE1, 1), index));
    assert_eq!(keys, [Some(Pkey::DEFAULT), Some(Pkey(0)), None]);
}

#[test]
fn another_mapping_sees_changes_and_a_new_epoch() {
    fn shareable<T: Send + Sync>(value: T) -> T {
        value
    }
    let mut rig = Rig::new();
    let view = shareable(FabricView::open(rig.0.file()).unwrap());
    let epoch = view.epoch();
    rig.change_port(&[], 1, |_| {});
    assert_eq!(view.epoch(), epoch);
    rig.change_port(&[], 1, |info| info.lid = Lid(9));
    assert_eq!(view.port(rig.port(NODE1, 1)).lid, Lid(9));
    let epochs = [&[255, 1][..], &[255, 2], &[255, 2, 255]].map(|table| {
        let before = view.epoch();
        rig.load(&[1], table);
        (before, view.epoch())
    });
    assert!(epochs[0].0 > epoch && epochs.iter().all(|(before, after)| after > before));
}

#[test]
fn another_file_is_refused() {
    let error = FabricView::open(softib_sys::shm::create("other", 8192).unwrap()).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::InvalidData);
}

#[test]
fn names_are_distinct_and_safe_to_print() {
    let fabric = fabric(&["a\x1b[2J\n", "twin", "twin ", ""], &[]);
    let expected = [
        "a[2J port 1",
        "twin (0x0000000000000200) port 1",
        "twin (0x0000000000000300) port 1",
        "0x0000000000000400 port 1",
    ];
    assert_eq!([0, 2, 4, 6].map(|port| fabric.view().name(PortId(port))), expected);
}

#[test]
fn each_cabled_subnet_has_one_manager() {
    let nodes = ["both", "leaf1", "leaf2", "leaf3", "leaf-alone", "left", "right", "alone"];
    let fabric = fabric(&nodes, &[[(0, 1), (1, 1)], [(0, 2), (3, 1)], [(2, 1), (3, 2)], [(5, 2), (6, 1)]]);
    let names: Vec<_> = fabric.manager_ports().into_iter().map(|port| fabric.view().name(port)).collect();
    assert_eq!(names, ["leaf1 port 0", "leaf2 port 0", "left port 2"]);
}
