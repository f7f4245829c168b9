//! Routing again, from the tables that are there.

use std::collections::HashSet;

use crate::graphs::{fat_tree, peer, with_lids};
use proptest::collection::vec;
use proptest::prelude::*;
use softib_route::{Engine, check};
use softib_topo::End;

proptest! {
    #![proptest_config(crate::graphs::seeded(200))]

    #[test]
    fn rerouting_is_sound_whatever_was_there(topology in crate::graphs::connected(), old in vec(0..6u8, 0..200)) {
        let topology = with_lids(&topology, 1);
        let tables = Engine::Auto.reroute(&topology, |switch| old.get(switch.index()..)).unwrap();
        prop_assert!(check(&topology, &tables).is_sound());
        let again = Engine::Auto.reroute(&topology, |switch| Some(tables.of(switch))).unwrap();
        prop_assert_eq!(again.into_ports(), tables.into_ports());
    }
}

#[test]
fn a_pulled_cable_moves_few_hosts_routes() {
    let whole = fat_tree(128);
    let old = Engine::Auto.route(&whole).unwrap();
    let trunks = whole.switches().map(|node| End { node, port: 8 });
    for pulled in trunks.step_by(7) {
        let mut damaged = whole.clone();
        damaged.disconnect(pulled);
        let new = Engine::Auto.reroute(&damaged, |switch| Some(old.of(switch))).unwrap();
        assert!(check(&damaged, &new).is_sound());
        let hosts = whole.end_ports().filter(|end| end.port == 1);
        let (leaves, lids): (HashSet<_>, Vec<_>) = hosts
            .map(|end| (peer(&whole, end).unwrap().node, whole.node(end.node).ports[1].lid.unwrap().0))
            .unzip();
        let entries = leaves.iter().flat_map(|&leaf| lids.iter().map(move |&lid| (leaf, usize::from(lid))));
        let moved = entries.filter(|&(leaf, lid)| old.of(leaf)[lid] != new.of(leaf)[lid]).count();
        // A leaf's uplink carries its routes to 31 hosts, and 31 leaves' routes to one of its own.
        assert!(moved <= 62, "{moved} entries moved for {pulled:?}");
    }
}
