//! The option itself, what the usual tools print with it, and the advice to give it.

use crate::roce::{ETHERNET, up};
use crate::support::printed::assert_has;
use crate::support::{Fabric, Output, Sandbox, run};

const ADVICE: &str = "start the fabric with --link-layer ethernet";

fn run_script(options: &[&str], script: &str) -> Output {
    run(Sandbox::new().softib(&["run"]).args(options).args(["--", "sh", "-c", script]))
}

#[test]
fn status_gives_the_link_layer() {
    assert_eq!(up().status()["link_layer"], "ethernet");
    assert_eq!(Fabric::up(&[]).status()["link_layer"], "infiniband");
}

#[test]
fn options_for_subnet_managers_are_refused() {
    for [option, value] in
        [["--sm", "none"], ["--partitions", "/dev/null"], ["--config", "/dev/null"], ["--priority", "1"]]
    {
        let output = run(Sandbox::new().softib(&["up", option, value]).args(ETHERNET)).code(2);
        assert_has(&output.stderr, &[option, "cannot go with --link-layer ethernet"]);
    }
}

#[test]
fn the_tools_show_a_roce_port() {
    let fabric = up();
    let address = fabric.says("node2", "hostname -i");
    assert_has(
        &fabric.says("node2", "ibstat"),
        &[
            "State: Active",
            "LinkUp",
            "Base lid: 0 ",
            "SM lid: 0 ",
            "mask: 0x00010000",
            "Link layer: Ethernet",
        ],
    );
    assert_has(
        &fabric.says("node2", "ibv_devinfo -v"),
        &["port_lid: 0 ", "link_layer: Ethernet", &format!("GID[ 1]: ::ffff:{address}, RoCE v2")],
    );
    let mac = fabric.says("node2", "cat /sys/class/net/roce0/address");
    assert_has(
        &fabric.says("node2", "ip address show roce0"),
        &["mtu 4200", &format!("link/ether {mac} brd ff:ff:ff:ff:ff:ff"), &format!("inet {address}/")],
    );
    assert_eq!(fabric.says("node2", "getent hosts node2-roce0"), format!("{address} node2 node2-roce0"));
    assert_eq!(
        fabric.says("node2", "ls /sys/class/net /sys/class/infiniband/hca0/device/net | grep -v :"),
        "roce0 lo roce0"
    );
}

#[test]
fn each_port_names_its_own_interface() {
    let fabric = Fabric::up(&[&["fat-tree:hosts=12,rails=2,ports=2"][..], &ETHERNET].concat());
    let ports = "/sys/class/infiniband/*/ports/*";
    assert_eq!(fabric.says("node2", &format!("cat {ports}/gid_attrs/ndevs/1")), "roce0 roce1 roce2 roce3");
    assert_eq!(fabric.says("node2", &format!("cat {ports}/gids/[01] | sort -u | wc -l")), "8");
}

#[test]
fn subnet_management_is_refused_with_the_reason() {
    let output = run_script(&ETHERNET, "test -e /dev/infiniband/issm0 || smpquery -D nodeinfo 0");
    assert!(!output.status.success(), "{output}");
    assert_has(&output.stderr, &["EPROTONOSUPPORT", "a RoCE port has no QP0"]);
}

#[test]
fn an_empty_gid_index_is_explained() {
    let script = "cat /sys/class/infiniband/hca0/ports/1/gids/3; false";
    assert_has(
        &run_script(&ETHERNET, script).stderr,
        &["GID index 3, which is empty", "IPv4 one at index 1"],
    );
    assert_has(&run_script(&[], script).stderr, &["GID index 3, which is empty", ADVICE]);
}

#[test]
fn a_search_of_the_gid_table_is_mentioned_only_if_the_command_fails() {
    let port = "/sys/class/infiniband/hca0/ports/1";
    assert_has(&run_script(&[], &format!("grep ffff {port}/gids/*")).code(1).stderr, &[ADVICE]);
    assert_has(&run_script(&[], &format!("cat {port}/gid_attrs/ndevs/0")).code(1).stderr, &[ADVICE]);
    assert_eq!(run_script(&[], &format!("grep fe80 {port}/gids/*")).success().stderr, "");
    assert_eq!(run_script(&[], &format!("grep ffff {port}/gids/0")).code(1).stderr, "");
}

#[test]
fn a_search_that_was_not_the_cause_is_never_mentioned() {
    let port = "/sys/class/infiniband/hca0/ports/1";
    for (script, code) in [
        // The run passes.
        (format!("grep ffff {port}/gids/*; true"), 0),
        // The process that searched passes.
        (format!("grep fe80 {port}/gids/*; false"), 1),
        // As hwloc does, for MPI's launchers.
        (format!("grep ffff {port}/lid_mask_count {port}/gids/*"), 1),
    ] {
        let output = run_script(&["--log", "-"], &script).code(code);
        assert!(!output.to_string().contains("RoCE"), "{output}");
    }
}

#[test]
fn a_fabric_that_stays_logs_a_search_when_its_process_fails() {
    let fabric = Fabric::up(&[]);
    fabric.run("node2", &["ibv_devinfo", "-v"]).success();
    assert!(!fabric.log().contains(ADVICE));
    fabric.run("node2", &["sh", "-c", "grep ffff /sys/class/infiniband/hca0/ports/1/gids/*"]).code(1);
    assert_has(&fabric.ask("log --level failure"), &["node2: grep searched", ADVICE]);
}
