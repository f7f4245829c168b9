//! The `sh` fences of a page, run in order under `bash -e` in an empty folder.
//!
//! Pages run side by side, so none may listen on a fixed port of the machine. Each stops the fabric that it
//! starts, and uses the default name, which is the one that its sandbox brings down after a failure.

use std::env;
use std::path::Path;
use std::process::Command;

use rustix::process::{Signal, kill_process_group};
use tempfile::TempDir;

use crate::manual::page::Page;
use crate::support::opensm::assert_cache_is_private;
use crate::support::{DEADLINE, Process, SOFTIB, Sandbox, run};

#[track_caller]
fn follow(page: &str) {
    follow_with(page, |bash| bash);
}

#[track_caller]
pub fn follow_with(page: &str, prepare: fn(&mut Command) -> &mut Command) {
    let script = Page::read(page).script;
    assert!(!script.trim().is_empty(), "{page} has no sh fence");

    let (folder, sandbox) = (TempDir::new().unwrap(), Sandbox::new());
    let mut bash = sandbox.command("bash");
    let usual = bash.get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH")).unwrap();
    let ours = Path::new(SOFTIB).parent().unwrap().to_owned();
    let path = env::join_paths([ours].into_iter().chain(env::split_paths(usual))).unwrap();
    // With -x, standard error ends at the command that failed.
    bash.args(["-exc", &script]).current_dir(&folder).env("PATH", path).env("no_proxy", "127.0.0.1");

    let shell = Process::spawn(prepare(&mut bash));
    Process::any_ends_within(&[&shell], DEADLINE);
    // Background jobs outlive the shell. It is not reaped yet, so the group's id is still its own.
    let _ = kill_process_group(shell.pid(), Signal::KILL);
    shell.wait().success();
    assert!(!run(&mut sandbox.softib(&["status"])).status.success(), "{page} leaves its fabric running");
}

#[test]
fn readme() {
    follow("README.md");
}

#[test]
fn gateway() {
    follow("docs/gateway.md");
}

#[test]
fn testing() {
    follow("docs/testing.md");
}

#[test]
fn mpi() {
    follow("docs/mpi.md");
}

#[test]
fn rehearsing() {
    let sandbox = Sandbox::new();
    assert_cache_is_private(sandbox.softib(&["run", "--"]));
    follow("docs/rehearsing.md");
}

#[test]
fn routers() {
    follow("docs/routers.md");
}

#[test]
fn planning() {
    follow("docs/planning.md");
}

#[test]
fn simulating() {
    follow("docs/simulating.md");
}

#[test]
fn faults() {
    follow("docs/faults.md");
}

#[test]
fn watching() {
    follow("docs/watching.md");
}

#[test]
fn ip() {
    follow("docs/ip.md");
}

#[test]
fn storage() {
    follow("docs/storage.md");
}
