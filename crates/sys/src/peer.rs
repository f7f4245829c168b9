//! Copies into and out of another process, which takes no part and may be stopped.
//!
//! There are two ways. A descriptor for the peer's `/proc/self/mem` needs no permission, dies with
//! the address space, and is the faster for a page or two. `process_vm_writev` is faster beyond
//! that, but may be refused, and names its target by a process id that could have been reused. So
//! each such call first touches the peer's [`Guard`], which no other address space has mapped.
//!
//! The peer may be this very process. A write to it is then like one to `/proc/self/mem` through a `File`, which
//! Rust's guarantees do not cover.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{DumpableBehavior, dumpable_behavior, set_dumpable_behavior};
use smallvec::SmallVec;

use crate::fd::PrivateFd;
use crate::local::{Local, hold};
use crate::maps;
use crate::permit::Permit;
use crate::process::keeping_errno;
use crate::program::Span;

/// Linux takes 1,024 pieces in a call, and the guard is one.
const MAX_PIECES: usize = 1023;
/// Up to this many pieces and pages in all, the descriptor is the faster way.
const SMALL_COPY: usize = 4;

/// Bytes here, and the address of as many in the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    pub local: Local<'a>,
    pub remote: u64,
}

impl Piece<'_> {
    #[inline]
    pub fn length(&self) -> u32 {
        self.local.length()
    }

    #[inline]
    pub fn remote_span(&self) -> Span {
        Span { address: self.remote, length: self.length() }
    }

    /// As [`Local::first`].
    #[inline]
    pub fn first(self, length: u32) -> Self {
        Self { local: self.local.first(length), ..self }
    }

    /// As [`Local::after`].
    #[inline]
    pub fn after(self, skipped: u32) -> Self {
        Self { local: self.local.after(skipped), remote: self.remote.wrapping_add(skipped.into()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToPeer,
    FromPeer,
}

/// Why a copy stopped. The pieces before `piece` were copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CopyError {
    pub piece: usize,
    pub cause: CopyCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyCause {
    /// The peer has exited or called `exec`.
    PeerGone,
    LocalUnmapped,
    RemoteUnmapped,
}

/// Copies to or from the process with this id and guard, and returns whether all was copied.
pub fn copy_with_permit(
    (pid, guard): (u32, u64),
    direction: Direction,
    piece: Piece<'_>,
    permit: &Permit,
) -> bool {
    let mut probe = [0];
    let _held = hold([(piece.local, direction == Direction::FromPeer)].into_iter());
    let (local, count) = permit.list(&[Local::of_mut(&mut probe), piece.local]);
    let remote = [Span { address: guard, length: 1 }, piece.remote_span()].map(vector);
    // SAFETY: the local vectors describe `probe`, and bytes that `hold` has checked for this direction.
    let copied = keeping_errno(|| unsafe {
        libc::syscall(direction.call_by_pid(), pid, local, count, remote.as_ptr(), 2usize, 0usize)
    });
    copied == Ok(piece.length() as usize + 1)
}

pub(crate) fn vector(Span { address, length }: Span) -> libc::iovec {
    libc::iovec { iov_base: ptr::with_exposed_provenance_mut(address as usize), iov_len: length as usize }
}

impl Direction {
    fn call_by_pid(self) -> libc::c_long {
        match self {
            Self::ToPeer => libc::SYS_process_vm_writev,
            Self::FromPeer => libc::SYS_process_vm_readv,
        }
    }
}

#[derive(Debug)]
pub struct PeerMemory {
    file: PrivateFd,
    pid: libc::pid_t,
    guard: u64,
    by_pid: AtomicBool,
}

impl PeerMemory {
    /// `file` is the peer's [`open_own_memory`], and `guard` its [`Guard::address`], or 0.
    pub fn new(file: OwnedFd, pid: u32, guard: u64) -> Self {
        Self {
            file: PrivateFd::new(file),
            pid: pid as libc::pid_t,
            guard,
            by_pid: AtomicBool::new(guard != 0),
        }
    }

    /// Copies the pieces, each wholly before the next. No byte is copied twice.
    ///
    /// Other processors see them in that order too: after each piece the kernel drops its references
    /// to the peer's pages, with an atomic operation that is a full barrier.
    pub fn copy(&self, direction: Direction, pieces: &[Piece<'_>]) -> Result<(), CopyError> {
        self.copy_pieces::<false>(direction, pieces)
    }

    /// Like [`Self::copy`], for memory whose protection nobody has checked. The descriptor, being a
    /// debugger's, would write to a read-only page.
    pub fn copy_if_permitted(&self, direction: Direction, pieces: &[Piece<'_>]) -> Result<(), CopyError> {
        self.copy_pieces::<true>(direction, pieces)
    }

    fn copy_pieces<const CHECKS: bool>(
        &self,
        direction: Direction,
        pieces: &[Piece<'_>],
    ) -> Result<(), CopyError> {
        let _held = hold(pieces.iter().map(|piece| (piece.local, direction == Direction::FromPeer)));
        for (number, batch) in pieces.chunks(MAX_PIECES).enumerate() {
            let effort: usize = batch.iter().map(|piece| 1 + piece.length() as usize / 4096).sum();
            let by_pid = (CHECKS || effort > SMALL_COPY) && self.by_pid.load(Relaxed);
            // SAFETY: `hold` has checked the pieces, and is kept.
            let mut done = if by_pid { unsafe { self.copy_by_pid(direction, batch) } } else { 0 };
            // What is left goes through the descriptor, which also tells the causes of failure apart.
            for (index, piece) in batch.iter().enumerate() {
                let skip = done.min(piece.length() as usize);
                done -= skip;
                let error = |cause| CopyError { piece: number * MAX_PIECES + index, cause };
                if CHECKS && skip < piece.length() as usize && self.forbids(direction, *piece) {
                    return Err(error(CopyCause::RemoteUnmapped));
                }
                // SAFETY: as above.
                unsafe { self.copy_by_file(direction, *piece, skip) }.map_err(error)?;
            }
        }
        Ok(())
    }

    /// Writes a word unless `permit` has been withdrawn, and returns whether it did.
    pub fn write_word(&self, remote: u64, word: u64, permit: &Permit) -> Result<bool, CopyCause> {
        match permit.write_file((self.file.as_fd(), remote), &[Local::of(&word.to_ne_bytes())]) {
            Ok(0) => Err(CopyCause::PeerGone),
            Ok(_) => Ok(true),
            Err(_) if permit.is_withdrawn() => Ok(false),
            Err(_) => Err(CopyCause::RemoteUnmapped),
        }
    }

    /// Like [`Self::write_word`], as [`Self::copy_if_permitted`] is like [`Self::copy`].
    pub fn write_word_if_permitted(
        &self,
        remote: u64,
        word: u64,
        permit: &Permit,
    ) -> Result<bool, CopyCause> {
        let bytes = word.to_ne_bytes();
        let piece = Piece { local: Local::of(&bytes), remote };
        let target = (self.pid as u32, self.guard);
        if self.by_pid.load(Relaxed) && copy_with_permit(target, Direction::ToPeer, piece, permit) {
            return Ok(true);
        }
        if self.forbids(Direction::ToPeer, piece) {
            return Err(CopyCause::RemoteUnmapped);
        }
        self.write_word(remote, word, permit)
    }

    /// Whether the peer's memory map rules a copy out. A map that lacks the guard is not the peer's.
    #[cold]
    fn forbids(&self, direction: Direction, piece: Piece<'_>) -> bool {
        let path = format!("/proc/{}/maps", self.pid);
        let find = |start: u64, length: u32, write| {
            maps::find_unusable_in(&path, start..start.saturating_add(length.into()), write)
        };
        matches!(find(piece.remote, piece.length(), direction == Direction::ToPeer), Ok(Some(_)))
            && matches!(find(self.guard, 1, false), Ok(None))
    }

    /// Returns how many bytes were copied.
    ///
    /// # Safety
    /// The caller keeps a [`hold`] on the pieces' local bytes, for this direction.
    unsafe fn copy_by_pid(&self, direction: Direction, pieces: &[Piece<'_>]) -> usize {
        let mut probe = 0u8;
        let mut local = SmallVec::<[_; 40]>::new();
        let mut remote = SmallVec::<[_; 40]>::new();
        local.push(libc::iovec { iov_base: (&raw mut probe).cast(), iov_len: 1 });
        remote.push(vector(Span { address: self.guard, length: 1 }));
        local.extend(pieces.iter().map(|piece| vector(piece.local.span())));
        remote.extend(pieces.iter().map(|piece| vector(piece.remote_span())));
        let call = direction.call_by_pid();
        let count = local.len();
        // SAFETY: both lists are valid, and the local one describes `probe` and what the caller holds.
        let copied = keeping_errno(|| unsafe {
            libc::syscall(call, self.pid, local.as_ptr(), count, remote.as_ptr(), count, 0usize)
        });
        copied.map_or_else(
            |_| {
                // Not even the guard was reached, so this way is closed for good.
                self.by_pid.store(false, Relaxed);
                0
            },
            |bytes| bytes.saturating_sub(1),
        )
    }

    /// # Safety
    /// As for [`Self::copy_by_pid`].
    unsafe fn copy_by_file(
        &self,
        direction: Direction,
        piece: Piece<'_>,
        mut done: usize,
    ) -> Result<(), CopyCause> {
        let call = match direction {
            Direction::ToPeer => libc::SYS_pwrite64,
            Direction::FromPeer => libc::SYS_pread64,
        };
        let file = self.file.as_fd().as_raw_fd();
        while done < piece.length() as usize {
            let rest = piece.after(done as u32);
            let (local, remote, left) = (rest.local.span().address, rest.remote, rest.length() as usize);
            // SAFETY: the local bytes are part of those that the caller holds.
            match keeping_errno(|| unsafe { libc::syscall(call, file, local, left, remote) }) {
                Ok(0) => return Err(CopyCause::PeerGone),
                Ok(bytes) => done += bytes,
                Err(Errno::INTR) => {}
                Err(Errno::FAULT) => return Err(CopyCause::LocalUnmapped),
                Err(_) => return Err(CopyCause::RemoteUnmapped),
            }
        }
        Ok(())
    }
}

/// Opens this process's memory, for peers to copy through.
pub fn open_own_memory() -> io::Result<OwnedFd> {
    // /proc/self is of no use once the main thread has exited.
    let open = || rustix::fs::open("/proc/thread-self/mem", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
    match open() {
        // The file belongs to root while a process is not dumpable.
        Err(Errno::ACCESS) if dumpable_behavior()? != DumpableBehavior::Dumpable => {
            set_dumpable_behavior(DumpableBehavior::Dumpable)?;
            let file = open();
            set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
            Ok(file?)
        }
        file => Ok(file?),
    }
}

/// A page at a random address, which tells this address space from every other.
///
/// Programs act on their own memory map: OpenSHMEM takes each private, writable mapping below the executable's end
/// for its data. So the page is a shared one, as a real adapter's doorbell is, and lies just below the mappings
/// whose places the kernel chose.
#[derive(Debug)]
pub struct Guard(usize);

impl Guard {
    /// Returns `None` if no free address turns up.
    pub fn new() -> Option<Self> {
        let page = rustix::param::page_size();
        // A forked sibling would get the same address as this, so it only shows where mappings go.
        let next_free = Self::map(0, MapFlags::empty())?.0;
        (0..64).find_map(|_| {
            let mut random = [0; size_of::<usize>()];
            rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty()).ok()?;
            let wanted = (next_free - usize::from_ne_bytes(random) % (next_free / 16)) & !(page - 1);
            Self::map(wanted, MapFlags::FIXED_NOREPLACE).filter(|guard| guard.0 == wanted)
        })
    }

    /// `placement` is empty or `FIXED_NOREPLACE`.
    fn map(address: usize, placement: MapFlags) -> Option<Self> {
        let (page, protection) = (rustix::param::page_size(), ProtFlags::READ | ProtFlags::WRITE);
        let flags = MapFlags::SHARED | placement & MapFlags::FIXED_NOREPLACE;
        // SAFETY: without `FIXED`, no existing memory is replaced.
        let mapped =
            unsafe { mm::mmap_anonymous(ptr::without_provenance_mut(address), page, protection, flags) }
                .ok()?;
        let guard = Self(mapped.expose_provenance());
        // SAFETY: the page is the one just mapped.
        unsafe { mm::madvise(mapped, page, Advice::LinuxDontFork) }.ok()?;
        Some(guard)
    }

    pub fn address(&self) -> u64 {
        self.0 as u64
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // SAFETY: the page is ours, and nothing in this process refers to it.
        let _ = unsafe { mm::munmap(ptr::with_exposed_provenance_mut(self.0), rustix::param::page_size()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own_memory(pid: u32, guard: u64) -> PeerMemory {
        PeerMemory::new(open_own_memory().unwrap(), pid, guard)
    }

    fn whole<'a>(from: &'a [u8], to: &mut [u8]) -> Piece<'a> {
        Piece { local: Local::of(from), remote: Local::of_mut(to).span().address }
    }

    #[test]
    fn a_process_id_that_lacks_the_guard_is_given_up_for_the_descriptor() {
        let guard = Guard::new().unwrap();
        for (address, keeps_pid) in [(guard.address(), true), (8, false)] {
            let memory = own_memory(std::process::id(), address);
            let (from, mut to) = (vec![7; 100_000], vec![0; 100_000]);
            memory.copy(Direction::ToPeer, &[whole(&from, &mut to)]).unwrap();
            assert_eq!(to, from);
            assert_eq!(memory.by_pid.load(Relaxed), keeps_pid);
        }
    }

    #[test]
    fn guards_are_shared_pages_near_the_other_mappings() {
        let guards = [(); 100].map(|()| Guard::new().unwrap());
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let usual = Guard::map(0, MapFlags::empty()).unwrap().0;
        for Guard(address) in &guards {
            let line = maps.lines().find(|line| line.starts_with(&format!("{address:x}-"))).unwrap();
            assert!(line.contains(" rw-s ") && address.abs_diff(usual) < usual / 15, "{line}");
        }
    }

    #[test]
    fn a_failed_copy_names_the_piece_and_the_side() {
        let guard = Guard::new().unwrap();
        let memory = own_memory(std::process::id(), guard.address());
        let (from, mut to) = (vec![7; 100_000], vec![0; 100_000]);
        let good = whole(&from, &mut to);
        // SAFETY: only the kernel is given the address, and finds it unmapped.
        let unmapped =
            unsafe { crate::program::ProgramMemory::new() }.at(Span { address: 8, length: good.length() });
        for (bad, cause) in [
            (Piece { remote: 8, ..good }, CopyCause::RemoteUnmapped),
            (Piece { local: unmapped, ..good }, CopyCause::LocalUnmapped),
        ] {
            assert_eq!(memory.copy(Direction::ToPeer, &[good, bad]), Err(CopyError { piece: 1, cause }));
        }
    }
}
