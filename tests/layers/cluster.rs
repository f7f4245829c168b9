//! A fabric of some user's, and shell lines on its hosts.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::account::Account;
use crate::support::pair::{Outputs, wait_for_both, wait_for_listener};
use crate::support::printed::{between, number};
use crate::support::{Output, PortCounters, Process, run};

/// node1 and node9 are full members of the default partition and of `red`. The others are limited members of
/// the default one, and so reach those two but not each other.
const PARTITIONS: &str =
    "Default=0x7fff,ipoib: ALL=limited, SELF=full, 0x0002c90000010001=full, 0x0002c90000090001=full;
red=0x5,ipoib,mtu=5,Q_Key=0x1234: 0x0002c90000010001=full, 0x0002c90000090001=full;";

pub struct Cluster(pub Account);

impl Cluster {
    #[track_caller]
    pub fn up(account: Account, options: &str) -> Self {
        let cluster = Self(account);
        cluster.softib(format!("up {options}").trim());
        cluster
    }

    #[track_caller]
    pub fn partitioned(account: Account, options: &str) -> Self {
        let file = account.file("partitions.conf");
        fs::write(&file, PARTITIONS).unwrap();
        Self::up(account, &format!("--partitions {} {options}", file.display()))
    }

    #[track_caller]
    pub fn softib(&self, line: &str) -> String {
        run(&mut self.0.softib(&Vec::from_iter(line.split(' ')))).success().stdout
    }

    pub fn on(&self, host: &str, line: &str) -> Command {
        self.0.softib(&["exec", host, "--", "sh", "-ec", line])
    }

    #[track_caller]
    pub fn attempt(&self, host: &str, line: &str) -> Output {
        run(&mut self.on(host, line))
    }

    #[track_caller]
    pub fn sh(&self, host: &str, line: &str) -> String {
        self.attempt(host, line).success().stdout
    }

    /// The process is the line's program itself.
    #[track_caller]
    pub fn spawn(&self, host: &str, line: &str) -> Process {
        Process::spawn(&mut self.on(host, &format!("exec {line}")))
    }

    /// Starts a server on node9, and waits until it listens through rdma_cm.
    #[track_caller]
    pub fn listen(&self, line: &str) -> Process {
        let count = || self.softib("log").matches("rdma_cm listens").count();
        let (before, server) = (count(), self.spawn("node9", line));
        server.wait_while_alive("the server listens", || count() > before);
        server
    }

    /// A server on node9 and its client on node1, which connect through rdma_cm.
    #[track_caller]
    pub fn connect(&self, server: &str, client: &str) -> Outputs {
        wait_for_both(self.listen(server), self.spawn("node1", client))
    }

    /// The same by TCP.
    #[track_caller]
    pub fn meet(&self, port: u16, server: &str, client: &str) -> Outputs {
        let server = self.spawn("node9", server);
        wait_for_listener(&server, port);
        wait_for_both(server, self.spawn("node1", client))
    }

    /// The bytes that node1 has sent, that node9 has received, and that switches have sent.
    pub fn counted(&self) -> [u64; 3] {
        let ports = PortCounters::all_in(&self.softib("counters --json"));
        let of = |node| ports.iter().filter(move |port| port.node.starts_with(node));
        let sent = |node| of(node).map(|port| port.xmit_bytes).sum();
        [sent("node1 "), of("node9 ").map(|port| port.rcv_bytes).sum(), sent("spine")]
    }

    /// Checks that `payload` bytes go from node1 to node9 during `action`, by way of a spine.
    #[track_caller]
    pub fn carries<T>(&self, payload: u64, action: impl FnOnce() -> T) -> T {
        let (before, outcome) = (self.counted(), action());
        let after = self.counted();
        assert!(
            (0..3).all(|at| after[at] - before[at] >= payload),
            "{payload} bytes: {before:?} to {after:?}"
        );
        outcome
    }

    /// With a deadline, ping succeeds only once it has three answers. It checks their bytes.
    /// Returns how many requests it sent, which is more if an answer was slow.
    #[track_caller]
    pub fn ping(&self, host: &str, options: &str) -> u64 {
        let shown = self.sh(host, &format!("ping -n -c 3 -i 0.01 -w 30 -p c0ffee {options}"));
        assert!(!shown.contains("wrong data") && !shown.contains("DUP"), "{shown}");
        number(between(&shown, "statistics ---\n", " packets transmitted"))
    }

    #[track_caller]
    pub fn cannot_ping(&self, host: &str, options: &str) {
        let output = self.attempt(host, &format!("ping -n -c 2 -i 0.05 -W 0.2 {options}"));
        assert!(!output.status.success() && !output.stdout.contains("bytes from"), "{output}");
    }

    /// The pattern that `ping -6` takes for another host's link-local address.
    #[track_caller]
    pub fn link_local(&self, host: &str, interface: &str) -> String {
        let shown = self.sh(host, &format!("ip -6 -brief addr show dev {interface}"));
        format!("{}%{interface}", shown.split_whitespace().nth(2).unwrap().split('/').next().unwrap())
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.file(name)
    }
}
