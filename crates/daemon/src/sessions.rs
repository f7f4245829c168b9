//! The daemon's connections. None is ever waited for: what one is slow to read is queued.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use softib_control::{Connection, Listener, Reply};
use softib_fabric::PortId;
use softib_hca::ClientId;
use softib_mad::AgentId;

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
    /// Its socket is full, and epoll is to say when it has room.
    is_blocked: bool,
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
    fn flush(&mut self) -> bool {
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

/// What epoll reports the listener and the alarm as. Sessions' ids count up from 1.
const LISTENER: u64 = 0;
const ALARM: u64 = u64::MAX;
const READABLE: EventFlags = EventFlags::IN.union(EventFlags::RDHUP);

#[derive(Default)]
pub struct Ready {
    /// Those that may have something to read, oldest first.
    pub sessions: Vec<SessionId>,
    pub has_alarm: bool,
}

pub struct Sessions {
    listener: Listener,
    epoll: OwnedFd,
    events: Vec<epoll::Event>,
    sessions: BTreeMap<SessionId, Session>,
    /// Those that may have replies to send, and room for them.
    unflushed: BTreeSet<SessionId>,
    last: u64,
}

impl Sessions {
    /// [`Self::ready`] also says when `alarm` is readable.
    pub fn new(listener: Listener, alarm: Option<BorrowedFd<'_>>) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for (fd, token) in [(listener.as_fd(), LISTENER)].into_iter().chain(alarm.map(|fd| (fd, ALARM))) {
            epoll::add(&epoll, fd, EventData::new_u64(token), EventFlags::IN)?;
        }
        Ok(Self {
            listener,
            epoll,
            events: Vec::new(),
            sessions: BTreeMap::new(),
            unflushed: BTreeSet::new(),
            last: 0,
        })
    }

    /// The caller may queue replies on it.
    pub fn get(&mut self, id: SessionId) -> Option<&mut Session> {
        let session = self.sessions.get_mut(&id)?;
        self.unflushed.extend((!session.is_blocked).then_some(id));
        Some(session)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SessionId, &Session)> {
        self.sessions.iter().map(|(id, session)| (*id, session))
    }

    pub fn add(&mut self, connection: Connection, role: Role) -> io::Result<SessionId> {
        self.last += 1;
        epoll::add(&self.epoll, &connection, EventData::new_u64(self.last), READABLE)?;
        let session =
            Session { connection, role, program: None, backlog: VecDeque::new(), is_blocked: false };
        self.sessions.insert(SessionId(self.last), session);
        Ok(SessionId(self.last))
    }

    pub fn remove(&mut self, id: SessionId) -> Option<Session> {
        // Closing the socket would not do it while a child that is starting holds a copy.
        self.sessions.remove(&id).inspect(|session| _ = epoll::delete(&self.epoll, &session.connection))
    }

    /// Accepts new connections, and says which have something to read. It does not wait.
    pub fn ready(&mut self, log: &mut Log) -> io::Result<Ready> {
        self.read_events()?;
        let (mut ready, mut has_new) = (Ready::default(), false);
        for &epoll::Event { flags, data, .. } in &self.events {
            match data.u64() {
                LISTENER => has_new = true,
                ALARM => ready.has_alarm = true,
                id => {
                    self.unflushed.extend(flags.contains(EventFlags::OUT).then_some(SessionId(id)));
                    ready.sessions.extend((flags != EventFlags::OUT).then_some(SessionId(id)));
                }
            }
        }
        ready.sessions.sort();
        if has_new {
            ready.sessions.extend(std::iter::from_fn(|| self.accept(log)));
        }
        Ok(ready)
    }

    /// Those whose other end has closed, and which have not been read to the end yet.
    pub fn hung_up(&mut self) -> io::Result<Vec<SessionId>> {
        self.read_events()?;
        let closed = self.events.iter().filter(|event| { event.flags }.contains(EventFlags::RDHUP));
        Ok(closed.map(|event| SessionId({ event.data }.u64())).collect())
    }

    fn read_events(&mut self) -> io::Result<()> {
        self.events.clear();
        // With room for every descriptor, no session's news is put off until after another's request.
        self.events.reserve(self.sessions.len() + [LISTENER, ALARM].len());
        epoll::wait(&self.epoll, spare_capacity(&mut self.events), Some(&Timespec::default()))?;
        Ok(())
    }

    fn accept(&mut self, log: &mut Log) -> Option<SessionId> {
        match self.listener.accept().and_then(|connection| self.add(connection, Role::Command)) {
            Ok(id) => Some(id),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            Err(error) => {
                log.failure(&format!("the daemon turned a connection away: {error}"));
                // With no descriptor left the connection stays queued, and would be tried without end.
                std::thread::sleep(Duration::from_millis(50));
                None
            }
        }
    }

    /// Sends what is queued for one session, and returns whether there was room. If there was not, the daemon
    /// wakes when there is.
    pub fn flush_one(&mut self, id: SessionId) -> bool {
        self.unflushed.remove(&id);
        let Some(session) = self.sessions.get_mut(&id) else { return false };
        let is_blocked = !session.flush();
        if std::mem::replace(&mut session.is_blocked, is_blocked) != is_blocked {
            let interest = if is_blocked { READABLE | EventFlags::OUT } else { READABLE };
            let _ = epoll::modify(&self.epoll, &session.connection, EventData::new_u64(id.0), interest);
        }
        !is_blocked
    }

    pub fn flush(&mut self) {
        while let Some(&id) = self.unflushed.first() {
            self.flush_one(id);
        }
    }
}

/// It is readable while [`Sessions::ready`] has something to report.
impl AsFd for Sessions {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
