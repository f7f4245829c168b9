//! The options that make `run` and `up` a gate: modes, hazards, and the least traffic.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use rustix::process::{Pid, Signal, kill_process};
use softib_control::Connection;
use softib_control::device::ReportHazard;
use softib_control::opening::OpenDevice;
use softib_verbs::Hazard;

use crate::cli::helpers::{assert_mentions, softib};
use crate::support::pair::Server;
use crate::support::{Fabric, Output, Process, Sandbox, run, runner};

/// Opens a device as an adapter would, and reports hazards through it.
fn report(sandbox: &Sandbox, kinds: &[Hazard]) {
    let daemon = Connection::to(&sandbox.runtime_dir().join(sandbox.name())).unwrap();
    let (memory, (_doorbell, ringer)) = (File::open("/dev/null").unwrap(), io::pipe().unwrap());
    let opening = OpenDevice { host: "node1".to_owned(), device: 0, program: "bug".to_owned() };
    daemon.call_with(opening, &[memory.as_fd(), ringer.as_fd()]).unwrap();
    for &kind in kinds {
        let (text, cure) = ("node1 QP 0x12: it is wrong".to_owned(), "Mend it".to_owned());
        daemon.notify(ReportHazard { kind, text, cure, places: Vec::new() }).unwrap();
    }
}

/// A `run` of `script`, which begins once `action` is done.
fn run_after(options: &[&str], script: &str, action: impl FnOnce(&Sandbox)) -> Output {
    let (sandbox, (input, go)) = (Sandbox::new(), io::pipe().unwrap());
    let mut command = sandbox.softib(&["run", "--name", sandbox.name()]);
    command.args(options).args(["--", "sh", "-c", &format!("echo ready; read go; {script}")]);
    let process = Process::spawn_with_stdin(&mut command, input);
    process.wait_for_stdout("ready");
    action(&sandbox);
    drop(go);
    process.wait()
}

fn run_with_hazards(options: &[&str], script: &str) -> Output {
    run_after(options, script, |sandbox| {
        report(sandbox, &[Hazard::Unfenced, Hazard::StaleKey, Hazard::Unfenced])
    })
}

#[test]
fn status_shows_a_mode_that_is_not_the_default() {
    for (options, mode, seed, ending) in [
        (&["--memlock", "inherit"][..], "default", 1, "routed by"),
        (&["--lenient", "--memlock", "64M"], "lenient", 1, "; lenient"),
        (&["--strict", "--seed", "7"], "strict", 7, "; strict, with seed 7"),
    ] {
        let fabric = Fabric::up(options);
        let (status, text) = (fabric.status(), fabric.ask("status"));
        assert!(status["mode"] == mode && status["seed"] == seed, "{status}");
        assert!(text.contains(ending) && !text.contains("; default"), "{text}");
    }
}

#[test]
fn wrong_settings_are_refused_with_what_to_give() {
    for (options, advice) in [
        ("--strict --lenient", "cannot be used with"),
        ("--memlock lots", "inherit"),
        ("--allow fence", "too-many-reads"),
        ("--require-traffic=lots", "64K"),
        ("--netns --count-ip", "--require-traffic"),
        ("--require-traffic --count-ip", "--netns"),
    ] {
        let words = Vec::from_iter(["run"].into_iter().chain(options.split(' ')).chain(["--", "true"]));
        assert_mentions(&softib(&words).code(2).stderr, &[advice]);
    }
}

#[test]
fn a_run_that_passes_prints_each_hazard_once() {
    let stderr = run_with_hazards(&[], "true").success().stderr;
    let lines = Vec::from_iter(stderr.lines());
    assert_eq!(lines.len(), 2, "{stderr}");
    assert_mentions(lines[0], &["hazard: node1 QP 0x12", "[unfenced]", "(and 1 more like it)"]);
    assert_mentions(lines[1], &["[stale-key]"]);
}

#[test]
fn strict_fails_on_a_hazard_unless_it_is_allowed_or_the_command_fails() {
    assert_mentions(&run_with_hazards(&["--strict"], "true").code(1).stderr, &["3 hazards", "--allow"]);
    assert_mentions(&run_with_hazards(&["--strict"], "exit 7").code(7).stderr, &["[unfenced]"]);
    let one_allowed = run_with_hazards(&["--strict", "--allow", "unfenced"], "true").code(1);
    assert!(one_allowed.stderr.contains("stale-key") && !one_allowed.stderr.contains("unfenced"));
    assert_eq!(run_with_hazards(&["--strict", "--allow", "unfenced,stale-key"], "true").success().stderr, "");
}

#[test]
fn strict_misses_no_hazard_of_a_fabric_that_ends_early() {
    assert_mentions(&run_with_hazards(&["--strict"], "softib down").code(1).stderr, &["[unfenced]"]);
    let killed = run_after(&["--strict"], "true", |sandbox| {
        let pid = run(&mut sandbox.softib(&["status", "--json"])).json()["pid"].as_i64().unwrap();
        kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
    });
    assert_mentions(&killed.code(1).stderr, &["hazards may have been missed"]);
}

#[test]
fn a_fabric_that_stays_counts_and_lists_its_hazards() {
    let fabric = Fabric::up(&["--allow", "stale-key"]);
    fabric.allow_hazards();
    report(&fabric, &[Hazard::StaleKey, Hazard::Unfenced]);
    assert_eq!(fabric.status()["hazards"], 1);
    assert_mentions(&fabric.ask("status"), &["hazards: 1"]);
    let listed = fabric.ask("log --level hazard");
    assert!(listed.lines().count() == 1 && listed.split_whitespace().nth(1) == Some("hazard"), "{listed}");
}

#[test]
fn payload_is_counted_exactly_for_each_operation() {
    for (words, payload) in [
        (&["ibv_rc_pingpong", "-s", "1001", "-n", "5"][..], 2 * 5 * 1001),
        (&["ib_write_bw", "-F", "-s", "9001", "-n", "5"], 5 * 9001),
        (&["ib_read_bw", "-F", "-s", "9001", "-n", "5"], 5 * 9001),
        (&["ib_atomic_bw", "-F", "-n", "5"], 5 * 8),
    ] {
        // A lossy cable makes the sender count packet by packet.
        for is_lossy in [false, true] {
            let fabric = Fabric::up(&[]);
            is_lossy.then(|| fabric.ask("link lose node1 0.000001%"));
            Server::start(&mut fabric.hastened("node9", words)).serve(&mut fabric.hastened("node1", words));
            assert_eq!(fabric.status()["rdma_bytes"], payload, "{words:?}");
        }
    }
}

#[test]
fn empty_messages_are_traffic_but_no_payload() {
    let case = [&runner::program(), "empty_rdma_needs_no_key", "rc", "two_hosts", "node1"];
    softib(&[&["run", "--require-traffic", "--"][..], &case].concat()).success();
    let short = softib(&[&["run", "--require-traffic=1", "--"][..], &case].concat()).code(1);
    assert_mentions(&short.stderr, &["only 0 bytes"]);
}
