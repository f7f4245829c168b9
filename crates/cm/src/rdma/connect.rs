//! Connecting, accepting and disconnecting, and the events that follow.

use std::time::Instant;

use rustix::io::Errno;
use softib_verbs::VerbError;
use softib_wire::Pkey;
use softib_wire::cm::{IpHeader, LookupReply, LookupStatus, Reason, Transport};
use softib_wire::sa::PathRecord;

use super::{Attachment, Handle, PortSpace, QpType, RdmaCm, State, port_of};
use crate::ib::{self, Connection, ConnectionEvent, ConnectionId};
use crate::{Datagrams, Event, EventKind, Network, Parameters, QpSettings, SocketAddress, Stage};

fn pkey_index(network: &impl Network, own: &Attachment, pkey: Pkey) -> Result<u16, VerbError> {
    let missing =
        || VerbError::new(Errno::NOENT, format!("port {} is not in partition {pkey}", own.port_number));
    network.pkey_index(own.port, pkey).ok_or_else(missing)
}

impl RdmaCm {
    pub fn connect(
        &mut self,
        network: &impl Network,
        handle: Handle,
        ours: &Parameters,
        now: Instant,
    ) -> Result<(), VerbError> {
        let id = self.id(handle);
        let own = id.attachment()?;
        let location = id.location;
        let (State::RouteResolved, Some(source), Some(destination), Some(path)) =
            (id.state, location.source, location.destination, location.path)
        else {
            return Err(id.refuse());
        };
        if path.sgid != own.gid {
            return Err(VerbError::invalid(format!(
                "the path starts at {}, and the id's port is {}",
                path.sgid, own.gid
            )));
        }
        let header = match (source, destination) {
            (SocketAddress::Ip(from), SocketAddress::Ip(to)) if id.space != PortSpace::Sdp => {
                IpHeader { source: from.ip(), source_port: from.port(), destination: to.ip() }.emit().to_vec()
            }
            _ => Vec::new(),
        };
        let path = PathRecord { service_id: id.service_id(&destination), ..path };
        let index = pkey_index(network, &own, path.pkey)?;
        let new = Connection { owner: handle, ..Connection::new(port_of(network, &own), index, path) };
        let connection = match id.qp_type {
            QpType::Rc => self.connections.connect(new, &header, ours, now),
            QpType::Uc => {
                self.connections.connect(Connection { transport: Transport::UC, ..new }, &header, ours, now)
            }
            QpType::Ud => self.connections.look_up(new, &header, &ours.private, now),
            _ => Err(VerbError::invalid("only RC, UC and UD ids can connect")),
        }?;
        self.id_mut(handle).connection = Some(connection);
        self.set_state(handle, State::Connecting);
        Ok(())
    }

    /// With parameters, accepts a request, and gives the id its tag. Without, confirms a reply.
    pub fn accept(
        &mut self,
        handle: Handle,
        ours: Option<(u64, &Parameters)>,
        now: Instant,
    ) -> Result<(), VerbError> {
        self.id(handle).expect(&[State::Connecting])?;
        let connection = self.connection(handle)?;
        let outcome = match ours.map(|(_, parameters)| parameters) {
            given if self.id(handle).qp_type == QpType::Ud => {
                let given = given.cloned().unwrap_or_default();
                let chosen = Some(given.qkey).filter(|qkey| *qkey != 0 && self.id(handle).is_native());
                chosen.map_or(Ok(()), |qkey| self.set_qkey(handle, qkey)).and_then(|()| {
                    let found = Parameters { qkey: self.qkey(handle), ..given };
                    self.connections.answer_lookup(connection, LookupStatus::FOUND, &found, now)
                })
            }
            Some(parameters) => self.connections.accept(connection, parameters, now),
            None => self.connections.confirm(connection, now),
        };
        match (&outcome, ours) {
            (Err(_), _) => drop(self.connections.reject(connection, Reason::CONSUMER, &[], now)),
            (Ok(()), Some((tag, _))) => self.id_mut(handle).tag = tag,
            (Ok(()), None) => {}
        }
        outcome
    }

    pub fn reject(
        &mut self,
        handle: Handle,
        reason: Reason,
        private: &[u8],
        now: Instant,
    ) -> Result<(), VerbError> {
        self.connections.reject(self.connection(handle)?, reason, private, now)
    }

    pub fn disconnect(&mut self, handle: Handle, now: Instant) -> Result<(), VerbError> {
        let id = self.id(handle);
        if id.state == State::Listening && id.location.attachment.is_some() {
            // Linux ignores the call on a listener that has a device.
            return Ok(());
        }
        self.connection(handle).map(|connection| self.connections.disconnect(connection, now))
    }

    /// For `rdma_notify`: data has arrived on a QP before the event that its connection is established.
    pub fn notify_established(&mut self, handle: Handle, now: Instant) -> Result<(), VerbError> {
        self.connections.assume_established(self.connection(handle)?, now)?;
        self.post(handle, Event::new(EventKind::Established));
        Ok(())
    }

    /// A stage of `None` stands for any other state of a QP.
    pub fn qp_settings(
        &mut self,
        network: &impl Network,
        handle: Handle,
        stage: Option<Stage>,
    ) -> Result<QpSettings, VerbError> {
        let id = self.id(handle);
        let (own, is_datagram) = (id.attachment()?, id.qp_type == QpType::Ud);
        if let Some(connection) = id.connection.filter(|_| !is_datagram) {
            let stage = stage.ok_or_else(|| VerbError::invalid("only INIT, RTR and RTS have attributes"))?;
            let settings = self.connections[connection].qp_settings(stage)?;
            return Ok(QpSettings {
                timeout: settings.timeout.map(|usual| id.ack_timeout.unwrap_or(usual)),
                ..settings
            });
        }
        Ok(QpSettings {
            port: Some(own.port_number),
            pkey_index: Some(pkey_index(network, &own, own.pkey)?),
            qkey: is_datagram.then(|| self.qkey(handle)),
            access: (!is_datagram).then_some(softib_verbs::Access::empty()),
            ..QpSettings::default()
        })
    }

    fn connection(&self, handle: Handle) -> Result<ConnectionId, VerbError> {
        self.id(handle).connection.ok_or_else(|| self.id(handle).refuse())
    }

    /// Turns what has happened to a connection into its id's event.
    pub(super) fn report(
        &mut self,
        network: &impl Network,
        connection: ConnectionId,
        change: ConnectionEvent,
        now: Instant,
    ) {
        let handle = self.connections[connection].owner;
        let event = match change {
            ConnectionEvent::Requested(transport, theirs) => {
                let qp_type = match transport {
                    Transport::RC => QpType::Rc,
                    Transport::UC => QpType::Uc,
                    _ => QpType::Other,
                };
                return self.admit(network, connection, qp_type, theirs, now);
            }
            ConnectionEvent::LookedUp(private) => {
                return self.admit(
                    network,
                    connection,
                    QpType::Ud,
                    Parameters { private, ..Default::default() },
                    now,
                );
            }
            ConnectionEvent::TimeWaitOver if self.id(handle).state == State::Disconnected => {
                Event::new(EventKind::TimewaitExit)
            }
            ConnectionEvent::TimeWaitOver => return,
            _ if self.id(handle).state != State::Connecting => return,
            ConnectionEvent::Replied(parameters) => {
                Event { parameters, ..Event::new(EventKind::ConnectResponse) }
            }
            ConnectionEvent::Established => Event::new(EventKind::Established),
            ConnectionEvent::Disconnected => Event::new(EventKind::Disconnected),
            ConnectionEvent::TimedOut(ib::State::DisconnectSent) => {
                self.explain_connection(
                    handle,
                    "DISCONNECTED",
                    "the other end never answered the disconnect",
                );
                Event::failure(EventKind::Disconnected, Errno::TIMEDOUT)
            }
            ConnectionEvent::TimedOut(_) => {
                let why = self.id(handle).obstacle_beyond(network).map(|why| format!(". {why}"));
                let why = format!("the other end never answered{}", why.unwrap_or_default());
                self.explain_connection(handle, "UNREACHABLE", &why);
                Event::failure(EventKind::Unreachable, Errno::TIMEDOUT)
            }
            ConnectionEvent::Rejected(reason, private) => {
                self.explain_connection(handle, "REJECTED", &explain_rejection(reason));
                Event { status: reason.0.into(), ..Event::new(EventKind::Rejected) }.with_private(&private)
            }
            ConnectionEvent::Found(reply) => {
                self.take_service(handle, connection, &reply).with_private(&reply.private)
            }
        };
        if event.kind == EventKind::Disconnected {
            self.set_state(handle, State::Disconnected);
        }
        self.post(handle, event);
    }

    fn take_service(&mut self, handle: Handle, connection: ConnectionId, reply: &LookupReply) -> Event {
        if reply.status != LookupStatus::FOUND {
            let why = if reply.status == LookupStatus::NO_SERVICE { NO_LISTENER } else { REFUSED };
            self.explain_connection(handle, "UNREACHABLE", why);
            return Event { status: reply.status.0.into(), ..Event::new(EventKind::Unreachable) };
        }
        if let Err(error) = self.set_qkey(handle, reply.qkey) {
            self.explain_connection(handle, "ADDR_ERROR", &error.to_string());
            return Event::failure(EventKind::AddressError, error.errno());
        }
        let Connection { port, path, .. } = &self.connections[connection];
        let datagrams = Datagrams { qpn: reply.qpn, qkey: reply.qkey, address: port.address(path) };
        Event { datagrams: Some(datagrams), ..Event::new(EventKind::Established) }
    }

    fn explain_connection(&mut self, handle: Handle, event: &str, why: &str) {
        self.explain(
            handle,
            format!("the connection with {} gave {event}: {why}", self.id(handle).destination()),
        );
    }
}

const NO_LISTENER: &str = "nothing listens there";
const REFUSED: &str = "the other end rejected it, destroyed its id or exited";

fn explain_rejection(reason: Reason) -> String {
    let why = match reason {
        Reason::INVALID_SERVICE_ID => NO_LISTENER,
        Reason::CONSUMER => REFUSED,
        Reason::TIMEOUT => "the other end gave up, or exited, before it had an answer",
        Reason::STALE_CONNECTION => "the QP number is that of a connection which the other end still has",
        Reason::INVALID_GID => "the path does not lead to that port's GID and partition",
        _ => "the other end refused it",
    };
    format!("{why} (reason {})", reason.0)
}
