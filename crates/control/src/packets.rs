//! A message is one packet on a Unix socket, and may carry descriptors. One that is too long for a
//! packet travels in an anonymous file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use softib_fabric::Frame;
use softib_sys::shm;

/// Changes when a command could no longer understand an older daemon.
const VERSION: u8 = 4;
const MAX_PACKET: usize = 8192;
const MAX_FDS: usize = 4;

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(message).expect("every message has a known length")
}

/// Bytes after the message are ignored.
pub fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    postcard::from_bytes(body).map_err(|error| io::Error::other(error.to_string()))
}

pub fn send(socket: BorrowedFd<'_>, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    send_encoded(socket, &encode(message), fds)
}

pub fn send_encoded(socket: BorrowedFd<'_>, body: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let spill =
        (body.len() + 2 > MAX_PACKET).then(|| shm::create_with("softib-message", body)).transpose()?;
    let body = if spill.is_some() { &[] } else { body };
    let fds: Vec<_> = fds.iter().copied().chain(spill.as_ref().map(File::as_fd)).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() && !ancillary.push(SendAncillaryMessage::ScmRights(&fds)) {
        return Err(ErrorKind::InvalidInput.into());
    }
    let header = [VERSION, spill.is_some().into()];
    let packet = [IoSlice::new(&header), IoSlice::new(body)];
    retry_on_intr(|| net::sendmsg(socket, &packet, &mut ancillary, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Takes as many frames as fit in one packet, and at least one if there is any.
pub fn packetful(frames: &mut VecDeque<Frame>) -> Vec<Frame> {
    /// Upper bounds on the encoding's overhead: for a message or a frame, and for a node's number.
    const ENCODING: [usize; 2] = [32, 5];
    let mut size = ENCODING[0];
    let fitting = frames.iter().take_while(|frame| {
        size += ENCODING[0] + frame.bytes.len() + ENCODING[1] * frame.nodes.len();
        size <= MAX_PACKET
    });
    let count = fitting.count().max(1).min(frames.len());
    frames.drain(..count).collect()
}

/// Sends even on a socket that the program has made non-blocking.
pub(crate) fn send_waiting(
    socket: BorrowedFd<'_>,
    message: &impl Serialize,
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    loop {
        match send(socket, message, fds) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                retry_on_intr(|| poll(&mut [PollFd::from_borrowed_fd(socket, PollFlags::OUT)], None))?;
            }
            sent => return sent,
        }
    }
}

/// Fails with `UnexpectedEof` once the other end has closed.
pub fn receive<T: DeserializeOwned>(socket: BorrowedFd<'_>) -> io::Result<(T, Vec<OwnedFd>)> {
    let (body, fds) = receive_encoded(socket)?;
    Ok((decode(&body)?, fds))
}

pub(crate) fn receive_encoded(socket: BorrowedFd<'_>) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    receive_with(socket, RecvFlags::empty())
}

/// The next message, if one is there, which stays until it is skipped.
pub fn peek<T: DeserializeOwned>(socket: BorrowedFd<'_>) -> io::Result<T> {
    decode(&receive_with(socket, RecvFlags::PEEK | RecvFlags::DONTWAIT)?.0)
}

pub fn skip(socket: BorrowedFd<'_>) -> rustix::io::Result<()> {
    net::recv(socket, &mut [0; 1], RecvFlags::DONTWAIT).map(drop)
}

fn receive_with(socket: BorrowedFd<'_>, flags: RecvFlags) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut packet = vec![0; MAX_PACKET];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let mut buffers = [IoSliceMut::new(&mut packet)];
    let received = retry_on_intr(|| {
        net::recvmsg(socket, &mut buffers, &mut ancillary, flags | RecvFlags::CMSG_CLOEXEC)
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
        [] => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the fabric has stopped")),
        [VERSION, 0, body @ ..] => body.to_vec(),
        [VERSION, _] => unspill(fds.pop().ok_or(ErrorKind::InvalidData)?.into())?,
        _ => return Err(io::Error::other("the fabric was started by another version of softib")),
    };
    Ok((body, fds))
}

fn unspill(file: File) -> io::Result<Vec<u8>> {
    let mut body = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut body, 0)?;
    Ok(body)
}
