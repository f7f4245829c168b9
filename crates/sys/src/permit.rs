//! Copies that another process can call off.
//!
//! A process may be stopped in a debugger just before a copy that others are waiting for. They must be able to
//! go on without it, and the copy must then not happen when it continues. So the kernel reads the copy's list of
//! buffers from shared memory. The list ends with an empty entry, and to withdraw the permit is to give that
//! entry an impossible length, for which the kernel refuses the whole call.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use rustix::io::Errno;

use crate::local::{Local, hold};
use crate::process::{is_stopped, keeping_errno, thread_id};

const WITHDRAWN: u64 = 1 << 63;

crate::shared_struct! {
    /// One thread at a time holds it.
    pub struct Permit {
        thread: AtomicU32,
        /// Each is a `struct iovec`.
        vectors: [[AtomicU64; 2]; Permit::MAX_SPANS + 1],
    }
}

impl Permit {
    pub const MAX_SPANS: usize = 192;

    fn gate(&self) -> &AtomicU64 {
        &self.vectors[Self::MAX_SPANS][1]
    }

    /// Gives it to the calling thread. This comes before whatever makes others wait for that thread.
    pub fn grant(&self) {
        self.thread.store(thread_id(), Relaxed);
        self.gate().store(0, SeqCst);
    }

    pub fn is_holder_stopped(&self) -> bool {
        is_stopped(self.thread.load(SeqCst))
    }

    /// For a holder that has been seen stopped. Returns whether it can no longer copy: it is still stopped, and so
    /// outside the system call, after the permit is gone.
    pub fn withdraw(&self) -> bool {
        self.gate().store(WITHDRAWN, SeqCst);
        // The kernel reads the holder's state with plain loads, which could pass the store.
        fence(SeqCst);
        self.is_holder_stopped()
    }

    pub fn is_withdrawn(&self) -> bool {
        self.gate().load(SeqCst) != 0
    }

    /// Fills the spans, in order, from a file. Returns how many bytes it read, which is fewer if a span is not mapped.
    pub fn read_file(&self, (file, offset): (BorrowedFd<'_>, u64), to: &[Local<'_>]) -> Result<usize, Errno> {
        let _held = hold(to.iter().map(|local| (*local, true)));
        let (list, count) = self.list(to);
        // SAFETY: the list holds the spans, which `hold` has found writable. Other processes map it read-only, but
        // for the moment in which they withdraw it.
        keeping_errno(|| unsafe {
            libc::syscall(libc::SYS_preadv, file.as_raw_fd(), list, count, offset, 0usize)
        })
    }

    /// The reverse of [`Self::read_file`].
    pub fn write_file(
        &self,
        (file, offset): (BorrowedFd<'_>, u64),
        from: &[Local<'_>],
    ) -> Result<usize, Errno> {
        let _held = hold(from.iter().map(|local| (*local, false)));
        let (list, count) = self.list(from);
        // SAFETY: the kernel only reads the spans, and fails if they are not mapped.
        keeping_errno(|| unsafe {
            libc::syscall(libc::SYS_pwritev, file.as_raw_fd(), list, count, offset, 0usize)
        })
    }

    /// Puts the spans before the last entry, and returns the list and its length. Panics if there are too many.
    pub(crate) fn list(&self, spans: &[Local<'_>]) -> (*const libc::iovec, usize) {
        let vectors = &self.vectors[Self::MAX_SPANS - spans.len()..];
        for ([address, length], span) in vectors.iter().zip(spans) {
            address.store(span.span().address, Relaxed);
            length.store(span.length().into(), Relaxed);
        }
        (vectors.as_ptr().cast(), vectors.len())
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;
    use crate::shm::{self, Mapping, Rights};

    #[test]
    fn a_withdrawn_permit_copies_nothing() {
        let shared = shm::create("permit", 4096).unwrap();
        let permit = Mapping::whole(shared, Rights::ReadWrite).unwrap().get::<Permit>(0).unwrap();
        let (file, mut bytes) = (shm::create_with("source", b"abcd").unwrap(), [0; 4]);
        let read = |bytes: &mut [u8; 4]| {
            let (first, second) = bytes.split_at_mut(2);
            permit.read_file((file.as_fd(), 0), &[second, first].map(Local::of_mut))
        };
        permit.grant();
        assert!(!permit.withdraw(), "this thread is not stopped");
        assert_eq!((read(&mut bytes), bytes), (Err(Errno::INVAL), [0; 4]));
        permit.grant();
        assert_eq!((read(&mut bytes), &bytes), (Ok(4), b"cdab"));
    }
}
