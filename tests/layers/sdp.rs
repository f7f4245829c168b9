//! SDP sockets, as qperf, OpenJDK, a C program and tshark see them.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::cluster::Cluster;
use super::ip::matches;
use crate::support::account::Account;
use crate::support::printed::{between, number};
use crate::support::{PortCounters, Process, compile, run, wait_until};

/// A fabric with the C program's server on node9.
struct Served {
    _server: Process,
    cluster: Cluster,
    program: String,
}

impl Served {
    fn up(account: Account, options: &str) -> Self {
        let cluster = Cluster::up(account, options);
        let program = compile("sdp", &["layers/c/sdp.c", "support/c/lib/check.c"], &[]);
        let program = cluster.0.reach(&program).display().to_string();
        Self { _server: cluster.listen(&format!("{program} serve")), cluster, program }
    }

    #[track_caller]
    fn passes(&self, cases: &str, payload: u64) {
        self.cluster.carries(payload, || self.cluster.sh("node1", &format!("{} {cases}", self.program)));
    }

    /// Checks that a client which is reading gets a reset, and not the end of the stream.
    #[track_caller]
    fn is_reset_by(&self, fault: impl FnOnce()) {
        let client = self.cluster.spawn("node1", &format!("{} await_reset", self.program));
        client.wait_for_stdout("connected");
        fault();
        client.wait().success();
    }

    fn driver(&self) -> u64 {
        number(between(&self.cluster.softib("log"), "[SDP, pid ", "]"))
    }
}

const CASES: &str = "transfers events inheritance endings addresses listeners";

#[test]
fn sockets_behave_as_tcps_do() {
    Served::up(Account::current(), "").passes(CASES, 3 << 20);
}

#[test]
fn so_they_do_in_namespaces_as_an_ordinary_user() {
    Served::up(Account::ordinary(), "--netns --strict").passes(CASES, 3 << 20);
}

#[test]
fn so_they_do_on_roce() {
    Served::up(Account::current(), "--link-layer ethernet").passes(CASES, 3 << 20);
}

#[test]
fn connections_cross_a_router() {
    let Served { cluster, program, _server } = Served::up(Account::current(), "subnets:count=2,hosts=8");
    cluster.sh("node1", &format!("{program} transfers"));
    let ports = PortCounters::all_in(&cluster.softib("counters --json"));
    assert!(
        ports.iter().any(|port| port.node.starts_with("router") && port.xmit_bytes >= 300_000),
        "{ports:?}"
    );
}

#[test]
fn closed_connections_leave_nothing_behind() {
    let served = Served::up(Account::current(), "");
    served.passes("churn", 0);
    let count = |folder| fs::read_dir(format!("/proc/{}/{folder}", served.driver())).unwrap().count();
    wait_until("the driver has closed its ends", || count("fd") < 40);
    assert!(count("cwd") < 600);
}

#[test]
fn a_failure_is_a_reset() {
    let served = Served::up(Account::current(), "");
    served.is_reset_by(|| drop(served.cluster.softib("host down node1")));
    served.cluster.softib("host up node1");
    let driver = Pid::from_raw(served.driver() as i32).unwrap();
    served.is_reset_by(|| kill_process(driver, Signal::KILL).unwrap());
    let _server = served.cluster.listen(&format!("{} serve", served.program));
    served.is_reset_by(|| drop(served.cluster.softib("down")));
}

#[test]
fn tshark_decodes_each_kind_of_message() {
    let served = Served::up(Account::current(), "");
    let file = served.cluster.file("sdp.pcap");
    let capture = Process::capture(served.cluster.0.softib(&["capture", "-o"]).arg(&file));
    served.passes("transfers endings", 300_000);
    capture.signal(Signal::INT);
    capture.wait().success();
    // Hello, HelloAck, DisConn, AbortConn, RdmaRdCompl, SrcAvail and Data.
    let kinds =
        [0x00, 0x01, 0x02, 0x03, 0x06, 0xfe, 0xff].map(|mid| format!("infiniband_sdp.bsdh.mid=={mid}"));
    let hello = "infiniband.cm.req.serviceid==0x11b58 && infiniband_sdp.hh.majv==2 && infiniband_sdp.hh.localrcvsz==4096";
    let mut filters = vec!["_ws.malformed", hello, "infiniband.bth.opcode==12"];
    filters.extend(kinds.iter().map(String::as_str));
    let counts = matches(&file, &filters);
    assert!(
        counts.len() == filters.len() && counts[0] == 0 && !counts[1..].contains(&0),
        "{filters:?}: {counts:?}"
    );
}

#[test]
fn qperf_measures_latency_and_bandwidth() {
    let cluster = Cluster::up(Account::current(), "");
    let client = "qperf node9 --unify_units --verbose_more_stat --time 1 sdp_lat sdp_bw quit";
    let shown = cluster.carries(1 << 20, || cluster.meet(19765, "qperf", client)).client.stdout;
    assert!(shown.contains("latency") && !shown.contains("errors"), "{shown}");
    let received = number(between(between(&shown, " recv_bytes", "\n"), "=", " bytes").trim());
    assert!(received >= 1 << 20 && cluster.counted()[1] >= received, "{shown}");
}

#[test]
fn java_moves_checked_bytes_by_its_sdp_rules() {
    let cluster = Cluster::up(Account::current(), "");
    let rules = cluster.file("sdp.conf");
    fs::write(&rules, "bind * 7000\nconnect node9 7000\n").unwrap();
    let (classes, source) =
        (cluster.file("classes"), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/layers/java/Echo.java"));
    run(cluster.0.command("javac").arg("-d").arg(&classes).arg(source)).success();
    let (rules, classes) = (rules.display(), classes.display());
    let java = format!("java -Dcom.sun.sdp.conf={rules} -Djava.net.preferIPv4Stack=true -cp {classes} Echo");
    let ends = cluster.carries(8 << 20, || cluster.connect(&java, &format!("{java} node9")));
    assert_eq!(
        [ends.server.stdout, ends.client.stdout],
        [cluster.sh("node1", "hostname -i"), "same\n".to_owned()]
    );
}
