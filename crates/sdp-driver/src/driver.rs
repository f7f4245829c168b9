//! The event loop, and the hosts' devices that it has open.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use softib_control::{Connection, Incoming, Listener};
use softib_hca::Completion;
use softib_hostnet::Host;
use softib_kernel::polling::Polling;
use softib_wire::Guid;

use crate::adapter::Adapter;
use crate::cm::Channel;
use crate::connection::Progress;
use crate::endpoint::{Connector, Endpoint};
use crate::link::socket_of;
use crate::socket::{Socket, Sockets, State};

const ON_ARRIVAL: EventFlags = EventFlags::IN.union(EventFlags::ET);

/// Everything that is watched has a number. These two are fixed.
const DAEMON: u64 = 0;
const LISTENER: u64 = 1;

pub struct Driver {
    pub sockets: Sockets,
    pub connector: Connector,
    /// The sockets whose connections may have work to do.
    pub busy: Vec<u64>,
    fabric: PathBuf,
    epoll: OwnedFd,
    /// It hangs up when the fabric stops.
    _daemon: Connection,
    listener: Listener,
    has_unaccepted: bool,
    /// Those whose calls have yet to arrive.
    callers: HashMap<u64, Connection>,
    channels: HashMap<u64, Rc<Channel>>,
    adapters: Vec<(u64, Rc<Adapter>)>,
    completions: Vec<Completion>,
    last_number: u64,
}

impl Driver {
    pub fn new(fabric: PathBuf, listener: Listener) -> Result<Self> {
        let (epoll, daemon) =
            (epoll::create(epoll::CreateFlags::CLOEXEC)?, Connection::for_commands(&fabric)?);
        epoll::add(&epoll, &daemon, EventData::new_u64(DAEMON), EventFlags::IN)?;
        epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), ON_ARRIVAL)?;
        Ok(Self {
            sockets: Sockets::default(),
            connector: Connector::new()?,
            busy: Vec::new(),
            fabric,
            epoll,
            _daemon: daemon,
            listener,
            has_unaccepted: false,
            callers: HashMap::new(),
            channels: HashMap::new(),
            adapters: Vec::new(),
            completions: Vec::new(),
            // Programs may still have sockets of an earlier driver, which was killed.
            last_number: u64::from(std::process::id()) << 32,
        })
    }

    pub fn run(mut self) -> Result<()> {
        let (mut events, mut polling, mut has_polled_enough) =
            (Vec::with_capacity(256), Polling::begin(), false);
        loop {
            let may_sleep = has_polled_enough && {
                self.adapters.iter().for_each(|(_, adapter)| adapter.arm());
                !self.poll_adapters()
            };
            let timeout = (!may_sleep).then(Timespec::default);
            rustix::io::retry_on_intr(|| {
                epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref())
            })?;
            // A caller that came when no descriptor was left makes no second event.
            if self.has_unaccepted {
                self.accept_callers();
            }
            let has_events = !events.is_empty();
            for event in events.drain(..) {
                match event.data.u64() {
                    DAEMON => return Ok(()),
                    LISTENER => self.accept_callers(),
                    number => self.handle_ready(number, event.flags),
                }
            }
            // What one end sends in the first pass, the other end delivers in the second.
            if has_events | self.advance() | self.poll_adapters() | self.advance() {
                (polling, has_polled_enough) = (Polling::begin(), false);
            } else {
                has_polled_enough = !polling.pause();
            }
        }
    }

    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn watch(&self, source: impl AsFd, number: u64, events: EventFlags) -> Result<(), Errno> {
        epoll::add(&self.epoll, source, EventData::new_u64(number), events)
    }

    pub fn watch_endpoint(&self, endpoint: &Endpoint, socket: u64) -> Result<(), Errno> {
        self.watch(endpoint, socket, Endpoint::EVENTS)
    }

    fn accept_callers(&mut self) {
        loop {
            match self.listener.accept() {
                Ok(caller) => {
                    let number = self.next_number();
                    self.receive_call(number, caller);
                }
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                Err(error) => return self.has_unaccepted = error.kind() != ErrorKind::WouldBlock,
            }
        }
    }

    /// Carries out a caller's one call, or waits for it.
    fn receive_call(&mut self, number: u64, caller: Connection) {
        match Incoming::receive(caller.as_fd()) {
            Ok(incoming) => self.handle_call(caller, incoming),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                if self.watch(&caller, number, EventFlags::IN | EventFlags::ONESHOT).is_ok() {
                    self.callers.insert(number, caller);
                }
            }
            Err(_) => {}
        }
    }

    fn handle_ready(&mut self, number: u64, events: EventFlags) {
        if let Some(connection) = self.sockets.get(number).ok().and_then(Socket::connection) {
            connection.endpoint.handle_events(events);
            self.busy.push(number);
        } else if let Some(caller) = self.callers.remove(&number) {
            self.receive_call(number, caller);
        } else if let Some(channel) = self.channels.get(&number).cloned() {
            if events.contains(EventFlags::RDHUP) {
                self.channels.remove(&number);
                return self.fail_all(|socket| {
                    socket.id.as_ref().is_some_and(|id| Rc::ptr_eq(&id.channel, &channel))
                });
            }
            while let Some(event) = channel.next_event() {
                self.handle_event(&channel, &event);
            }
        } else if let Some(position) = self.adapters.iter().position(|(own, _)| *own == number) {
            self.adapters[position].1.empty_pipes();
            if self.adapters[position].1.has_failed() {
                let (_, failed) = self.adapters.swap_remove(position);
                self.fail_all(|socket| matches!(&socket.state, State::Open(open) if Rc::ptr_eq(open.link.adapter(), &failed)));
            }
        }
    }

    fn fail_all(&mut self, is_affected: impl Fn(&Socket) -> bool) {
        let affected = self.sockets.all.iter().filter(|(_, socket)| is_affected(socket));
        for number in Vec::from_iter(affected.map(|(number, _)| *number)) {
            self.fail(number, Errno::NETDOWN);
        }
    }

    /// Returns whether there was any completion.
    pub fn poll_adapters(&mut self) -> bool {
        self.adapters.iter().for_each(|(_, adapter)| adapter.poll(&mut self.completions));
        let has_any = !self.completions.is_empty();
        for completion in self.completions.drain(..) {
            let number = socket_of(&completion);
            if let Some(connection) = self.sockets.get(number).ok().and_then(Socket::connection) {
                connection.handle_completion(&completion);
                self.busy.push(number);
            }
        }
        has_any
    }

    /// Gives each busy connection one turn, and returns whether there was any.
    fn advance(&mut self) -> bool {
        let mut turns = std::mem::take(&mut self.busy);
        turns.sort_unstable();
        turns.dedup();
        for &number in &turns {
            let Ok(Socket { state: State::Open(connection), switches, id, .. }) = self.sockets.get(number)
            else {
                continue;
            };
            match connection.advance(switches.resets_on_close) {
                Progress::Busy => self.busy.push(number),
                Progress::Waiting => {}
                Progress::Delivering => *id = None,
                Progress::Done => self.sockets.end(number),
            }
        }
        !turns.is_empty()
    }

    pub fn channel_of(&mut self, host: String) -> Result<Rc<Channel>, Errno> {
        if let Some(channel) = self.channels.values().find(|channel| channel.host.name == host) {
            return Ok(Rc::clone(channel));
        }
        let (host, sibling) = (Host::named(host, self.fabric.clone()), self.channels.values().next());
        let channel = Channel::open(host, sibling.map(|sibling| &**sibling)).map_err(|_| Errno::NETDOWN)?;
        let number = self.next_number();
        self.watch(&channel, number, ON_ARRIVAL | EventFlags::RDHUP)?;
        Ok(Rc::clone(self.channels.entry(number).or_insert(Rc::new(channel))))
    }

    /// Opens a host's devices in turn, until one has the GUID.
    pub fn adapter_of(&mut self, host: &Host, guid: Guid) -> Result<Rc<Adapter>, Errno> {
        for device in 0.. {
            let is_open =
                |(_, adapter): &(u64, Rc<Adapter>)| adapter.host == host.name && adapter.number == device;
            let adapter = match self.adapters.iter().position(is_open) {
                Some(position) => &self.adapters[position].1,
                None => {
                    let (adapter, number) = (Adapter::open(host, device)?, self.next_number());
                    adapter.pipes().try_for_each(|pipe| self.watch(pipe, number, ON_ARRIVAL))?;
                    self.adapters.push((number, Rc::new(adapter)));
                    &self.adapters[self.adapters.len() - 1].1
                }
            };
            if adapter.context.device.node().guid == guid {
                return Ok(Rc::clone(adapter));
            }
        }
        Err(Errno::NODEV)
    }
}
