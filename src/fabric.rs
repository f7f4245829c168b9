//! A connection to a running fabric.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use softib_control::faults::{Faults, Scenario, Way};
use softib_control::{Connection, PortTraffic, PreparedHost, Reply, Request, Status, folder};
use softib_daemon::furnishing;
use softib_daemon::runtime::Runtime;
use softib_hostnet::RUNTIME_VARIABLE;

/// A daemon whose fabric is gone stays longer only for a reader of its log that has paused.
const EXIT_WAIT: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

pub struct Running {
    pub name: String,
    pub runtime: Runtime,
    pub connection: Connection,
}

impl Running {
    pub fn find(name: &str) -> Result<Self> {
        let runtime = Runtime::from_environment()?;
        let running = runtime.sweep()?;
        if !running.iter().any(|running| running == name) {
            let option = if name == "default" { String::new() } else { format!(" --name {name}") };
            let others = if running.is_empty() {
                String::new()
            } else {
                format!(", or choose one with --name: {}", running.join(", "))
            };
            let since =
                runtime.take_failure(name).map(|why| format!(", since it failed: {why}")).unwrap_or_default();
            bail!("the fabric '{name}' is not running{since}; start it with `softib up{option}`{others}");
        }
        Self::connect(runtime, name)
    }

    pub fn connect(runtime: Runtime, name: &str) -> Result<Self> {
        let connection = Connection::to(&runtime.fabric(name)).with_context(|| {
            format!("cannot reach the fabric '{name}', which may be starting or stopping")
        })?;
        Ok(Self { name: name.to_owned(), runtime, connection })
    }

    pub fn directory(&self) -> PathBuf {
        self.runtime.fabric(&self.name)
    }

    /// `pick` takes the wanted value out of the reply, or gives the reply back.
    fn ask<T>(&self, request: Request, pick: impl FnOnce(Reply) -> Result<T, Reply>) -> Result<T> {
        let reply = self
            .connection
            .ask(&request)
            .map_err(|error| anyhow!("the fabric '{}' did not answer: {error}", self.name))?;
        Ok(pick(reply).map_err(Reply::unexpected)?)
    }

    /// The log is complete up to the moment of the answer.
    pub fn status(&self) -> Result<Status> {
        self.ask(
            Request::Status,
            |reply| if let Reply::Status(status) = reply { Ok(status) } else { Err(reply) },
        )
    }

    pub fn hosts(&self) -> Result<Vec<String>> {
        self.ask(Request::Hosts, |reply| if let Reply::Hosts(hosts) = reply { Ok(hosts) } else { Err(reply) })
    }

    pub fn counters(&self) -> Result<Vec<PortTraffic>> {
        self.ask(
            Request::Counters,
            |reply| if let Reply::Counters(ports) = reply { Ok(ports) } else { Err(reply) },
        )
    }

    pub fn faults(&self) -> Result<Faults> {
        self.ask(
            Request::Faults,
            |reply| if let Reply::Faults(faults) = reply { Ok(faults) } else { Err(reply) },
        )
    }

    pub fn way(&self, from: String, to: String) -> Result<Way> {
        self.ask(
            Request::Way(from, to),
            |reply| if let Reply::Way(way) = reply { Ok(*way) } else { Err(reply) },
        )
    }

    /// `show` gets a line for each fault. Unless it `waits`, it returns while steps are still to come.
    pub fn play(&self, scenario: Scenario, waits: bool, show: impl Fn(String)) -> Result<()> {
        let mut reply = self.ask(Request::Play { scenario, waits }, Ok)?;
        while let Reply::Happened(line) = reply {
            show(line);
            reply = self.connection.receive()?.0;
        }
        if let Reply::Done = reply { Ok(()) } else { Err(reply.unexpected().into()) }
    }

    /// The connection then serves only the capture.
    pub fn start_capture(&self, hosts: Vec<String>) -> Result<()> {
        self.ask(Request::Capture(hosts), |reply| if let Reply::Done = reply { Ok(()) } else { Err(reply) })
    }

    pub fn prepare_host(&self, name: &str) -> Result<PreparedHost> {
        // The loader would only warn, and run the program off the host.
        let library = furnishing::plain_path(&self.directory()).join(folder::LIBRARY);
        File::open(&library).with_context(|| {
            format!(
                "cannot open softib's library, {}. Where a fabric's folder is mounted noexec or has an unusual \
                 path, programs need the user, group and process namespace that the fabric was started with; if they \
                 cannot have those, start it with {RUNTIME_VARIABLE} set to another folder",
                library.display()
            )
        })?;
        self.ask(Request::PrepareHost(name.to_owned()), |reply| {
            if let Reply::Host(host) = reply { Ok(host) } else { Err(reply) }
        })
    }

    /// Returns once nothing is left.
    pub fn stop(self) {
        let daemon =
            Pid::from_raw(self.connection.peer_pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        // The daemon answers by closing the connection, and exits a moment later.
        // If it is gone already, its id may be another process's.
        if self.connection.send(&Request::Down, &[]).is_ok() {
            let _ = self.connection.receive::<Reply>();
            let _ = daemon.map(|daemon| poll(&mut [PollFd::new(&daemon, PollFlags::IN)], Some(&EXIT_WAIT)));
        }
        // If it was killed instead, its folder is still there.
        let _ = self.runtime.sweep();
    }
}
