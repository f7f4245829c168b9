//! A manager that was given no setting keeps what it finds.

use softib_fabric::PortId;
use softib_sm::config::{Arbitration, Enforcement, Qos};
use softib_sm::{Config, Engine, Error, Event};
use softib_wire::mad::Method;
use softib_wire::sa::{JoinState, McMemberRecord, PathRecord, Record, SaHeader};
use softib_wire::smp::{PkeyBlock, PortInfo, SlToVlTable, Smp, SwitchInfo, VlArbitrationBlock, attribute};
use softib_wire::{Gid, Lid, Pkey, Vl};

use crate::policy::{partitioned, pkeys};
use crate::rig::{Rig, SECOND, quiet, tree};

const PREFIX: u64 = 0xfec0_0000_0000_0007;
const PARTITIONS: &str = "Default=0x7fff, ipoib, mtu=5: ALL=limited, SELF=full; a=1: HOST2=full;
                          tenant=0x12, ipoib, mtu=3, sl=1, Q_Key=7: ALL_CAS=full;";
/// The hosts of the first master, and of the one that follows it.
pub const OLD: usize = 16;
const NEW: usize = 4;

/// Nothing is at its default.
pub fn site() -> Config {
    let mut qos = Qos::default();
    for port in [&mut qos.adapters, &mut qos.switch_ports, &mut qos.switch_port_0] {
        (port.sl_to_vl[3], port.high_limit) = (SlToVlTable::DROP, 6);
        port.low_priority = vec![Arbitration { vl: Vl::new(1), weight: 64 }];
    }
    Config {
        subnet_prefix: Some(PREFIX),
        lmc: Some(2),
        m_key_lease: Some(9),
        subnet_timeout: Some(14),
        packet_life_time: Some(13),
        hoq_life: Some(12),
        leaf_hoq_life: Some(11),
        max_operational_vls: Some(2),
        enforcement: Some(Enforcement { inbound: true, outbound: false }),
        qos: Some(qos),
        priority: 1,
        ..partitioned(PARTITIONS)
    }
}

pub fn configured() -> Rig {
    let mut rig = Rig::new(&tree());
    rig.start(rig.host(OLD), site());
    rig.settle();
    rig
}

/// A standby with these settings, which then outlives the master.
fn take_over(rig: &mut Rig, config: Config) {
    rig.start(rig.host(NEW), config);
    rig.run_for(2 * SECOND);
    rig.forget();
    rig.kill(0);
    rig.run_for(5 * SECOND);
    assert!(rig.seats[1].manager.is_master());
}

/// All that a manager sets in a port, but for which manager it names.
fn settings(rig: &mut Rig, port: PortId) -> impl PartialEq + std::fmt::Debug + use<> {
    let number = rig.status(port).number;
    let info = PortInfo::parse(&rig.get(port, attribute::PORT_INFO, number.into()));
    let arbitration = [VlArbitrationBlock::LOW, VlArbitrationBlock::HIGH].map(|block| {
        rig.get(port, attribute::VL_ARBITRATION_TABLE, VlArbitrationBlock::modifier(block, number))
    });
    (
        PortInfo { sm_lid: Lid(0), capability_mask: 0, local_port: 0, ..info },
        rig.get(port, attribute::PKEY_TABLE, u32::from(number) << 16),
        rig.get(port, attribute::SL_TO_VL_TABLE, SlToVlTable::modifier(1, number)),
        arbitration,
        (number == 0).then(|| SwitchInfo::parse(&rig.get(port, attribute::SWITCH_INFO, 0)).life_time),
    )
}

/// Of every port but the new master's and the one that faces it.
fn all_settings(rig: &mut Rig) -> Vec<impl PartialEq + std::fmt::Debug + use<>> {
    let own = [rig.host(NEW), rig.port("leaf1", NEW as u8)];
    let ports = (0..rig.ports().len() as u32).map(PortId).filter(|port| !own.contains(port));
    ports.map(|port| settings(rig, port)).collect()
}

#[track_caller]
fn assert_same<T: PartialEq + std::fmt::Debug>(now: &[T], before: &[T]) {
    now.iter().zip(before).for_each(|(now, before)| assert_eq!(now, before));
}

fn set_power(rig: &mut Rig, name: &str, has_power: bool) {
    let topology = tree();
    let (id, node) = topology.nodes().find(|(_, node)| node.description == name).unwrap();
    rig.fabric.set_power(id, node, has_power, rig.now);
    rig.run_for(20 * SECOND);
}

/// The record with which the administrator answers a host.
fn ask<R: Record>(rig: &mut Rig, host: usize, method: Method, mask: u64, record: &R) -> R {
    let (port, request) = (rig.host(host), SaHeader::request(method, R::ATTRIBUTE, mask).with(record));
    let response = rig.ask(port, rig.status(port).sm_lid, request).unwrap();
    let (header, data) = SaHeader::split(&response).unwrap();
    assert_eq!(header.status, softib_wire::mad::Status::OK);
    R::decode(data).unwrap()
}

fn join_broadcast(rig: &mut Rig, host: usize, pkey: u16) -> McMemberRecord {
    let mgid = Gid::of_ip_group(Gid::IPOIB, Pkey(pkey), std::net::Ipv4Addr::BROADCAST.into());
    let port_gid = Gid { prefix: PREFIX, guid: rig.status(rig.host(host)).guid };
    let record = McMemberRecord { mgid, port_gid, join_state: JoinState::FULL, ..Default::default() };
    ask(rig, host, Method::SET, McMemberRecord::TO_JOIN, &record)
}

#[test]
fn a_takeover_a_handover_and_a_later_start_change_no_setting() {
    let ways: [fn(&mut Rig); 3] = [
        |rig| take_over(rig, Config::default()),
        |rig| rig.start(rig.host(NEW), Config { priority: 9, ..quiet() }),
        |rig| {
            rig.kill(0);
            rig.start(rig.host(NEW), quiet());
        },
    ];
    for way in ways {
        let mut rig = configured();
        let before = all_settings(&mut rig);
        rig.forget();
        way(&mut rig);
        rig.run_for(30 * SECOND);
        assert_eq!((rig.status(rig.host(9)).sm_lid, rig.problems()), (rig.lid(rig.host(NEW)), vec![]));
        assert_same(&all_settings(&mut rig), &before);
        // Limited members must reach the administrator, through the switch too.
        assert_eq!((pkeys(&rig, NEW), rig.sets_of(attribute::PKEY_TABLE)), ([0xffff, 0x8012, 0, 0], 2));
        assert_eq!(rig.sets_of(attribute::SL_TO_VL_TABLE) + rig.sets_of(attribute::VL_ARBITRATION_TABLE), 0);
    }
}

#[test]
fn a_switch_keeps_a_table_that_differs_from_its_adapters() {
    let mut rig = configured();
    let (leaf, table) = (rig.port("leaf2", 0), PkeyBlock { keys: [Pkey(0x7fff); 32] }.emit());
    let set = Smp { data: table, ..Smp::request(Method::SET, attribute::PKEY_TABLE, 1 << 16) };
    rig.ask(rig.host(1), rig.lid(leaf), set.emit()).unwrap();
    take_over(&mut rig, quiet());
    assert_eq!(rig.get(leaf, attribute::PKEY_TABLE, 1 << 16), table);
}

#[test]
fn nodes_that_are_reset_get_back_what_they_had() {
    let mut rig = configured();
    let before = all_settings(&mut rig);
    take_over(&mut rig, quiet());
    for name in ["node2 hca0", "leaf3", "spine1"] {
        set_power(&mut rig, name, false);
        set_power(&mut rig, name, true);
        assert_same(&all_settings(&mut rig), &before);
    }
    assert!(rig.problems().iter().all(|problem| matches!(problem, Error::LinkDown { .. })));
}

#[test]
fn a_port_of_unknown_partitions_is_limited_and_named() {
    for returns_first in [false, true] {
        let mut rig = configured();
        set_power(&mut rig, "node9 hca0", false);
        rig.kill(0);
        set_power(&mut rig, "node9 hca0", returns_first);
        rig.forget();
        rig.start(rig.host(NEW), quiet());
        rig.settle();
        set_power(&mut rig, "node9 hca0", true);
        assert_eq!(pkeys(&rig, 9), [0x7fff, 0, 0, 0]);
        let problems = rig.problems();
        assert!(matches!(&problems[..], [Error::UnknownPkeys { place }] if place.starts_with("node9 ")));
        let info = PortInfo::parse(&rig.get(rig.host(9), attribute::PORT_INFO, 1));
        assert_eq!(
            (info.gid_prefix, info.lmc, info.operational_vls, info.subnet_timeout),
            (PREFIX, 2, 2, 14)
        );
    }
}

#[test]
fn a_port_that_was_unplugged_at_the_takeover_keeps_its_keys_and_is_named() {
    // In the second, no other port shows that there are partitions.
    for partitions in [PARTITIONS, "Default=0x7fff: ALL=full; a=1: HOST2=full;"] {
        let mut rig = Rig::managed(&tree(), partitioned(partitions));
        rig.settle();
        let before = pkeys(&rig, 2);
        rig.set_cable(rig.host(2), false);
        take_over(&mut rig, quiet());
        rig.set_cable(rig.host(2), true);
        assert_eq!(pkeys(&rig, 2), before);
        assert!(matches!(rig.problems()[..], [Error::OwnPkeys { .. }]), "{:?}", rig.problems());
    }
}

#[test]
fn on_an_open_subnet_a_new_port_is_a_full_member() {
    let mut rig = Rig::up(&tree(), quiet());
    set_power(&mut rig, "node9 hca0", false);
    take_over(&mut rig, quiet());
    set_power(&mut rig, "node9 hca0", true);
    assert_eq!((pkeys(&rig, 9), rig.problems()), ([0xffff, 0, 0, 0], vec![]));
}

#[test]
fn a_manager_that_starts_cut_off_keeps_the_subnet_that_it_then_meets() {
    let mut rig = configured();
    rig.kill(0);
    let uplinks = [5, 6, 7, 8].map(|number| rig.port("leaf1", number));
    uplinks.iter().for_each(|&port| rig.set_cable(port, false));
    for name in ["leaf1", "node1 hca0", "node2 hca0", "node3 hca0", "node4 hca0"] {
        [false, true].into_iter().for_each(|has_power| set_power(&mut rig, name, has_power));
    }
    rig.start(rig.host(NEW), quiet());
    rig.settle();
    uplinks.iter().for_each(|&port| rig.set_cable(port, true));
    assert_eq!(pkeys(&rig, 9), [0x7fff, 0x8012, 0, 0]);
    for host in [1, 9] {
        assert_eq!(PortInfo::parse(&rig.get(rig.host(host), attribute::PORT_INFO, 1)).gid_prefix, PREFIX);
    }
}

#[test]
fn the_administrator_keeps_broadcast_groups_and_paths() {
    let mut rig = configured();
    let answers = |rig: &mut Rig| {
        let (slid, dlid) = (rig.lid(rig.host(2)), rig.lid(rig.host(9)));
        let path = PathRecord { slid, dlid, ..PathRecord::default() };
        let path = ask(rig, 2, Method::GET, PathRecord::SLID | PathRecord::DLID, &path);
        (join_broadcast(rig, 9, 0xffff), join_broadcast(rig, 9, 0x8012), path)
    };
    let before = answers(&mut rig);
    assert_eq!((before.0.mtu, before.1.qkey, before.2.sl.get(), before.2.lifetime), (5, 7, 1, 14));
    take_over(&mut rig, quiet());
    assert_eq!(answers(&mut rig), before);
}

#[test]
fn with_no_master_to_ask_each_partition_gets_a_default_broadcast_group() {
    let mut rig = configured();
    rig.kill(0);
    rig.start(rig.host(NEW), quiet());
    rig.settle();
    let group = join_broadcast(&mut rig, 9, 0x8012);
    assert_eq!((group.mtu, group.qkey), (4, 0xb1b));
}

#[test]
fn the_settings_that_were_given_apply_and_the_others_are_kept() {
    let mut rig = configured();
    let given = Config::read_options(b"subnet_prefix 0xfe80000000000000\nlmc 0\nhead_of_queue_lifetime 18");
    take_over(&mut rig, Config { engine: Engine::UpDown, ..given.unwrap().config });
    let mut info = |port, number| PortInfo::parse(&rig.get(port, attribute::PORT_INFO, number));
    let plain = Rig::new(&tree());
    let (host, leaf) = (info(plain.host(2), 1), plain.port("leaf2", 0));
    assert_eq!((host.gid_prefix, host.lmc, host.subnet_timeout), (Gid::DEFAULT_PREFIX, 0, 14));
    assert_eq!((info(leaf, 5).hoq_life, info(leaf, 1).hoq_life), (18, 11));
    assert_eq!((pkeys(&rig, 2), rig.outcomes()[0].engine), ([0x7fff, 0x8001, 0x8012, 0], Engine::UpDown));

    let mut rig = configured();
    take_over(&mut rig, partitioned("Default=0x7fff: ALL=full;"));
    assert_eq!(pkeys(&rig, 2), [0xffff, 0, 0, 0]);
    assert_eq!(PortInfo::parse(&rig.get(rig.host(2), attribute::PORT_INFO, 1)).gid_prefix, PREFIX);
}

#[test]
fn a_dry_run_would_keep_it_too() {
    let mut rig = configured();
    rig.start(rig.host(NEW), Config { dry_run: true, ..quiet() });
    rig.settle();
    let [Event::DryRun(ref dry_run)] = rig.seats[1].events[..] else { panic!("{:?}", rig.seats[1].events) };
    assert_eq!((dry_run.new_lids, dry_run.sets.pkeys, dry_run.sets.lanes), (0, 2, 0));
}
