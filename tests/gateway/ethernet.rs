//! Ethernets for gateways: a relay between sockets that loses frames, and a virtual cable between two machines.

use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::geteuid;
use tempfile::TempDir;

use crate::layers::cluster::Cluster;
use crate::support::account::Account;
use crate::support::{Process, command, run};

#[track_caller]
pub fn start_gateway(cluster: &Cluster, options: &str) -> Process {
    let gateway = Process::spawn(cluster.0.softib(&["gateway"]).args(options.split_whitespace()));
    gateway.wait_while_alive("the gateway is up", || gateway.stderr().contains("the gateway is up"));
    gateway
}

#[derive(Default)]
struct Shared {
    /// How many frames in a thousand are lost.
    loss: AtomicU32,
    lost: AtomicU32,
    longest: AtomicU32,
    has_ended: AtomicBool,
}

/// Passes frames between two ends. Each binds [`Self::own`], and sends to [`Self::peer`].
pub struct Relay {
    folder: TempDir,
    shared: Arc<Shared>,
}

impl Relay {
    pub fn new() -> Self {
        let relay = Self { folder: TempDir::new().unwrap(), shared: Arc::default() };
        for end in [0, 1] {
            let (socket, other) = (UnixDatagram::bind(relay.peer(end)).unwrap(), relay.own(1 - end));
            socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
            socket.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
            let (shared, mut random, mut frame) =
                (relay.shared.clone(), fastrand::Rng::with_seed(end as u64), [0; 9100]);
            thread::spawn(move || {
                while !shared.has_ended.load(Relaxed) {
                    let Ok(length) = socket.recv(&mut frame) else { continue };
                    shared.longest.fetch_max(length as u32, Relaxed);
                    match random.u32(..1000) < shared.loss.load(Relaxed) {
                        true => _ = shared.lost.fetch_add(1, Relaxed),
                        false => _ = socket.send_to(&frame[..length], &other),
                    }
                }
            });
        }
        relay
    }

    pub fn own(&self, end: usize) -> PathBuf {
        self.folder.path().join(format!("end{end}"))
    }

    pub fn peer(&self, end: usize) -> PathBuf {
        self.folder.path().join(format!("relay{end}"))
    }

    /// The options for a gateway at one end.
    pub fn options(&self, end: usize) -> String {
        format!("--socket {} --peer {}", self.own(end).display(), self.peer(end).display())
    }

    pub fn lose_per_thousand(&self, frames: u32) {
        self.shared.loss.store(frames, Relaxed);
    }

    /// How many frames it has lost, and the length of the longest, since the last call.
    pub fn take_counts(&self) -> [u32; 2] {
        [&self.shared.lost, &self.shared.longest].map(|count| count.swap(0, Relaxed))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.has_ended.store(true, Relaxed);
    }
}

/// Two network namespaces, each with an end of one cable as `eth0`, and a fabric. Their hosts are 10.7.1.N and 10.7.2.N.
pub struct Machines {
    pub fabrics: [Cluster; 2],
    _namespaces: [Process; 2],
}

impl Machines {
    pub fn up(mtu: u32, options: &str) -> Self {
        Self::behind(["", ""], mtu, options)
    }

    /// Every command of a machine is started by its launcher, such as `taskset -c 0`.
    pub fn behind(launchers: [&str; 2], mtu: u32, options: &str) -> Self {
        let is_root = geteuid().is_root();
        let hold = |words: &[String]| {
            let holder = Process::spawn(command(&words[0]).args(&words[1..]).args(["--net", "sleep", "900"]));
            let name = format!("/proc/{}/comm", holder.pid().as_raw_nonzero());
            holder
                .wait_while_alive("it has its namespace", || fs::read_to_string(&name).unwrap() == "sleep\n");
            holder
        };
        let words = |line: String| Vec::from_iter(line.split_whitespace().map(str::to_owned));
        let entrance = |holder: &Process| {
            let user = if is_root { "" } else { "--user --preserve-credentials" };
            format!("nsenter --target {} --net {user}", holder.pid().as_raw_nonzero())
        };
        let first = hold(&words(format!("unshare {}", if is_root { "" } else { "--map-root-user" })));
        let second = hold(&words(format!("{} unshare", entrance(&first))));
        let accounts = [(&first, launchers[0]), (&second, launchers[1])]
            .map(|(holder, launcher)| Account::behind(words(format!("{launcher} {}", entrance(holder)))));
        let ip =
            |machine: usize, line: String| run(accounts[machine].command("ip").args(words(line))).success();
        ip(0, format!("link add eth0 type veth peer name eth0 netns {}", second.pid().as_raw_nonzero()));
        for machine in [0, 1] {
            ip(machine, format!("link set eth0 mtu {mtu} up"));
        }
        let mut number = 0;
        let fabrics = accounts.map(|account| {
            number += 1;
            Cluster::up(account, &format!("--netns --addresses 10.7.{number}.1/16 {options}"))
        });
        Self { fabrics, _namespaces: [first, second] }
    }

    pub fn start_gateways(&self) -> [Process; 2] {
        self.fabrics.each_ref().map(|fabric| start_gateway(fabric, "--interface eth0"))
    }
}
