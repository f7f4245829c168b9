//! However a fabric ends, its programs are told and nothing is left.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, kill_process_group, prlimit};
use serde_json::Value;
use tempfile::TempDir;

use crate::cli::helpers::{assert_mentions, is_running, lines_until_ready};
use crate::support::pair::Server;
use crate::support::{Fabric, Process, SOFTIB, Sandbox, run, wait_until};

/// Prints its fabric's status, then the ids of itself, a child, an orphan and one in a new session.
const FAMILY: &str = "ibv_devinfo >/dev/null; softib status --json | tr -d '\\n'; echo; echo $$
    sleep 300 & echo $!
    (sleep 300 & echo $!)
    setsid sleep 300 & echo $!
    echo ready";

#[test]
fn down_leaves_nothing() {
    let machine = Machine::new();
    run(&mut machine.softib(&["up"])).success();
    run(&mut machine.softib(&["exec", "node1", "--", "ibv_devinfo"])).success();
    let status = run(&mut machine.softib(&["status", "--json"])).json();
    assert!(machine.holds(&status), "{status}");

    run(&mut machine.softib(&["down"])).success();
    assert!(!is_running(daemon(&status)));
    assert_eq!(machine.files(), NOTHING);
}

#[test]
fn a_run_that_ends_leaves_nothing() {
    let machine = Machine::new();
    let process = Process::spawn(&mut machine.softib(&["run", "--", "sh", "-c", FAMILY]));
    let processes = processes_of_family(&machine, &process);
    process.wait().success();
    assert_eq!(machine.files(), NOTHING);
    wait_until("its processes have ended", || !processes.iter().copied().any(is_running));
}

#[test]
fn a_run_that_is_killed_leaves_nothing() {
    for (signal, whole_group) in [(Signal::KILL, false), (Signal::TERM, false), (Signal::KILL, true)] {
        let machine = Machine::new();
        let script = format!("{FAMILY}; wait");
        let process = Process::spawn(&mut machine.softib(&["run", "--", "sh", "-c", &script]));
        let processes = processes_of_family(&machine, &process);
        if whole_group {
            kill_process_group(process.pid(), signal).unwrap();
        } else {
            process.signal(signal);
        }
        process.wait();
        wait_until(&format!("{signal:?} to run (or its group: {whole_group}) has left nothing"), || {
            machine.files().is_empty() && !processes.iter().copied().any(is_running)
        });
    }
}

#[test]
fn requests_that_fail_leave_nothing() {
    let machine = Machine::new();
    for args in [
        &["up", "fat-tree:hosts=0"][..],
        &["run", "--on", "nowhere", "--", "true"],
        &["run", "--", "no-such-program"],
        &["status"],
    ] {
        assert!(!run(&mut machine.softib(args)).status.success(), "{args:?}");
        assert_eq!(machine.files(), NOTHING, "{args:?}");
    }
}

#[test]
fn the_next_command_says_why_a_daemon_failed() {
    let machine = Machine::new();
    run(&mut machine.softib(&["up"])).success();
    let daemon = daemon(&run(&mut machine.softib(&["status", "--json"])).json());
    // `poll` then refuses its list of descriptors.
    prlimit(Some(daemon), Resource::Nofile, Rlimit { current: Some(1), maximum: Some(1) }).unwrap();
    wait_until("a command says so", || {
        run(&mut machine.softib(&["status"])).stderr.contains("since it failed")
    });
    wait_until("the daemon has ended", || !is_running(daemon));
    assert!(!run(&mut machine.softib(&["status"])).code(2).stderr.contains("failed"));
    assert_eq!(machine.files(), NOTHING);
}

#[test]
fn the_next_up_clears_what_a_killed_daemon_left() {
    for next in ["victim", "another"] {
        let machine = Machine::new();
        run(&mut machine.softib(&["up", "--name", "victim"])).success();
        run(&mut machine.softib(&["exec", "--name", "victim", "node1", "--", "ibv_devinfo"])).success();
        kill(daemon(&run(&mut machine.softib(&["status", "--name", "victim", "--json"])).json()));

        run(&mut machine.softib(&["up", "--name", next])).success();
        let works = run(&mut machine.softib(&["exec", "--name", next, "node1", "--", "ibv_devinfo"]));
        run(&mut machine.softib(&["down", "--name", next])).success();
        assert_mentions(&works.stdout, &["PORT_ACTIVE"]);
        assert_eq!(machine.files(), NOTHING);
    }
}

#[test]
fn a_fabric_whose_daemon_was_killed_is_not_running() {
    let fabric = Fabric::up(&[]);
    kill(fabric.daemon_pid());
    assert_mentions(&fabric.run("node1", &["true"]).code(2).stderr, &[fabric.name(), "softib up"]);
}

#[test]
fn programs_get_a_fatal_event_and_errors_when_the_fabric_goes() {
    let by_down = |fabric: &Fabric| drop(run(&mut fabric.softib(&["down"])).success());
    let by_kill = |fabric: &Fabric| kill(fabric.daemon_pid());
    for end_fabric in [by_down, by_kill] {
        for waiting in [&[][..], &["-e"]] {
            let fabric = Fabric::up(&[]);
            let watcher = fabric.spawn("node2", &["ibv_asyncwatch"]);
            watcher.wait_for_stdout("async event FD");
            let endless = [&["ibv_rc_pingpong", "-n", "2000000000"][..], waiting].concat();
            let server = Server::start(&mut fabric.on("node9", &endless));
            let client = server.connect(&mut fabric.on("node1", &endless));
            wait_until("data moves", || fabric.port("node1 hca0", 1).rcv_bytes > 100_000);

            end_fabric(&fabric);
            watcher.wait_for_stdout("IBV_EVENT_DEVICE_FATAL");
            client.wait().code(1);
            server.process.wait().code(1);
        }
    }
}

const NOTHING: [PathBuf; 0] = [];

/// Empty temporary, home and runtime folders, so that whatever softib puts in any of them shows.
struct Machine {
    sandbox: Sandbox,
    root: TempDir,
}

impl Machine {
    fn new() -> Self {
        Self { sandbox: Sandbox::new(), root: TempDir::new().unwrap() }
    }

    fn softib(&self, args: &[&str]) -> Command {
        let mut command = self.sandbox.command(SOFTIB);
        command.args(args).env_remove("SOFTIB_RUNTIME_DIR").current_dir(&self.root);
        command.envs(["TMPDIR", "HOME", "XDG_RUNTIME_DIR"].map(|name| (name, self.root.path())));
        command
    }

    /// Whether the fabric that gave this status lives here.
    fn holds(&self, status: &Value) -> bool {
        PathBuf::from(status["directory"].as_str().unwrap()).starts_with(&self.root)
    }

    fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(&self.root).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        for name in [self.sandbox.name(), "victim", "another"] {
            let _ = self.softib(&["down", "--name", name]).output();
        }
    }
}

/// The daemon and the processes of a `run` of `FAMILY`.
fn processes_of_family(machine: &Machine, run: &Process) -> Vec<Pid> {
    let lines = lines_until_ready(run);
    let status: Value = serde_json::from_str(&lines[0]).unwrap();
    assert!(machine.holds(&status), "{status}");
    let family = lines[1..].iter().map(|line| Pid::from_raw(line.parse().unwrap()).unwrap());
    family.chain([daemon(&status)]).collect()
}

fn daemon(status: &Value) -> Pid {
    Pid::from_raw(status["pid"].as_i64().unwrap().try_into().unwrap()).unwrap()
}

fn kill(daemon: Pid) {
    kill_process(daemon, Signal::KILL).unwrap();
    wait_until("the daemon has died", || !is_running(daemon));
}
