//! The pytest plugin, from its source. `cli::install` tries the wheel.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use crate::support::printed::assert_has;
use crate::support::{Output, SOFTIB, Sandbox, run};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

/// Runs a file of tests, and checks that no fabric is left.
fn pytest(softib: &str, tests: &str, options: &[&str]) -> Output {
    let (sandbox, folder) = (Sandbox::new(), TempDir::new().unwrap());
    fs::write(folder.path().join("test_it.py"), tests).unwrap();
    let mut pytest = sandbox.command("pytest-3");
    pytest
        .args(["-p", "softib.pytest_plugin", "--strict-markers", "-W", "error"])
        .args(options)
        .current_dir(&folder);
    pytest.env("PYTHONPATH", format!("{CHECKOUT}/python")).env("PYTHONDONTWRITEBYTECODE", "1");
    let output = run(pytest.env("SOFTIB", softib));
    let left = fs::read_dir(sandbox.runtime_dir()).unwrap().flatten().filter(|entry| entry.path().is_dir());
    assert_eq!(left.count(), 0, "{output}");
    output
}

#[test]
fn the_example_passes() {
    let example = fs::read_to_string(format!("{CHECKOUT}/examples/pytest/test_rping.py")).unwrap();
    assert_has(&pytest(SOFTIB, &example, &[]).success().stdout, &["2 passed"]);
}

#[test]
fn options_come_from_the_command_line_and_the_marker() {
    let tests = r#"
import json, pytest

@pytest.mark.softib("--fabric=fat-tree:hosts=4")
def test_options(softib_fabric):
    status = json.loads(softib_fabric.softib("status", "--json"))
    assert (status["mode"], status["seed"], len(softib_fabric.hosts())) == ("strict", 7, 4)
    assert softib_fabric.run("node2", "cat", input="typed").stdout == "typed"
    assert softib_fabric.data_packets() == 0
    softib_fabric.start("node3", "sleep", "1000")
"#;
    pytest(SOFTIB, tests, &["--softib-options=--strict --seed 7"]).success();
}

#[test]
fn a_failure_shows_the_fabrics_reasons() {
    let tests = r#"
import pytest

def test_verb(softib_fabric):
    softib_fabric.run("node1", "ibv_rc_pingpong", "-r", "100000000")

@pytest.mark.softib("--fabric=no-such-recipe")
def test_start(softib_fabric):
    pass
"#;
    let output = pytest(SOFTIB, tests, &[]).code(1);
    assert_has(
        &output.stdout,
        &["1 failed, 1 error", "failure [verbs] node1: ", "softib.fabric.Error: softib: "],
    );
}

#[test]
fn a_hazard_fails_a_test_that_would_pass() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("softib");
    let hazard =
        r#"{"time":1.5,"level":"hazard","kind":"a-kind","host":"node3","message":"node3: the reason"}"#;
    let script = format!("#!/bin/sh\n[ \"$1\" != log ] || echo '{hazard}'\nexec {SOFTIB} \"$@\"\n");
    fs::write(&path, script).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    let output = pytest(path.to_str().unwrap(), "def test_it(softib_fabric): pass", &[]).code(1);
    assert_has(&output.stdout, &["hazard [a-kind] node3: the reason", "= 1 failed in "]);
}
