//! The check of tables.

use crate::graphs::{fat_tree, peer, ring, with_lids};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use softib_route::{Engine, Silent, Tables, check, survey};
use softib_topo::End;

proptest! {
    #![proptest_config(crate::graphs::seeded(200))]

    #[test]
    fn the_check_agrees_with_following_every_route(
        topology in crate::graphs::connected(),
        lmc in 0..4u8,
        faults in vec((any::<[Index; 2]>(), prop_oneof![9 => 0..8u8, 1 => any::<u8>()]), 0..6),
    ) {
        let topology = with_lids(&topology, lmc);
        let mut ports = Engine::Auto.route(&topology).unwrap().into_ports();
        for ([switch, lid], port) in faults {
            *lid.get_mut(&mut ports[switch.get(&Vec::from_iter(topology.switches())).index()]) = port;
        }
        let report = check(&topology, &Tables::from_fn(&topology, |switch| ports[switch.index()].clone()));
        let verdict = crate::checker::judge(&topology, |switch, lid| ports[switch.index()][usize::from(lid)]);
        prop_assert_eq!(report.first_lost.is_some(), verdict.lost > 0);
        if verdict.lost == 0 {
            prop_assert_eq!((report.lost_pairs, report.credit_loop.is_some()), (0, verdict.credit_loop));
        }
        let tables = Tables::from_fn(&topology, |switch| ports[switch.index()].clone());
        let (found, adapters) = (survey(&topology, &tables, &Silent), crate::checker::between_adapters(&topology, &tables));
        prop_assert_eq!((found.unreachable_pairs, found.lost_routes.is_empty()), (adapters.lost, adapters.lost == 0));
        prop_assert_eq!(found.credit_loop.is_some(), adapters.credit_loop);
        if adapters.lost == 0 {
            prop_assert_eq!((found.max_switch_hops(), found.busiest().map_or(0, |it| it.1)), (adapters.hops, adapters.load));
        }
        let outputs = report.credit_loop.unwrap_or_default();
        for (output, next) in outputs.iter().zip(outputs.iter().cycle().skip(1)) {
            prop_assert_eq!(peer(&topology, output.end).unwrap().node, next.end.node);
        }
    }

}

#[test]
fn a_credit_loop_is_printed_by_name() {
    let ring = ring(3);
    let onward = Tables::from_fn(&ring, |switch| (0..4).map(|lid| u8::from(lid != switch.0 + 1)).collect());
    assert_eq!(
        check(&ring, &onward).to_string(),
        "no lost pair and a credit loop: \"s0\\u{1b}\" (0x0000000000000100) port 1 -> \
         \"s1\\u{1b}\" (0x0000000000000200) port 1 -> \"s2\\u{1b}\" (0x0000000000000300) port 1"
    );
}

#[test]
fn lost_pairs_are_counted_by_end_port() {
    let ring = ring(4);
    let circling = check(&ring, &Tables::from_fn(&ring, |_| vec![1; 5]));
    assert_eq!((circling.lost_pairs, circling.first_lost.unwrap().circles), (12, true));

    let tree = fat_tree(32);
    let count = Vec::from_iter(tree.end_ports()).len() as u64;
    assert_eq!(check(&tree, &Tables::from_fn(&tree, |_| Vec::new())).lost_pairs, count * (count - 1));

    let host = *Vec::from_iter(tree.end_ports()).iter().find(|end| end.port == 1).unwrap();
    let (exit, lid) = (peer(&tree, host).unwrap(), tree.node(host.node).ports[1].lid.unwrap());
    let mut ports = Engine::Auto.route(&tree).unwrap().into_ports();
    ports[exit.node.index()][usize::from(lid.0)] += 1;
    let report = check(&tree, &Tables::from_fn(&tree, |switch| ports[switch.index()].clone()));
    let lost = report.first_lost.unwrap();
    assert_eq!((report.lost_pairs, lost.to.end, lost.lid), (count - 1, host, lid));
    assert_eq!((lost.fault.end, lost.circles), (End { port: exit.port + 1, ..exit }, false));
}
