//! The connection manager's and the transport's counters, and the card's `resource` file.

use crate::support::{Fabric, wait_until};

const PORT: &str = "/sys/class/infiniband/hca0/ports/1";
const PING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/ping.sh");

#[test]
fn a_connections_messages_are_counted_at_both_ends() {
    let fabric = Fabric::up(&[]);
    fabric.run("node1", &[PING]).success();
    let counts = |host, folder| fabric.says(host, &format!("cd {PORT}/{folder}; cat req rep rtu rej"));
    for (host, sent, received) in [("node1", "1 0 1 0", "0 1 0 0"), ("node9", "0 1 0 0", "1 0 1 0")] {
        assert_eq!([counts(host, "cm_tx_msgs"), counts(host, "cm_rx_msgs")], [sent, received], "{host}");
    }
    assert_eq!(fabric.says("node2", &format!("cat {PORT}/cm_*/* | uniq -c")), "44 0");
}

#[test]
fn a_request_that_gets_no_answer_is_counted_as_a_retry_and_a_duplicate() {
    let fabric = Fabric::up(&[]);
    let server = fabric.spawn("node9", &["rping", "-s"]);
    server.wait_while_alive("it listens", || fabric.log().contains("listens"));
    server.signal(rustix::process::Signal::STOP);
    let _client = fabric.spawn("node1", &["rping", "-c", "-a", "node9"]);
    wait_until("the request comes again", || {
        fabric.says("node9", &format!("cat {PORT}/cm_rx_duplicates/req")) == "1"
    });
    assert_eq!(fabric.says("node1", &format!("cat {PORT}/cm_tx_msgs/req {PORT}/cm_tx_retries/req")), "2 1");
}

#[test]
fn a_fresh_port_has_counted_no_transport_error() {
    let counters = Fabric::up(&[]).says("node1", &format!("cd {PORT}/hw_counters; grep . *"));
    assert!(
        counters.contains("out_of_buffer:0") && counters.split(' ').all(|line| line.ends_with(":0")),
        "{counters}"
    );
}

#[test]
fn rdma_stat_shows_the_same_counters_and_refuses_those_of_qps() {
    let fabric = Fabric::up(&[]);
    let shown = fabric.run("node1", &["rdma", "-j", "stat", "show"]).success().json()[0].take();
    for line in fabric.says("node1", &format!("cd {PORT}/hw_counters; grep . *")).split(' ') {
        let (name, count) = line.split_once(':').unwrap();
        assert_eq!(shown[name].to_string(), count, "{name}");
    }
    assert!(!fabric.log().contains("lacks"));
    fabric.run("node1", &["rdma", "stat", "qp", "show"]);
    assert!(fabric.log().contains("command 17, which softib lacks"));
}

#[test]
fn the_resource_file_pairs_a_device_with_its_interfaces() {
    let script = "for device in hca0 hca1; do for interface in ib0 ib1; do
        if cmp -s /sys/class/infiniband/$device/device/resource /sys/class/net/$interface/device/resource
        then echo $device $interface; fi
    done; done";
    assert_eq!(Fabric::up(&["fat-tree:hosts=4,rails=2"]).says("node2", script), "hca0 ib0 hca1 ib1");
}
