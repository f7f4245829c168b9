//! The daemon's socket, and the connections to it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use softib_sys::fd::PrivateFd;
use softib_sys::socket::peer_credentials;

use crate::folder::SOCKET;
use crate::opening::OpenCommands;
use crate::{Call, Error, Notice, receive_reply, send_request};

/// Runs `work` with the address of a fabric's socket. An address holds only 108 bytes, so it goes
/// through a descriptor for the folder.
fn with_address(
    directory: &Path,
    work: impl FnOnce(&SocketAddrUnix) -> rustix::io::Result<()>,
) -> io::Result<()> {
    let folder =
        rustix::fs::open(directory, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    Ok(work(&SocketAddrUnix::new(format!("/proc/thread-self/fd/{}/{SOCKET}", folder.as_raw_fd()))?)?)
}

fn socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None)?)
}

/// The daemon's socket. Nothing on its side blocks.
pub struct Listener(OwnedFd);

impl Listener {
    pub fn bind(directory: &Path) -> io::Result<Self> {
        let socket = socket(SocketFlags::NONBLOCK)?;
        with_address(directory, |address| net::bind(&socket, address))?;
        net::listen(&socket, 4096)?;
        Ok(Self(socket))
    }

    pub fn accept(&self) -> io::Result<Connection> {
        Connection::checked(PrivateFd::new(net::accept_with(
            &self.0,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        )?))
    }
}

impl From<OwnedFd> for Listener {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// One end of a connection between the daemon and a client.
#[derive(Debug)]
pub struct Connection {
    socket: PrivateFd,
    /// 0 if the other end is in a process namespace that this one cannot see into.
    pub peer_pid: i32,
}

impl Connection {
    /// Connects to the daemon of the fabric in `directory`. The first message must be an [opening](crate::opening).
    pub fn to(directory: &Path) -> io::Result<Self> {
        let socket = PrivateFd::new(socket(SocketFlags::empty())?);
        with_address(directory, |address| retry_on_intr(|| net::connect(&socket, address)))?;
        Self::checked(socket)
    }

    /// Connects, and takes the role that allows [commands](crate::command).
    pub fn for_commands(directory: &Path) -> io::Result<Self> {
        let connection = Self::to(directory)?;
        connection.notify(OpenCommands).map(|()| connection)
    }

    /// The daemon's end of a new connection, and the socket for a child to [`adopt`](Self::adopt). Neither blocks.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let (ours, theirs) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        Ok((Self::adopt(ours)?, theirs))
    }

    pub fn adopt(socket: OwnedFd) -> io::Result<Self> {
        Self::checked(PrivateFd::new(socket))
    }

    /// Clients give the daemon their memory, so each end insists that the other is the same user. Root
    /// may join too, as under `sudo`: it already runs the library in that user's folder.
    fn checked(socket: PrivateFd) -> io::Result<Self> {
        let (peer_pid, user) = peer_credentials(socket.as_fd()).ok_or(io::ErrorKind::NotConnected)?;
        let own = rustix::process::geteuid();
        match user == own.as_raw() || user == 0 || own.is_root() {
            true => Ok(Self { socket, peer_pid }),
            false => Err(rustix::io::Errno::ACCESS.into()),
        }
    }

    /// Shuts down sending. The other end sees the connection close, and can still send.
    pub fn hang_up(&self) {
        let _ = net::shutdown(self, net::Shutdown::Write);
    }

    pub fn notify(&self, notice: impl Notice) -> io::Result<()> {
        send_request(self.as_fd(), notice, &[])
    }

    pub fn call<C: Call>(&self, call: C) -> Result<C::Reply, Error> {
        Ok(self.call_with(call, &[])?.0)
    }

    /// For a call or a reply that carries descriptors.
    pub fn call_with<C: Call>(
        &self,
        call: C,
        fds: &[BorrowedFd<'_>],
    ) -> Result<(C::Reply, Vec<OwnedFd>), Error> {
        send_request(self.as_fd(), call, fds)?;
        receive_reply::<C>(self.as_fd())
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
