//! A server and its client, which meet at a TCP port on loopback.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::support::{DEADLINE, Output, Process, wait_until};

pub const LOOPBACK: &str = "127.0.0.1";

/// A port that nothing uses. It lies below the range that the kernel gives to outgoing connections.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset = std::process::id() * 613 + TAKEN.fetch_add(1, Ordering::Relaxed);
        let port = 20_000 + (offset % 12_000) as u16;
        // Asking the kernel by binding would let another thread's fork hold the port for a moment.
        if socket_states("self", port).is_empty() {
            return port;
        }
    }
}

/// Waits until something listens on `port`. Connecting to find out would use up a one-shot server.
#[track_caller]
pub fn wait_for_listener(server: &Process, port: u16) {
    const LISTEN: &str = "0A";
    wait_until("the server listens", || {
        assert!(!server.has_ended(), "the server ended before it listened: {server}");
        socket_states(&server.pid().as_raw_pid().to_string(), port).iter().any(|state| state == LISTEN)
    });
}

/// The states of the TCP sockets whose local port is `port`, in a process's network namespace.
fn socket_states(process: &str, port: u16) -> Vec<String> {
    let suffix = format!(":{port:04X}");
    let tables = ["tcp", "tcp6"]
        .map(|name| fs::read_to_string(format!("/proc/{process}/net/{name}")).unwrap_or_default());
    let sockets = tables.iter().flat_map(|table| table.lines());
    sockets
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .filter(|fields| fields[1].ends_with(&suffix))
        .map(|fields| fields[3].to_owned())
        .collect()
}

/// A listening server, of the kind that takes `-p PORT` and whose client adds the server's address.
pub struct Server {
    pub process: Process,
    port: u16,
}

impl Server {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let port = free_port();
        let process = Process::spawn(command.args(["-p", &port.to_string()]));
        wait_for_listener(&process, port);
        Self { process, port }
    }

    /// Starts a client, and does not wait for it.
    #[track_caller]
    pub fn connect(&self, client: &mut Command) -> Process {
        Process::spawn(client.args(["-p", &self.port.to_string(), LOOPBACK]))
    }

    /// Runs a client, and fails the test unless both ends succeed.
    #[track_caller]
    pub fn serve(self, client: &mut Command) -> Outputs {
        let client = self.connect(client);
        wait_for_both(self.process, client)
    }
}

/// Fails the test unless both ends succeed.
#[track_caller]
pub fn wait_for_both(server: Process, client: Process) -> Outputs {
    assert!(Process::any_ends_within(&[&server, &client], DEADLINE), "both ends hang: {server}\n{client}");
    // An end that fails may leave the other waiting for ever, so judge the first to end first.
    let judge = |first: Process, second: Process| {
        let first = first.wait();
        assert!(first.status.success(), "{first}\nIts peer: {second}");
        let second = second.wait().success();
        // With `-c` the pingpongs report wrong data, yet exit with 0.
        [&first, &second].iter().for_each(|end| assert!(!end.stdout.contains("invalid data"), "{end}"));
        (first, second)
    };
    if client.has_ended() {
        let (client, server) = judge(client, server);
        Outputs { server, client }
    } else {
        let (server, client) = judge(server, client);
        Outputs { server, client }
    }
}

pub struct Outputs {
    pub server: Output,
    pub client: Output,
}
