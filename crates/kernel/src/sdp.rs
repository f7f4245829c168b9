//! SDP's address family, as a process sees it: Unix sockets, whose other ends the fabric's SDP driver holds.
//!
//! A process remembers nothing about them. A socket's Unix name says that it is one, and which.

use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::Errno;
use rustix::net::{self, SocketAddrAny, SocketAddrUnix};
use softib_control::command::StartSdp;
use softib_control::sdp::{Description, Operation, SocketCall, socket_named};
use softib_control::{Connection, Error, folder, receive_reply, send_request};
use softib_hostnet::Host;

use crate::ucma::ip::AF_INET;

/// OFED's number. Linux has since given it to `AF_IB`, which has addresses but no sockets.
pub const AF_INET_SDP: u16 = 27;
const SOCKADDR_IN: usize = 16;

#[derive(Clone, Copy)]
pub struct Socket<'a> {
    host: &'a Host,
    fd: BorrowedFd<'a>,
    number: Option<u64>,
}

/// A call whose reply has yet to be read. It is readable once that has come.
pub struct Pending(Connection);

fn errno(error: impl Into<Error>) -> Errno {
    let Error::Io(error) = error.into() else { return Errno::NETDOWN };
    Errno::from_io_error(&error)
        .filter(|errno| [Errno::MFILE, Errno::NFILE].contains(errno))
        .unwrap_or(Errno::NETDOWN)
}

impl<'a> Socket<'a> {
    /// Makes a new Unix stream socket an SDP socket.
    pub fn open(host: &'a Host, fd: BorrowedFd<'a>) -> Result<(), Errno> {
        host.call(StartSdp).map_err(errno)?;
        Self { host, fd, number: None }.call(Operation::Open { host: host.name.clone() }).map(drop)
    }

    /// `None` if it is any other kind of descriptor.
    pub fn of(host: &'a Host, fd: BorrowedFd<'a>) -> Option<Self> {
        let number = |name: SocketAddrAny| socket_named(SocketAddrUnix::try_from(name).ok()?.path_bytes()?);
        let own = number(net::getsockname(fd).ok()?)?;
        // An accepted socket has its listener's name, so its number is in its peer's.
        let accepted = net::getpeername(fd).ok().flatten().and_then(number);
        Some(Self { host, fd, number: accepted.or(Some(own)) })
    }

    pub fn call(self, operation: Operation) -> Result<Description, Errno> {
        self.begin(operation)?.finish()
    }

    pub fn begin(self, operation: Operation) -> Result<Pending, Errno> {
        let driver = Connection::to(&self.host.directory.join(folder::SDP)).map_err(errno)?;
        send_request(driver.as_fd(), SocketCall { socket: self.number, operation }, &[self.fd])
            .map_err(errno)?;
        Ok(Pending(driver))
    }
}

impl Pending {
    pub fn finish(self) -> Result<Description, Errno> {
        receive_reply::<SocketCall>(self.as_fd()).map_err(errno)?.0.map_err(Errno::from_raw_os_error)
    }
}

impl AsFd for Pending {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// An address that a program has given, which may have SDP's family in place of `AF_INET`.
pub fn address(given: &[u8]) -> Result<Vec<u8>, Errno> {
    match given.split_first_chunk().filter(|_| given.len() >= SOCKADDR_IN) {
        Some((family, rest)) if u16::from_ne_bytes(*family) == AF_INET_SDP => {
            Ok([&AF_INET.to_ne_bytes(), rest].concat())
        }
        Some(_) => Ok(given.to_vec()),
        None => Err(Errno::INVAL),
    }
}
