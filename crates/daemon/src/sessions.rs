//! The daemon's connections. The daemon never blocks on one: messages for a slow reader are queued.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use serde::Serialize;
use softib_control::{Answer, Call, Connection, Listener, packets};
use softib_hca::ClientId;
use softib_topo::NodeId;

use crate::log::{Kind, Log};

/// Linux too drops the MADs of a program that has left this many unread.
const MAX_BACKLOG: usize = 200_000;

/// Names a connection. Ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

/// What a connection stands for, and so which requests it may make.
#[derive(Clone, Copy)]
pub enum Role {
    /// The client has yet to send its opening message.
    Opening,
    Command,
    Device(ClientId),
    Umad,
    Issm,
    /// An rdma_cm event channel.
    Channel,
    /// The commands of a process's event channels.
    RdmaCm,
    Capture,
    /// The driver of this host's network interfaces.
    Driver(usize),
    /// The virtual machine that holds this adapter.
    Guest(NodeId),
    Gateway,
}

/// One client's connection.
pub struct Session {
    pub connection: Connection,
    pub role: Role,
    /// The node whose loss of power ends the session.
    pub node: Option<NodeId>,
    /// The name of the host that its device is on.
    pub host: Option<String>,
    program: Option<String>,
    backlog: VecDeque<Queued>,
    /// The socket is full, and epoll is to say when it has room.
    is_blocked: bool,
}

struct Queued {
    body: Vec<u8>,
    /// The client is waiting for this message.
    is_awaited: bool,
}

impl Session {
    /// Adds the program's name to a line for the log.
    pub fn signed(&self, text: &str) -> String {
        self.program.as_ref().map_or_else(|| text.to_owned(), |program| format!("{text} [{program}]"))
    }

    /// Sends the queued messages, and returns whether all fitted. A closed connection is noticed when it is read.
    fn flush(&mut self) -> bool {
        while let Some(next) = self.backlog.front_mut() {
            match packets::send_encoded(self.connection.as_fd(), &next.body, &[]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                // A long reply travels in a file, which `ulimit -f` may forbid.
                Err(error) if error.kind() == ErrorKind::FileTooLarge && next.is_awaited => {
                    next.body = packets::encode(&Answer::<()>::Err(format!(
                        "the daemon cannot send its answer: {error}"
                    )));
                }
                _ => drop(self.backlog.pop_front()),
            }
        }
        true
    }
}

/// What epoll reports the listener and the alarm as. Sessions' ids count up from 1.
const LISTENER: u64 = 0;
const ALARM: u64 = u64::MAX;
const READABLE: EventFlags = EventFlags::IN.union(EventFlags::RDHUP);

/// What epoll has reported.
#[derive(Default)]
pub struct Ready {
    /// The sessions that may have something to read, oldest first.
    pub sessions: Vec<SessionId>,
    pub has_alarm: bool,
}

/// The daemon's socket, and every connection to it.
pub struct Sessions {
    listener: Listener,
    epoll: OwnedFd,
    events: Vec<epoll::Event>,
    sessions: BTreeMap<SessionId, Session>,
    /// The sessions that have replies to send, and room for them.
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

    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.sessions.get(&id)
    }

    pub fn set_role(&mut self, id: SessionId, role: Role) {
        self.sessions.entry(id).and_modify(|session| session.role = role);
    }

    /// Gives a session the role of a device that a program has opened on a node.
    pub fn set_device(&mut self, id: SessionId, role: Role, node: NodeId, host: Option<&str>, program: &str) {
        if let Some(session) = self.sessions.get_mut(&id) {
            session.role = role;
            session.node = Some(node);
            session.host = host.map(str::to_owned);
            session.program = Some(format!("{program}, pid {}", session.connection.peer_pid));
        }
    }

    pub fn reply<C: Call>(&mut self, id: SessionId, reply: C::Reply) {
        self.send(id, reply);
    }

    /// The reply is not queued, since its descriptors are only lent. Its caller is waiting, so there is room.
    pub fn reply_with_fds<C: Call>(
        &self,
        id: SessionId,
        reply: C::Reply,
        fds: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        self.send_at_once(id, reply, fds)
    }

    pub fn refuse(&mut self, id: SessionId, why: String) {
        self.queue(id, Answer::<()>::Err(why), true);
    }

    /// Tells a session that is about to be closed why, if there is room.
    pub fn refuse_at_once(&self, id: SessionId, why: &str) {
        let refusal = Answer::<()>::Err(why.to_owned());
        self.get(id).inspect(|session| _ = packets::send(session.connection.as_fd(), &refusal, &[]));
    }

    /// Queues a message that is never dropped.
    pub fn send(&mut self, id: SessionId, message: impl Serialize) {
        self.queue(id, Ok(message), true);
    }

    /// Queues a message, unless the session has left too many unread.
    pub fn send_if_room(&mut self, id: SessionId, message: impl Serialize) {
        self.send_within(id, message, MAX_BACKLOG);
    }

    /// Queues a message, unless `most` are queued already.
    pub fn send_within(&mut self, id: SessionId, message: impl Serialize, most: usize) {
        if self.get(id).is_some_and(|session| session.backlog.len() < most) {
            self.queue(id, Ok(message), false);
        }
    }

    /// Sends a message ahead of whatever is queued, for this session or any other.
    pub fn send_at_once(
        &self,
        id: SessionId,
        message: impl Serialize,
        fds: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        packets::send(
            self.get(id).ok_or(ErrorKind::NotConnected)?.connection.as_fd(),
            &Answer::Ok(message),
            fds,
        )
    }

    fn queue(&mut self, id: SessionId, answer: Answer<impl Serialize>, is_awaited: bool) {
        if let Some(session) = self.sessions.get_mut(&id) {
            session.backlog.push_back(Queued { body: packets::encode(&answer), is_awaited });
            self.unflushed.extend((!session.is_blocked).then_some(id));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (SessionId, &Session)> {
        self.sessions.iter().map(|(id, session)| (*id, session))
    }

    pub fn add(&mut self, connection: Connection, role: Role) -> io::Result<SessionId> {
        self.last += 1;
        epoll::add(&self.epoll, &connection, EventData::new_u64(self.last), READABLE)?;
        let session = Session {
            connection,
            role,
            node: None,
            host: None,
            program: None,
            backlog: VecDeque::new(),
            is_blocked: false,
        };
        self.sessions.insert(SessionId(self.last), session);
        Ok(SessionId(self.last))
    }

    pub fn remove(&mut self, id: SessionId) -> Option<Session> {
        // Closing the socket would not take it out of epoll while a child that is starting holds a copy.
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

    /// The sessions whose other end has closed, and which have not been read to the end yet.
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
        match self.listener.accept().and_then(|connection| self.add(connection, Role::Opening)) {
            Ok(id) => Some(id),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            Err(error) => {
                log.failure(Kind::Fabric, &format!("the daemon turned a connection away: {error}"));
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

/// The descriptor is readable while [`Sessions::ready`] has something to report.
impl AsFd for Sessions {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
