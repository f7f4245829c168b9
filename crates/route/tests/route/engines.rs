use crate::checker::{Verdict, judge};
use crate::graphs::{EDR, add, cable, rebuilt, with_lids};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use softib_route::{Engine, RouteError, Router, Silent, Tables, check, effective_bisection, survey};
use softib_topo::{End, NodeId, NodeKind, Topology};
use softib_wire::Lid;

/// Routes a fabric, which must lose no pair and have no credit loop.
fn route(topology: &Topology, lmc: u8) -> Verdict {
    let topology = with_lids(topology, lmc);
    let tables = Engine::Auto.route(&topology).unwrap();
    let verdict = judge(&topology, |switch, lid| tables.of(switch)[usize::from(lid)]);
    assert_eq!((verdict.lost, verdict.credit_loop), (0, false));
    verdict
}

/// Two levels, with spare ports on every switch. Returns the spines too.
fn two_levels(leaves: usize, spines: usize, cables: usize) -> (Topology, Vec<NodeId>) {
    let mut topology = Topology::default();
    let spines: Vec<_> = (0..spines).map(|_| add(&mut topology, NodeKind::Switch, 40, "spine")).collect();
    for number in 0..leaves {
        let leaf = add(&mut topology, NodeKind::Switch, 40, "leaf");
        for (index, &spine) in spines.iter().cycle().take(spines.len() * cables).enumerate() {
            cable(&mut topology, leaf, spine, EDR);
            attach(&mut topology, leaf, &format!("node{number}-{index} hca0"));
        }
    }
    (topology, spines)
}

fn attach(topology: &mut Topology, switch: NodeId, description: &str) {
    let adapter = add(topology, NodeKind::Adapter, 1, description);
    cable(topology, switch, adapter, EDR);
}

proptest! {
    #![proptest_config(crate::graphs::seeded(300))]

    #[test]
    fn any_connected_graph_is_routed_without_loops(topology in crate::graphs::connected(), lmc in 0..3u8) {
        route(&topology, lmc);
    }

    #[test]
    fn with_failed_links_an_engine_declines_or_keeps_its_promises(
        mut topology in prop_oneof![crate::graphs::connected(), crate::graphs::grids(), crate::graphs::recipes()],
        failures in prop::collection::vec(any::<Index>(), 0..4),
        vls in select(&[1, 1, 2, 4][..]),
    ) {
        let trunks: Vec<_> = topology.switches().flat_map(|node| topology.trunks(node).map(move |(port, _)| End { node, port })).collect();
        failures.iter().filter(|_| !trunks.is_empty()).for_each(|failure| _ = topology.disconnect(*failure.get(&trunks)));
        topology.assign_lids();
        for engine in Engine::ALL {
            match (Router { engine, vls, progress: &Silent }).route(&topology) {
                Ok(tables) => {
                    let report = check(&topology, &tables);
                    prop_assert!(report.first_lost.is_none() && (engine == Engine::MinHop || report.is_sound()), "{}: {}", engine, report);
                    prop_assert!(tables.vls() <= vls && [Engine::Auto, tables.engine()].contains(&engine));
                }
                Err(error) => {
                    prop_assert!(matches!(engine, Engine::FatTree | Engine::DimensionOrder));
                    let names_switch = |id| error.to_string().contains(&topology.node(id).description);
                    prop_assert!(topology.switches().any(names_switch), "{}", error);
                }
            }
        }
    }

    #[test]
    fn dor_takes_any_whole_grid_and_minhop_has_no_detour(topology in crate::graphs::grids()) {
        let topology = with_lids(&topology, 0);
        let judged = |engine: Engine| {
            let tables = engine.route(&topology).unwrap();
            judge(&topology, |switch, lid| tables.of(switch)[usize::from(lid)])
        };
        let (dor, minhop) = (judged(Engine::DimensionOrder), judged(Engine::MinHop));
        prop_assert_eq!((dor.lost, dor.credit_loop, minhop.lost, minhop.detours), (0, false, 0, 0));
    }
}

fn routed(recipe: &str, engine: Engine, vls: u8) -> (Topology, Result<Tables, RouteError>) {
    let topology = with_lids(&softib_topo::build(recipe).unwrap(), 0);
    let tables = Router { engine, vls, progress: &Silent }.route(&topology);
    (topology, tables)
}

#[test]
fn auto_keeps_each_recipes_short_routes_on_one_vl() {
    for (recipe, hops) in [
        ("thintree:hosts=1008", 3),
        ("thintree:hosts=1008,wiring=b", 3),
        ("thintree:hosts=700", 3),
        ("thintree:hosts=300,wiring=b", 3),
        ("fastree:hosts=96", 3),
        ("fastree:hosts=84", 2),
        ("dragonfly+:hosts=400,radix=12", 4),
        ("hyperx:dims=4x5", 3),
        ("hypercube:dims=5", 6),
        ("rail-optimised:hosts=64", 3),
    ] {
        let (topology, tables) = routed(recipe, Engine::Auto, 1);
        let tables = tables.unwrap();
        assert!(check(&topology, &tables).is_sound(), "{recipe}");
        assert_eq!(survey(&topology, &tables, &Silent).max_switch_hops(), hops, "{recipe}");
    }
}

#[test]
fn more_vls_are_used_only_where_they_help() {
    let measure = |recipe, vls| {
        let (topology, tables) = routed(recipe, Engine::Auto, vls);
        let tables = tables.unwrap();
        let on_one_lane = Tables::from_fn(&topology, |switch| tables.of(switch).to_vec());
        assert_eq!(check(&topology, &on_one_lane).is_sound(), tables.vls() == 1, "{recipe}");
        (tables.vls(), effective_bisection(&topology, &tables).unwrap())
    };
    assert_eq!(measure("fat-tree:hosts=100", 8).0, 1);
    for recipe in ["slim-fly:q=5", "torus:dims=7x7"] {
        let (one, four) = (measure(recipe, 1), measure(recipe, 4));
        assert!(four.0 > 1 && four.1 > 1.03 * one.1, "{recipe}: {one:?}, {four:?}");
    }
}

#[test]
fn an_engine_that_declines_names_the_cause() {
    let refusal = |recipe, engine| routed(recipe, engine, 1).1.unwrap_err().to_string();
    assert!(refusal("torus:dims=3x3", Engine::FatTree).contains("from switch1 port 2 to switch4 port 2"));
    assert!(refusal("slim-fly", Engine::DimensionOrder).contains("the cable from switch"));

    let (mut torus, _) = routed("torus:dims=5x5", Engine::Auto, 1);
    torus.disconnect(End { node: NodeId(12), port: 2 });
    let refusal = Engine::DimensionOrder.route(&torus).unwrap_err().to_string();
    assert!(refusal.contains("switch8 is joined to 3 switches, where most are joined to 4"), "{refusal}");
}

#[test]
fn bandwidth_has_its_known_values() {
    let of = |recipe| {
        let (topology, tables) = routed(recipe, Engine::Auto, 1);
        effective_bisection(&topology, &tables.unwrap())
    };
    assert_eq!((of("fat-tree:hosts=1"), of("fat-tree:hosts=30")), (None, Some(1.0)));
    // Of the 12 ways to pair and direct four hosts on two switches, 4 put both flows on one channel.
    assert!((of("mesh:dims=2,hosts-per-switch=2").unwrap() - 10.0 / 12.0).abs() < 0.005);
}

#[test]
fn the_checker_sees_loops_and_losses() {
    let ring = crate::graphs::ring(4);
    let clockwise = judge(&ring, |switch, lid| u8::from(u32::from(lid) != switch.0 + 1));
    assert_eq!((clockwise.lost, clockwise.credit_loop), (0, true));
    assert_eq!(judge(&ring, |_, _| 0).lost, 12);
    route(&ring, 0);
}

#[test]
fn full_fat_trees_get_shortest_routes_and_even_loads() {
    for (hosts, radix) in [(16, 8), (32, 8), (128, 8), (648, 36), (432, 12)] {
        let verdict =
            route(&softib_topo::build(&format!("fat-tree:hosts={hosts},radix={radix}")).unwrap(), 0);
        // A leaf has one uplink for each host, so each carries one host's worth of routes.
        assert_eq!((verdict.detours, verdict.max_load), (0, hosts - radix / 2), "{hosts} hosts");
    }
}

#[test]
fn partly_filled_fat_trees_get_shortest_routes() {
    for hosts in (9..128).step_by(4) {
        let verdict = route(&softib_topo::build(&format!("fat-tree:hosts={hosts},radix=8")).unwrap(), 0);
        assert_eq!(verdict.detours, 0, "{hosts} hosts");
        assert!(verdict.max_load <= hosts * 3 / 2, "{hosts} hosts: {verdict:?}");
    }
}

#[test]
fn aggregation_nodes_and_loopback_cables_do_not_upset_a_tree() {
    for leaves in [2, 3, 6] {
        let (mut topology, spines) = two_levels(leaves, 4, 2);
        for switch in Vec::from_iter(topology.switches()) {
            attach(&mut topology, switch, "Mellanox Technologies Aggregation Node");
        }
        cable(&mut topology, spines[1], spines[1], EDR);
        let verdict = route(&topology, 0);
        assert_eq!((verdict.detours, verdict.max_load), (0, 8 * (leaves - 1)));
    }
}

#[test]
fn hosts_on_spines_do_not_upset_a_tree() {
    for leaves in [2, 3, 6] {
        let (mut topology, spines) = two_levels(leaves, 4, 2);
        attach(&mut topology, spines[0], "node-a hca0");
        attach(&mut topology, spines[2], "node-b hca0");
        let verdict = route(&topology, 0);
        assert_eq!(verdict.detours, 0);
        assert!(verdict.max_load <= 8 * leaves + 8, "{leaves} leaves: {verdict:?}");
    }
}

#[test]
fn no_spine_is_lost_when_every_leaf_lacks_a_cable() {
    let (mut damaged, spines) = two_levels(8, 8, 1);
    // Spine n has leaf n on its port n + 1.
    spines.into_iter().for_each(|node| _ = damaged.disconnect(End { node, port: node.0 as u8 + 1 }));
    let verdict = route(&damaged, 0);
    assert_eq!((verdict.detours, verdict.busy_switches), (0, 16));
    // Eight hosts share seven cables, so one cable takes two hosts' 56 routes. None may take three.
    assert!(verdict.max_load < 3 * 56, "{verdict:?}");
}

#[test]
fn the_lids_of_one_port_take_different_spines() {
    let topology = with_lids(&two_levels(2, 4, 1).0, 2);
    let tables = Engine::UpDown.route(&topology).unwrap();
    let (first_leaf, _) = topology.nodes().find(|(_, node)| node.description == "leaf").unwrap();
    let far_lid = topology.nodes().last().unwrap().1.ports[1].lid.unwrap();
    let mut ports = tables.of(first_leaf)[usize::from(far_lid.0)..][..4].to_vec();
    ports.sort();
    assert_eq!(ports, [1, 3, 5, 7]);
}

#[test]
fn more_lids_on_one_switch_than_a_batch() {
    assert_eq!(route(&two_levels(3, 2, 1).0, 7).max_load, 4 * 128);
}

#[test]
fn separate_subnets_are_routed_apart() {
    let mut topology = Topology::default();
    let switches = [0, 1].map(|_| add(&mut topology, NodeKind::Switch, 2, "switch"));
    let adapter = add(&mut topology, NodeKind::Adapter, 2, "node1 hca0");
    switches.iter().for_each(|&switch| cable(&mut topology, adapter, switch, EDR));
    let tables = Engine::Auto.route(&with_lids(&topology, 0)).unwrap();
    assert_eq!(switches.map(|switch| tables.of(switch)), [[255, 0, 255, 1, 255], [255, 255, 0, 255, 1]]);
    assert_eq!((tables.engine(), tables.top()), (Engine::FatTree, Lid(4)));
}

#[test]
fn unsound_lids_are_refused() {
    let all_get = |lid, lmc| {
        let address =
            |node: &mut softib_topo::Node| (node.ports[0].lid, node.ports[0].lmc) = (Some(Lid(lid)), lmc);
        Engine::Auto.route(&rebuilt(&two_levels(1, 1, 1).0, address)).unwrap_err()
    };
    assert!(matches!(all_get(4, 0), RouteError::SharedLid { lid: Lid(4), .. }));
    for (lid, lmc) in [(0, 0), (0xc000, 0), (5, 1), (256, 200)] {
        assert!(matches!(all_get(lid, lmc), RouteError::InvalidLid { .. }));
    }
}

#[test]
fn engines_have_names() {
    assert_eq!(Engine::ALL.map(|engine| engine.to_string().parse()), Engine::ALL.map(Ok));
    let error = "ftre".parse::<Engine>().unwrap_err();
    assert_eq!(
        error.to_string(),
        r#"there is no routing engine named "ftre"; the engines are auto, minhop, updn, ftree, dor, acyclic"#
    );
}

/// Large enough to be routed and checked in parts.
#[test]
fn a_large_full_tree_is_shared_evenly_and_checked_whole() {
    let mut tree = softib_topo::build("fat-tree:hosts=3456,radix=24").unwrap();
    tree.assign_lids();
    let tables = Engine::Auto.route(&tree).unwrap();
    assert!(softib_route::check(&tree, &tables).is_sound());
    assert_eq!(softib_route::all_to_all(&tree, &tables).unwrap().bottleneck, None);
    let short =
        softib_route::Tables::from_fn(&tree, |switch| tables.of(switch)[..tables.top().0.into()].to_vec());
    assert_eq!(softib_route::check(&tree, &short).first_lost.unwrap().lid, tables.top());
}
