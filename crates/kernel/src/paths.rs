//! Which paths belong to the kernel's RDMA interface.

use softib_fabric::{CM_MESSAGES, TransportCounter};

use crate::attributes::COUNTERS;
use crate::umad;

/// Where adapters are as PCIe cards.
pub mod pci {
    /// The cards are in a PCI domain of their own, so their paths hide none of the machine's devices.
    /// Its number has only decimal digits, since UCX reads it so.
    pub const ROOT: &str = "/sys/devices/pci1999:00";
    /// How the path of each card, and of its root port, starts in the list of all devices.
    pub const LISTED: &str = "/sys/bus/pci/devices/1999:";
    /// Open MPI chooses UCX only for a device whose driver is named `mlx*`.
    pub const DRIVER: &str = "/sys/bus/pci/drivers/mlx5_core";
}

/// Everything below these is ours, so a program never sees the machine's real adapters, name or
/// interfaces.
const TAKEN_OVER: &[&[u8]] = &[
    b"/dev/char/10:254",
    b"/dev/infiniband",
    b"/sys/class/infiniband",
    b"/sys/class/infiniband_cm",
    b"/sys/class/infiniband_mad",
    b"/sys/class/infiniband_srp",
    b"/sys/class/infiniband_verbs",
    b"/sys/class/misc/rdma_cm",
    b"/sys/class/net",
    b"/sys/dev/char/10:254",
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

/// So is every path that starts with one of these. When libibverbs cannot open a device by name, it tries `/dev/char`.
const PREFIXES: [&str; 3] = [pci::LISTED, "/dev/char/231:", "/sys/dev/char/231:"];

/// Whether a host's own tree answers for this path. It allocates nothing.
#[inline]
pub fn is_taken_over(path: &[u8]) -> bool {
    // Most paths are told apart by their first bytes.
    matches!(path, [b'/', b'd' | b'e' | b'p' | b's', ..]) && is_listed(path)
}

#[inline(never)]
fn is_listed(path: &[u8]) -> bool {
    TAKEN_OVER.iter().any(|root| path.strip_prefix(*root).is_some_and(|rest| matches!(rest, [] | [b'/', ..])))
        || PREFIXES.iter().any(|start| path.starts_with(start.as_bytes()))
}

/// Whether a path may be that of a port's counter. A program that has changed folder gives only
/// the last part, so that is all that is looked at.
#[inline]
pub fn names_counter(path: &[u8]) -> bool {
    let mut parts = path.rsplit(|byte| *byte == b'/');
    let last = parts.next().unwrap_or_default();
    let is_last = |name: &str| name.as_bytes() == last;
    COUNTERS.iter().any(|(name, _)| is_last(name))
        || TransportCounter::ALL.iter().any(|(_, name)| is_last(name))
        // These names are short enough for other files to have.
        || CM_MESSAGES.iter().any(|name| is_last(name))
            && parts.next().is_none_or(|folder| folder == b"." || folder.starts_with(b"cm_"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceFile {
    Uverbs,
    Management(umad::Kind),
    Connections,
}

/// The kind and number of the device that a path names.
pub fn device_file(path: &[u8]) -> Option<(DeviceFile, u32)> {
    device_named(path.strip_prefix(b"/dev/infiniband/")?)
}

/// The same, for a name in `/dev/infiniband`.
#[inline]
pub fn device_named(name: &[u8]) -> Option<(DeviceFile, u32)> {
    if name == b"rdma_cm" {
        return Some((DeviceFile::Connections, 0));
    }
    let name = str::from_utf8(name).ok()?;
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
    fn only_whole_components_match() {
        assert!(
            is_taken_over(b"/sys/class/infiniband") && is_taken_over(b"/sys/class/infiniband_verbs/uverbs0")
        );
        assert!(!is_taken_over(b"/dev/infiniband.txt") && !is_taken_over(b"/proc/net/dev_mcast"));
        assert!(TAKEN_OVER.iter().all(|path| is_taken_over(path)));
        assert!(names_counter(b"port_xmit_data") && names_counter(b"1/counters/port_rcv_packets"));
        assert!(names_counter(b"hw_counters/out_of_buffer") && names_counter(b"cm_tx_msgs/req"));
        assert!(!names_counter(b"my_port_xmit_data") && !names_counter(b"/tmp/req"));
    }
}
