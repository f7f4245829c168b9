//! A fabric of several subnets, and what its routers have carried.

use std::net::Ipv6Addr;
use std::ops::Deref;

use tempfile::NamedTempFile;

use crate::support::opensm::OpenSm;
use crate::support::pair::{Outputs, wait_for_both};
use crate::support::printed::count;
use crate::support::{Fabric, Process, file_of, path};

/// node1 to node8, and node9 to node16.
pub const TWO: &str = "subnets:count=2,hosts=8";
pub const TWO_ROUTERS: &str = "subnets:count=2,hosts=8,routers=2";
pub const CHAIN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/routers/chain.txt");

pub struct Site {
    // Before the fabric, so that they are dropped first.
    pub managers: Vec<OpenSm>,
    fabric: Fabric,
    _routes: NamedTempFile,
}

impl Deref for Site {
    type Target = Fabric;

    fn deref(&self) -> &Fabric {
        &self.fabric
    }
}

impl Site {
    pub fn up(arguments: &[&str]) -> Self {
        Self { managers: Vec::new(), fabric: Fabric::up(arguments), _routes: file_of("") }
    }

    /// With an OpenSM on node8 and another on node16.
    pub fn under_opensm(arguments: &[&str]) -> Self {
        let (fabric, routes) = (Fabric::up(&[arguments, &["--sm", "none"]].concat()), file_of("* *\n"));
        let managers =
            [("node8", "0xfec00000000000a1"), ("node16", "0xfec00000000000a2")].map(|(host, prefix)| {
                OpenSm::start(
                    &fabric,
                    host,
                    "",
                    &["--subnet_prefix", prefix, "--prefix_routes_file", path(&routes)],
                )
            });
        managers.iter().for_each(|manager| manager.wait_for("SUBNET UP"));
        Self { managers: managers.into(), fabric, _routes: routes }
    }

    pub fn gid(&self, host: &str) -> Ipv6Addr {
        self.says(host, "cat /sys/class/infiniband/*/ports/1/gids/0").parse().unwrap()
    }

    pub fn lid(&self, host: &str) -> u64 {
        count(&self.run(host, &["ibstat"]).success().stdout, "Base lid")
    }

    /// The LID to which a host's administrator sends its packets for another host.
    pub fn next_lid(&self, from: &str, to: &str) -> u64 {
        let ends = format!("{}-{}", self.gid(from), self.gid(to));
        count(&self.run(from, &["saquery", "-p", "--sgid-to-dgid", &ends]).success().stdout, "dlid")
    }

    pub fn start(&self, host: &str, line: &str) -> Process {
        Process::spawn(&mut self.hastened(host, &Vec::from_iter(line.split_whitespace())))
    }

    /// Starts a program, and waits until the log has `verb` once more.
    #[track_caller]
    pub fn start_until(&self, host: &str, line: &str, verb: &str) -> Process {
        let count = || self.log().matches(verb).count();
        let (before, server) = (count(), self.start(host, line));
        server.wait_while_alive(&format!("the server {verb}"), || count() > before);
        server
    }

    /// Runs a server that listens through rdma_cm, and then its client.
    #[track_caller]
    pub fn connect(&self, [client, server]: [&str; 2], [client_line, server_line]: [&str; 2]) -> Outputs {
        wait_for_both(
            self.start_until(server, server_line, "rdma_cm listens"),
            self.start(client, client_line),
        )
    }

    /// rping checks its bytes, of which so many go each way.
    pub const RPING_BYTES: u64 = 10 * 8192;

    #[track_caller]
    pub fn rping(&self, client: &str, server: &str) {
        let line = "rping -V -C 10 -S 8192";
        self.connect([client, server], [&format!("{line} -c -a {server}"), &format!("{line} -s")]);
    }

    /// The bytes that a router has received, and that it has sent.
    pub fn carried_by(&self, router: &str) -> [u64; 2] {
        let ports = Vec::from_iter(self.counters().into_iter().filter(|port| port.node == router));
        assert!(ports.iter().all(|port| port.kind == "router"), "{ports:?}");
        [ports.iter().map(|port| port.rcv_bytes).sum(), ports.iter().map(|port| port.xmit_bytes).sum()]
    }

    /// Checks that `payload` bytes pass through a router during `action`.
    #[track_caller]
    pub fn crosses<T>(&self, router: &str, payload: u64, action: impl FnOnce() -> T) -> T {
        let (before, outcome) = (self.carried_by(router), action());
        let after = self.carried_by(router);
        assert!(
            (0..2).all(|way| after[way] - before[way] >= payload),
            "{payload} bytes: {before:?} to {after:?}"
        );
        outcome
    }
}
