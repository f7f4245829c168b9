//! `softib log`.

use crate::cli::helpers::{FAILING_VERB, FAILING_VERB_SIZE, assert_mentions, failures};
use crate::support::pair::Server;
use crate::support::{Fabric, Process, run};

#[test]
fn a_failed_verb_is_in_the_log_once_its_program_has_ended() {
    let fabric = Fabric::up(&[]);
    assert_mentions(&fabric.log(), &["subnet"]);
    fabric.run("node7", &FAILING_VERB).code(1);
    let failures = failures(&fabric);
    assert_eq!(failures.lines().count(), 1, "{failures}");
    assert_mentions(&failures, &["node7", "CQ", FAILING_VERB_SIZE]);
}

#[test]
fn programs_that_succeed_log_no_failure() {
    let fabric = Fabric::up(&[]);
    fabric.run("node1", &["ibv_devinfo", "-v"]).success();
    for words in [&["ibv_rc_pingpong"][..], &["ibv_ud_pingpong", "-e"], &["ib_write_bw", "-F", "-n", "5"]] {
        Server::start(&mut fabric.hastened("node9", words)).serve(&mut fabric.hastened("node1", words));
    }
    assert_eq!(failures(&fabric), "");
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
