//! The harness of the end-to-end tests: private fabrics, commands with deadlines, and C programs.
//!
//! Set `SOFTIB_RDMA_PREFIX` to the prefix of another rdma-core (a conda environment, say) to use its
//! headers, libraries and `ibv_*` programs in place of the system's.

// Each test executable uses its own part of the harness.
#![allow(dead_code, unused_imports)]

mod compile;
mod fabric;
mod process;

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

pub use compile::{compile, refuse_vm_copy};
pub use fabric::{Fabric, PortCounters, Sandbox};
pub use process::{DEADLINE, Output, Process, run, wait_until};

/// The executable under test.
pub const SOFTIB: &str = env!("CARGO_BIN_EXE_softib");

/// The rdma-core that `SOFTIB_RDMA_PREFIX` selects, if any.
pub fn rdma_prefix() -> Option<PathBuf> {
    env::var_os("SOFTIB_RDMA_PREFIX").filter(|prefix| !prefix.is_empty()).map(PathBuf::from)
}

/// A command that finds the selected rdma-core's programs first, and belongs to no fabric.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_remove("SOFTIB_FABRIC");
    if let Some(prefix) = rdma_prefix() {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let folders = [prefix.join("bin")].into_iter().chain(env::split_paths(&inherited));
        command.env("PATH", env::join_paths(folders).expect("SOFTIB_RDMA_PREFIX must hold no colon"));
    }
    command
}
