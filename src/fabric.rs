//! A connection to a running fabric.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use softib_control::command::{
    self, Down, ExportSysfs, GetCounters, GetStatus, ListFaults, ListHosts, LogGidSearch, Play, Played,
    PortTraffic, PrepareHost, PreparedHost, Status, TracePath,
};
use softib_control::faults::{Faults, Scenario, TracedPath};
use softib_control::{Call, Connection, Error, folder, opening, packets, receive_reply};
use softib_daemon::installation;
use softib_daemon::runtime::Runtime;
use softib_hostnet::RUNTIME_VARIABLE;

/// How long to wait for the daemon to exit. It takes longer only if a reader of its log has paused.
const EXIT_WAIT: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

/// A running fabric, and a connection to its daemon.
pub struct Running {
    pub name: String,
    pub runtime: Runtime,
    pub connection: Connection,
}

impl Running {
    /// Connects to the running fabric of this name, or says how to start it.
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
        let connection = Connection::for_commands(&runtime.fabric(name)).with_context(|| {
            format!("cannot reach the fabric '{name}', which may be starting or stopping")
        })?;
        Ok(Self { name: name.to_owned(), runtime, connection })
    }

    pub fn directory(&self) -> PathBuf {
        self.runtime.fabric(&self.name)
    }

    fn call<C: Call<Role = command::Request>>(&self, call: C) -> Result<C::Reply> {
        self.connection.call(call).map_err(|error| self.explain(error))
    }

    /// Makes another connection, with another role.
    pub fn open<C: Call<Role = opening::Request>>(&self, opening: C) -> Result<(Connection, C::Reply)> {
        let connection = Connection::to(&self.directory()).map_err(|error| self.explain(error.into()))?;
        let reply = connection.call(opening).map_err(|error| self.explain(error))?;
        Ok((connection, reply))
    }

    fn explain(&self, error: Error) -> anyhow::Error {
        match error {
            Error::Refused(why) => anyhow!(why),
            Error::Io(error) => anyhow!("the fabric '{}' did not answer: {error}", self.name),
        }
    }

    /// The fabric's status. Once this returns, the log is complete up to that moment.
    pub fn status(&self) -> Result<Status> {
        self.call(GetStatus)
    }

    /// Has the daemon log a search for RoCE's GIDs that led to nothing, if there was one.
    pub fn log_gid_search(&self) -> Result<()> {
        self.call(LogGidSearch)
    }

    pub fn hosts(&self) -> Result<Vec<String>> {
        self.call(ListHosts)
    }

    pub fn counters(&self) -> Result<Vec<PortTraffic>> {
        self.call(GetCounters)
    }

    pub fn faults(&self) -> Result<Faults> {
        self.call(ListFaults)
    }

    pub fn way(&self, from: String, to: String) -> Result<TracedPath> {
        self.call(TracePath { from, to })
    }

    /// Plays a scenario, and gives `show` a line for each fault. Unless `waits` is set, this returns while steps are
    /// still to come.
    pub fn play(&self, scenario: Scenario, waits: bool, show: impl Fn(String)) -> Result<()> {
        let mut reply = self.call(Play { scenario, waits })?;
        while let Played::Fault(line) = reply {
            show(line);
            reply = receive_reply::<Play>(self.connection.as_fd())?.0;
        }
        Ok(())
    }

    pub fn prepare_host(&self, name: &str) -> Result<PreparedHost> {
        // Check the library here: the loader would only warn, and run the program off the host.
        let library = installation::plain_path(&self.directory()).join(folder::LIBRARY);
        File::open(&library).with_context(|| {
            format!(
                "cannot open softib's library, {}. Where a fabric's folder is mounted noexec or has an unusual \
                 path, programs need the user, group and process namespace that the fabric was started with; if they \
                 cannot have those, start it with {RUNTIME_VARIABLE} set to another folder",
                library.display()
            )
        })?;
        self.call(PrepareHost(name.to_owned()))
    }

    /// Returns the folder that stands for the host's `/sys`, whose counters stay current from now on.
    pub fn export_sysfs(&self, host: &PreparedHost) -> Result<PathBuf> {
        self.call(ExportSysfs(host.name.clone()))?;
        Ok(folder::host_root(&self.directory(), &host.name).join("sys"))
    }

    /// Stops the fabric, and returns once nothing of it is left.
    pub fn stop(self) {
        let daemon =
            Pid::from_raw(self.connection.peer_pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        // The daemon answers by closing the connection, and exits a moment later.
        // If it is gone already, its id may be another process's.
        if self.connection.notify(Down).is_ok() {
            let _ = packets::receive::<()>(self.connection.as_fd());
            let _ = daemon.map(|daemon| poll(&mut [PollFd::new(&daemon, PollFlags::IN)], Some(&EXIT_WAIT)));
        }
        // If the daemon was killed instead, its folder is still there.
        let _ = self.runtime.sweep();
    }
}
