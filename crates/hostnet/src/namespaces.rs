//! Hosts that have network namespaces of their own: how a process enters one, and the files that go with it.
//!
//! The host's driver makes its namespaces, and the daemon hands them out as descriptors. `softib exec` enters them
//! before it starts the program. `softib env` can only print variables, so it sets one that has the preload library
//! enter them as it is loaded.

use std::ffi::CString;
use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::net::Ipv4Addr;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use softib_control::Connection;
use softib_control::command::EnterHost;
use softib_sys::namespaces::{HostNamespaces, Mounts};

use super::Plan;

/// Says that a host has namespaces. With the value [`ENTER`], each process sees to it that it is in them.
pub const VARIABLE: &str = "SOFTIB_NETNS";
pub const ENTER: &str = "enter";

/// In the fabric's folder.
const NAMES: &str = "names";
const SCRATCH: &str = "sysfs";

/// Starts the host's network if need be, and waits until it is up. `None` if this thread is on that host.
pub fn of_host(connection: &Connection, fabric: &Path, host: &str) -> io::Result<Option<HostNamespaces>> {
    // Root could enter, but would have no user id there, and the programs that it starts could not load our library.
    if fs::metadata(fabric)?.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "the fabric is another user's; run it as that user",
        ));
    }
    let ((), fds) = connection.call_with(EnterHost(host.to_owned()), &[])?;
    HostNamespaces::to(fds.try_into().map_err(|_| io::ErrorKind::InvalidData)?, mounts(fabric)?)
}

pub fn mounts(fabric: &Path) -> io::Result<Mounts> {
    let text = |path: PathBuf| CString::new(path.into_os_string().into_vec());
    let scratch = fabric.join(SCRATCH);
    Ok(Mounts {
        names: text(fabric.join(NAMES))?,
        listings: [
            (text(scratch.join("class/net"))?, c"/sys/class/net"),
            (text(scratch.join("devices/virtual/net"))?, c"/sys/devices/virtual/net"),
        ],
        scratch: text(scratch)?,
    })
}

/// Writes what [`mounts`] needs. Programs that cannot load our library find hosts' names in that `/etc/hosts`.
pub fn write_mount_sources(fabric: &Path, plan: &Plan) -> io::Result<()> {
    fs::create_dir(fabric.join(SCRATCH))?;
    let mut lines = Vec::new();
    for interface in plan.all_interfaces() {
        let (name, alias) = plan.names_of(interface);
        writeln!(lines, "{} {name} {}", interface.ipv4, alias.unwrap_or_default())?;
    }
    // The first line that has a name counts, so a host's name hides a real machine of the same name.
    lines.extend(fs::read("/etc/hosts").unwrap_or_default());
    lines.push(b'\n');
    fs::write(fabric.join(NAMES), lines)
}

/// Adds names to the hosts' `/etc/hosts`, unless another host has done so. The file is appended to, since a replacement
/// would not be the file that is mounted.
pub fn add_names(fabric: &Path, names: impl Iterator<Item = (Ipv4Addr, String)>) -> io::Result<()> {
    let lines: String = names.map(|(address, name)| format!("{address} {name}\n")).collect();
    let mut file = OpenOptions::new().read(true).append(true).open(fabric.join(NAMES))?;
    let mut present = Vec::new();
    file.lock().and_then(|()| file.read_to_end(&mut present))?;
    match present
        .split(|byte| *byte == b'\n')
        .any(|line| Some(line) == lines.lines().next().map(str::as_bytes))
    {
        true => Ok(()),
        false => file.write_all(lines.as_bytes()),
    }
}
