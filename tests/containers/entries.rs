//! Ways into a container: as its first process, by a second entry, and from a sandbox within it.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::containers::container::{Container, assert_stock_passed};
use crate::support::{Process, command, run};

/// The container's first process, as the machine numbers it.
fn first_process(unshare: &Process) -> String {
    let pid = unshare.pid().as_raw_nonzero();
    let parent = format!("\nPPid:\t{pid}\n");
    let mut entries = fs::read_dir("/proc").unwrap().flatten();
    let child = entries.find(|entry| {
        fs::read_to_string(entry.path().join("status")).is_ok_and(|text| text.contains(&parent))
    });
    child.unwrap().file_name().into_string().unwrap()
}

#[test]
fn as_the_first_process_run_reaps_orphans_and_passes_on_the_status() {
    let script = "test $PPID = 1
        orphan=$(sh -c 'sleep 0.05 >/dev/null & echo $!')
        while test -e /proc/$orphan; do sleep 0.01; done
        exit 7";
    run(&mut Container::with_every_limit().command(&["softib", "run", "--", "sh", "-ec", script])).code(7);
}

#[test]
fn as_the_first_process_run_can_be_stopped() {
    let container = Container::with("");
    let running = Process::spawn(&mut container.command(&[
        "softib",
        "run",
        "--",
        "sh",
        "-c",
        "echo ready; exec sleep 300",
    ]));
    running.wait_for_stdout("ready");
    kill_process(Pid::from_raw(first_process(&running).parse().unwrap()).unwrap(), Signal::TERM).unwrap();
    // The first process cannot die of its own signal, so it exits as a shell would report one.
    running.wait().code(128 + libc::SIGTERM);
}

#[test]
fn a_second_entry_finds_the_fabric() {
    let container = Container::with("noexec small_shm read_only_root read_only_tmp");
    let running =
        Process::spawn(&mut container.command(&["sh", "-c", "softib up && echo ready && exec sleep 300"]));
    running.wait_for_stdout("ready");
    let mut enter = command("nsenter");
    enter.args([
        "--target",
        &first_process(&running),
        "--user",
        "--mount",
        "--net",
        "--pid",
        "--preserve-credentials",
    ]);
    assert_stock_passed(&run(enter.args(["env", "-i", "PATH=/mnt/bin:/usr/bin:/bin", "stock.sh"])).success());
}

/// Runners such as Bazel give each test a process namespace, in which the daemon has no id.
#[test]
fn programs_in_a_process_namespace_of_their_own_reach_the_fabric() {
    let script =
        "softib run --require-traffic --allow unsent-requests -- unshare --pid --fork --mount-proc stock.sh";
    assert_stock_passed(&Container::with("").script(script));
}
