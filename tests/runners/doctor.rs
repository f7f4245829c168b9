//! `softib doctor`, on a sound machine and on ones that lack something.

use std::process::Command;

use serde_json::Value;

use crate::support::{SOFTIB, Sandbox, refuse_vm_copy, run};

/// A check's verdict, and all that is said of it.
fn finding(command: &mut Command, status: i32, name: &str) -> (String, String) {
    let report = run(command.args([SOFTIB, "doctor", "--json"])).code(status).json();
    assert_eq!(report["ready"], status == 0, "{report}");
    let checks = report["checks"].as_array().unwrap();
    let check: &Value =
        checks.iter().find(|check| check["name"] == name).unwrap_or_else(|| panic!("{report}"));
    (check["verdict"].as_str().unwrap().to_owned(), check.to_string())
}

#[test]
fn a_sound_machine_is_ready_and_is_left_clean() {
    let sandbox = Sandbox::new();
    let output = run(&mut sandbox.softib(&["doctor"])).success();
    assert!(output.stdout.contains("opens a device") && !output.stdout.contains("MISSING"), "{output}");
    assert_eq!(sandbox.runtime_dir().read_dir().unwrap().count(), 0);
}

#[test]
fn a_missing_provider_is_named_with_its_package() {
    let sandbox = Sandbox::new();
    let hide = r#"mount -t tmpfs none /etc/libibverbs.d && exec "$@""#;
    let (verdict, said) =
        finding(sandbox.command("unshare").args(["-rm", "sh", "-c", hide, "sh"]), 1, "verbs");
    assert!(verdict == "missing" && said.contains("install") && said.contains("ibverbs"), "{said}");
}

#[test]
fn a_loopback_that_is_down_is_found() {
    let (verdict, said) = finding(Sandbox::new().command("unshare").arg("-rn"), 1, "loopback");
    assert!(verdict == "missing" && said.contains("ip link set lo up"), "{said}");
}

#[test]
fn a_folder_that_cannot_be_used_is_named() {
    let sandbox = Sandbox::new();
    let (verdict, said) = finding(sandbox.command("env").arg("SOFTIB_RUNTIME_DIR=/dev/null/x"), 1, "fabric");
    assert!(verdict == "missing" && said.contains("/dev/null/x"), "{said}");
}

#[test]
fn what_only_slows_or_limits_programs_is_a_note() {
    let sandbox = Sandbox::new();
    assert_eq!(finding(&mut sandbox.command(refuse_vm_copy()), 0, "copies").0, "note");
    assert_eq!(finding(sandbox.command("prlimit").arg("--nofile=256"), 0, "descriptors").0, "note");
    let hide = ["-rm", "sh", "-c", r#"mount -t tmpfs none /dev/net && exec "$@""#, "sh"];
    let (verdict, said) = finding(sandbox.command("unshare").args(hide), 0, "namespaces");
    assert!(verdict == "note" && said.contains("/dev/net/tun"), "{said}");
    let (verdict, said) = finding(sandbox.command("env").arg("PATH=/nonexistent"), 0, "perftest");
    assert!(verdict == "note" && said.contains("install"), "{said}");
}
