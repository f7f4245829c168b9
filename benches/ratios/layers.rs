//! IP and sockets over the fabric, beside the kernel's own ways between two processes.

#[allow(dead_code)]
#[path = "../../tests/layers/cluster.rs"]
pub mod cluster;

use crate::programs::{Programs, qperf_figure};
use crate::support::pair::{LOOPBACK, free_port, wait_for_both, wait_for_listener};
use crate::support::{Fabric, Output, Process, command, program, run, wait_until};

pub const IPERF3_PORT: u16 = 5201;
const QPERF_PORT: u16 = 19765;

pub fn bytes_per_second(report: Output) -> f64 {
    report.json()["end"]["sum_received"]["bits_per_second"].as_f64().unwrap() / 8.0
}

/// Nothing is pinned, since the two drivers need the cores too.
pub fn iperf3(mode: &str, server: &str) -> f64 {
    let (fabric, iperf3) = (Fabric::up(&["--netns", "--ipoib-mode", mode]), program("iperf3"));
    let listener = fabric.spawn("node9", &[&iperf3, "-s", "-1"]);
    wait_for_listener(&listener, IPERF3_PORT);
    let figure = bytes_per_second(
        wait_for_both(listener, fabric.spawn("node1", &[&iperf3, "-Jt1", "-c", server])).client,
    );
    assert!(
        fabric.port("node9 hca0", 1).rcv_bytes as f64 >= 0.9 * figure,
        "the port did not count the bytes"
    );
    figure
}

/// The mean over a second, in nanoseconds or bytes a second. IPoIB is in connected mode, which is its faster.
pub fn qperf(test: &str) -> f64 {
    let fabric = Fabric::up(&["--netns", "--ipoib-mode", "connected"]);
    let server = fabric.spawn("node9", &["qperf"]);
    wait_for_listener(&server, QPERF_PORT);
    let client = ["qperf", "node9", "--unify_units", "--precision", "6", "--time", "1", test];
    let figure = qperf_figure(fabric.run("node1", &client).success());
    let port = fabric.port("node9 hca0", 1);
    let (counted, expected) =
        if test.ends_with("_bw") { (port.rcv_bytes, figure) } else { (port.rcv_packets, 0.5e9 / figure) };
    assert!(counted as f64 >= 0.9 * expected, "the port did not count the traffic");
    figure
}

/// Between two network namespaces, with the kernel's default settings.
pub fn iperf3_over_veth() -> f64 {
    let script = r#"
        unshare -n iperf3 -s -1 >/dev/null &
        until [ "$(readlink /proc/$!/ns/net)" != "$(readlink /proc/self/ns/net)" ] && grep -q :1451 /proc/$!/net/tcp*
        do sleep 0.01; done
        ip link add near type veth peer name far netns $!
        nsenter -n -t $! sh -ec 'ip addr add 10.0.0.2/24 dev far; ip link set far up'
        ip addr add 10.0.0.1/24 dev near
        ip link set near up
        iperf3 -Jt1 -c 10.0.0.2"#;
    bytes_per_second(run(command("unshare").args(["-rn", "sh", "-ec", script])).success())
}

impl Programs {
    /// Half a round trip of 64 bytes, in microseconds: over rsockets between two hosts, or over TCP on loopback.
    pub fn rstream(&self, is_rdma: bool) -> f64 {
        let port = free_port();
        let line =
            format!("rstream -S 64 -C 1 -I 10000 -p {port} {}", if is_rdma { "" } else { "-T sockets" });
        let end = |host, cpu: &str, address: &[&str]| {
            let mut end = if is_rdma { self.fabric.on(host, &["taskset"]) } else { command("taskset") };
            Process::spawn(end.args(["-c", cpu]).args(line.split_whitespace()).args(address))
        };
        let address = if is_rdma { "node9" } else { LOOPBACK };
        let (before, server) =
            (self.fabric.port("node9 hca0", 1), end("node9", &self.server_cpu, &["-b", address]));
        match is_rdma {
            true => wait_until("it listens", || self.fabric.log().contains(&format!(":{port} "))),
            false => wait_for_listener(&server, port),
        }
        let report = wait_for_both(server, end("node1", &self.client_cpu, &["-s", address])).client;
        let counted = self.fabric.port("node9 hca0", 1).rcv_packets - before.rcv_packets;
        assert_eq!(counted >= 10_000, is_rdma, "the port counted {counted} packets");
        report.stdout.split_whitespace().last().unwrap().parse().unwrap()
    }
}
