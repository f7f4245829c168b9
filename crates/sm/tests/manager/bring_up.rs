//! The first sweep, on fabrics that have no fault.

use proptest::prelude::*;
use softib_fabric::PortId;
use softib_sm::{Config, Engine, Error, Event};
use softib_topo::{Node, NodeKind, Topology};
use softib_wire::smp::attribute;
use softib_wire::{Guid, Lid};

use crate::graphs::{self, EDR, add, cable, rebuilt, with_lids};
use crate::rig::{Rig, SECOND, chain, quiet, tree};

/// Brings up a fabric of one subnet, and checks it.
fn up(topology: &Topology) -> Rig {
    let rig = Rig::up(topology, quiet());
    let [Event::Master, Event::SubnetUp(outcome)] = rig.seats[0].events[..] else {
        panic!("{:?}", rig.seats[0].events)
    };
    let counts = (topology.count(NodeKind::Switch), topology.count(NodeKind::Adapter), topology.link_count());
    assert_eq!((outcome.switches, outcome.adapters, outcome.links), counts);
    assert_eq!((outcome.retries, outcome.mads), (0, rig.sent.len() as u64));
    assert_ne!(outcome.engine, Engine::Auto);
    assert_eq!(outcome.sm_lid, rig.lid(rig.seats[0].port));
    assert!(rig.ports().iter().all(|port| port.lid == Lid(0) || port.sm_lid == outcome.sm_lid));
    assert_eq!(rig.seats[0].manager.poll_timeout(), None);
    rig
}

fn failure(topology: &Topology, config: Config) -> Error {
    let mut rig = Rig::new(topology);
    rig.start(PortId(0), config);
    rig.run_for(60 * SECOND);
    assert_eq!(rig.sets().count(), 0);
    let Some(Event::Failed(error)) = rig.events().last() else { panic!("the sweep did not fail") };
    assert_eq!(rig.problems().len(), 1);
    error.clone()
}

/// One switch, with an adapter for each LID and LMC.
fn star(addresses: &[(u16, u8)]) -> Topology {
    let mut topology = Topology::default();
    let switch = add(&mut topology, NodeKind::Switch, 254, "switch");
    for (number, &(lid, lmc)) in (1..).zip(addresses) {
        let mut node = Node::new(NodeKind::Adapter, Guid(number << 16), 1, format!("node{number} hca0"));
        (node.ports[1].lid, node.ports[1].lmc) = (Some(Lid(lid)), lmc);
        let adapter = topology.add(node);
        cable(&mut topology, switch, adapter, EDR);
    }
    topology
}

#[test]
fn recipes_come_up() {
    for options in
        ["hosts=1", "hosts=16,radix=8", "hosts=100,radix=8,rate=xdr", "hosts=24,rails=2,ports=2,radix=16"]
    {
        up(&softib_topo::build(&format!("fat-tree:{options}")).unwrap());
    }
}

#[test]
fn real_clusters_come_up_with_their_lids() {
    let Some(shared) = std::env::var_os("SOFTIB_SHARED") else { return };
    for entry in std::path::Path::new(&shared).join("fabrics/ibnetdiscover").read_dir().unwrap() {
        let path = entry.unwrap().path();
        println!("{}", path.display());
        let mut rig = Rig::new(&softib_topo::read(&std::fs::read(path).unwrap()).unwrap().topology);
        let before = rig.ports();
        rig.fabric.manager_ports().into_iter().for_each(|port| rig.start(port, quiet()));
        rig.settle();
        assert_eq!(rig.problems(), []);
        rig.assert_up();
        for (before, after) in before.iter().zip(rig.ports()).filter(|(before, _)| before.lid != Lid(0)) {
            assert_eq!((before.lid, before.lmc), (after.lid, after.lmc));
        }
    }
}

#[test]
fn adapters_come_up_back_to_back() {
    let mut pair = Topology::default();
    let [left, right] = ["left", "right"].map(|name| add(&mut pair, NodeKind::Adapter, 2, name));
    cable(&mut pair, left, right, EDR);
    up(&pair);

    let mut looped = Topology::default();
    let adapter = add(&mut looped, NodeKind::Adapter, 2, "looped");
    cable(&mut looped, adapter, adapter, EDR);
    up(&looped);
}

#[test]
fn a_manager_on_an_adapter_finds_its_other_port() {
    let topology = softib_topo::build("fat-tree:hosts=8,ports=2,radix=8").unwrap();
    let mut rig = Rig::new(&topology);
    rig.start(rig.port("node1 hca0", 2), quiet());
    rig.settle();
    assert_eq!(rig.outcomes()[0].links, topology.link_count());
    rig.assert_up();
}

#[test]
fn a_port_gets_two_sets_and_a_switch_each_block_once() {
    let topology = tree();
    let rig = up(&topology);
    let switches = topology.count(NodeKind::Switch);
    assert_eq!(rig.sets_of(attribute::PORT_INFO), 2 * (2 * topology.link_count() + switches));
    assert_eq!(rig.sets_of(attribute::LINEAR_FORWARDING_TABLE), switches);
    assert_eq!(rig.sets_of(attribute::MULTICAST_FORWARDING_TABLE), 0);
}

#[test]
fn sound_lids_are_kept_and_the_others_replaced() {
    let rig = up(&star(&[(8, 2), (9, 0), (5, 1), (0, 0), (0xbfff, 0), (2, 0)]));
    let addresses: Vec<_> = rig.ports()[255..].iter().map(|port| (port.lid.0, port.lmc)).collect();
    assert_eq!(addresses, [(8, 2), (3, 0), (4, 0), (5, 0), (0xbfff, 0), (2, 0)]);
}

#[test]
fn an_lmc_gives_adapters_aligned_blocks() {
    let rig = Rig::up(&star(&[(8, 0), (9, 0), (0, 0)]), Config { lmc: Some(2), ..quiet() });
    let addresses: Vec<_> = rig.ports()[255..].iter().map(|port| (port.lid.0, port.lmc)).collect();
    assert_eq!((rig.lid(PortId(0)), &addresses[..]), (Lid(1), &[(8, 2), (4, 2), (12, 2)][..]));
}

#[test]
fn lids_can_be_reassigned() {
    let rig = Rig::up(&star(&[(80, 0), (70, 0)]), Config { reassign_lids: true, ..quiet() });
    assert_eq!(rig.lids()[255..], [Lid(2), Lid(3)]);
}

#[test]
fn a_subnet_holds_49151_lids() {
    let stars = |adapters: usize| {
        let mut topology = Topology::default();
        let hub = add(&mut topology, NodeKind::Switch, 254, "hub");
        let mut leaf = hub;
        for number in 0..adapters {
            if number % 253 == 0 {
                leaf = add(&mut topology, NodeKind::Switch, 254, "leaf");
                cable(&mut topology, hub, leaf, EDR);
            }
            let adapter = add(&mut topology, NodeKind::Adapter, 1, "");
            cable(&mut topology, leaf, adapter, EDR);
        }
        topology
    };
    let mut full = Rig::managed(&stars(49_151 - 195), quiet());
    full.settle();
    assert_eq!(full.outcomes()[0].top_lid, Lid::MAX_UNICAST);
    let is_full = |error| matches!(error, Error::OutOfLids { limit: Lid::MAX_UNICAST, .. });
    assert!(is_full(failure(&stars(49_152 - 195), quiet())));
    assert!(is_full(failure(&stars(400), Config { lmc: Some(7), ..quiet() })));
    // The first 383 ports keep 128 LIDs each, which leaves too few for the others.
    let mut next = 0;
    let greedy = |node: &mut Node| {
        if node.kind == NodeKind::Adapter && next < 383 {
            next += 1;
            (node.ports[1].lid, node.ports[1].lmc) = (Some(Lid(next * 128)), 7);
        }
    };
    assert!(is_full(failure(&rebuilt(&stars(600), greedy), quiet())));
}

#[test]
fn a_directed_route_reaches_63_hops() {
    up(&chain(64));
    let mut rig = Rig::managed(&chain(65), quiet());
    rig.settle();
    assert_eq!(rig.problems(), [Error::TooDeep { place: "switch63 (0x0000000000004000) port 2".to_owned() }]);
    assert_eq!(rig.assert_active_ports_talk(), 64);
}

#[test]
fn a_port_with_no_cable_cannot_manage() {
    let mut topology = Topology::default();
    add(&mut topology, NodeKind::Adapter, 1, "alone");
    let place = "alone (0x0000000000000100) port 1".to_owned();
    assert_eq!(failure(&topology, quiet()), Error::NoLink { place });
}

#[test]
fn a_dry_run_counts_the_sets_that_it_does_not_send() {
    let mut rig = Rig::managed(&tree(), Config { dry_run: true, ..Config::default() });
    let before = rig.ports();
    rig.run_for(60 * SECOND);
    let [Event::DryRun(ref dry_run)] = rig.seats[0].events[..] else { panic!("{:?}", rig.seats[0].events) };
    assert!(rig.sent.iter().all(|smp| smp.method == softib_wire::mad::Method::GET));
    assert_eq!((rig.ports(), rig.seats[0].manager.poll_timeout()), (before, None));

    let real = up(&tree());
    assert_eq!((dry_run.sets.total(), dry_run.new_lids), (real.sets().count() as u64, 22));
    assert_eq!(rig.seats[0].manager.tables(), real.seats[0].manager.tables());
}

proptest! {
    #![proptest_config(graphs::seeded(64))]

    #[test]
    fn random_fabrics_come_up(topology in graphs::connected(), lmc in proptest::option::of(0..3u8)) {
        up(&lmc.map_or_else(|| topology.clone(), |lmc| with_lids(&topology, lmc)));
    }

    #[test]
    fn discovery_finds_every_cable_and_its_rate(topology in graphs::connected()) {
        let cables = |topology: &Topology| {
            let ends = topology.nodes().flat_map(|(_, node)| node.links().map(|(port, link)| (node.guid, port, link)));
            ends.map(|(guid, port, link)| (guid, port, topology.node(link.peer.node).guid, link.peer.port, link.rate))
                .collect::<std::collections::BTreeSet<_>>()
        };
        let rig = Rig::up(&topology, quiet());
        prop_assert_eq!(cables(rig.seats[0].manager.topology().unwrap()), cables(&topology));
    }
}
