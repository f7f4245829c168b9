//! Limits on the size of files (`ulimit -f`) and on address space (`ulimit -v`).

use crate::support::desk::Desk;
use crate::support::printed::assert_has;
use crate::support::runner::{self, Placement};
use crate::support::{Fabric, Output, SOFTIB, Sandbox, compile, run};

fn program() -> String {
    compile("ulimits", &["containers/c/ulimits.c", "support/c/lib"], &["-libverbs", "-ldl", "-pthread"])
}

/// Runs `softib LINE` where a file may have so many bytes.
fn limited(sandbox: &Sandbox, desk: &Desk, bytes: u64, line: &str) -> Output {
    let mut command = sandbox.command("prlimit");
    run(command.args([&format!("--fsize={bytes}"), SOFTIB]).args(line.split(' ')).current_dir(desk.path("")))
}

#[test]
fn a_program_that_may_write_no_file_moves_data() {
    let fabric = Fabric::up(&[]);
    // Its output goes through a pipe, since a file would end it.
    let script = "set -o pipefail; prlimit --fsize=0 \"$@\" 2>&1 | cat";
    let case = [&runner::program(), "send", "rc", "two_hosts", "node1"];
    let mut command = fabric.on("node1", &["bash", "-c", script, "bash"]);
    command.args(case);
    runner::judge(&fabric, command, Placement::two_hosts);
}

#[test]
fn a_fabric_works_within_a_small_limit_on_files() {
    let sandbox = Sandbox::new();
    limited(&sandbox, &Desk::new(), 8 << 20, "up").success();
    let fabric = Fabric::in_sandbox(sandbox);
    runner::check_on(&fabric, "send", "rc", Placement::two_hosts);
    let case = runner::command(&fabric, &program(), "queues_past_the_limit_on_files", "rc", Placement::solo);
    runner::judge(&fabric, case, Placement::solo);
}

#[test]
fn what_needs_a_larger_file_is_refused_in_plain_words() {
    let (sandbox, desk) = (Sandbox::new(), Desk::new());
    for (bytes, line) in [(100_000, "run -- true"), (8 << 20, "run --fabric fat-tree:hosts=4096 -- true")] {
        assert_has(&limited(&sandbox, &desk, bytes, line).code(2).stderr, &["`ulimit -f` allows"]);
    }
    assert_has(&limited(&sandbox, &desk, 1000, "route -o tables").code(2).stderr, &["File too large"]);
    assert_eq!(desk.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn a_recording_that_a_program_cannot_write_does_not_end_it() {
    let script = "set -o pipefail; prlimit --fsize=0 \"$@\" 2>&1 | cat && echo passed";
    let (sandbox, desk) = (Sandbox::new(), Desk::new());
    let mut command = sandbox.softib(&["run", "--record", "job", "--", "bash", "-c", script, "bash"]);
    command.args([&runner::program(), "send", "rc", "two_hosts", "node1"]).current_dir(desk.path(""));
    let output = run(&mut command).code(2);
    assert!(output.stdout.ends_with("passed\n") && output.stderr.contains("ulimit -f"), "{output}");
}

#[test]
fn a_peer_costs_little_address_space() {
    let fabric = Fabric::up(&[]);
    let case =
        runner::command(&fabric, &program(), "many_peers_in_little_address_space", "rc", Placement::solo);
    runner::judge(&fabric, case, Placement::solo);
}
