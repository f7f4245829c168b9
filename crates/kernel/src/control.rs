//! The protocol between the daemon and its clients: commands, and programs on hosts.
//!
//! A message is one packet on a Unix socket, and may carry descriptors. One that is too long for a
//! packet travels in an anonymous file.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use softib_sys::fd::PrivateFd;

use crate::paths::SOCKET;

/// Changes when a command could no longer understand an older daemon.
const VERSION: u8 = 1;
const MAX_PACKET: usize = 4096;
const MAX_FDS: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Opens a host's `device`th adapter, and carries the client's files. Gets `Client`, with the
    /// fabric's and the switchboard's files. The device is closed when the connection is.
    Open {
        host: String,
        device: u32,
        program: String,
    },
    /// Gets `Client` with that client's files, or `Absent`.
    Meet(u32),
    /// Gets `Qpns`, or `Absent` if none are left.
    ClaimQpns(u32),
    /// Logs a failure. It has no reply.
    Explain(String),
    /// Logs an event. It has no reply.
    Note(String),
    /// Brings a host's sysfs tree up to date. Gets `Host`.
    PrepareHost(String),
    Status,
    Hosts,
    Counters,
    /// The connection closes, with no reply, once nothing is left.
    Down,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Client {
        id: u32,
        node: u32,
        label: String,
    },
    Qpns(u32),
    Absent,
    /// The host's name as the fabric spells it.
    Host(String),
    Status(Status),
    Hosts(Vec<String>),
    Counters(Vec<PortTraffic>),
    Refused(String),
}

impl Reply {
    /// The error for a reply of the wrong kind.
    pub fn unexpected(self) -> io::Error {
        match self {
            Self::Refused(why) => io::Error::other(why),
            other => io::Error::other(format!("the daemon sent an unexpected reply: {other:?}")),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub hosts: usize,
    pub adapters: usize,
    pub switches: usize,
    pub links: usize,
    pub subnet_up: bool,
    /// The routing engine in use, if the built-in manager runs the subnet.
    pub engine: Option<String>,
    pub open_devices: usize,
    pub pid: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PortTraffic {
    pub node: String,
    pub guid: String,
    pub kind: String,
    pub port: u8,
    pub xmit_bytes: u64,
    pub rcv_bytes: u64,
    pub xmit_packets: u64,
    pub rcv_packets: u64,
    pub xmit_discards: u64,
    pub rcv_errors: u64,
    pub rcv_switch_relay_errors: u64,
}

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

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[derive(Debug)]
pub struct Connection {
    socket: PrivateFd,
    pub peer_pid: i32,
}

impl Connection {
    /// Connects to the daemon of the fabric in `directory`.
    pub fn to(directory: &Path) -> io::Result<Self> {
        let socket = PrivateFd::new(socket(SocketFlags::empty())?);
        with_address(directory, |address| retry_on_intr(|| net::connect(&socket, address)))?;
        Self::checked(socket)
    }

    /// Clients give the daemon their memory, so each end insists that the other is the same user.
    fn checked(socket: PrivateFd) -> io::Result<Self> {
        let peer = net::sockopt::socket_peercred(&socket)?;
        match peer.uid == rustix::process::geteuid() {
            true => Ok(Self { socket, peer_pid: peer.pid.as_raw_pid() }),
            false => Err(rustix::io::Errno::ACCESS.into()),
        }
    }

    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut body = postcard::to_allocvec(message).map_err(|error| io::Error::other(error.to_string()))?;
        let spill = (body.len() + 2 > MAX_PACKET).then(|| spill(&std::mem::take(&mut body))).transpose()?;
        let fds: Vec<_> = fds.iter().copied().chain(spill.as_ref().map(File::as_fd)).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !ancillary.push(SendAncillaryMessage::ScmRights(&fds)) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let header = [VERSION, spill.is_some().into()];
        let packet = [IoSlice::new(&header), IoSlice::new(&body)];
        retry_on_intr(|| net::sendmsg(&self.socket, &packet, &mut ancillary, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// Fails with `UnexpectedEof` once the other end has closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut packet = vec![0; MAX_PACKET];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let mut buffers = [IoSliceMut::new(&mut packet)];
        let received = retry_on_intr(|| {
            net::recvmsg(&self.socket, &mut buffers, &mut ancillary, RecvFlags::CMSG_CLOEXEC)
        })?;
        let mut fds = Vec::new();
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(rustix::io::Errno::MFILE.into());
        }
        let body = match &packet[..received.bytes] {
            [] => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the fabric has stopped")),
            [VERSION, 0, body @ ..] => body,
            [VERSION, _] => &unspill(fds.pop().ok_or(io::ErrorKind::InvalidData)?.into())?,
            _ => return Err(io::Error::other("the fabric was started by another version of softib")),
        };
        let message = postcard::from_bytes(body).map_err(|error| io::Error::other(error.to_string()))?;
        Ok((message, fds))
    }

    pub fn exchange(&self, request: &Request, fds: &[BorrowedFd<'_>]) -> io::Result<(Reply, Vec<OwnedFd>)> {
        self.send(request, fds)?;
        self.receive()
    }

    pub fn ask(&self, request: &Request) -> io::Result<Reply> {
        Ok(self.exchange(request, &[])?.0)
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn spill(body: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create("softib-message", MemfdFlags::CLOEXEC)?);
    file.write_all(body)?;
    Ok(file)
}

fn unspill(file: File) -> io::Result<Vec<u8>> {
    let mut body = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut body, 0)?;
    Ok(body)
}
