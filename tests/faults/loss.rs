//! Cables that lose packets.

use crate::faults::helpers::{case, checked_traffic, exits};
use crate::support::printed::count;
use crate::support::{Fabric, file_of, path, run};

#[test]
fn rc_delivers_everything_once_and_the_right_ports_count_the_errors() {
    let fabric = Fabric::up(&[]);
    let (leaf, port) = exits(&fabric, "node1", "node9").remove(0);
    assert_eq!((leaf.as_str(), port), ("leaf1", 5));
    fabric.ask("link lose leaf1:5 1%");
    let output = run(checked_traffic(&fabric, ["node1", "node9"]).env("TEST_BATCHES", "100")).success();
    assert_eq!(count(&output.stdout, "broken"), 0);

    // The diagnostics' own MADs would be lost too.
    fabric.ask("link lose leaf1:5 0");
    let sent = fabric.port("leaf1", 5).xmit_packets;
    let lost = sent - fabric.port("spine1", 1).rcv_packets;
    assert!((sent / 150..sent / 75).contains(&lost), "{lost} of {sent}");
    let lid =
        count(&fabric.run("node1", &["smpquery", "-D", "portinfo", "0,1,5", "0"]).success().stdout, "Lid");
    let counters = fabric.run("node1", &["perfquery", &lid.to_string(), "1"]).success().stdout;
    assert_eq!([count(&counters, "PortRcvErrors"), count(&counters, "SymbolErrorCounter")], [lost; 2]);

    let report = fabric.run("node1", &["ibqueryerrors"]).stdout;
    let places = report.lines().filter(|line| line.contains("GUID") && !line.contains("port ALL"));
    let places: Vec<_> = places.map(|line| line.trim().split_once(':').unwrap().0).collect();
    let (spine, leaf) = ("GUID 0x2c90200010000 port 1", "GUID 0x2c90100010000 port 5");
    assert!(places.contains(&spine) && places.iter().all(|place| [spine, leaf].contains(place)), "{report}");
}

#[test]
fn rc_survives_heavy_loss_both_ways_or_says_that_it_has_not() {
    for link_layer in ["infiniband", "ethernet"] {
        let fabric = Fabric::up(&["--link-layer", link_layer]);
        let broken = |share, batches| {
            fabric.ask(&format!("link lose node9 {share}"));
            let output =
                run(checked_traffic(&fabric, ["node1", "node9"]).env("TEST_BATCHES", batches)).success();
            count(&output.stdout, "broken")
        };
        assert_eq!(broken("5%", "20"), 0);
        assert!((1..=20).contains(&broken("35%", "20")));
        assert_eq!(broken("100%", "1"), 1);
        assert!(
            fabric
                .log()
                .contains("no answer came in 8 attempts: the cable into node9 hca0 port 1 loses packets")
        );
    }
}

#[test]
fn uc_and_ud_lose_whole_messages_as_the_seed_says() {
    let fabric = Fabric::up(&[]);
    let received = |transport, seed| {
        let scenario = file_of(&format!("seed {seed}\nlink lose node9 10%"));
        fabric.ask(&format!("scenario {}", path(&scenario)));
        count(&run(&mut case(&fabric, "unreliable_messages", transport)).success().stdout, "received")
    };
    let datagrams = received("ud", 1);
    let errors =
        fabric.run("node9", &["cat", "/sys/class/infiniband/hca0/ports/1/counters/symbol_error"]).stdout;
    assert!(
        (860..940).contains(&datagrams) && errors.trim() == (1000 - datagrams).to_string(),
        "{datagrams}, {errors}"
    );
    assert_eq!(fabric.port("node9 hca0", 1).rcv_packets, datagrams);
    assert!(received("ud", 1) == datagrams && received("ud", 2) != datagrams);
    // Each of these has two packets.
    assert!((760..860).contains(&received("uc", 1)));
}

#[test]
fn a_multicast_loses_only_the_copies_that_cross_the_cable() {
    let fabric = Fabric::up(&["--link-layer", "ethernet"]);
    let received = |end| {
        fabric.ask(&format!("link lose {end} 10%"));
        count(
            &run(case(&fabric, "unreliable_messages", "ud").env("TEST_GROUP", "1")).success().stdout,
            "received",
        )
    };
    assert_eq!(received("node10"), 1000);
    assert!((860..940).contains(&received("node9")));
}
