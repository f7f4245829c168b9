//! The fabric waits for nobody's pipe or disk, and catches up afterwards.

use std::io::{self, Read};
use std::process::Stdio;

use tempfile::NamedTempFile;

use crate::support::{SOFTIB, Sandbox, file_of, path, run, wait_until};

const PULLS: usize = 1000;

/// A scenario that logs more than the 64 KiB which a pipe holds.
fn many_faults() -> NamedTempFile {
    file_of(&"link down node9\nlink up node9\n".repeat(PULLS))
}

#[test]
fn a_paused_reader_of_the_log_holds_nothing_up_and_misses_nothing() {
    let sandbox = Sandbox::new();
    let (mut reader, writer) = io::pipe().unwrap();
    let mut command =
        sandbox.softib(&["run", "--name", sandbox.name(), "--sm", "none", "--log", "-", "--", "cat"]);
    let mut child = command.stdin(Stdio::piped()).stdout(writer).stderr(Stdio::null()).spawn().unwrap();
    drop(command);
    wait_until("the fabric is up", || run(&mut sandbox.softib(&["status"])).status.success());

    run(&mut sandbox.softib(&["scenario", path(&many_faults())])).success();
    let log = run(&mut sandbox.softib(&["log"])).success().stdout;
    assert!(log.len() > 100_000, "the pipe never filled: {}", log.len());
    run(&mut sandbox.softib(&["down"])).success();

    drop(child.stdin.take());
    let mut copy = String::new();
    reader.read_to_string(&mut copy).unwrap();
    assert!(child.wait().unwrap().success());
    assert!(copy.starts_with(&log) && copy.ends_with("fabric stopped\n"));
}

#[test]
fn a_log_that_cannot_be_written_is_reported() {
    let output = run(&mut Sandbox::new().softib(&["run", "--log", "/dev/full", "--", "true"])).success();
    assert!(output.stderr.contains("the log is cut short: No space left"), "{output}");
}

#[test]
fn sysfs_and_the_log_catch_up_once_a_full_disk_has_room() {
    let script = r#"mount -t tmpfs -o size=16m,mode=700 none "$SOFTIB_RUNTIME_DIR"
        exec "$0" run -- sh -ec '
            state=/sys/class/infiniband/hca0/ports/1/state
            cat /dev/zero >"$SOFTIB_RUNTIME_DIR/filler" 2>/dev/null || true
            softib scenario "$0" >/dev/null
            softib link down node1 >/dev/null
            cat $state
            rm "$SOFTIB_RUNTIME_DIR/filler"
            until grep -q DOWN $state && grep -q "up to date again" "$SOFTIB_RUNTIME_DIR/$SOFTIB_FABRIC/log"; do
                sleep 0.01
            done
            softib log' "$1""#;
    let output =
        run(Sandbox::new().unshare_mounts().args(["sh", "-ec", script, SOFTIB, path(&many_faults())]))
            .success();
    assert!(output.stdout.starts_with("4: ACTIVE"), "the disk was not full: {output}");
    let about = |word| output.stdout.lines().filter(|line| line.contains(word)).count();
    assert_eq!([about("fault: "), about("out of date")], [2 * PULLS + 1, 1]);
}
