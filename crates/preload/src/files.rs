//! The program's descriptors that stand for something of ours.

use std::alloc::{Layout, alloc_zeroed};
use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::sync::{Arc, Mutex, PoisonError};

use once_cell::race::OnceRef;
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::SocketType;
use rustix::net::sockopt::socket_type;
use softib_control::Connection;
use softib_hca::{CompletionChannel, Context, EventCounts, SendOperations, VerbError};
use softib_kernel::paths::DeviceFile;
use softib_kernel::ucma;
use softib_kernel::umad::{self, Umad};
use softib_kernel::uverbs::{self, ObjectKind, Program};
use softib_sys::fd::{FdSet, MAX_FD, PrivateFd, replace};
use softib_sys::program::ProgramMemory;
use softib_sys::signals::{Blocked, Inside};
use softib_sys::tools::{self, Handoff};

use crate::process::{as_system_call, host};
use crate::verbs;

pub static TRACKED: FdSet = FdSet::empty();
/// Until a umad device has been opened, a `read` of a completion channel need not look in the table.
pub static HAS_UMAD: AtomicBool = AtomicBool::new(false);
/// The context behind each uverbs descriptor, for the data path. The [`Table`] owns them. It is made
/// with the first, since a large library costs every process that loads it more page tables.
static CONTEXTS: OnceRef<[AtomicPtr<Context>; MAX_FD]> = OnceRef::new();
/// Made on first use. A forked child starts another, since this one's lock may be held.
static TABLE: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());

/// The process whose descriptors these are.
static OWNER: AtomicU32 = AtomicU32::new(0);

type Table = Mutex<BTreeMap<RawFd, File>>;

#[derive(Clone)]
enum File {
    Uverbs { device: u32, inode: Inode, context: Option<Arc<Context>> },
    Channel(Arc<CompletionChannel>),
    AsyncEvents,
    Umad { inode: Inode, device: Arc<Umad> },
    Events { inode: Inode, channel: ucma::Channel },
}

/// Tells our file from another that took its number after a `close` that no hook saw.
type Inode = Option<(u64, u64)>;

/// For use during the call that the program passed `fd` to.
pub fn borrow<'a>(fd: RawFd) -> BorrowedFd<'a> {
    // SAFETY: if the program has closed it, system calls on it only fail.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

fn inode_of(fd: RawFd) -> Inode {
    let status = rustix::fs::fstat(borrow(fd)).ok()?;
    Some((status.st_dev, status.st_ino))
}

/// Gives `None`, and does no `work`, in a child that the table is not for.
fn with_table<T>(work: impl FnOnce(&mut BTreeMap<RawFd, File>) -> Option<T>) -> Option<T> {
    if is_borrowing_memory() {
        return None;
    }
    if TABLE.load(Acquire).is_null() {
        let fresh = Box::into_raw(Box::<Table>::default());
        if TABLE.compare_exchange(ptr::null_mut(), fresh, AcqRel, Acquire).is_err() {
            // SAFETY: the box was made above and never shared.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
    let _blocked = Blocked::begin();
    // SAFETY: a published table is never freed.
    work(&mut unsafe { &*TABLE.load(Acquire) }.lock().unwrap_or_else(PoisonError::into_inner))
}

fn file(fd: RawFd) -> Option<File> {
    with_table(|files| files.get(&fd).cloned())
}

/// The child of a `vfork` shares our memory but not our descriptors, and must change nothing. That of a `_Fork` runs
/// no handlers, so it has a copy in which any lock may be held.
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
    unsafe { CONTEXTS.get()?.get(fd as usize)?.load(Acquire).as_ref() }
}

/// Every device that this process has open.
pub fn contexts() -> Vec<Arc<Context>> {
    let context_of =
        |file: &File| if let File::Uverbs { context, .. } = file { context.clone() } else { None };
    with_table(|files| Some(files.values().filter_map(context_of).collect())).unwrap_or_default()
}

fn no_contexts() -> &'static [AtomicPtr<Context>; MAX_FD] {
    let layout = Layout::new::<[AtomicPtr<Context>; MAX_FD]>();
    // SAFETY: zeros are null pointers, and the memory is never freed. Its pages cost nothing until used.
    unsafe { alloc_zeroed(layout).cast::<[_; MAX_FD]>().as_ref() }
        .expect("there is address space for the contexts")
}

fn set_context(fd: RawFd, context: *const Context) {
    if let Some(slot) = CONTEXTS.get().and_then(|contexts| contexts.get(fd as usize)) {
        slot.store(context.cast_mut(), Release);
    }
}

fn track(fd: RawFd, file: File) {
    if is_borrowing_memory() {
        return;
    }
    release(fd);
    if let File::Uverbs { context: Some(context), .. } = &file {
        CONTEXTS.get_or_init(no_contexts);
        set_context(fd, Arc::as_ptr(context));
    }
    with_table(|files| files.insert(fd, file));
    TRACKED.insert(fd);
}

/// Turns the stand-in that the program has just opened into a device.
pub fn open_device(fd: RawFd, (kind, number): (DeviceFile, u32)) -> Result<(), Errno> {
    let Some(host) = host() else { return Ok(()) };
    // Another library's constructor may open a device before ours has run.
    tools::detect();
    let _ = OWNER.compare_exchange(0, std::process::id(), AcqRel, Acquire);
    let blocking = rustix::fs::fcntl_getfl(borrow(fd))? & OFlags::NONBLOCK;
    let become_connection = |connection: Connection| {
        rustix::fs::fcntl_setfl(&connection, blocking)?;
        replace(borrow(fd), connection.as_fd()).map(|()| inode_of(fd))
    };
    match kind {
        DeviceFile::Uverbs => track(fd, File::Uverbs { device: number, inode: inode_of(fd), context: None }),
        DeviceFile::Management(kind) => {
            let inode = become_connection(umad::open(host, kind, number, blocking.is_empty())?)?;
            if kind == umad::Kind::Umad {
                HAS_UMAD.store(true, Release);
                track(fd, File::Umad { inode, device: Arc::default() });
            }
        }
        DeviceFile::Connections => {
            let sibling = with_table(|files| {
                files.values().find_map(|file| match file {
                    File::Events { channel, .. } => Some(channel.clone()),
                    _ => None,
                })
            });
            let (channel, connection) = ucma::Channel::open(host, sibling)?;
            track(fd, File::Events { inode: become_connection(connection)?, channel });
        }
    }
    Ok(())
}

/// The umad device behind a descriptor.
pub fn umad(fd: RawFd) -> Option<Arc<Umad>> {
    match file(fd)? {
        File::Umad { inode, device } if inode == inode_of(fd) => Some(device),
        _ => None,
    }
}

/// Carries out an `ioctl` of a uverbs device. `None` means that it is not one.
pub fn control_uverbs(
    fd: RawFd,
    request: u32,
    argument: u64,
    memory: ProgramMemory,
) -> Option<Result<(), Errno>> {
    match file(fd)? {
        File::Uverbs { inode, context, .. } if inode == inode_of(fd) => {
            uverbs::control(context.as_deref(), request, argument, memory)
        }
        _ => None,
    }
}

/// The rdma_cm event channel behind a descriptor.
pub fn event_channel(fd: RawFd) -> Option<ucma::Channel> {
    match file(fd)? {
        File::Events { inode, channel } if inode == inode_of(fd) => Some(channel),
        _ => None,
    }
}

/// The program has read an event about `object`, if `fd` is a source of such.
pub fn observe_event(fd: RawFd, object: u64) {
    match file(fd) {
        Some(File::Channel(_)) => Handoff::CqEvent(object).observe(),
        Some(File::AsyncEvents) => Handoff::OtherEvent.observe(),
        _ => {}
    }
}

/// Logs why a call on a umad device failed, and gives its errno.
pub fn explain(call: &str, error: &VerbError) -> Errno {
    host().inspect(|host| host.explain(&error.explain(call)));
    error.errno()
}

/// Makes a copy of a umad device's or a channel's descriptor stand for the same thing.
pub fn duplicate(from: RawFd, to: RawFd) {
    match file(from) {
        Some(File::Uverbs { .. }) => {}
        Some(file) => track(to, file),
        // It is the parent's, and the copy is refused too.
        None => TRACKED.insert(to),
    }
}

/// Ends whatever a descriptor stood for.
pub fn release(fd: RawFd) {
    if TRACKED.contains(fd)
        && let Some(channel) = event_channel(fd)
    {
        channel.prepare_to_close(borrow(fd));
    }
    if !TRACKED.remove(fd) {
        return;
    }
    set_context(fd, ptr::null());
    if let Some(File::Uverbs { context: Some(context), .. }) = with_table(|files| files.remove(&fd)) {
        // A signal handler may have interrupted a verb, which holds the context's locks and goes on to use it.
        if Inside::is_nested() { context.abandon() } else { context.close() }
    }
}

/// A forked child has neither its parent's shared memory nor its threads, so it leaks the objects
/// that refer to them. It closes their descriptors, or peers would not see the parent die.
pub unsafe extern "C" fn forget_parent() {
    note_owner();
    if TABLE.swap(ptr::null_mut(), AcqRel).is_null() {
        return;
    }
    TRACKED.iter().for_each(|fd| set_context(fd, ptr::null()));
    // SAFETY: every private descriptor belongs to the table, or to a thread that did not come along.
    as_system_call((), || unsafe { PrivateFd::close_all() });
}

/// Carries out a `write` to a tracked descriptor. `None` means that it is not ours after all.
pub fn write(fd: RawFd, bytes: &[u8]) -> Option<Result<(), Errno>> {
    let host = host()?;
    Handoff::OtherEvent.publish();
    match file(fd) {
        Some(File::Uverbs { device, inode, context }) if inode == inode_of(fd) => {
            Some(uverbs::execute(host, device, context.as_deref(), &Writer { fd, device }, bytes))
        }
        Some(File::Umad { inode, device }) if inode == inode_of(fd) => {
            Some(device.write(borrow(fd), bytes).map_err(|error| explain("umad_send", &error)))
        }
        Some(File::Events { inode, channel }) if inode == inode_of(fd) => {
            // SAFETY: the device uses only the addresses that the command gives it.
            let memory = unsafe { ProgramMemory::new() };
            Some(
                channel
                    .write(borrow(fd), bytes, memory, |other| Some((event_channel(other)?, borrow(other)))),
            )
        }
        Some(File::Uverbs { .. } | File::Umad { .. } | File::Events { .. }) => {
            release(fd);
            None
        }
        Some(File::Channel(_) | File::AsyncEvents) => None,
        None => {
            let link = std::fs::read_link(format!("/proc/thread-self/fd/{fd}")).ok()?;
            let is_connection = socket_type(borrow(fd)) == Ok(SocketType::SEQPACKET);
            (is_connection || link.to_str()?.contains(uverbs::FILE_NAME)).then(|| Err(refuse_inherited()))
        }
    }
}

/// The error for the use of a device that the parent opened. Linux gives the same.
#[cold]
pub fn refuse_inherited() -> Errno {
    static EXPLAINED: AtomicBool = AtomicBool::new(false);
    if !EXPLAINED.swap(true, AcqRel) {
        let why = "a forked child cannot use a device that its parent opened; open it in the child, with ibv_open_device, rdma_create_event_channel or umad_open_port";
        as_system_call(None, || {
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
        if let Err(error) = replace(borrow(self.fd), rings.as_fd()) {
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

    fn add_async_events(&self, fd: OwnedFd) -> RawFd {
        let fd = fd.into_raw_fd();
        track(fd, File::AsyncEvents);
        fd
    }

    fn channel(&self, fd: RawFd) -> Option<Arc<CompletionChannel>> {
        match file(fd)? {
            File::Channel(channel) => Some(channel),
            _ => None,
        }
    }

    fn adopt(&self, kind: ObjectKind, user_handle: u64) -> Result<(), VerbError> {
        // SAFETY: libibverbs passes the address of its own structure for the object.
        unsafe { verbs::adopt(kind, ptr::with_exposed_provenance_mut(user_handle as usize)) }
    }

    fn send_operations(&self, user_handle: u64) -> Option<SendOperations> {
        // SAFETY: as in `adopt`.
        unsafe { verbs::send_operations(ptr::with_exposed_provenance(user_handle as usize)) }
    }

    fn acknowledged(&self, kind: ObjectKind, user_handle: u64) -> EventCounts {
        // SAFETY: as in `adopt`. The provider frees the structure only after the command that destroys its object.
        unsafe { verbs::acknowledged(kind, ptr::with_exposed_provenance_mut(user_handle as usize)) }
    }
}
