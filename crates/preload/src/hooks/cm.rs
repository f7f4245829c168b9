//! Hooks that only rdma_cm's event channels need.

use std::ffi::{c_int, c_void};

use rustix::io::Errno;
use softib_kernel::ucma;
use softib_sys::tools::Handoff;

use super::Failure;
use crate::files::{self, TRACKED};
use crate::process::as_system_call;

// Declared here because cancelling the thread unwinds out of them.
unsafe extern "C-unwind" {
    fn recv(fd: c_int, into: *mut c_void, length: usize, flags: c_int) -> isize;
    fn sem_wait(semaphore: *mut libc::sem_t) -> c_int;
}

fn is_channel(fd: c_int) -> bool {
    TRACKED.contains(fd) && as_system_call(false, || files::event_channel(fd).is_some())
}

/// Carries out a `write` that asks a channel for its next event. `None` if it is anything else.
pub(super) fn wait_for_event(fd: c_int, bytes: &[u8]) -> Option<isize> {
    if !ucma::wants_event(bytes) || !is_channel(fd) {
        return None;
    }
    // SAFETY: it only reads the descriptor's flags.
    let blocks = unsafe { libc::fcntl(fd, libc::F_GETFL) } & libc::O_NONBLOCK == 0;
    loop {
        // Any waiting is left to libc, so that signals and cancellation behave as for any write.
        // SAFETY: it reads no bytes.
        let outcome = match unsafe { recv(fd, std::ptr::null_mut(), 0, libc::MSG_PEEK) } {
            0.. => as_system_call(Some(Err(Errno::IO)), || files::write(fd, bytes)),
            _ if std::io::Error::last_os_error().raw_os_error() == Some(libc::EBADF) => None,
            _ => return Some(-1),
        };
        match outcome {
            Some(Ok(())) => {
                Handoff::OtherEvent.observe();
                return Some(bytes.len() as isize);
            }
            // Another thread was quicker.
            Some(Err(Errno::AGAIN)) => {}
            Some(Err(errno)) if is_channel(fd) => return Some(Failure::with(errno.raw_os_error())),
            // Another thread has closed the channel. In Linux that does not disturb a call that has begun.
            _ if blocks => return Some(wait_for_a_signal()),
            _ => return Some(Failure::with(libc::EAGAIN)),
        }
    }
}

/// Unlike `pause`, it heeds `SA_RESTART`. It returns -1, with errno set.
fn wait_for_a_signal() -> isize {
    let mut never_posted = std::mem::MaybeUninit::uninit();
    // SAFETY: the semaphore is this frame's own, and is set up before it is used.
    unsafe {
        libc::sem_init(never_posted.as_mut_ptr(), 0, 0);
        sem_wait(never_posted.as_mut_ptr()) as isize
    }
}
