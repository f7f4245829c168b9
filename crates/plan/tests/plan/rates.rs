//! What `check` makes of cables that differ in rate.

use softib_plan::{Outage, Report, Routed};
use softib_route::{Silent, Tables};
use softib_topo::{End, Topology};
use softib_wire::Rate;

use crate::common::{AUTO, build, end, faults, lines, report, routed};

/// The fabric with other rates for its hosts' cables and for those between switches.
fn at_rates(recipe: &str, hosts: &str, trunks: &str) -> Topology {
    let mut topology = build(recipe);
    for (end, link) in topology.clone().cables() {
        let is_trunk = topology.is_switch(end.node) && topology.is_switch(link.peer.node);
        topology.set_rate(end, Rate::from_name(if is_trunk { trunks } else { hosts }).unwrap());
    }
    topology
}

fn with_slow_uplink() -> (Topology, End) {
    let mut topology = build("");
    let uplink = end(&topology, "leaf1:5");
    topology.set_rate(uplink, Rate::from_name("1xSDR").unwrap());
    (topology, uplink)
}

#[test]
fn bandwidth_and_oversubscription_go_by_rates_and_not_by_cables() {
    let split_hosts = report(&at_rates("fat-tree:hosts=32,radix=12,oversubscription=2", "2xHDR", "HDR"));
    let old_spines = report(&at_rates("fat-tree:hosts=32,radix=8", "HDR", "EDR"));
    assert_eq!((split_hosts.oversubscription, old_spines.oversubscription), (Some(1.0), Some(2.0)));
    assert!(split_hosts.routes.ebb.unwrap() > old_spines.routes.ebb.unwrap() + 0.2);
    assert_eq!([faults(&split_hosts), faults(&old_spines)].concat(), [""; 0]);
}

#[test]
fn oversubscription_is_that_of_the_worst_leaf_or_pod() {
    let mut tree = build("fat-tree:hosts=128,radix=8");
    assert_eq!(report(&tree).oversubscription, Some(1.0));
    // A pod of 16 hosts loses one of its 16 cables to the cores.
    tree.disconnect(end(&tree, "spine1:8"));
    assert_eq!(report(&tree).oversubscription, Some(1.0667));
    tree.disconnect(end(&tree, "leaf9:8"));
    assert_eq!(report(&tree).oversubscription, Some(1.3333));
    for recipe in ["torus:dims=3x3x3", "fat-tree:hosts=2"] {
        assert_eq!(report(&build(recipe)).oversubscription, None, "{recipe}");
    }
}

#[test]
fn uplinks_that_are_all_far_slower_than_hosts_are_a_fault() {
    assert_eq!(
        lines(&report(&at_rates("", "HDR", "1xSDR")).findings),
        [
            "warning slow_uplinks: 16 of the 16 uplinks of the leaves run at 1xSDR, 100 times slower than the hosts' links \
          at 4xHDR; check the speeds and widths that are enabled on leaf1 port 5, which is one of them"
        ]
    );
}

#[test]
fn a_port_that_is_better_disabled_is_named() {
    let (slow, _) = with_slow_uplink();
    let advice =
        |report: Report| lines(&report.findings).into_iter().find(|it| it.contains("worth_disabling"));
    let own = advice(report(&slow)).unwrap();
    assert!(
        own.starts_with("note worth_disabling: disable leaf1 port 5: under a manager that ignores"),
        "{own}"
    );

    let given = |tables: &Tables| {
        let topology = routed(&slow).topology;
        let tables = Tables::from_fn(&topology, |switch| tables.of(switch).to_vec());
        advice(Report::new(&slow, &[], &Routed::with(topology, tables, &Silent), AUTO))
    };
    let blind = given(&routed(&build("")).tables).unwrap();
    assert!(blind.starts_with("warning worth_disabling: disable leaf1 port 5: with these tables"), "{blind}");
    assert_eq!(given(&routed(&slow).tables), None);
}

#[test]
fn routes_leave_a_cable_that_is_slowed() {
    let (whole, (slow, uplink)) = (routed(&build("")), with_slow_uplink());
    let (after, comparison) = Outage::new(&slow, &[]).compare(&whole, AUTO).unwrap();
    assert_eq!((comparison.broken_routes, comparison.differences.len()), (0, 1));
    assert!(comparison.moved_routes > 0 && comparison.ebb_change.unwrap() < 0.0);
    assert!(after.survey.loads.contains(&(uplink, 0)));
}
