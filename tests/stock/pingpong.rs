//! rdma-core's pingpong programs. `make test-conda` runs these on another rdma-core as well.

use std::fs;
use std::path::Path;

use crate::stock::testbed::{CLIENT, Condition, SERVER, Testbed, across_the_spine};
use crate::support::pair::Server;
use crate::support::{Fabric, Process, compile, rdma_prefix, run};

/// The programs' default number of exchanges.
const ROUNDS: u64 = 1000;

under_each_condition!(rc, passes_polling_and_sleeping("ibv_rc_pingpong", 4096));
under_each_condition!(uc, passes_polling_and_sleeping("ibv_uc_pingpong", 4096));
under_each_condition!(ud, passes_polling_and_sleeping("ibv_ud_pingpong", 1024));
under_each_condition!(srq, passes_polling_and_sleeping("ibv_srq_pingpong", 4096));

fn passes_polling_and_sleeping(condition: Condition, program: &str, default_size: u64) {
    let testbed = Testbed::up(condition);
    exchange(&testbed, &[program, "-c"], default_size);
    exchange(&testbed, &[program, "-c", "-e"], default_size);
}

#[test]
fn small_and_large_messages_pass() {
    let testbed = Testbed::up(Condition::CurrentUser);
    for program in ["ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_srq_pingpong"] {
        for size in [1, 100_001] {
            exchange(&testbed, &[program, "-c", "-s", &size.to_string()], size);
        }
    }
    for size in [1, 4096] {
        exchange(&testbed, &["ibv_ud_pingpong", "-c", "-s", &size.to_string()], size);
    }
}

#[test]
fn global_routing_headers_and_service_levels_pass() {
    let testbed = Testbed::up(Condition::CurrentUser);
    for program in ["ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong", "ibv_srq_pingpong"] {
        exchange(&testbed, &[program, "-c", "-s", "1024", "-g", "0", "-l", "3"], 1024);
    }
}

#[test]
fn the_extended_posting_interface_passes() {
    let testbed = Testbed::up(Condition::CurrentUser);
    exchange(&testbed, &["ibv_rc_pingpong", "-c", "-N"], 4096);
    exchange(&testbed, &["ibv_rc_pingpong", "-c", "-N", "-e"], 4096);
}

#[test]
fn sysfs_shows_the_counts_with_data_in_units_of_four_bytes() {
    let testbed = Testbed::up(Condition::CurrentUser);
    // The second round shows that the files are live, and not a copy made on first use.
    for _ in 0..2 {
        exchange(&testbed, &["ibv_rc_pingpong"], 4096);
        for host in [CLIENT, SERVER] {
            let counters = testbed.counters();
            let port = counters.port((&format!("{host} hca0"), 1));
            let read = |name: &str| -> u64 {
                let path = format!("/sys/class/infiniband/hca0/ports/1/counters/{name}");
                run(&mut testbed.on(host, &["cat", &path])).success().stdout.trim().parse().unwrap()
            };
            assert_eq!(read("port_xmit_data"), port.sent.bytes / 4);
            assert_eq!(read("port_rcv_data"), port.received.bytes / 4);
            assert_eq!(read("port_xmit_packets"), port.sent.packets);
            assert_eq!(read("port_rcv_packets"), port.received.packets);
            assert_eq!(read("port_xmit_discards"), 0);
        }
    }
}

#[test]
fn the_c_tests_load_the_same_rdma_core_as_the_pingpongs() {
    let fabric = Fabric::up(&[]);
    let program = compile("open_device", &["stock/c/open_device.c"], &["-libverbs"]);
    let ours = fabric.spawn(CLIENT, &[&program]);
    ours.wait_for_stdout("open");
    let stock = Server::start(&mut fabric.on(SERVER, &["ibv_rc_pingpong"]));
    assert_eq!(rdma_libraries(&ours), rdma_libraries(&stock.process));
}

#[track_caller]
fn exchange(testbed: &Testbed, words: &[&str], size: u64) {
    if words[0] == "ibv_srq_pingpong" {
        testbed.allow_hazard("unsent-requests");
    }
    let before = testbed.counters();
    let server = Server::start(&mut testbed.on(SERVER, words));
    if let Some(prefix) = rdma_prefix() {
        let prefix = prefix.canonicalize().unwrap();
        for library in rdma_libraries(&server.process) {
            assert!(Path::new(&library).starts_with(&prefix), "{library} is not from {}", prefix.display());
        }
    }
    let outputs = server.serve(&mut testbed.on(CLIENT, words));
    for output in [outputs.server, outputs.client] {
        assert!(output.stdout.contains(&format!("{ROUNDS} iters in")), "{output}");
        assert!(output.stderr.is_empty(), "{output}");
    }
    let expected = across_the_spine(ROUNDS * size, ROUNDS * size);
    testbed.counters().since(&before).assert_carried(&expected, &words.join(" "));
}

/// The paths of the libibverbs and the provider that a process has loaded.
fn rdma_libraries(process: &Process) -> [String; 2] {
    let maps = fs::read_to_string(format!("/proc/{}/maps", process.pid().as_raw_nonzero())).unwrap();
    ["/libibverbs.so", "/librxe-"].map(|name| {
        let line = maps.lines().find(|line| line.contains(name)).unwrap_or_else(|| panic!("no {name}"));
        line[line.find('/').unwrap()..].to_owned()
    })
}
