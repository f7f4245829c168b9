//! Standard input, standard output and pipes in the place of files.

use std::io;
use std::process::Stdio;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;

use crate::cli::helpers::softib;
use crate::support::desk::Desk;
use crate::support::printed::assert_has;
use crate::support::{Fabric, Process, SOFTIB, Sandbox, wait_until};

#[test]
fn a_reader_that_has_gone_changes_neither_the_work_nor_the_status() {
    let (fabric, desk) = (Fabric::up(&[]), Desk::new());
    fabric.ask("link down node9");
    for (line, code) in [
        ("path node1 node9", 1),
        ("counters", 0),
        ("log --follow", 0),
        ("route torus:dims=5x5 --engine minhop -o -", 1),
        ("run --name other --record - -- false", 1),
        ("sim --size 1K --flows - --ports ports.csv", 0),
    ] {
        let (_, unread) = io::pipe().unwrap();
        let mut command = fabric.softib(&Vec::from_iter(line.split(' ')));
        let status = command.current_dir(desk.path("")).stdout(unread).stderr(Stdio::null()).status();
        assert_eq!(status.unwrap().code(), Some(code), "{line}");
    }
    assert!(desk.read("ports.csv").lines().count() > 1);
}

#[test]
fn a_run_that_waits_for_a_reader_can_be_ended() {
    let (sandbox, desk) = (Sandbox::new(), Desk::new());
    mkfifoat(CWD, desk.path("pipe"), Mode::RWXU).unwrap();
    let mut command = sandbox.command(SOFTIB);
    let run = Process::spawn(
        command.args(["run", "--record", "pipe", "--", "echo", "over"]).current_dir(desk.path("")),
    );
    run.wait_for_stdout("over");
    wait_until("it ends", || {
        run.signal(Signal::TERM);
        run.has_ended()
    });
    assert_eq!(std::fs::read_dir(desk.path("")).unwrap().count(), 1);
}

#[test]
fn the_log_can_go_to_standard_output() {
    assert_has(&softib(&["run", "--log", "-", "--", "true"]).success().stdout, &["fabric started"]);
}

#[test]
fn only_one_input_can_be_standard_input() {
    for line in
        ["up - --tables -", "run --fabric - --scenario - -- true", "check - --against -", "sim - -t -"]
    {
        assert_has(&softib(&Vec::from_iter(line.split(' '))).code(2).stderr, &["only one of the inputs"]);
    }
}
