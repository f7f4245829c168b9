//! InfiniBand's connection protocol (IBA 12.9), with the timers and the choices of Linux's `ib_cm`.
//!
//! This file has what an end does when told to, and `receive` what it does when a message comes.

mod connection;
mod receive;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Instant;

use softib_verbs::{ACK_DELAY, VerbError};
use softib_wire::Lid;
use softib_wire::PortId;
use softib_wire::cm::{self, Body, Confirmation, LookupStatus, Message, Reason, Subject, Transport};
use softib_wire::message::Peer;
use softib_wire::transport::Psn;

pub use self::connection::{Connection, QpSettings, Stage, State};
use self::connection::{PeerIdentity, Timer, ack_timeout, duration};
use crate::{Handle, HostId, Parameters};

/// An end has about 4 s to answer, and is asked 15 more times.
const RESPONSE_TIME: u8 = 20;
const MAX_RETRIES: u8 = 15;

/// A communication id. Ids are not reused soon, so a late message cannot reach a newer connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(u32);

/// What has happened to a connection.
pub enum ConnectionEvent {
    Requested(Transport, Parameters),
    Replied(Parameters),
    Rejected(Reason, Vec<u8>),
    Established,
    Disconnected,
    /// No answer came in this state.
    TimedOut(State),
    TimeWaitOver,
    LookedUp(Vec<u8>),
    Found(cm::LookupReply),
}

/// Every host's connections, with their timers and the messages that wait to be sent.
#[derive(Default)]
pub struct Connections {
    all: HashMap<ConnectionId, Connection>,
    identities: HashMap<(HostId, PeerIdentity), ConnectionId>,
    deadlines: BTreeSet<(Instant, ConnectionId)>,
    outgoing: VecDeque<(PortId, Peer, Message)>,
    last: u32,
}

impl std::ops::Index<ConnectionId> for Connections {
    type Output = Connection;

    fn index(&self, id: ConnectionId) -> &Connection {
        &self.all[&id]
    }
}

/// Private data, padded to fill a message's field.
fn padded<const N: usize>(header: &[u8], private: &[u8], message: &str) -> Result<[u8; N], VerbError> {
    let (mut field, room) = ([0; N], N - header.len());
    if private.len() > room {
        let length = private.len();
        return Err(VerbError::invalid(format!(
            "private_data_len is {length}, and {message} holds {room} bytes"
        )));
    }
    field.iter_mut().zip(header.iter().chain(private)).for_each(|(byte, given)| *byte = *given);
    Ok(field)
}

impl Connections {
    pub fn poll_transmit(&mut self) -> Option<(PortId, Peer, Message)> {
        self.outgoing.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// Handles one timer that is due. Call it until it returns `None`.
    pub fn handle_timeout(&mut self, now: Instant) -> Option<(ConnectionId, ConnectionEvent)> {
        loop {
            let &(_, id) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now)?;
            let (timer, state) = (self.stop_timer(id)?, self[id].state);
            if let Some(message) = timer.message.as_deref().filter(|_| timer.retries != 0) {
                self.send(id, *message);
                self.set_timer(
                    id,
                    Timer { deadline: now + timer.interval, retries: timer.retries - 1, ..timer },
                );
                continue;
            }
            self.enter(id, if state == State::DisconnectSent { State::TimeWait } else { State::Idle }, now);
            return Some((
                id,
                if state == State::TimeWait {
                    ConnectionEvent::TimeWaitOver
                } else {
                    ConnectionEvent::TimedOut(state)
                },
            ));
        }
    }

    /// Sends a REQ, whose private data starts with `header`.
    pub fn connect(
        &mut self,
        mut new: Connection,
        header: &[u8],
        ours: &Parameters,
        now: Instant,
    ) -> Result<ConnectionId, VerbError> {
        let private = padded(header, &ours.private, "a connection request")?;
        let path = new.path;
        new.retry = (2 * duration(path.lifetime) + duration(RESPONSE_TIME), MAX_RETRIES);
        new.retry_count = ours.retry_count.min(7);
        let id = self.insert(new);
        let own = self.offer(id, ours);
        // The LIDs of one subnet mean nothing in another.
        let is_subnet_local = path.hop_limit <= 1;
        let [local_lid, remote_lid] =
            if is_subnet_local { [path.slid, path.dlid] } else { [Lid::PERMISSIVE; 2] };
        let request = cm::Request {
            local_id: id.0,
            vendor: ours.options.vendor,
            service_id: path.service_id,
            local_guid: own.port.node_guid,
            local_qkey: 0,
            local_qpn: ours.qpn,
            responder_resources: ours.responder_resources,
            initiator_depth: ours.initiator_depth,
            remote_response_time: RESPONSE_TIME,
            transport: own.transport,
            flow_control: ours.flow_control,
            starting_psn: own.receive_psn,
            local_response_time: RESPONSE_TIME,
            retry_count: own.retry_count,
            pkey: path.pkey,
            mtu: path.mtu,
            rnr_retry_count: ours.rnr_retry_count.min(7),
            max_retries: MAX_RETRIES,
            has_srq: ours.has_srq,
            local_lid,
            remote_lid,
            local_gid: path.sgid,
            remote_gid: path.dgid,
            flow_label: path.flow_label,
            rate: path.rate,
            traffic_class: path.traffic_class,
            hop_limit: path.hop_limit,
            sl: path.sl,
            is_subnet_local,
            ack_timeout: ack_timeout(ACK_DELAY, path.lifetime),
            private,
        };
        self.ask(id, State::RequestSent, Body::Request(request), ours.options.options, now);
        Ok(id)
    }

    /// The connection with this communication id, if its REQ has had no answer.
    pub fn unanswered(&self, id: u32) -> Option<ConnectionId> {
        self.all
            .get(&ConnectionId(id))
            .filter(|own| own.state == State::RequestSent)
            .map(|_| ConnectionId(id))
    }

    /// Has a REQ sent once more, at this time.
    pub fn ask_again(&mut self, id: ConnectionId, deadline: Instant) {
        self.get(id).repeats += 1;
        if let Some(timer) = self.stop_timer(id) {
            self.set_timer(id, Timer { deadline, retries: timer.retries + 1, ..timer });
        }
    }

    /// Sends a REP.
    pub fn accept(&mut self, id: ConnectionId, ours: &Parameters, now: Instant) -> Result<(), VerbError> {
        let private = padded(&[], &ours.private, "a reply")?;
        self.expect(id, State::RequestReceived)?;
        let own = self.offer(id, ours);
        let [_, vendor_high, vendor_middle, vendor_low] = ours.options.vendor.to_be_bytes();
        let reply = cm::Reply {
            local_id: id.0,
            remote_id: own.remote_id,
            local_qkey: 0,
            local_qpn: ours.qpn,
            vendor_high,
            vendor_middle,
            starting_psn: own.receive_psn,
            vendor_low,
            responder_resources: ours.responder_resources,
            initiator_depth: ours.initiator_depth,
            ack_delay: ACK_DELAY,
            flow_control: ours.flow_control,
            rnr_retry_count: ours.rnr_retry_count.min(7),
            has_srq: ours.has_srq,
            local_guid: own.port.node_guid,
            private,
        };
        self.ask(id, State::ReplySent, Body::Reply(reply), ours.options.options, now);
        Ok(())
    }

    /// Sends an RTU.
    pub fn confirm(&mut self, id: ConnectionId, now: Instant) -> Result<(), VerbError> {
        self.expect(id, State::ReplyReceived)?;
        self.enter(id, State::Established, now);
        self.tell(id, Body::ReadyToUse(self.confirmation(id)));
        Ok(())
    }

    /// Takes data that has overtaken the RTU as proof that the connection is established.
    pub fn assume_established(&mut self, id: ConnectionId, now: Instant) -> Result<(), VerbError> {
        if self[id].state == State::Established {
            return Err(VerbError::new(rustix::io::Errno::ISCONN, "the connection is established already"));
        }
        self.expect(id, State::ReplySent)?;
        self.enter(id, State::Established, now);
        Ok(())
    }

    /// Sends a REJ, or refuses a lookup.
    pub fn reject(
        &mut self,
        id: ConnectionId,
        reason: Reason,
        private: &[u8],
        now: Instant,
    ) -> Result<(), VerbError> {
        let own = &self[id];
        let (subject, next) = match own.state {
            State::LookupReceived => {
                let status = if reason == Reason::INVALID_SERVICE_ID {
                    LookupStatus::NO_SERVICE
                } else {
                    LookupStatus::REJECTED
                };
                return self.answer_lookup(
                    id,
                    status,
                    &Parameters { private: private.to_vec(), ..Default::default() },
                    now,
                );
            }
            State::RequestReceived => (Subject::REQUEST, State::Idle),
            State::ReplyReceived => (Subject::REPLY, State::Idle),
            State::RequestSent => (Subject::OTHER, State::Idle),
            State::ReplySent => (Subject::OTHER, State::TimeWait),
            state => return Err(state.refuse()),
        };
        let mut reject = cm::Reject {
            local_id: id.0,
            remote_id: own.remote_id,
            subject,
            reason,
            private: padded(&[], private, "a rejection")?,
            ..cm::Reject::default()
        };
        if reason == Reason::TIMEOUT {
            (reject.local_guid, reject.information_length) = (own.port.node_guid, 8);
        }
        self.tell(id, Body::Reject(reject));
        self.enter(id, next, now);
        Ok(())
    }

    /// Sends a DREQ, or the DREP that the other end waits for. In any other state it does nothing.
    pub fn disconnect(&mut self, id: ConnectionId, now: Instant) {
        let Connection { state, remote_id, remote_qpn, .. } = self[id];
        if state == State::Established {
            self.get(id).transaction = u64::from(id.0) | 1 << 32;
            let disconnect = cm::Disconnect { local_id: id.0, remote_id, remote_qpn };
            self.ask(id, State::DisconnectSent, Body::Disconnect(disconnect), 0, now);
        } else if state == State::DisconnectReceived {
            self.tell(id, Body::Disconnected(self.confirmation(id)));
            self.enter(id, State::TimeWait, now);
        }
    }

    /// Sends a SIDR_REQ, whose private data starts with `header`.
    pub fn look_up(
        &mut self,
        mut new: Connection,
        header: &[u8],
        private: &[u8],
        now: Instant,
    ) -> Result<ConnectionId, VerbError> {
        let private = padded(header, private, "a datagram service's request")?;
        let (pkey, service_id) = (new.path.pkey, new.path.service_id);
        new.retry = (duration(RESPONSE_TIME), MAX_RETRIES);
        let id = self.insert(new);
        let lookup = cm::Lookup { request_id: id.0, pkey, service_id, private };
        self.ask(id, State::LookupSent, Body::Lookup(lookup), 0, now);
        Ok(id)
    }

    /// Sends a SIDR_REP.
    pub fn answer_lookup(
        &mut self,
        id: ConnectionId,
        status: LookupStatus,
        ours: &Parameters,
        now: Instant,
    ) -> Result<(), VerbError> {
        let private = padded(&[], &ours.private, "a datagram service's reply")?;
        self.expect(id, State::LookupReceived)?;
        let (request_id, service_id) = (self[id].remote_id, self[id].path.service_id);
        let reply =
            cm::LookupReply { request_id, status, qpn: ours.qpn, service_id, qkey: ours.qkey, private };
        self.tell(id, Body::LookupReply(reply));
        self.enter(id, State::Idle, now);
        Ok(())
    }

    /// Sends the other end whichever last message the state calls for, with no retry, and forgets the connection.
    pub fn destroy(&mut self, id: ConnectionId, now: Instant) {
        let reason = if self[id].state == State::RequestSent { Reason::TIMEOUT } else { Reason::CONSUMER };
        if self.reject(id, reason, &[], now).is_err() {
            self.disconnect(id, now);
        }
        self.forget(id, now);
    }

    /// Drops a connection in silence, so that the other end will ask again.
    pub fn forget(&mut self, id: ConnectionId, now: Instant) {
        self.enter(id, State::Idle, now);
        self.all.remove(&id);
    }

    pub fn give_to(&mut self, id: ConnectionId, owner: Handle) {
        self.get(id).owner = owner;
    }

    fn get(&mut self, id: ConnectionId) -> &mut Connection {
        self.all.get_mut(&id).expect("a connection outlives its id")
    }

    fn expect(&self, id: ConnectionId, state: State) -> Result<(), VerbError> {
        if self[id].state == state { Ok(()) } else { Err(self[id].state.refuse()) }
    }

    fn insert(&mut self, mut new: Connection) -> ConnectionId {
        let id = loop {
            self.last = self.last % u32::MAX + 1;
            if !self.all.contains_key(&ConnectionId(self.last)) {
                break ConnectionId(self.last);
            }
        };
        // Scattered, so that a packet of a QP's earlier connection is out of sequence in the next.
        new.receive_psn = Psn::new(id.0.wrapping_mul(0x9e37_79b9) >> 8);
        new.transaction = id.0.into();
        self.all.insert(id, new);
        id
    }

    fn offer(&mut self, id: ConnectionId, ours: &Parameters) -> &Connection {
        let own = self.get(id);
        own.local_qpn = ours.qpn;
        (own.responder_resources, own.initiator_depth) = (ours.responder_resources, ours.initiator_depth);
        own
    }

    fn confirmation(&self, id: ConnectionId) -> Confirmation {
        Confirmation { local_id: id.0, remote_id: self[id].remote_id }
    }

    fn enter(&mut self, id: ConnectionId, state: State, now: Instant) {
        self.stop_timer(id);
        let own = self.get(id);
        own.state = state;
        let (host, interval) = (own.port.host, duration(own.ack_timeout));
        // The other end has let go of its QP, and may use the number again.
        if matches!(state, State::Idle | State::TimeWait | State::DisconnectReceived) {
            for identity in std::mem::take(&mut own.identities) {
                self.identities.remove(&(host, identity));
            }
        }
        if state == State::TimeWait {
            self.set_timer(id, Timer { deadline: now + interval, interval, retries: 0, message: None });
        }
    }

    fn send(&mut self, id: ConnectionId, message: Message) {
        self.outgoing.push_back((self[id].port.id, self[id].peer, message));
    }

    fn tell(&mut self, id: ConnectionId, body: Body) {
        self.send(id, self[id].message(body));
    }

    /// Sends a message, and repeats it until the connection leaves `state`.
    fn ask(&mut self, id: ConnectionId, state: State, body: Body, modifier: u32, now: Instant) {
        let (message, (interval, retries)) = (Message { modifier, ..self[id].message(body) }, self[id].retry);
        self.enter(id, state, now);
        self.send(id, message);
        self.set_timer(
            id,
            Timer { deadline: now + interval, interval, retries, message: Some(message.into()) },
        );
    }

    fn set_timer(&mut self, id: ConnectionId, timer: Timer) {
        self.deadlines.insert((timer.deadline, id));
        self.get(id).timer = Some(timer);
    }

    fn stop_timer(&mut self, id: ConnectionId) -> Option<Timer> {
        let timer = self.get(id).timer.take()?;
        self.deadlines.remove(&(timer.deadline, id));
        Some(timer)
    }
}
