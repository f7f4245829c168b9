//! Completion channels, asynchronous events and rdma_cm's channels, under event loops in three languages.
//! Each program loads libibverbs and librdmacm with `dlopen`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::support::{Fabric, Process, compile};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/channels");
const RIG: [&str; 2] = ["channels/c/rig.c", "support/c/lib/check.c"];
const KINDS: [&str; 3] = ["completions", "async", "cm"];
const ROUNDS: u32 = 100_000;
const FEW_ROUNDS: u32 = 1000;
/// The rig itself notices a lost wake-up, however long the rounds take on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(1200);

/// The folder that holds `librig.so`.
fn rig_folder() -> PathBuf {
    let library = compile("librig.so", &RIG, &["-shared", "-fPIC", "-ldl", "-pthread"]);
    Path::new(&library).parent().unwrap().to_owned()
}

fn in_c(way: &str) -> Vec<String> {
    vec![compile("loops", &["channels/c", RIG[1]], &["-ldl", "-pthread"]), way.to_owned()]
}

fn in_python() -> Vec<String> {
    vec!["python3".to_owned(), format!("{FOLDER}/asyncio_loop.py")]
}

fn in_rust() -> Vec<String> {
    let target = concat!(env!("CARGO_TARGET_TMPDIR"), "/tokio-loop");
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["build", "--examples", "--locked", "--target-dir", target])
        .current_dir(format!("{FOLDER}/tokio"));
    cargo.env("LIBRARY_PATH", rig_folder()).env("CARGO_BUILD_BUILD_DIR", target);
    Process::spawn(&mut cargo).wait_within(PATIENCE).success();
    vec![format!("{target}/debug/examples/tokio-loop")]
}

#[track_caller]
fn follow(program: &[String], rounds: u32, kinds: &[&str]) {
    let fabric = Fabric::up(&[]);
    let mut command = fabric.on("node1", &[]);
    command.args(program).arg(rounds.to_string()).args(kinds).env("LD_LIBRARY_PATH", rig_folder());
    let output = Process::spawn(&mut command).wait_within(PATIENCE).success();
    let expected: String = kinds.iter().map(|kind| format!("{rounds} rounds of {kind}\n")).collect();
    assert_eq!(output.stdout, expected);
    if kinds.contains(&"completions") {
        assert!(fabric.port("node1 hca0", 1).rcv_packets >= rounds.into());
    }
}

#[test]
fn edge_triggered_epoll_loses_no_wake_up() {
    follow(&in_c("epoll"), ROUNDS, &["completions"]);
    follow(&in_c("epoll"), FEW_ROUNDS, &["async", "cm"]);
}

#[test]
fn asyncio_loses_no_wake_up() {
    follow(&in_python(), ROUNDS, &["completions"]);
    follow(&in_python(), FEW_ROUNDS, &["async", "cm"]);
}

#[test]
fn tokio_loses_no_wake_up() {
    let program = in_rust();
    follow(&program, ROUNDS, &["completions"]);
    follow(&program, FEW_ROUNDS, &["async", "cm"]);
}

#[test]
#[ignore = "each round of rdma_cm takes six calls to the daemon; `make soak` runs it"]
fn no_loop_loses_a_wake_up_of_any_kind() {
    follow(&in_c("epoll"), ROUNDS, &["async", "cm"]);
    follow(&in_python(), ROUNDS, &["async", "cm"]);
    follow(&in_rust(), ROUNDS, &["async", "cm"]);
}

/// With librdmacm unloaded in between, too.
#[test]
fn edge_triggered_epoll_drains_a_backlog() {
    follow(&in_c("backlog"), FEW_ROUNDS, &["cm", "completions", "async", "cm"]);
}

#[test]
fn poll_and_select_are_exact() {
    follow(&in_c("poll"), FEW_ROUNDS, &KINDS);
    follow(&in_c("select"), FEW_ROUNDS, &KINDS);
}

#[test]
fn signals_restart_or_interrupt_a_blocked_reader() {
    follow(&in_c("restarted"), FEW_ROUNDS, &KINDS);
    follow(&in_c("interrupted"), FEW_ROUNDS, &KINDS);
}

#[test]
fn a_blocked_reader_can_be_cancelled() {
    follow(&in_c("cancelled"), 200, &KINDS);
}
