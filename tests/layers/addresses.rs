//! Hosts at addresses that the user chooses.

use super::cluster::Cluster;
use crate::support::account::Account;
use crate::support::{Sandbox, run};

/// The range crosses a multiple of 256, and starts in the middle of its subnet.
fn hosts_take_their_range(options: &str, interface: &str) -> Cluster {
    let cluster = Cluster::up(Account::current(), &format!("--netns --addresses 10.7.1.250/16 {options}"));
    let shown = cluster.sh("node9", &format!("hostname -i; ip -4 -brief addr show {interface}"));
    assert!(shown.starts_with("10.7.2.2\n") && shown.contains("10.7.2.2/16"), "{shown}");
    cluster.carries(3000, || cluster.ping("node1", "-s 1000 10.7.2.2"));
    let rping = "rping -V -C 3 -S 1000 -a 10.7.2.2";
    cluster.carries(3000, || cluster.connect(&format!("{rping} -s"), &format!("{rping} -c")));
    cluster.cannot_ping("node1", "10.7.0.9");
    cluster
}

#[test]
fn on_infiniband() {
    let cluster = hosts_take_their_range("", "ib0");
    assert!(cluster.sh("node9", "ip -4 -brief addr show eoib0").contains("172.16.0.9/24"));
    cluster.ping("node1", "node9-eoib0");
}

#[test]
fn on_roce() {
    let cluster = hosts_take_their_range("--link-layer ethernet", "roce0");
    let gid = cluster.sh("node9", "cat /sys/class/infiniband/*/ports/1/gids/1");
    assert_eq!(gid, "0000:0000:0000:0000:0000:ffff:0a07:0202\n");
}

#[test]
fn a_range_that_cannot_serve_is_refused_with_the_reason() {
    for (options, reason) in [
        ("--addresses 10.7.0.0/16", "--addresses needs --netns"),
        ("--netns --addresses 10.7.0.0/28", "need 16 addresses, and 10.7.0.1/28 has 14"),
        ("--netns --addresses 10.7.0.0", "as in 10.7.1.1/16"),
        ("--netns --addresses 127.9.0.0/16", "never leave a host"),
    ] {
        let output = run(Sandbox::new().softib(&["up"]).args(options.split(' '))).code(2);
        assert!(output.stderr.contains(reason), "{output}");
    }
}
