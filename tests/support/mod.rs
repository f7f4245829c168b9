//! The harness of the end-to-end tests: private fabrics, commands with deadlines, and C programs.
//!
//! Set `SOFTIB_RDMA_PREFIX` to the prefix of another rdma-core (a conda environment, say) to use its
//! headers, libraries, `ibv_*` programs and diagnostics in place of the system's.

pub mod account;
pub mod cabling;
pub mod desk;
pub mod job;
pub mod library;
pub mod opensm;
pub mod pair;
pub mod printed;
pub mod report;
pub mod runner;
pub mod shared;
pub mod simulator;
pub mod subnet;
pub mod traffic;

mod compile;
mod fabric;
mod files;
mod process;

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

pub use compile::{compile, compile_with, fast_clock, refuse_vm_copy};
pub use fabric::{Fabric, PortCounters, Sandbox};
pub use files::{file_of, path};
pub use process::{DEADLINE, Output, Process, holds_within, run, wait_until};

/// The executable under test.
pub const SOFTIB: &str = env!("CARGO_BIN_EXE_softib");

/// The rdma-core that `SOFTIB_RDMA_PREFIX` selects, if any.
pub fn rdma_prefix() -> Option<PathBuf> {
    env::var_os("SOFTIB_RDMA_PREFIX").filter(|prefix| !prefix.is_empty()).map(PathBuf::from)
}

/// A command that belongs to no fabric, and looks for programs along [`search_path`].
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_remove("SOFTIB_FABRIC");
    command.env("PATH", env::join_paths(search_path()).expect("no folder on PATH may hold a colon"));
    command
}

/// Where [`command`] finds a program.
#[track_caller]
pub fn program(name: &str) -> String {
    let found = search_path().map(|folder| folder.join(name)).find(|path| path.is_file());
    let Some(path) = found else { panic!("{name} is missing; `make test` fetches what the tests need") };
    path.into_os_string().into_string().unwrap()
}

/// The selected rdma-core, then PATH, then the folder of the diagnostics, which an ordinary user's PATH lacks,
/// and those of the packages that have a service.
fn search_path() -> impl Iterator<Item = PathBuf> {
    // scripts/require.sh unpacks these.
    let unpacked = [
        "opensm/usr/sbin",
        "prometheus/usr/bin",
        "tgt/usr/sbin",
        "iperf3/usr/bin",
        "fio/usr/bin",
        "prometheus-node-exporter/usr/bin",
    ];
    let unpacked =
        unpacked.map(|folder| PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("target").join(folder));
    let selected = rdma_prefix().into_iter().flat_map(|prefix| [prefix.join("bin"), prefix.join("sbin")]);
    let inherited = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    selected.chain(inherited).chain(["/usr/sbin".into()]).chain(unpacked)
}
