//! What a dry run lists, beside what the same manager then does.

use softib_sm::config::Qos;
use softib_sm::{Config, DryRun, Event};
use softib_wire::mad::Method;
use softib_wire::smp::SlToVlTable;

use crate::policy::partitioned;
use crate::rig::{Rig, quiet, tree};
use crate::takeover::{OLD, configured, site};

/// Runs on a host beside whatever manager there is.
fn dry_run(rig: &mut Rig, host: usize, config: Config) -> DryRun {
    rig.forget();
    rig.start(rig.host(host), Config { dry_run: true, ..config });
    rig.settle();
    assert!(rig.sent.iter().all(|smp| smp.method != Method::SET));
    match rig.seats.pop().unwrap().events.pop() {
        Some(Event::DryRun(dry_run)) => dry_run,
        other => panic!("{other:?}"),
    }
}

/// The lines, without the nodes' GUIDs.
fn changes(dry_run: &DryRun) -> Vec<String> {
    let words = |line: String| Vec::from_iter(line.split(' ').filter(|it| !it.starts_with("(0x"))).join(" ");
    dry_run.changes.iter().map(|change| words(change.to_string())).collect()
}

#[test]
fn nothing_is_listed_when_nothing_would_change() {
    let beside = dry_run(&mut Rig::up(&tree(), quiet()), 4, quiet());
    assert_eq!(changes(&beside), [""; 0]);
    assert!(
        beside.to_string().starts_with("dry run: ") && beside.to_string().contains("would change nothing")
    );

    for config in [site(), quiet()] {
        let mut rig = configured();
        rig.kill(0);
        assert_eq!(changes(&dry_run(&mut rig, OLD, config)), [""; 0]);
    }
}

#[test]
fn a_new_member_is_listed_with_its_switchs_port() {
    let mut rig = Rig::up(&tree(), partitioned("Default=0x7fff: ALL=full;"));
    let listed = changes(&dry_run(&mut rig, 4, partitioned("Default=0x7fff: ALL=full; a=1: HOST2=full;")));
    assert_eq!(
        listed,
        ["leaf1 port 2: P_Keys 0xffff -> 0x8001,0xffff", "node2 hca0 port 1: P_Keys 0xffff -> 0xffff,0x8001"]
    );
}

#[test]
fn settings_and_lanes_are_listed_with_both_values() {
    let mut rig = Rig::up(&tree(), Config { qos: Some(Qos::default()), ..quiet() });
    let mut qos = Qos::default();
    qos.adapters.sl_to_vl[1] = SlToVlTable::DROP;
    let listed = changes(&dry_run(&mut rig, 4, Config { qos: Some(qos), ..quiet() }));
    assert_eq!(listed.len(), 16, "{listed:#?}");
    assert!(listed.iter().all(|line| line.contains(": SL2VL 0,1,2,") && line.contains(" -> 0,15,2,")));

    let listed = changes(&dry_run(&mut rig, 4, Config { subnet_timeout: Some(12), ..quiet() }));
    assert_eq!(listed.len(), 22, "{listed:#?}");
    assert!(listed.iter().all(|line| line.ends_with(": SubnetTimeout 18 -> 12")), "{listed:#?}");
}

#[test]
fn routes_are_listed_until_a_manager_has_moved_them() {
    let mut rig = Rig::up(&tree(), quiet());
    rig.kill(0);
    rig.set_cable(rig.port("leaf2", 5), false);
    let listed = changes(&dry_run(&mut rig, 4, quiet()));
    assert!(listed.iter().any(|line| line.starts_with("leaf2") && line.contains(": port 5 -> port ")));
    let (host, own) = (rig.status(rig.host(9)), rig.lid(rig.host(4)));
    assert!(listed.contains(&format!("node9 hca0 port 1: SMLid {} -> {own}", host.sm_lid)), "{listed:#?}");

    rig.start(rig.host(4), quiet());
    rig.settle();
    rig.kill(1);
    assert_eq!(changes(&dry_run(&mut rig, 4, quiet())), [""; 0]);
}
