//! The program's descriptors that stand for something of ours.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;
use softib_hca::{CompletionChannel, Context, VerbError};
use softib_kernel::uverbs::{self, ObjectKind, Program};
use softib_sys::fd::{FdSet, MAX_FD, PrivateFd};
use softib_sys::program::ProgramMemory;

use crate::process::{host, sheltered};
use crate::verbs;

pub static TRACKED: FdSet = FdSet::empty();
/// The context behind each uverbs descriptor, for the data path. The [`Table`] owns them.
static CONTEXTS: [AtomicPtr<Context>; MAX_FD] = [const { AtomicPtr::new(ptr::null_mut()) }; MAX_FD];
/// Made on first use. A forked child starts another, since this one's lock may be held.
static TABLE: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());

/// The process whose descriptors these are.
static OWNER: AtomicU32 = AtomicU32::new(0);

type Table = Mutex<HashMap<RawFd, File>>;

#[derive(Clone)]
enum File {
    Uverbs { device: u32, inode: Inode, context: Option<Arc<Context>> },
    Channel(Arc<CompletionChannel>),
}

/// Tells our file from another that took its number after a `close` that no hook saw.
type Inode = Option<(u64, u64)>;

fn inode_of(fd: RawFd) -> Inode {
    // SAFETY: the descriptor is only asked about, which is harmless even if it is closed.
    let status = rustix::fs::fstat(unsafe { BorrowedFd::borrow_raw(fd) }).ok()?;
    Some((status.st_dev, status.st_ino))
}

fn files() -> MutexGuard<'static, HashMap<RawFd, File>> {
    if TABLE.load(Acquire).is_null() {
        let fresh = Box::into_raw(Box::<Table>::default());
        if TABLE.compare_exchange(ptr::null_mut(), fresh, AcqRel, Acquire).is_err() {
            // SAFETY: the box was made above and never shared.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
    // SAFETY: a published table is never freed.
    unsafe { &*TABLE.load(Acquire) }.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The child of a `vfork` shares our memory but not our descriptors, and must change nothing.
pub fn is_borrowing_memory() -> bool {
    OWNER.load(Acquire) != std::process::id()
}

pub fn note_owner() {
    OWNER.store(std::process::id(), Release);
}

/// The context that libibverbs knows by this descriptor.
///
/// # Safety
/// The reference must not be used once the program has closed the device.
#[inline]
pub unsafe fn context<'a>(fd: RawFd) -> Option<&'a Context> {
    // SAFETY: the table keeps the context until the descriptor is closed.
    unsafe { CONTEXTS.get(fd as usize)?.load(Acquire).as_ref() }
}

fn track(fd: RawFd, file: File) {
    release(fd);
    if let (File::Uverbs { context: Some(context), .. }, Some(slot)) = (&file, CONTEXTS.get(fd as usize)) {
        slot.store(Arc::as_ptr(context).cast_mut(), Release);
    }
    files().insert(fd, file);
    TRACKED.insert(fd);
}

pub fn track_uverbs(fd: RawFd, device: u32) {
    // Another library's constructor may open a device before ours has run.
    let _ = OWNER.compare_exchange(0, std::process::id(), AcqRel, Acquire);
    track(fd, File::Uverbs { device, inode: inode_of(fd), context: None });
}

/// Ends whatever a descriptor stood for.
pub fn release(fd: RawFd) {
    if !TRACKED.remove(fd) {
        return;
    }
    CONTEXTS[fd as usize].store(ptr::null_mut(), Release);
    let file = files().remove(&fd);
    if let Some(File::Uverbs { context: Some(context), .. }) = file {
        context.close();
    }
}

/// A forked child has neither its parent's shared memory nor its threads, so it leaks the objects
/// that refer to them. It closes their descriptors, or peers would not see the parent die.
pub unsafe extern "C" fn forget_parent() {
    note_owner();
    if TABLE.swap(ptr::null_mut(), AcqRel).is_null() {
        return;
    }
    TRACKED.iter().for_each(|fd| CONTEXTS[fd as usize].store(ptr::null_mut(), Release));
    // SAFETY: every private descriptor belongs to the table, or to a thread that did not come along.
    unsafe { PrivateFd::close_all() };
}

/// Carries out a `write` to a tracked descriptor. `None` means that it is not ours after all.
pub fn write(fd: RawFd, bytes: &[u8]) -> Option<Result<(), Errno>> {
    let host = host()?;
    let file = files().get(&fd).cloned();
    match file {
        Some(File::Uverbs { device, inode, context }) if inode == inode_of(fd) => {
            Some(uverbs::execute(host, device, context.as_deref(), &Writer { fd, device }, bytes))
        }
        Some(File::Uverbs { .. }) => {
            release(fd);
            None
        }
        Some(File::Channel(_)) => None,
        None => {
            let link = std::fs::read_link(format!("/proc/thread-self/fd/{fd}")).ok()?;
            link.to_str()?.contains(uverbs::FILE_NAME).then(|| Err(refuse_inherited()))
        }
    }
}

/// The error for the use of a device that the parent opened. Linux gives the same.
#[cold]
pub fn refuse_inherited() -> Errno {
    static EXPLAINED: AtomicBool = AtomicBool::new(false);
    if !EXPLAINED.swap(true, AcqRel) {
        let why =
            "a forked child cannot use a device that its parent opened; call ibv_open_device in the child";
        sheltered(None, || {
            host().map(|host| host.explain(&VerbError::new(Errno::ACCESS, why).explain("a verb")))
        });
    }
    Errno::ACCESS
}

/// The process, as seen by a command written to one descriptor.
struct Writer {
    fd: RawFd,
    device: u32,
}

impl Program for Writer {
    fn memory(&self) -> ProgramMemory {
        // SAFETY: the adapter uses only what the program gives it, as the kernel and hardware would.
        unsafe { ProgramMemory::new() }
    }

    fn install(&self, context: Arc<Context>, rings: OwnedFd) -> Result<(), VerbError> {
        // libibverbs has by now checked that it opened a character device.
        // SAFETY: the number is the program's open descriptor for this device, and stays so.
        if unsafe { libc::syscall(libc::SYS_dup3, rings.as_raw_fd(), self.fd, libc::O_CLOEXEC) } < 0 {
            let error = std::io::Error::last_os_error();
            context.close();
            return Err(VerbError::system("replace the device's descriptor", error));
        }
        track(
            self.fd,
            File::Uverbs { device: self.device, inode: inode_of(self.fd), context: Some(context) },
        );
        Ok(())
    }

    fn add_channel(&self, fd: OwnedFd, channel: CompletionChannel) -> RawFd {
        let fd = fd.into_raw_fd();
        track(fd, File::Channel(Arc::new(channel)));
        fd
    }

    fn channel(&self, fd: RawFd) -> Option<Arc<CompletionChannel>> {
        match files().get(&fd)? {
            File::Channel(channel) => Some(Arc::clone(channel)),
            File::Uverbs { .. } => None,
        }
    }

    fn adopt(&self, kind: ObjectKind, user_handle: u64) -> Result<(), VerbError> {
        // SAFETY: libibverbs passes the address of its own structure for the object.
        unsafe { verbs::adopt(kind, ptr::with_exposed_provenance_mut(user_handle as usize)) }
    }
}
