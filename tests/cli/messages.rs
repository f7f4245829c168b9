//! A request that cannot be carried out exits with 2, and says the cause and what to do.

use std::fs;

use tempfile::TempDir;

use crate::cli::helpers::{TWO_HOSTS, assert_mentions, hiding, softib};
use crate::support::pair::Server;
use crate::support::{Fabric, Output, SOFTIB, Sandbox, run};

#[track_caller]
fn assert_refused(output: Output, phrases: &[&str]) {
    let output = output.code(2);
    assert!(output.stdout.is_empty() && !output.stderr.contains("panicked"), "{output}");
    assert_mentions(&output.stderr, phrases);
}

/// Both commands that take a fabric refuse this one.
#[track_caller]
fn assert_fabric_refused(fabric: &str, phrases: &[&str]) {
    assert_refused(softib(&["up", fabric]), phrases);
    assert_refused(softib(&["run", "--fabric", fabric, "--", "echo", "ran"]), phrases);
}

#[test]
fn a_malformed_file_is_refused_with_the_place() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("cluster.txt");
    let path = file.to_str().unwrap();
    for (contents, phrases) in [
        (TWO_HOSTS.replace(r#"[2] "right"[1]"#, r#"[2] "right"[one]"#).into_bytes(), &["line 3"][..]),
        (TWO_HOSTS.replace(r#"[2] "right"[1]"#, r#"[9] "right"[1]"#).into_bytes(), &["line 3", "port 9"]),
        (TWO_HOSTS.replace(r#"[1] "edge"[2]"#, r#"[1] "edge"[1]"#).into_bytes(), &["line 9", "line 3"]),
        (b"Dear diary,\nnothing was cabled today.\n".to_vec(), &["ibnetdiscover"]),
        (vec![], &["ibnetdiscover"]),
        ((0..=255).collect(), &["line 1", "binary"]),
    ] {
        fs::write(&file, contents).unwrap();
        assert_fabric_refused(path, &[&[path][..], phrases].concat());
    }
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    assert_fabric_refused("/no/such/cluster.txt", &["/no/such/cluster.txt", "no such file"]);
    let folder = TempDir::new().unwrap();
    let path = folder.path().to_str().unwrap();
    assert_fabric_refused(path, &[path, "no file in it describes a fabric"]);
}

#[test]
fn an_endless_file_is_refused() {
    assert_fabric_refused("/dev/zero", &["/dev/zero"]);
}

#[test]
fn a_recipe_that_cannot_be_built_says_what_would_work() {
    for (recipe, phrases) in [
        ("fat-tree:hosts=1000,radix=4", &["radix=16", "hosts=16"][..]),
        ("fat-tree:hosts=0", &["hosts"]),
        ("fat-tree:hosts=many", &["hosts", "many"]),
        ("fat-tree:hosts=4000000000", &["hosts"]),
        ("fat-tree:hosts=8,rate=warp", &["warp", "edr"]),
        ("fat-tree:guests=8", &["guests", "hosts"]),
        ("bonsai:hosts=8", &["bonsai", "fat-tree"]),
    ] {
        assert_fabric_refused(recipe, phrases);
    }
}

#[test]
fn an_unknown_host_points_to_the_known_ones() {
    let fabric = Fabric::up(&[]);
    assert_refused(fabric.run("node99", &["echo", "ran"]), &["node99", "softib hosts"]);

    // A run's fabric is gone by then, so `softib hosts` alone would not help.
    let output = softib(&["run", "--on", "nowhere", "--", "echo", "ran"]);
    assert!(output.stderr.contains("node1") || output.stderr.contains("-- softib hosts"), "{output}");
    assert_refused(output, &["nowhere"]);
}

#[test]
fn a_fabric_that_is_not_running_points_to_up() {
    let sandbox = Sandbox::new();
    for args in [&["status"][..], &["hosts"], &["log"], &["counters"], &["exec", "node1", "--", "true"]] {
        assert_refused(run(&mut sandbox.softib(args)), &[sandbox.name(), "not running", "softib up"]);
    }
    assert_refused(run(&mut sandbox.softib(&["down"])), &[sandbox.name(), "not running"]);
}

#[test]
fn a_name_that_is_a_path_is_refused() {
    for name in ["../elsewhere", "a/b", "..", &"n".repeat(300)] {
        assert_refused(softib(&["up", "--name", name]), &["name"]);
    }
}

#[test]
fn wrong_usage_lists_the_choices() {
    assert_refused(softib(&["up", "--sm", "maybe"]), &["maybe", "none"]);
    assert_refused(softib(&["up", "--engine", "steam"]), &["steam", "auto"]);
    assert_refused(softib(&["run"]), &["usage"]);
    assert_mentions(
        &softib(&["--help"]).success().stdout,
        &["run", "up", "exec", "hosts", "status", "log", "down"],
    );
}

#[test]
fn a_missing_rxe_provider_names_the_package() {
    const PROVIDERS: &str = "/usr/lib/*/libibverbs:/usr/lib64/libibverbs:/usr/lib/libibverbs";
    // The package brings both the providers and the list of them.
    for folders in [PROVIDERS, &format!("{PROVIDERS}:/etc/libibverbs.d")] {
        let sandbox = Sandbox::new();
        let mut without = hiding(&sandbox, folders);
        let output = run(without.args([SOFTIB, "run", "--", "/usr/bin/ibv_devinfo"]));
        assert!(!output.status.success(), "{output}");
        assert_mentions(&output.stderr, &["rxe", "ibverbs-providers"]);
    }
}

#[test]
fn a_description_cannot_put_escape_codes_on_the_terminal() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("cluster.txt");
    fs::write(&file, TWO_HOSTS.replace("left", "../\x1b[2J$(left)")).unwrap();
    let fabric = Fabric::up(&[file.to_str().unwrap()]);
    let hosts = run(&mut fabric.softib(&["hosts"])).success().stdout;
    assert_eq!(hosts.lines().count(), 2);

    let pingpong = |n| fabric.on(hosts.lines().nth(n).unwrap(), &["ibv_rc_pingpong", "-n", "1"]);
    Server::start(&mut pingpong(0)).serve(&mut pingpong(1));
    for command in ["hosts", "status", "counters", "log"] {
        let output = run(&mut fabric.softib(&[command])).success();
        assert!(!output.stdout.contains('\x1b'), "{:?}", output.stdout);
    }
}
