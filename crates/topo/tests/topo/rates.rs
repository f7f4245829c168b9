//! Recipes with several rates, split ports, planes and managers.

use proptest::prelude::*;
use proptest::sample::select;
use softib_topo::{End, Hosts, Subnets, Topology, build};

use crate::common::is_connected;

/// How many ports a switch has, and its links as runs such as `1-40 2xHDR`.
fn ports(topology: &Topology, name: &str) -> (u8, Vec<String>) {
    let node = topology.nodes().find(|(_, node)| node.description == name).unwrap().1;
    let links: Vec<_> = node.links().collect();
    let runs = links.chunk_by(|a, b| a.1.rate == b.1.rate);
    (
        node.port_count(),
        runs.map(|run| format!("{} from {}: {}", run.len(), run[0].0, run[0].1.rate)).collect(),
    )
}

#[test]
fn a_leafs_uplinks_match_its_hosts_bandwidth() {
    for (keys, count, expected) in [
        ("rate=hdr,host-rate=hdr100", 80, ["40 from 1: 2xHDR", "20 from 41: 4xHDR"]),
        ("rate=hdr,host-rate=hdr100,split=no", 40, ["26 from 1: 2xHDR", "14 from 27: 4xHDR"]),
        ("rate=ndr,host-rate=ndr200,oversubscription=3", 128, ["96 from 1: 2xNDR", "16 from 97: 4xNDR"]),
        ("rate=hdr,uplink-rate=edr", 40, ["13 from 1: 4xHDR", "26 from 15: 4xEDR"]),
        ("host-rate=edr,uplink-rate=hdr", 40, ["26 from 1: 4xEDR", "14 from 27: 4xHDR"]),
    ] {
        let topology = build(&format!("fat-tree:hosts=400,{keys}")).unwrap();
        let (has, runs) = ports(&topology, "leaf1");
        assert_eq!((has, runs), (count, expected.map(str::to_owned).to_vec()), "{keys}");
    }
    let split = build("fat-tree:hosts=3200,rate=hdr100,split=yes").unwrap();
    assert_eq!(
        (split.switches().count(), ports(&split, "spine1")),
        (120, (80, vec!["80 from 1: 2xHDR".into()]))
    );
    let torus = build("torus:dims=3x3,host-rate=fdr").unwrap();
    assert_eq!(ports(&torus, "switch1").1, ["1 from 1: 4xFDR", "4 from 2: 4xEDR"]);
}

#[test]
fn planes_are_separate_copies_that_fold_into_the_whole() {
    let [whole, planar] =
        ["", ",planes=4"].map(|it| build(&format!("rail-optimised:hosts=9,rate=xdr{it}")).unwrap());
    assert_eq!(planar.switches().count(), 4 * whole.switches().count());
    assert!(planar.cables().all(|(_, link)| link.rate.to_string() == "1xXDR"));
    let (subnets, hosts) = (Subnets::of(&planar), Hosts::of(&planar));
    for device in hosts.iter().flat_map(|host| &host.devices) {
        assert_eq!(
            [1, 2, 3, 4].map(|port| subnets.number(End { node: device.node, port })),
            [1, 2, 3, 4].map(Some)
        );
    }
    let (planes, folded) = planar.folded_planes().unwrap();
    assert_eq!((planes, Vec::from_iter(folded.cables())), (4, whole.cables().collect()));
    assert_eq!(whole.folded_planes(), None);
}

#[test]
fn what_cannot_be_made_is_refused() {
    for (recipe, expected) in [
        ("fat-tree:rate=ndr,planes=4", "only XDR links have planes"),
        ("fat-tree:rate=2xXDR,planes=4", "only XDR links have planes"),
        ("subnets:rate=xdr,planes=2", "routers have no planes"),
        ("fat-tree:hosts=20000,rate=xdr,planes=4", "LIDs"),
        ("fat-tree:rate=2xEDR,split=yes", "only switches from HDR on"),
        ("fat-tree:rate=hdr,split=yes", "no link has two lanes"),
        ("fat-tree:rate=2xXDR,split=yes", "it would work with radix=127"),
        ("fat-tree:host-rate=fast", "`host-rate` in the recipe cannot be `fast`"),
        ("rail-optimised:hosts=128,managers=4", "the leaves have 0 free ports"),
    ] {
        let message = build(recipe).unwrap_err().to_string();
        assert!(message.contains(expected), "{recipe}: {message}");
    }
}

proptest! {
    #![proptest_config(crate::common::seeded(300))]

    #[test]
    fn trees_of_two_rates_are_non_blocking_and_fit_their_ports(
        hosts in 1..200usize,
        radix in 4..24usize,
        rails in 1..3usize,
        rates in proptest::array::uniform2(select(&["edr", "hdr100", "hdr", "ndr200", "ndr"][..])),
        name in select(&["fat-tree", "rail-optimised"][..]),
    ) {
        let [host, uplink] = rates;
        let recipe = format!("{name}:hosts={hosts},radix={radix},rails={rails},host-rate={host},uplink-rate={uplink}");
        let Ok(topology) = build(&recipe) else { return Ok(()) };
        prop_assert!(is_connected(&topology));
        for node in topology.switches().map(|id| topology.node(id)) {
            let mbps = |to_switch| -> u32 {
                let links = node.links().filter(|(_, link)| topology.is_switch(link.peer.node) == to_switch);
                links.map(|(_, link)| link.rate.nominal_mbps()).sum()
            };
            prop_assert!(mbps(true) == 0 || mbps(true) >= mbps(false), "{}", recipe);
            if usize::from(node.port_count()) != radix {
                let mut whole = node.links().filter(|(_, link)| link.rate.width.lanes() == 4).map(|it| usize::from(it.0));
                prop_assert!(whole.all(|port| port % 2 == 1 && node.ports[port + 1].link.is_none()), "{}", recipe);
            }
        }
    }
}
