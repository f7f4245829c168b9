//! `perfquery` and `ibqueryerrors`: real traffic, and real errors, on the right ports.

use crate::management::forwarding::Tables;
use crate::management::programs::Probe;
use crate::support::printed::{assert_has, count, squeezed};
use crate::support::subnet::{Manager, Subnet};

under_either_manager!(perfquery_counts_the_traffic, ibqueryerrors_finds_the_link_that_went_down);

fn perfquery_counts_the_traffic(manager: Manager) {
    let subnet = Subnet::up(manager);
    let (cabling, tables) = (subnet.discover(), Tables::read(&subnet));
    let (sender, receiver) = (cabling.node("node5"), cabling.node("node9"));
    assert!(Probe::send(&subnet, "rc", ["node5", "node9"], "SIZE=0x200000 MTU=1024").is_delivered());

    // Data is counted in words, with 24 bytes of headers to a packet. MADs add a little.
    let (packets, words_each, mads) = (2048, (1024 + 24) / 4, 1000);
    let assert_carried = |query: String, way: &str, messages: u64| {
        let counters = subnet.tool(&format!("perfquery {query}"));
        for (name, each) in [("Pkts", 1), ("Data", words_each)] {
            let plausible = messages * packets * each..(messages * packets + mads) * each;
            let counted = count(&counters, &format!("Port{way}{name}"));
            assert!(plausible.contains(&counted), "Port{way}{name} is not in {plausible:?}:\n{counters}");
        }
    };
    let route = tables.route(&cabling, cabling.socket_of("node5").0, receiver.lid());
    for (node, port) in [(sender, 1)].into_iter().chain(route.iter().copied()) {
        let cable = &node.cables[&port];
        for form in ["", "-x"] {
            assert_carried(format!("{form} {} {port}", node.lid()), "Xmit", 1);
            assert_carried(format!("{form} {} {}", cabling.0[&cable.peer].lid(), cable.peer_port), "Rcv", 1);
        }
    }
    assert_carried(format!("-a {}", route[0].0.lid()), "Xmit", 1);
    assert_carried(format!("{} 1", cabling.node("node6").lid()), "Rcv", 0);

    for form in ["", "-x"] {
        subnet.tool(&format!("perfquery {form} -R {} 1", sender.lid()));
        assert_carried(format!("{form} {} 1", sender.lid()), "Xmit", 0);
        assert_carried(format!("{form} {} 1", receiver.lid()), "Rcv", 1);
    }
}

fn ibqueryerrors_finds_the_link_that_went_down(manager: Manager) {
    let subnet = Subnet::up(manager);
    let cabling = subnet.discover();
    let clean = "22 nodes checked, 0 bad nodes found";
    assert_has(&subnet.tool("ibqueryerrors"), &[clean]);

    let (leaf, port) = cabling.socket_of("node9");
    subnet.tool(&format!("ibportstate {} {port} reset", leaf.lid()));
    subnet.wait_for_port("node9", &[("State", "Active")]);
    // A manager's MADs may be dropped while the link is down.
    let query = "ibqueryerrors -s PortXmitDiscards,PortRcvSwitchRelayErrors,VL15Dropped";
    let report = squeezed(&subnet.attempt_on("node1", query).code(1).stdout).join("\n");
    assert_has(&report, &["22 nodes checked, 2 bad nodes found"]);
    for (guid, port) in [(leaf.guid, port), (cabling.node("node9").address(1).guid, 1)] {
        assert_has(&report, &[&format!("GUID {guid:#x} port {port}: [LinkDownedCounter == 1 ")]);
    }

    subnet.attempt_on("node1", "ibqueryerrors --clear-errors").code(1);
    assert_has(&subnet.tool("ibqueryerrors"), &[clean]);
}
