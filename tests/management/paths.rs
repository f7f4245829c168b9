//! What a path is besides its route: LMC, the SL's virtual lane, and the MTU.

use crate::management::forwarding::Tables;
use crate::management::programs::{Probe, assert_delivered, assert_lost, play};
use crate::support::printed::{assert_has, count, field, number};
use crate::support::subnet::{Manager, Setup, Subnet};

under_either_manager!(
    a_port_answers_to_each_lid_of_its_lmc,
    an_sl_that_maps_to_vl15_is_dropped,
    a_link_drops_packets_above_its_mtu,
);

const ENDS: [&str; 2] = ["node1", "node9"];

fn a_port_answers_to_each_lid_of_its_lmc(manager: Manager) {
    let subnet = Subnet::with(manager, Setup { config: "lmc 2", ..Setup::default() });
    let cabling = subnet.discover();
    assert!(cabling.adapters().all(|adapter| adapter.lid() % 4 == 0), "{cabling:#?}");
    assert_eq!(count(&subnet.tool_on("node9", "ibstat"), "LMC"), 2);
    assert_eq!(count(&subnet.tool_on("node9", "ibv_devinfo"), "port_lmc"), 2);

    let [from, to] = ENDS.map(|host| cabling.node(host));
    for bits in 0..4 {
        let settings = format!("TO_PATH_BITS={bits} FROM_PATH_BITS={}", 3 - bits);
        assert!(Probe::send(&subnet, "rc", ENDS, &settings).is_delivered(), "{settings}");
        let arrival = format!("slid {}, sl 0, path bits {bits}", from.lid() + 3 - bits);
        assert_eq!(Probe::send(&subnet, "ud", ENDS, &settings).arrival, Some(arrival));
        assert_eq!(count(&subnet.tool(&format!("smpquery nodeinfo {}", to.lid() + bits)), "Guid"), to.guid);
    }
    assert_lost(&subnet, ENDS, "TO_PATH_BITS=4");
}

/// The numbers in the last line that starts with `label`.
fn last_row(table: &str, label: &str) -> Vec<u64> {
    let row = table.lines().rfind(|line| line.starts_with(label)).unwrap_or_else(|| panic!("{table}"));
    row.split('|').skip(1).map(str::trim).filter(|cell| !cell.is_empty()).map(number).collect()
}

fn an_sl_that_maps_to_vl15_is_dropped(manager: Manager) {
    let config = "
        qos TRUE
        qos_sl2vl 0,1,2,3,0,15,2,3,0,1,2,3,0,1,2,3
        qos_vlarb_high 0:9,1:0,2:0,3:0
        qos_vlarb_low 0:1,1:16,2:32,3:64
        sweep_interval 0
    ";
    let subnet = Subnet::with(manager, Setup { config, ..Setup::default() });
    let cabling = subnet.discover();
    let route = Tables::read(&subnet).route(&cabling, cabling.socket_of("node1").0, subnet.lid("node9"));
    for (node, port) in [(cabling.node("node1"), 1)].into_iter().chain(route.iter().copied()) {
        let lanes = subnet.tool(&format!("smpquery sl2vl {} {port}", node.lid()));
        assert_eq!(last_row(&lanes, "ports:"), [0, 1, 2, 3, 0, 15, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3], "{lanes}");
        let weights = subnet.tool(&format!("smpquery vlarb {} {port}", node.lid()));
        let (low, high) = weights.split_once("High priority").unwrap();
        assert_eq!(
            [&last_row(low, "WEIGHT")[..4], &last_row(high, "WEIGHT")[..4]],
            [[1, 16, 32, 64], [9, 0, 0, 0]]
        );
    }
    assert_lost(&subnet, ENDS, "SL=5");
    assert_delivered(&subnet, ENDS, "SL=6");

    // One entry of one switch: SL 6, the high half of byte 3, from node1's port to its uplink.
    let ((leaf, uplink), (_, entry)) = (route[0], cabling.socket_of("node1"));
    let settings =
        format!("LID={} ATTRIBUTE=0x17 MODIFIER={} OFFSET=3 VALUE=0xf3", leaf.lid(), entry << 8 | uplink);
    play(&subnet, "set_byte", "rc", &settings);
    assert_lost(&subnet, ENDS, "SL=6");
    assert_delivered(&subnet, ENDS, "SL=7");
    assert_delivered(&subnet, ["node2", "node9"], "SL=6");
}

fn a_link_drops_packets_above_its_mtu(manager: Manager) {
    let subnet = Subnet::with(manager, Setup { config: "sweep_interval 0", ..Setup::default() });
    let cabling = subnet.discover();
    assert_delivered(&subnet, ENDS, "MTU=4096 SIZE=4096");

    let (leaf, port) = cabling.socket_of("node9");
    subnet.tool(&format!("ibportstate {} {port} mtu 3", leaf.lid()));
    assert_eq!(
        field(&subnet.tool(&format!("smpquery portinfo {} {port}", leaf.lid())), "NeighborMTU"),
        "1024"
    );
    assert_lost(&subnet, ENDS, "MTU=4096 SIZE=1025");
    // It is the packets' size that counts, not the message's or the QP's.
    assert_delivered(&subnet, ENDS, "MTU=4096 SIZE=1024");
    assert!(Probe::send(&subnet, "rc", ENDS, "MTU=1024 SIZE=100000").is_delivered());

    subnet.tool_on("node9", "ibportstate -D 0 1 mtu 3");
    assert_has(field(&subnet.tool_on("node9", "ibv_devinfo"), "active_mtu"), &["1024"]);
}
