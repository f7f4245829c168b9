//! Raises interrupts through QEMU's qtest socket, which can write to any physical address of the guest.
//!
//! The proxy's own way to interrupt needs KVM, and knows no MSI-X.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

/// QEMU stops the whole guest while it cannot write a reply, and a socket holds only a few hundred. Up to this many are
/// left unread, and then read with one system call.
const MOST_UNREAD: usize = 64;

/// A QEMU has one qtest socket, which all of its functions share.
pub struct Qtest {
    socket: UnixStream,
    unread: Mutex<usize>,
}

impl Qtest {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, unread: Mutex::new(0) }
    }

    /// Never waits. Returns false if QEMU is behind, and nothing was sent.
    pub(crate) fn write_word(&self, address: u32, value: u32) -> bool {
        let mut unread = self.unread.lock().unwrap_or_else(PoisonError::into_inner);
        if *unread >= MOST_UNREAD {
            let mut replies = [0; 1024];
            let count = recv(&self.socket, &mut replies, RecvFlags::DONTWAIT).map_or(0, |(count, _)| count);
            *unread = unread.saturating_sub(replies[..count].iter().filter(|byte| **byte == b'\n').count());
            if *unread >= MOST_UNREAD {
                return false;
            }
        }
        let mut line = *b"writel 0x00000000 0x00000000\n";
        let _ = writeln!(&mut line[..], "writel {address:#010x} {value:#010x}");
        // A Unix socket takes so short a write whole or not at all. If QEMU has gone, nobody waits for the interrupt.
        let sent = send(&self.socket, &line, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        *unread += usize::from(sent.is_ok());
        sent != Err(Errno::AGAIN)
    }
}
