//! The commands that look at a fabric of several subnets.

use serde_json::Value;

use super::site::{CHAIN, Site, TWO, TWO_ROUTERS};
use crate::support::printed::assert_has;
use crate::support::{Output, SOFTIB, command, file_of, path, run, wait_until};
use crate::watch::watcher::Watcher;

fn softib(line: &str) -> Output {
    run(command(SOFTIB).args(line.split(' ')))
}

fn findings(line: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(&softib(&format!("check --json {line}")).stdout).unwrap();
    let kind = |finding: &Value| format!("{} {}", finding["severity"], finding["kind"]).replace('"', "");
    report["findings"].as_array().unwrap().iter().map(kind).collect()
}

#[test]
fn check_knows_what_routers_join() {
    let summary = "16 hosts, 16 adapters, 2 switches, 1 router, 2 subnets, 18 links";
    assert_has(
        &softib(&format!("check {TWO}")).success().stdout,
        &[summary, "losing router1 would part subnet 1"],
    );
    let report = softib(&format!("check {TWO_ROUTERS} --json")).json();
    assert_eq!([&report["routers"], &report["subnets"], &report["routes"]["unreachable_pairs"]], [2, 2, 0]);
    assert_eq!(report["routes"]["ebb"], 1.0);
    assert!(findings(TWO_ROUTERS).is_empty());
    assert_eq!(findings(CHAIN), ["note single_point_of_failure"; 2]);
    assert_eq!(findings(&format!("{TWO_ROUTERS} --without router1")), ["note single_point_of_failure"]);
    assert_has(&softib(&format!("check {TWO} --without router1")).stdout, &["Of 240 routes", "128 are lost"]);
}

#[test]
fn scans_and_exports_keep_routers_and_each_subnets_lids() {
    let site = Site::up(&[TWO]);
    let [near, far] = ["node1", "node9"].map(|host| site.run(host, &["ibnetdiscover"]).success().stdout);
    let half = file_of(&near);
    assert_eq!(findings(path(&half)), ["note idle_router"]);
    assert_has(&Site::up(&[path(&half)]).says("node1", "iblinkinfo | grep router1"), &["Active"]);

    // Each scan lists the router with one cable.
    let both = file_of(&(near + &far));
    let output = softib(&format!("check {}", path(&both))).success();
    assert!(output.stdout.contains("1 router, 2 subnets") && output.stderr.is_empty(), "{output}");

    for format in ["ibnetdiscover", "json"] {
        let file = file_of(&softib(&format!("export {} --format {format}", path(&both))).success().stdout);
        let twin = Site::up(&[path(&file)]);
        twin.crosses("router1", 2 * Site::RPING_BYTES, || twin.rping("node1", "node9"));
    }
    let export = |format| softib(&format!("export {TWO} --format {format}")).success().stdout;
    assert_has(&export("dot"), &["label=\"router1\", shape=diamond"]);
    assert_has(&export("svg"), &[">router1<", "leaf1 to router1", "leaf2 to router1"]);
    assert_has(&export("slurm"), &["SwitchName=routers Switches=leaf[1-2]"]);
}

#[test]
fn sim_runs_within_a_subnet_and_says_that_it_has_no_routers() {
    let across = softib(&format!("sim {TWO} --traffic alltoall"));
    assert!(!across.status.success() && across.stderr.contains("are in different subnets"), "{across}");
    softib(&format!("sim {TWO} --traffic alltoall --hosts node[1-8]")).success();
}

#[test]
fn watch_reads_every_subnet() {
    let site = Site::up(&[TWO_ROUTERS]);
    let watcher = Watcher::of(&site);
    let topology: Value = serde_json::from_str(&watcher.get("/topology")).unwrap();
    let nodes = topology["nodes"].as_array().unwrap();
    assert_eq!((nodes.len(), &topology["rows"][1]["name"]), (20, &"routers".into()));
    assert!(watcher.lines("findings").is_empty());

    let route = || serde_json::from_str::<Value>(&watcher.get("/path/node1,node9")).unwrap();
    wait_until("the route is traced", || !route().is_null());
    let (route, hops) = (route(), site.attempt("path node1 node9 --json").json()["hops"].take());
    let router = route["exits"][2]["name"].as_str().unwrap();
    assert!(route["fault"].is_null() && hops[1]["name"] == router, "{route}");

    site.rping("node1", "node9");
    let series = format!("node=\"{router}\",port=\"2\"}}");
    wait_until("the router's far port is read", || {
        let metrics = watcher.get("/metrics");
        let mut lines = metrics.lines().filter(|line| line.starts_with("softib_port_transmit_bytes_total"));
        let bytes = lines.find_map(|line| line.split_once(&series)?.1.trim().parse::<u64>().ok());
        metrics.contains("type=\"router\"") && bytes >= Some(Site::RPING_BYTES)
    });

    site.ask("switch down leaf2");
    watcher.wait_for_finding("leaf2");
    site.ask("restore");
    wait_until("both subnets are read again", || !watcher.get("/metrics").contains("type=\"switch\"} 0"));
}
