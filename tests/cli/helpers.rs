//! Small things that several of these tests need.

use std::fs;
use std::process::Command;

use rustix::process::Pid;

use crate::support::{Fabric, Output, Process, Sandbox, run};

/// Two hosts on one switch, in ibsim's short form.
pub const TWO_HOSTS: &str = r#"Switch 8 "edge"
[1] "left"[1]
[2] "right"[1]

Hca 1 "left"
[1] "edge"[1]

Hca 1 "right"
[1] "edge"[2]
"#;

/// A stock program that fails by itself, as no adapter has a CQ this long.
pub const FAILING_VERB: [&str; 3] = ["ibv_rc_pingpong", "-r", "123456788"];
/// The size that `FAILING_VERB` asks for, which the explanation must give.
pub const FAILING_VERB_SIZE: &str = "123,456,789";

/// Runs `softib ARGS...` where no fabric is up.
#[track_caller]
pub fn softib(args: &[&str]) -> Output {
    run(&mut Sandbox::new().softib(args))
}

/// Fails the test unless `text` has each of `phrases`, in any letter case.
#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.to_lowercase().contains(&phrase.to_lowercase()), "no {phrase:?} in:\n{text}");
    }
}

/// The lines of the log that explain a failure.
pub fn failures(fabric: &Fabric) -> String {
    let is_failure = |line: &&str| line.split_whitespace().nth(1) == Some("failure");
    fabric.log().split_inclusive('\n').filter(is_failure).collect()
}

/// Waits for a script to print `ready`, and returns the lines before it.
#[track_caller]
pub fn lines_until_ready(script: &Process) -> Vec<String> {
    script.wait_for_stdout("ready\n");
    script.stdout().lines().take_while(|line| *line != "ready").map(str::to_owned).collect()
}

/// An orphan that has ended stays listed if the container's first process never waits for it.
pub fn is_running(pid: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero()));
    status.is_ok_and(|status| !status.contains("\nState:\tZ") || !status.contains("\nThreads:\t1\n"))
}

/// A command whose further arguments run where `folders`, shell patterns joined by colons, look empty.
pub fn hiding(sandbox: &Sandbox, folders: &str) -> Command {
    let script = r#"IFS=:; for folder in $0; do
        [ ! -d "$folder" ] || mount -t tmpfs none "$folder" || exit 99
    done; exec "$@""#;
    let mut command = sandbox.unshare_mounts();
    command.args(["sh", "-c", script, folders]);
    command
}
