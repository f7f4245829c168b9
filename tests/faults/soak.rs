//! Random faults under checked traffic. The test keeps its own account of what is cabled to what.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use softib_control::Connection;
use softib_control::command::TracePath;
use softib_control::faults::TracedPath;
use softib_topo::{End, NodeId, Topology};

use crate::faults::helpers::checked_traffic;
use crate::support::printed::count;
use crate::support::{Fabric, Process, file_of, path, wait_until};

const PAIRS: [[&str; 2]; 3] = [["node1", "node9"], ["node16", "node6"], ["node3", "node12"]];
/// With this many faults standing, the next step mends one.
const MOST_AT_ONCE: usize = 7;
/// Our C programs take a longer life for a hang.
const PAIR_LIFE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Broken {
    Cable { end: End, is_out: bool },
    Node(NodeId),
    Manager,
}

struct Soak {
    fabric: Fabric,
    daemon: Connection,
    topology: Topology,
    broken: Vec<Broken>,
    pairs: [Option<(Process, Instant)>; PAIRS.len()],
    /// Of the pairs that ran to their end: all their batches, and those that a fault broke.
    batches: [u64; 2],
}

#[test]
fn a_short_soak() {
    soak(softib_topo::DEFAULT_RECIPE, 1, 80);
    soak("torus:dims=3x3,hosts-per-switch=2", 2, 40);
}

#[test]
#[ignore = "takes minutes; `make soak` runs it"]
fn a_thousand_faults_on_a_tree() {
    soak("fat-tree:hosts=36,radix=6", 3, 1000);
}

#[test]
#[ignore = "takes minutes; `make soak` runs it"]
fn a_thousand_faults_on_a_torus() {
    soak("torus:dims=4x3,hosts-per-switch=2", 4, 1000);
}

fn soak(recipe: &str, seed: u64, faults: usize) {
    // Only traps start a sweep, and a lost MAD is soon sent again.
    let config =
        file_of("sweep_interval 0\ntransaction_timeout 20\ntransaction_retries 6\nsubnet_timeout 12\n");
    let fabric = Fabric::up(&[recipe, "--config", path(&config)]);
    let daemon = Connection::for_commands(Path::new(fabric.status()["directory"].as_str().unwrap())).unwrap();
    let topology = softib_topo::build(recipe).unwrap();
    let mut soak =
        Soak { fabric, daemon, topology, broken: vec![], pairs: Default::default(), batches: [0; 2] };
    let mut rng = fastrand::Rng::with_seed(seed);
    let [early, late] = [faults / 4, faults - faults / 4].map(|count| {
        for _ in 0..count {
            soak.keep_traffic_flowing();
            soak.step(&mut rng);
            soak.check_routes();
        }
        soak.rest()
    });
    assert!(
        late.0 == early.0 && late.1 < early.1 + 1024,
        "descriptors and KiB went from {early:?} to {late:?}"
    );
    let [all, broken] = soak.batches;
    println!(
        "{recipe}: {faults} faults, {all} batches, {broken} broken; the daemon held {early:?}, then {late:?}"
    );
    assert!(all - broken > faults as u64 / 10, "{broken} of {all} batches broke");
}

impl Soak {
    fn name(&self, node: NodeId) -> &str {
        self.topology.node(node).description.split(' ').next().unwrap()
    }

    fn step(&mut self, rng: &mut fastrand::Rng) {
        if rng.usize(..MOST_AT_ONCE) < self.broken.len() {
            let fault = self.broken.swap_remove(rng.usize(..self.broken.len()));
            return self.command(fault, "up", "");
        }
        let end = rng.choice(Vec::from_iter(self.topology.cables())).unwrap().0;
        let node = NodeId(rng.u32(..self.topology.nodes().len() as u32));
        let damaged = Broken::Cable { end, is_out: false };
        let (fault, verb, more) = match rng.u8(..20) {
            0..8 => (Broken::Cable { end, is_out: true }, "down", ""),
            8..10 => (damaged, "degrade", ""),
            10..12 => (damaged, "lose", " 2%"),
            12..14 => (damaged, "flap", " --count 2 --period 6ms"),
            14..19 => (Broken::Node(node), "down", ""),
            _ => (Broken::Manager, "down", ""),
        };
        let is_at = |other: &Broken| matches!((other, fault), (Broken::Cable { end: a, .. }, Broken::Cable { end: b, .. }) if *a == b);
        if self.broken.iter().any(|other| *other == fault || is_at(other)) {
            return self.step(rng);
        }
        self.broken.extend(Some(fault).filter(|_| verb != "flap"));
        self.command(fault, verb, more);
    }

    fn command(&mut self, fault: Broken, verb: &str, more: &str) {
        let line = match fault {
            Broken::Cable { end, .. } => format!("link {verb} {}:{}{more}", self.name(end.node), end.port),
            Broken::Node(node) if self.topology.is_switch(node) => {
                format!("switch {verb} {}", self.name(node))
            }
            Broken::Node(node) => format!("host {verb} {}", self.name(node)),
            Broken::Manager => format!("manager {verb}"),
        };
        self.fabric.ask(&line);
        for (hosts, pair) in PAIRS.iter().zip(&mut self.pairs) {
            if let Some((pair, _)) =
                pair.take_if(|_| hosts.iter().any(|host| line == format!("host down {host}")))
            {
                let output = pair.wait();
                assert!(!output.stderr.contains("WRONG") && !output.stderr.contains("stuck"), "{output}");
            }
        }
    }

    fn way(&self, from: &str, to: &str) -> TracedPath {
        self.daemon.call(TracePath { from: from.into(), to: to.into() }).unwrap()
    }

    fn keep_traffic_flowing(&mut self) {
        for (index, hosts @ [from, to]) in PAIRS.into_iter().enumerate() {
            if self.pairs[index]
                .as_ref()
                .is_some_and(|(pair, began)| pair.has_ended() || began.elapsed() > PAIR_LIFE)
            {
                self.finish_pair(index);
            }
            if self.pairs[index].is_none() && self.way(from, to).fault.is_none() {
                let pair = Process::spawn(&mut checked_traffic(&self.fabric, hosts));
                pair.wait_for_stdout("flowing");
                self.pairs[index] = Some((pair, Instant::now()));
            }
        }
    }

    fn finish_pair(&mut self, index: usize) {
        let Some((pair, _)) = self.pairs[index].take() else { return };
        pair.signal(Signal::USR1);
        let output = pair.wait().success().stdout;
        self.batches =
            [self.batches[0] + count(&output, "batches"), self.batches[1] + count(&output, "broken")];
    }

    /// The hosts that are cabled to a running manager.
    fn managed_hosts(&self) -> Vec<&str> {
        let faults = self.fabric.attempt("faults --json").success().json();
        let seat = self.topology.switches().find(|&switch| faults["managers"][0] == self.name(switch));
        assert_eq!(seat.is_none(), self.broken.contains(&Broken::Manager), "{faults}");
        let is_cut = |end: End| self.broken.contains(&Broken::Cable { end, is_out: true });
        let (mut reached, mut pending) = (BTreeSet::new(), Vec::from_iter(seat));
        while let Some(node) = pending.pop() {
            if !self.broken.contains(&Broken::Node(node)) && reached.insert(node) {
                let links = self.topology.node(node).links();
                let whole = links.filter(|&(port, link)| !is_cut(End { node, port }) && !is_cut(link.peer));
                pending.extend(whole.map(|(_, link)| link.peer.node));
            }
        }
        reached
            .into_iter()
            .filter(|&node| !self.topology.is_switch(node))
            .map(|node| self.name(node))
            .collect()
    }

    /// Every such pair gets a route, and the routes together have no credit loop.
    fn check_routes(&self) {
        let hosts = self.managed_hosts();
        wait_until(&format!("all have sound routes, with {:?}", self.broken), || {
            let ways = hosts.iter().flat_map(|from| hosts.iter().map(|to| self.way(from, to)));
            let ways: Option<Vec<_>> = ways.map(|way| way.fault.is_none().then_some(way)).collect();
            ways.is_some_and(|ways| !has_credit_loop(&ways))
        });
    }

    /// Mends everything and ends the traffic. Returns the daemon's descriptors and its own memory in KiB.
    fn rest(&mut self) -> (usize, u64) {
        self.fabric.ask("restore");
        self.broken.clear();
        self.check_routes();
        (0..PAIRS.len()).for_each(|index| self.finish_pair(index));
        let folder = format!("/proc/{}", self.daemon.peer_pid);
        wait_until("every device is closed", || self.fabric.status()["open_devices"] == 0);
        // The daemon has seen the last command go by the time that it answers this.
        self.way("node1", "node1");
        let status =
            fs::read_to_string(format!("{folder}/status")).unwrap().replace(" kB", "").replace('\t', "");
        (fs::read_dir(format!("{folder}/fd")).unwrap().count(), count(&status, "RssAnon"))
    }
}

/// Takes away, again and again, each switch output that waits for no other.
fn has_credit_loop(ways: &[TracedPath]) -> bool {
    let turns = ways.iter().flat_map(|way| way.hops.windows(2));
    super::cycle::has_cycle(
        turns.map(|hops| ((&hops[0].name, hops[0].out_port), (&hops[1].name, hops[1].out_port))).collect(),
    )
}
