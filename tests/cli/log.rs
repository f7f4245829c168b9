//! `softib log`.

use serde_json::{Value, json};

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

#[test]
fn json_has_an_object_for_each_line_and_a_level_selects_lines() {
    let fabric = Fabric::up(&[]);
    fabric.run("node7", &FAILING_VERB).code(1);
    let follower = Process::spawn(&mut fabric.softib(&["log", "--follow", "--json", "--level", "failure"]));
    fabric.says("node3", "cat /sys/class/infiniband/hca0/ports/1/gids/3");
    follower.wait_for_stdout("node3");

    let parse = |text: &str| Vec::from_iter(text.lines().map(|line| line.parse::<Value>().unwrap()));
    let (objects, text) = (parse(&fabric.ask("log --json")), fabric.log());
    assert_eq!(objects.len(), text.lines().count());
    for (object, line) in objects.iter().zip(text.lines()) {
        let [level, message] = ["level", "message"].map(|key| object[key].as_str().unwrap());
        assert_eq!(format!("{:10.3} {level:7} {message}", object["time"].as_f64().unwrap()), line);
    }
    let source = |object: &Value| json!([object["kind"], object["host"]]);
    assert_eq!(source(&objects[0]), json!(["fabric", null]));
    assert_eq!(fabric.ask("log --level failure,hazard"), failures(&fabric));

    run(&mut fabric.softib(&["down"])).success();
    let followed = Vec::from_iter(parse(&follower.wait().success().stdout).iter().map(source));
    assert_eq!(followed, [json!(["verbs", "node7"]), json!(["host", "node3"])]);
}
