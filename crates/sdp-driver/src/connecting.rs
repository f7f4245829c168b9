//! The connection manager's events, which take a socket from `connect` or `listen` to an open connection.

use std::os::fd::AsFd;
use std::rc::Rc;

use rustix::io::Errno;
use softib_cm::EventKind;
use softib_sdp::{Hello, HelloAck};
use softib_wire::cm::IpHeader;

use crate::calls::reply;
use crate::cm::{self, Channel, Event};
use crate::connection::Connection;
use crate::driver::Driver;
use crate::endpoint::Endpoint;
use crate::link::{Link, RECEIVES};
use crate::socket::{ANY, Attempt, Socket, State, Waiter};

impl Driver {
    pub fn handle_event(&mut self, channel: &Rc<Channel>, event: &Event) {
        let (number, is) = (event.socket, |kind: EventKind| event.kind == kind as u32);
        if is(EventKind::ConnectRequest) {
            // A failure drops the id, which rejects the request.
            let _ = self.admit(cm::Id::of_request(Rc::clone(channel), event), event);
            return;
        }
        let Ok(socket) = self.sockets.get(number) else { return };
        let outcome = match (&mut socket.state, &socket.id) {
            (State::Open(connection), _) if is(EventKind::Established) => {
                connection.establish();
                Ok(())
            }
            (State::Open(_), _) => Err(Errno::CONNRESET),
            (State::Connecting(_), Some(id)) if is(EventKind::AddressResolved) => id.resolve_route(),
            (State::Connecting(_), _) if is(EventKind::RouteResolved) => self.send_hello(number),
            (State::Connecting(_), _) if is(EventKind::ConnectResponse) => self.complete(number, event),
            _ if is(EventKind::Rejected) => Err(Errno::CONNREFUSED),
            _ if is(EventKind::Unreachable) => Err(Errno::TIMEDOUT),
            _ => Err(Errno::HOSTUNREACH),
        };
        self.busy.push(number);
        if let Err(errno) = outcome {
            // What arrived before the connection ended still counts.
            self.poll_adapters();
            self.fail(number, errno);
        }
    }

    /// Ends a socket's connection, its attempt at one, or its listening.
    pub fn fail(&mut self, number: u64, errno: Errno) {
        let Ok(socket) = self.sockets.get(number) else { return };
        socket.id = None;
        socket.state = match std::mem::replace(&mut socket.state, State::Idle) {
            State::Open(mut connection) => {
                connection.disconnect();
                self.busy.push(number);
                State::Open(connection)
            }
            State::Connecting(attempt) => match attempt.waiter {
                Waiter::Blocking(caller) => {
                    socket.local = socket.bound.unwrap_or(ANY);
                    reply(&caller, Err(errno));
                    State::Idle
                }
                Waiter::Polling(_) => State::Ended(Some(errno)),
            },
            // It can listen again.
            State::Listening => State::Idle,
            other => other,
        };
    }

    fn attempt(&mut self, number: u64) -> Result<(&cm::Id, &mut Attempt), Errno> {
        match self.sockets.get(number)? {
            Socket { id: Some(id), state: State::Connecting(attempt), .. } => Ok((id, attempt)),
            _ => Err(Errno::CONNABORTED),
        }
    }

    fn send_hello(&mut self, number: u64) -> Result<(), Errno> {
        let (id, _) = self.attempt(number)?;
        let (channel, cm::Location { local, peer, adapter }) = (Rc::clone(&id.channel), id.location()?);
        let adapter = self.adapter_of(&channel.host, adapter)?;
        self.sockets.get(number)?.local = local;
        let (id, attempt) = self.attempt(number)?;
        let link = attempt.link.insert(Link::new(adapter, number, id)?);
        let addresses = IpHeader { source: local.ip(), source_port: local.port(), destination: peer.ip() };
        id.connect(link.qpn(), &Hello { addresses, receives: RECEIVES }.emit())
    }

    fn complete(&mut self, number: u64, response: &Event) -> Result<(), Errno> {
        let (id, attempt) = self.attempt(number)?;
        let HelloAck(receives) = HelloAck::parse(&response.private).map_err(|violation| {
            id.channel.host.explain(&format!("an SDP server's reply was rejected: {violation}"));
            Errno::PROTO
        })?;
        let mut link = attempt.link.take().ok_or(Errno::CONNABORTED)?;
        let (stream, peer) = (link.open(id, receives, response.allows_reads)?, id.location()?.peer);
        id.confirm()?;

        let state =
            std::mem::replace(&mut self.sockets.get(number)?.state, State::Ended(Some(Errno::CONNABORTED)));
        let State::Connecting(attempt) = state else { return Err(Errno::CONNABORTED) };
        let Attempt { program, waiter, .. } = *attempt;
        let (endpoint, caller) = match waiter {
            Waiter::Blocking(caller) => (self.connector.connect(program.as_fd()), Some(caller)),
            Waiter::Polling(endpoint) => (Ok(endpoint), None),
        };
        let opened = endpoint.and_then(|mut endpoint| {
            self.watch_endpoint(&endpoint, number)?;
            endpoint.attach(program.as_fd())?;
            let (mut connection, socket) =
                (Connection::new(link, endpoint, stream), self.sockets.get(number)?);
            connection.establish();
            (socket.state, socket.peer) = (State::Open(Box::new(connection)), Some(peer));
            Ok(socket.describe())
        });
        let outcome = opened.as_ref().map(drop).map_err(|errno| *errno);
        caller.inspect(|caller| reply(caller, opened));
        outcome
    }

    fn admit(&mut self, id: cm::Id, request: &Event) -> Result<(), Errno> {
        let host = &id.channel.host;
        let hello = Hello::parse(&request.private).map_err(|violation| {
            host.explain(&format!("an SDP client's request was rejected: {violation}"));
            Errno::PROTO
        })?;
        let (number, cm::Location { local, peer, adapter }) = (self.next_number(), id.location()?);
        let mut link = Link::new(self.adapter_of(host, adapter)?, number, &id)?;
        let stream = link.open(&id, hello.receives, request.allows_reads)?;
        let endpoint = Endpoint::queue_at(request.socket, number)
            .inspect_err(|_| self.sockets.forget_closed(|other| other.holds(local.port())))?;
        self.watch_endpoint(&endpoint, number)?;
        id.accept(number, link.qpn(), &HelloAck(RECEIVES).emit(), request.allows_reads)?;

        let &mut Socket { is_ipv6, switches, .. } = self.sockets.get(request.socket)?;
        let (fresh, state) =
            (Socket::new(host.name.clone()), State::Open(Box::new(Connection::new(link, endpoint, stream))));
        let (id, peer) = (Some(id), Some(peer));
        self.sockets
            .insert(number, Socket { is_ipv6, local, peer, switches, is_accepted: true, id, state, ..fresh });
        Ok(())
    }
}
