//! The driver's connection to the daemon.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use softib_cm::Order;
use softib_control::{Answer, Connection, packets, send_request};

use crate::protocol::{FromNetdev, ToNetdev};

pub struct Daemon(Connection);

impl Daemon {
    pub fn at(socket: OwnedFd) -> io::Result<Self> {
        Connection::adopt(socket).map(Self)
    }

    /// Sends a message. An error is ignored: if the daemon is gone, the next read shows it.
    pub fn tell(&self, message: FromNetdev, fds: &[BorrowedFd<'_>]) {
        let _ = send_request(self.as_fd(), message, fds);
    }

    pub fn order(&self, order: Order) {
        self.tell(FromNetdev::Order(order), &[]);
    }

    /// The next message, if one has come. This does not block.
    pub fn receive(&self) -> io::Result<Option<ToNetdev>> {
        match packets::receive::<Answer<_>>(self.as_fd()) {
            Ok((message, _)) => message.map(Some).map_err(io::Error::other),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl AsFd for Daemon {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
