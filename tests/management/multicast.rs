//! UD multicast, through the SA and the switches' tables.

use crate::printed::{assert_has, count};
use crate::programs::{perftest, play};
use crate::subnet::{Manager, Subnet};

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
    let trace = |to| format!("ibtracert -m {mlid} {} {}", subnet.lid("node1"), subnet.lid(to));
    assert_has(&subnet.tool(&trace("node9")), "\"leaf3\"");
    assert_has(&subnet.attempt_on("node1", &trace("node2")).stdout, "Failed to get route");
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
