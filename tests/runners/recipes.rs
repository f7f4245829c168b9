//! Each recipe, typed as the manual gives it.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use crate::runners::EXAMPLES;
use crate::support::account::Account;
use crate::support::printed::assert_has;
use crate::support::{Output, Process, SOFTIB, Sandbox, run};

/// Runs a shell's line in a copy of an example's folder, with softib installed.
fn type_in(folder: &str, line: &str) -> Output {
    let (sandbox, copy) = (Sandbox::new(), TempDir::new().unwrap());
    run(Command::new("cp").args(["-r", EXAMPLES]).arg(copy.path())).success();
    let path = format!("{}:{}", Path::new(SOFTIB).parent().unwrap().display(), env::var("PATH").unwrap());
    let mut shell = sandbox.command("sh");
    shell
        .env("PATH", path)
        .env_remove("CARGO_TARGET_DIR")
        .current_dir(copy.path().join("examples").join(folder));
    run(shell.args(["-ec", line])).success()
}

#[test]
fn cargo_test() {
    assert_has(&type_in("cargo", "cargo test --offline").stdout, &["1 passed"]);
}

#[test]
fn pytest() {
    assert_has(&type_in("python", "softib run --require-traffic -- pytest-3").stdout, &["1 passed"]);
}

#[test]
fn tox_around_softib() {
    assert_has(&type_in("python", "/usr/bin/python3 -m tox").stdout, &["1 passed"]);
}

#[test]
fn softib_around_tox() {
    assert_has(
        &type_in("python", "softib run --require-traffic -- /usr/bin/python3 -m tox -e outside").stdout,
        &["1 passed"],
    );
}

#[test]
fn ctest() {
    let output = type_in("cmake", "cmake -B build && ctest --test-dir build -j 2");
    assert_has(&output.stdout, &["0 tests failed out of 2"]);
}

#[test]
fn the_ci_job_once_softib_is_installed() {
    let job = fs::read_to_string(format!("{EXAMPLES}/github-actions.yml")).unwrap();
    let steps: Vec<_> = job.lines().filter_map(|line| line.trim().strip_prefix("- run: ")).collect();
    assert_eq!(steps.len(), 2);
    assert_has(&type_in("", &format!("{}; cat softib.log", steps.join("; "))).stdout, &["device opened"]);
}

/// The fabric is an ordinary user's, and one end runs as root. sudo drops `LD_PRELOAD`.
#[test]
fn sudo() {
    let user = Account::ordinary();
    if !user.is_nobody() {
        return eprintln!("skipped: only root can use sudo with no password on any machine");
    }
    run(&mut user.softib(&["up"])).success();
    let variables = run(&mut user.softib(&["env", "node1"])).success().stdout;
    let server = Process::spawn(
        &mut user.softib(&["exec", "node9", "--", "rping", "-s", "-V", "-C", "10", "-S", "60000"]),
    );
    server.wait_while_alive("the server listens", || {
        run(&mut user.softib(&["log"])).stdout.contains("listens")
    });
    let client = ["rping", "-c", "-V", "-C", "10", "-S", "60000", "-a", "node9"];
    run(Command::new("sudo").args(["-n", "env"]).args(variables.lines()).args(client)).success();
    server.wait().success();
    assert!(run(&mut user.softib(&["status", "--json"])).json()["data_packets"].as_u64() > Some(150));
    run(&mut user.softib(&["down"])).success();
}
