//! What is known of each socket, and for how long.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use softib_control::sdp::{Description, Switches};
use softib_kernel::ucma::ip;

use crate::cm;
use crate::connection::Connection;
use crate::endpoint::{self, Endpoint};
use crate::link::Link;

pub const ANY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);
/// An accepted socket has no file, so nothing says when it is closed once its connection has ended.
const MOST_ENDED: usize = 4096;

pub struct Socket {
    pub host: String,
    /// Whether its program uses IPv6's form of addresses. Those kept here are IPv4 wherever they can be.
    pub is_ipv6: bool,
    /// What it was bound to, with the port that it got.
    pub bound: Option<SocketAddr>,
    pub local: SocketAddr,
    pub peer: Option<SocketAddr>,
    pub switches: Switches,
    pub is_accepted: bool,
    pub id: Option<cm::Id>,
    pub state: State,
}

pub enum State {
    Idle,
    Listening,
    Connecting(Box<Attempt>),
    Open(Box<Connection>),
    /// With the reason, if it never opened.
    Ended(Option<Errno>),
}

pub struct Attempt {
    /// The program's own socket.
    pub program: OwnedFd,
    pub waiter: Waiter,
    pub link: Option<Link>,
}

/// How a program hears the outcome of its `connect`.
pub enum Waiter {
    /// By the reply to its call. Its socket stays unconnected until then, so it can try again.
    Blocking(softib_control::Connection),
    /// By polling its socket.
    Polling(Endpoint),
}

impl Socket {
    pub fn new(host: String) -> Self {
        Self {
            host,
            is_ipv6: false,
            bound: None,
            local: ANY,
            peer: None,
            switches: Switches::default(),
            is_accepted: false,
            id: None,
            state: State::Idle,
        }
    }

    pub fn describe(&self) -> Description {
        let shown = |address: SocketAddr| match address.ip() {
            IpAddr::V4(own) if self.is_ipv6 => ip::bytes((own.to_ipv6_mapped(), address.port()).into()),
            _ => ip::bytes(address),
        };
        let failure = if let State::Ended(failure) = self.state { failure } else { None };
        Description {
            local: shown(self.local),
            peer: self.peer.map(shown),
            switches: self.switches,
            failure: failure.map(Errno::raw_os_error),
        }
    }

    pub fn connection(&mut self) -> Option<&mut Connection> {
        if let State::Open(connection) = &mut self.state { Some(connection) } else { None }
    }

    /// Whether it keeps others from binding a port.
    pub fn holds(&self, port: u16) -> bool {
        self.local.port() == port && self.id.is_some() && !self.is_accepted
    }
}

/// No event says that a socket without a connection has been closed. So we look when its port is wanted, and whenever
/// the table has doubled.
#[derive(Default)]
pub struct Sockets {
    pub all: HashMap<u64, Socket>,
    ended: VecDeque<u64>,
    next_sweep: usize,
}

impl Sockets {
    pub fn insert(&mut self, number: u64, socket: Socket) {
        if self.all.len() >= self.next_sweep {
            self.forget_closed(|_| true);
            self.next_sweep = 2 * self.all.len() + 16;
        }
        self.all.insert(number, socket);
    }

    pub fn get(&mut self, number: u64) -> Result<&mut Socket, Errno> {
        self.all.get_mut(&number).ok_or(Errno::NOTCONN)
    }

    pub fn end(&mut self, number: u64) {
        let Ok(socket) = self.get(number) else { return };
        (socket.id, socket.state) = (None, State::Ended(None));
        if socket.is_accepted {
            self.ended.push_back(number);
        }
        if self.ended.len() > MOST_ENDED {
            self.ended.pop_front().map(|oldest| self.all.remove(&oldest));
        }
    }

    pub fn forget_closed(&mut self, is_of_interest: impl Fn(&Socket) -> bool) {
        self.all.retain(|number, socket| {
            let is_in_use =
                socket.is_accepted || matches!(socket.state, State::Connecting(_) | State::Open(_));
            let is_closed = !is_in_use && is_of_interest(socket) && endpoint::is_closed(*number);
            if is_closed {
                endpoint::remove_file(*number);
            }
            !is_closed
        });
    }
}
