//! Runs the C programs in `c/`, and perftest.

use std::process::Command;

use crate::support::pair::Server;
use crate::support::printed::{field, fields};
use crate::support::report::perftest_rows;
use crate::support::{Fabric, Process, compile, fast_clock, run};

fn executable() -> String {
    let sources = ["management/c", "management/c/lib", "support/c/lib"];
    compile("management", &sources, &["-libverbs", "-libumad", "-pthread"])
}

/// A case on a host, with `NAME=value` words for its settings. A pair's other end is on node9.
pub fn case(fabric: &Fabric, host: &str, name: &str, transport: &str, settings: &str) -> Command {
    let mut command = fabric.on(host, &[&executable(), name, transport, "two_hosts", host]);
    command.envs(settings.split_whitespace().map(|word| word.split_once('=').unwrap()));
    command
}

/// Runs a case on node1 to a successful end.
#[track_caller]
pub fn play(fabric: &Fabric, name: &str, transport: &str, settings: &str) {
    let output = run(&mut case(fabric, "node1", name, transport, settings)).success();
    assert!(output.stderr.is_empty(), "{output}");
}

pub const RETRY_EXCEEDED: &str = "transport retry counter exceeded";

/// What became of one message.
#[derive(Debug)]
pub struct Probe {
    pub status: String,
    /// The receiver's completion.
    pub arrival: Option<String>,
}

impl Probe {
    /// `c/instruments.c` has the settings.
    #[track_caller]
    pub fn send(fabric: &Fabric, transport: &str, [from, to]: [&str; 2], settings: &str) -> Self {
        let printed = run(case(fabric, from, "probe", transport, settings).env("TO", to)).success().stdout;
        let arrival = fields(&printed, "arrived").first().map(|&arrival| arrival.to_owned());
        Self { status: field(&printed, "status").to_owned(), arrival }
    }

    pub fn is_delivered(&self) -> bool {
        self.status == "success" && self.arrival.is_some()
    }
}

#[track_caller]
pub fn assert_delivered(fabric: &Fabric, hosts: [&str; 2], settings: &str) {
    for transport in ["rc", "ud"] {
        let probe = Probe::send(fabric, transport, hosts, settings);
        assert!(probe.is_delivered(), "{transport} {hosts:?} {settings}: {probe:?}");
    }
}

/// RC runs out of retries, and UD never learns.
#[track_caller]
pub fn assert_lost(fabric: &Fabric, hosts: [&str; 2], settings: &str) {
    for (transport, status) in [("rc", RETRY_EXCEEDED), ("ud", "success")] {
        let probe = Probe::send(fabric, transport, hosts, settings);
        let is_lost = probe.status == status && probe.arrival.is_none();
        assert!(is_lost, "{transport} {hosts:?} {settings}: {probe:?}");
    }
}

/// Checked RC traffic, which runs until it fails or is dropped.
pub struct Stream(pub Process);

impl Stream {
    #[track_caller]
    pub fn start(fabric: &Fabric, [from, to]: [&str; 2]) -> Self {
        let stream = Self(Process::spawn(case(fabric, from, "stream", "rc", "").env("TO", to)));
        stream.assert_flowing();
        stream
    }

    #[track_caller]
    pub fn assert_flowing(&self) {
        self.0.wait_for_stdout(&format!("round: {}\n", fields(&self.0.stdout(), "round").len() + 2));
    }
}

/// The asynchronous events of a host's device.
pub struct Events(Process);

impl Events {
    #[track_caller]
    pub fn watch(fabric: &Fabric, host: &str) -> Self {
        let process = Process::spawn(&mut case(fabric, host, "events", "rc", ""));
        process.wait_for_stdout("watching");
        Self(process)
    }

    #[track_caller]
    pub fn wait_for(&self, event: &str) {
        self.0.wait_for_stdout(event);
    }

    /// Those so far that tell of the link or the LID, which programs cannot ignore.
    pub fn disruptions(&self) -> Vec<String> {
        let printed = self.0.stdout();
        let events = fields(&printed, "event").into_iter();
        events
            .filter(|event| event.starts_with("port ") || event.starts_with("LID "))
            .map(Into::into)
            .collect()
    }
}

/// Runs a perftest program with so many messages of a size, and checks that it reports them.
#[track_caller]
pub fn perftest(fabric: &Fabric, hosts: [&str; 2], line: &str, size: u64, messages: u64) {
    let fast_clock = fast_clock();
    let line = format!("{line} -F -s {size} -n {messages}");
    let [mut client, mut server] = hosts.map(|host| {
        let mut command = fabric.on(host, &line.split_whitespace().collect::<Vec<_>>());
        command.env("LD_PRELOAD", &fast_clock);
        command
    });
    let report = Server::start(&mut server).serve(&mut client).client;
    let rows = perftest_rows(&report.stdout);
    assert!(rows.len() == 1 && rows[0][..2] == [size as f64, messages as f64], "{report}");
}
