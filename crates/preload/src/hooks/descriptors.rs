//! Hooks that follow the program's descriptors, and keep it from closing ours.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use softib_sys::fd::PrivateFd;

use super::net::{netlink, sdp};
use super::{Failure, Next, next};
use crate::files::{self, TRACKED};
use crate::open_devices;
use crate::process::{LOOKED_FOR_DEVICES, as_system_call, host};

const NETLINK_RDMA: c_int = 20;

static WRITE: Next = Next::new("write\0");
static CLOSE: Next = Next::new("close\0");
static CLOSE_RANGE: Next = Next::new("close_range\0");
static CLOSE_FROM: Next = Next::new("closefrom\0");
static DUP: Next = Next::new("dup\0");
static FCNTL: Next = Next::new("fcntl\0");
static FCNTL_64: Next = Next::new("fcntl64\0");
static DUP2: Next = Next::new("dup2\0");
static DUP3: Next = Next::new("dup3\0");
static SOCKET: Next = Next::new("socket\0");

/// Prepares for the program closing `fd`, and returns whether it may.
#[inline]
fn give_up(fd: c_int) -> bool {
    sdp::before_close(fd);
    !TRACKED.contains(fd) && !PrivateFd::all().contains(fd) || give_up_ours(fd)
}

#[cold]
fn give_up_ours(fd: c_int) -> bool {
    if files::is_borrowing_memory() {
        return true;
    }
    as_system_call((), || files::release(fd));
    !PrivateFd::all().contains(fd)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn write(fd: c_int, data: *const c_void, length: usize) -> isize {
    if TRACKED.contains(fd) && !data.is_null() && !files::is_borrowing_memory() {
        // SAFETY: the caller's buffer holds `length` bytes.
        let bytes = unsafe { std::slice::from_raw_parts(data.cast(), length) };
        if let Some(result) = super::cm::wait_for_event(fd, bytes) {
            return result;
        }
        match as_system_call(Some(Err(Errno::IO)), || files::write(fd, bytes)) {
            Some(Ok(())) => return length as isize,
            Some(Err(errno)) => return Failure::with(errno.raw_os_error()),
            None => {}
        }
    }
    // SAFETY: the arguments are the caller's own, as in each hook below.
    unsafe {
        netlink::write(fd, data, length)
            .unwrap_or_else(|| next!(WRITE, fn(c_int, *const c_void, usize) -> isize, fd, data, length))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn close(fd: c_int) -> c_int {
    // SAFETY: as in `write`.
    if give_up(fd) { unsafe { next!(CLOSE, fn(c_int) -> c_int, fd) } } else { Failure::with(libc::EBADF) }
}

/// Takes note of a call's result, which is a copy of `from` unless it is negative.
#[inline]
fn follow_copy(from: c_int, copy: c_int) -> c_int {
    if copy >= 0 && copy != from && (TRACKED.contains(from) || open_devices::may_be_device(from)) {
        follow_copy_of_ours(from, copy);
    }
    copy
}

#[cold]
fn follow_copy_of_ours(from: c_int, copy: c_int) {
    if !files::is_borrowing_memory() {
        as_system_call((), || {
            open_devices::duplicate(from, copy);
            if TRACKED.contains(from) {
                files::duplicate(from, copy);
            }
        });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dup(from: c_int) -> c_int {
    // SAFETY: as in `write`.
    follow_copy(from, unsafe { next!(DUP, fn(c_int) -> c_int, from) })
}

/// # Safety
/// The arguments are those of a call to `fcntl`.
#[inline]
unsafe fn control(next: &Next, fd: c_int, command: c_int, argument: usize) -> c_int {
    // SAFETY: the caller's promise.
    let result = unsafe { next!(next, fn(c_int, c_int, ...) -> c_int, fd, command, argument) };
    if matches!(command, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC) { follow_copy(fd, result) } else { result }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn fcntl(fd: c_int, command: c_int, argument: usize) -> c_int {
    // SAFETY: as in `write`.
    unsafe { control(&FCNTL, fd, command, argument) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn fcntl64(fd: c_int, command: c_int, argument: usize) -> c_int {
    // SAFETY: as in `write`.
    unsafe { control(&FCNTL_64, fd, command, argument) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dup2(from: c_int, to: c_int) -> c_int {
    if from != to && !give_up(to) {
        return Failure::with(libc::EBUSY);
    }
    // SAFETY: as in `write`.
    follow_copy(from, unsafe { next!(DUP2, fn(c_int, c_int) -> c_int, from, to) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dup3(from: c_int, to: c_int, flags: c_int) -> c_int {
    if from != to && !give_up(to) {
        return Failure::with(libc::EBUSY);
    }
    // SAFETY: as in `write`.
    follow_copy(from, unsafe { next!(DUP3, fn(c_int, c_int, c_int) -> c_int, from, to, flags) })
}

/// Closes the stretches of `first..=last` that lie between our own descriptors, except the last
/// stretch, whose start it returns.
fn close_around_ours(mut first: c_uint, last: c_uint) -> c_uint {
    let range = first..=last;
    let within = |fd: &c_int| range.contains(&(*fd as c_uint));
    if !files::is_borrowing_memory() {
        sdp::before_closing_all(within);
        TRACKED.iter().filter(within).for_each(|fd| as_system_call((), || files::release(fd)));
        for ours in PrivateFd::all().iter().filter(within) {
            for fd in first as c_int..ours {
                // SAFETY: the program asked for it to be closed.
                unsafe { next!(CLOSE, fn(c_int) -> c_int, fd) };
            }
            first = ours as c_uint + 1;
        }
    }
    first
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int {
    let rest = if flags == 0 { close_around_ours(first, last) } else { first };
    if rest != first && rest > last {
        return 0;
    }
    // SAFETY: as in `write`.
    unsafe { next!(CLOSE_RANGE, fn(c_uint, c_uint, c_int) -> c_int, rest, last, flags) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn closefrom(first: c_int) {
    let rest = close_around_ours(first.max(0) as c_uint, c_uint::MAX) as c_int;
    // SAFETY: as in `write`.
    unsafe { next!(CLOSE_FROM, fn(c_int) -> (), rest) }
}

/// The kernel's RDMA netlink would show the machine's real adapters, so an rtnetlink socket stands in for it.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
    // SAFETY: as in `write`.
    let create =
        |family, protocol| unsafe { next!(SOCKET, fn(c_int, c_int, c_int) -> c_int, family, kind, protocol) };
    if let Some(result) = sdp::socket(family, kind, protocol, || create(libc::AF_UNIX, 0)) {
        return result;
    }
    let is_ours =
        (family, protocol) == (libc::AF_NETLINK, NETLINK_RDMA) && as_system_call(None, host).is_some();
    if is_ours {
        LOOKED_FOR_DEVICES.store(true, Relaxed);
    }
    let protocol = if is_ours { libc::NETLINK_ROUTE } else { protocol };
    let fd = create(family, protocol);
    if (family, protocol) == (libc::AF_NETLINK, libc::NETLINK_ROUTE) {
        netlink::note_route_socket(fd);
    }
    fd
}
