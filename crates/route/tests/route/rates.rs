//! Cables that differ in rate.

use proptest::prelude::*;
use proptest::sample::Index;
use softib_route::{Engine, Router, Silent, TrunkChange, all_to_all, check, effective_bisection};
use softib_topo::{End, Topology};
use softib_wire::Rate;

use crate::graphs::{fat_tree, with_lids};

const AUTO: Router = Router { engine: Engine::Auto, vls: 1, progress: &Silent };

fn trunks(topology: &Topology) -> Vec<End> {
    let ends =
        topology.switches().flat_map(|node| topology.trunks(node).map(move |(port, _)| End { node, port }));
    ends.collect()
}

fn slowed(topology: &Topology, ends: &[End], rate: &str) -> Topology {
    let mut copy = topology.clone();
    ends.iter().for_each(|&end| copy.set_rate(end, Rate::from_name(rate).unwrap()));
    copy
}

proptest! {
    #![proptest_config(crate::graphs::seeded(60))]

    #[test]
    fn rebalancing_is_sound(topology in crate::graphs::connected(), which: Index) {
        let topology = with_lids(&topology, 1);
        let (old, ends) = (Engine::Auto.route(&topology).unwrap(), trunks(&topology));
        prop_assume!(!ends.is_empty());
        let topology = slowed(&topology, &[*which.get(&ends)], "1xSDR");
        prop_assert!(check(&topology, &AUTO.rebalance(&[], &topology, |switch| Some(old.of(switch))).unwrap()).is_sound());
    }
}

#[test]
fn one_rate_gives_the_same_routes_and_figure_whichever_it_is() {
    let tree = fat_tree(100);
    let slow = slowed(&tree, &Vec::from_iter(tree.cables().map(|(end, _)| end)), "1xSDR");
    let tables = Engine::Auto.route(&tree).unwrap();
    assert!(Engine::Auto.route(&slow).unwrap() == tables);
    assert_eq!(effective_bisection(&slow, &tables), effective_bisection(&tree, &tables));
}

#[test]
fn a_slow_cable_costs_no_more_than_its_loss() {
    let whole = fat_tree(128);
    let old = Engine::Auto.route(&whole).unwrap();
    for &end in trunks(&whole).iter().step_by(97) {
        let (slow, mut cut) = (slowed(&whole, &[end], "1xSDR"), whole.clone());
        cut.disconnect(end);
        let gbps = |topology, tables: &_| all_to_all(topology, tables).unwrap().gbps;
        let least = gbps(&cut, &Engine::Auto.route(&cut).unwrap());
        assert!(gbps(&slow, &old) < least / 10.0);
        assert!(gbps(&slow, &Engine::Auto.route(&slow).unwrap()) >= least);
        let repaired = AUTO.rebalance(&[], &slow, |switch| Some(old.of(switch))).unwrap();
        assert!(gbps(&slow, &repaired) >= 0.9 * least, "{end:?}");
    }
}

#[test]
fn a_grid_shares_routes_among_parallel_cables_by_rate() {
    let whole = with_lids(&softib_topo::build("torus:dims=3x3,cables=2,hosts=72").unwrap(), 0);
    let slow = slowed(&whole, &trunks(&whole)[..1], "1xSDR");
    let gbps =
        |routed: &Topology| all_to_all(&slow, &Engine::DimensionOrder.route(routed).unwrap()).unwrap().gbps;
    assert!(gbps(&slow) > 10.0 * gbps(&whole));
}

#[test]
fn only_a_change_among_rates_moves_working_routes() {
    let tree = fat_tree(16);
    let all = trunks(&tree);
    let (one, every) = (slowed(&tree, &all[..1], "QDR"), slowed(&tree, &all, "QDR"));
    let change = |old: &Topology, new| TrunkChange::of(new, |end| Some(old.port(end).link?.rate));
    assert_eq!(
        [change(&tree, &tree), change(&tree, &every), change(&tree, &one), change(&one, &tree)],
        [TrunkChange::None, TrunkChange::None, TrunkChange::Slower, TrunkChange::Faster]
    );
}

#[test]
fn a_cable_at_half_its_rate_keeps_some_of_its_routes() {
    let whole = with_lids(&softib_topo::build("fat-tree:hosts=32,radix=12,oversubscription=2").unwrap(), 0);
    let end = trunks(&whole)[0];
    let (slow, mut cut) = (slowed(&whole, &[end], "2xEDR"), whole.clone());
    cut.disconnect(end);
    let without = all_to_all(&cut, &Engine::Auto.route(&cut).unwrap()).unwrap().gbps;
    let old = Engine::Auto.route(&whole).unwrap();
    let repaired = AUTO.rebalance(&[], &slow, |switch| Some(old.of(switch))).unwrap();
    assert!(all_to_all(&slow, &repaired).unwrap().gbps > 1.05 * without);
}
