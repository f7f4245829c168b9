//! Hooks for `read` and `ioctl`, which umad devices need. Uverbs devices and sockets get their turn too.

use std::ffi::{c_int, c_ulong, c_void};

use rustix::io::Errno;
use softib_sys::program::ProgramMemory;

use super::net::{interfaces, netlink, sdp};
use super::{Failure, Next, next};
use crate::files::{self, TRACKED};
use crate::process::as_system_call;

// Declared here because cancelling the thread unwinds out of them.
unsafe extern "C-unwind" {
    fn usleep(microseconds: u32) -> c_int;
    fn recv(fd: c_int, into: *mut c_void, length: usize, flags: c_int) -> isize;
}

static READ: Next = Next::new("read\0");
static READ_CHECKED: Next = Next::new("__read_chk\0");
static IOCTL: Next = Next::new("ioctl\0");

/// `None` if the descriptor is not a umad device.
///
/// # Safety
/// `into` has room for `length` bytes.
#[inline]
unsafe fn read_mad(fd: c_int, into: *mut c_void, length: usize) -> Option<isize> {
    let may_be_umad = TRACKED.contains(fd) && files::HAS_UMAD.load(std::sync::atomic::Ordering::Acquire);
    if !may_be_umad || into.is_null() || as_system_call(true, || files::umad(fd).is_none()) {
        return None;
    }
    loop {
        // Any waiting is left to libc, so that signals and cancellation behave as for any read.
        // SAFETY: it reads no bytes.
        if unsafe { recv(fd, into, 0, libc::MSG_PEEK) } < 0 {
            return Some(-1);
        }
        // SAFETY: the caller's promise.
        let into = unsafe { std::slice::from_raw_parts_mut(into.cast(), length) };
        match as_system_call(Err(Errno::IO), || {
            files::umad(fd).ok_or(Errno::BADF)?.read(files::borrow(fd), into)
        }) {
            // Another thread was quicker.
            Err(Errno::AGAIN) => {}
            Err(Errno::IO) => {
                // The fabric is gone. OpenSM would otherwise spin, and fill a disk with its complaints.
                // SAFETY: the function has no preconditions.
                unsafe { usleep(100_000) };
                return Some(Failure::with(libc::EIO));
            }
            Err(errno) => return Some(Failure::with(errno.raw_os_error())),
            Ok(length) => return Some(length as isize),
        }
    }
}

/// # Safety
/// As for [`read_mad`].
#[inline]
unsafe fn read_ours(fd: c_int, into: *mut c_void, length: usize) -> Option<isize> {
    sdp::before_receive(fd, 0);
    // SAFETY: the caller's promise.
    unsafe { read_mad(fd, into, length).or_else(|| netlink::read(fd, into, length)) }
}

/// Passes on the result of a `read`, which may have taken an event that a race detector must hear of.
///
/// # Safety
/// `result` is that of a call which was to fill `bytes`.
#[inline]
unsafe fn observed(fd: c_int, bytes: *const c_void, result: isize) -> isize {
    if softib_sys::tools::is_present() && result >= 8 && TRACKED.contains(fd) {
        // SAFETY: the call has just written there.
        as_system_call((), || files::observe_event(fd, unsafe { bytes.cast::<u64>().read_unaligned() }));
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn read(fd: c_int, into: *mut c_void, length: usize) -> isize {
    // SAFETY: the arguments are the caller's own, as in each hook below.
    unsafe {
        read_ours(fd, into, length).unwrap_or_else(|| {
            observed(fd, into, next!(READ, fn(c_int, *mut c_void, usize) -> isize, fd, into, length))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn __read_chk(fd: c_int, into: *mut c_void, length: usize, room: usize) -> isize {
    // SAFETY: as in `read`.
    unsafe {
        let ours = if length <= room { read_ours(fd, into, length) } else { None };
        ours.unwrap_or_else(|| {
            let result =
                next!(READ_CHECKED, fn(c_int, *mut c_void, usize, usize) -> isize, fd, into, length, room);
            observed(fd, into, result)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ioctl(fd: c_int, request: c_ulong, argument: usize) -> c_int {
    let control = || {
        // SAFETY: the device reads and writes only the structure that the program passes.
        let memory = unsafe { ProgramMemory::new() };
        let Some(umad) = files::umad(fd) else {
            return files::control_uverbs(fd, request as u32, argument as u64, memory);
        };
        let outcome = umad.ioctl(files::borrow(fd), request as u32, argument as u64, memory)?;
        Some(outcome.map_err(|error| files::explain("registering or removing a umad agent", &error)))
    };
    match if TRACKED.contains(fd) { as_system_call(Some(Err(Errno::IO)), control) } else { None } {
        Some(Ok(())) => 0,
        Some(Err(errno)) => Failure::with(errno.raw_os_error()),
        // SAFETY: as in `read`.
        None => unsafe {
            interfaces::control(fd, request as u32, std::ptr::with_exposed_provenance_mut(argument))
                .unwrap_or_else(|| next!(IOCTL, fn(c_int, c_ulong, ...) -> c_int, fd, request, argument))
        },
    }
}
