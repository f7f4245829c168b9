//! `--name` chooses the fabric that a command acts on, or is refused.

use crate::cli::helpers::softib;
use crate::support::printed::assert_has;
use crate::support::{Fabric, SOFTIB, command, run};

#[test]
fn a_command_that_uses_no_running_fabric_refuses_a_name() {
    for line in [
        "check",
        "route",
        "design --hosts 8",
        "pcie",
        "export",
        "sim",
        "sweep",
        "merge folder",
        "doctor",
        "hosts torus",
        "completions bash",
        "man-pages folder",
    ] {
        let words = Vec::from_iter(line.split(' ').chain(["--name", "twin"]));
        assert_has(&softib(&words).code(2).stderr, &["--name does not apply"]);
    }
}

#[test]
fn the_manager_takes_no_port_but_one_of_the_named_fabric() {
    let (twin, other) = (Fabric::up(&["--sm", "none"]), Fabric::up(&["--sm", "none"]));
    let named = [SOFTIB, "sm", "--once", "--name", twin.name()];
    let mut off_any_host = command(SOFTIB);
    off_any_host.args(&named[1..]);
    for mut elsewhere in [
        off_any_host,
        twin.softib(&["sm", "--once"]),
        other.on("node1", &named),
        twin.on("node1", &["env", "-u", "LD_PRELOAD", SOFTIB, "sm", "--once"]),
    ] {
        assert_has(
            &run(&mut elsewhere).code(2).stderr,
            &[&format!("softib exec --name {} HOST", twin.name())],
        );
    }
    assert!([&twin, &other].iter().all(|fabric| fabric.status()["subnet_up"] == false));
    twin.run("node1", &named).success();
    assert_eq!(twin.status()["subnet_up"], true);
}
