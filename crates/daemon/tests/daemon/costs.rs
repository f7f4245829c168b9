//! What a change costs the daemon depends on the change, and not on the fabric.

use std::os::fd::AsFd;

use softib_control::command::{GetStatus, ListFaults, PrepareHost};
use softib_control::faults::{Fault, LinkChange, Power, When};
use softib_daemon::PortChangeWork;

use crate::rig::{Rig, is_readable, link, ms, open};

#[test]
fn a_pulled_cable_costs_the_same_however_many_hosts_are_in_use() {
    for hosts in [8, 32] {
        let mut rig = Rig::on(&format!("fat-tree:hosts={hosts},radix=8"));
        let names = Vec::from_iter((1..=hosts).map(|number| format!("node{number}")));
        names.iter().for_each(|name| _ = rig.command(PrepareHost(name.clone())));
        let devices = Vec::from_iter(names.iter().map(|name| open(&mut rig, name)));
        assert_eq!(rig.take_work(), PortChangeWork::default());

        rig.apply(link("node2", LinkChange::Down));
        rig.advance(ms(1000));
        // The nodes are the adapter and the switch at the cable's ends.
        assert_eq!(rig.take_work(), PortChangeWork { changed_nodes: 2, woken_clients: 1, updated_trees: 1 });
        let woken = names.iter().zip(&devices).filter(|(_, device)| is_readable(device.doorbell.as_fd()));
        assert_eq!(Vec::from_iter(woken.map(|(name, _)| name)), ["node2"]);
    }
}

#[test]
fn status_agrees_with_the_list_of_faults() {
    let mut rig = Rig::new();
    for fault in [
        link("node2", LinkChange::Down),
        link("node2", LinkChange::Lose(0.5)),
        link("node2", LinkChange::Degrade { lanes: Some(1), speed: None }),
        link("node2", LinkChange::Flap { count: 9, period: ms(100) }),
        Fault::Host("node2".to_owned(), Power::Down),
        Fault::Switch("leaf1".to_owned(), Power::Down),
        Fault::Manager(Power::Down),
    ] {
        for (fault, has_faults) in [(fault, true), (Fault::Restore, false)] {
            let _waiting = rig.play(vec![(When::NEXT, fault)]);
            // Half way through its period, a flapping cable is plugged in.
            rig.advance(ms(60));
            assert_eq!(
                [rig.command(GetStatus).has_faults, !rig.command(ListFaults).is_empty()],
                [has_faults; 2]
            );
        }
    }
}
