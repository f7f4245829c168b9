//! C's socket addresses and strings.

use std::ffi::{CStr, c_char, c_int};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::fd::BorrowedFd;
use std::ptr;

use libc::{sockaddr, sockaddr_in, sockaddr_in6, socklen_t};
use rustix::net::SocketAddrAny;
use softib_hostnet::Host;

use super::on_steered_host;
use crate::files;

/// `None` for any other family, and for an address that is cut short.
///
/// # Safety
/// `address` is null or has `length` bytes, here and below.
#[inline]
pub unsafe fn read(address: *const sockaddr, length: socklen_t) -> Option<SocketAddr> {
    if address.is_null() || (length as usize) < size_of::<sockaddr_in>() {
        return None;
    }
    // SAFETY: the caller's promise, and each read is within `length`.
    unsafe {
        let short = address.cast::<sockaddr_in>().read_unaligned();
        let port = u16::from_be(short.sin_port);
        match c_int::from(short.sin_family) {
            libc::AF_INET => Some((Ipv4Addr::from(u32::from_be(short.sin_addr.s_addr)), port).into()),
            libc::AF_INET6 if length as usize >= size_of::<sockaddr_in6>() => {
                let long = address.cast::<sockaddr_in6>().read_unaligned();
                Some(SocketAddrV6::new(long.sin6_addr.s6_addr.into(), port, 0, long.sin6_scope_id).into())
            }
            _ => None,
        }
    }
}

/// # Safety
/// `into` has room for an address of that family.
pub unsafe fn write(into: *mut sockaddr, address: SocketAddr) {
    let address = SocketAddrAny::from(address);
    // SAFETY: the caller's promise.
    unsafe {
        ptr::copy_nonoverlapping(address.as_ptr().cast::<u8>(), into.cast(), address.addr_len() as usize)
    }
}

/// Asks about the internet address that the program has passed with a socket.
#[inline]
pub unsafe fn consult<T>(
    fd: c_int,
    address: *const sockaddr,
    length: socklen_t,
    ask: impl FnOnce(&Host, BorrowedFd<'_>, SocketAddr) -> Option<T>,
) -> Option<T> {
    // SAFETY: the caller's promise.
    let address = unsafe { read(address, length) }.filter(|_| fd >= 0)?;
    on_steered_host(|host| ask(host, files::borrow(fd), address))
}

pub type Translation = fn(&Host, BorrowedFd<'_>, SocketAddr) -> Option<SocketAddr>;

/// The place where a call is to leave an address.
pub struct Returned {
    address: *mut sockaddr,
    length: *const socklen_t,
    room: socklen_t,
}

impl Returned {
    /// # Safety
    /// `length` is null or gives the room at `address`, and both outlive the result.
    #[inline]
    pub unsafe fn at(address: *mut sockaddr, length: *const socklen_t) -> Self {
        // SAFETY: the caller's promise.
        let room = if address.is_null() || length.is_null() { 0 } else { unsafe { *length } };
        Self { address, length, room }
    }

    /// Rewrites the address that a successful call has left.
    #[inline]
    pub fn translate(&self, fd: c_int, translation: Translation) {
        // SAFETY: the promise made to `at`. A translation keeps the family.
        unsafe {
            if self.room != 0
                && let Some(shown) = consult(fd, self.address, self.room.min(*self.length), translation)
            {
                write(self.address, shown);
            }
        }
    }
}

/// # Safety
/// `text` is null or a C string that outlives the result.
pub unsafe fn text<'a>(text: *const c_char) -> Option<&'a str> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })?.to_str().ok()
}

/// Copies as much of a string and its terminator as fits, and returns whether all did.
///
/// # Safety
/// `into` has `room` bytes.
pub unsafe fn put_text(into: *mut c_char, room: usize, text: &str) -> bool {
    for (at, byte) in text.bytes().chain([0]).take(room).enumerate() {
        // SAFETY: the caller's promise.
        unsafe { into.add(at).write(byte as c_char) };
    }
    text.len() < room
}

/// A copy for the program to `free`, or null if memory has run out.
pub fn allocate_text(text: &str) -> *mut c_char {
    // SAFETY: it reads no further than the length.
    unsafe { libc::strndup(text.as_ptr().cast(), text.len()) }
}
