//! Stock programs between a host and a node beyond its fabric's gateway.

use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use crate::layers::cluster::Cluster;
use crate::support::report::perftest_rows;
use crate::support::{PortCounters, compile, wait_until};
use crate::vm::peers::Peer;

/// The gateway's host, unless it is given another.
pub const GATEWAY: &str = "node16";
const ROUNDS: u64 = 20;
const SIZE: u64 = 20_000;

/// A host or a guest, with its address on the Ethernet.
#[derive(Clone, Copy)]
pub struct End<'a>(pub Peer<'a>, pub &'a str);

impl<'a> End<'a> {
    pub fn host(cluster: &'a Cluster, host: &'a str, address: &'a str) -> Self {
        Self(Peer { cluster, host, guest: None }, address)
    }
}

/// Two ends, and the fabric whose counters are to move.
#[derive(Clone, Copy)]
pub struct Crossing<'a> {
    pub client: End<'a>,
    pub server: End<'a>,
    pub fabric: &'a Cluster,
}

impl Crossing<'_> {
    pub fn reversed(self) -> Self {
        Self { client: self.server, server: self.client, ..self }
    }

    /// Checks that `payload` bytes cross the gateway's port and a spine during `action`, whichever way.
    #[track_caller]
    pub fn carries<T>(self, payload: u64, action: impl FnOnce() -> T) -> T {
        let counted = || {
            let ports = PortCounters::all_in(&self.fabric.softib("counters --json"));
            let of = |name: &'static str| ports.iter().filter(move |port| port.node.starts_with(name));
            [
                of(GATEWAY).map(|it| it.xmit_bytes + it.rcv_bytes).sum::<u64>(),
                of("spine").map(|it| it.xmit_bytes).sum(),
            ]
        };
        let (before, outcome, after) = (counted(), action(), counted());
        assert!(
            (0..2).all(|at| after[at] - before[at] >= payload),
            "{payload} bytes: {before:?} to {after:?}"
        );
        outcome
    }

    /// Runs a server and its client, in whose lines `PORT` and `SERVER` are filled in. Returns what each prints.
    #[track_caller]
    pub fn connect(self, payload: u64, server: &str, client: &str) -> [String; 2] {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(7000);
        self.connect_at(NEXT_PORT.fetch_add(1, Relaxed), payload, [server, client])
    }

    #[track_caller]
    fn connect_at(self, port: u16, payload: u64, [server, client]: [&str; 2]) -> [String; 2] {
        let earlier = self.server.0.listeners(port);
        let fill = |line: &str| line.replace("PORT", &port.to_string()).replace("SERVER", self.server.1);
        self.carries(payload, || {
            thread::scope(|scope| {
                let serving = scope.spawn(|| self.server.0.sh(&fill(server)));
                wait_until("the server listens", || {
                    serving.is_finished() || self.server.0.listeners(port) > earlier
                });
                let shown = self.client.0.sh(&fill(client));
                [serving.join().unwrap(), shown]
            })
        })
    }

    /// Its packets are longer than any link's, and ping checks the bytes of each answer.
    #[track_caller]
    pub fn ping(self) {
        let line = format!("ping -n -c 3 -i 0.05 -w 30 -M dont -p c0ffee -s 5000 {}", self.server.1);
        let shown = self.carries(30_000, || self.client.0.sh(&line));
        assert!(!shown.contains("wrong data") && !shown.contains("DUP"), "{shown}");
    }

    #[track_caller]
    pub fn rping(self) {
        let line = format!("rping -V -S {SIZE} -C {ROUNDS} -p PORT -a SERVER");
        self.connect(2 * ROUNDS * SIZE, &format!("{line} -s"), &format!("{line} -c"));
    }

    #[track_caller]
    pub fn ucmatose(self) {
        let line = format!("ucmatose -c 3 -C {ROUNDS} -S 3000 -p PORT");
        let shown =
            self.connect(3 * 2 * ROUNDS * 3000, &format!("{line} -b SERVER"), &format!("{line} -s SERVER"));
        assert!(shown.iter().all(|shown| shown.contains("return status 0")), "{shown:?}");
    }

    /// It waits for every datagram, and so cannot stand a loss of one.
    #[track_caller]
    pub fn udaddy(self) {
        let shown = self.connect_at(
            7174,
            2 * 3 * 900,
            ["udaddy -C 3 -S 900 -b SERVER", "udaddy -C 3 -S 900 -s SERVER"],
        );
        assert!(shown.iter().all(|shown| shown.contains("return status 0")), "{shown:?}");
    }

    #[track_caller]
    pub fn perftest(self, program: &str) {
        let (size, option) =
            if program.contains("atomic") { (8, String::new()) } else { (SIZE, format!("-s {SIZE}")) };
        let line = format!("{program} -R -F -n {ROUNDS} {option} -p PORT");
        let [_, shown] = self.connect(ROUNDS * size, &line, &format!("{line} SERVER"));
        assert!(matches!(&perftest_rows(&shown)[..], [row] if row[0] == size as f64), "{shown}");
    }

    /// The client makes one mistake on each of its connections.
    #[track_caller]
    pub fn refusals(self) {
        let line = format!(
            "{} SERVER PORT",
            compile("refusals", &["gateway/refusals.c"], &["-lrdmacm", "-libverbs"])
        );
        let [_, shown] = self.connect(64, &format!("{line} server"), &format!("{line} client"));
        let statuses = "write: remote access error\nread: remote access error\natomic: remote access error\n\
                        send: RNR retry counter exceeded\n";
        assert_eq!(shown, statuses);
    }
}
