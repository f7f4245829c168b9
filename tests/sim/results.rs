//! What `sim` prints and writes.

use std::collections::BTreeMap;

use crate::support::desk::{Desk, number};
use crate::support::printed::assert_has;
use crate::support::shared;

fn rows(desk: &Desk, file: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_path(desk.path(file)).unwrap().deserialize().map(Result::unwrap).collect()
}

#[test]
fn the_table_the_json_and_the_csv_agree() {
    let (desk, line) = (Desk::new(), "softib sim --traffic incast:node1,4 --size 1M --mtu 2048");
    let summary = desk.run(&format!("{line} --json --flows flows --ports ports")).success().json();
    assert_eq!(
        (&summary["flows"], &summary["packet_hops"], &summary["deadlock"]),
        (&4.into(), &(4 * 512 * 4).into(), &false.into())
    );
    assert_has(
        &desk.run(line).success().stdout,
        &["4 flows: 4,194,304 bytes in 2,048 packets", "p99", "Slowdown", "to node1 hca0"],
    );

    let figure = |row: &BTreeMap<String, String>, name: &str| row[name].parse::<f64>().unwrap();
    let slowest = rows(&desk, "flows").iter().map(|row| figure(row, "completion_us")).fold(0.0, f64::max);
    assert_eq!(slowest, number(&summary["completion_us"]["max"]));
    let into_node1 = rows(&desk, "ports").into_iter().filter(|row| row["peer"] == "node1 hca0");
    let bytes: f64 = into_node1
        .map(|row| figure(&row, "gbps") * (figure(&row, "end_us") - figure(&row, "start_us")) * 125.0)
        .sum();
    assert!((bytes / (2048.0 * 2076.0) - 1.0).abs() < 0.001, "{bytes}");
}

#[test]
fn one_command_compares_fabrics_and_threads_change_no_byte() {
    let (desk, fabrics) = (
        Desk::new(),
        "fastree:hosts=96 thintree:hosts=96 fat-tree:hosts=96,rate=ddr fat-tree:hosts=96,rate=sdr",
    );
    let outputs = [1, 3].map(|threads| {
        let files = "--report page --flows flows --ports ports";
        let printed = desk.run(&format!("softib sim {fabrics} -t uniform:0.01 --size 8 --messages 50 --json {files} --threads {threads}")).success();
        (printed.json(), printed.stdout, ["page", "flows", "ports"].map(|file| desk.read(file)))
    });
    assert!(outputs[0] == outputs[1]);
    let latencies: Vec<_> = outputs[0].0["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| number(&run["fabric_latency_us"]))
        .collect();
    assert!(latencies[0] < 0.8 * latencies[2] && latencies[2] < 0.8 * latencies[3], "{latencies:?}");

    let page = &outputs[0].2[0];
    assert_has(
        page,
        &["Completion times", "Latency against load", "The hottest links", "Where time was lost"],
    );
    assert_eq!((page.matches("class=\"fabric\"").count(), page.matches("<polyline").count()), (4, 8));
    assert!(["<script", "src=", "href=\"h", "NaN"].iter().all(|text| !page.contains(text)));
}

#[test]
fn descriptions_and_names_stay_text() {
    let desk = Desk::new();
    let scan = desk.run("softib export").success().stdout;
    desk.write("<b>", scan.replace("leaf1", "=<script>&'"));
    desk.write("<i>", "@cmd|x node1 node9 64K\n");
    desk.run("softib sim <b> --traffic <i> --report page --flows flows --ports ports").success();
    let page = desk.read("page");
    assert!(
        page.contains("=&lt;script&gt;&amp;")
            && ["<script", "<b>", "<i>"].iter().all(|text| !page.contains(text))
    );
    assert_eq!(rows(&desk, "flows")[0]["flow"], "'@cmd|x");
    assert!(rows(&desk, "ports").iter().any(|row| row["node"] == "'=<script>&'"));
}

#[test]
fn a_clusters_own_tables_can_deadlock_or_lose_a_route() {
    let desk = Desk::new();
    desk.run("softib route torus:dims=5 --engine minhop -o tables").code(1);
    let stuck = desk.run("softib sim torus:dims=5 --tables tables -t shift:2 --report page").code(1);
    assert_has(&stuck.stdout, &["deadlock at", "5 flows unfinished"]);
    assert_eq!(stuck.stdout.matches(" -> ").count(), 5);
    assert_has(&desk.read("page"), &["deadlock at"]);
    assert_eq!(desk.run("softib sim torus:dims=5 -t shift:2 --json").success().json()["deadlock"], false);

    let tables = desk.read("tables");
    let without: Vec<_> = tables.lines().filter(|line| !line.contains("'node3 ")).collect();
    desk.write("tables", without.join("\n") + "\n");
    assert_has(
        &desk.run("softib sim torus:dims=5 --tables tables -t pair:node1,node3").code(2).stderr,
        &["node3", "does not arrive"],
    );
}

#[test]
fn bad_requests_are_refused_and_write_nothing() {
    let desk = Desk::new();
    desk.write("traffic", "a node1 node2 1M\nb node1 node2 lots\n");
    for (options, phrase) in [
        ("-t traffic", "traffic: line 2: `lots` is no size"),
        ("-t permutations", "give a traffic file, or one of pair"),
        ("-t pair:node1,node99", "node99"),
        ("-t uniform:7", "a load is from"),
        ("-t alltoall --size 1T", "the limit is 5,000,000,000"),
        ("--mtu 3000", "mtu cannot be"),
        ("--set buffer=1K", "must hold a whole packet"),
        ("--set bufer=1K", "no parameter"),
        ("--ranks 17", "the hosts have 16"),
        ("-t traffic --size 1", "are for patterns"),
        ("-t traffic --flows traffic", "is an input"),
        ("--flows page", "the report goes there"),
        ("--flows - --ports /dev/stdout", "the table of flows goes there"),
    ] {
        assert_has(&desk.run(&format!("softib sim --report page {options}")).code(2).stderr, &[phrase]);
        assert_eq!(std::fs::read_dir(desk.path("")).unwrap().count(), 1);
    }
}

#[test]
fn real_clusters_run() {
    let Some(shared) = shared::folder() else { return };
    let desk = Desk::new();
    desk.link("real", &shared.join("fabrics"));
    for file in
        std::fs::read_dir(desk.path("real/ibnetdiscover")).unwrap().map(|entry| entry.unwrap().file_name())
    {
        let output = desk.run(&format!("softib sim real/ibnetdiscover/{} --size 32K --json", file.display()));
        if !output.stderr.contains("needs two ranks") {
            let summary = output.success().json();
            assert!(
                summary["completed"] == summary["flows"] && number(&summary["slowdown"]["min"]) > 0.9,
                "{summary}"
            );
        }
    }
    desk.run(
        "softib sim real/ibnetdiscover/sx6036-fdr10-qdr.txt --tables real/tables/sx6036-opensm-lfts.dump",
    )
    .success();
}

#[test]
fn a_deadlocked_run_shows_no_times_beside_others() {
    let (desk, runs) = (Desk::new(), "torus:dims=5 fat-tree:hosts=5 --engine minhop -t shift:2");
    let table = desk.run(&format!("softib sim {runs}")).code(1).stdout;
    assert_eq!(
        Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace()),
        ["torus:dims=5", "5", "deadlock"]
    );
    desk.write("csv", desk.run(&format!("softib sweep {runs}")).code(1).stdout);
    let rows = rows(&desk, "csv");
    assert_eq!(
        ["completed", "duration_us", "mean_us", "deadlock"].map(|name| &rows[0][name]),
        ["0", "", "", "true"]
    );
    assert!(rows[1]["mean_us"].parse::<f64>().unwrap() > 80.0);
}

#[test]
fn adaptive_routing_with_no_safe_choice_says_so() {
    let desk = Desk::new();
    let output = desk.run("softib sim mesh:dims=4x4 --adaptive --json").success();
    assert_has(&output.stderr, &["the routes stayed static"]);
    assert_eq!(output.stdout, desk.run("softib sim mesh:dims=4x4 --json").success().stdout);
    assert_eq!(desk.run("softib sim --adaptive --json").success().json()["adaptive"], true);
}

#[test]
fn half_the_spines_carry_half_as_much() {
    let desk = Desk::new();
    let rate = |more| {
        number(
            &desk
                .run(&format!("softib sim fat-tree:hosts=32,radix=8 -t shift{more} --json"))
                .success()
                .json()["flow_gbps"]["mean"],
        )
    };
    assert!((rate(" --without spine1,spine2") / rate("") - 0.5).abs() < 0.02);
    assert_eq!(desk.run("softib hosts fat-tree:hosts=2").success().stdout, "node1\nnode2\n");
}

#[test]
fn a_full_arbitration_table_works_on_many_vls() {
    let weights = ["0:64"; 64].join("+");
    let line =
        format!("softib sim torus:dims=8x8 --engine dor --vls 4 --size 16K --json --set vlarb-low={weights}");
    assert_eq!(Desk::new().run(&line).success().json()["deadlock"], false);
}
