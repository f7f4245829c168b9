//! The recipes other than the plain fat tree, beside what is published of them.

use std::collections::{BTreeMap, HashMap};

use crate::common::{is_connected, reading, write};
use proptest::prelude::*;
use proptest::sample::select;
use softib_topo::{Hosts, NodeId, RecipeError, Tiers, Topology, build};

fn named(topology: &Topology, role: &str) -> Vec<NodeId> {
    topology.switches().filter(|&id| topology.node(id).description.starts_with(role)).collect()
}

fn trunk_count(topology: &Topology) -> usize {
    topology.switches().map(|id| topology.trunks(id).count()).sum::<usize>() / 2
}

/// The most switches on a shortest path between two switches that have hosts.
fn most_hops(topology: &Topology) -> usize {
    let tiers = Tiers::of(topology);
    let from = |first: NodeId| {
        let (mut hops, mut found) = (HashMap::from([(first, 1)]), vec![first]);
        for next in 0..topology.switches().count() {
            let at = found[next];
            for (_, link) in topology.trunks(at) {
                let further = hops[&at] + 1;
                hops.entry(link.peer.node).or_insert_with(|| {
                    found.push(link.peer.node);
                    further
                });
            }
        }
        hops.into_iter().filter(|&(id, _)| tiers.hosts(id) > 0).map(|(_, hops)| hops).max().unwrap()
    };
    topology.switches().filter(|&id| tiers.hosts(id) > 0).map(from).max().unwrap()
}

/// The fewest cables between two sets of switches whose numbers differ by at most one.
fn bisection(topology: &Topology) -> usize {
    let count = topology.switches().count();
    let halves = (0..1u32 << count).filter(|set| set.count_ones() as usize == count / 2);
    let crossing = |set: u32| {
        let inside = topology.switches().filter(|id| set >> id.0 & 1 == 1);
        inside.flat_map(|id| topology.trunks(id)).filter(|(_, link)| set >> link.peer.node.0 & 1 == 0).count()
    };
    halves.map(crossing).min().unwrap()
}

#[test]
fn fastree_keeps_its_claims_at_every_size() {
    for (hosts, switches, cables, cut) in
        [(32, 2, 8, 8), (36, 3, 18, 12), (48, 4, 24, 16), (72, 6, 30, 18), (96, 8, 48, 24)]
    {
        let topology = build(&format!("fastree:hosts={hosts}")).unwrap();
        assert_eq!(
            (topology.switches().count(), trunk_count(&topology), bisection(&topology)),
            (switches, cables, cut)
        );
    }
    for hosts in 25..=96 {
        let topology = build(&format!("fastree:hosts={hosts}")).unwrap();
        let (tiers, tree) =
            (Tiers::of(&topology), build(&format!("fat-tree:hosts={hosts},rate=ddr")).unwrap());
        assert!(topology.switches().all(|id| tiers.hosts(id) > 0), "{hosts} hosts");
        assert!(topology.switches().count() < tree.switches().count(), "{hosts} hosts");
        assert!(most_hops(&topology) <= 3 && 4 * bisection(&topology) >= hosts, "{hosts} hosts");
    }
}

#[test]
fn thintree_keeps_its_claims_at_every_size() {
    for (wiring, domain_hosts) in [("a", 144), ("b", 48)] {
        let whole = build(&format!("thintree:hosts=1008,wiring={wiring}")).unwrap();
        assert_eq!(
            (named(&whole, "leaf").len(), named(&whole, "spine").len(), trunk_count(&whole)),
            (84, 42, 1008)
        );
        for hosts in (13..1008).step_by(23).chain([1008]) {
            let topology = build(&format!("thintree:hosts={hosts},wiring={wiring}")).unwrap();
            assert!(most_hops(&topology) <= 3, "{hosts} hosts");
            // Leaves with the same twelve uplinks make a non-blocking tree among themselves.
            let mut domains = BTreeMap::<Vec<_>, usize>::new();
            for leaf in named(&topology, "leaf") {
                *domains
                    .entry(topology.trunks(leaf).map(|(_, link)| link.peer.node).collect())
                    .or_default() += 1;
            }
            assert!(domains.keys().all(|uplinks| uplinks.len() == 12), "{hosts} hosts");
            assert!(domains.len() <= usize::div_ceil(hosts, domain_hosts), "{hosts} hosts");
        }
    }
}

#[test]
fn rail_optimised_trees_have_the_switches_of_the_dgx_designs() {
    for (hosts, expected) in [
        (31, [8, 4, 0]),
        (63, [16, 8, 0]),
        (95, [24, 16, 0]),
        (127, [32, 16, 0]),
        (64, [16, 8, 0]),
        (128, [32, 16, 0]),
        (256, [64, 32, 0]),
        (512, [128, 128, 64]),
        (1024, [256, 256, 128]),
        (2048, [512, 512, 256]),
    ] {
        let topology = build(&format!("rail-optimised:hosts={hosts}")).unwrap();
        assert_eq!(
            ["leaf", "spine", "core"].map(|role| named(&topology, role).len()),
            expected,
            "{hosts} hosts"
        );
        let mut rails = HashMap::new();
        for device in Hosts::of(&topology).iter().flat_map(|host| &host.devices) {
            let leaf = topology.trunks(device.node).next().unwrap().1.peer.node;
            assert_eq!(*rails.entry(leaf).or_insert_with(|| device.name.clone()), device.name);
        }
    }
}

#[test]
fn oversubscription_sets_a_leafs_ports() {
    for (ratio, down, up) in [("2", 24, 12), ("3:1", 27, 9), ("1.25", 20, 16), ("1", 18, 18)] {
        let topology = build(&format!("fat-tree:hosts=540,oversubscription={ratio}")).unwrap();
        assert_eq!(
            (Tiers::of(&topology).hosts(NodeId(0)), topology.trunks(NodeId(0)).count()),
            (down, up),
            "{ratio}"
        );
    }
}

#[test]
fn a_slim_fly_of_any_prime_power_has_diameter_two() {
    for (q, degree) in [(3, 5), (4, 6), (5, 7), (7, 11), (8, 12), (9, 13), (11, 17)] {
        let topology = build(&format!("slim-fly:q={q}")).unwrap();
        assert!(topology.switches().all(|id| topology.trunks(id).count() == degree), "q={q}");
        assert_eq!((topology.switches().count(), most_hops(&topology)), (2 * q * q, 3), "q={q}");
    }
    let deployed = build("slim-fly:hosts=200").unwrap();
    assert_eq!((deployed.switches().count(), trunk_count(&deployed)), (50, 175));
}

#[test]
fn other_shapes_have_their_sizes() {
    for (recipe, hosts, switches, trunks, hops) in [
        ("torus:dims=5x5x5,hosts-per-switch=2", 250, 125, 375, 7),
        ("torus:dims=2x3", 6, 6, 12, 3),
        ("mesh:dims=3x4,cables=2", 12, 12, 34, 6),
        ("hypercube:dims=4", 16, 16, 32, 5),
        ("hyperx:dims=3x4,hosts=30", 30, 12, 30, 3),
        // The largest of its radix has (k²/4)(k²/4 + 1) hosts.
        ("dragonfly+:hosts=272,radix=8", 272, 136, 272 + 136, 4),
    ] {
        let topology = build(recipe).unwrap();
        let found = (
            Hosts::of(&topology).len(),
            topology.switches().count(),
            trunk_count(&topology),
            most_hops(&topology),
        );
        assert_eq!(found, (hosts, switches, trunks, hops), "{recipe}");
    }
}

#[test]
fn refusals_say_what_would_work() {
    for (recipe, expected) in [
        ("fastree:hosts=97", "it would work with hosts=96"),
        ("thintree:hosts=1009,wiring=b", "it would work with hosts=1008"),
        ("thintree:wiring=b,rate=edr", "it would work with radix=24"),
        ("dragonfly+:hosts=273,radix=8", "it would work with hosts=272"),
        ("slim-fly:q=6", "a prime power"),
        ("torus:dims=4x4x4,hosts-per-switch=31", "it would work with radix=37"),
        ("torus:dims=4x0", "as in 5x5x4"),
        ("torus:dims=40000x40000x40000x40000x40000", "LIDs"),
        ("fat-tree:oversubscription=1:2", "a ratio from 1 to 64"),
        ("dragonfly", "The recipes are fat-tree, rail-optimised"),
    ] {
        let message = build(recipe).unwrap_err().to_string();
        assert!(message.contains(expected), "{recipe}: {message}");
    }
}

proptest! {
    #![proptest_config(crate::common::seeded(600))]

    #[test]
    fn every_recipe_has_its_hosts_and_survives_export(
        name in select(softib_topo::recipe_names()),
        hosts in prop_oneof![1..40usize, 1..400usize],
        radix in 2..50usize,
        rate in select(&["sdr", "2xhdr", "12xxdr"][..]),
    ) {
        let topology = match build(&format!("{name}:hosts={hosts},radix={radix},rate={rate}")) {
            Err(RecipeError::Unbuildable { .. } | RecipeError::BadValue { key: "radix", .. }) => return Ok(()),
            built => built.unwrap(),
        };
        let subnets = softib_topo::Subnets::of(&topology).routed_count().max(1);
        prop_assert_eq!(Hosts::of(&topology).len(), subnets * hosts);
        prop_assert!(is_connected(&topology));
        let reading = reading(&write(&topology));
        prop_assert_eq!((reading.topology, reading.warnings), (topology, Vec::new()));
    }
}
