//! Hooks for binding and connecting sockets, and for asking their addresses.

use std::ffi::{c_int, c_void};
use std::slice;

use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_SOCKET, sockaddr, socklen_t};
use rustix::net::SocketAddrAny;
use softib_hostnet::{is_infiniband_name, sockets};

use super::address::{Returned, Translation, consult};
use super::sdp::{self, Name};
use super::{intercept, on_steered_host, on_steered_network};
use crate::files::borrow;
use crate::hooks::Failure;
use crate::process::as_system_call;

/// Runs a call that leaves an address of `fd`'s, or with no `fd` of the socket that it returns.
///
/// # Safety
/// As for [`Returned::at`].
unsafe fn with_name(
    fd: Option<c_int>,
    (address, length): (*mut sockaddr, *mut socklen_t),
    (translation, for_sdp): (Translation, impl FnOnce(&Name, c_int) -> Option<c_int>),
    call: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    let (returned, name) = unsafe { (Returned::at(address, length), Name::at(address, length)) };
    let result = call();
    if result < 0 {
        return result;
    }
    returned.translate(fd.unwrap_or(result), translation);
    for_sdp(&name, fd.unwrap_or(result)).unwrap_or(result)
}

/// Runs an `accept`. The peer's name shows an SDP socket, so it is asked for even if the program does not want it.
///
/// # Safety
/// As for [`Returned::at`].
unsafe fn with_peer(
    address: *mut sockaddr,
    length: *mut socklen_t,
    call: impl FnOnce(*mut sockaddr, *mut socklen_t) -> c_int,
) -> c_int {
    let (mut own, mut room) =
        (sockaddr { sa_family: 0, sa_data: [0; 14] }, size_of::<sockaddr>() as socklen_t);
    let (address, length, translation): (_, _, Translation) = match address.is_null() {
        true => (&raw mut own, &raw mut room, |_, _, _| None),
        false => (address, length, sockets::peer_name),
    };
    // SAFETY: the caller's promise, or this frame's own buffer. `with_name` passes on what `call` has returned.
    unsafe {
        let for_sdp = |name: &Name, fd| name.after_accept(fd);
        with_name(None, (address, length), (translation, for_sdp), || call(address, length))
    }
}

/// The outcome of tying a socket to one of the host's interfaces, all of which lead to the same place.
fn bind_to_device(option: c_int, value: &[u8]) -> Option<c_int> {
    let exists = on_steered_network(|network| match option {
        libc::SO_BINDTODEVICE => {
            let name = value.split(|byte| *byte == 0).next().filter(|name| is_infiniband_name(name))?;
            Some(network.interface_named(name).is_some())
        }
        _ => network.interface_with_index(u32::from_ne_bytes(*value.first_chunk()?)).map(|_| true),
    })?;
    Some(if exists { 0 } else { Failure::with(libc::ENODEV) })
}

intercept! {
    fn bind(fd: c_int, address: *const sockaddr, length: socklen_t) -> c_int, else real {
        match consult(fd, address, length, sockets::bind) {
            Some(Ok(())) => 0,
            Some(Err(errno)) => Failure::with(errno.raw_os_error()),
            None => match real(fd, address, length) {
                result if sdp::is_refused(result) => sdp::bind(fd, address, length).unwrap_or(result),
                result => result,
            },
        }
    }

    fn listen(fd: c_int, backlog: c_int) -> c_int, else real {
        on_steered_host(|host| (fd >= 0).then(|| sockets::listen(host, borrow(fd))));
        sdp::listen(fd).unwrap_or_else(|| real(fd, backlog))
    }

    fn shutdown(fd: c_int, how: c_int) -> c_int, else real {
        sdp::before_shutdown(fd, how);
        real(fd, how)
    }

    fn connect(fd: c_int, address: *const sockaddr, length: socklen_t) -> c_int, else real {
        match consult(fd, address, length, sockets::connect) {
            Some(Ok(to)) => {
                let to = SocketAddrAny::from(to);
                real(fd, to.as_ptr().cast(), to.addr_len())
            }
            Some(Err(errno)) => Failure::with(errno.raw_os_error()),
            None => match real(fd, address, length) {
                result if sdp::is_refused(result) => sdp::connect(fd, address, length).unwrap_or(result),
                result => result,
            },
        }
    }

    fn accept(fd: c_int, address: *mut sockaddr, length: *mut socklen_t) -> c_int, else real {
        with_peer(address, length, |address, length| real(fd, address, length))
    }

    fn accept4(fd: c_int, address: *mut sockaddr, length: *mut socklen_t, flags: c_int) -> c_int, else real {
        with_peer(address, length, |address, length| real(fd, address, length, flags))
    }

    fn getsockname(fd: c_int, address: *mut sockaddr, length: *mut socklen_t) -> c_int, else real {
        with_name(Some(fd), (address, length), (sockets::own_name, Name::after_getsockname), || real(fd, address, length))
    }

    fn getpeername(fd: c_int, address: *mut sockaddr, length: *mut socklen_t) -> c_int, else real {
        with_name(Some(fd), (address, length), (sockets::peer_name, Name::after_getpeername), || real(fd, address, length))
    }

    fn setsockopt(fd: c_int, level: c_int, option: c_int, value: *const c_void, length: socklen_t) -> c_int, else real {
        match (level, option) {
            _ if fd < 0 || value.is_null() => {}
            (SOL_SOCKET, libc::SO_BINDTODEVICE | libc::SO_BINDTOIFINDEX) => {
                let value = slice::from_raw_parts(value.cast(), libc::IFNAMSIZ.min(length as usize));
                if let Some(result) = bind_to_device(option, value) {
                    return result;
                }
            }
            (IPPROTO_IP, libc::IP_ADD_MEMBERSHIP | libc::IP_ADD_SOURCE_MEMBERSHIP)
            | (IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP)
            | (IPPROTO_IP | IPPROTO_IPV6, libc::MCAST_JOIN_GROUP | libc::MCAST_JOIN_SOURCE_GROUP) => {
                on_steered_host(Some).inspect(|host| as_system_call((), || sockets::join_group(host, borrow(fd))));
            }
            _ => {}
        }
        sdp::set_option(fd, (level, option), (value, length), || real(fd, level, option, value, length))
    }

    fn getsockopt(fd: c_int, level: c_int, option: c_int, value: *mut c_void, length: *mut socklen_t) -> c_int, else real {
        let result = real(fd, level, option, value, length);
        if (result, level, option) == (0, IPPROTO_IPV6, libc::IPV6_V6ONLY)
            && *length as usize == size_of::<c_int>()
            && on_steered_host(|host| sockets::is_ipv6_only(host, borrow(fd))) == Some(true)
        {
            value.cast::<c_int>().write_unaligned(1);
        }
        sdp::after_get_option(fd, (level, option), (value, length), result).unwrap_or(result)
    }
}
