//! Recipes, judged by the fabrics that they give.

use std::collections::HashSet;

use crate::common::is_connected;
use proptest::prelude::*;
use softib_topo::{DEFAULT_RECIPE, Hosts, Node, NodeKind, RecipeError, Topology, build, is_recipe};

fn level(node: &Node) -> usize {
    ["node", "leaf", "spine", "core"].iter().position(|role| node.description.starts_with(role)).unwrap()
}

/// Adapters, leaves, spines and cores.
fn levels(topology: &Topology) -> [usize; 4] {
    [0, 1, 2, 3].map(|wanted| topology.nodes().filter(|(_, node)| level(node) == wanted).count())
}

fn refusal(recipe: &str) -> String {
    build(recipe).unwrap_err().to_string()
}

#[test]
fn the_default_has_four_hosts_to_a_leaf() {
    let topology = build(DEFAULT_RECIPE).unwrap();
    assert_eq!((levels(&topology), topology.link_count()), ([16, 4, 2, 0], 32));
    for (index, host) in Hosts::of(&topology).iter().enumerate() {
        assert_eq!((&host.name, &*host.devices[0].name), (&format!("node{}", index + 1), "hca0"));
        let link = topology.node(host.devices[0].node).ports[1].link.unwrap();
        assert_eq!(topology.node(link.peer.node).description, format!("leaf{}", index / 4 + 1));
        assert_eq!((usize::from(link.peer.port), &*link.rate.to_string()), (index % 4 + 1, "4xEDR"));
    }
}

#[test]
fn known_trees_have_their_counts() {
    for (options, expected) in [
        ("hosts=648,radix=36,rate=edr", [648, 36, 18, 0]),
        ("hosts=324", [324, 18, 9, 0]),
        ("hosts=800,rate=hdr", [800, 40, 20, 0]),
        // The spines divide a leaf's uplinks, so 16 and not 12, as in the DGX H100 reference design.
        ("hosts=95,rails=8,rate=ndr", [760, 24, 16, 0]),
        ("hosts=128,radix=8", [128, 32, 32, 16]),
        ("hosts=11664", [11664, 648, 648, 324]),
        ("hosts=16,radix=8,levels=3", [16, 4, 4, 2]),
        ("hosts=1", [1, 1, 0, 0]),
        ("hosts=36", [36, 1, 0, 0]),
        ("hosts=36,levels=2", [36, 2, 1, 0]),
        ("hosts=37", [37, 3, 2, 0]),
        ("hosts=2,hosts-per-leaf=1", [2, 2, 1, 0]),
        ("rate=hdr", [16, 4, 1, 0]),
    ] {
        assert_eq!(levels(&build(&format!("fat-tree:{options}")).unwrap()), expected, "{options}");
    }
}

#[test]
fn spelling_does_not_matter() {
    let plain = build("fat-tree:hosts=8,hosts-per-leaf=2,rails=2,rate=xdr,width=2x").unwrap();
    for recipe in [
        " Fat-Tree : HOSTS = 8 , hosts per leaf=2, adapters=2, rate = 2x XDR, ",
        "fattree:width=2,rate=XDR,hosts_per_leaf=2,rails=2,hosts=8",
    ] {
        assert_eq!(build(recipe).unwrap(), plain, "{recipe}");
    }
}

#[test]
fn every_rate_and_width_builds_with_hardware_of_its_time() {
    for speed in ["SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR", "XDR"] {
        for width in ["1x", "2x", "4x", "8x", "12x"] {
            let topology = build(&format!("fat-tree:rate={speed},width={width}")).unwrap();
            let mut links = topology.nodes().flat_map(|(_, node)| node.links());
            assert!(links.all(|(_, link)| link.rate.to_string() == format!("{width}{speed}")));
        }
    }
    let topology = build("fat-tree:hosts=1,rate=ndr").unwrap();
    let parts: Vec<_> =
        topology.nodes().map(|(_, it)| (it.vendor_id, it.device_id, it.port_count())).collect();
    assert_eq!(parts, [(0x2c9, 0xd2f2, 64), (0x2c9, 0x1021, 1)]);
}

#[test]
fn guids_stay_as_a_fabric_grows() {
    let small = build("fat-tree:hosts=40").unwrap();
    let large = build("fat-tree:hosts=700,rails=2").unwrap();
    for (_, node) in small.nodes() {
        assert!(large.nodes().any(|(_, it)| (it.guid, &it.description) == (node.guid, &node.description)));
    }
}

#[test]
fn refusals_say_what_would_work() {
    for (recipe, expected) in [
        ("fat-tre:hosts=4", "no file or recipe is named `fat-tre`"),
        ("fat-tree:host=4", "no key `host`; its keys are hosts, radix"),
        ("fat-tree:hosts=1,024", "`024` in the recipe is not one key=value"),
        ("fat-tree:hosts=4 radix=8", "put commas between keys"),
        ("fat-tree:hosts=0", "from 1 to 49151"),
        ("fat-tree:hosts=99999999999999999999999", "from 1 to 49151, the LIDs"),
        ("fat-tree:rails=2,adapters=3", "gives `rails` twice"),
        ("fat-tree:rate=4xedr,width=2", "gives `width` twice"),
        ("fat-tree:rate=gdr", "one of SDR, DDR, QDR, FDR10"),
        ("fat-tree:width=3", "one of 1x, 2x"),
        ("fat-tree:ports=3", "from 1 to 2"),
        ("fat-tree:hosts=649,levels=2", "levels=3 or radix=37 or hosts=648"),
        ("fat-tree:hosts=129,radix=8", "radix=9 or hosts=128"),
        ("fat-tree:hosts=100,hosts-per-leaf=20", "radix=40 or hosts-per-leaf=18"),
        ("fat-tree:hosts=49000,rate=ndr", "LIDs, and a subnet has 49151; it would work with hosts="),
        ("fat-tree:hosts=20000,radix=254,hosts-per-leaf=1", "ports, and the limit is 2000000"),
    ] {
        assert!(refusal(recipe).contains(expected), "{recipe}: {}", refusal(recipe));
    }
}

#[test]
fn recipes_are_told_from_paths() {
    for text in ["fat-tree", "fatree:hosts=4", " Fat-Tree : rate=100Gb/s", "fat-tree,hosts=4", "torus:5x5"] {
        assert!(is_recipe(text), "{text}");
    }
    for text in
        ["", "-", "cluster.txt", "./fat-tree", "/tmp/a:b=c", "scans/today", "head:/tmp/scan", "a:b.txt"]
    {
        assert!(!is_recipe(text), "{text}");
    }
}

#[test]
fn every_size_up_to_the_largest_builds() {
    for radix in 2..=10 {
        let largest = radix * (radix / 2) * (radix / 2);
        for hosts in 1..=largest {
            let topology = build(&format!("fat-tree:hosts={hosts},radix={radix}")).unwrap();
            assert!(is_connected(&topology), "{hosts} hosts, radix {radix}");
            assert_eq!(levels(&topology)[3] > 0, hosts > radix * (radix / 2));
        }
        assert!(build(&format!("fat-tree:hosts={},radix={radix}", largest + 1)).is_err());
    }
}

proptest! {
    #![proptest_config(crate::common::seeded(400))]

    #[test]
    fn random_trees_keep_their_promises(
        hosts in 1..300usize,
        radix in 2..40usize,
        rails in 1..4usize,
        ports in 1..3usize,
        levels in proptest::option::of(1..4usize),
        per_leaf in proptest::option::of(1..12usize),
    ) {
        let mut keys = vec![("hosts", hosts), ("radix", radix), ("rails", rails), ("ports", ports)];
        keys.extend(levels.map(|n| ("levels", n)).into_iter().chain(per_leaf.map(|n| ("hosts-per-leaf", n))));
        let recipe = |without: &str| -> String {
            let keys = keys.iter().filter(|(key, _)| *key != without);
            keys.fold("fat-tree:".to_owned(), |text, (key, value)| format!("{text}{key}={value},"))
        };
        let topology = match build(&recipe("")) {
            Ok(topology) => topology,
            Err(RecipeError::Unbuildable { remedy, .. }) => {
                for (key, value) in remedy.split(' ').filter_map(|word| word.split_once('=')) {
                    let changed = format!("{}{key}={value}", recipe(key));
                    prop_assert!(build(&changed).is_ok(), "{}", changed);
                }
                return Ok(());
            }
            Err(other) => panic!("{other}"),
        };

        prop_assert!(is_connected(&topology));
        let named = Hosts::of(&topology);
        prop_assert_eq!(named.len(), hosts);
        prop_assert!(named.iter().all(|host| host.devices.len() == rails));
        let top = topology.nodes().map(|(_, node)| level(node)).max().unwrap();
        prop_assert_eq!(top, levels.unwrap_or(top));

        let mut guids = HashSet::from([0]);
        for (_, node) in topology.nodes() {
            let up = node.links().filter(|(_, link)| level(topology.node(link.peer.node)) > level(node)).count();
            let down = node.links().count() - up;
            prop_assert!(guids.insert(node.guid.0));
            if node.kind == NodeKind::Adapter {
                prop_assert_eq!(up, ports);
                prop_assert!(node.ports[1..].iter().all(|port| guids.insert(port.guid.0)));
            } else {
                prop_assert_eq!(usize::from(node.port_count()), radix);
                prop_assert!(down > 0 && (level(node) == top || up >= down));
                prop_assert!(level(node) > 1 || down <= per_leaf.unwrap_or(radix) * rails * ports);
            }
        }
    }

    #[test]
    fn no_text_panics(options in "([a-z -]{0,8}|hosts|radix|rate|width)[=,:x0-9é\\x1b]{0,12}") {
        if let Err(error) = build(&format!("fat-tree:{options}")) {
            prop_assert!(!error.to_string().contains(char::is_control));
        }
    }
}

#[test]
fn each_router_has_a_port_in_each_subnet_whatever_its_size() {
    for (hosts, routers) in (1..=29).flat_map(|hosts| (1..=3).map(move |routers| (hosts, routers))) {
        let topology = build(&format!("subnets:count=3,hosts={hosts},routers={routers},radix=8")).unwrap();
        let subnets = softib_topo::Subnets::of(&topology);
        assert_eq!((subnets.routed_count(), topology.routers().len()), (3, routers));
        assert!(topology.routers().all(|router| subnets.joined_by(&topology, router) == [1, 2, 3]));
        let number = |host: &softib_topo::Host| {
            subnets.number(softib_topo::End { node: host.devices[0].node, port: 1 })
        };
        let expected = (0..3 * hosts).map(|index| Some(index / hosts + 1));
        assert!(Hosts::of(&topology).iter().map(number).eq(expected));
    }
    assert!(refusal("subnets:hosts=32,radix=8").contains("needs 33 ports"));
    assert!(refusal("subnets:count=1").contains("from 2 to 254"));
    assert!(refusal("subnets:count=254,hosts=600").contains("LIDs"));
}
