//! `softib log`.

use crate::helpers::{FAILING_VERB, FAILING_VERB_SIZE, assert_mentions};
use crate::pair::Server;
use crate::support::{Fabric, Process, run};

#[test]
fn a_failed_verb_is_in_the_log_once_its_program_has_ended() {
    let fabric = Fabric::up(&[]);
    assert_mentions(&fabric.log(), &["subnet"]);
    fabric.run("node7", &FAILING_VERB).code(1);
    let log = fabric.log();
    let lines: Vec<_> = log.lines().filter(|line| line.contains(FAILING_VERB_SIZE)).collect();
    assert_eq!(lines.len(), 1, "{log}");
    assert_mentions(lines[0], &["node7", "CQ"]);
}

#[test]
fn programs_that_succeed_add_nothing() {
    let fabric = Fabric::up(&[]);
    let before = fabric.log();
    fabric.run("node1", &["ibv_devinfo", "-v"]).success();
    for words in [&["ibv_rc_pingpong"][..], &["ibv_ud_pingpong", "-e"], &["ib_write_bw", "-F", "-n", "5"]] {
        Server::start(&mut fabric.on("node9", words)).serve(&mut fabric.on("node1", words));
    }
    assert_eq!(fabric.log(), before);
}

#[test]
fn follow_shows_the_past_then_what_happens_and_ends_with_the_fabric() {
    let fabric = Fabric::up(&[]);
    fabric.run("node3", &FAILING_VERB).code(1);
    let follower = Process::spawn(&mut fabric.softib(&["log", "--follow"]));
    follower.wait_for_stdout("node3");
    fabric.run("node4", &FAILING_VERB).code(1);
    follower.wait_for_stdout("node4");

    let whole = fabric.log();
    run(&mut fabric.softib(&["down"])).success();
    let followed = follower.wait().success();
    assert!(followed.stdout.starts_with(&whole), "{followed}\nbut the log was\n{whole}");
}
