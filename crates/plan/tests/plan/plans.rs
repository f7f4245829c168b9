//! A plan beside the cluster that was built from it, which has its own names, GUIDs and order of ports.

use fastrand::Rng;
use softib_plan::export::Format;
use softib_plan::{Comparison, Severity};
use softib_topo::{End, Hosts, Node, NodeId, Reading, Tiers, Topology, read};
use softib_wire::{Guid, Rate};

use crate::common::{AUTO, build, edited, end, lines, recabled, routed};

const DGX_DEVICES: [u8; 8] = [0, 3, 4, 5, 6, 9, 10, 11];

fn exported(topology: &Topology) -> String {
    let mut text = Vec::new();
    Format::Cables.write(topology, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn plan(text: &str) -> Reading {
    read(text.as_bytes()).unwrap()
}

/// The cluster goes through a scan, as a real one does.
fn compare(plan: &Reading, cluster: &Topology) -> (Comparison, Vec<String>) {
    let scan = edited(cluster, &[]);
    let unstated = [&plan.unstated, &scan.unstated];
    let (_, comparison, warnings) =
        Comparison::against(&routed(&plan.topology), &scan.topology, unstated, None, AUTO).unwrap();
    (comparison, warnings)
}

fn faults(comparison: &Comparison) -> Vec<String> {
    let faults = comparison.differences.iter().filter(|it| it.severity != Severity::Note);
    faults.map(|it| format!("{}: {}", it.kind, it.message)).collect()
}

/// A CSV as a spreadsheet saves it, once someone has sorted it and added a title and a column.
fn saved(csv: &str, rng: &mut Rng) -> String {
    let (separator, quote) = ([",", ";", "\t"][rng.usize(..3)], ["", "\""][rng.usize(..2)]);
    let mut rows: Vec<_> = csv.lines().map(|line| format!(",{line},note")).collect();
    rng.shuffle(&mut rows[1..]);
    rows[0] = rows[0].to_uppercase().replace('_', " ");
    let rows = ["Hall 2 cabling,,,,,,,,", ",,,,,,,,"].into_iter().chain(rows.iter().map(|row| &row[..]));
    let cells = |row: &str| {
        Vec::from_iter(row.split(',').map(|cell| format!("{quote}{cell}{quote}"))).join(separator)
    };
    rows.fold("\u{feff}".to_owned(), |text, row| text + &cells(row) + "\r\n")
}

/// The same cabling with other GUIDs and names. Nodes keep their ids, and each switch gains a free port.
fn built(
    plan: &Topology,
    rng: &mut Rng,
    host_name: impl Fn(usize) -> String,
    shuffles: impl Fn(NodeId) -> bool,
) -> Topology {
    let mut numbers: Vec<_> = (1..=plan.nodes().len() as u64).collect();
    rng.shuffle(&mut numbers);
    let (mut cluster, mut ports) = (Topology::default(), Vec::new());
    for ((id, node), number) in plan.nodes().zip(numbers) {
        let count = node.port_count() + u8::from(plan.is_switch(id));
        cluster.add(Node::new(
            node.kind,
            Guid(0xb8ce << 48 | number << 8),
            count,
            format!("MF0;ib-{number}:MQM9700/U1"),
        ));
        let mut order: Vec<_> = (0..=node.port_count()).collect();
        if plan.is_switch(id) && shuffles(id) {
            rng.shuffle(&mut order[1..]);
        }
        ports.push(order);
    }
    for (index, host) in Hosts::of(plan).iter().enumerate() {
        for (device, number) in host.devices.iter().zip(DGX_DEVICES) {
            cluster.set_description(device.node, format!("{} mlx5_{number}", host_name(index + 1)));
        }
    }
    let moved = |end: End| End { port: ports[end.node.index()][usize::from(end.port)], ..end };
    plan.cables().for_each(|(end, link)| cluster.connect(moved(end), moved(link.peer), link.rate).unwrap());
    cluster
}

/// Plants one fault of each kind, each on leaves of its own. Returns how each finding must begin.
fn plant(cluster: &mut Topology, plan: &Topology, rng: &mut Rng) -> Vec<String> {
    let (whole, tiers) = (cluster.clone(), Tiers::of(plan));
    let name = |id: NodeId| &whole.node(id).description;
    let mut leaves: Vec<_> = whole.switches().filter(|&id| tiers.level(id) == 0).collect();
    rng.shuffle(&mut leaves);
    let mut cable = |is_trunk: bool| {
        let node = leaves.pop().unwrap();
        let links = whole.node(node).links().filter(|(_, link)| whole.is_switch(link.peer.node) == is_trunk);
        let (port, link) = rng.choice(Vec::from_iter(links)).unwrap();
        cluster.disconnect(link.peer);
        (End { node, port }, link.peer, link.rate)
    };
    let [a, b, gone, slow, pulled, moved] = [false, false, false, false, true, true].map(&mut cable);

    cluster.connect(a.0, b.1, a.2).unwrap();
    cluster.connect(b.0, a.1, a.2).unwrap();
    cluster.connect(slow.0, slow.1, Rate::from_name("1xSDR").unwrap()).unwrap();
    let node = whole.trunks(moved.0.node).map(|it| it.1.peer.node).find(|&it| it != moved.1.node).unwrap();
    cluster.connect(moved.0, End { node, port: whole.node(node).port_count() }, moved.2).unwrap();
    *cluster = cluster.without(|id| id == gone.1.node);

    let port = |end: End| format!("{} port {}", name(end.node), end.port);
    vec![
        format!("moved_cable: {} leads to {}, not to {}", port(a.1), port(b.0), name(a.0.node)),
        format!("moved_cable: {} leads to {}, not to {}", port(b.1), port(a.0), name(b.0.node)),
        format!(
            "missing_node: {} is missing, with a cable to {}",
            plan.node(gone.1.node).description,
            name(gone.0.node)
        ),
        format!("changed_rate: the link from {} to {} runs at 1xSDR", port(slow.0), port(slow.1)),
        format!("missing_cable: there is no cable from {}", name(pulled.0.node)),
        format!("moved_cable: {} port ", name(moved.0.node)),
    ]
}

#[track_caller]
fn assert_exactly(found: Vec<String>, planted: &[String], case: &str) {
    let is_found = |start: &String| found.iter().any(|line| line.starts_with(start));
    assert!(found.len() == planted.len() && planted.iter().all(is_found), "{case}: {found:#?}\n{planted:#?}");
}

fn assert_planted_faults_show(recipe: &str, namings: u64) {
    let design = build(recipe);
    let (csv, tiers) = (exported(&design), Tiers::of(&design));
    for seed in 0..3 * namings {
        let rng = &mut Rng::with_seed(seed);
        let plan = plan(&saved(&csv, rng));
        let host_name = |number: usize| match seed / 3 {
            0 => format!("node{number}"),
            1 => format!("NODE{number:03}.hall2.example"),
            2 => format!("dgx-{}", 100 + number),
            _ => format!("rack{}-u{}", number.div_ceil(8), (number + 7) % 8),
        };
        // No switch has another order, or those above the leaves, or all.
        let mut cluster = built(&design, rng, host_name, |id| seed % 3 + u64::from(tiers.level(id) > 0) >= 2);
        let planted = plant(&mut cluster, &design, rng);
        let (comparison, _) = compare(&plan, &cluster);
        assert_exactly(faults(&comparison), &planted, &format!("{recipe}, seed {seed}"));
        assert_eq!(comparison.differences.len(), planted.len() + usize::from(seed % 3 > 0));
    }
}

#[test]
fn a_saved_plan_of_64_hosts_on_8_rails_shows_exactly_the_planted_faults() {
    assert_planted_faults_show("rail-optimised:hosts=64,rails=8", 4);
}

#[test]
fn so_does_a_plan_of_three_tiers() {
    // Here a whole host goes missing, which names by rack and shuffled ports cannot always tell from its neighbour.
    assert_planted_faults_show("fat-tree:hosts=128,radix=8", 3);
}

#[test]
fn an_export_reads_back_as_the_same_fabric() {
    let recipes =
        ["", "fat-tree:hosts=1", "fat-tree:hosts=8,ports=2", "torus:dims=3x3", "slim-fly:q=3", "subnets"];
    for recipe in recipes {
        let design = edited(&build(recipe), &[("node1 ", "=1, \"x\" ")]).topology;
        let Reading { topology, warnings, .. } = plan(&exported(&design));
        let counts = |it: &Topology| (it.switches().count(), it.routers().len(), it.adapter_count());
        assert_eq!((counts(&topology), warnings), (counts(&design), Vec::new()), "{recipe}");
        assert_eq!(exported(&topology), exported(&design));
    }
}

#[test]
fn another_order_of_ports_is_one_note_and_breaks_no_route() {
    for recipe in
        ["rail-optimised:hosts=4,rails=4,hosts-per-leaf=2,radix=8", "torus:dims=4x4", "dragonfly+:hosts=72"]
    {
        let design = build(recipe);
        let cluster = built(&design, &mut Rng::with_seed(1), |number| format!("node{number}"), |_| true);
        let (comparison, _) = compare(&plan(&exported(&design)), &cluster);
        let found = lines(&comparison.differences);
        assert!(found.len() == 1 && found[0].starts_with("note port_order: "), "{recipe}: {found:#?}");
        assert_eq!([comparison.broken_routes, comparison.moved_routes], [0, 0]);
    }
}

#[test]
fn a_leafs_crossed_uplinks_show_though_the_spines_have_their_own_order() {
    let recipe = "fat-tree:hosts=32,radix=8";
    let design = build(recipe);
    let peer = |name| design.port(end(&design, name)).link.unwrap().peer;
    let mut crossed = recabled(recipe, &["leaf2:5", "leaf2:8"], &[]);
    for (near, far) in [("leaf2:5", "leaf2:8"), ("leaf2:8", "leaf2:5")] {
        crossed.connect(end(&design, near), peer(far), Rate::from_name("edr").unwrap()).unwrap();
    }
    let is_spine = |id| design.node(id).description.starts_with("spine");
    let cluster = built(&crossed, &mut Rng::with_seed(1), |number| format!("node{number}"), is_spine);
    let leaf = &cluster.node(end(&design, "leaf2:5").node).description;
    let planted = [5, 8].map(|port| format!("moved_cable: {leaf} port {port} leads to"));
    assert_exactly(faults(&compare(&plan(&exported(&design)), &cluster).0), &planted, recipe);
}

#[test]
fn a_missing_host_shifts_no_other() {
    let design = build("rail-optimised:hosts=64,rails=2");
    let plan = plan(&exported(&design));
    let numbered: fn(usize) -> String = |number| format!("gpu{:02}", number - 1);
    let racked: fn(usize) -> String = |number| format!("rack{}-u{}", number.div_ceil(8), (number + 7) % 8);
    for (host_name, shuffles) in [(numbered, true), (racked, false)] {
        for gone in [1, 17, 33, 64] {
            let cluster = built(&design, &mut Rng::with_seed(1), host_name, |_| shuffles);
            let cluster =
                cluster.without(|id| design.node(id).description.starts_with(&format!("node{gone} ")));
            let planted = [0, 1].map(|device| format!("missing_node: node{gone} hca{device} is missing"));
            assert_exactly(faults(&compare(&plan, &cluster).0), &planted, &host_name(gone));
        }
    }
}

#[test]
fn names_in_another_order_do_not_mislead() {
    let design = build("rail-optimised:hosts=16,rails=4,hosts-per-leaf=4,radix=8");
    let plan = plan(&exported(&design));
    let scattered =
        built(&design, &mut Rng::with_seed(1), |number| format!("sn{}", number * 7 % 17), |_| false);
    let (comparison, warnings) = compare(&plan, &scattered);
    assert_eq!(faults(&comparison), [""; 0]);
    assert!(warnings[0].ends_with("hosts are paired by where they are cabled"), "{warnings:?}");

    let renamed = |name: &dyn Fn(usize) -> usize| {
        let mut cluster = built(&design, &mut Rng::with_seed(1), |number| format!("node{number}"), |_| false);
        for leaf in 0..16 {
            let id = end(&design, &format!("leaf{}:1", leaf + 1)).node;
            cluster.set_description(id, format!("MF0;Leaf{:02}:MQM9700/U1", name(leaf) + 1));
        }
        compare(&plan, &cluster)
    };
    let (comparison, warnings) = renamed(&|leaf| leaf % 4 * 4 + leaf / 4);
    assert_eq!(lines(&comparison.differences), [""; 0]);
    assert_eq!(warnings, ["12 switches have each other's names, so switches are paired by their cables"]);
    // Two leaves that have changed places are a fault.
    let (comparison, warnings) = renamed(&|leaf| if leaf < 2 { 1 - leaf } else { leaf });
    assert_eq!((faults(&comparison).len(), warnings.len()), (16, 0));
}

const CLUSTER: &str = r#"
Switch 9 "MF0;top:MQM8700/U1"
[1] "ash mlx5_0"[1] # 2xNDR
[2] "MT4129 ConnectX7 Mellanox Technologies"[1] # 4xEDR
[7] "MF0;core:MCS8500/L02/U2"[3] # 4xHDR
[9] "Mellanox Technologies Aggregation Node"[1] # 4xHDR
Switch 30 "MF0;core:MCS8500/L02/U2"
[21] "MF0;core:MCS8500/S01/U1"[1] # 4xHDR
Switch 30 "MF0;core:MCS8500/S01/U1"
Switch 9 "side"
[1] "oak mlx5_0"[1] # 4xHDR
[7] "MF0;core:MCS8500/L02/U2"[4] # 4xHDR
Hca 1 "ash mlx5_0"
Hca 1 "oak mlx5_0"
Hca 1 "MT4129 ConnectX7 Mellanox Technologies"
Hca 1 "Mellanox Technologies Aggregation Node"
"#;

#[test]
fn a_plan_is_held_only_to_what_it_says() {
    const HEADING: &str = "#StartDevice,StartPort,EndDevice,EndPort,Speed\n";
    const HOSTS: &str = "ash,ash ib0,TOP,Port 1,200000\nelm,elm ib0,TOP,Port 2,\noak,oak ib0,SIDE,Port 1,\n";
    const TRUNKS: &str = "TOP,Port 7,CORE,Blade 2_Port 2/3,\nSIDE,Port 7,CORE,Blade 2_Port 2/4,\n";
    const BY_PORT: &str = "1 adapter with no host's name could be paired only by the switch's port";
    let cluster = plan(CLUSTER).topology;
    let check = |rows: &str| {
        let (comparison, warnings) = compare(&plan(&format!("{HEADING}{rows}")), &cluster);
        [lines(&comparison.differences), warnings].concat()
    };
    assert_eq!(check(&format!("{HOSTS}{HEADING}{TRUNKS}")), [BY_PORT]);
    assert_eq!(check(HOSTS), [BY_PORT, "the plan has no cables between switches, so those are not compared"]);
    assert_eq!(check(TRUNKS), ["the plan has no cables to hosts, so those are not compared"]);
    assert_eq!(
        check(&HOSTS.replace("200000", "400000"))[0],
        "warning changed_rate: the link from MF0;top:MQM8700/U1 port 1 to ash mlx5_0 port 1 runs at 2xNDR, not 4xNDR"
    );
}

#[test]
fn aggregation_nodes_have_no_cable() {
    let cluster = plan(CLUSTER).topology;
    let csv = exported(&cluster);
    assert_eq!((csv.lines().count(), csv.contains("Aggregation")), (cluster.link_count(), false));
    let without = cluster.without(|id| cluster.node(id).description.contains("Aggregation"));
    for (before, after) in
        [(plan(&csv), &cluster), (edited(&without, &[]), &cluster), (edited(&cluster, &[]), &without)]
    {
        assert_eq!(lines(&compare(&before, after).0.differences), [""; 0]);
    }
}

#[test]
fn an_exported_plan_has_only_the_rates_that_it_was_given() {
    let reading = plan(
        "from,from_port,to,to_port,rate\na mlx5_0,1,sw,1,4xHDR\nb mlx5_0,1,sw,2,\nc mlx5_0,1,sw,9,200G\nsw,Port N/A,,,\n",
    );
    let mut csv = Vec::new();
    softib_plan::export::write_cables(&reading.topology, &reading.unstated, &mut csv).unwrap();
    let csv = String::from_utf8(csv).unwrap();
    assert_eq!(
        Vec::from_iter(csv.lines().filter_map(|row| row.rsplit(',').next())),
        ["rate", "4xHDR", "", "200G"]
    );
}
