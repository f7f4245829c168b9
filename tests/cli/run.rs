//! `softib run`: a private fabric for one command.

use std::io::Write;
use std::{fs, io};

use tempfile::TempDir;

use crate::cli::helpers::{
    FAILING_VERB, FAILING_VERB_SIZE, TWO_HOSTS, assert_mentions, lines_until_ready, softib,
};
use crate::support::pair::{free_port, wait_for_listener};
use crate::support::{Fabric, Output, Process, SOFTIB, Sandbox, run};

const WHERE_AM_I: [&str; 2] = ["cat", "/sys/class/infiniband/hca0/node_desc"];

#[test]
fn the_command_runs_on_the_first_host_or_the_chosen_one() {
    assert_eq!(softib(&[&["run", "--"][..], &WHERE_AM_I].concat()).success().stdout, "node1 hca0\n");
    let chosen = softib(&[&["run", "--on", "node9", "--"][..], &WHERE_AM_I].concat());
    assert_eq!(chosen.success().stdout, "node9 hca0\n");
}

#[test]
fn the_fabric_may_be_a_recipe_or_standard_input() {
    let recipe = softib(&["run", "--fabric", "fat-tree:hosts=3,radix=4", "--", "softib", "hosts"]);
    assert_eq!(recipe.success().stdout, "node1\nnode2\nnode3\n");

    let sandbox = Sandbox::new();
    let (input, mut typed) = io::pipe().unwrap();
    typed.write_all(TWO_HOSTS.as_bytes()).unwrap();
    drop(typed);
    let mut command = sandbox.softib(&["run", "--fabric", "-", "--", "softib", "hosts"]);
    assert_eq!(Process::spawn_with_stdin(&mut command, input).wait().success().stdout, "left\nright\n");
}

#[test]
fn each_run_has_a_fabric_of_its_own() {
    let fabric = Fabric::up(&["fat-tree:hosts=2,radix=4"]);
    let script = "echo $SOFTIB_FABRIC; softib hosts | wc -l; echo ready; sleep 600";
    let runs = [(); 2].map(|()| Process::spawn(&mut fabric.softib(&["run", "--", "sh", "-c", script])));
    let [first, second] = runs.each_ref().map(lines_until_ready);
    assert_ne!(first[0], second[0]);
    assert_eq!([&first[1], &second[1]], ["16", "16"]);
    assert_eq!(fabric.status()["hosts"], 2);
}

#[test]
fn a_run_inside_a_run_leaves_the_outer_fabric_alone() {
    let script = "softib run --fabric fat-tree:hosts=2,radix=4 -- sh -c 'softib hosts; ibv_devinfo -l' \
                  && softib hosts | wc -l && ibv_devinfo -l";
    let output = softib(&["run", "--", "sh", "-c", script]).success();
    let words: Vec<_> = output.stdout.split_whitespace().collect();
    assert_eq!(words.join(" "), "node1 node2 1 HCA found: hca0 16 1 HCA found: hca0");
}

#[test]
fn the_command_may_bring_its_own_fabric_down() {
    softib(&["run", "--", "sh", "-c", "softib down && exit 7"]).code(7);
}

#[test]
fn a_failed_command_is_followed_by_the_reasons() {
    let output = softib(&[&["run", "--"][..], &FAILING_VERB].concat()).code(1);
    assert_mentions(&output.stderr, &["node1", "CQ", FAILING_VERB_SIZE]);
    assert!(!output.stdout.contains(FAILING_VERB_SIZE), "{output}");
}

#[test]
fn a_failed_work_request_is_explained_with_both_sizes() {
    let output = run_pingpong(&[], "-s 1024", "-s 4096").code(1);
    assert_mentions(&output.stderr, &["node1", "node9", "4,096", "1,024"]);
}

#[test]
fn a_command_that_succeeds_is_followed_by_nothing() {
    let script = format!("{} 2>/dev/null; true", FAILING_VERB.join(" "));
    let output = softib(&["run", "--", "sh", "-c", &script]).success();
    assert_eq!(output.stderr, "");
}

#[test]
fn the_log_can_be_kept_whether_or_not_the_command_fails() {
    let folder = TempDir::new().unwrap();
    for code in [0, 1] {
        let log = folder.path().join(format!("fabric {code}.log"));
        let script = format!("{}; exit {code}", FAILING_VERB.join(" "));
        softib(&["run", "--log", log.to_str().unwrap(), "--", "sh", "-c", &script]).code(code);
        assert_mentions(&fs::read_to_string(log).unwrap(), &["node1", FAILING_VERB_SIZE]);
    }
}

#[test]
fn a_log_that_cannot_be_written_is_refused_before_the_command_runs() {
    let output = softib(&["run", "--log", "/no/such/folder/log", "--", "echo", "ran"]).code(2);
    assert_mentions(&output.stderr, &["/no/such/folder/log"]);
    assert_eq!(output.stdout, "");
}

#[test]
fn require_traffic_fails_a_run_that_moved_no_data() {
    // Bringing the subnet up and opening a device are not traffic.
    let idle = softib(&["run", "--require-traffic", "--", "ibv_devinfo"]).code(1);
    assert_mentions(&idle.stderr, &["no data"]);
    softib(&["run", "--require-traffic", "--", "sh", "-c", "exit 7"]).code(7);
    run_pingpong(&["--require-traffic"], "-n 1", "-n 1").success();
}

#[test]
fn require_traffic_can_ask_for_an_amount_of_payload() {
    run_pingpong(&["--require-traffic=8K"], "-n 1", "-n 1").success();
    let short = run_pingpong(&["--require-traffic=8193"], "-n 1", "-n 1").code(1);
    assert_mentions(&short.stderr, &["only 8,192 bytes", "8,193"]);
}

#[test]
fn a_pipe_from_the_command_ends_with_it() {
    // A daemon that kept the pipe open would hang the reader.
    let sandbox = Sandbox::new();
    let mut shell = sandbox.command("sh");
    shell.args(["-c", r#""$0" run -- echo through 2>&1 | cat"#, SOFTIB]);
    assert_eq!(run(&mut shell).success().stdout, "through\n");
}

/// One `softib run OPTIONS...` of a script with a pingpong's server on node9 and its client on node1.
fn run_pingpong(options: &[&str], server_options: &str, client_options: &str) -> Output {
    let port = free_port();
    let script = format!(
        "softib exec node9 -- ibv_rc_pingpong -p {port} {server_options} &
         read listening; ibv_rc_pingpong -p {port} {client_options} 127.0.0.1; status=$?
         wait; exit $status"
    );
    let sandbox = Sandbox::new();
    let (input, listening) = io::pipe().unwrap();
    let mut command = sandbox.softib(&["run"]);
    let process = Process::spawn_with_stdin(command.args(options).args(["--", "sh", "-c", &script]), input);
    wait_for_listener(&process, port);
    drop(listening);
    process.wait()
}
