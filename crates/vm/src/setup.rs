//! What init is told, in a file of the initramfs. Users' text goes here, and never on the kernel's command line.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::channel::WindowSize;

pub const INIT_PATH: &str = "/softib-init";
pub const SETUP_PATH: &str = "/setup";
pub const MODULES_PATH: &str = "/modules";
pub const ROOT_TAG: &str = "root";
pub const PORT_NAME: &str = "softib";

pub fn overlay_tag(number: usize) -> String {
    format!("overlay{number}")
}

pub fn writable_tag(number: usize) -> String {
    format!("write{number}")
}

/// The host that a guest stands for.
#[derive(Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub interfaces: Vec<Interface>,
    /// Lines to go at the top of `/etc/hosts`.
    pub names: String,
}

#[derive(Serialize, Deserialize)]
pub struct Interface {
    pub port_guid: u64,
    pub address: Ipv4Addr,
    pub netmask: Ipv4Addr,
    /// Its IPoIB is in connected mode.
    pub is_connected: bool,
    /// How long the command may be kept waiting for this interface's carrier.
    pub wait: Duration,
}

/// The command, and what it runs with.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub words: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub directory: OsString,
    /// Whether to give it a terminal, if our standard input and output are one.
    pub is_interactive: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub host: Host,
    pub job: Job,
    pub terminal: Option<WindowSize>,
    pub kernel_version: String,
    /// The machine's folders that make up `/lib/modules/VERSION`.
    pub module_folders: Vec<OsString>,
    /// The names of the modules to load for the root, and those for the adapters.
    pub root_modules: Vec<String>,
    pub adapter_modules: Vec<String>,
    pub overlays: usize,
    pub writable: Vec<OsString>,
}
