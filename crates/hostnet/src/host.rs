//! The host that a process is on, which its environment names.

use std::path::PathBuf;
use std::{env, io};

use once_cell::race::OnceBox;
use softib_control::command::{self, HostLog, Log, PrepareHost};
use softib_control::{Call, Connection, Error, Notice};

use crate::{Network, namespaces};

/// The folder that holds one folder for each of a user's fabrics.
pub const RUNTIME_VARIABLE: &str = "SOFTIB_RUNTIME_DIR";
pub const FABRIC_VARIABLE: &str = "SOFTIB_FABRIC";
pub const HOST_VARIABLE: &str = "SOFTIB_HOST";

/// `SOFTIB_HOST_1`, `SOFTIB_HOST_2`, ...: each remote shell names its host in the first that is free, and the
/// last one counts. Hydra lays the launcher's own variables over each rank's, so only a new name gets through.
pub fn hop_variables() -> impl Iterator<Item = String> {
    (1u32..).map(|hop| format!("{HOST_VARIABLE}_{hop}"))
}

/// A host of a running fabric, as one of its processes sees it.
#[derive(Debug)]
pub struct Host {
    pub name: String,
    /// The fabric's folder.
    pub directory: PathBuf,
    /// What stands in for `/` in the paths that we take over.
    pub root: PathBuf,
    /// Whether the host has its own network namespace, so that its sockets need no steering.
    pub has_namespaces: bool,
    /// This kind of cell has no lock, which a signal handler or a forked child could find held.
    network: OnceBox<Network>,
}

impl Host {
    pub fn from_environment() -> Option<Self> {
        let directory = PathBuf::from(env::var_os(RUNTIME_VARIABLE)?).join(env::var_os(FABRIC_VARIABLE)?);
        let first = env::var(HOST_VARIABLE).ok()?;
        let name = hop_variables().map_while(|hop| env::var(hop).ok()).last().unwrap_or(first);
        Some(Self {
            has_namespaces: env::var_os(namespaces::VARIABLE).is_some(),
            ..Self::named(name, directory)
        })
    }

    pub fn named(name: String, directory: PathBuf) -> Self {
        let root = softib_control::folder::host_root(&directory, &name);
        Self { root, name, directory, has_namespaces: false, network: OnceBox::new() }
    }

    /// Takes this process into the host's namespaces, if its variables came from `softib env`.
    pub fn enter_if_asked(&self) {
        if env::var_os(namespaces::VARIABLE).is_some_and(|value| value == namespaces::ENTER) {
            let spaces = Connection::for_commands(&self.directory)
                .and_then(|daemon| namespaces::of_host(&daemon, &self.directory, &self.name));
            if let Err(error) = spaces.and_then(|spaces| Ok(spaces.map_or(Ok(()), |spaces| spaces.enter())?))
            {
                self.explain(&format!(
                    "{} could not enter the host's network namespace: {error}",
                    program_name()
                ));
            }
        }
    }

    /// The host's network. The plan is read on first use, and this is `None` if the fabric had gone by then.
    pub fn network(&self) -> Option<&Network> {
        self.network.get_or_try_init(|| Network::read(self).map(Box::new).ok_or(())).ok()
    }

    /// A connection that has no role yet.
    pub fn connect(&self) -> io::Result<Connection> {
        Connection::to(&self.directory)
    }

    /// Makes one call, on a connection of its own.
    pub fn call<C: Call<Role = command::Request>>(&self, call: C) -> Result<C::Reply, Error> {
        Connection::for_commands(&self.directory)?.call(call)
    }

    /// Sends one notice, on a connection of its own. It is lost if the fabric has stopped.
    pub fn notify(&self, notice: impl Notice<Role = command::Request>) {
        let _ = Connection::for_commands(&self.directory).and_then(|daemon| daemon.notify(notice));
    }

    /// Has the daemon write this host's counter files afresh.
    pub fn refresh_counters(&self) -> Result<(), Error> {
        self.call(PrepareHost(self.name.clone())).map(drop)
    }

    /// Logs a failure that belongs to no open device.
    pub fn explain(&self, text: &str) {
        self.log(Log::Failure, text);
    }

    fn log(&self, line: fn(String) -> Log, text: &str) {
        let line = line(format!("{}: {text}", self.name));
        self.notify(HostLog { host: self.name.clone(), line });
    }
}

pub fn program_name() -> String {
    String::from_utf8_lossy(&std::fs::read("/proc/self/comm").unwrap_or_default()).trim().to_owned()
}
