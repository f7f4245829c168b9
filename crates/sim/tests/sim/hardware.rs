//! One flow across one switch. `docs/model.md` gives the figures' sources.

use crate::{Lab, assert_near};

fn one_flow(rate: &str, settings: &str) -> (f64, f64) {
    let lab = Lab::new(&format!("fat-tree:hosts=2,levels=1,rate={rate}")).with(settings);
    (lab.pattern("pair", 16 << 20).flow_gbps.mean, lab.pattern("pair", 8).completion_us.mean)
}

#[test]
fn each_generation() {
    for (rate, gbps, us) in [
        ("sdr", 7.744, Some(3.8)),
        ("edr", 96.8, Some(1.05)),
        ("edr", 98.4, None),
        ("hdr", 190.0, Some(1.2)),
        ("ndr", 390.0, None),
    ] {
        let found = one_flow(rate, "");
        assert_near(found.0, gbps, 0.05);
        us.into_iter().for_each(|us| assert_near(found.1, us, 0.05));
    }
}

#[test]
fn a_slot_that_starves_the_link() {
    for (rate, slot, gbps) in [
        ("qdr", "gen2x8", 26.8),
        ("fdr", "gen3x8", 52.5),
        ("edr", "gen3x4", 28.03),
        ("hdr", "gen5x4", 92.57),
        ("hdr", "gen5x4", 97.28),
    ] {
        assert_near(one_flow(rate, &format!("slot={slot}")).0, gbps, 0.1);
    }
    assert_near(one_flow("hdr", "slot-gbps=42").0, 42.0, 0.01);
}

#[test]
fn infinipath() {
    for (preset, us) in [("infinipath-htx", 1.29), ("infinipath-pcie", 1.6)] {
        let found = one_flow("sdr", &format!("hardware={preset}"));
        assert_near(found.0, 7.6, 0.01);
        assert_near(found.1, us, 0.01);
    }
}

#[test]
fn a_hosts_processor_serves_both_directions() {
    let lab = Lab::new("fat-tree:hosts=2,levels=1").with("processor-gbps=40");
    assert_near(lab.pattern("pair", 4 << 20).flow_gbps.mean, 40.0, 0.02);
    assert_near(lab.pattern("shift", 4 << 20).flow_gbps.mean, 20.0, 0.02);
}
