//! Several managers on one subnet.

use softib_sm::{Config, Error, Event};
use softib_wire::mad::{Method, Status};
use softib_wire::smp::notice::{LocalChange, trap};
use softib_wire::smp::{DirectedPath, Notice, SmInfo, SmState, Smp, attribute, sm_control};
use softib_wire::{Guid, Lid, PortState};

use crate::rig::{Rig, SECOND, quiet, tree};

fn ranked(priority: u8) -> Config {
    Config { priority, ..quiet() }
}

/// Starts each manager on its host, a few seconds after the one before.
fn one_by_one(managers: &[(usize, u8)]) -> Rig {
    let mut rig = Rig::new(&tree());
    for &(host, priority) in managers {
        rig.forget();
        rig.start(rig.host(host), ranked(priority));
        rig.run_for(5 * SECOND);
    }
    rig
}

#[track_caller]
fn assert_master(rig: &Rig, master: usize) {
    for (index, seat) in rig.seats.iter().enumerate().filter(|(_, seat)| seat.is_running) {
        assert_eq!(seat.manager.is_master(), index == master, "seat {index}: {:?}", seat.events);
    }
    assert!((1..=16).all(|host| rig.status(rig.host(host)).sm_lid == rig.lid(rig.seats[master].port)));
    rig.assert_up();
}

fn control(rig: &mut Rig, seat: usize, modifier: u32, sm_key: u64) -> Status {
    let data = SmInfo { guid: Guid(1), sm_key, state: SmState::Master as u8, ..SmInfo::default() }.emit();
    let request = Smp { data, ..Smp::request(Method::SET, attribute::SM_INFO, modifier) };
    Smp::parse(&rig.ask(rig.host(3), rig.lid(rig.seats[seat].port), request.emit()).unwrap()).status
}

fn state(rig: &mut Rig, seat: usize) -> u8 {
    SmInfo::parse(&rig.get(rig.seats[seat].port, attribute::SM_INFO, 0)).state
}

#[test]
fn a_newcomer_of_equal_priority_defers_whatever_its_guid() {
    let mut rig = one_by_one(&[(9, 0), (1, 0)]);
    rig.set_cable(rig.host(12), false);
    rig.set_cable(rig.host(12), true);
    rig.run_for(60 * SECOND);
    assert_master(&rig, 0);
    let [Event::Standby { guid, lid, priority: 0, .. }] = rig.seats[1].events[..] else { panic!() };
    assert_eq!((guid, lid), (rig.status(rig.host(9)).guid, rig.lid(rig.host(9))));
    assert_eq!((state(&mut rig, 0), state(&mut rig, 1)), (SmState::Master as u8, SmState::Standby as u8));
}

#[test]
fn a_standby_keeps_out_of_the_elections_that_only_its_guid_would_win() {
    for (hosts, shown) in
        [([9, 1], SmState::NotActive), ([4, 1], SmState::NotActive), ([2, 4], SmState::Standby)]
    {
        let mut rig = one_by_one(&hosts.map(|host| (host, 0)));
        let path = DirectedPath::LOCAL.then(1).and_then(|path| path.then(hosts[1] as u8)).unwrap();
        let request = Smp::request(Method::GET, attribute::SM_INFO, 0).along(&path);
        let response = Smp::parse(&rig.ask(rig.host(3), Lid::PERMISSIVE, request.emit()).unwrap());
        assert_eq!(SmInfo::parse(&response.data).state, shown as u8);
    }
}

#[test]
fn a_handover_that_is_offered_is_taken() {
    let mut rig = one_by_one(&[(9, 0), (1, 0)]);
    rig.kill(0);
    assert_eq!(control(&mut rig, 1, sm_control::HANDOVER, 1), Status::OK);
    assert_master(&rig, 1);
}

#[test]
fn a_lower_guid_that_asks_is_handed_the_subnet() {
    let mut rig = one_by_one(&[(9, 0), (1, 0)]);
    let (from, lid) = (rig.host(1), rig.lid(rig.host(1)));
    let change = LocalChange {
        other_local_changes: true,
        change_flags: LocalChange::SM_PRIORITY,
        ..Default::default()
    };
    let data = Notice::generic(Notice::INFORMATIONAL, 1, trap::LOCAL_CHANGE, lid, change.emit()).emit();
    rig.ask(
        from,
        rig.lid(rig.host(9)),
        Smp { data, ..Smp::request(Method::TRAP, attribute::NOTICE, 0) }.emit(),
    );
    rig.run_for(60 * SECOND);
    assert_master(&rig, 1);
}

#[test]
fn a_higher_priority_is_handed_the_subnet_as_it_is() {
    let mut rig = one_by_one(&[(1, 0)]);
    let before = rig.ports();
    rig.forget();
    rig.start(rig.host(9), ranked(5));
    rig.run_for(SECOND / 2);
    assert_master(&rig, 1);
    assert_eq!((rig.problems(), rig.sets_of(attribute::LINEAR_FORWARDING_TABLE)), (vec![], 0));
    let controls =
        rig.sent.iter().filter(|smp| (smp.attribute, smp.method) == (attribute::SM_INFO, Method::SET));
    assert_eq!(
        Vec::from_iter(controls.map(|smp| smp.modifier)),
        [sm_control::HANDOVER, sm_control::ACKNOWLEDGE]
    );
    let (before, after) = (before[rig.host(5).index()], rig.status(rig.host(5)));
    assert_eq!((after.lid, after.link_downs), (before.lid, before.link_downs));
    assert_eq!(after.reregistrations, before.reregistrations + 1);
}

#[test]
fn a_standby_takes_over_within_five_seconds() {
    for (is_hung, phase) in [(false, 0), (false, 900), (true, 0), (true, 500)] {
        let mut rig = one_by_one(&[(16, 5), (5, 1), (10, 1)]);
        rig.run_for(SECOND * phase / 1000);
        let lids = rig.lids();
        rig.forget();
        match is_hung {
            true => rig.seats[0].is_running = false,
            false => rig.kill(0),
        }
        rig.run_for(4 * SECOND);
        assert_master(&rig, 1);
        assert_eq!((rig.lids(), rig.sets_of(attribute::LINEAR_FORWARDING_TABLE)), (lids, 0));
        rig.run_for(60 * SECOND);
        assert_master(&rig, 1);
    }
}

/// Makes every manager look like OpenSM, which sends nothing after an SMInfo's fields.
fn disguise(rig: &mut Rig) {
    rig.tap_incoming(|_, smp, _| {
        if smp.attribute == attribute::SM_INFO {
            smp.data = SmInfo::parse(&smp.data).emit();
        }
        true
    });
}

fn beside_another_make(standby: Config) -> Rig {
    let mut rig = one_by_one(&[(16, 5)]);
    disguise(&mut rig);
    rig.start(rig.host(5), standby);
    rig.settle();
    rig.forget();
    rig
}

#[test]
fn a_master_of_another_make_has_forty_seconds_to_answer() {
    for (is_hung, phase) in [(true, 0), (true, 9900), (false, 5000)] {
        let mut rig = beside_another_make(quiet());
        rig.run_for(SECOND * phase / 1000);
        rig.forget();
        match is_hung {
            true => rig.seats[0].is_running = false,
            false => rig.kill(0),
        }
        rig.run_for(40 * SECOND);
        assert_eq!((rig.sets().count(), rig.events().count()), (0, 0));
        assert_eq!(rig.sent.iter().filter(|smp| smp.attribute == attribute::SM_INFO).count(), 4);
        rig.run_for(11 * SECOND);
        assert_master(&rig, 1);
    }
}

#[test]
fn pauses_of_another_make_do_not_add_up() {
    let mut rig = beside_another_make(quiet());
    for is_running in [false, true, false, true] {
        rig.seats[0].is_running = is_running;
        rig.run_for(if is_running { 11 * SECOND } else { 35 * SECOND });
    }
    assert_master(&rig, 0);
    assert_eq!(rig.seats[1].events, []);
}

#[test]
fn polling_that_was_given_holds_for_any_make() {
    let mut rig =
        beside_another_make(Config { polling_interval: Some(SECOND), polling_retries: Some(1), ..quiet() });
    rig.kill(0);
    rig.run_for(3 * SECOND);
    assert_master(&rig, 1);
}

#[test]
fn a_manager_that_starts_while_the_master_is_paused_waits_for_it() {
    for wakes in [true, false] {
        let mut rig = one_by_one(&[(16, 5)]);
        rig.seats[0].is_running = false;
        rig.forget();
        rig.start(rig.host(5), quiet());
        rig.run_for(39 * SECOND);
        assert!(matches!(rig.seats[1].events[..], [Event::SilentMaster { .. }]) && rig.sets().count() == 0);
        rig.seats[0].is_running = wakes;
        rig.run_for(5 * SECOND);
        assert_master(&rig, usize::from(!wakes));
        assert_eq!(matches!(rig.seats[1].events[1], Event::Standby { priority: 5, .. }), wakes);
    }
}

#[test]
fn only_our_own_managers_are_shown_the_make() {
    let mut rig = one_by_one(&[(16, 5), (5, 1)]);
    for seat in 0..2 {
        let data = rig.get(rig.seats[seat].port, attribute::SM_INFO, 0);
        assert_eq!(data, SmInfo::parse(&data).emit());
    }
}

#[test]
fn a_takeover_mends_only_the_routes_that_are_broken() {
    let mut rig = one_by_one(&[(16, 5), (5, 1)]);
    rig.kill(0);
    rig.forget();
    rig.fabric.set_cable(rig.port("leaf3", 5), false, rig.now);
    rig.run_for(4 * SECOND);
    assert_master(&rig, 1);
    assert!((1..6).contains(&rig.sets_of(attribute::LINEAR_FORWARDING_TABLE)));
}

#[test]
fn a_standby_whose_route_to_the_master_breaks_finds_another() {
    let mut rig = one_by_one(&[(16, 0), (1, 0)]);
    rig.forget();
    rig.set_cable(rig.port("leaf1", 5), false);
    rig.run_for(60 * SECOND);
    assert_master(&rig, 0);
    assert_eq!(rig.seats[1].events, []);
}

#[test]
fn managers_that_start_together_elect_by_priority_and_then_guid() {
    for (priorities, winner) in [([0, 0, 0], 1), ([0, 0, 3], 2), ([7, 0, 3], 0)] {
        let mut rig = Rig::new(&tree());
        [9, 2, 14]
            .into_iter()
            .zip(priorities)
            .for_each(|(host, rank)| rig.start(rig.host(host), ranked(rank)));
        rig.run_for(30 * SECOND);
        assert_master(&rig, winner);
        assert_eq!(rig.events().filter(|event| **event == Event::Master).count(), 1);
    }
}

#[test]
fn two_subnets_that_are_joined_keep_one_master() {
    for (priorities, winner) in [([0, 0], 0), ([0, 3], 1)] {
        let mut rig = Rig::new(&tree());
        let uplinks = [5, 6, 7, 8].map(|number| rig.port("leaf4", number));
        uplinks.iter().for_each(|&port| rig.fabric.set_cable(port, false, rig.now));
        rig.start(rig.host(1), ranked(priorities[0]));
        rig.start(rig.host(16), ranked(priorities[1]));
        rig.settle();
        assert!(rig.seats.iter().all(|seat| seat.manager.is_master()));
        uplinks.iter().for_each(|&port| rig.fabric.set_cable(port, true, rig.now));
        rig.run_for(10 * SECOND);
        assert_master(&rig, winner);
    }
}

#[test]
fn a_master_that_wakes_after_a_takeover_gets_the_subnet_back() {
    let mut rig = Rig::new(&tree());
    rig.start(rig.host(16), Config { priority: 5, ..Config::default() });
    rig.start(rig.host(5), quiet());
    rig.run_for(5 * SECOND);
    rig.seats[0].is_running = false;
    rig.run_for(20 * SECOND);
    assert_master(&rig, 1);
    rig.seats[0].is_running = true;
    rig.run_for(15 * SECOND);
    assert_master(&rig, 0);
}

#[test]
fn a_standby_obeys_a_master_that_has_its_key() {
    let mut rig = one_by_one(&[(16, 5), (5, 1)]);
    assert_eq!(control(&mut rig, 1, sm_control::HANDOVER, 2), Status::INVALID_VALUE);
    assert_eq!(control(&mut rig, 0, sm_control::DISABLE, 1), Status::INVALID_VALUE);
    assert_eq!(control(&mut rig, 1, sm_control::DISABLE, 1), Status::OK);
    rig.kill(0);
    rig.run_for(60 * SECOND);
    assert_eq!(state(&mut rig, 1), SmState::NotActive as u8);
    assert_eq!(control(&mut rig, 1, sm_control::STANDBY, 1), Status::OK);
    assert_eq!(control(&mut rig, 1, sm_control::DISCOVER, 1), Status::OK);
    assert_master(&rig, 1);
}

#[test]
fn a_manager_with_another_sm_key_gets_no_handover() {
    let mut rig = one_by_one(&[(1, 0)]);
    rig.start(rig.host(9), Config { sm_key: 7, ..ranked(9) });
    rig.run_for(60 * SECOND);
    assert_master(&rig, 0);
    assert!(matches!(rig.problems()[..], [Error::ForeignSmKey { .. }, Error::ForeignSmKey { .. }]));
}

#[test]
fn a_dry_run_beside_a_master_names_it() {
    let mut rig = one_by_one(&[(1, 0)]);
    rig.forget();
    rig.start(rig.host(9), Config { dry_run: true, ..ranked(9) });
    rig.run_for(10 * SECOND);
    let [Event::DryRun(ref dry_run)] = rig.seats[1].events[..] else { panic!("{:?}", rig.seats[1].events) };
    assert_eq!((dry_run.master, dry_run.new_lids), (Some(rig.status(rig.host(1)).guid), 0));
    assert!(dry_run.to_string().contains("it would take over from"), "{dry_run}");
    assert!(rig.sent.iter().all(|smp| smp.method != Method::SET));
    assert_eq!(rig.status(rig.host(9)).state, PortState::Active);
}
