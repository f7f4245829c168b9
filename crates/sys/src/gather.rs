//! Sending one message from many buffers, which may be the program's.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use rustix::io::Errno;

use crate::local::{Local, hold};
use crate::peer::vector;
use crate::process::keeping_errno;

/// Linux takes no more parts.
pub const MOST_PARTS: usize = 1024;

/// A part that is not mapped gives `EFAULT`. It never waits, and never raises SIGPIPE.
pub fn send(socket: BorrowedFd<'_>, parts: &[Local<'_>]) -> Result<(), Errno> {
    let _held = hold(parts.iter().map(|part| (*part, false)));
    let mut vectors = Vec::from_iter(parts.iter().map(|part| vector(part.span())));
    let message = libc::msghdr {
        msg_name: ptr::null_mut(),
        msg_namelen: 0,
        msg_iov: vectors.as_mut_ptr(),
        msg_iovlen: vectors.len(),
        msg_control: ptr::null_mut(),
        msg_controllen: 0,
        msg_flags: 0,
    };
    let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;
    // SAFETY: the kernel only reads the vectors, and the bytes, which `hold` has checked.
    keeping_errno(|| unsafe {
        libc::syscall(libc::SYS_sendmsg, socket.as_raw_fd(), &raw const message, flags)
    })
    .map(drop)
}
