//! Our end of a program's Unix socket, made to fail and to connect as a TCP socket does.
//!
//! A Unix socket gives `ECONNRESET` only if its peer was closed with bytes unread. So the program's last byte is always
//! passed on by peeking, and stays in our queue. A marker, which we send ourselves, comes before the first. Closing our
//! end is then a reset, even if this process is killed, unless the queue is emptied first.
//!
//! A Unix socket is connected at once. So while an SDP connection is being made, the program's socket is given a tiny
//! send buffer that is full of padding. It becomes writable when the padding is read.

use std::io::IoSliceMut;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::epoll::EventFlags;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};
use softib_control::sdp::{NAME_PREFIX, name_of};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const SEND: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);
/// A socket is writable while it uses at most a quarter of its buffer, and the least buffer is 4,608 bytes.
const PADDING: usize = 1200;
/// The kernel may give less. The byte that stays keeps up to 64 KiB in use, which must be under a quarter of it.
const SEND_BUFFER: usize = 256 << 10;
const BACKLOG: i32 = 4096;

fn address(socket: u64) -> Result<SocketAddrUnix, Errno> {
    SocketAddrUnix::new(name_of(socket))
}

fn unix_socket(kind: SocketType) -> Result<OwnedFd, Errno> {
    net::socket_with(AddressFamily::UNIX, kind, FLAGS, None)
}

/// Gives a program's new socket its name and its file.
pub fn name(program: BorrowedFd<'_>, socket: u64) -> Result<(), Errno> {
    net::bind(program, &address(socket)?)
}

pub fn remove_file(socket: u64) {
    let _ = rustix::fs::unlink(name_of(socket));
}

/// Whether every program has closed a socket that has a file. A datagram socket that connects to it gets
/// `EPROTOTYPE` while it is open, and `ECONNREFUSED` afterwards.
pub fn is_closed(socket: u64) -> bool {
    unix_socket(SocketType::DGRAM).and_then(|probe| net::connect(probe, &address(socket)?))
        == Err(Errno::CONNREFUSED)
}

/// A full backlog would refuse a connection that TCP would only delay, so the program's own number is not used.
pub fn listen(program: BorrowedFd<'_>) -> Result<(), Errno> {
    net::listen(program, BACKLOG)
}

/// The listener to which we connect programs' sockets.
pub struct Connector(OwnedFd, SocketAddrUnix);

impl Connector {
    pub fn new() -> Result<Self, Errno> {
        let connector = Self(unix_socket(SocketType::STREAM)?, SocketAddrUnix::new(NAME_PREFIX)?);
        net::bind(&connector.0, &connector.1)?;
        net::listen(&connector.0, BACKLOG).map(|()| connector)
    }

    /// The program's socket is not writable until [`Endpoint::attach`].
    pub fn connect(&self, program: BorrowedFd<'_>) -> Result<Endpoint, Errno> {
        // If no descriptor were left for `accept`, this connection would be taken for the next one.
        let reserve = rustix::io::fcntl_dupfd_cloexec(program, 0)?;
        net::connect(program, &self.1)?;
        drop(reserve);
        let endpoint = Endpoint::new(net::accept_with(&self.0, FLAGS)?, PADDING)?;
        sockopt::set_socket_send_buffer_size(program, 0)?;
        net::send(program, &[0; PADDING], SEND)?;
        net::send(program, &[0], SEND).map(|_| endpoint)
    }
}

pub struct Endpoint {
    socket: OwnedFd,
    padding: usize,
    is_attached: bool,
    /// What `epoll` has reported. `IN` and `OUT` last until they are used up.
    events: EventFlags,
    has_given_end: bool,
    /// Bytes have come for a program that has closed its socket.
    has_refused: bool,
}

impl Endpoint {
    /// Those that it must be watched for.
    pub const EVENTS: EventFlags =
        EventFlags::IN.union(EventFlags::OUT).union(EventFlags::RDHUP).union(EventFlags::ET);

    fn new(socket: OwnedFd, padding: usize) -> Result<Self, Errno> {
        sockopt::set_socket_send_buffer_size(&socket, SEND_BUFFER)?;
        sockopt::set_socket_oobinline(&socket, true)?;
        let events = EventFlags::IN | EventFlags::OUT;
        Ok(Self { socket, padding, is_attached: false, events, has_given_end: false, has_refused: false })
    }

    /// Makes a connection wait for a listener's `accept`. The accepted socket's peer has the name of `socket`.
    pub fn queue_at(listener: u64, socket: u64) -> Result<Self, Errno> {
        let ours = unix_socket(SocketType::STREAM)?;
        name(ours.as_fd(), socket)?;
        remove_file(socket);
        net::connect(&ours, &address(listener)?)?;
        Self::new(ours, 0)
    }

    /// Opens the way for the program's bytes.
    pub fn attach(&mut self, program: BorrowedFd<'_>) -> Result<(), Errno> {
        if self.is_attached {
            return Err(Errno::ISCONN);
        }
        sockopt::set_socket_send_buffer_size(program, SEND_BUFFER)?;
        match self.padding {
            0 => net::send(program, &[0], SEND)?,
            length => rustix::io::read(&self.socket, &mut [0; PADDING][..length])?,
        };
        self.is_attached = true;
        Ok(())
    }

    pub fn is_attached(&self) -> bool {
        self.is_attached
    }

    pub fn handle_events(&mut self, events: EventFlags) {
        self.events |= events;
    }

    pub fn may_have_bytes(&self) -> bool {
        self.events.contains(EventFlags::IN)
    }

    /// Whether the program has shut down or closed, and all its bytes have been taken.
    pub fn is_at_end(&self) -> bool {
        self.events.contains(EventFlags::RDHUP) && !self.may_have_bytes()
    }

    /// Whether the program has closed its socket, or both it and we have shut down writing. Those look the same.
    pub fn is_closed(&self) -> bool {
        self.events.contains(EventFlags::HUP)
    }

    /// Whether the program has closed its socket without reading all that was sent to it.
    pub fn has_lost_bytes(&self) -> bool {
        self.events.contains(EventFlags::ERR) || self.has_refused
    }

    /// Takes what the program has written, and returns how much.
    pub fn take(&mut self, into: &mut [u8]) -> Result<usize, Errno> {
        let new = (rustix::io::ioctl_fionread(&self.socket)? as usize).saturating_sub(1);
        let mut taken = 0;
        if let Some(but_last) = new.min(into.len()).checked_sub(1) {
            let kept = &mut [0];
            let parts = &mut [IoSliceMut::new(kept), IoSliceMut::new(&mut into[..but_last])];
            taken = rustix::io::readv(&self.socket, parts)?;
            let last = taken.checked_sub(1).ok_or(Errno::IO)?;
            net::recv(&self.socket, &mut into[last..taken], RecvFlags::PEEK)?;
        }
        self.events.set(EventFlags::IN, taken < new);
        Ok(taken)
    }

    /// Gives the program bytes, and returns how many. If it has shut down reading they are dropped.
    pub fn give(&mut self, bytes: &[u8]) -> Option<usize> {
        match self.events.contains(EventFlags::OUT).then(|| net::send(&self.socket, bytes, SEND))? {
            Ok(count) => Some(count),
            Err(Errno::AGAIN) => {
                self.events.remove(EventFlags::OUT);
                None
            }
            Err(errno) => {
                let mut state = [PollFd::new(&self.socket, PollFlags::empty())];
                self.has_refused |=
                    errno != Errno::PIPE || poll(&mut state, Some(&Timespec::default())) != Ok(0);
                Some(bytes.len())
            }
        }
    }

    /// Gives the program the end of the stream.
    pub fn give_end(&mut self) {
        if !std::mem::replace(&mut self.has_given_end, true) {
            let _ = net::shutdown(&self.socket, Shutdown::Write);
        }
    }

    /// Makes the program's writes fail, and wakes one that waits.
    pub fn refuse_writes(&self) {
        let _ = net::shutdown(&self.socket, Shutdown::Read);
    }

    /// Keeps the closing of our end from being a reset.
    pub fn discard_input(&self, scratch: &mut [u8]) {
        self.refuse_writes();
        while rustix::io::read(&self.socket, &mut *scratch).is_ok_and(|count| count != 0) {}
    }
}

impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
