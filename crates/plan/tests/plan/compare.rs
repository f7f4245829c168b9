//! A fabric beside a plan, and with parts taken out.

use crate::common::{AUTO, build, edited, lines, node, recabled, routed};
use softib_plan::{Comparison, Outage};
use softib_topo::{Names, Topology, Unstated};

fn against(plan: &Topology, fabric: &Topology) -> (Comparison, Vec<String>) {
    let (_, comparison, warnings) =
        Comparison::against(&routed(plan), fabric, [&Unstated::default(); 2], None, AUTO).unwrap();
    (comparison, warnings)
}

fn without(recipe: &str, parts: &[&str]) -> (Topology, Comparison) {
    let whole = build(recipe);
    let outage =
        Outage::new(&whole, &Vec::from_iter(parts.iter().map(|part| Names::of(&whole).find(part).unwrap())));
    let (_, comparison) = outage.compare(&routed(&whole), AUTO).unwrap();
    (outage.topology, comparison)
}

fn counts(comparison: &Comparison) -> [u64; 4] {
    [comparison.pairs, comparison.broken_routes, comparison.moved_routes, comparison.lost_pairs]
}

#[test]
fn the_same_fabric_has_no_difference() {
    for recipe in ["", "torus:dims=3x3", "slim-fly:q=3"] {
        let (comparison, _) = against(&build(recipe), &build(recipe));
        assert_eq!(
            (&counts(&comparison)[1..], comparison.ebb_change, comparison.differences),
            (&[0; 3][..], Some(0.0), Vec::new())
        );
    }
}

#[test]
fn each_difference_in_cabling_is_named() {
    let laid =
        [("node1:1", "leaf2:1", "edr"), ("node5:1", "leaf1:1", "edr"), ("node9:1", "leaf3:1", "1xedr")];
    let built = recabled("", &["node1:1", "node5:1", "node9:1", "leaf4:8"], &laid);
    let gone = node(&built, "node16");
    let built = edited(&built.without(|id| id == gone), &[("2c90000020", "2c90000770")]).topology;
    let (comparison, warnings) = against(&build(""), &built);
    assert_eq!(
        lines(&comparison.differences),
        [
            "warning missing_node: node16 hca0 is missing, with a cable to leaf4 port 4",
            "warning missing_cable: there is no cable from leaf4 port 8 to spine2 port 8",
            "warning moved_cable: node1 hca0 port 1 leads to leaf2 port 1, not to leaf1 port 1",
            "warning moved_cable: node5 hca0 port 1 leads to leaf1 port 1, not to leaf2 port 1",
            "warning changed_rate: the link from leaf3 port 1 to node9 hca0 port 1 runs at 1xEDR, not 4xEDR",
            "note replaced_node: node2 hca0 has the GUID 0x0002c90000770000, not 0x0002c90000020000",
        ]
    );
    assert_eq!((comparison.lost_pairs, warnings.len()), (30, 0));
    assert_eq!(
        lines(&against(&built, &build("")).0.differences)
            .iter()
            .filter(|line| line.contains("extra"))
            .collect::<Vec<_>>(),
        [
            "warning extra_cable: there is a further cable from leaf4 port 8 to spine2 port 8",
            "warning extra_node: node16 hca0 is new, with a cable to leaf4 port 4"
        ]
    );
}

#[test]
fn a_cluster_is_matched_to_its_plan_by_its_cables() {
    let recipe = "fat-tree:hosts=64,radix=8";
    let crossed = recabled(recipe, &["spine1:5", "spine1:6"], &[]);
    let renamed =
        [("2c90", "8f10"), ("\"leaf", "\"L"), ("\"spine", "\"S"), ("\"core", "\"C"), (" hca0", " mlx5_0")];
    for (hosts, guesses) in [("\"node", 0), ("\"gpu-", 1)] {
        let cluster = edited(&edited(&crossed, &renamed).topology, &[("\"node", hosts)]).topology;
        let (comparison, warnings) = against(&build(recipe), &cluster);
        let found = lines(&comparison.differences);
        assert!(
            found.len() == 2 && found.iter().all(|line| line.contains("there is no cable from S1 port")),
            "{found:?}"
        );
        assert_eq!((comparison.lost_pairs, warnings.len()), (0, guesses));
    }
}

#[test]
fn a_pulled_uplink_moves_only_its_own_routes() {
    let (topology, comparison) = without("", &["leaf1:5"]);
    // Each direction of it carried 12 of the 48 routes that leave or enter the leaf.
    assert_eq!((topology.link_count(), counts(&comparison)), (31, [240, 24, 24, 0]));
    assert!(comparison.ebb_change.unwrap() < -0.01);
}

#[test]
fn a_lost_switch_or_host_loses_its_pairs() {
    assert_eq!(counts(&without("", &["spine1"]).1), [240, 96, 96, 0]);
    assert_eq!(counts(&without("", &["LEAF2"]).1), [240, 108, 0, 108]);
    assert_eq!(counts(&without("", &["node3", "0x0002c90000040001"]).1), [240, 58, 0, 58]);
    assert_eq!(without("", &["spine1", "spine2"]).1.lost_pairs, 192);
    let (_, torus) = without("torus:dims=5x5", &["switch1:2"]);
    assert!(
        torus.lost_pairs == 0 && torus.broken_routes > 0 && torus.moved_routes < torus.pairs / 2,
        "{torus:?}"
    );
}
