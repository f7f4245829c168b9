//! The stand-in for `ssh`. `mpi::remote_shell` has what it shares with `softib-rsh`.

use std::env;
use std::process::Command;

use crate::support::{Fabric, Output, Sandbox, run};

/// Its `ssh` only complains, so no test here can reach the machine's.
const DECOYS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mpi/decoys");

fn with_decoys(mut command: Command) -> Output {
    run(command.env("PATH", format!("{DECOYS}:{}", env::var("PATH").unwrap())).env("SHELL", "/bin/bash"))
}

fn script(text: &str) -> Output {
    with_decoys(Sandbox::new().softib(&["run", "--ssh", "--", "sh", "-c", text]))
}

#[test]
fn it_passes_on_input_and_status_and_uses_the_users_shell() {
    let line =
        "echo typed | ssh -o StrictHostKeyChecking=no -tp 22 me@node9 'hostname; [[ 1 ]] && cat; exit 7'";
    assert_eq!(script(line).code(7).stdout, "node9\ntyped\n");
}

#[test]
fn it_is_on_every_host_that_the_command_reaches() {
    let output = script("ssh node2 ssh node3 hostname; softib exec node4 -- ssh node5 hostname").success();
    assert_eq!(output.stdout, "node3\nnode5\n");
}

#[test]
fn exec_and_env_offer_it_too() {
    let fabric = Fabric::up(&[]);
    let output = with_decoys(fabric.softib(&["exec", "--ssh", "node1", "--", "ssh", "node2", "hostname"]));
    assert_eq!(output.success().stdout, "node2\n");
    let variables = with_decoys(fabric.softib(&["env", "--ssh", "node1"])).success().stdout;
    let output =
        run(Command::new("env").arg("-i").args(variables.lines()).args(["ssh", "node3", "hostname"]));
    assert_eq!(output.success().stdout, "node3\n");
}

#[test]
fn a_name_that_is_no_hosts_is_refused() {
    let refusal = script("ssh node99 true").code(255);
    assert!(refusal.stderr.contains("no host named `node99`"), "{refusal}");
}

#[test]
fn it_can_leave_a_command_in_the_background_and_give_its_version() {
    let line = "ssh -f node2 'until softib log | grep -q opened; do sleep 0.05; done; hostname' | cat &
        ssh -f node3 sleep 1000 && ibv_devinfo >/dev/null; wait; ssh -V";
    let output = script(line).success();
    assert!(output.stdout == "node2\n" && output.stderr.contains("a stand-in for ssh"), "{output}");
}
