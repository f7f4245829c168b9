//! What the hooks do for SDP sockets.
//!
//! The kernel takes one for a Unix socket, so most hooks come here only once it has refused a call, or has given a Unix
//! name with our prefix. Reading, writing, polling and closing are the kernel's own.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;
use std::{ptr, slice};

use libc::{IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET, sockaddr, socklen_t};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::Errno;
use rustix::net::sockopt;
use softib_control::sdp::{Description, NAME_PREFIX, Operation, Switch};
use softib_kernel::polling::Polling;
use softib_kernel::sdp::{self, AF_INET_SDP, Socket};
use softib_sys::fd::FdSet;
use softib_sys::process::errno;

use super::on_host;
use crate::files::borrow;
use crate::hooks::Failure;
use crate::process::as_system_call;

// Declared here because cancelling the thread unwinds out of it.
unsafe extern "C-unwind" {
    fn recv(fd: c_int, into: *mut c_void, length: usize, flags: c_int) -> isize;
}

/// The descriptors that `connect` and `accept` have given this process or its parent. Only speed depends on it.
static CONNECTED: FdSet = FdSet::empty();

/// `None` if `fd` is no SDP socket.
#[cold]
fn on_socket<T>(fd: c_int, work: impl FnOnce(Socket<'_>) -> T) -> Option<T> {
    on_host(|host| Socket::of(host, (fd >= 0).then(|| borrow(fd))?).map(work))
}

fn call(fd: c_int, operation: Operation) -> Option<Result<Description, Errno>> {
    on_socket(fd, |socket| socket.call(operation))
}

fn status<T>(outcome: Result<T, Errno>) -> c_int {
    outcome.map_or_else(|errno| Failure::with(errno.raw_os_error()), |_| 0)
}

/// Carries out a `socket`, by way of `create`, which makes a Unix socket. `None` if it is of any other family.
#[inline]
pub fn socket(family: c_int, kind: c_int, protocol: c_int, create: impl FnOnce() -> c_int) -> Option<c_int> {
    let host = (family == AF_INET_SDP.into()).then(|| on_host(Some))??;
    if kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) != libc::SOCK_STREAM {
        return Some(Failure::with(libc::ESOCKTNOSUPPORT));
    }
    if ![0, IPPROTO_TCP].contains(&protocol) {
        return Some(Failure::with(libc::EPROTONOSUPPORT));
    }
    let fd = create();
    Some(if fd < 0 {
        fd
    } else {
        let opened = as_system_call(Err(Errno::IO), || Socket::open(host, borrow(fd)));
        // SAFETY: `create` has just made it.
        unsafe { keep(fd, opened) }
    })
}

/// Gives the program a new descriptor, or closes it and fails.
///
/// # Safety
/// `fd` is open, and the program has not been told of it.
unsafe fn keep(fd: c_int, outcome: Result<(), Errno>) -> c_int {
    if outcome.is_ok() {
        return fd;
    }
    // SAFETY: the caller's promise.
    unsafe { rustix::io::close(fd) };
    status(outcome)
}

/// Whether the kernel may have refused an address only because the socket is a Unix one.
#[inline]
pub fn is_refused(result: c_int) -> bool {
    result < 0 && errno() == libc::EINVAL
}

/// # Safety
/// `address` is null or has `length` bytes, here and below.
unsafe fn given(address: *const sockaddr, length: socklen_t) -> Result<Vec<u8>, Errno> {
    if address.is_null() {
        return Err(Errno::INVAL);
    }
    let length = size_of::<libc::sockaddr_in6>().min(length as usize);
    // SAFETY: the caller's promise.
    sdp::address(unsafe { slice::from_raw_parts(address.cast(), length) })
}

pub unsafe fn bind(fd: c_int, address: *const sockaddr, length: socklen_t) -> Option<c_int> {
    // SAFETY: the caller's promise.
    on_socket(fd, |socket| socket.call(Operation::Bind(unsafe { given(address, length) }?))).map(status)
}

pub fn listen(fd: c_int) -> Option<c_int> {
    call(fd, Operation::Listen).map(status)
}

pub unsafe fn connect(fd: c_int, address: *const sockaddr, length: socklen_t) -> Option<c_int> {
    // SAFETY: the caller's promise.
    let begun = on_socket(fd, |socket| socket.begin(Operation::Connect(unsafe { given(address, length) }?)))?;
    // A thread that is cancelled must have nothing to drop.
    let pending = match begun {
        Ok(pending) => ManuallyDrop::new(pending),
        Err(errno) => return Some(status(Err::<(), _>(errno))),
    };
    CONNECTED.insert(fd);
    // The waiting is left to libc, so that signals and cancellation behave as for any `connect`.
    // SAFETY: it reads no bytes.
    let wait = || unsafe { recv(pending.as_fd().as_raw_fd(), ptr::null_mut(), 0, libc::MSG_PEEK) };
    let is_interrupted = blocks(fd) && wait() < 0 && errno() == libc::EINTR;
    let stopped = is_interrupted.then(|| call(fd, Operation::StopWaiting)).flatten().transpose();
    Some(status(as_system_call(Err(Errno::IO), || {
        let pending = ManuallyDrop::into_inner(pending);
        stopped.and_then(|_| pending.finish())
    })))
}

/// The driver cannot tell a close from the second of two half-closes, so it is told not to reset at a half-close.
pub fn before_shutdown(fd: c_int, how: c_int) {
    if how != libc::SHUT_RD {
        on_socket(fd, |socket| match sockopt::socket_linger(borrow(fd)) {
            Ok(Some(Duration::ZERO)) => socket.call(Operation::Set(Switch::ResetsOnClose, false)).is_ok(),
            _ => false,
        });
    }
}

/// Whether a send failed only for having an address, which TCP ignores once it is connected.
#[inline]
pub fn refuses_address(fd: c_int, result: isize) -> bool {
    result < 0 && errno() == libc::EISCONN && on_socket(fd, |_| ()).is_some()
}

fn blocks(fd: c_int) -> bool {
    fcntl_getfl(borrow(fd)).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK))
}

/// The place where the kernel leaves a socket's name, and where we leave its address instead.
pub struct Name {
    address: *mut sockaddr,
    length: *mut socklen_t,
    room: usize,
}

impl Name {
    /// # Safety
    /// `length` is null or gives the room at `address`, and both outlive the result.
    #[inline]
    pub unsafe fn at(address: *mut sockaddr, length: *mut socklen_t) -> Self {
        // SAFETY: the caller's promise.
        let room = if address.is_null() || length.is_null() { 0 } else { unsafe { *length as usize } };
        Self { address, length, room }
    }

    /// Whether what a successful call has left is, as far as it goes, the name of one of our sockets.
    #[inline]
    fn may_be_ours(&self) -> bool {
        const FAMILY: [u8; 2] = (libc::AF_UNIX as u16).to_ne_bytes();
        let start = FAMILY.iter().chain(NAME_PREFIX.as_bytes());
        // SAFETY: the promise made to `at`. The kernel has written as much of `length` as there was room for.
        unsafe {
            !self.address.is_null()
                && self
                    .length
                    .as_ref()
                    .is_some_and(|length| *length as usize >= FAMILY.len() + NAME_PREFIX.len())
                && start
                    .take(self.room)
                    .enumerate()
                    .all(|(at, byte)| *self.address.cast::<u8>().add(at) == *byte)
        }
    }

    fn fill(&self, address: &[u8]) {
        if self.address.is_null() || self.length.is_null() {
            return;
        }
        // SAFETY: the promise made to `at`.
        unsafe {
            ptr::copy_nonoverlapping(address.as_ptr(), self.address.cast(), address.len().min(self.room));
            *self.length = address.len() as socklen_t;
        }
    }

    /// Each of these finishes a call that has succeeded, and gives `None` if its result stands.
    ///
    /// # Safety
    /// `fd` is what `accept` has just returned.
    #[inline]
    pub unsafe fn after_accept(&self, fd: c_int) -> Option<c_int> {
        let attached = self.may_be_ours().then(|| call(fd, Operation::Attach))??;
        let outcome = attached.map(|socket| {
            CONNECTED.insert(fd);
            self.fill(&socket.peer.unwrap_or_default())
        });
        // SAFETY: the caller's promise.
        Some(unsafe { keep(fd, outcome) })
    }

    #[inline]
    pub fn after_getsockname(&self, fd: c_int) -> Option<c_int> {
        self.show(fd, |socket| Some(socket.local))
    }

    #[inline]
    pub fn after_getpeername(&self, fd: c_int) -> Option<c_int> {
        self.show(fd, |socket| socket.peer)
    }

    #[inline]
    fn show(&self, fd: c_int, pick: fn(Description) -> Option<Vec<u8>>) -> Option<c_int> {
        let described = self.may_be_ours().then(|| call(fd, Operation::Describe))??;
        Some(status(
            described.and_then(|socket| pick(socket).ok_or(Errno::NOTCONN)).map(|own| self.fill(&own)),
        ))
    }

    /// As with TCP, bytes come with no address.
    #[inline]
    pub fn after_receive(&self, fd: c_int) {
        if self.may_be_ours() && on_socket(fd, |_| ()).is_some() {
            self.fill(&[]);
        }
    }
}

fn switch_of(level: c_int, option: c_int) -> Result<Switch, Errno> {
    match (level, option) {
        (IPPROTO_TCP, libc::TCP_NODELAY) => Ok(Switch::NoDelay),
        (IPPROTO_IPV6, libc::IPV6_V6ONLY) => Ok(Switch::Ipv6Only),
        _ => Err(Errno::NOPROTOOPT),
    }
}

/// Whether the kernel may have refused an option only because the socket is a Unix one.
#[inline]
fn lacks_level(result: c_int, level: c_int) -> bool {
    result < 0 && level != SOL_SOCKET && errno() == libc::EOPNOTSUPP
}

/// Carries out a `setsockopt`, for which `real` is libc's.
///
/// # Safety
/// The arguments are those of a call to it.
#[inline]
pub unsafe fn set_option(
    fd: c_int,
    (level, option): (c_int, c_int),
    (value, length): (*const c_void, socklen_t),
    real: impl FnOnce() -> c_int,
) -> c_int {
    // The driver needs the send buffer to have the size that it chose.
    if (level, option) == (SOL_SOCKET, libc::SO_SNDBUF) && on_socket(fd, |_| ()).is_some() {
        return 0;
    }
    let result = real();
    let outcome = if (result, level, option) == (0, SOL_SOCKET, libc::SO_LINGER) {
        // SAFETY: the kernel has just read it.
        let linger = unsafe { value.cast::<libc::linger>().read_unaligned() };
        call(fd, Operation::Set(Switch::ResetsOnClose, linger.l_onoff != 0 && linger.l_linger == 0))
    } else if lacks_level(result, level) {
        on_socket(fd, |socket| {
            let switch = switch_of(level, option)?;
            let value = Some(value.cast::<c_int>())
                .filter(|at| !at.is_null() && length as usize >= size_of::<c_int>());
            // SAFETY: the caller's promise.
            socket.call(Operation::Set(switch, unsafe { value.ok_or(Errno::INVAL)?.read_unaligned() } != 0))
        })
    } else {
        None
    };
    outcome.map_or(result, status)
}

/// Finishes a `getsockopt` that gave `result`.
///
/// # Safety
/// The arguments are those of that call.
#[inline]
pub unsafe fn after_get_option(
    fd: c_int,
    (level, option): (c_int, c_int),
    (value, length): (*mut c_void, *mut socklen_t),
    result: c_int,
) -> Option<c_int> {
    let value = value.cast::<c_int>();
    // SAFETY: the caller's promise, and `value` is used only if it has room for an int.
    unsafe {
        let has_room =
            || !value.is_null() && length.as_ref().is_some_and(|room| *room as usize >= size_of::<c_int>());
        let answer = if lacks_level(result, level) {
            on_socket(fd, |socket| {
                let switch = switch_of(level, option)?;
                has_room().then_some(()).ok_or(Errno::INVAL)?;
                Ok((*socket.call(Operation::Describe)?.switches.get_mut(switch)).into())
            })?
        } else if (result, level, option) == (0, SOL_SOCKET, libc::SO_ERROR) && has_room() {
            // To the kernel, a `connect` that has failed is a reset.
            let is_reset = value.read_unaligned() == libc::ECONNRESET;
            Ok(is_reset.then(|| call(fd, Operation::Describe))??.ok()?.failure?)
        } else {
            return None;
        };
        Some(status(answer.map(|answer| {
            value.write_unaligned(answer);
            *length = size_of::<c_int>() as socklen_t;
        })))
    }
}

/// Prepares for a read, so that an answer which comes soon finds the thread awake.
#[inline]
pub fn before_receive(fd: c_int, flags: c_int) {
    if CONNECTED.contains(fd) && flags & libc::MSG_DONTWAIT == 0 {
        poll_briefly(fd);
    }
}

#[inline(never)]
fn poll_briefly(fd: c_int) {
    let is_empty =
        || poll(&mut [PollFd::new(&borrow(fd), PollFlags::IN)], Some(&Timespec::default())) == Ok(0);
    if is_empty() && blocks(fd) {
        // It may have been closed by a way that passes no hook, such as `fclose`.
        if on_socket(fd, |_| ()).is_none() {
            return before_close(fd);
        }
        let polling = Polling::begin();
        while polling.pause() && is_empty() {}
    }
}

#[inline]
pub fn before_close(fd: c_int) {
    if CONNECTED.contains(fd) {
        CONNECTED.remove(fd);
    }
}

pub fn before_closing_all(is_closed: impl Fn(&c_int) -> bool) {
    CONNECTED.iter().filter(is_closed).for_each(before_close);
}
