//! A host's files follow its ports.

use std::fs;

use softib_control::command::{ExportSysfs, PrepareHost};
use softib_control::faults::LinkChange;
use softib_control::folder::host_root;

use crate::rig::{Rig, link, ms, open};

fn state(rig: &Rig, host: &str) -> String {
    fs::read_to_string(host_root(rig.directory(), host).join("sys/class/infiniband/hca/ports/1/state"))
        .unwrap()
}

#[test]
fn a_ports_state_follows_its_cable() {
    let mut rig = Rig::new();
    ["node2", "node3"].into_iter().for_each(|host| _ = rig.command(PrepareHost(host.to_owned())));
    rig.apply(link("node2", LinkChange::Down));
    assert_eq!([state(&rig, "node2"), state(&rig, "node3")], ["1: DOWN\n", "4: ACTIVE\n"]);
    rig.apply(link("node2", LinkChange::Up));
    rig.advance(ms(1000));
    assert_eq!(state(&rig, "node2"), "4: ACTIVE\n");
}

#[test]
fn files_that_could_not_be_written_catch_up_with_no_request() {
    let mut rig = Rig::new();
    rig.command(PrepareHost("node2".to_owned()));
    // Each file is first written under this name, so a folder there fails the write as a full disk would.
    let obstacle = host_root(rig.directory(), "node2").join("draft");
    fs::create_dir(&obstacle).unwrap();
    rig.apply(link("node2", LinkChange::Down));
    rig.advance(ms(1000));
    assert_eq!(state(&rig, "node2"), "4: ACTIVE\n");
    assert_eq!(rig.failures().iter().filter(|line| line.contains("sysfs files are out of date")).count(), 1);

    fs::remove_dir(obstacle).unwrap();
    rig.advance(ms(200));
    assert_eq!(state(&rig, "node2"), "1: DOWN\n");
    assert_eq!(rig.events().last().unwrap(), "hosts' sysfs files are up to date again");
}

#[test]
fn an_exported_tree_needs_a_timer_only_while_a_device_is_open() {
    let mut rig = Rig::with_manager("fat-tree:hosts=8,radix=4", None);
    let is_idle = |rig: &mut Rig| {
        rig.advance(ms(1000));
        !rig.has_timer()
    };
    rig.command(PrepareHost("node2".to_owned()));
    rig.command(ExportSysfs("node2".to_owned()));
    assert!(is_idle(&mut rig));
    let device = open(&mut rig, "node3");
    assert!(!is_idle(&mut rig));
    drop(device);
    assert!(is_idle(&mut rig));
}
