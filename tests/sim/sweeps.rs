//! Sweeps, their shards, and resuming.

use std::fs;

use crate::support::desk::Desk;
use crate::support::printed::assert_has;

const SWEEP: &str = "softib sweep fat-tree:hosts=16,hosts-per-leaf=4 torus:dims=3x3 --size 64K --vary seed=1..3 --vary mtu=1K,4K \
    --vary traffic=permutation --vary traffic=pair:node1,node9";

#[test]
fn threads_and_shards_change_no_byte() {
    let desk = Desk::new();
    for shard in 1..=5 {
        assert_eq!(
            desk.run(&format!("{SWEEP} --out part{} --shard {shard}/5", shard % 2)).success().stdout,
            ""
        );
    }
    for form in ["", " --json"] {
        let whole = desk.run(&format!("{SWEEP} --threads 1{form}")).success().stdout;
        assert_eq!(desk.run(&format!("{SWEEP} --threads 4{form}")).success().stdout, whole);
        assert_eq!(desk.run(&format!("softib merge part0 part1{form}")).success().stdout, whole);
    }
    assert_eq!(desk.run("softib merge part0 part1").success().stdout.lines().count(), 1 + 24);

    let mut point = desk.run("softib merge part1 part0 --json").success().json()["runs"][16].take();
    let values = point.as_object_mut().unwrap().remove("values").unwrap();
    assert_eq!(values, serde_json::json!({ "seed": "2", "mtu": "1K", "traffic": "permutation" }));
    assert_eq!(
        point,
        desk.run("softib sim torus:dims=3x3 --size 64K --seed 2 --mtu 1K --json").success().json()
    );
    assert_has(
        &desk.run("softib merge part1").code(2).stderr,
        &["10 of the 24 results are missing", "point 2:"],
    );
}

#[test]
fn a_sweep_resumes_but_never_mixes_with_another() {
    let (desk, line) = (Desk::new(), "softib sweep -t traffic --vary engine=ftree,minhop,updn --out kept");
    desk.write("traffic", "a node1 node9 1M\n");
    let first = desk.run(line).success();
    fs::remove_file(desk.path("kept/point-2.json")).unwrap();
    let second = desk.run(line).success();
    assert_has(&second.stderr, &["ran 1 simulation, and found 2 done"]);
    assert_eq!(first.stdout, second.stdout);

    assert_has(&desk.run(&format!("{line} --mtu 512")).code(2).stderr, &["other options"]);
    desk.write("kept/point-1.json", "{");
    assert_has(&desk.run(line).code(2).stderr, &["point-1.json: it is damaged at line 1, column 1"]);
    desk.write("traffic", "a node1 node9 2M\n");
    assert_has(&desk.run(line).code(2).stderr, &["files that have changed"]);
    desk.write("kept/sweep.json", r#"{"version":2,"sweep":0}"#);
    assert_has(&desk.run("softib merge kept").code(2).stderr, &["a later softib"]);
}

#[test]
fn tables_that_differ_only_in_their_sls_are_other_tables() {
    let desk = Desk::new();
    desk.run("softib route torus:dims=5x5 --engine dor --vls 4 -o tables").success();
    let line = "softib sweep torus:dims=5x5 --tables tables --size 1K --vary seed=1,2 --out kept";
    desk.run(line).success();
    desk.write("tables", desk.read("tables").replacen(" sl 1\n", " sl 0\n", 1));
    assert_has(&desk.run(line).code(2).stderr, &["files that have changed"]);
}

#[test]
fn one_bad_point_stops_all_before_they_start() {
    let desk = Desk::new();
    for (options, phrase) in [
        ("--vary buffer=64K,1K", "buffer=1K: a buffer must hold"),
        ("--vary mtu=4K,5K", "mtu cannot be"),
        ("--vary seed=1..99999999999", "over 100,000 points"),
        ("--vary seed=", "no value"),
        ("--vary seed=5..1,7", "seed cannot be `5..1`"),
        ("--vary rate=edr,hdr", "give several fabrics"),
        ("--vary traffic=shift,shift:16", "traffic=shift:16: a shift of 16"),
        ("--shard 0/4", "from 1 to N"),
    ] {
        assert_has(&desk.run(&format!("softib sweep --out kept {options}")).code(2).stderr, &[phrase]);
        assert!(!desk.path("kept").exists());
    }
}
