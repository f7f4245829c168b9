//! Deadlocks, victims and adaptive routing.

use softib_route::Engine;

use crate::{EDR_GBPS, Lab};

const RING: &str = "torus:dims=5";

#[test]
fn a_credit_loop_deadlocks_under_a_load_that_closes_it() {
    for settings in ["", "fifo-inputs=on", "congestion-control=on buffer=8320"] {
        let stuck = Lab::routed(RING, Engine::MinHop, 1).with(settings).pattern("shift:2", 4 << 20);
        assert!(
            stuck.deadlock && stuck.completed == 0 && stuck.bytes_received < stuck.bytes_sent,
            "{settings}: {stuck:?}"
        );
        let switches: std::collections::BTreeSet<_> =
            stuck.deadlock_cycle.iter().map(|output| &output.node).collect();
        assert_eq!((switches.len(), stuck.deadlock_cycle.len()), (5, 5));
    }
    assert!(!Lab::routed(RING, Engine::MinHop, 1).pattern("shift:1", 4 << 20).deadlock);
}

#[test]
fn autos_tables_do_not() {
    for (recipe, vls) in
        [(RING, 1), (RING, 2), ("torus:dims=5x5", 1), ("torus:dims=5x5", 4), ("slim-fly:hosts=50", 2)]
    {
        let lab = Lab::routed(recipe, Engine::Auto, vls).with("buffer=8320");
        for (pattern, bytes, messages) in
            [("shift:2", 1 << 20, None), ("alltoall", 32 << 10, None), ("uniform:1", 4096, Some(300))]
        {
            let found = lab.run(&lab.build(pattern, bytes, messages).unwrap()).unwrap().summary();
            assert!(!found.deadlock && found.completed == found.flows, "{recipe} on {vls} VLs, {pattern}");
        }
    }
}

/// Two leaves have one cable to their spine each. The victim shares those with one sender of an incast,
/// which gets an eighth of its target's link, but has its own target.
fn beside_an_incast(victims_sl: u8, settings: &str) -> (f64, f64) {
    let lab = Lab::new("fat-tree:hosts=20,hosts-per-leaf=10,oversubscription=10,levels=2").with(settings);
    let incast: String =
        [1, 13, 14, 15, 16, 17, 18, 19].map(|from| format!("from{from} node{from} node11 24M\n")).concat();
    let ends = format!("victim node2 node12 8M at=4ms sl={victims_sl}\n{incast}");
    let last = lab.figures(&ends, "end_us").into_iter().fold(0.0, f64::max);
    (lab.figures(&ends, "gbps")[0] / EDR_GBPS, 8.0 * 8.0 * 24.0 * 1048.576 / last / EDR_GBPS)
}

#[test]
fn a_victim_suffers_and_recovers() {
    let [shared, own_vl, controlled] =
        [(0, ""), (1, ""), (0, "congestion-control=on")].map(|(sl, settings)| beside_an_incast(sl, settings));
    assert!(shared.0 < 0.2, "{shared:?}");
    assert!(own_vl.0 > 0.8, "{own_vl:?}");
    assert!(controlled.0 > 0.7 && controlled.1 > 0.9, "{controlled:?}");
}

#[test]
fn congestion_control_leaves_a_lone_flow_alone() {
    let found = Lab::new("fat-tree:hosts=16").with("congestion-control=on").pattern("pair", 16 << 20);
    assert!(found.becns == 0 && found.slowdown.max < 1.001, "{found:?}");
}

#[test]
fn adaptive_routing_beats_static_on_a_permutation() {
    for recipe in ["fat-tree:hosts=128,radix=16", "fat-tree:hosts=128,radix=8,levels=3"] {
        let [fixed, adaptive] = ["", "adaptive=on"]
            .map(|settings| Lab::new(recipe).with(settings).pattern("permutation", 1 << 20));
        assert!(
            adaptive.flow_gbps.mean > 1.2 * fixed.flow_gbps.mean
                && adaptive.duration_us < 0.6 * fixed.duration_us,
            "{fixed:?} {adaptive:?}"
        );
        assert_eq!(adaptive.packet_hops, fixed.packet_hops);
    }
}
