//! Cuts a Unix stream into messages, each with the descriptors that came with it.
//!
//! Receiving never waits, so half a message does not hold up the function's timers.

use std::collections::VecDeque;
use std::io::{ErrorKind, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, recvmsg, send};

use crate::Error;

/// Both protocols have headers of this size.
pub const HEADER_SIZE: usize = 16;
pub const LARGEST_BODY: usize = 8192;
pub const MOST_DESCRIPTORS: usize = 16;
/// QEMU reads its replies at once, unless it is stopped, and a stopped QEMU asks nothing more.
const SEND_LIMIT: Duration = Duration::from_secs(30);

pub type Header = [u8; HEADER_SIZE];

#[derive(Default)]
pub struct Message {
    pub header: Header,
    pub body: Vec<u8>,
    pub descriptors: Vec<OwnedFd>,
}

pub struct Stream {
    socket: UnixStream,
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
    /// Each with the end of the read that brought it. Linux ends a read with the bytes that descriptors were sent with.
    descriptors: VecDeque<(usize, OwnedFd)>,
}

impl Stream {
    pub fn new(socket: UnixStream) -> Result<Self, Error> {
        socket.set_write_timeout(Some(SEND_LIMIT))?;
        let buffer = vec![0; HEADER_SIZE + LARGEST_BODY].into();
        Ok(Self { socket, buffer, start: 0, end: 0, descriptors: VecDeque::new() })
    }

    /// Takes in what has arrived, once every whole message has been taken. Returns false at the end of the stream.
    pub fn receive(&mut self) -> Result<bool, Error> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.descriptors.iter_mut().for_each(|(end, _)| *end -= self.start);
        (self.start, self.end) = (0, self.end - self.start);
        if self.descriptors.len() > MOST_DESCRIPTORS {
            return Err(Error::Protocol(format!("a message with more than {MOST_DESCRIPTORS} descriptors")));
        }
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let room = &mut [IoSliceMut::new(&mut self.buffer[self.end..])];
        match recvmsg(&self.socket, room, &mut control, RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC) {
            Ok(received) if received.bytes != 0 => self.end += received.bytes,
            Ok(_) | Err(Errno::CONNRESET) => return Ok(false),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(Error::Socket(error.into())),
        }
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.descriptors.extend(descriptors.map(|descriptor| (self.end, descriptor)));
            }
        }
        Ok(true)
    }

    /// Fills `message` with the next one, or returns false if that has not all arrived.
    pub fn take(&mut self, body_size: fn(&Header) -> u64, message: &mut Message) -> Result<bool, Error> {
        let Some((header, rest)) = self.buffer[self.start..self.end].split_first_chunk() else {
            return Ok(false);
        };
        let size = body_size(header);
        if size > LARGEST_BODY as u64 {
            return Err(Error::Protocol(format!(
                "a message of impossible size, with the header {header:02x?}"
            )));
        }
        let Some(body) = rest.get(..size as usize) else { return Ok(false) };
        message.header = *header;
        body.clone_into(&mut message.body);
        self.start += HEADER_SIZE + body.len();
        let count = self.descriptors.partition_point(|(end, _)| *end <= self.start);
        message.descriptors.clear();
        message.descriptors.extend(self.descriptors.drain(..count).map(|(_, descriptor)| descriptor));
        Ok(true)
    }

    /// If QEMU has gone, the next [`Self::receive`] says so.
    pub fn send(&self, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            match send(&self.socket, bytes, SendFlags::NOSIGNAL) {
                Ok(count) => bytes = &bytes[count..],
                Err(Errno::INTR) => {}
                Err(Errno::PIPE | Errno::CONNRESET) => break,
                Err(Errno::AGAIN) => return Err(Error::Socket(ErrorKind::TimedOut.into())),
                Err(error) => return Err(Error::Socket(error.into())),
            }
        }
        Ok(())
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
