//! What the kernel cannot tell of a socket: that its program asked for the wildcard address.
//!
//! A note is a symbolic link in the fabric's folder. It describes the last bind to an address and
//! port, and counts only while the kernel lists a socket there. So nothing needs cleaning up when a
//! process ends, and a socket may pass from process to process.

use std::ffi::CStr;
use std::fmt;
use std::io::{Cursor, Write};
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, CWD};
use rustix::io::Errno;

use super::table::Protocol;
use crate::joined;

/// The families that a wildcard socket serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Families {
    Ipv4 = b'4' as isize,
    Ipv6 = b'6' as isize,
    Both = b'b' as isize,
}

impl Families {
    pub fn include(self, is_ipv6: bool) -> bool {
        self != if is_ipv6 { Self::Ipv4 } else { Self::Ipv6 }
    }
}

/// A note that a port has ever had a socket of some kind. Without such a note, the kernel need not be asked.
#[derive(Clone, Copy, Debug)]
pub(super) enum Hint {
    Wildcard,
    /// A connected UDP socket outside the plain plane.
    Connected,
    /// A socket on the machine's loopback address, for which the fabric has claimed the port.
    MachinesLoopback,
    /// A socket on the fabric's stand-in for the loopback address, since another fabric had the claim.
    PrivateLoopback,
}

/// The notes on one port. Nothing here allocates.
#[derive(Clone, Copy)]
pub(super) struct Notes<'a> {
    pub fabric: &'a Path,
    pub protocol: Protocol,
    pub port: u16,
}

impl Notes<'_> {
    pub fn has(self, hint: Hint) -> bool {
        self.read(format_args!("{hint:?}")).is_some()
    }

    pub fn add(self, hint: Hint) {
        self.write(format_args!("{hint:?}"), b'1');
    }

    pub fn wildcard_at(self, address: IpAddr) -> Option<Families> {
        let note = self.read(format_args!("{}", address.to_canonical()))?;
        [Families::Ipv4, Families::Ipv6, Families::Both].into_iter().find(|families| *families as u8 == note)
    }

    /// Records a bind. `wildcard` is `None` if the program named a particular address.
    pub fn record(self, address: IpAddr, wildcard: Option<Families>) {
        if self.wildcard_at(address) == wildcard {
            return;
        }
        let address = address.to_canonical();
        let _ = self.with_path(format_args!("{address}"), |path| fs::unlink(path));
        if let Some(families) = wildcard {
            self.write(format_args!("{address}"), families as u8);
            self.add(Hint::Wildcard);
        }
    }

    fn read(self, subject: fmt::Arguments<'_>) -> Option<u8> {
        let mut note = [0];
        self.with_path(subject, |path| fs::readlinkat_raw(CWD, path, &mut note)).ok()?;
        Some(note[0])
    }

    fn write(self, subject: fmt::Arguments<'_>, note: u8) {
        let _ = self.with_path(subject, |path| fs::symlink(&[note][..], path));
    }

    fn with_path<T>(
        self,
        subject: fmt::Arguments<'_>,
        work: impl FnOnce(&CStr) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        let mut name = Cursor::new([0; 80]);
        write!(
            name,
            "/{}/{}-{}-{subject}",
            softib_control::folder::SOCKET_NOTES,
            self.protocol.name(),
            self.port
        )
        .map_err(|_| Errno::NAMETOOLONG)?;
        let name = &name.get_ref()[..name.position() as usize];
        joined(&[self.fabric.as_os_str().as_bytes(), name], work).unwrap_or(Err(Errno::NAMETOOLONG))
    }
}
