//! Descriptors that we keep inside another program, out of its way.

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use rustix::io::{DupFlags, Errno};
use rustix::process::{Resource, getrlimit};

/// Linux's default ceiling on descriptor numbers.
pub const MAX_FD: usize = 1 << 20;

/// Makes the program's descriptor `old` refer to `new`, and keeps its close-on-exec flag.
pub fn replace(old: BorrowedFd<'_>, new: BorrowedFd<'_>) -> Result<(), Errno> {
    let on_exec =
        if rustix::io::fcntl_getfd(old)?.is_empty() { DupFlags::empty() } else { DupFlags::CLOEXEC };
    // SAFETY: the descriptor stays open, and is not dropped here.
    let mut target = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(old.as_raw_fd()) });
    rustix::io::dup3(new, &mut target, on_exec)
}

/// A set of descriptor numbers that needs no lock or allocation, so any libc hook may consult it.
pub struct FdSet([AtomicU64; MAX_FD / 64]);

impl FdSet {
    pub const fn empty() -> Self {
        Self([const { AtomicU64::new(0) }; MAX_FD / 64])
    }

    fn locate(&self, fd: RawFd) -> Option<(&AtomicU64, u64)> {
        let fd = usize::try_from(fd).ok()?;
        Some((self.0.get(fd / 64)?, 1 << (fd % 64)))
    }

    #[inline]
    pub fn contains(&self, fd: RawFd) -> bool {
        self.locate(fd).is_some_and(|(word, bit)| word.load(Acquire) & bit != 0)
    }

    pub fn insert(&self, fd: RawFd) {
        if let Some((word, bit)) = self.locate(fd) {
            word.fetch_or(bit, AcqRel);
        }
    }

    /// Returns whether `fd` was a member.
    pub fn remove(&self, fd: RawFd) -> bool {
        self.locate(fd).is_some_and(|(word, bit)| word.fetch_and(!bit, AcqRel) & bit != 0)
    }

    /// The members, in rising order.
    pub fn iter(&self) -> impl Iterator<Item = RawFd> + '_ {
        let words = self.0.iter().enumerate().filter(|(_, word)| word.load(Acquire) != 0);
        words
            .flat_map(|(index, _)| index as RawFd * 64..(index as RawFd + 1) * 64)
            .filter(|fd| self.contains(*fd))
    }
}

static PRIVATE: FdSet = FdSet::empty();

/// A descriptor that the program does not know of. It is moved to a high number, so that the
/// program's own numbers are those it would have had, and is closed in a forked child.
#[derive(Debug)]
pub struct PrivateFd(RawFd);

impl PrivateFd {
    pub fn new(fd: OwnedFd) -> Self {
        let floor = getrlimit(Resource::Nofile).current.map_or(512, |limit| (limit / 2).min(512));
        let fd = rustix::io::fcntl_dupfd_cloexec(&fd, floor as RawFd).unwrap_or(fd);
        PRIVATE.insert(fd.as_raw_fd());
        Self(fd.into_raw_fd())
    }

    /// The numbers of all private descriptors.
    #[inline]
    pub fn all() -> &'static FdSet {
        &PRIVATE
    }

    /// Closes every private descriptor, so that a child does not keep its parent's connections open.
    ///
    /// # Safety
    /// No existing `PrivateFd` may be used or dropped afterwards.
    pub unsafe fn close_all() {
        for fd in PRIVATE.iter().filter(|fd| PRIVATE.remove(*fd)) {
            // `fork` copies descriptors before memory, so one that another thread was opening may not be open here.
            // SAFETY: the caller's promise.
            unsafe { libc::syscall(libc::SYS_close, fd) };
        }
    }
}

impl AsFd for PrivateFd {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open until `self` is dropped.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        PRIVATE.remove(self.0);
        // SAFETY: `self` owns the descriptor.
        unsafe { rustix::io::close(self.0) }
    }
}
