//! What `run` and `exec` both owe to the command that they start.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::cli::helpers::assert_mentions;
use crate::support::report::values;
use crate::support::{Fabric, Process, SOFTIB, command, compile, run};

/// Calls `check` for `run` and for `exec`, with a way to make a command that starts some words.
fn with_run_and_exec(check: impl Fn(&dyn Fn(&[&str]) -> Command)) {
    let fabric = Fabric::up(&[]);
    for launcher in [&["run", "--"][..], &["exec", "node1", "--"]] {
        check(&|words| {
            // A shell's background job ignores SIGINT and SIGQUIT, and so would these commands.
            let mut command = fabric.command("env");
            command.args(["--default-signal", SOFTIB]).args(launcher).args(words);
            command
        });
    }
}

#[test]
fn the_exit_status_is_passed_on() {
    with_run_and_exec(|launch| {
        for code in [0, 1, 2, 42, 255] {
            run(&mut launch(&["sh", "-c", &format!("exit {code}")])).code(code);
        }
    });
}

#[test]
fn death_by_a_signal_is_passed_on() {
    with_run_and_exec(|launch| {
        for signal in [Signal::TERM, Signal::KILL, Signal::INT].map(Signal::as_raw) {
            let output = run(&mut launch(&["sh", "-c", &format!("kill -{signal} $$")]));
            assert_eq!(output.status.signal(), Some(signal), "{output}");
        }
    });
}

#[test]
fn signals_reach_the_command_while_its_fabric_is_still_up() {
    with_run_and_exec(|launch| {
        for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2] {
            let script = format!(
                "trap 'ibv_devinfo; exit 42' {}; echo ready; while sleep 0.02; do :; done",
                signal.as_raw()
            );
            let process = Process::spawn(&mut launch(&["sh", "-c", &script]));
            process.wait_for_stdout("ready");
            process.signal(signal);
            assert_eq!(values(&process.wait().code(42).stdout, "state"), ["PORT_ACTIVE (4)"]);
        }
    });
}

#[test]
fn the_command_starts_with_the_usual_signal_settings_and_descriptors() {
    let inherited = |command: &mut Command| run(command).success().stdout;
    let probes = [&["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"][..], &["ls", "/proc/self/fd"]];
    with_run_and_exec(|launch| {
        for probe in probes {
            let direct = inherited(command("env").arg("--default-signal").args(probe));
            assert_eq!(inherited(&mut launch(probe)), direct, "{probe:?}");
        }
    });
}

#[test]
fn the_standard_streams_are_the_commands_alone() {
    let folder = TempDir::new().unwrap();
    let input = folder.path().join("input");
    fs::write(&input, "typed\n").unwrap();
    with_run_and_exec(|launch| {
        let mut command = launch(&["sh", "-c", "cat; echo warned >&2"]);
        let output = Process::spawn_with_stdin(&mut command, File::open(&input).unwrap()).wait().success();
        assert_eq!((&*output.stdout, &*output.stderr), ("typed\n", "warned\n"));
    });
}

#[test]
fn arguments_arrive_as_typed() {
    with_run_and_exec(|launch| {
        let mut command = launch(&["printf", "<%s>", "two words", "", "--", "--name", "$HOME", "*"]);
        let output = run(command.arg(OsStr::from_bytes(b"\xff"))).success();
        assert_eq!(output.stdout, "<two words><><--><--name><$HOME><*><\u{fffd}>");
    });
}

#[test]
fn the_environment_and_the_folder_are_kept() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().canonicalize().unwrap();
    with_run_and_exec(|launch| {
        let mut command = launch(&["sh", "-c", "echo $COLOUR; pwd -P"]);
        let output = run(command.env("COLOUR", "teal").current_dir(&path)).success();
        assert_eq!(output.stdout, format!("teal\n{}\n", path.display()));
    });
}

#[test]
fn the_users_own_preload_library_is_kept() {
    let library = compile("announce.so", &["cli/c/announce.c"], &["-shared", "-fPIC"]);
    with_run_and_exec(|launch| {
        let output = run(launch(&["ibv_devinfo"]).env("LD_PRELOAD", &library)).success();
        assert_mentions(&output.stdout, &["preloaded into ibv_devinfo", "PORT_ACTIVE"]);
    });
}

#[test]
fn the_command_can_call_softib_on_its_own_fabric() {
    with_run_and_exec(|launch| {
        let script = "softib exec node9 -- softib exec node2 -- cat /sys/class/infiniband/hca0/node_desc";
        assert_eq!(run(&mut launch(&["sh", "-c", script])).success().stdout, "node2 hca0\n");

        let output =
            run(&mut launch(&["sh", "-c", "echo $SOFTIB_FABRIC >&2; softib status --json"])).success();
        assert_eq!(output.json()["name"], output.stderr.trim());
    });
}

#[test]
fn a_command_that_cannot_start_is_named() {
    with_run_and_exec(|launch| {
        let missing = run(&mut launch(&["no-such-program"])).code(2);
        assert_mentions(&missing.stderr, &["no-such-program"]);
        let not_executable = run(&mut launch(&["/etc/passwd"])).code(2);
        assert_mentions(&not_executable.stderr, &["/etc/passwd", "permission denied"]);
    });
}

#[test]
fn a_statically_linked_command_gets_its_cause_and_a_remedy() {
    let programs = ["-static", "-static-pie"].map(|flag| compile(&flag[1..], &["cli/c/nothing.c"], &[flag]));
    with_run_and_exec(|launch| {
        for program in &programs {
            assert_mentions(
                &run(&mut launch(&[program])).code(2).stderr,
                &[program, "statically linked", "dynamic"],
            );
        }
    });
}
