//! The metrics, the findings and the server.

use std::fs::{self, File};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::pair::Server;
use crate::support::printed::count;
use crate::support::simulator::Simulator;
use crate::support::{Fabric, Process, SOFTIB, command, program, run, wait_until};
use crate::watch::watcher::{MARKUP, Watcher, fabric_with_markup};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The value of the one series of this name whose labels hold all these.
#[track_caller]
fn value(metrics: &str, name: &str, labels: &[&str]) -> u64 {
    let is_it = |line: &&str| {
        line.starts_with(&format!("softib_{name}{{")) && labels.iter().all(|it| line.contains(it))
    };
    let [line] = Vec::from_iter(metrics.lines().filter(is_it))[..] else {
        panic!("no one {name} with {labels:?}")
    };
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

#[track_caller]
fn promtool_accepts(kind: &str, text: &str) {
    let (file, mut promtool) = (NamedTempFile::new().unwrap(), command(program("promtool")));
    fs::write(&file, text).unwrap();
    promtool.args(["check", kind]).args((kind == "rules").then_some(file.path()));
    Process::spawn_with_stdin(&mut promtool, File::open(&file).unwrap()).wait().success();
}

#[test]
fn the_counters_agree_with_perfquery() {
    let fabric = fabric_with_markup();
    let watcher = Watcher::of(&fabric);
    fabric.ask("link flap node9 --count 2 --period 4ms");
    fabric.ask("link lose node9 1%");
    let end = |host| fabric.hastened(host, &["ib_write_bw", "-F", "-n", "500"]);
    Server::start(&mut end("node9")).serve(&mut end("node1"));
    fabric.ask("link lose node9 0");

    // MADs count too, so a reading lies between those of perfquery before and after it.
    let query = || fabric.run("node9", &["perfquery", "-x"]).success().stdout;
    let (before, mut metrics, node9) = (query(), String::new(), "node=\"node9 hca0\"");
    wait_until("it has read them since", || {
        metrics = watcher.get("/metrics");
        value(&metrics, "port_receive_packets_total", &[node9]) > count(&before, "PortRcvPkts")
    });
    let after = query();
    for (name, label, field, scale) in [
        ("receive_bytes", "", "PortRcvData", 4),
        ("transmit_bytes", "", "PortXmitData", 4),
        ("receive_packets", "", "PortRcvPkts", 1),
        ("transmit_packets", "", "PortXmitPkts", 1),
        ("link_downed", "", "LinkDownedCounter", 1),
        ("errors", "\"rcv_errors\"", "PortRcvErrors", 1),
        ("errors", "symbol_errors", "SymbolErrorCounter", 1),
    ] {
        let ours = value(&metrics, &format!("port_{name}_total"), &[node9, label]);
        let range = scale * count(&before, field)..=scale * count(&after, field);
        assert!(ours != 0 && range.contains(&ours), "{name} is {ours}, and {field} {range:?}");
    }
    assert_eq!(value(&metrics, "port_rate_bytes_per_second", &[node9]), 12_500_000_000);
    assert_eq!(value(&metrics, "node_up", &[&format!("node={}", Value::from(MARKUP))]), 1);
    promtool_accepts("metrics", &metrics);
}

#[test]
fn the_rules_fire_and_the_dashboard_asks_for_what_there_is() {
    run(command(program("promtool")).args(["test", "rules", &format!("{ROOT}/tests/watch/alerts-test.yml")]))
        .success();
    let printed = |what| run(command(SOFTIB).args(["watch", "--print", what])).success().stdout;
    let (alerts, dashboard) = (printed("alerts"), printed("dashboard"));
    promtool_accepts("rules", &alerts);
    let panels = serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].take();
    let queries = panels.as_array().unwrap().iter().map(
        |panel| json!({ "record": format!("panel{}", panel["id"]), "expr": panel["targets"][0]["expr"] }),
    );
    let rules = json!({ "groups": [{ "name": "panels", "rules": Value::from_iter(queries) }] });
    promtool_accepts("rules", &rules.to_string().replace("$__rate_interval", "1m"));

    let fabric = Fabric::up(&[]);
    let (metrics, both) = (Watcher::of(&fabric).get("/metrics"), alerts + &dashboard);
    for name in
        both.split(|c: char| !c.is_ascii_alphabetic() && c != '_').filter(|word| word.starts_with("softib_"))
    {
        assert!(metrics.contains(&format!("\n{name}{{")), "there is no {name}");
    }
}

#[test]
fn each_fault_becomes_a_finding() {
    let fabric = Fabric::up(&["--link-layer", "ethernet"]);
    let watcher = Watcher::start(&mut fabric.softib(&["watch", "--interval", "50ms"]));
    assert_eq!(watcher.lines("findings"), [""; 0]);
    for (fault, finding) in [
        ("link down node1", "leaf1 port 1 to node1 hca0 port 1 is down"),
        ("link degrade node6 1xQDR", "node6 hca0 port 1 runs at 1xQDR, not 4xEDR"),
        ("link flap node7 --period 4ms", "node7 hca0 port 1 is flapping"),
        ("link lose node8 20%", "node8 hca0 port 1 has rising errors: symbol_errors, rcv_errors"),
        // The watcher's own MADs went through it.
        ("switch down leaf1", "leaf1 cannot be reached"),
        ("host down node13", "node13 hca0 cannot be reached"),
    ] {
        fabric.ask(fault);
        watcher.wait_for_finding(finding);
    }
    fabric.ask("restore");
    wait_until("only history is left", || {
        let is_history =
            |text: &String| ["flapping", "errors", "dropping"].iter().any(|word| text.contains(word));
        watcher.lines("findings").iter().all(is_history)
    });
    assert!(watcher.lines("events").contains(&"leaf1 can be reached again".to_owned()));
    fabric.ask("manager down");
    fabric.ask("link flap node16 --count 1 --period 4ms");
    watcher.wait_for_finding("node16 hca0 port 1 is in state Init");
    fabric.ask("down");
    watcher.process.wait().success();
}

#[test]
fn faults_from_before_it_started_are_found_and_mixed_rates_are_none() {
    let fabric = Fabric::up(&[&format!("{ROOT}/tests/management/cluster.txt")]);
    assert_eq!(Watcher::of(&fabric).lines("findings"), [""; 0]);
    let fabric = Fabric::up(&["fat-tree:hosts=4,rate=fdr10"]);
    fabric.ask("link down node2");
    fabric.ask("link degrade node3");
    let expected = [
        "the link of leaf1 port 2 is down",
        "the link from leaf1 port 3 to node3 hca0 port 1 runs at 1xFDR10, not 4xFDR10",
    ];
    assert_eq!(Watcher::of(&fabric).lines("findings"), expected);
}

#[test]
fn it_listens_on_loopback_only_reads_and_refuses_foreign_names() {
    let (fabric, file) = (Fabric::up(&[]), NamedTempFile::new().unwrap());
    let capture = Process::capture(fabric.softib(&["capture", "--count", "1500", "-o"]).arg(file.path()));
    let watcher = Watcher::start(
        &mut fabric.on("node5", &[SOFTIB, "watch", "-C", "hca0", "--allow-host", "fabric.test"]),
    );
    assert!(watcher.address.starts_with("127.0.0.1:") && watcher.process.stdout().contains("hca0 port 1"));
    for (line, host, status) in [
        ("GET /", "localhost:1", 200),
        ("GET /metrics?a=b", "fabric.test", 200),
        ("GET /metrics", "elsewhere.test", 403),
        ("GET /", "127.0.0.1.elsewhere.test", 403),
        ("POST /metrics", "localhost", 405),
        ("GET /node/leaf1", "localhost", 404),
        ("GET /../Cargo.toml", "localhost", 404),
    ] {
        assert_eq!(watcher.request(line, host).0, status, "{line} for {host}");
    }
    capture.wait().success();
    let methods = run(command("tshark")
        .args(["-n", "-T", "fields", "-e", "infiniband.mad.method", "-r"])
        .arg(file.path()));
    assert!(
        methods.stdout.lines().count() == 1500
            && methods.stdout.lines().all(|it| ["0x01", "0x81"].contains(&it))
    );
}

#[test]
fn it_works_on_ibsim() {
    let ibsim = Simulator::of_recipe(softib_topo::DEFAULT_RECIPE);
    run(&mut ibsim.sm(None, "--once")).success();
    let watcher = Watcher::start(ibsim.client(None, SOFTIB).args(["watch", "--ca", "ibsim0"]));
    let metrics = watcher.get("/metrics");
    assert_eq!(
        metrics.lines().filter(|line| line.starts_with("softib_port_up{") && line.ends_with(" 1")).count(),
        64
    );
    assert!(value(&metrics, "port_receive_bytes_total", &["node=\"leaf1\"", "port=\"5\""]) > 0);
    assert_eq!(
        watcher.lines("findings"),
        ["no subnet manager is running, so routes will not follow a change"]
    );
    promtool_accepts("metrics", &metrics);
}
