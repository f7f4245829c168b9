//! Who sends what to whom.

use std::collections::BTreeSet;

use softib_sim::traffic::Order;

use crate::{EDR_GBPS, Lab, assert_near};

const TREE: &str = "fat-tree:hosts=16,hosts-per-leaf=4";

fn pairs(lab: &Lab, pattern: &str) -> Vec<(String, String)> {
    let workload = lab.build(pattern, 64, None).unwrap();
    let ends = |host, device| {
        lab.column(&workload, host)
            .into_iter()
            .zip(lab.column(&workload, device))
            .map(|(host, device)| format!("{host}/{}", &device[device.len() - 1..]))
    };
    ends("from", "from_device").zip(ends("to", "to_device")).collect()
}

#[test]
fn each_pattern_has_its_senders_and_receivers() {
    let lab = Lab::new(TREE);
    for (pattern, flows, senders, receivers) in [
        ("pair", 1, 1, 1),
        ("permutation", 16, 16, 16),
        ("shift:3", 16, 16, 16),
        ("bisection", 8, 8, 8),
        ("incast", 15, 15, 1),
        ("incast:node5,3", 3, 3, 1),
        ("all-to-all", 240, 16, 16),
    ] {
        let pairs = pairs(&lab, pattern);
        let (from, to): (BTreeSet<_>, BTreeSet<_>) = pairs.iter().cloned().unzip();
        assert_eq!(
            (BTreeSet::from_iter(&pairs).len(), from.len(), to.len()),
            (flows, senders, receivers),
            "{pattern}"
        );
        assert!(pairs.iter().all(|(from, to)| from != to));
    }
    assert_ne!(pairs(&lab, "permutation"), pairs(&Lab { seed: 2, ..Lab::new(TREE) }, "permutation"));
}

#[test]
fn ranks_follow_hosts_and_rails() {
    let mut lab = Lab::new("rail-optimised:hosts=4,rails=2");
    lab.placement.hosts = Some("node[3-4]".to_owned());
    let ranks =
        |lab: &Lab| pairs(lab, "shift:1").into_iter().map(|(from, _)| from).collect::<Vec<_>>().join(" ");
    assert_eq!(ranks(&lab), "node3/0 node4/0 node3/1 node4/1");
    lab.placement.order = Order::ByHost;
    assert_eq!(ranks(&lab), "node3/0 node3/1 node4/0 node4/1");
    lab.placement.rails = Some(1);
    assert_eq!(ranks(&lab), "node3/0 node4/0");
}

#[test]
fn a_large_rings_bus_bandwidth_is_the_links() {
    let (lab, bytes) = (Lab::new(TREE), 32 << 20);
    for (pattern, laps) in [("ring-allreduce", 2), ("allgather", 1), ("reduce-scatter", 1)] {
        let found = lab.pattern(pattern, bytes);
        assert_eq!(found.bytes_received, laps * 15 * bytes);
        assert_near(found.bus_gbps.unwrap(), EDR_GBPS, 0.02);
    }
}

#[test]
fn a_tree_beats_a_ring_only_for_small_buffers() {
    let lab = Lab::new(TREE);
    let [small, large] = [64, 4 << 20]
        .map(|bytes| ["tree-allreduce", "ring-allreduce"].map(|pattern| lab.pattern(pattern, bytes)));
    assert!(small[0].duration_us < small[1].duration_us / 2.0 && large[0].duration_us > large[1].duration_us);
    assert_eq!(large[0].bytes_received, 2 * 15 * (4 << 20));
}

#[test]
fn uniform_traffic_is_accepted_below_saturation() {
    let lab = Lab::new(TREE);
    let [light, heavy] = ["uniform:0.1", "uniform:60%"]
        .map(|pattern| lab.run(&lab.build(pattern, 4096, Some(2000)).unwrap()).unwrap().summary());
    assert_near(light.accepted_load.unwrap(), 0.1, 0.03);
    assert_near(heavy.accepted_load.unwrap(), 0.6, 0.03);
    assert!(heavy.completion_us.mean > 1.2 * light.completion_us.mean);
}

#[test]
fn what_would_pass_a_limit_is_refused() {
    let lab = Lab::new(TREE).with("mtu=256");
    let refusal = |built: Result<_, _>| {
        built.and_then(|workload| lab.run(&workload).map(drop)).unwrap_err().to_string()
    };
    assert!(
        refusal(lab.build("alltoall", 1 << 40, None)).contains("packets, and the limit is 5,000,000,000")
    );
    assert!(
        refusal(lab.build("alltoall", 1, Some(1 << 40))).contains("messages, and the limit is 10,000,000")
    );
    assert!(
        refusal(lab.read("a 0 1 1 delay=600000s\nb 0 1 1 after=a delay=600000s"))
            .contains("simulated seconds")
    );
}
