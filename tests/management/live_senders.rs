//! The traffic of a program that is still running is counted, along the route that it took at the time.

use crate::management::forwarding::Tables;
use crate::support::cabling::Node;
use crate::support::compile;
use crate::support::printed::count;
use crate::support::subnet::{Manager, Subnet};

const PACKETS: u64 = 50_000;
/// More than a manager and the diagnostics send through one port.
const MADS: u64 = 10_000;

/// Sends from node5 to node9, and then runs a script on node5. `script` is given the leaf and the port by which the
/// packets left it. `counted` is given those too, and what the script printed, and says how many packets it finds.
///
/// `softib exec` brings counters up to date for the host's files, so the sender runs the script itself.
#[track_caller]
fn assert_counted(script: fn(&Node, u64) -> String, counted: fn(&Subnet, &Node, u64, &str) -> u64) {
    let subnet = Subnet::up(Manager::BuiltIn);
    let cabling = subnet.discover();
    let lid = cabling.node("node9").lid();
    let (leaf, port) = Tables::read(&subnet).route(&cabling, cabling.socket_of("node5").0, lid)[0];
    let program = compile("idle_sender", &["management/idle_sender"], &["-libverbs"]);
    let sender =
        subnet.spawn("node5", &[&program, &lid.to_string(), &PACKETS.to_string(), &script(leaf, port)]);
    sender.wait_for_stdout("idle");
    let counted = counted(&subnet, leaf, port, &sender.stdout());
    assert!((PACKETS..PACKETS + MADS).contains(&counted), "{counted} packets");
    assert!(!sender.has_ended());
}

fn nothing(_: &Node, _: u64) -> String {
    "true".to_owned()
}

fn by_softib(subnet: &Subnet, leaf: &Node, port: u64, _: &str) -> u64 {
    subnet.port(leaf.name(), port).xmit_packets
}

#[test]
fn softib_counters_shows_it() {
    assert_counted(nothing, by_softib);
}

#[test]
fn perfquery_shows_it() {
    assert_counted(
        |leaf, port| format!("perfquery {} {port}", leaf.lid()),
        |_, _, _, printed| count(printed, "PortXmitPkts"),
    );
}

#[test]
fn sysfs_shows_it() {
    assert_counted(
        |_, _| "cat /sys/class/infiniband/*/ports/1/counters/port_xmit_packets".to_owned(),
        |_, _, _, printed| printed.lines().next().unwrap().parse().unwrap(),
    );
}

#[test]
fn it_stays_on_a_cable_that_is_then_pulled() {
    assert_counted(nothing, |subnet, leaf, port, printed| {
        subnet.ask(&format!("link down {}:{port}", leaf.name()));
        by_softib(subnet, leaf, port, printed)
    });
}

#[test]
fn it_stays_on_a_port_that_a_mad_then_disables() {
    assert_counted(|leaf, port| format!("ibportstate {} {port} disable", leaf.lid()), by_softib);
}
