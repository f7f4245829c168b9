//! Each kind of finding, with its fault planted in a sound fabric.

use crate::common::{AUTO, build, edited, end, faults, lines, node, recabled, report, routed};
use softib_plan::{Report, Routed};
use softib_route::{Engine, Router, Silent, Tables};
use softib_topo::{End, LinkFault, Node, NodeKind, Topology};
use softib_wire::{Guid, Lid, Rate};

const RAILS: &str = "rail-optimised:hosts=8,rails=4,radix=8";

fn found(topology: &Topology) -> Vec<String> {
    lines(&report(topology).findings)
}

/// The findings on the default fabric, once `change` has altered each entry of each switch's table.
fn with_tables(change: impl Fn(&str, usize, u8) -> u8) -> Vec<String> {
    let Routed { topology, tables, .. } = routed(&build(""));
    let table = |switch| {
        tables
            .of(switch)
            .iter()
            .enumerate()
            .map(|(lid, &port)| change(&topology.node(switch).description, lid, port))
            .collect()
    };
    let given = Routed::with(topology.clone(), Tables::from_fn(&topology, table), &Silent);
    lines(&Report::new(&topology, &[], &given, AUTO).findings)
}

#[test]
fn a_sound_fabric_gives_no_warning() {
    let names = softib_topo::recipe_names();
    let sized = names.iter().flat_map(|name| [60, 77, 96].map(|hosts| format!("{name}:hosts={hosts}")));
    let others = [
        "",
        RAILS,
        "fat-tree:hosts=1",
        "fat-tree:hosts=37",
        "fat-tree:hosts=100,host-rate=ndr,uplink-rate=edr",
        "fat-tree:hosts=33,radix=8",
        "fat-tree:hosts=101,radix=8",
        "fat-tree:hosts=130,radix=12,oversubscription=2",
        "fat-tree:hosts=20,rails=2,ports=2",
        "fastree:hosts=30",
        "thintree:hosts=301",
        "thintree:hosts=700",
        "thintree:hosts=250,wiring=b",
        "dragonfly+:hosts=150,radix=8",
        "torus:dims=3x4x2",
        "mesh:dims=4x5,hosts=30",
    ];
    for recipe in sized.chain(others.map(str::to_owned)) {
        assert_eq!(faults(&report(&build(&recipe))), [""; 0], "{recipe}");
    }
}

#[test]
fn slow_and_narrow_links() {
    assert_eq!(
        found(&recabled(
            "",
            &["node3:1", "leaf2:5"],
            &[("node3:1", "leaf1:3", "fdr"), ("leaf2:5", "spine1:3", "1xedr")]
        )),
        [
            "warning narrow_link: the link from leaf2 port 5 to spine1 port 3 runs at 1xEDR, where 3 of the 4 links like it on leaf2 run at 4xEDR",
            "warning slow_link: the link from leaf1 port 3 to node3 hca0 port 1 runs at 4xFDR, where 3 of the 4 links like it on leaf1 run at 4xEDR",
            "note worth_disabling: disable leaf2 port 5: under a manager that ignores rates, as OpenSM does, an all-to-all gets 31.2 Gb/s a port, and would get 62.5 without that slow cable",
        ]
    );
}

#[test]
fn a_leaf_of_older_hosts_is_only_noted() {
    let older = [
        ("node1:1", "leaf1:1", "fdr"),
        ("node2:1", "leaf1:2", "fdr"),
        ("node3:1", "leaf1:3", "fdr"),
        ("node4:1", "leaf1:4", "fdr"),
    ];
    let report = report(&recabled("", &older.map(|it| it.0), &older));
    assert_eq!((report.findings.len(), report.has_fault()), (4, false));
}

#[test]
fn a_leaf_whose_hosts_have_all_fallen_back_is_a_fault() {
    for rate in ["1xEDR", "4xSDR"] {
        let slow = [("node1:1", "leaf1:1", rate), ("node2:1", "leaf1:2", rate), ("node3:1", "leaf1:3", rate)];
        assert_eq!(faults(&report(&recabled("", &slow.map(|it| it.0), &slow))).len(), 3, "{rate}");
    }
}

#[test]
fn a_leaf_that_has_lost_most_of_its_hosts_is_found() {
    let whole = build("rail-optimised:hosts=16,rails=4,radix=16");
    for count in 1..=6 {
        let lost = Vec::from_iter((1..=count).map(|host| node(&whole, &format!("node{host}/hca2"))));
        let found = faults(&report(&whole.without(|id| lost.contains(&id))));
        assert_eq!(found.len(), if count < 4 { count } else { 1 }, "{found:?}");
        assert!(found.iter().all(|it| it.starts_with("warning rail_out_of_line: node")), "{found:?}");
    }
}

#[test]
fn two_cables_between_leaves_are_found_in_a_small_tree() {
    let pulled = ["node4:1", "node8:1", "node12:1", "node16:1"];
    let mut topology = recabled("", &pulled, &[("leaf1:4", "leaf2:4", "edr"), ("leaf3:4", "leaf4:4", "edr")]);
    topology = topology.without(|id| topology.node(id).links().next().is_none());
    let found = faults(&report(&topology));
    assert!(found.len() == 2 && found.iter().all(|it| it.contains("joins two leaves")), "{found:?}");
}

#[test]
fn ends_that_disagree_and_links_that_are_not_active() {
    let reading = edited(&build(""), &[("\"node3 hca0\" lid 0 4xEDR", "\"node3 hca0\" lid 0 4xHDR")]);
    let all = [reading.faults[0], LinkFault::NotActive(end(&reading.topology, "node9:1"))];
    assert_eq!(
        lines(&Report::new(&reading.topology, &all, &routed(&reading.topology), AUTO).findings),
        [
            "warning inactive_link: the link from leaf3 port 1 to node9 hca0 port 1 is up but not Active",
            "warning rate_mismatch: leaf1 port 3 reports 4xHDR, and node3 hca0 port 1 at the other end reports 4xEDR",
        ]
    );
}

#[test]
fn a_missing_uplink() {
    assert_eq!(
        found(&recabled("", &["leaf2:5"], &[])),
        [
            "warning uneven_uplinks: leaf2 has 3 uplinks, where 3 of the 4 switches of its tier have 4; beside leaf1, it has 1 to spine1 (not 2)"
        ]
    );
    let found_in = |recipe, pulled| found(&recabled(recipe, &[pulled], &[]));
    assert!(
        matches!(&found_in("fat-tree:hosts=128,radix=8", "spine5:8")[..], [only] if only.contains("uplinks: spine5 has 3 uplinks"))
    );
    assert!(
        matches!(&found_in("torus:dims=4x5", "switch1:2")[..], [first, _] if first.contains("switch1 has 3 cables to other switches"))
    );
}

#[test]
fn uplinks_that_have_been_swapped() {
    assert_eq!(
        found(&recabled(
            "",
            &["leaf1:5", "leaf2:7"],
            &[("leaf1:5", "spine2:3", "edr"), ("leaf2:7", "spine1:1", "edr")]
        )),
        [
            "warning miscabled: an uplink of leaf1 leads to the wrong switch: beside leaf3, it has 3 to spine2 (not 2) and 1 to spine1 (not 2); move the cable of port 5 to spine1",
            "warning miscabled: an uplink of leaf2 leads to the wrong switch: beside leaf3, it has 3 to spine1 (not 2) and 1 to spine2 (not 2); move the cable of port 7 to spine2",
        ]
    );
}

#[test]
fn cables_where_none_should_be() {
    let laid =
        [("leaf1:5", "leaf2:5", "edr"), ("spine1:40", "spine1:41", "edr"), ("node1:1", "spine2:40", "edr")];
    assert_eq!(
        found(&recabled("fat-tree:hosts=64,hosts-per-leaf=4,radix=48", &["node1:1"], &laid)),
        [
            "warning miscabled: the cable from leaf1 port 5 to leaf2 port 5 joins two leaves, where the others lead to spines",
            "warning miscabled: the cable from spine1 port 40 to spine1 port 41 loops back to the same node",
            "note host_on_spine: the cable from spine2 port 40 to node1 hca0 port 1 puts a host above the leaves",
        ]
    );
}

#[test]
fn rails_that_are_out_of_line() {
    let crossed = recabled(
        RAILS,
        &["node2/hca0:1", "node2/hca1:1"],
        &[("node2/hca0:1", "leaf2:2", "ndr"), ("node2/hca1:1", "leaf1:2", "ndr")],
    );
    assert_eq!(
        found(&crossed),
        [
            "warning rail_out_of_line: node2 hca0 is on leaf2 port 2, where 3 of the 4 hosts have hca1",
            "warning rail_out_of_line: node2 hca1 is on leaf1 port 2, where 3 of the 4 hosts have hca0",
        ]
    );
    let whole = build(RAILS);
    let lost = node(&whole, "node7/hca1");
    assert_eq!(
        found(&whole.without(|id| id == lost)),
        ["warning rail_out_of_line: node7 has 3 adapters, where 3 of the 4 hosts on leaf5 have 4"]
    );
    let renumbered = edited(
        &whole,
        &[
            ("node3 hca0", "node3 mlx5_0"),
            ("node3 hca1", "node3 mlx5_1"),
            ("node3 hca2", "node3 mlx5_4"),
            ("node3 hca3", "node3 mlx5_5"),
        ],
    );
    assert_eq!(found(&renumbered.topology), [""; 0]);
}

/// The fabric as a scan shows it while a leaf is dead: with neither the leaf nor the adapters on it.
fn without_leaf(recipe: &str, names: &str) -> Topology {
    let whole = build(recipe);
    let leaves = Vec::from_iter(names.split(' ').map(|name| node(&whole, name)));
    whole.without(|id| {
        leaves.contains(&id)
            || !whole.is_switch(id) && whole.trunks(id).any(|(_, link)| leaves.contains(&link.peer.node))
    })
}

#[test]
fn a_dead_leaf_is_found() {
    for (recipe, leaf, phrase) in [
        (
            RAILS,
            "leaf8",
            "the rack of node5 (4 hosts) has lost the leaf for hca3: it has only leaf5, leaf6 and leaf7",
        ),
        (
            "rail-optimised:hosts=12,rails=2,radix=8",
            "leaf1",
            "the rack of node1 (4 hosts) has lost the leaf for hca0",
        ),
        ("rail-optimised:hosts=4,rails=4,radix=8", "leaf3", "a leaf seems to be missing"),
        ("fat-tree:hosts=32,radix=8", "leaf3 leaf6", "a leaf seems to be missing"),
        ("", "leaf2", "between those in use, such as spine1 port 3"),
    ] {
        let found = faults(&report(&without_leaf(recipe, leaf)));
        assert!(
            matches!(&found[..], [only] if only.starts_with("warning missing_leaf") && only.contains(phrase)),
            "{found:?}"
        );
    }
    // Another kind of machine may have fewer rails.
    let fewer = without_leaf("rail-optimised:hosts=12,rails=2,radix=8", "leaf6");
    let renames =
        [("node9 ", "store9 "), ("node10", "store10"), ("node11", "store11"), ("node12", "store12")];
    assert_eq!(faults(&report(&edited(&fewer, &renames).topology)), [""; 0]);
}

#[test]
fn ports_with_no_lid() {
    let mut topology = build("");
    topology.assign_lids();
    ["node2:1", "node11:1"].into_iter().for_each(|port| topology.set_address(end(&topology, port), None, 0));
    assert_eq!(
        found(&topology),
        ["error no_lid: 2 ports of node2 and node11 have no LID, so they carry no traffic"]
    );
}

#[test]
fn tables_need_not_join_aggregation_nodes() {
    let with_nodes = |description: &str| {
        let mut topology = build("fat-tree:hosts=16,hosts-per-leaf=4,radix=9");
        let spines = ["spine1", "spine2"].map(|name| node(&topology, name));
        for (number, spine) in (1..).zip(spines) {
            let inside =
                topology.add(Node::new(NodeKind::Adapter, Guid(16 * number), 1, description.to_owned()));
            let ends = [(spine, 9), (inside, 1)].map(|(node, port)| End { node, port });
            topology.connect(ends[0], ends[1], Rate::from_name("edr").unwrap()).unwrap();
        }
        let Routed { topology, tables, .. } = routed(&topology);
        // As with OpenSM's updn, a spine has no route that goes down and then up.
        let table = |switch| {
            let mut table = tables.of(switch).to_vec();
            for &other in spines.iter().filter(|&&other| spines.contains(&switch) && other != switch) {
                let inside = topology.port(End { node: other, port: 9 }).link.unwrap().peer;
                table[usize::from(topology.port(inside).lids().start)] = 255;
            }
            table
        };
        Routed::with(topology.clone(), Tables::from_fn(&topology, table), &Silent).routes.unreachable_pairs
    };
    assert_eq!(["Mellanox Technologies Aggregation Node", "login"].map(with_nodes), [0, 2]);
}

#[test]
fn a_dump_of_a_torus_does_not_say_how_many_vls_are_used() {
    let Routed { topology, tables, .. } =
        Routed::by(Router { engine: Engine::MinHop, ..AUTO }, &build("torus:dims=5")).unwrap();
    let given = Routed::with(
        topology.clone(),
        Tables::from_fn(&topology, |switch| tables.of(switch).to_vec()),
        &Silent,
    );
    let found = lines(&Report::new(&topology, &[], &given, AUTO).findings);
    assert!(
        found[0]
            .starts_with("warning credit_loop: these tables can deadlock only if the routes share one VL"),
        "{found:?}"
    );
}

#[test]
fn duplicate_guids_and_lids() {
    let mut topology = build("");
    topology.set_address(end(&topology, "node2:1"), Some(Lid(8)), 2);
    topology.set_address(end(&topology, "node9:1"), Some(Lid(10)), 0);
    let topology = edited(
        &topology,
        &[("(2c90000040001)", "(2c90000030001)"), ("H-0002c90000060000", "H-0002c90000050000")],
    )
    .topology;
    assert_eq!(
        found(&topology),
        [
            "error duplicate_guid: node3 hca0 port 1 and node4 hca0 port 1 share the port GUID 0x0002c90000030001",
            "error duplicate_guid: node5 hca0 (cabled to leaf2 port 1) and node6 hca0 (cabled to leaf2 port 2) share the node GUID 0x0002c90000050000",
            "error duplicate_lid: node2 hca0 port 1 and node9 hca0 port 1 share LID 10",
        ]
    );
}

#[test]
fn single_points_of_failure() {
    assert_eq!(
        found(&recabled("", &["leaf2:5", "leaf2:6", "leaf2:7"], &[]))[1..],
        [
            "warning single_point_of_failure: losing spine2 would cut off 4 host ports on other switches",
            "warning single_point_of_failure: losing the cable from leaf2 port 8 to spine2 port 4 would cut off 4 host ports",
        ]
    );
    assert_eq!(
        found(&build("fat-tree")),
        [
            "note single_point_of_failure: losing spine1, the only spine, would cut off 12 host ports on other switches"
        ]
    );
}

#[test]
fn hosts_that_no_cables_reach() {
    assert_eq!(
        found(&recabled("", &["leaf2:5", "leaf2:6", "leaf2:7", "leaf2:8", "node16:1"], &[])),
        [
            "error unreachable: 118 of the 240 routes between adapters' ports do not arrive",
            "error unreachable: no cables join leaf2 to the rest of the fabric, which cuts off 4 adapter ports",
            "error unreachable: node16 hca0 has no cable to a switch",
        ]
    );
}

/// The six switches have the first LIDs, so node1's is 7.
#[test]
fn routes_that_do_not_arrive() {
    for (switch, port, pairs, fate) in [
        ("leaf3", 255, 4, "from leaf3 to node1 hca0 port 1 (LID 7) ends at leaf3, which has no entry for it"),
        ("leaf1", 2, 15, "(LID 7) leaves by leaf1 port 2, and is delivered to node2 hca0 port 1"),
        ("leaf3", 77, 4, "(LID 7) leaves by leaf3 port 77, which has no cable"),
        ("leaf1", 5, 15, "(LID 7) circles for ever through"),
    ] {
        let found = with_tables(|name, lid, old| if (name, lid) == (switch, 7) { port } else { old });
        assert!(
            found[0].starts_with(&format!("error unreachable: {pairs} of the 240 routes"))
                && found[1].contains(fate),
            "{found:?}"
        );
    }
}

#[test]
fn a_credit_loop_is_printed() {
    let ring = build("torus:dims=5");
    let router = Router { engine: Engine::MinHop, ..AUTO };
    assert_eq!(
        lines(&Report::new(&ring, &[], &Routed::by(router, &ring).unwrap(), router).findings),
        [
            "error credit_loop: each of these outputs can wait for the next, so the fabric can deadlock: switch1 port 2 -> switch2 port 3 -> switch3 port 3 -> switch4 port 3 -> switch5 port 3 -> switch1 port 2"
        ]
    );
}

#[test]
fn tables_that_share_the_load_badly() {
    let found = with_tables(
        |name, _, port| if name.starts_with("leaf") && (5..=8).contains(&port) { 5 } else { port },
    );
    assert!(
        matches!(&found[..], [only] if only.starts_with("warning uneven_load") && only.contains("leaf1 port 5 carries 48 routes")),
        "{found:?}"
    );
    assert_eq!(with_tables(|_, _, port| port), [""; 0]);
}
