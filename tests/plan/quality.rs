//! `auto` beside the best of OpenSM 3.3.23's engines, both judged by `lftcheck.py`.

use crate::support::desk::{Desk, number};
use crate::support::shared;

const SHARE: f64 = 0.98;

/// `fabric` is a real cluster's file, or the arguments of `topo.py`.
fn assert_reaches(fabric: &str, vls: u8, opensm_ebb: f64) {
    let Some(shared) = shared::folder() else { return };
    let desk = Desk::new();
    match fabric.ends_with(".txt") {
        true => desk.link("fabric", &shared.join("fabrics/ibnetdiscover").join(fabric)),
        false => desk.write("fabric", desk.script(&shared, &format!("topo.py {fabric}")).success().stdout),
    }
    let routed = desk.run(&format!("softib route fabric --vls {vls} -o tables --json")).success().json();
    let verdict = desk.script(&shared, "lftcheck.py fabric tables --shifts 1").json();
    eprintln!("{fabric}: {routed} {verdict}");
    assert_eq!(verdict["unreachable_pairs"], 0);
    assert!(number(&verdict["ebb"]) >= SHARE * opensm_ebb, "{fabric}: {verdict}");
    // The judge knows of one VL only.
    if vls == 1 {
        assert_eq!(verdict["credit_loop"], false);
    } else {
        let own = desk.run("softib check fabric --tables tables --json").success().json();
        assert_eq!((&own["routes"]["credit_loop"], &own["routes"]["vls"]), (&false.into(), &routed["vls"]));
    }
}

#[test]
fn real_clusters() {
    assert_reaches("sx6036-fdr10-qdr.txt", 1, 0.556);
    assert_reaches("psmn-x5-voltaire-qdr-ddr.txt", 1, 0.749);
    assert_reaches("dgx-ndr-2025.txt", 1, 0.760);
}

#[test]
fn two_level_trees() {
    assert_reaches("fattree --radix 36 --hosts 648", 1, 0.809);
    assert_reaches("fattree --radix 36 --hosts 648 --fail 6", 1, 0.801);
}

#[test]
fn a_torus_and_a_random_graph() {
    let (torus, random) =
        ("torus --dims 5 5 5 --hosts-per-switch 2", "random --switches 64 --degree 8 --hosts-per-switch 8");
    for (fabric, vls, ebb) in [(torus, 1, 0.486), (torus, 8, 0.589), (random, 1, 0.442), (random, 4, 0.482)] {
        assert_reaches(fabric, vls, ebb);
    }
}

#[test]
#[ignore = "the judge takes minutes; `make soak` runs it"]
fn large_fabrics() {
    assert_reaches("selene-compute-hdr.txt", 1, 0.625);
    assert_reaches("fattree --radix 24 --hosts 3456 --levels 3", 1, 0.685);
    assert_reaches("fattree --radix 24 --hosts 3456 --levels 3 --fail 69", 1, 0.673);
    assert_reaches("fattree --radix 36 --hosts 11664 --levels 3", 1, 0.674);
}

#[test]
fn ftree_takes_every_real_cluster() {
    let Some(shared) = shared::folder() else { return };
    let desk = Desk::new();
    desk.link("real", &shared.join("fabrics"));
    for folder in ["ibnetdiscover", "ports"] {
        for entry in std::fs::read_dir(desk.path("real").join(folder)).unwrap() {
            let line = format!(
                "softib route real/{folder}/{} --engine ftree --json",
                entry.unwrap().file_name().display()
            );
            assert_eq!(desk.run(&line).success().json()["engine"], "ftree");
        }
    }
}
