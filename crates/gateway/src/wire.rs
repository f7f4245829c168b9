//! The Ethernet: a network interface, or a Unix socket whose datagrams are frames. Nothing here blocks.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixDatagram;
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags, SocketAddrUnix, sockopt};
use softib_sys::packet_socket::{self, OFFLOAD_HEADER};
use softib_sys::tap;
use softib_wire::Mtu;
use softib_wire::roce::active_mtu;

use crate::frames::Mac;

/// The longest frame, which is one that offloads have left whole.
pub const LONGEST_FRAME: usize = OFFLOAD_HEADER + 18 + (64 << 10);
/// What the kernel is asked to hold each way.
const SOCKET_BUFFER: u32 = 8 << 20;
/// Frames that the kernel has no room for wait in a backlog. Past this size senders are held up.
const CONGESTED_BACKLOG: usize = 128 << 10;
/// Past this size frames are dropped.
const LARGEST_BACKLOG: usize = 8 << 20;
/// The smallest is what a socket's buffer holds on a machine with the usual limits.
const SMALLEST_WINDOW: u32 = 256 << 10;
const LARGEST_WINDOW: u32 = 2 << 20;
/// A peer that takes nothing for this long loses what waits for it.
const LONGEST_STALL: Duration = Duration::from_secs(1);
/// No event says that there is room at a peer that has bound its path afresh.
const RETRY: Duration = Duration::from_millis(2);

pub struct Wire {
    socket: OwnedFd,
    datagrams: Option<Datagrams>,
    /// The longest IP packet that the gateway sends of its own accord.
    pub mtu: u32,
    pub(crate) takes_runs: bool,
    backlog: VecDeque<Vec<u8>>,
    backlog_bytes: usize,
    /// When the first frame of the backlog came to be first.
    blocked_since: Instant,
}

struct Datagrams {
    own: PathBuf,
    peer: PathBuf,
    address: SocketAddrUnix,
    /// It is connected to the peer, and so is writable when the peer has room. The socket that sends is not connected,
    /// since it would then take frames from nobody else.
    watcher: UnixDatagram,
}

impl Drop for Datagrams {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.own);
    }
}

impl Wire {
    /// Binds `own`, and sends to `peer`, which need not be there yet.
    pub fn on_socket(own: &Path, peer: &Path, mtu: u32) -> Result<Self> {
        let (own, peer) = (path::absolute(own)?, path::absolute(peer)?);
        ensure!(own != peer, "--socket and --peer are the same path");
        let address =
            SocketAddrUnix::new(&peer).with_context(|| format!("cannot send to {}", peer.display()))?;
        let watcher = UnixDatagram::unbound()?;
        // One that was killed has left its socket behind.
        let is_socket = fs::symlink_metadata(&own).is_ok_and(|file| file.file_type().is_socket());
        if is_socket
            && watcher.connect(&own).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        {
            fs::remove_file(&own).with_context(|| format!("cannot replace {}", own.display()))?;
        }
        let socket = UnixDatagram::bind(&own).with_context(|| format!("cannot bind {}", own.display()))?;
        let datagrams = Datagrams { own, peer, address, watcher };
        socket.set_nonblocking(true)?;
        sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER as usize)?;
        Ok(Self::new(socket.into(), Some(datagrams), mtu))
    }

    /// `mtu` may lower the interface's.
    pub fn on_interface(name: &str, mac: Mac, mtu: Option<u32>) -> Result<Self> {
        let facts = tap::describe(name).with_context(|| format!("cannot find the interface {name}"))?;
        ensure!(facts.is_ethernet, "{name} is no Ethernet interface");
        ensure!(facts.is_up, "{name} is down; `ip link set {name} up` brings it up");
        ensure!(mtu.is_none_or(|mtu| mtu <= facts.mtu), "--mtu is more than the {} of {name}", facts.mtu);
        let socket = match packet_socket::open(facts.index, mac, SOCKET_BUFFER) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                bail!(
                    "--interface needs CAP_NET_RAW in the network namespace of {name}; --socket needs nothing"
                )
            }
            socket => socket.with_context(|| format!("cannot use {name}"))?,
        };
        Ok(Self::new(socket, None, mtu.unwrap_or(facts.mtu)))
    }

    fn new(socket: OwnedFd, datagrams: Option<Datagrams>, mtu: u32) -> Self {
        let (takes_runs, backlog, blocked_since) = (datagrams.is_none(), VecDeque::new(), Instant::now());
        Self { socket, datagrams, mtu, takes_runs, backlog, backlog_bytes: 0, blocked_since }
    }

    /// RoCE's MTU for connections that the fabric asks for, and the most for any. A socket carries frames of any size.
    pub(crate) fn roce_mtus(&self) -> [Mtu; 2] {
        [active_mtu(self.mtu), if self.datagrams.is_some() { Mtu::B4096 } else { active_mtu(self.mtu) }]
    }

    /// How many bytes a QP may have on the wire. The far end is taken to have a buffer like this one's.
    pub(crate) fn window(&self) -> u32 {
        let buffer = sockopt::socket_recv_buffer_size(&self.socket).ok().filter(|_| self.datagrams.is_none());
        buffer.map_or(0, |size| size as u32 / 4).clamp(SMALLEST_WINDOW, LARGEST_WINDOW)
    }

    /// Reads a frame into a buffer of [`LONGEST_FRAME`], and returns its length with its offload header.
    pub(crate) fn receive(&self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let (header, rest) = buffer.split_at_mut(if self.datagrams.is_some() { OFFLOAD_HEADER } else { 0 });
        header.fill(0);
        match net::recv(&self.socket, rest, RecvFlags::DONTWAIT) {
            Ok((length, _)) => Ok(Some(header.len() + length)),
            // The interface may come up again, and a frame's offloads may be ones that the header cannot describe.
            Err(Errno::AGAIN | Errno::INTR | Errno::NETDOWN | Errno::INVAL) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Sends a frame, which `head` begins with its offload header.
    pub(crate) fn send(&mut self, head: &[u8], body: &[u8]) {
        if self.backlog.is_empty() {
            if self.try_send(head, body) {
                return;
            }
            self.blocked_since = Instant::now();
            self.datagrams.iter().for_each(|own| _ = own.watcher.connect(&own.peer));
        }
        if self.backlog_bytes < LARGEST_BACKLOG {
            self.backlog.push_back([head, body].concat());
            self.backlog_bytes += head.len() + body.len();
        }
    }

    /// Returns false if there is no room. As on a cable, a frame that nobody takes is lost.
    fn try_send(&mut self, head: &[u8], body: &[u8]) -> bool {
        let (control, flags) = (&mut SendAncillaryBuffer::default(), SendFlags::DONTWAIT);
        let outcome = match &self.datagrams {
            Some(Datagrams { address, .. }) => net::sendmsg_addr(
                &self.socket,
                address,
                &[&head[OFFLOAD_HEADER..], body].map(IoSlice::new),
                control,
                flags,
            ),
            None => net::sendmsg(&self.socket, &[head, body].map(IoSlice::new), control, flags),
        };
        // Linux takes runs from 6.2 on.
        self.takes_runs &= outcome != Err(Errno::INVAL);
        outcome != Err(Errno::AGAIN)
    }

    /// Sends what has waited for room.
    pub(crate) fn flush(&mut self, now: Instant) {
        while let Some(frame) = self.backlog.pop_front() {
            if self.try_send(&frame, &[]) {
                self.blocked_since = now;
            } else if now < self.blocked_since + LONGEST_STALL {
                return self.backlog.push_front(frame);
            }
            self.backlog_bytes -= frame.len();
        }
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.backlog_bytes >= CONGESTED_BACKLOG
    }

    /// While frames wait: a descriptor that is writable once there is room, and how long to wait for that.
    pub(crate) fn awaited_room(&self) -> Option<(BorrowedFd<'_>, Duration)> {
        self.backlog.front()?;
        // Either this socket's own buffer is full, or the peer's queue.
        let has_own_room = |_: &&Datagrams| {
            poll(&mut [PollFd::new(&self.socket, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
        };
        let watcher = self.datagrams.as_ref().filter(has_own_room).map(|own| own.watcher.as_fd());
        Some((watcher.unwrap_or(self.socket.as_fd()), RETRY))
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
