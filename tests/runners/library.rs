//! The `softib-testing` crate.

use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, thread};

use rustix::process::Signal;
use softib_testing::{Builder, Fabric};

use crate::support::{DEADLINE, Process, SOFTIB, run, wait_until};

fn builder() -> Builder {
    Fabric::builder().program(SOFTIB)
}

fn folder_of(fabric: &Fabric) -> PathBuf {
    run(fabric.softib().args(["status", "--json"])).json()["directory"].as_str().unwrap().into()
}

#[test]
fn commands_on_two_hosts_exchange_data() {
    let fabric = builder().topology("fat-tree:hosts=4").start().unwrap();
    assert_eq!(fabric.hosts().unwrap(), ["node1", "node2", "node3", "node4"]);
    assert_eq!(fabric.data_packets().unwrap(), 0);
    let server = Process::spawn(fabric.command("node4", "rping").args(["-s", "-V", "-C", "10"]));
    fabric.wait_for_log("node4: rdma_cm listens", DEADLINE).unwrap();
    run(fabric.command("node1", "rping").args(["-c", "-V", "-C", "10", "-a", "node4"])).success();
    server.wait().success();
    assert!(fabric.data_packets().unwrap() >= 40);
    assert_eq!(
        fabric.wait_for_log("never said", Default::default()).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
}

#[test]
fn dropping_it_ends_its_programs_and_leaves_nothing() {
    let fabric = builder().start().unwrap();
    let (folder, server) = (folder_of(&fabric), Process::spawn(fabric.command("node2", "rping").arg("-s")));
    fabric.wait_for_log("listens", DEADLINE).unwrap();
    drop(fabric);
    assert!(server.has_ended() && !folder.exists());
    assert_eq!(server.wait().status.signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn a_failure_to_start_says_why() {
    let error = builder().topology("fat-tree:hosts=none").start().unwrap_err();
    assert!(error.to_string().contains("hosts"), "{error}");
    let error = builder().program("/nonexistent/softib").start().unwrap_err();
    assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains("SOFTIB"), "{error}");
}

/// Runs the calling test again in a process of its own, where this returns `None`.
fn in_a_process_of_its_own() -> Option<Process> {
    const INNER: &str = "SOFTIB_INNER_TEST";
    env::var_os(INNER).is_none().then(|| {
        let mut again = Command::new(env::current_exe().unwrap());
        Process::spawn(
            again.args(["--exact", "--nocapture", thread::current().name().unwrap()]).env(INNER, "1"),
        )
    })
}

#[test]
fn the_fabric_of_a_killed_test_stops() {
    let Some(test) = in_a_process_of_its_own() else {
        let fabric = builder().start().unwrap();
        println!("<{}>", folder_of(&fabric).display());
        return thread::sleep(DEADLINE);
    };
    test.wait_for_stdout(">");
    let folder = PathBuf::from(test.stdout().split(['<', '>']).nth(1).unwrap());
    assert!(folder.exists());
    test.signal(Signal::KILL);
    wait_until("the fabric is gone", || !folder.exists());
}

#[test]
fn a_failed_test_shows_why_verbs_failed() {
    let Some(test) = in_a_process_of_its_own() else {
        let fabric = builder().start().unwrap();
        return drop(run(fabric.command("node1", "rping").args(["-c", "-a", "node2"])).success());
    };
    let output = test.wait().code(101);
    assert!(output.stderr.contains("nothing listens there"), "{output}");
}
