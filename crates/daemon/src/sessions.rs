//! The daemon's connections. None is ever waited for: what one is slow to read is queued.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_fabric::PortId;
use softib_hca::ClientId;
use softib_kernel::control::{Connection, Listener, Reply};
use softib_kernel::mad::AgentId;

use crate::log::Log;

/// Linux too drops the MADs of a program that has left this many unread.
const MAX_BACKLOG: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

/// The device that a connection stands for.
pub enum Role {
    Command,
    Verbs(ClientId),
    /// With its agents, by the descriptor's own numbers.
    Umad(PortId, BTreeMap<u32, AgentId>),
    Issm(PortId),
    Capture,
    /// The driver of this host's interfaces.
    Netdev(usize),
    /// An rdma_cm event channel, with the number of tokens that make it readable.
    Channel {
        host: usize,
        tokens: usize,
    },
}

pub struct Session {
    pub connection: Connection,
    pub role: Role,
    program: Option<String>,
    backlog: VecDeque<Reply>,
}

impl Session {
    pub fn assume(&mut self, role: Role, program: &str) {
        (self.role, self.program) = (role, Some(format!("{program}, pid {}", self.connection.peer_pid)));
    }

    /// Adds the program's name to a line for the log.
    pub fn signed(&self, text: &str) -> String {
        self.program.as_ref().map_or_else(|| text.to_owned(), |program| format!("{text} [{program}]"))
    }

    /// What ends a request is never dropped, since its sender waits for it.
    pub fn queue(&mut self, reply: Reply) {
        if self.backlog.len() < MAX_BACKLOG || !is_unasked(&reply) {
            self.backlog.push_back(reply);
        }
    }

    /// Sends what is queued, and returns whether there was room. A closed connection is noticed when it is read.
    pub fn flush(&mut self) -> bool {
        while let Some(reply) = self.backlog.front() {
            match self.connection.send(reply, &[]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                // A long reply travels in a file, which `ulimit -f` may forbid.
                Err(error) if error.kind() == ErrorKind::FileTooLarge && !is_unasked(reply) => {
                    self.backlog[0] = Reply::Refused(format!("the daemon cannot send its answer: {error}"));
                }
                _ => drop(self.backlog.pop_front()),
            }
        }
        true
    }
}

fn is_unasked(reply: &Reply) -> bool {
    matches!(reply, Reply::Mad(_) | Reply::MadTimedOut(_) | Reply::Happened(_))
}

pub struct Sessions {
    listener: Listener,
    sessions: BTreeMap<SessionId, Session>,
    last: u64,
}

impl Sessions {
    pub fn new(listener: Listener) -> Self {
        Self { listener, sessions: BTreeMap::new(), last: 0 }
    }

    pub fn get(&mut self, id: SessionId) -> Option<&mut Session> {
        self.sessions.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SessionId, &Session)> {
        self.sessions.iter().map(|(id, session)| (*id, session))
    }

    pub fn add(&mut self, connection: Connection, role: Role) -> SessionId {
        self.last += 1;
        self.sessions.insert(
            SessionId(self.last),
            Session { connection, role, program: None, backlog: VecDeque::new() },
        );
        SessionId(self.last)
    }

    pub fn remove(&mut self, id: SessionId) -> Option<Session> {
        self.sessions.remove(&id)
    }

    /// Returns the sessions that may have something to read, or `None` once one of `stops` is ready. It also
    /// returns once `alarm` is readable.
    pub fn wait(
        &mut self,
        stops: &[(BorrowedFd<'_>, PollFlags)],
        alarm: Option<BorrowedFd<'_>>,
        until: Option<Instant>,
        log: &mut Log,
    ) -> io::Result<Option<Vec<SessionId>>> {
        let interest = |session: &Session| {
            if session.backlog.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT }
        };
        let sessions = self.sessions.values().map(|session| (session.connection.as_fd(), interest(session)));
        let all = stops
            .iter()
            .copied()
            .chain(sessions)
            .chain(alarm.into_iter().chain([self.listener.as_fd()]).map(|fd| (fd, PollFlags::IN)));
        let mut fds: Vec<_> = all.map(|(fd, flags)| PollFd::from_borrowed_fd(fd, flags)).collect();
        let timeout =
            until.and_then(|until| Timespec::try_from(until.saturating_duration_since(Instant::now())).ok());
        rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref()))?;
        let (stops, fds) = fds.split_at(stops.len());
        if stops.iter().any(|fd| !fd.revents().is_empty()) {
            return Ok(None);
        }
        let is_readable = |fd: &PollFd<'_>| !(fd.revents() - PollFlags::OUT).is_empty();
        let mut ready: Vec<_> =
            self.sessions.keys().zip(fds).filter(|(_, fd)| is_readable(fd)).map(|(id, _)| *id).collect();
        if fds.last().is_some_and(is_readable) {
            ready.extend(std::iter::from_fn(|| self.accept(log)));
        }
        Ok(Some(ready))
    }

    pub fn hung_up(&self) -> Vec<SessionId> {
        let mut fds: Vec<_> = self
            .sessions
            .values()
            .map(|session| PollFd::new(&session.connection, PollFlags::RDHUP))
            .collect();
        let _ = poll(&mut fds, Some(&Timespec::default()));
        self.sessions.keys().zip(&fds).filter(|(_, fd)| !fd.revents().is_empty()).map(|(id, _)| *id).collect()
    }

    fn accept(&mut self, log: &mut Log) -> Option<SessionId> {
        match self.listener.accept() {
            Ok(connection) => Some(self.add(connection, Role::Command)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            Err(error) => {
                log.failure(&format!("the daemon turned a connection away: {error}"));
                // With no descriptor left the connection stays queued, and would be tried without end.
                std::thread::sleep(Duration::from_millis(50));
                None
            }
        }
    }

    pub fn flush(&mut self) {
        self.sessions.values_mut().for_each(|session| _ = session.flush());
    }
}
