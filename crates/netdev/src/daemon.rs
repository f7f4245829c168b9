//! The driver's connection to the daemon.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use softib_cm::Order;
use softib_control::netdev::{FromNetdev, ToNetdev};
use softib_control::{self as control, Connection, Reply, Request};

pub struct Daemon(Connection);

impl Daemon {
    pub fn at(socket: OwnedFd) -> io::Result<Self> {
        Connection::adopt(socket).map(Self)
    }

    /// That the daemon is gone is noticed when it is next read.
    pub fn tell(&self, message: FromNetdev, fds: &[BorrowedFd<'_>]) {
        let _ = control::send_waiting(self.as_fd(), &Request::Netdev(message), fds);
    }

    pub fn order(&self, order: Order) {
        self.tell(FromNetdev::Order(order), &[]);
    }

    /// It does not wait.
    pub fn receive(&self) -> io::Result<Option<ToNetdev>> {
        match self.0.receive() {
            Ok((Reply::Netdev(message), _)) => Ok(Some(message)),
            Ok((other, _)) => Err(other.unexpected()),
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
