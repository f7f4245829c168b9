//! IP comes back after whatever the fabric suffers.

use rustix::process::{Pid, Signal, kill_process};

use crate::layers::cluster::Cluster;
use crate::support::account::Account;
use crate::support::opensm::OpenSm;
use crate::support::pair::wait_for_listener;
use crate::support::{Fabric, program, wait_until};

#[test]
fn a_transfer_outlasts_loss_a_failed_spine_and_a_failed_host() {
    let cluster = Cluster::up(Account::current(), "--netns --ipoib-mode connected");
    let iperf3 = program("iperf3");
    let server = cluster.spawn("node9", &format!("{iperf3} -s -1"));
    wait_for_listener(&server, 5201);
    let client = cluster.spawn("node1", &format!("{iperf3} -c node9 -b 200M -t 0 -i 0.1 --forceflush"));
    client.wait_for_stdout("sec");
    for fault in ["link lose node9 1%", "switch down spine1", "link up node9", "host down node9", "restore"] {
        cluster.softib(fault);
    }
    let [_, restored, _] = cluster.counted();
    client.wait_while_alive("the transfer goes on", || cluster.counted()[1] > restored + 1_000_000);
    drop((client, server));
    for interface in ["ib0", "eoib0"] {
        cluster.ping("node1", &format!("-s 8000 node9-{interface}"));
    }
}

#[test]
fn a_host_that_returns_tells_its_neighbours_its_new_address() {
    let cluster = Cluster::up(Account::current(), "--netns");
    cluster.ping("node1", "node9");
    // So node1 never asks again.
    let stand_in = cluster.sh("node1", "ip neigh show 10.77.0.9 | cut -d ' ' -f 5");
    cluster
        .sh("node1", &format!("ip neigh replace 10.77.0.9 dev ib0 lladdr {} nud permanent", stand_in.trim()));
    ["host down node9", "restore"].into_iter().for_each(|fault| drop(cluster.softib(fault)));
    cluster.ping("node1", "node9");
}

#[test]
fn interfaces_come_up_under_opensm_and_survive_a_new_one() {
    let fabric = Fabric::up(&["--netns", "--sm", "none"]);
    assert!(fabric.run("node9", &["ip", "link", "show", "ib0"]).success().stdout.contains("NO-CARRIER"));
    for (host, target) in [("node1", "node9"), ("node2", "node9-eoib0"), ("node1", "node5")] {
        let opensm = OpenSm::start(&fabric, "node16", "", &[]);
        opensm.wait_for("SUBNET UP");
        wait_until("it answers", || {
            fabric.run(host, &["ping", "-n", "-c1", "-W0.2", target]).status.success()
        });
    }
}

#[test]
fn a_host_whose_driver_is_killed_gets_a_new_one() {
    let cluster = Cluster::up(Account::current(), "--netns");
    cluster.ping("node1", "node9");
    let log = cluster.softib("log");
    let pid =
        log.lines().find(|line| line.contains("node9: device opened")).unwrap().rsplit(' ').next().unwrap();
    kill_process(Pid::from_raw(pid.trim_end_matches(']').parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    wait_until("it is logged", || cluster.softib("log").contains("the network of node9 has failed"));
    cluster.sh("node9", "true");
    cluster.ping("node1", "node9");
}

#[test]
fn a_host_may_do_as_it_likes_with_its_interfaces() {
    let cluster = Cluster::up(Account::ordinary(), "--netns");
    let address = cluster.link_local("node9", "ib0");
    cluster.sh("node9", "ip link del eoib0; ip link set ib0 down; ip link set ib0 up");
    cluster.softib("link flap node9 --count 1 --period 10ms");
    cluster.ping("node1", &address);
    assert!(!cluster.softib("log").contains("has failed"));
}
