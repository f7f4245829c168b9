//! A fabric in the background: `up`, `exec`, `hosts`, `status`, `counters` and `down`.

use std::io::Write;
use std::{fs, io};

use rustix::process::{Signal, kill_process_group};
use serde_json::json;
use tempfile::TempDir;

use crate::cli::helpers::{TWO_HOSTS, assert_mentions, is_running};
use crate::support::pair::Server;
use crate::support::report::values;
use crate::support::{Fabric, Process, SOFTIB, Sandbox, run};

#[test]
fn the_default_fabric_has_sixteen_hosts_on_two_levels() {
    let fabric = Fabric::up(&[]);
    let hosts: String = (1..=16).map(|n| format!("node{n}\n")).collect();
    assert_eq!(run(&mut fabric.softib(&["hosts"])).success().stdout, hosts);

    let status = fabric.status();
    assert_eq!([&status["hosts"], &status["adapters"]], [16, 16]);
    assert_eq!(status["subnet_up"], true);
    assert_eq!(status["name"], fabric.name());
    let text = run(&mut fabric.softib(&["status"])).success().stdout;
    assert_mentions(&text, &[fabric.name(), "16", "hosts", "switches", status["engine"].as_str().unwrap()]);
}

#[test]
fn recipes_build_full_fat_trees_of_two_and_three_levels() {
    for (recipe, hosts, switches, links) in [
        ("fat-tree:hosts=648,radix=36,rate=edr", 648, 36 + 18, 648 * 2),
        ("fat-tree:hosts=128,radix=8", 128, 32 + 32 + 16, 128 * 3),
    ] {
        let fabric = Fabric::up(&[recipe]);
        let status = fabric.status();
        let found = ["hosts", "switches", "links", "subnet_up"].map(|key| &status[key]);
        assert_eq!(json!(found), json!([hosts, switches, links, true]), "{recipe}");
        let last = format!("node{hosts}");
        Server::start(&mut fabric.on(&last, &["ibv_rc_pingpong", "-c"]))
            .serve(&mut fabric.on("node1", &["ibv_rc_pingpong", "-c"]));
        assert!(fabric.port(&format!("{last} hca0"), 1).rcv_bytes >= 4_096_000);
    }
}

#[test]
fn the_fabric_may_be_a_file_or_standard_input() {
    let folder = TempDir::new().unwrap();
    // The name could be taken for a recipe's.
    fs::write(folder.path().join("my cluster:today"), TWO_HOSTS).unwrap();
    for source in ["my cluster:today", "-", "/dev/stdin"] {
        let sandbox = Sandbox::new();
        let (input, mut typed) = io::pipe().unwrap();
        typed.write_all(TWO_HOSTS.as_bytes()).unwrap();
        drop(typed);
        Process::spawn_with_stdin(sandbox.softib(&["up", source]).current_dir(&folder), input)
            .wait()
            .success();
        assert_eq!(run(&mut sandbox.softib(&["hosts"])).success().stdout, "left\nright\n", "{source}");
    }
}

#[test]
fn up_lets_go_of_its_callers_pipes_and_process_group() {
    let sandbox = Sandbox::new();
    let script = r#""$0" up 2>&1 3>&1 | cat; echo ready; sleep 600"#;
    let shell = Process::spawn(sandbox.command("sh").args(["-c", script, SOFTIB]));
    shell.wait_for_stdout("ready\n");
    kill_process_group(shell.pid(), Signal::KILL).unwrap();
    shell.wait();
    assert_eq!(run(&mut sandbox.softib(&["status", "--json"])).success().json()["subnet_up"], true);
}

#[test]
fn a_second_up_is_refused_and_leaves_the_first_running() {
    let fabric = Fabric::up(&[]);
    let daemon = fabric.daemon_pid();
    let output = run(&mut fabric.softib(&["up"])).code(2);
    assert_mentions(&output.stderr, &[fabric.name(), "already", "softib down"]);
    assert_eq!(fabric.daemon_pid(), daemon);
}

#[test]
fn of_several_ups_at_once_one_wins() {
    let sandbox = Sandbox::new();
    let ups = [(); 6].map(|()| Process::spawn(&mut sandbox.softib(&["up"])));
    let mut codes = ups.map(|up| up.wait().status.code().unwrap());
    codes.sort();
    assert_eq!(codes, [0, 2, 2, 2, 2, 2]);
    run(&mut sandbox.softib(&["exec", "node1", "--", "ibv_devinfo"])).success();
}

#[test]
fn the_name_comes_from_the_option_then_the_variable_then_the_default() {
    let sandbox = Sandbox::new();
    let unnamed = |args: &[&str]| run(sandbox.softib(args).env_remove("SOFTIB_FABRIC"));
    unnamed(&["up"]).success();
    let by_default = unnamed(&["status", "--json"]);
    let by_option = run(&mut sandbox.softib(&["status", "--name", "default", "--json"]));
    let by_variable = run(&mut sandbox.softib(&["status"]));
    unnamed(&["down"]).success();

    assert_eq!(by_default.json()["name"], "default");
    assert_eq!(by_option.json(), by_default.json());
    assert_mentions(&by_variable.code(2).stderr, &[sandbox.name()]);
}

#[test]
fn fabrics_side_by_side_do_not_meet() {
    // They share a runtime folder, and their hosts have the same names and LIDs.
    let ours = Fabric::up(&[]);
    let theirs = |args: &[&str]| {
        let mut command = ours.softib(args);
        command.env("SOFTIB_FABRIC", "theirs");
        command
    };
    let _down = OnDrop(|| drop(theirs(&["down"]).output()));
    run(&mut theirs(&["up"])).success();

    let server = Server::start(&mut theirs(&["exec", "node9", "--", "ibv_rc_pingpong"]));
    let client = server.connect(&mut ours.on("node1", &["ibv_rc_pingpong"])).wait().code(1);
    assert_mentions(&client.stderr, &["Couldn't connect"]);
    // Even if the programs are introduced, their packets stay apart.
    let address = run(&mut theirs(&["exec", "node9", "--", "hostname", "-i"])).success().stdout;
    let introduced = format!("exec ibv_rc_pingpong $1 $2 {address}");
    let client = server.connect(&mut ours.on("node1", &["sh", "-c", &introduced, "sh"])).wait().code(1);
    assert_mentions(&client.stderr, &["retry counter exceeded"]);
    assert_eq!(run(&mut theirs(&["counters", "--json"])).json()["ports"], json!([]));

    run(&mut theirs(&["down"])).success();
    Server::start(&mut ours.on("node9", &["ibv_rc_pingpong"]))
        .serve(&mut ours.on("node1", &["ibv_rc_pingpong"]));
}

#[test]
fn exec_becomes_the_command() {
    let fabric = Fabric::up(&[]);
    let process = fabric.spawn("node1", &["sh", "-c", "echo $$"]);
    let pid = process.pid().as_raw_nonzero();
    assert_eq!(process.wait().success().stdout, format!("{pid}\n"));
}

#[test]
fn exec_with_no_command_starts_a_shell() {
    let fabric = Fabric::up(&[]);
    let (input, mut typed) = io::pipe().unwrap();
    typed.write_all(b"cat /sys/class/infiniband/hca0/node_desc\nexit 3\n").unwrap();
    let shell = Process::spawn_with_stdin(fabric.softib(&["exec", "node5"]).env("SHELL", "/bin/sh"), input);
    assert_eq!(shell.wait().code(3).stdout, "node5 hca0\n");
}

#[test]
fn counters_lists_the_ports_that_carried_something() {
    let fabric = Fabric::up(&[]);
    Server::start(&mut fabric.on("node2", &["ibv_rc_pingpong"]))
        .serve(&mut fabric.on("node1", &["ibv_rc_pingpong"]));
    // Two hosts on one leaf: their own ports, and the two that face them.
    assert_eq!(fabric.counters().len(), 4, "{:#?}", fabric.counters());
    let table = run(&mut fabric.softib(&["counters"])).success().stdout;
    assert_mentions(&table, &["node1 hca0", "node2 hca0"]);
    assert!(!table.contains("node3"), "{table}");
}

#[test]
fn a_reader_that_stops_early_causes_no_complaint() {
    let fabric = Fabric::up(&[]);
    for command in ["hosts", "status", "log"] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let output = fabric.softib(&[command]).stdout(writer).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{command}");
    }
}

#[test]
fn a_name_can_be_used_again_after_down() {
    let fabric = Fabric::up(&[]);
    let daemon = fabric.daemon_pid();
    run(&mut fabric.softib(&["down"])).success();
    assert!(!is_running(daemon), "down returns once the daemon has gone");
    run(&mut fabric.softib(&["up", "fat-tree:hosts=4,radix=4,rate=hdr"])).success();
    let info = fabric.run("node4", &["ibv_devinfo", "-v"]).success().stdout;
    assert_eq!(values(&info, "active_speed"), ["50.0 Gbps (64)"]);
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
