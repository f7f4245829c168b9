//! Moving a socket to another local address, for which Linux has no call.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, ipproto, sockopt};
use softib_sys::socket;

use super::table::Protocol;

/// A TCP or UDP socket, and the address that the kernel has for it.
#[derive(Clone, Copy)]
pub(super) struct Socket<'a> {
    pub fd: BorrowedFd<'a>,
    pub protocol: Protocol,
    pub local: SocketAddr,
}

/// Which ways of moving a socket may be tried. Each level includes the levels before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effort {
    /// Only bind a socket that has no port yet.
    Unbound,
    /// Also disconnect a UDP socket whose port the kernel chose, which frees that port.
    InPlace,
    /// Also put a new socket in its descriptor.
    Replace,
}

pub(super) fn local_address(fd: BorrowedFd<'_>) -> Option<SocketAddr> {
    net::getsockname(fd).ok()?.try_into().ok()
}

impl<'a> Socket<'a> {
    pub fn new(fd: BorrowedFd<'a>, local: SocketAddr) -> Option<Self> {
        let protocol = match sockopt::socket_protocol(fd).ok()?? {
            ipproto::TCP | ipproto::MPTCP => Protocol::Tcp,
            ipproto::UDP => Protocol::Udp,
            _ => return None,
        };
        Some(Self { fd, protocol, local })
    }

    pub fn of(fd: BorrowedFd<'a>) -> Option<Self> {
        Self::new(fd, local_address(fd)?)
    }

    pub fn is_ipv6_only(self) -> bool {
        self.local.is_ipv6() && sockopt::ipv6_v6only(self.fd) == Ok(true)
    }

    /// Binds the socket with `IPV6_V6ONLY` as given. Our addresses are IPv4, which that option forbids.
    pub fn bind(self, address: SocketAddr, is_ipv6_only: bool) -> Result<(), Errno> {
        let changes = self.is_ipv6_only() != is_ipv6_only;
        if changes {
            sockopt::set_ipv6_v6only(self.fd, is_ipv6_only)?;
        }
        net::bind(self.fd, &address).inspect_err(|_| {
            if changes {
                let _ = sockopt::set_ipv6_v6only(self.fd, !is_ipv6_only);
            }
        })
    }

    /// Moves the socket to `address`, which is of the socket's family. The socket keeps its port, if it has one.
    pub fn move_to(self, address: IpAddr, is_ipv6_only: bool, effort: Effort) -> Result<(), Errno> {
        let (any_port, same_port) = ((address, 0).into(), (address, self.local.port()).into());
        // Leaving the choice of a TCP port to `connect` lets connections share one.
        let bind_any = || match self.protocol {
            Protocol::Tcp => socket::without_port(self.fd, || self.bind(any_port, is_ipv6_only)),
            Protocol::Udp => self.bind(any_port, is_ipv6_only),
        };
        match bind_any() {
            Err(Errno::INVAL) if effort >= Effort::InPlace => {}
            done => return done,
        }
        if self.protocol == Protocol::Udp {
            net::connect_unspec(self.fd)?;
            match self.bind(same_port, is_ipv6_only) {
                Err(Errno::INVAL) => {}
                // Another host has the same port, and the program did not choose it.
                Err(Errno::ADDRINUSE) => return bind_any(),
                done => return done,
            }
        } else if sockopt::socket_acceptconn(self.fd)? || socket::peer(self.fd).is_some() {
            return Err(Errno::ISCONN);
        }
        if effort == Effort::Replace { self.replace(same_port, is_ipv6_only) } else { Err(Errno::INVAL) }
    }

    fn replace(self, address: SocketAddr, is_ipv6_only: bool) -> Result<(), Errno> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let kind = if self.protocol == Protocol::Tcp { SocketType::STREAM } else { SocketType::DGRAM };
        let new = net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
        socket::copy_settings(self.fd, new.as_fd())?;
        // For a moment both have the port.
        let reuses = sockopt::socket_reuseaddr(self.fd)?;
        let set_reuse =
            |on| [self.fd, new.as_fd()].into_iter().try_for_each(|fd| sockopt::set_socket_reuseaddr(fd, on));
        set_reuse(true)?;
        let bound = Socket { fd: new.as_fd(), ..self }.bind(address, is_ipv6_only);
        set_reuse(reuses)?;
        bound.and_then(|()| socket::take_place(self.fd, new.as_fd()))
    }
}
