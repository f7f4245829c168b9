use softib_fabric::{FabricView, Memlock, Mode, PKEY_TABLE_LEN, Policy, PortId, Violation};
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

#[test]
fn the_subnet_is_up_while_every_link_is_active() {
    assert!(!fabric(&["leaf1", "alone"], &[]).view().subnet_is_up());
    assert!(!Rig::routed().0.view().subnet_is_up());
    let mut rig = Rig::active();
    assert!(rig.0.view().subnet_is_up());
    rig.0.set_cable(rig.port(LEAF1, 3), false, at(0));
    assert!(rig.0.view().subnet_is_up());
    rig.0.set_cable(rig.port(LEAF2, 3), true, at(0));
    rig.activate(&[1], 3);
    assert!(!rig.0.view().subnet_is_up());
    rig.activate(&[1, 2], 3);
    assert!(rig.0.view().subnet_is_up());
}

#[test]
fn events_that_leave_no_other_trace_are_counted() {
    let mut rig = Rig::new();
    let events = |rig: &Rig| {
        let status = rig.status(NODE1, 1);
        ([status.link_downs, status.pkey_changes, status.reregistrations], rig.0.view().epoch())
    };
    let start = events(&rig);
    rig.set_pkeys(&[], 0, &[0xffff]);
    assert_eq!(events(&rig), ([0, 0, 0], start.1));
    rig.change_port(&[1], 1, |info| info.state = PortState::Down as u8);
    let bounced = events(&rig);
    rig.set_pkeys(&[], 0, &[0x7fff]);
    let rekeyed = events(&rig);
    rig.change_port(&[], 1, |info| info.client_reregister = true);
    let asked = events(&rig);
    assert_eq!([bounced.0, rekeyed.0, asked.0], [[1, 0, 0], [1, 1, 0], [1, 1, 1]]);
    assert!(start.1 < bounced.1 && bounced.1 < rekeyed.1 && rekeyed.1 < asked.1);
}

#[test]
fn port_info_shows_and_clears_the_violations_that_clients_count() {
    let mut rig = Rig::new();
    let (client, port) = (FabricView::open(rig.0.file()).unwrap(), rig.port(NODE1, 1));
    (0..70_000).for_each(|_| client.count_violation(port, Violation::Pkey));
    client.count_violation(port, Violation::Qkey);
    rig.change_port(&[], 1, |info| {
        assert_eq!((info.pkey_violations, info.qkey_violations), (0xffff, 1));
        info.pkey_violations = 0;
    });
    assert_eq!([Violation::Pkey, Violation::Qkey].map(|kind| client.violations(port, kind)), [0, 1]);
}

#[test]
fn a_new_fabric_is_lenient_and_another_mapping_sees_the_policy_that_is_set() {
    let mut rig = Rig::new();
    let other = FabricView::open(rig.0.file()).unwrap();
    assert_eq!(other.policy(), Policy::LENIENT);
    for (mode, memlock) in [
        (Mode::Strict, Memlock::Bytes(0)),
        (Mode::Default, Memlock::Inherit),
        (Mode::Lenient, Memlock::Bytes(1 << 40)),
        (Mode::Default, Memlock::Unlimited),
    ] {
        let policy = Policy { mode, seed: u64::MAX, memlock };
        rig.0.set_policy(policy);
        assert_eq!(other.policy(), policy);
    }
}

#[test]
fn any_process_adds_to_a_ports_transport_counters() {
    use softib_fabric::TransportCounter::{OutOfBuffer, RnrNak};
    let rig = Rig::active();
    let (view, port) = (FabricView::open(rig.0.file()).unwrap(), rig.port(NODE1, 1));
    view.count_transport(port, OutOfBuffer, u32::MAX);
    view.count_transport(port, OutOfBuffer, 3);
    let count = |port, counter| rig.0.view().transport_count(port, counter);
    assert_eq!(
        [count(port, OutOfBuffer), count(port, RnrNak), count(rig.port(NODE2, 1), OutOfBuffer)],
        [2, 0, 0]
    );
}
