//! `ibportstate` acts on both ends of a cable, and on the programs that use it.

use crate::management::forwarding::Tables;
use crate::management::programs::{Events, Probe, RETRY_EXCEEDED, Stream, assert_delivered};
use crate::support::printed::{field, fields};
use crate::support::subnet::{Manager, Subnet};
use crate::support::wait_until;

under_either_manager!(
    disabling_a_hosts_only_cable_cuts_it_off,
    speed_and_width_change_at_both_ends,
    routes_go_around_a_disabled_uplink,
);

fn disabling_a_hosts_only_cable_cuts_it_off(manager: Manager) {
    let subnet = Subnet::up(manager);
    let cabling = subnet.discover();
    let (leaf, port) = cabling.socket_of("node9");
    let ibportstate = format!("ibportstate {} {port}", leaf.lid());
    let [cut_off, bystander] = ["node9", "node10"].map(|host| Events::watch(&subnet, host));
    let [inward, outward, unrelated] = [["node1", "node9"], ["node9", "node5"], ["node2", "node10"]]
        .map(|hosts| Stream::start(&subnet, hosts));

    subnet.tool(&format!("{ibportstate} disable"));
    let near = subnet.tool(&format!("{ibportstate} query"));
    assert_eq!([field(&near, "LinkState"), field(&near, "PhysLinkState")], ["Down", "Disabled"]);
    subnet.wait_for_port("node9", &[("State", "Down"), ("Physical state", "Polling")]);
    cut_off.wait_for("port error on 1");
    for stream in [inward, outward] {
        assert_eq!(field(&stream.0.wait().success().stdout, "status"), RETRY_EXCEEDED);
    }

    subnet.tool(&format!("{ibportstate} enable"));
    cut_off.wait_for("port active on 1");
    assert_eq!(cut_off.disruptions(), ["port error on 1", "port active on 1"]);
    assert_eq!(subnet.lid("node9"), cabling.node("node9").lid());
    wait_until("both ends are Active", || {
        fields(&subnet.tool(&format!("{ibportstate} query")), "LinkState") == ["Active"; 2]
    });
    assert_delivered(&subnet, ["node1", "node9"], "");
    unrelated.assert_flowing();
    assert_eq!(bystander.disruptions(), [""; 0]);
}

fn speed_and_width_change_at_both_ends(manager: Manager) {
    let subnet = Subnet::up(manager);
    let cabling = subnet.discover();
    let (leaf, port) = cabling.socket_of("node9");
    let ibportstate = format!("ibportstate {} {port}", leaf.lid());

    // The masks are PortInfo's: 255, 15 and 31 enable all that a port has, and 30 no extended speed.
    for (change, rate, gbps) in [
        ("width 1", "1xEDR", "25"),
        ("width 255 espeed 1", "4xFDR", "56"),
        ("espeed 30 speed 3", "4xDDR", "20"),
        ("espeed 31 speed 15", "4xEDR", "100"),
    ] {
        subnet.tool(&format!("{ibportstate} {change} reset"));
        subnet.wait_for_port("node9", &[("State", "Active"), ("Rate", gbps)]);
        let now = subnet.discover();
        assert_eq!([&now.0[&leaf.guid].cables[&port].rate, &now.node("node9").cables[&1].rate], [rate; 2]);
        wait_until("data crosses it", || Probe::send(&subnet, "rc", ["node1", "node9"], "").is_delivered());
    }
}

fn routes_go_around_a_disabled_uplink(manager: Manager) {
    let subnet = Subnet::up(manager);
    let cabling = subnet.discover();
    let route =
        Tables::read(&subnet).route(&cabling, cabling.socket_of("node1").0, cabling.node("node9").lid());
    let (leaf, uplink) = route[0];

    subnet.tool(&format!("ibportstate {} {uplink} disable", leaf.lid()));
    wait_until("there is a new route", || Probe::send(&subnet, "rc", ["node1", "node9"], "").is_delivered());
    assert_eq!(subnet.discover().cables().count(), cabling.cables().count() - 2);
}

#[test]
fn two_adapters_back_to_back_come_up_again_after_a_reset() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "Ca 1 \"left\"\n[1] \"right\"[1]\n\nCa 1 \"right\"\n[1] \"left\"[1]\n").unwrap();
    let subnet = Subnet::start(&[file.path().to_str().unwrap()]);
    subnet.tool_on("left", "ibportstate -D 0 1 reset");
    wait_until("a second sweep", || subnet.log().matches("subnet up").count() == 2);
    assert_eq!(subnet.status()["subnet_up"], true);
}
