//! The paths that are treated specially for some program's sake.
//!
//! Every path that a process opens is looked up here, perhaps in a signal handler. So looking up takes no lock and
//! allocates nothing.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use self::Rule::{Amended, AmendedUnderAnyPrefix, Private};
use crate::{opensm, site_settings};

/// Takes the path of one of the machine's files, and gives the text to show in its place.
type Amend = fn(&[u8]) -> Option<String>;

enum Rule {
    /// Paths with this prefix lead into the host's own tree.
    Private(&'static str),
    /// Reading this file with `fopen` gives other text.
    Amended(&'static str, Amend),
    AmendedUnderAnyPrefix(&'static str, Amend),
}

const RULES: [Rule; 8] = [
    // OpenSM's cache, log and dumps.
    Private("/run/opensm"),
    Private("/var/cache/opensm"),
    Private("/var/log/opensm"),
    Private("/var/log/osm"),
    Private("/var/log/torus-2QoS"),
    Private("/var/run/opensm"),
    // System-wide settings.
    Amended("/etc/openmpi/openmpi-mca-params.conf", site_settings::open_mpi),
    AmendedUnderAnyPrefix("/etc/ucx/ucx.conf", site_settings::ucx),
];

/// More prefixes that are [`Private`], in this process alone.
static CONFIGURED: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Adds the paths to which the machine's own options send this program's files. Call it as the process starts.
pub fn add_configured(host_root: &Path) {
    let _ = CONFIGURED.set(opensm::configured_files(host_root));
}

/// Whether a path leads into the host's own tree.
#[inline]
pub fn is_private(path: &[u8]) -> bool {
    // Most paths are told apart by their first bytes.
    matches!(path, [b'/', b'r' | b'v' | b'/', ..]) && has_private_rule(path)
        || CONFIGURED.get().into_iter().flatten().any(|start| starts_with(path, start))
}

#[inline(never)]
fn has_private_rule(path: &[u8]) -> bool {
    RULES.iter().any(|rule| matches!(rule, Private(start) if starts_with(path, Path::new(start))))
}

/// OpenSM joins its folders and files with a slash too many, so repeated ones count once.
fn starts_with(path: &[u8], start: &Path) -> bool {
    fn bytes(path: &[u8]) -> impl Iterator<Item = &u8> {
        path.chunk_by(|a, b| (*a, *b) == (b'/', b'/')).map(|run| &run[0])
    }
    let mut path = bytes(path);
    bytes(start.as_os_str().as_encoded_bytes()).all(|wanted| path.next() == Some(wanted))
}

fn amendment(path: &[u8]) -> Option<Amend> {
    RULES.iter().find_map(|rule| match *rule {
        Amended(file, amend) if path == file.as_bytes() => Some(amend),
        AmendedUnderAnyPrefix(file, amend) if path.ends_with(file.as_bytes()) => Some(amend),
        _ => None,
    })
}

pub fn is_amended(path: &[u8]) -> bool {
    amendment(path).is_some()
}

/// An anonymous file that stands in for one of the machine's.
pub struct AmendedFile {
    /// A path that opens the file for as long as this value lives.
    pub path: CString,
    _file: File,
}

impl AmendedFile {
    pub fn of(path: &[u8]) -> Option<Self> {
        let text = amendment(path)?(path)?;
        let file = softib_sys::shm::create_with("site-settings", text.as_bytes()).ok()?;
        Some(Self {
            path: CString::new(format!("/proc/thread-self/fd/{}", file.as_raw_fd())).ok()?,
            _file: file,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_files_are_known_however_the_slashes_fall() {
        assert!(is_private(b"/var/log//opensm-subnet.lst") && is_private(b"/var/cache/opensm/guid2lid"));
        assert!(!is_private(b"/var/log/syslog") && !is_private(b"/var/log"));
    }

    #[test]
    fn each_rule_applies_to_its_own_path() {
        for rule in RULES {
            let (Private(path) | Amended(path, _) | AmendedUnderAnyPrefix(path, _)) = rule;
            assert_eq!(is_private(path.as_bytes()), matches!(rule, Private(_)), "{path}");
            assert_eq!(is_amended(path.as_bytes()), !matches!(rule, Private(_)), "{path}");
            assert_eq!(
                is_amended(format!("/opt{path}").as_bytes()),
                matches!(rule, AmendedUnderAnyPrefix(..))
            );
        }
    }
}
