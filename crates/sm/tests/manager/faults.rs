//! Lost MADs, and nodes and cables that fail: each is named, and the rest comes up.

use proptest::prelude::*;
use softib_fabric::{Fabric, PortId};
use softib_sm::{Config, Error};
use softib_topo::{Node, NodeId, Topology};
use softib_wire::mad::{AttributeId, Method, Status};
use softib_wire::message::{Message, Peer};
use softib_wire::smp::{PortInfo, Smp, attribute};
use softib_wire::{Lid, PortState};

use crate::graphs::{self, rebuilt};
use crate::rig::{Rig, SECOND, quiet, tree};

/// Whether a directed route from the first switch ends at the node with this name.
fn is_for(topology: &Topology, fabric: &Fabric, smp: &Smp, name: &str) -> bool {
    let start = fabric.view().port(fabric.manager_ports()[0]).node;
    let hop = |node: NodeId, &port: &u8| Some(topology.node(node).ports[usize::from(port)].link?.peer.node);
    let end = smp.initial_path[1..=smp.hop_count.into()].iter().try_fold(start, hop);
    end.is_some_and(|node| topology.node(node).description == name)
}

fn silence(rig: &mut Rig, name: &'static str, is_ignored: fn(&Smp) -> bool) {
    let topology = tree();
    rig.tap_outgoing(move |fabric, smp, _| !(is_ignored(smp) && is_for(&topology, fabric, smp, name)));
}

/// Says yes to about one call in `odds`.
fn dice(seed: u64, odds: u64) -> impl FnMut() -> bool {
    let mut random = fastrand::Rng::with_seed(seed);
    move || random.u64(..odds) == 0
}

fn lossy(topology: &Topology, seed: u64, odds: u64) -> Rig {
    let mut rig = Rig::managed(topology, quiet());
    let (mut out, mut back) = (dice(seed, odds), dice(!seed, odds));
    rig.tap_outgoing(move |_, _, _| !out());
    rig.tap_incoming(move |_, _, _| !back());
    rig.settle();
    rig
}

fn words(rig: &Rig) -> Vec<String> {
    rig.problems().iter().map(Error::to_string).collect()
}

#[test]
fn one_mad_in_a_hundred_may_be_lost() {
    let rig = lossy(&softib_topo::build("fat-tree:hosts=648,radix=36").unwrap(), 1, 100);
    assert_eq!(rig.problems(), []);
    assert!(rig.outcomes()[0].retries > 100);
    rig.assert_up();
}

#[test]
fn a_switch_that_never_answers_is_placed_by_its_cables() {
    let mut rig = Rig::managed(&tree(), quiet());
    silence(&mut rig, "spine2", |_| true);
    rig.run_for(600 * SECOND);
    let words = words(&rig);
    assert_eq!(words.len(), 8, "{words:?}");
    assert!(words.iter().all(|words| words.starts_with("the node cabled to leaf")), "{words:?}");
    assert_eq!((rig.assert_active_ports_talk(), rig.outcomes().len()), (21, 1));
    assert_eq!(rig.seats[0].manager.poll_timeout(), None);
}

#[test]
fn a_switch_that_falls_silent_is_named_and_taken_back() {
    let mut rig = Rig::up(&tree(), Config::default());
    silence(&mut rig, "spine2", |_| true);
    rig.run_for(60 * SECOND);
    let words = words(&rig);
    assert!(!words.is_empty() && words.iter().all(|words| words.starts_with("spine2 (")), "{words:?}");
    assert!((2..=16).all(|host| rig.reaches(rig.host(1), rig.host(host))));
    assert_eq!(rig.outcomes().last().unwrap().switches, 5);

    silence(&mut rig, "spine2", |_| false);
    rig.run_for(15 * SECOND);
    assert_eq!(rig.outcomes().last().unwrap().switches, 6);
    rig.assert_up();
}

#[test]
fn a_switch_that_stops_part_way_is_named_and_left_out() {
    let stages: [fn(&Smp) -> bool; 3] = [
        |smp| smp.attribute == attribute::PORT_INFO,
        |smp| smp.attribute == attribute::LINEAR_FORWARDING_TABLE,
        |smp| smp.method == Method::SET,
    ];
    for is_ignored in stages {
        let mut rig = Rig::managed(&tree(), quiet());
        silence(&mut rig, "spine1", is_ignored);
        rig.settle();
        let [words] = &words(&rig)[..] else { panic!("{:?}", words(&rig)) };
        assert!(words.starts_with("spine1 (") && words.contains("did not answer"), "{words}");
        assert_eq!(rig.assert_active_ports_talk(), 21);
    }
}

fn refuse(rig: &mut Rig, name: &'static str, refused: AttributeId) {
    let topology = tree();
    rig.tap_incoming(move |fabric, smp, _| {
        if smp.attribute == refused && is_for(&topology, fabric, smp, name) {
            smp.status = Status::UNSUPPORTED_ATTRIBUTE;
        }
        true
    });
}

#[test]
fn a_switch_that_refuses_its_routes_is_left_out() {
    let mut rig = Rig::managed(&tree(), quiet());
    refuse(&mut rig, "spine1", attribute::LINEAR_FORWARDING_TABLE);
    rig.settle();
    let [words] = &words(&rig)[..] else { panic!("{:?}", words(&rig)) };
    assert!(words.starts_with("spine1 (") && words.contains("refused a request to load its forw"), "{words}");
    assert_eq!(rig.assert_active_ports_talk(), 21);
}

#[test]
fn a_node_may_lack_what_is_optional() {
    use attribute::{NODE_DESCRIPTION, PKEY_TABLE, SL_TO_VL_TABLE, VL_ARBITRATION_TABLE};
    for lacking in [NODE_DESCRIPTION, PKEY_TABLE, SL_TO_VL_TABLE, VL_ARBITRATION_TABLE] {
        for is_silent in [false, true] {
            let mut rig = Rig::managed(&tree(), Config { qos: Some(Default::default()), ..quiet() });
            refuse(&mut rig, "leaf3", lacking);
            let topology = tree();
            rig.tap_outgoing(move |fabric, smp, _| {
                !(is_silent && smp.attribute == lacking && is_for(&topology, fabric, smp, "leaf3"))
            });
            rig.settle();
            assert_ne!(rig.problems(), []);
            rig.assert_up();
        }
    }
}

#[test]
fn settings_that_an_agent_ignores_are_sent_once() {
    let mut rig = Rig::managed(&tree(), quiet());
    rig.tap_incoming(|_, smp, _| {
        if smp.attribute == attribute::PORT_INFO {
            smp.data = PortInfo { subnet_timeout: 31, hoq_life: 0, ..PortInfo::parse(&smp.data) }.emit();
        }
        smp.transaction |= 0x7123 << 48;
        true
    });
    rig.settle();
    rig.assert_up();
    rig.forget();
    rig.seats[0].manager.request_sweep();
    rig.settle();
    assert_eq!(rig.sets().count(), 0);
}

#[test]
fn nodes_that_share_a_guid_are_both_named() {
    let tree = tree();
    for (first, second, active) in
        [("node2 hca0", "node15 hca0", 21), ("spine1", "spine2", 21), ("leaf2", "leaf4", 17)]
    {
        let guid = tree.nodes().find(|(_, node)| node.description == first).unwrap().1.guid;
        let copy = |node: &mut Node| node.guid = if node.description == second { guid } else { node.guid };
        let mut rig = Rig::managed(&rebuilt(&tree, copy), quiet());
        rig.settle();
        let [Error::DuplicateGuid { guid: found, place, holder }] = &rig.problems()[..] else {
            panic!("{:?}", rig.problems())
        };
        assert!(*found == guid && place.starts_with(second) && holder.starts_with(first), "{place} {holder}");
        assert_eq!(rig.assert_active_ports_talk(), active);
    }
}

#[test]
fn a_cable_may_be_pulled_at_any_moment_of_a_sweep() {
    let length = Rig::up(&tree(), quiet()).sent.len();
    for (name, number) in [("leaf1", 5), ("leaf3", 7), ("leaf4", 2)] {
        for moment in (0..length - 6).step_by(3) {
            let mut rig = Rig::managed(&tree(), quiet());
            let (port, mut count) = (rig.port(name, number), 0);
            rig.tap_outgoing(move |fabric, _, now| {
                if count == moment {
                    fabric.set_cable(port, false, now);
                }
                count += 1;
                true
            });
            rig.settle();
            rig.assert_up();
            assert_eq!(rig.outcomes().last().unwrap().links, 31, "{name} at {moment}");
            let problems = rig.problems();
            assert!(problems.iter().all(|problem| matches!(problem, Error::LinkDown { .. })), "{problems:?}");
            // A cable that was out before either end was read was never there.
            assert!(moment < length / 2 || words(&rig).iter().any(|words| words.contains(name)), "{moment}");
        }
    }
}

#[test]
fn a_cable_may_be_plugged_in_at_any_moment_of_a_sweep() {
    for moment in (0..250).step_by(3) {
        let mut rig = Rig::managed(&tree(), quiet());
        let (port, mut count) = (rig.port("leaf3", 6), 0);
        rig.fabric.set_cable(port, false, rig.now);
        rig.tap_outgoing(move |fabric, _, now| {
            count += 1;
            fabric.set_cable(port, count > moment, now);
            true
        });
        rig.settle();
        assert_eq!((rig.status(port).state, rig.problems()), (PortState::Active, vec![]), "at {moment}");
        rig.assert_up();
    }
}

proptest! {
    #![proptest_config(graphs::seeded(48))]

    #[test]
    fn lost_mads_change_nothing(topology in graphs::connected(), seed: u64) {
        let rig = lossy(&topology, seed, 20);
        prop_assert_eq!(rig.problems(), []);
        let addresses = |rig: &Rig| Vec::from_iter(rig.ports().iter().map(|port| (port.lid, port.state)));
        prop_assert_eq!(addresses(&rig), addresses(&Rig::up(&topology, quiet())));
        rig.assert_up();
    }
}

proptest! {
    #![proptest_config(graphs::seeded(200))]

    /// Cables move in mid-sweep, MADs are lost, and a manager dies. In the end one master has it all up.
    #[test]
    fn three_managers_outlast_any_upheaval(
        priorities in [0..3u8, 0..3u8, 0..3u8],
        pulls in proptest::collection::vec((0..1500usize, 0..70u32), 0..8),
        (victim, death) in (0..3usize, 0..8000u32),
        seed: u64,
    ) {
        let mut rig = Rig::new(&tree());
        let (mut count, mut out, mut back, cables) = (0, dice(seed, 50), dice(!seed, 50), pulls.clone());
        rig.tap_incoming(move |_, _, _| !back());
        rig.tap_outgoing(move |fabric, _, now| {
            count += 1;
            for &(_, port) in cables.iter().filter(|&&(moment, _)| moment == count) {
                fabric.set_cable(PortId(port), false, now);
            }
            !out()
        });
        for (host, priority) in [1, 7, 16].into_iter().zip(priorities) {
            rig.start(rig.host(host), Config { priority, ..Config::default() });
        }
        rig.run_for(SECOND * death / 1000);
        rig.kill(victim);
        rig.run_for(20 * SECOND);
        rig.tap_outgoing(|_, _, _| true);
        pulls.iter().for_each(|&(_, port)| rig.fabric.set_cable(PortId(port), true, rig.now));
        rig.run_for(60 * SECOND);

        let masters: Vec<_> = rig.seats.iter().filter(|seat| seat.is_running && seat.manager.is_master()).collect();
        prop_assert_eq!(masters.len(), 1);
        prop_assert!((1..=16).all(|host| rig.status(rig.host(host)).sm_lid == rig.lid(masters[0].port)));
        prop_assert_eq!(rig.assert_active_ports_talk(), 22);
        rig.assert_up();
    }
}

proptest! {
    #![proptest_config(graphs::seeded(400))]

    #[test]
    fn an_agent_that_lies_causes_no_panic_or_hang(lies in any::<[(u8, u8, u8); 12]>()) {
        let mut rig = Rig::managed(&tree(), Config { qos: Some(Default::default()), ..quiet() });
        rig.tap_incoming(move |_, smp, _| {
            for &(_, offset, byte) in lies.iter().filter(|&&(transaction, ..)| transaction == smp.transaction as u8) {
                match offset % 48 {
                    offset @ 0..44 => smp.data[usize::from(offset)] = byte,
                    _ => smp.status = Status::INVALID_VALUE,
                }
            }
            true
        });
        rig.settle();
        prop_assert!(rig.outcomes().len() + rig.problems().len() > 0);
    }

    #[test]
    fn stray_messages_change_nothing(
        class in prop::sample::select(&[0x01, 0x81, 0x04][..]),
        method in prop::sample::select(&[0x01, 0x02, 0x05, 0x07, 0x81][..]),
        id in prop::sample::select(&[0x02, 0x11, 0x20][..]),
        mut bytes in proptest::collection::vec(any::<u8>(), 256),
        length in prop_oneof![Just(256), 0..256usize],
        lid in 0..30u16,
    ) {
        let mut rig = Rig::up(&tree(), quiet());
        rig.forget();
        bytes[..4].copy_from_slice(&[1, class, 1, method]);
        bytes[16..18].copy_from_slice(&[0, id]);
        bytes.truncate(length);
        let peer = Peer { lid: Lid(lid), ..Peer::default() };
        rig.seats[0].manager.handle_message(&Message { peer, bytes }, rig.now);
        rig.settle();
        prop_assert!(rig.seats[0].manager.is_master());
        prop_assert_eq!(rig.sets().count(), 0);
    }
}
