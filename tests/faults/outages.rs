//! Cables, switches, hosts and managers that go, under either manager.

use std::collections::BTreeMap;

use crate::faults::helpers::{case, checked_traffic, exits};
use crate::support::job::Job;
use crate::support::library::Library;
use crate::support::opensm::OpenSm;
use crate::support::pair::Server;
use crate::support::printed::count;
use crate::support::runner::{Placement, judge};
use crate::support::{Fabric, file_of, path, run, wait_until};

fn under_opensm() -> (OpenSm, Fabric) {
    let fabric = Fabric::up(&["--sm", "none"]);
    let opensm = OpenSm::start(&fabric, "node16", "", &[]);
    opensm.wait_for("SUBNET UP");
    (opensm, fabric)
}

/// Pulls node1's uplink towards node9 in the middle of `work`, which sends at least `bytes` that way.
fn pull_under(fabric: &Fabric, bytes: u64, work: impl FnOnce()) {
    let (leaf, old) = exits(fabric, "node1", "node9").remove(0);
    let sent = |port| fabric.port(&leaf, port).xmit_bytes;
    let before = Vec::from_iter((0..=8).map(sent));
    let scenario = file_of(&format!("at {}B link down {leaf}:{old}", bytes / 4));
    fabric.ask(&format!("scenario --background {}", path(&scenario)));
    work();
    let (_, new) = exits(fabric, "node1", "node9").remove(0);
    let [on_old, on_new] = [old, new].map(|port| sent(port) - before[port as usize]);
    assert!(
        new != old && on_old > bytes / 100 && on_new > bytes / 2,
        "{on_old} by port {old}, {on_new} by {new}"
    );
    assert!(on_old + on_new >= bytes);
    fabric.ask("restore");
    wait_until("the cable is back", || fabric.status()["subnet_up"] == true);
}

fn jobs_finish_on_a_new_route(fabric: &Fabric) {
    const BYTES: u64 = 400 << 16;
    pull_under(fabric, BYTES, || {
        // On a loaded machine OpenSM may need more than the half second of perftest's own retries.
        let end =
            |host| fabric.hastened(host, &["ib_write_bw", "-F", "-s", "65536", "-n", "400", "-u", "18"]);
        let before = fabric.port("node9 hca0", 1).rcv_bytes;
        Server::start(&mut end("node9")).serve(&mut end("node1"));
        assert!(fabric.port("node9 hca0", 1).rcv_bytes - before >= BYTES);
    });
    pull_under(fabric, 8_000_000, || {
        Job::check(fabric, Library::OpenMpi, "-H node1,node9").assert_crossed(&["node1", "node9"])
    });
}

#[test]
fn jobs_finish_on_a_new_route_of_our_manager() {
    jobs_finish_on_a_new_route(&Fabric::up(&[]));
}

#[test]
fn jobs_finish_on_a_new_route_of_opensm() {
    let (_opensm, fabric) = &under_opensm();
    jobs_finish_on_a_new_route(fabric);
}

#[test]
fn a_hosts_only_cable_gives_retry_exceeded_and_a_port_event() {
    let fabric = Fabric::up(&[]);
    for name in ["only_cable", "short_outage"] {
        judge(&fabric, case(&fabric, name, "rc"), Placement::extended);
    }
    let (_opensm, fabric) = &under_opensm();
    run(&mut case(fabric, "only_cable", "rc")).success();
}

#[test]
fn a_failed_hosts_programs_lose_their_devices() {
    let fabric = Fabric::up(&[]);
    judge(&fabric, case(&fabric, "failed_host", "rc"), Placement::extended);
    assert_eq!(fabric.status()["open_devices"], 0);
    fabric.ask("host down node9");
    assert!(!fabric.run("node9", &["ibv_devinfo"]).status.success());
    assert!(fabric.log().contains("node9 is down; `softib host up node9` brings it back"));
}

#[test]
fn routes_that_work_are_left_alone() {
    let fabric = Fabric::up(&[]);
    let hosts = [1, 2, 3, 4, 5, 10, 15].map(|number| format!("node{number}"));
    let pairs = || hosts.iter().flat_map(|from| hosts.iter().map(move |to| (from, to)));
    let routes = || BTreeMap::from_iter(pairs().map(|(from, to)| ((from, to), exits(&fabric, from, to))));
    let before = routes();
    fabric.ask("link down leaf1:5");
    let is_hit = |route: &[(String, u64)]| {
        route.contains(&("leaf1".into(), 5)) || route.contains(&("spine1".into(), 1))
    };
    assert!(before.values().any(|route| is_hit(route)));
    for (pair, route) in routes() {
        assert_eq!(route != before[&pair], is_hit(&before[&pair]), "{pair:?}");
    }
}

#[test]
fn switches_return_empty_and_are_loaded_again() {
    let (_opensm, with_opensm) = &under_opensm();
    // leaf1 also has the built-in manager on it.
    for fabric in [&Fabric::up(&[]), with_opensm] {
        let reaches = |from| fabric.attempt(&format!("path {from} node9")).status.success();
        fabric.ask("switch down leaf1");
        fabric.ask(&format!("switch down {}", exits(fabric, "node5", "node9")[1].0));
        wait_until("the others have routes", || reaches("node5"));
        assert!(fabric.attempt("path node1 node9").code(1).stdout.contains("leaf1 has failed"));
        fabric.ask("restore");
        wait_until("all have routes", || fabric.status()["subnet_up"] == true && reaches("node1"));
        let output = run(checked_traffic(fabric, ["node1", "node9"]).env("TEST_BATCHES", "2")).success();
        assert_eq!(count(&output.stdout, "broken"), 0);
    }
}

#[test]
fn with_no_manager_tables_stay_as_they_are() {
    let fabric = Fabric::up(&[]);
    let (leaf, port) = exits(&fabric, "node1", "node9").remove(0);
    fabric.ask("manager down");
    assert!(!fabric.run("node1", &["sminfo", "-t", "20"]).status.success());
    fabric.ask(&format!("link down {leaf}:{port}"));
    let path = fabric.attempt("path node1 node9 --json").code(1).json();
    assert_eq!((&path["hops"][0]["out_port"], path["hops"].as_array().unwrap().len()), (&port.into(), 1));
    assert_eq!(path["fault"], format!("{leaf} port {port} is in state Down: its cable is unplugged"));
    assert!(fabric.attempt("path node9 node1").code(1).stdout.contains("its cable is unplugged"));
    let output = run(checked_traffic(&fabric, ["node1", "node9"]).env("TEST_BATCHES", "1")).success();
    assert_eq!((count(&output.stdout, "broken"), fabric.port(&leaf, port).xmit_discards), (1, 8));

    fabric.ask("switch down spine2");
    fabric.ask("switch up spine2");
    assert!(
        fabric
            .run("node1", &["smpquery", "-D", "switchinfo", "0,1,7"])
            .success()
            .stdout
            .contains("LinearFdbTop:....................0\n")
    );
    fabric.ask("manager up");
    assert_ne!(exits(&fabric, "node1", "node9")[0], (leaf, port));
}

#[test]
fn a_link_degrades_flaps_and_recovers() {
    let fabric = Fabric::up(&[]);
    let shown = || fabric.run("node9", &["ibstatus"]).success().stdout;
    for (rate, expected) in
        [("1x", "25 Gb/sec (1X EDR)"), ("qdr", "40 Gb/sec (4X QDR)"), ("1xSDR", "2.5 Gb/sec (1X SDR)")]
    {
        fabric.ask(&format!("link degrade node9 {rate}"));
        assert!(shown().contains(expected) && shown().contains("ACTIVE"), "{}", shown());
    }
    fabric.ask("link up node9");
    fabric.ask("link flap node9 --count 5 --period 4ms");
    assert!(shown().contains("100 Gb/sec") && shown().contains("ACTIVE"), "{}", shown());
    assert_eq!(count(&fabric.run("node9", &["perfquery"]).success().stdout, "LinkDownedCounter"), 4 + 5);
}
