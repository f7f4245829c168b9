//! `--sm none`: with no subnet manager, ports stay in Init and nothing is delivered.

use crate::cli::helpers::{assert_mentions, failures, softib};
use crate::support::pair::Server;
use crate::support::report::values;
use crate::support::{Fabric, wait_until};

#[test]
fn ports_stay_in_init_with_no_lid() {
    let fabric = Fabric::up(&["--sm", "none"]);
    assert_eq!(fabric.status()["subnet_up"], false);
    for host in ["node1", "node16"] {
        let stat = fabric.run(host, &["ibstat"]).success().stdout;
        let found = ["State", "Physical state", "Base lid", "SM lid"].map(|key| values(&stat, key)[0]);
        assert_eq!(found, ["Initializing", "LinkUp", "65535", "0"]);
    }
}

#[test]
fn run_takes_the_option_too() {
    let info = softib(&["run", "--sm", "none", "--", "ibv_devinfo"]).success().stdout;
    assert_eq!(values(&info, "state"), ["PORT_INIT (2)"]);
    assert_eq!(values(&info, "port_lid"), ["65535"]);
}

#[test]
fn programs_that_check_the_port_give_up() {
    // Only a lenient port shows LID 0, which is what the pingpongs look for.
    let fabric = Fabric::up(&["--sm", "none", "--lenient"]);
    assert_mentions(&fabric.run("node1", &["ibv_rc_pingpong"]).code(1).stderr, &["local LID"]);
    assert_mentions(&fabric.run("node1", &["ib_write_bw"]).code(1).stderr, &["state is Init"]);
}

#[test]
fn a_program_that_sends_regardless_delivers_nothing_and_is_told_why() {
    let fabric = Fabric::up(&["--sm", "none"]);
    let server = Server::start(&mut fabric.on("node2", &["ibv_ud_pingpong", "-n", "1"]));
    let client = server.connect(&mut fabric.on("node1", &["ibv_ud_pingpong", "-n", "1"]));
    wait_until("the log says what went wrong", || !failures(&fabric).is_empty());

    assert_mentions(&failures(&fabric), &["subnet manager"]);
    assert!(fabric.counters().iter().all(|port| port.rcv_packets == 0), "{:#?}", fabric.counters());
    for end in [&server.process, &client] {
        assert!(!end.stdout().contains("iters in"), "{end}");
    }
}

#[test]
fn options_for_the_manager_are_refused() {
    for [option, value] in [["--engine", "ftree"], ["--priority", "1"]] {
        let refusal = crate::cli::helpers::softib(&["up", "--sm", "none", option, value]).code(2);
        assert!(refusal.stderr.contains(option), "{refusal}");
    }
}
