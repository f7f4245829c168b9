//! Open MPI's system-wide settings, as a cluster with InfiniBand has them.
//!
//! Debian and Ubuntu turn off UCX there, for machines without adapters. A variable could
//! turn it on again, but would also outrank the user's own files. So Open MPI is shown the file without
//! those lines, and every other source of settings keeps its rank.

use std::ffi::CString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;

use rustix::fs::{MemfdFlags, Mode, OFlags, memfd_create, open};

pub const SETTINGS: &str = "/etc/openmpi/openmpi-mca-params.conf";

/// The distribution's lines. Any other value is an administrator's choice. Its `btl` and `mtl` lines stay:
/// UCX replaces what they turn off, and naming libfabric on the command line outranks them.
const EXCLUSIONS: [(&str, &str); 2] = [("pml", "^ucx"), ("osc", "^ucx,pt2pt")];

/// An anonymous file that holds the settings without the exclusions.
pub struct Settings {
    /// Opens it, while this lasts.
    pub path: CString,
    _file: File,
}

impl Settings {
    pub fn for_a_host() -> Option<Self> {
        let mut text = Vec::new();
        let machines = open(SETTINGS, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
        File::from(machines).read_to_end(&mut text).ok()?;
        let mut file = File::from(memfd_create("openmpi-mca-params.conf", MemfdFlags::CLOEXEC).ok()?);
        file.write_all(without_exclusions(&String::from_utf8_lossy(&text)).as_bytes()).ok()?;
        Some(Self { path: CString::new(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?, _file: file })
    }
}

/// They become empty lines, so that Open MPI's messages give the right line numbers.
fn without_exclusions(text: &str) -> String {
    let is_exclusion = |line: &str| {
        line.split_once('=').is_some_and(|(name, value)| EXCLUSIONS.contains(&(name.trim(), value.trim())))
    };
    text.split_inclusive('\n').map(|line| if is_exclusion(line) { "\n" } else { line }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_distributions_lines_go() {
        let text = "# pml = ^ucx\nmtl = ^ofi\npml=^ucx\npml = ob1\nosc = ^ucx\nosc = ^ucx,pt2pt";
        assert_eq!(without_exclusions(text), "# pml = ^ucx\nmtl = ^ofi\n\npml = ob1\nosc = ^ucx\n\n");
    }
}
