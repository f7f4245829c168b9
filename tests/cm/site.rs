//! Where a stock server and its client run, and whether their data crossed the fabric.

use std::process::Command;

use crate::support::pair::{Outputs, free_port, wait_for_both, wait_for_listener};
use crate::support::subnet::{Manager, Subnet};
use crate::support::{PortCounters, Process, shared};

pub struct Site {
    subnet: Subnet,
    pub client: String,
    pub server: String,
}

impl Site {
    pub fn two_hosts() -> Option<Self> {
        Some(Self::between(Subnet::up(Manager::BuiltIn), "node1", "node9"))
    }

    pub fn strictly() -> Option<Self> {
        Some(Self::between(Subnet::start(&["--strict"]), "node1", "node9"))
    }

    pub fn under_opensm() -> Option<Self> {
        Some(Self::between(Subnet::up(Manager::OpenSm), "node1", "node9"))
    }

    pub fn one_host() -> Option<Self> {
        Some(Self::between(Subnet::up(Manager::BuiltIn), "node9", "node9"))
    }

    pub fn roce_between_hosts() -> Option<Self> {
        Some(Self::between(Subnet::start(&["--link-layer", "ethernet"]), "node1", "node9"))
    }

    pub fn roce_on_one_host() -> Option<Self> {
        Some(Self::between(Subnet::start(&["--link-layer", "ethernet"]), "node9", "node9"))
    }

    /// The first and last hosts of a real cluster, which have several adapters each.
    pub fn on_a_twin() -> Option<Self> {
        let subnet = Subnet::twin(Manager::BuiltIn, &shared::cluster("dgx-ndr-2025.txt")?);
        let [client, server] = [subnet.hosts.first(), subnet.hosts.last()].map(|host| host.unwrap().clone());
        Some(Self::between(subnet, &client, &server))
    }

    fn between(subnet: Subnet, client: &str, server: &str) -> Self {
        Self { subnet, client: client.to_owned(), server: server.to_owned() }
    }

    pub fn is_one_host(&self) -> bool {
        self.client == self.server
    }

    pub fn on(&self, host: &str, line: &str) -> Command {
        self.subnet.on(host, &line.split_whitespace().collect::<Vec<_>>())
    }

    pub fn on_client(&self, line: &str) -> Command {
        self.on(&self.client, line)
    }

    pub fn on_server(&self, line: &str) -> Command {
        self.on(&self.server, line)
    }

    /// Starts a program, and waits until the log says that its host has done what `verb` says.
    #[track_caller]
    pub fn start_until(&self, command: &mut Command, verb: &str) -> Process {
        let count = || self.subnet.log().lines().filter(|line| line.contains(verb)).count();
        let before = count();
        let process = Process::spawn(command);
        process.wait_while_alive(&format!("the server {verb}"), || count() > before);
        process
    }

    /// Runs a server that listens through rdma_cm, and then its client.
    #[track_caller]
    pub fn connect(&self, server: &str, client: &str) -> Outputs {
        let server = self.start_until(&mut self.on_server(server), "listens");
        wait_for_both(server, Process::spawn(&mut self.on_client(client)))
    }

    /// The same for programs that meet at a TCP port first. Each line is given the port after an option.
    #[track_caller]
    pub fn meet(&self, line: &str, [server_option, client_option]: [&str; 2]) -> Outputs {
        let port = free_port();
        let server = Process::spawn(&mut self.on_server(&format!("{line} {server_option} {port}")));
        wait_for_listener(&server, port);
        let client = format!("{line} {client_option} {port} {}", self.server);
        wait_for_both(server, Process::spawn(&mut self.on_client(&client)))
    }

    /// The bytes in so many MADs between the two ends. Those from a port to itself are not counted.
    pub fn mads(&self, count: u64) -> u64 {
        if self.is_one_host() { 0 } else { count * 256 }
    }

    /// Checks that `payload` bytes leave the adapters during `action`, and cross switches to another host's.
    #[track_caller]
    pub fn carries<T>(&self, what: &str, payload: u64, action: impl FnOnce() -> T) -> T {
        let before = self.subnet.counters();
        let outcome = action();
        let after = self.subnet.counters();
        let check = |counter: &str, bytes: fn(&PortCounters) -> u64| {
            let counted = after.iter().map(bytes).sum::<u64>() - before.iter().map(bytes).sum::<u64>();
            assert!(counted >= payload, "{what}: {counter} {counted} bytes for {payload}");
        };
        check("adapters sent", |port| if port.is_switch() { 0 } else { port.xmit_bytes });
        if !self.is_one_host() {
            check("switches sent", |port| if port.is_switch() { port.xmit_bytes } else { 0 });
            check("adapters received", |port| if port.is_switch() { 0 } else { port.rcv_bytes });
        }
        outcome
    }
}
