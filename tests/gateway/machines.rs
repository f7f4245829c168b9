//! Two fabrics on two machines, joined by a gateway each.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::ethernet::{Machines, start_gateway};
use super::programs::{Crossing, End, GATEWAY};
use crate::layers::cluster::Cluster;
use crate::support::job::{Job, confine};
use crate::support::library::Library;
use crate::support::pair::wait_for_listener;
use crate::support::{PortCounters, Process, SOFTIB, run, wait_until};

const FAR: &str = "10.7.2.9";

fn crossing(Machines { fabrics: [near, far], .. }: &Machines) -> Crossing<'_> {
    Crossing {
        client: End::host(near, "node1", "10.7.1.1"),
        server: End::host(far, "node9", FAR),
        fabric: near,
    }
}

fn stock_programs_pass(mtu: u32, options: &str) {
    let machines = Machines::up(mtu, options);
    let (_gateways, crossing) = (machines.start_gateways(), crossing(&machines));
    crossing.ping();
    crossing.rping();
    Crossing { fabric: &machines.fabrics[1], ..crossing }.reversed().rping();
    crossing.ucmatose();
    crossing.udaddy();
    for program in
        ["ib_send_bw", "ib_send_lat", "ib_write_bw -q 2", "ib_write_lat", "ib_read_bw", "ib_atomic_bw"]
    {
        crossing.perftest(program);
    }
    // The gateway's own host is one like any other.
    let client = End::host(&machines.fabrics[0], GATEWAY, "10.7.1.16");
    Crossing { client, fabric: &machines.fabrics[1], ..crossing }.rping();
}

#[test]
fn stock_programs_pass_between_infiniband_fabrics() {
    stock_programs_pass(1500, "");
}

#[test]
fn stock_programs_pass_between_roce_fabrics() {
    stock_programs_pass(9000, "--link-layer ethernet");
}

#[test]
fn mistakes_get_their_statuses_and_the_far_log_explains_them() {
    let machines = Machines::up(1500, "");
    let _gateways = machines.start_gateways();
    crossing(&machines).refusals();
    let [near, far] = machines.fabrics.each_ref().map(|fabric| fabric.softib("log"));
    assert!(near.contains("10.7.2.9 refused it, as for a wrong rkey"), "{near}");
    assert!(far.contains("a request from 10.7.1.1 was refused with IBV_WC_REM_ACCESS_ERR"), "{far}");
    let absent = machines.fabrics[0].attempt("node1", "rping -c -a 10.7.3.3");
    assert!(absent.stderr.contains("ADDR_ERROR"), "{absent}");
}

/// Writes a program for `mpirun` to start its daemons with, which runs them on node9 of `far`.
pub fn agent_for(far: &Cluster, skipped: u32, shell: &str) -> std::path::PathBuf {
    let (file, sandbox) = (far.file("softib"), &far.0.sandbox);
    let variables =
        format!("SOFTIB_RUNTIME_DIR={} SOFTIB_FABRIC={}", sandbox.runtime_dir().display(), sandbox.name());
    let script = format!("#!/bin/sh\nshift {skipped}\nexec env {variables} {SOFTIB} exec node9 -- {shell}\n");
    fs::write(&file, script).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
    file
}

#[test]
fn an_mpi_job_spans_both_fabrics() {
    let machines = Machines::up(4200, "--link-layer ethernet");
    let (_gateways, [near, far]) = (machines.start_gateways(), &machines.fabrics);
    let mut mpirun = near.0.softib(&["exec", "node1", "--", &Library::OpenMpi.mpirun()]);
    confine(&mut mpirun).args(["--mca", "plm_rsh_agent"]).arg(agent_for(far, 1, r#"sh -c "$*""#));
    mpirun.args(["--host", &format!("node1:2,{FAR}:2"), "-n", "4"]).arg(Library::OpenMpi.check());
    let job = Job::read(crossing(&machines).carries(1 << 20, || run(&mut mpirun).success()));
    assert_eq!(job.placement, ["node1", "node1", "node9", "node9"]);
    for fabric in [near, far] {
        let status: serde_json::Value = serde_json::from_str(&fabric.softib("status --json")).unwrap();
        assert!(status["rdma_bytes"].as_u64() > Some(1 << 20), "{status}");
    }
}

#[test]
fn hosts_that_have_the_same_guid_are_told_apart() {
    let machines = Machines::up(1500, "");
    let (_gateways, [near, far]) = (machines.start_gateways(), &machines.fabrics);
    // Each fabric's node1 makes its first connection, so their ids and QP numbers are the same too.
    let _server = far.listen("rping -s -P");
    let local = far.spawn("node1", &format!("stdbuf -oL rping -c -a {FAR} -V -v -S 30"));
    local.wait_for_stdout("ping data");
    far.carries(1, || near.sh("node1", &format!("rping -c -a {FAR} -V -C 3")));
    assert!(!local.has_ended());
}

/// Starts writes that go on until they fail, and returns their client once they are under way.
fn start_writing(Machines { fabrics: [near, far], .. }: &Machines, port: u16) -> [Process; 2] {
    let line = format!("ib_write_bw -R -F -D 100 -u 10 -p {port}");
    let sent = || {
        let ports = PortCounters::all_in(&near.softib("counters --json"));
        ports.iter().filter(|port| port.node.starts_with("node1 ")).map(|port| port.xmit_bytes).sum::<u64>()
    };
    let (before, server, client) = (sent(), far.listen(&line), near.spawn("node1", &format!("{line} {FAR}")));
    wait_until("it writes", || client.has_ended() || sent() > before + 1_000_000);
    [client, server]
}

#[test]
fn a_killed_gateway_or_its_pulled_cable_gives_errors_and_a_new_one_serves() {
    let machines = Machines::up(1500, "");
    let mut gateways = machines.start_gateways();
    let fails = |[client, _server]: [Process; 2]| {
        let output = client.wait();
        assert!(!output.status.success() && output.stderr.contains("Failed status 12"), "{output}");
    };
    for (machine, why) in [(0, "the gateway has stopped"), (1, "10.7.2.9 does not answer")] {
        let writing = start_writing(&machines, 7900 + machine as u16);
        gateways[machine].signal(Signal::KILL);
        fails(writing);
        assert!(machines.fabrics[0].softib("log").contains(&format!("no answer came in 8 attempts: {why}")));
        gateways[machine] = start_gateway(&machines.fabrics[machine], "--interface eth0");
        crossing(&machines).rping();
    }
    let writing = start_writing(&machines, 7902);
    machines.fabrics[0].softib(&format!("link down {GATEWAY}"));
    fails(writing);
    machines.fabrics[0].softib(&format!("link up {GATEWAY}"));
    crossing(&machines).rping();
}

/// The machine's own stack sends TCP with its offloads left undone.
#[test]
fn tcp_from_the_other_machine_itself_arrives_whole() {
    let machines = Machines::up(1500, "");
    let [near, far] = &machines.fabrics;
    let _gateway = start_gateway(near, "--interface eth0");
    run(far.0.command("ip").args(["addr", "add", "10.7.9.9/16", "dev", "eth0"])).success();
    let file = near.file("bytes");
    fs::write(&file, Vec::from_iter((0..3_000_000u32).map(|number| (number % 251) as u8))).unwrap();
    let echo =
        "import socket; c = socket.create_server(('', 7000)).accept()[0]; c.sendall(c.makefile('rb').read())";
    let server = near.spawn("node1", &format!("python3 -c \"{echo}\""));
    wait_for_listener(&server, 7000);
    let ask = "import socket, sys; b = open(sys.argv[1], 'rb').read(); c = socket.create_connection(('10.7.1.1', 7000)); \
               c.sendall(b); c.shutdown(1); assert c.makefile('rb').read() == b";
    crossing(&machines)
        .carries(6_000_000, || run(far.0.command("python3").args(["-c", ask]).arg(&file)).success());
}
