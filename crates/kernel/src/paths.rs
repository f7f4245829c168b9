//! Which paths belong to the kernel's RDMA interface, and where a fabric keeps its own files.

use std::ffi::CStr;
use std::path::{Path, PathBuf};

use crate::sysfs::{COUNTERS, pci};
use crate::{opensm, umad};

pub const SOCKET: &str = "socket";
pub const LIBRARY: &str = "libsoftib.so";
/// Goes on a host's `PATH`, and holds only softib's own names, so that it hides no other program.
pub const PROGRAMS: &str = "bin";
/// What launchers run in place of ssh.
pub const REMOTE_SHELL: &str = "bin/softib-rsh";
/// Where Open MPI makes its session folders.
pub const SESSIONS: &str = "sessions";
/// The hosts' names and addresses.
pub const PLAN: &str = "addresses";
/// A folder of notes on which sockets were bound to the wildcard address.
pub const SOCKET_NOTES: &str = "wildcards";
/// A link to the folder of a recording, if one is being made.
pub const RECORDING: &str = "recording";
pub const LOG: &str = "log";
/// The older half of the log.
pub const EARLIER_LOG: &str = "log.1";

/// Everything below these is ours, so a program never sees the machine's real adapters, name or
/// interfaces.
const TAKEN_OVER: &[&[u8]] = &[
    b"/dev/infiniband",
    b"/sys/class/infiniband",
    b"/sys/class/infiniband_cm",
    b"/sys/class/infiniband_mad",
    b"/sys/class/infiniband_srp",
    b"/sys/class/infiniband_verbs",
    b"/sys/class/misc/rdma_cm",
    b"/sys/class/net",
    b"/sys/devices/virtual/infiniband",
    b"/sys/devices/virtual/infiniband_mad",
    b"/sys/devices/virtual/infiniband_verbs",
    b"/etc/hostname",
    b"/proc/net/dev",
    b"/proc/net/if_inet6",
    b"/proc/net/route",
    b"/proc/sys/kernel/hostname",
    b"/proc/sys/kernel/random/boot_id",
    pci::ROOT.as_bytes(),
    pci::DRIVER.as_bytes(),
];

pub fn host_root(fabric: &Path, host: &str) -> PathBuf {
    fabric.join("hosts").join(host)
}

/// Runs `work` with the parts as one path. `None` if that is too long, or holds a nul.
///
/// It is on the stack, since a thread may be cancelled in `work`. A signal handler's stack may be small, so only
/// a long path gets a long buffer.
pub fn joined<T>(parts: &[&[u8]], work: impl FnOnce(&CStr) -> T) -> Option<T> {
    #[inline(never)]
    fn within<const ROOM: usize, T>(parts: &[&[u8]], work: impl FnOnce(&CStr) -> T) -> Option<T> {
        let (mut buffer, mut length) = ([0; ROOM], 0);
        for part in parts {
            buffer.get_mut(length..length + part.len())?.copy_from_slice(part);
            length += part.len();
        }
        CStr::from_bytes_with_nul(buffer.get(..=length)?).ok().map(work)
    }
    const USUAL: usize = 384;
    const PATH_MAX: usize = 4096;
    match parts.iter().map(|part| part.len()).sum() {
        ..USUAL => within::<USUAL, T>(parts, work),
        _ => within::<PATH_MAX, T>(parts, work),
    }
}

/// Whether a host's own tree answers for this path. It allocates nothing.
#[inline]
pub fn is_taken_over(path: &[u8]) -> bool {
    // Most paths are told apart by their first bytes.
    matches!(path, [b'/', b'd' | b'e' | b'p' | b'r' | b's' | b'v' | b'/', ..]) && is_listed(path)
}

#[inline(never)]
fn is_listed(path: &[u8]) -> bool {
    TAKEN_OVER.iter().any(|root| path.strip_prefix(*root).is_some_and(|rest| matches!(rest, [] | [b'/', ..])))
        || path.starts_with(pci::LISTED.as_bytes())
        || opensm::is_usual_file(path)
}

/// Whether a path may be that of a port's counter. A program that has changed folder gives only
/// the last part, so that is all that is looked at.
#[inline]
pub fn names_counter(path: &[u8]) -> bool {
    let is_last_part =
        |name: &str| path.strip_suffix(name.as_bytes()).is_some_and(|rest| matches!(rest, [] | [.., b'/']));
    COUNTERS.iter().any(|(name, _)| is_last_part(name))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceFile {
    Uverbs,
    Management(umad::Kind),
    Connections,
}

/// The kind and number of the device that a path names.
pub fn device_file(path: &[u8]) -> Option<(DeviceFile, u32)> {
    let name = str::from_utf8(path.strip_prefix(b"/dev/infiniband/")?).ok()?;
    if name == "rdma_cm" {
        return Some((DeviceFile::Connections, 0));
    }
    let (kind, number) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
    let kind = match kind {
        "uverbs" => DeviceFile::Uverbs,
        "umad" => DeviceFile::Management(umad::Kind::Umad),
        "issm" => DeviceFile::Management(umad::Kind::Issm),
        _ => return None,
    };
    Some((kind, number.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_of_any_length_that_linux_takes_is_joined() {
        for length in [1, 383, 384, 4095, 4096] {
            let joined = joined(&[b"/", &vec![b'a'; length - 1]], |path| path.count_bytes());
            assert_eq!(joined, Some(length).filter(|_| length < 4096));
        }
    }

    #[test]
    fn only_whole_components_match() {
        assert!(
            is_taken_over(b"/sys/class/infiniband") && is_taken_over(b"/sys/class/infiniband_verbs/uverbs0")
        );
        assert!(!is_taken_over(b"/dev/infiniband.txt") && !is_taken_over(b"/proc/net/dev_mcast"));
        assert!(TAKEN_OVER.iter().all(|path| is_taken_over(path)));
        assert!(names_counter(b"port_xmit_data") && names_counter(b"1/counters/port_rcv_packets"));
        assert!(!names_counter(b"my_port_xmit_data"));
    }
}
