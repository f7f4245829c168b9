//! An option has an effect, or is refused.

use std::fs;

use tempfile::NamedTempFile;

use crate::support::printed::{assert_has, between};
use crate::support::{Fabric, SOFTIB, command, run};
use crate::watch::watcher::Watcher;

#[test]
fn a_named_fabric_is_never_left_for_another_port() {
    let fabric = Fabric::up(&[]);
    // Each names a port that no machine has.
    let port = ["--listen", "0", "--ca", "none"];
    for mut watch in [
        fabric.softib(&["watch"]),
        fabric.softib(&["watch", "--name", fabric.name()]),
        fabric.on("node1", &[SOFTIB, "watch", "--name", "other"]),
        fabric.on("node1", &["env", "-u", "LD_PRELOAD", SOFTIB, "watch"]),
    ] {
        let output = run(watch.args(port)).code(2);
        assert!(output.stderr.contains("this process is on none of its hosts"), "{output}");
    }
    let output = run(&mut fabric.on("node1", &[SOFTIB, "watch", "--name", "other"])).code(2);
    assert!(output.stderr.contains("'other' is not running"), "{output}");
}

#[test]
fn options_that_could_have_no_effect_are_refused() {
    for option in [
        "--listen=0",
        "--allow-host=a",
        "--interval=1s",
        "--m-key=1",
        "--ca=a",
        "--port=1",
        "--guid=1",
        "--node-name-map=a",
    ] {
        let output = run(command(SOFTIB).args(["watch", "--print", "alerts", option])).code(2);
        assert!(output.stderr.contains("cannot be used with"), "{output}");
    }
    for name in ["fabric.test:9615", "http://fabric.test", "*.test"] {
        let output = run(command(SOFTIB).args(["watch", "--name", "absent", "--allow-host", name])).code(2);
        assert!(output.stderr.contains("give a whole name alone"), "{output}");
    }
}

#[test]
fn a_node_name_map_names_nodes_in_findings_routes_and_metrics() {
    let (fabric, map) = (Fabric::up(&[]), NamedTempFile::new().unwrap());
    let with_map = |text: &str| {
        fs::write(&map, text).unwrap();
        fabric.softib(&["watch", "--node-name-map", map.path().to_str().unwrap()])
    };
    let output = run(&mut with_map("0x12 \"unclosed\n")).code(2);
    assert_has(&output.stderr, &["line 1"]);

    let unnamed = Watcher::start(&mut with_map("0x12 \"elsewhere\"\n"));
    let metrics = unnamed.get("/metrics");
    assert_has(&unnamed.process.stderr(), &["none of its GUIDs is in the fabric"]);
    let [leaf, adapter] = ["leaf1", "node1 hca0"].map(|name| {
        let line = metrics.lines().find(|line| line.contains(&format!("node=\"{name}\"")));
        between(line.unwrap(), "guid=\"", "\"")
    });

    let watcher =
        Watcher::start(&mut with_map(&format!("{leaf} \"rack7\"\r\n{adapter} \"login mlx5_0\"\r\n")));
    assert_has(&watcher.get("/metrics"), &["node=\"rack7\"", "node=\"leaf2\""]);
    fabric.ask("link down node1");
    watcher.wait_for_finding("the link from rack7 port 1 to login mlx5_0 port 1 is down");
    assert_has(&watcher.get("/path/login,rack7"), &["rack7 is a switch"]);
    assert_eq!(watcher.process.stderr(), "");
}
