//! Prometheus' node_exporter, a Go program, reads the folder that `softib env` names.

use crate::support::pair::{LOOPBACK, Server, free_port, wait_for_listener};
use crate::support::printed::assert_has;
use crate::support::{Fabric, Process, command, program, run, wait_until};

struct Exporter {
    _process: Process,
    port: u16,
}

impl Exporter {
    fn start(fabric: &Fabric, host: &str) -> Self {
        let variables = fabric.ask(&format!("env {host}"));
        let sysfs = variables.lines().find_map(|line| line.strip_prefix("SOFTIB_SYSFS=")).unwrap();
        let (port, mut exporter) = (free_port(), command(program("prometheus-node-exporter")));
        exporter.args(["--collector.disable-defaults", "--collector.infiniband", "--path.sysfs", sysfs]);
        let process = Process::spawn(exporter.arg(format!("--web.listen-address={LOOPBACK}:{port}")));
        wait_for_listener(&process, port);
        Self { _process: process, port }
    }

    fn metrics(&self) -> String {
        let url = format!("http://{LOOPBACK}:{}/metrics", self.port);
        run(command("curl").args(["-sSf", "--noproxy", "*", &url])).success().stdout
    }

    fn value(&self, name: &str) -> u64 {
        let metrics = self.metrics();
        let line =
            metrics.lines().find(|line| line.starts_with(&format!("node_infiniband_{name}{{"))).unwrap();
        line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() as u64
    }
}

#[test]
fn it_shows_the_port_and_follows_its_state() {
    let fabric = Fabric::up(&["--device-name", "mlx5_0"]);
    let exporter = Exporter::start(&fabric, "node2");
    assert_has(
        &exporter.metrics(),
        &[
            r#"node_scrape_collector_success{collector="infiniband"} 1"#,
            r#"device="mlx5_0""#,
            r#"hca_type="MT4119""#,
        ],
    );
    assert_eq!(["state_id", "rate_bytes_per_second"].map(|name| exporter.value(name)), [4, 12_500_000_000]);
    fabric.ask("link down node2");
    assert_eq!(["state_id", "link_downed_total"].map(|name| exporter.value(name)), [1, 1]);
}

#[test]
fn its_counters_are_current_after_a_program_and_during_one() {
    let fabric = Fabric::up(&[]);
    let exporter = Exporter::start(&fabric, "node1");
    let sent = || exporter.value("port_data_transmitted_bytes_total");
    let pingpong = |host, rounds| fabric.on(host, &["ibv_rc_pingpong", "-e", "-n", rounds]);
    Server::start(&mut pingpong("node9", "10")).serve(&mut pingpong("node1", "10"));
    let first = fabric.port("node1 hca0", 1).xmit_bytes;
    assert!(first > 40_960 && sent() == first);

    let server = Server::start(&mut pingpong("node9", "2000000000"));
    let _client = server.connect(&mut pingpong("node1", "2000000000"));
    wait_until("the count rises", || sent() > first);
    let second = sent();
    wait_until("it rises again", || sent() > second);
}

#[test]
fn the_variable_does_not_follow_a_process_to_another_host() {
    let script = "env $(softib env node2) softib exec node3 -- sh -c 'echo ${SOFTIB_SYSFS-unset}'";
    assert_eq!(Fabric::up(&[]).says("node1", script), "unset");
}
