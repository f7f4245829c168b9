//! UD multicast, through the SA and the switches' tables.

use crate::management::programs::{perftest, play};
use crate::support::printed::count;
use crate::support::subnet::{Manager, Subnet};

under_either_manager!(a_send_reaches_exactly_the_members, perftest_sends_to_a_group);

fn a_send_reaches_exactly_the_members(manager: Manager) {
    let subnet = Subnet::up(manager);
    play(&subnet, "a_send_reaches_exactly_the_members", "ud", "");

    let received =
        |host| count(&subnet.tool(&format!("perfquery -x {} 1", subnet.lid(host))), "PortMulticastRcvPkts");
    assert!(received("node9") > 0);
    // These share their leaves with members.
    assert_eq!(["node3", "node6", "node10", "node14"].map(received), [0; 4]);

    // The ports stay members when the programs end.
    let mlid = count(&subnet.tool("saquery MCMR --mgid ff12:abcd::1"), "mlid");
    let cabling = subnet.discover();
    // `ibtracert -m` would do, but current rdma-core's uses memory that it has freed.
    let is_in_the_tree = |host| {
        let (leaf, port) = cabling.socket_of(host);
        let table = subnet.tool(&format!("ibroute -M {}", leaf.lid()));
        let column = "     Ports: ".len() + 2 * port as usize;
        table.lines().any(|row| row.starts_with(&format!("{mlid:#x}")) && row[column..].starts_with('x'))
    };
    assert_eq!(["node1", "node2", "node9", "node10"].map(is_in_the_tree), [true, false, true, false]);
}

#[test]
fn bad_attachments_are_refused() {
    play(&Subnet::up(Manager::BuiltIn), "bad_attachments", "ud", "");
}

fn perftest_sends_to_a_group(manager: Manager) {
    let subnet = Subnet::up(manager);
    perftest(&subnet, ["node1", "node9"], "ib_send_bw -c UD -g", 1024, 200);
    let counters = subnet.tool(&format!("perfquery -x {} 1", subnet.lid("node9")));
    assert_eq!(count(&counters, "PortMulticastRcvPkts"), 200);
}
