//! Passes what a program sends and receives on an rtnetlink socket by the host's own answers.

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use libc::{iovec, msghdr};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, sockopt};
use softib_hostnet::rtnetlink::{LONGEST_REFUSAL, nldev};
use softib_sys::fd::FdSet;
use softib_sys::socket::with_full_refusals;

use super::messages::{receive_plainly, with_message};
use super::{on_host, on_network};
use crate::files::borrow;
use crate::hooks::Failure;

/// The numbers that such sockets have had. Closing one is noticed when its number is next used.
static ROUTE_SOCKETS: FdSet = FdSet::empty();

pub fn note_route_socket(fd: c_int) {
    ROUTE_SOCKETS.insert(fd);
}

#[inline]
pub fn is_route_socket(fd: c_int) -> bool {
    ROUTE_SOCKETS.contains(fd) && is_still_route_socket(fd)
}

#[cold]
fn is_still_route_socket(fd: c_int) -> bool {
    let is_still = sockopt::socket_domain(borrow(fd)) == Ok(AddressFamily::NETLINK)
        && sockopt::socket_protocol(borrow(fd)) == Ok(None);
    if !is_still {
        ROUTE_SOCKETS.remove(fd);
    }
    is_still
}

/// # Safety
/// The message is as `sendmsg` or `recvmsg` requires, here and below.
unsafe fn parts(message: &msghdr) -> impl Iterator<Item = &iovec> {
    // SAFETY: the caller's promise.
    let parts = (0..message.msg_iovlen).filter_map(|nth| unsafe { message.msg_iov.add(nth).as_ref() });
    parts.filter(|part| !part.iov_base.is_null())
}

/// `None` if the message is to go as it is.
#[inline]
pub(super) unsafe fn send(fd: c_int, message: &msghdr) -> Option<isize> {
    if !is_route_socket(fd) {
        return None;
    }
    let sent = on_host(|host| {
        // SAFETY: the caller's promise.
        let parts =
            unsafe { parts(message).map(|part| slice::from_raw_parts(part.iov_base.cast(), part.iov_len)) };
        let datagram: Vec<u8> = parts.flatten().copied().collect();
        let wrapped = host.network()?.wrap_requests(&datagram)?;
        nldev::explain_refusals(host, &datagram);
        let sent = with_full_refusals(borrow(fd), || net::send(borrow(fd), &wrapped, SendFlags::empty()));
        Some(sent.map(|_| datagram.len() as isize))
    })?;
    Some(sent.unwrap_or_else(|errno| Failure::with(errno.raw_os_error())))
}

/// `fd` is an rtnetlink socket.
#[cold]
pub(super) unsafe fn receive(fd: c_int, message: &mut msghdr, flags: c_int) -> isize {
    // Any waiting is left to libc, which also fills in the sender's address.
    let mut probe = msghdr { msg_iovlen: 0, ..*message };
    // SAFETY: the caller's promise.
    let waiting = unsafe { receive_plainly(fd, &raw mut probe, flags | libc::MSG_PEEK | libc::MSG_TRUNC) };
    let Ok(waiting) = usize::try_from(waiting) else { return -1 };
    let answered = on_network(|network| {
        let has_taps = network.plan.has_namespaces();
        let mut datagram = vec![0; if has_taps { waiting } else { LONGEST_REFUSAL }];
        let (length, _) =
            net::recv(borrow(fd), &mut datagram[..], RecvFlags::PEEK | RecvFlags::DONTWAIT).ok()?;
        let datagram = &datagram[..length];
        let answer = network
            .unwrap_reply(datagram)
            .or_else(|| has_taps.then(|| network.disguise_links(datagram))?)?;
        if flags & libc::MSG_PEEK == 0 {
            net::recv(borrow(fd), &mut [0; 1], RecvFlags::DONTWAIT).ok()?;
        }
        let mut copied = 0;
        // SAFETY: the caller's promise, and no more is copied than a part holds.
        unsafe {
            for part in parts(message) {
                let length = part.iov_len.min(answer.len() - copied);
                ptr::copy_nonoverlapping(answer[copied..].as_ptr(), part.iov_base.cast(), length);
                copied += length;
            }
        }
        Some((copied, answer.len()))
    });
    // SAFETY: the caller's promise.
    let Some((copied, whole)) = answered else { return unsafe { receive_plainly(fd, message, flags) } };
    let msg_flags = probe.msg_flags & !libc::MSG_TRUNC | if copied < whole { libc::MSG_TRUNC } else { 0 };
    *message = msghdr { msg_iovlen: message.msg_iovlen, msg_flags, ..probe };
    (if flags & libc::MSG_TRUNC == 0 { copied } else { whole }) as isize
}

/// # Safety
/// `data` has `length` bytes, here and below.
#[inline]
pub unsafe fn write(fd: c_int, data: *const c_void, length: usize) -> Option<isize> {
    if !ROUTE_SOCKETS.contains(fd) {
        return None;
    }
    // SAFETY: the caller's promise.
    with_message((data, length), (ptr::null(), 0), |message| unsafe { send(fd, message) })
}

#[inline]
pub unsafe fn read(fd: c_int, data: *mut c_void, length: usize) -> Option<isize> {
    // SAFETY: the caller's promise.
    is_route_socket(fd)
        .then(|| with_message((data, length), (ptr::null(), 0), |message| unsafe { receive(fd, message, 0) }))
}
