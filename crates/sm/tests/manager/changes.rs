//! Later sweeps: traps, light sweeps, and how little they send.

use proptest::prelude::*;
use softib_fabric::PortId;
use softib_sm::{Config, Error};
use softib_topo::NodeKind;
use softib_wire::mad::Method;
use softib_wire::smp::{PortInfo, Smp, attribute};
use softib_wire::{Lid, PortState};

use crate::graphs;
use crate::rig::{Rig, SECOND, quiet, tree};

fn rested(config: Config) -> Rig {
    let mut rig = Rig::up(&tree(), config);
    rig.forget();
    rig
}

#[test]
fn a_sweep_that_finds_no_change_sets_nothing_and_says_nothing() {
    let mut rig = rested(Config { qos: Some(Default::default()), ..quiet() });
    rig.seats[0].manager.request_sweep();
    rig.settle();
    assert!(rig.sent.len() > 100);
    assert_eq!((rig.sets().count(), rig.events().count()), (0, 0));
}

#[test]
fn a_light_sweep_asks_each_switch_once() {
    let mut rig = rested(Config::default());
    rig.run_for(25 * SECOND);
    let asked = rig.sent.iter().filter(|smp| smp.attribute == attribute::SWITCH_INFO).count();
    assert_eq!((asked, rig.sent.len()), (2 * tree().count(NodeKind::Switch), asked + 2));
    assert_eq!(rig.sets().count(), 0);
}

#[test]
fn a_light_sweep_makes_up_for_lost_traps() {
    let mut rig = rested(Config::default());
    rig.tap_incoming(|_, smp, _| smp.method != Method::TRAP);
    rig.set_cable(rig.port("leaf2", 5), false);
    assert_eq!(rig.outcomes(), []);
    rig.run_for(10 * SECOND);
    assert_eq!(rig.outcomes().len(), 1);
    rig.assert_up();
}

#[test]
fn a_pulled_cable_is_named_routed_round_and_used_again() {
    let mut rig = rested(quiet());
    let (uplink, tables) = (rig.port("leaf2", 5), rig.seats[0].manager.tables().cloned());
    rig.set_cable(uplink, false);
    rig.assert_up();
    let [Error::LinkDown { place, peer, .. }] = &rig.problems()[..] else { panic!("{:?}", rig.problems()) };
    assert!(place.starts_with("leaf2 (") && place.ends_with(" port 5") && peer.starts_with("spine"));
    assert_eq!(rig.sets_of(attribute::PORT_INFO), 0);

    rig.set_cable(uplink, true);
    rig.run_for(60 * SECOND);
    rig.assert_up();
    assert_eq!(rig.seats[0].manager.tables().cloned(), tables);
    // Every trap has been repressed, and the manager is at rest.
    assert_eq!((rig.fabric.poll_timeout(), rig.seats[0].manager.poll_timeout()), (None, None));
}

#[test]
fn only_the_blocks_that_differ_are_sent() {
    let topology = softib_topo::build("fat-tree:hosts=400,radix=36").unwrap();
    let mut rig = Rig::up(&topology, quiet());
    for plugged in [false, true] {
        rig.forget();
        rig.set_cable(rig.host(200), plugged);
        assert_eq!(rig.sets_of(attribute::LINEAR_FORWARDING_TABLE), topology.count(NodeKind::Switch));
        assert_eq!(rig.sets_of(attribute::SWITCH_INFO), 1);
        rig.assert_up();
    }
}

#[test]
fn a_port_that_returns_gets_the_lid_that_it_had() {
    let mut rig = Rig::managed(&tree(), quiet());
    let (early, late) = (rig.host(2), rig.host(9));
    rig.set_cable(late, false);
    let lid = rig.lid(early);
    rig.set_cable(early, false);
    rig.set_cable(late, true);
    assert_ne!(rig.lid(late), lid);

    // It comes back as if it had been reset.
    let mut is_reset = true;
    rig.tap_incoming(move |fabric, smp, _| {
        let info = PortInfo::parse(&smp.data);
        is_reset &= fabric.view().port(early).state <= PortState::Init;
        if is_reset && smp.attribute == attribute::PORT_INFO && info.lid == lid {
            smp.data = PortInfo { lid: Lid(0), sm_lid: Lid(0), ..info }.emit();
        }
        true
    });
    rig.set_cable(early, true);
    assert_eq!(rig.lid(early), lid);
    rig.assert_up();
}

#[test]
fn a_switch_that_was_reset_is_loaded_again() {
    let mut rig = rested(Config::default());
    let leaf = rig.lid(rig.port("leaf3", 0));
    for (attribute, data) in [(attribute::LINEAR_FORWARDING_TABLE, 0xff), (attribute::SWITCH_INFO, 0)] {
        let set = Smp { data: [data; 64], ..Smp::request(Method::SET, attribute, 0) };
        rig.ask(rig.port("leaf3", 0), leaf, set.emit()).unwrap();
    }
    assert!(!rig.reaches(rig.host(1), rig.host(9)));
    rig.run_for(10 * SECOND);
    rig.assert_up();
}

#[test]
fn a_change_of_capabilities_needs_no_sweep() {
    let mut rig = rested(quiet());
    rig.fabric.set_is_sm(rig.host(5), true, rig.now);
    rig.run_for(60 * SECOND);
    assert_eq!(rig.sent.iter().filter(|smp| smp.attribute != attribute::SM_INFO).count(), 3);
    assert_eq!((rig.fabric.poll_timeout(), rig.seats[0].manager.poll_timeout()), (None, None));
}

#[test]
fn a_manager_waits_for_its_own_link() {
    let mut rig = Rig::new(&tree());
    rig.start(rig.host(1), Config::default());
    rig.settle();
    rig.set_cable(rig.host(1), false);
    rig.run_for(30 * SECOND);
    assert!(matches!(rig.problems()[..], [Error::NoLink { .. }]), "{:?}", rig.problems());
    rig.set_cable(rig.host(1), true);
    rig.run_for(SECOND);
    rig.assert_up();
}

proptest! {
    #![proptest_config(graphs::seeded(32))]

    #[test]
    fn the_subnet_follows_its_cables(changes in proptest::collection::vec(any::<prop::sample::Index>(), 1..12)) {
        let mut rig = rested(quiet());
        let lids = rig.lids();
        let ports: Vec<_> = changes.iter().map(|index| PortId(index.index(lids.len()) as u32)).collect();
        for plugged in [false, true] {
            ports.iter().for_each(|&port| rig.set_cable(port, plugged));
        }
        rig.run_for(60 * SECOND);
        rig.assert_up();
        prop_assert_eq!(rig.lids(), lids);
        prop_assert_eq!(rig.outcomes().last().map_or(32, |outcome| outcome.links), 32);
    }
}

#[test]
fn routes_leave_a_cable_that_slows_down_and_return_with_its_rate() {
    let mut rig = rested(quiet());
    let (uplink, whole) = (rig.port("leaf2", 5), rig.seats[0].manager.tables().cloned());
    let all_to_all = |rig: &Rig| {
        let manager = &rig.seats[0].manager;
        softib_route::all_to_all(manager.topology().unwrap(), manager.tables().unwrap()).unwrap().gbps
    };
    let full = all_to_all(&rig);
    rig.fabric.limit_rate(uplink, softib_wire::Rate::from_name("1xSDR"), rig.now);
    rig.run_for(60 * SECOND);
    rig.assert_up();
    assert!(all_to_all(&rig) > full / 2.0, "{} of {full}", all_to_all(&rig));

    rig.fabric.limit_rate(uplink, None, rig.now);
    rig.run_for(60 * SECOND);
    rig.assert_up();
    assert_eq!(rig.seats[0].manager.tables().cloned(), whole);
}
