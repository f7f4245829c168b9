//! Stock programs that address by GID, judged by their output and by the ports' counters.

use std::process::Command;

use crate::roce::{ETHERNET, up};
use crate::support::job::{Job, mpirun};
use crate::support::library::Library::OpenMpi;
use crate::support::pair::{Outputs, Server};
use crate::support::report::perftest_rows;
use crate::support::traffic::{Counters, Expected};
use crate::support::{Fabric, fast_clock};

const CLIENT: &str = "node1";
/// Beyond the spine, and beside the client.
const SERVERS: [&str; 2] = ["node9", CLIENT];

/// Runs both ends, and checks that so many bytes went to the server and to the client.
#[track_caller]
fn exchange(fabric: &Fabric, host: &str, line: &str, [to_server, to_client]: [u64; 2]) -> Outputs {
    let fast_clock = fast_clock();
    let end = |host| -> Command {
        let mut command = fabric.on(host, &line.split_whitespace().collect::<Vec<_>>());
        command.envs(line.starts_with("ib_").then_some(("LD_PRELOAD", &fast_clock)));
        command
    };
    let before = Counters::read(&mut fabric.softib(&[]));
    let outputs = Server::start(&mut end(host)).serve(&mut end(CLIENT));
    let counted = Counters::read(&mut fabric.softib(&[])).since(&before);
    let (client, server) = (("node1 hca0", 1), (&*format!("{host} hca0"), 1));
    if client == server {
        let port = counted.port(client);
        assert!(
            port.sent == port.received && port.sent.bytes >= to_server + to_client,
            "{line}: {counted:#?}"
        );
    } else {
        counted.assert_carried(&Expected { client, server, switches_between: 3, to_server, to_client }, line);
    }
    outputs
}

#[test]
fn the_pingpongs_pass() {
    let fabric = up();
    // `ibv_srq_pingpong` ends with sends outstanding.
    fabric.allow_hazard("unsent-requests");
    for transport in ["rc", "uc", "ud", "srq"] {
        for (host, options) in [(SERVERS[0], "-g 1"), (SERVERS[1], "-g 1"), (SERVERS[0], "-g 0 -e")] {
            let line = format!("ibv_{transport}_pingpong -c -s 2048 -n 600 {options}");
            let ends = exchange(&fabric, host, &line, [600 * 2048; 2]);
            for end in [ends.server, ends.client] {
                assert!(end.stdout.contains("600 iters in") && end.stdout.contains("LID 0x0000"), "{end}");
                assert!(!end.stdout.contains("invalid data") && end.stderr.is_empty(), "{end}");
            }
        }
    }
}

#[test]
fn perftest_passes() {
    let fabric = up();
    for (program, size, ways) in [
        ("ib_send_lat -x 1", 4096, [1, 1]),
        ("ib_send_bw -x 1 -c UD", 4096, [1, 0]),
        ("ib_write_lat -x 1", 64, [1, 1]),
        ("ib_write_bw -x 1 -c UC", 65536, [1, 0]),
        ("ib_read_lat -x 1", 64, [0, 1]),
        ("ib_read_bw -x 1", 65536, [0, 1]),
        ("ib_atomic_lat -x 1", 8, [1, 1]),
        ("ib_atomic_bw -x 1", 8, [1, 1]),
        // It chooses a GID by itself.
        ("ib_write_bw", 65536, [1, 0]),
    ] {
        for host in SERVERS {
            let size_option = if size == 8 { String::new() } else { format!("-s {size}") };
            let line = format!("{program} -F -n 200 {size_option}");
            let report = exchange(&fabric, host, &line, ways.map(|way| way * 200 * size)).client;
            let rows = perftest_rows(&report.stdout);
            assert!(rows.len() == 1 && rows[0][..2] == [size as f64, 200.0], "{report}");
            assert!(report.stdout.contains("Ethernet"), "{report}");
        }
    }
}

#[test]
fn open_mpi_passes_between_hosts() {
    for options in ["", "--mca pml cm --mca mtl ofi --mca osc pt2pt"] {
        let job = Job::check(&up(), OpenMpi, &format!("{options} -H node1:2,node9:2"));
        job.assert_crossed(&["node1", "node1", "node9", "node9"]);
    }
}

#[test]
fn open_mpi_passes_on_one_host() {
    let fabric = up();
    // Left to itself, UCX rightly prefers shared memory here.
    let options = "-x UCX_TLS=ib,self -H node1:2";
    let job = Job::run(&fabric, mpirun(&fabric, OpenMpi, options).arg(OpenMpi.check()));
    job.assert_quiet();
    assert_eq!(job.placement, [CLIENT; 2]);
    assert!(fabric.port("node1 hca0", 1).rcv_bytes > 1 << 20, "{:?}", fabric.counters());
}

/// cedar has two cables, and elm has one on its second port.
#[test]
fn open_mpi_passes_on_a_twin_with_uneven_hosts() {
    let cluster = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/management/cluster.txt");
    let fabric = Fabric::up(&[&[cluster][..], &ETHERNET].concat());
    Job::check(&fabric, OpenMpi, "-H cedar,elm").assert_crossed(&["cedar", "elm"]);
}
