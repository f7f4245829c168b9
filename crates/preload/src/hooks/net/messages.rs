//! Hooks for sending and receiving with an address, and on rtnetlink sockets.

use std::ffi::{c_int, c_uint, c_void};
use std::net::Ipv4Addr;
use std::{mem, ptr, slice};

use libc::{iovec, mmsghdr, msghdr, sockaddr, socklen_t};
use rustix::net::SocketAddrAny;
use softib_hostnet::sockets::{self, Datagram};

use super::address::{self, Returned, consult};
use super::{intercept, netlink, sdp};
use crate::hooks::{Failure, next};

/// Runs `call` with a message of one part.
pub(super) fn with_message<T>(
    (data, length): (*const c_void, usize),
    (address, address_length): (*const sockaddr, socklen_t),
    call: impl FnOnce(&mut msghdr) -> T,
) -> T {
    let mut part = iovec { iov_base: data.cast_mut(), iov_len: length };
    // SAFETY: zeros make an empty message.
    let mut message: msghdr = unsafe { mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
    (message.msg_name, message.msg_namelen) = (address.cast_mut().cast(), address_length);
    call(&mut message)
}

/// libc's own `recvmsg`.
///
/// # Safety
/// The arguments are valid for that, here and in the functions below for `sendmsg`.
pub(super) unsafe fn receive_plainly(fd: c_int, message: *mut msghdr, flags: c_int) -> isize {
    // SAFETY: the caller's promise.
    unsafe { next!(recvmsg::NEXT, fn(c_int, *mut msghdr, c_int) -> isize, fd, message, flags) }
}

/// `None` if the message is to go as it is.
#[inline]
unsafe fn send_ours(fd: c_int, message: &msghdr, flags: c_int) -> Option<isize> {
    // SAFETY: the caller's promise.
    unsafe {
        let steered = consult(fd, message.msg_name.cast(), message.msg_namelen, |host, fd, to| {
            if flags & libc::MSG_FASTOPEN == 0 {
                return sockets::send(host, fd, to);
            }
            Some(sockets::connect(host, fd, to)?.map(|destination| Datagram { destination, source: None }))
        });
        match steered {
            Some(Ok(datagram)) => Some(send_datagram(fd, *message, flags, &datagram)),
            Some(Err(errno)) => Some(Failure::with(errno.raw_os_error())),
            None => netlink::send(fd, message),
        }
    }
}

#[inline(never)]
unsafe fn send_datagram(fd: c_int, mut message: msghdr, flags: c_int, datagram: &Datagram) -> isize {
    /// An `IP_PKTINFO` control message, and room for the program's own after it.
    #[repr(C)]
    struct Control(libc::cmsghdr, libc::in_pktinfo, [usize; 32]);

    let to = SocketAddrAny::from(datagram.destination);
    (message.msg_name, message.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.addr_len());
    // SAFETY: zeros are valid for these C structures, the copy fits, and the rest is the caller's promise.
    unsafe {
        let mut control: Control = mem::zeroed();
        let own_length = message.msg_controllen;
        if let Some(source) = datagram.source.filter(|_| own_length <= size_of_val(&control.2)) {
            control.0.cmsg_len = libc::CMSG_LEN(size_of_val(&control.1) as c_uint) as _;
            (control.0.cmsg_level, control.0.cmsg_type) = (libc::IPPROTO_IP, libc::IP_PKTINFO);
            control.1.ipi_spec_dst.s_addr = Ipv4Addr::to_bits(source).to_be();
            ptr::copy_nonoverlapping(
                message.msg_control.cast::<u8>(),
                control.2.as_mut_ptr().cast(),
                own_length,
            );
            message.msg_control = (&raw mut control).cast();
            message.msg_controllen = mem::offset_of!(Control, 2) + own_length;
        }
        next!(sendmsg::NEXT, fn(c_int, *const msghdr, c_int) -> isize, fd, &raw const message, flags)
    }
}

/// # Safety
/// The arguments are those of a call to `recvfrom`, which `call` makes.
#[inline]
unsafe fn receive_from(
    fd: c_int,
    buffer: (*const c_void, usize),
    flags: c_int,
    (address, length): (*mut sockaddr, *mut socklen_t),
    call: impl FnOnce() -> isize,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        if netlink::is_route_socket(fd) {
            return with_message(buffer, (address, length.as_ref().map_or(0, |room| *room)), |message| {
                let result = netlink::receive(fd, message, flags);
                if result >= 0 && !length.is_null() {
                    *length = message.msg_namelen;
                }
                result
            });
        }
        sdp::before_receive(fd, flags);
        let (returned, name) = (Returned::at(address, length), sdp::Name::at(address, length));
        let result = call();
        if result >= 0 {
            name.after_receive(fd);
            returned.translate(fd, sockets::peer_name);
        }
        result
    }
}

const NO_ADDRESS: (*mut sockaddr, *mut socklen_t) = (ptr::null_mut(), ptr::null_mut());

intercept! {
    fn send(fd: c_int, data: *const c_void, length: usize, flags: c_int) -> isize, else real {
        netlink::write(fd, data, length).unwrap_or_else(|| real(fd, data, length, flags))
    }

    fn sendto(fd: c_int, data: *const c_void, length: usize, flags: c_int, to: *const sockaddr, to_length: socklen_t)
        -> isize, else real
    {
        with_message((data, length), (to, to_length), |message| send_ours(fd, message, flags))
            .unwrap_or_else(|| match real(fd, data, length, flags, to, to_length) {
                result if sdp::refuses_address(fd, result) => real(fd, data, length, flags, std::ptr::null(), 0),
                result => result,
            })
    }

    fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize, else real {
        message.as_ref().and_then(|message| send_ours(fd, message, flags)).unwrap_or_else(|| {
            match real(fd, message, flags) {
                result if sdp::refuses_address(fd, result) => {
                    real(fd, &msghdr { msg_name: std::ptr::null_mut(), msg_namelen: 0, ..*message }, flags)
                }
                result => result,
            }
        })
    }

    fn sendmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int, else real {
        let all = if messages.is_null() { &mut [] } else { slice::from_raw_parts_mut(messages, count as usize) };
        if all.iter().all(|each| address::read(each.msg_hdr.msg_name.cast(), each.msg_hdr.msg_namelen).is_none()) {
            return real(fd, messages, count, flags);
        }
        for (sent, each) in (0..).zip(all) {
            match sendmsg(fd, &raw const each.msg_hdr, flags) {
                ..0 => return if sent == 0 { -1 } else { sent },
                length => each.msg_len = length as c_uint,
            }
        }
        count as c_int
    }

    fn recv(fd: c_int, into: *mut c_void, length: usize, flags: c_int) -> isize, else real {
        receive_from(fd, (into, length), flags, NO_ADDRESS, || real(fd, into, length, flags))
    }

    fn __recv_chk(fd: c_int, into: *mut c_void, length: usize, room: usize, flags: c_int) -> isize, else real {
        receive_from(fd, (into, length.min(room)), flags, NO_ADDRESS, || real(fd, into, length, room, flags))
    }

    fn recvfrom(fd: c_int, into: *mut c_void, length: usize, flags: c_int, from: *mut sockaddr, from_length: *mut socklen_t)
        -> isize, else real
    {
        receive_from(fd, (into, length), flags, (from, from_length), || real(fd, into, length, flags, from, from_length))
    }

    fn __recvfrom_chk(
        fd: c_int, into: *mut c_void, length: usize, room: usize, flags: c_int, from: *mut sockaddr, from_length: *mut socklen_t
    ) -> isize, else real {
        let call = || real(fd, into, length, room, flags, from, from_length);
        receive_from(fd, (into, length.min(room)), flags, (from, from_length), call)
    }

    fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize, else real {
        if message.is_null() {
            return real(fd, message, flags);
        }
        if netlink::is_route_socket(fd) {
            return netlink::receive(fd, &mut *message, flags);
        }
        let from = ((*message).msg_name.cast(), &raw mut (*message).msg_namelen);
        receive_from(fd, (ptr::null(), 0), flags, from, || real(fd, message, flags))
    }

    fn recvmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int, timeout: *mut c_void) -> c_int, else real {
        let rooms = (0..if messages.is_null() { 0 } else { count as usize }).map(|nth| (*messages.add(nth)).msg_hdr.msg_namelen);
        let room = rooms.filter(|room| *room != 0).min().unwrap_or(0);
        let result = real(fd, messages, count, flags, timeout);
        for nth in 0..result.max(0) as usize {
            let message = (*messages.add(nth)).msg_hdr;
            Returned::at(message.msg_name.cast(), &room.min(message.msg_namelen)).translate(fd, sockets::peer_name);
        }
        result
    }
}
