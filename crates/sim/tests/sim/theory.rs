//! Results that can be worked out without a simulator.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softib_route::Engine;

use crate::{EDR_GBPS, Lab, assert_near};

const TREE: &str = "fat-tree:hosts=16,hosts-per-leaf=4";

#[test]
fn zero_load_latency_is_the_sum_of_its_parts() {
    let settings = "host-ns=700 switch-ns=110 cable-m=30 host-cable-m=2 slot-gbps=80";
    // 1,000 bytes cross each slot, and with 44 of headers, a link.
    let (slots, wire) = (2.0 * 100.0, 1044.0 * 0.08);
    let latency = |more: &str, pair: &str| {
        1000.0 * Lab::new(TREE).with(settings).with(more).pattern(pair, 1000).completion_us.mean
    };
    assert_near(latency("", "pair:node1,node2"), 700.0 + slots + 110.0 + 2.0 * 10.0 + wire, 1e-5);
    let far = 700.0 + slots + 3.0 * 110.0 + 2.0 * 10.0 + 2.0 * 150.0;
    assert_near(latency("", "pair:node1,node9"), far + wire, 1e-5);
    assert_near(latency("cut-through=off", "pair:node1,node9"), far + 4.0 * wire, 1e-5);
}

#[test]
fn headers_take_their_share_of_a_link() {
    for mtu in [256, 2048, 4096] {
        let found = Lab::new(TREE).with(&format!("mtu={mtu}")).pattern("pair", 32 << 20).flow_gbps.mean;
        assert_near(found, 100.0 * f64::from(mtu) / f64::from(mtu + 28), 0.002);
    }
}

#[test]
fn an_incast_shares_one_link() {
    let found = Lab::new("fat-tree:hosts=9,levels=1").pattern("incast", 4 << 20);
    assert_near(found.flow_gbps.min, EDR_GBPS / 8.0, 0.01);
    assert_near(found.flow_gbps.max, EDR_GBPS / 8.0, 0.01);
    assert_near(
        Lab::new(TREE).pattern("incast", 1 << 20).duration_us,
        15.0 * 8.0 * 1048.576 / EDR_GBPS,
        0.01,
    );
}

#[test]
fn a_long_cable_carries_its_credits_once_in_a_round_trip() {
    let rate = |buffer: u32| {
        Lab::new(TREE).with(&format!("cable-m=2000 buffer={buffer}")).pattern("pair", 64 << 20).flow_gbps.mean
    };
    // A packet takes 65 blocks, whose credits start back when its last bit has left the next switch.
    let round_trip_ns = 2.0 * 10_000.0 + 90.0 + 4124.0 * 0.08;
    for packets in [2, 8, 32] {
        assert_near(rate(packets * 65 * 64), f64::from(packets) * 4096.0 * 8.0 / round_trip_ns, 0.01);
    }
    assert_near(rate(512 << 10), EDR_GBPS, 0.01);
}

/// The limits are those of Karol, Hluchyj and Morgan's model, for so many ports.
#[test]
fn fifo_inputs_saturate_at_the_head_of_line_limit() {
    let accepted = |ports: u32, settings: &str| {
        let lab = Lab::new(&format!("fat-tree:hosts={ports},levels=1")).with(settings);
        lab.run(&lab.build("uniform:1", 4096, Some(3000)).unwrap()).unwrap().summary().accepted_load.unwrap()
    };
    assert_near(accepted(24, "fifo-inputs=on"), 0.596, 0.02);
    assert_near(accepted(36, "fifo-inputs=on"), 0.593, 0.02);
    assert!(accepted(24, "") > 0.9);
}

#[test]
fn vl_weights_divide_a_link_in_proportion() {
    // If the shares are right, the two end together.
    let shares = |settings: &str, sizes: [u32; 2]| {
        let file = format!("a node1 node3 {}M sl=0\nb node2 node3 {}M sl=1", sizes[0], sizes[1]);
        Lab::new(TREE)
            .with(settings)
            .figures(&file, "gbps")
            .into_iter()
            .map(|gbps| gbps / EDR_GBPS)
            .collect::<Vec<_>>()
    };
    for (settings, sizes) in [
        ("", [4, 4]),
        ("vlarb-low=0:64+1:192", [2, 6]),
        ("vlarb-low=0:50+1:10 mtu=4096", [10, 2]),
        ("sl2vl=5+2 vlarb-low=2:100+5:200", [8, 4]),
    ] {
        for (share, size) in shares(settings, sizes).into_iter().zip(sizes) {
            assert_near(share, f64::from(size) / f64::from(sizes[0] + sizes[1]), 0.01);
        }
    }
    assert_near(shares("vlarb-high=1:1 high-limit=255", [8, 8])[1], 1.0, 0.01);
    assert_near(shares("vlarb-high=1:1 high-limit=3", [2, 6])[1], 0.75, 0.01);
}

#[test]
fn a_static_rate_holds_a_flow_back() {
    assert_near(
        Lab::new(TREE).with("rate-limit-gbps=10").pattern("pair", 4 << 20).flow_gbps.mean,
        EDR_GBPS / 10.0,
        0.01,
    );
    let rates = Lab::new(TREE).figures("a node1 node2 4M rate=25\nb node3 node4 4M", "gbps");
    assert_near(rates[0], EDR_GBPS / 4.0, 0.01);
    assert_near(rates[1], EDR_GBPS, 0.01);
}

#[test]
fn acknowledgements_come_at_the_set_interval_and_at_the_end() {
    assert_eq!(Lab::new(TREE).with("ack-every=10").pattern("pair", 25 * 4096).acknowledgements, 3);
    assert_eq!(Lab::new(TREE).with("ack-every=0").pattern("pair", 25 * 4096).acknowledgements, 1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_byte_sent_arrives_once(
        (recipe, vls) in prop::sample::select(vec![(TREE, 1), ("fat-tree:hosts=16,radix=4,levels=3", 1), ("torus:dims=5x5", 1), ("torus:dims=5x5", 4)]),
        settings in prop::sample::subsequence(vec!["mtu=256", "buffer=4224", "fifo-inputs=on", "adaptive=on", "congestion-control=on", "cut-through=off", "slot=gen3x4", "hardware=infinipath", "ack-every=1", "vlarb-high=1:9", "cable-m=9000"], 0..5),
        messages in prop::collection::vec((0..16, 1..16, 0..60_000u64, 0..3), 1..60),
    ) {
        let lab = Lab::routed(recipe, Engine::Auto, vls).with(&settings.join(" "));
        let lines = messages.iter().enumerate().map(|(id, (from, step, bytes, sl))| format!("m{id} {from} {} {bytes} sl={sl}\n", (from + step) % 16));
        let workload = lab.read(&lines.collect::<String>()).unwrap();
        let found = lab.run(&workload).unwrap().summary();

        let bytes: u64 = messages.iter().map(|message| message.2).sum();
        let packets: Vec<_> = messages.iter().map(|message| message.2.div_ceil(lab.model.mtu.into()).max(1)).collect();
        prop_assert_eq!((found.deadlock, found.completed), (false, messages.len() as u64));
        prop_assert_eq!((found.bytes_sent, found.bytes_received, found.packets), (bytes, bytes, packets.iter().sum()));
        if !lab.model.is_adaptive {
            let links = lab.column(&workload, "switch_hops").into_iter().map(|hops| hops.parse::<u64>().unwrap() + 1);
            prop_assert_eq!(found.packet_hops, links.zip(packets).map(|(links, packets)| links * packets).sum::<u64>());
        }
        prop_assert!(found.slowdown.min > 0.9, "{:?}", found.slowdown);
    }
}
