//! What an end does with each message. A message that fits no connection, or not its state, is ignored.

use std::time::Instant;

use softib_wire::cm::{self, Body, Confirmation, Message, Reason, Subject};
use softib_wire::message::Peer;
use softib_wire::sa::{PathRecord, Selector};
use softib_wire::{Gid, Lid};

use super::{
    Connection, ConnectionEvent, ConnectionId, Connections, PeerIdentity, State, Timer, ack_timeout, duration,
};
use crate::{Network, Parameters, Port, VendorOptions};

/// What an MRA promises: an answer within about a minute.
const SERVICE_TIME: u8 = 24;

/// A message that has come to a port.
struct Arrival {
    port: Port,
    peer: Peer,
    /// Its sender, if that is beyond a gateway.
    external: Option<Gid>,
    transaction: u64,
    modifier: u32,
    now: Instant,
}

type Outcome = Option<(ConnectionId, ConnectionEvent)>;

impl Connections {
    /// After a request or a lookup, the new connection must be given an owner, destroyed or forgotten.
    pub fn handle_message(
        &mut self,
        network: &impl Network,
        port: Port,
        peer: Peer,
        Message { transaction, modifier, body }: Message,
        now: Instant,
    ) -> Outcome {
        let external = peer.gid.filter(|gid| network.gateway_to(*gid).is_some());
        let arrival = &Arrival { port, peer, external, transaction, modifier, now };
        match body {
            Body::Request(request) => self.on_request(arrival, &request, network),
            Body::Reply(reply) => self.on_reply(arrival, &reply),
            Body::Receipt(receipt) => self.on_receipt(arrival, &receipt),
            Body::Reject(reject) => self.on_reject(arrival, &reject),
            Body::Disconnect(disconnect) => self.on_disconnect(arrival, &disconnect),
            Body::Lookup(lookup) => self.on_lookup(arrival, &lookup),
            Body::ReadyToUse(Confirmation { local_id, remote_id }) => {
                let id = self.find(arrival, remote_id, local_id)?;
                self.advance(id, &[State::ReplySent], State::Established, ConnectionEvent::Established, now)
            }
            Body::Disconnected(Confirmation { local_id, remote_id }) => {
                let id = self.find(arrival, remote_id, local_id)?;
                let ending = [State::DisconnectSent, State::DisconnectReceived];
                self.advance(id, &ending, State::TimeWait, ConnectionEvent::Disconnected, now)
            }
            Body::LookupReply(reply) => {
                let id = self.find(arrival, reply.request_id, 0)?;
                self.advance(id, &[State::LookupSent], State::Idle, ConnectionEvent::Found(reply), now)
            }
        }
    }

    /// The other end's id is 0 until it is known. Ids are easy to guess, so an external node finds only its own.
    fn find(&self, arrival: &Arrival, ours: u32, theirs: u32) -> Option<ConnectionId> {
        let own = self.all.get(&ConnectionId(ours))?;
        let is_peers = arrival.external.is_none_or(|gid| own.path.dgid == gid || own.peer.gid == Some(gid));
        (is_peers && own.port.host == arrival.port.host && own.remote_id == theirs)
            .then_some(ConnectionId(ours))
    }

    fn known_as(&self, arrival: &Arrival, identity: PeerIdentity) -> Option<ConnectionId> {
        self.identities.get(&(arrival.port.host, identity)).copied()
    }

    fn add_identities(&mut self, id: ConnectionId, identities: &[PeerIdentity]) {
        let host = self[id].port.host;
        self.identities.extend(identities.iter().map(|identity| ((host, *identity), id)));
        self.get(id).identities.extend(identities);
    }

    fn advance(
        &mut self,
        id: ConnectionId,
        from: &[State],
        to: State,
        change: ConnectionEvent,
        now: Instant,
    ) -> Outcome {
        from.contains(&self[id].state).then(|| {
            self.enter(id, to, now);
            (id, change)
        })
    }

    fn respond(&mut self, arrival: &Arrival, body: Body) {
        let message = Message { transaction: arrival.transaction, modifier: 0, body };
        self.outgoing.push_back((arrival.port.id, arrival.peer, message));
    }

    fn refuse(&mut self, arrival: &Arrival, subject: Subject, ids: [u32; 2], reason: Reason) -> Outcome {
        let [local_id, remote_id] = ids;
        self.respond(
            arrival,
            Body::Reject(cm::Reject { local_id, remote_id, subject, reason, ..Default::default() }),
        );
        None
    }

    /// Sends an MRA: the other end has repeated a message that the program has not answered yet.
    fn ask_for_time(&mut self, arrival: &Arrival, id: ConnectionId, subject: Subject) {
        let receipt = cm::Receipt {
            local_id: id.0,
            remote_id: self[id].remote_id,
            subject,
            service_time: SERVICE_TIME,
        };
        self.respond(arrival, Body::Receipt(receipt));
    }

    /// If a remote QP is offered while it still has a connection here, that connection is stale, and is ended.
    fn is_stale(&mut self, arrival: &Arrival, qp: PeerIdentity) -> bool {
        self.known_as(arrival, qp).inspect(|old| self.disconnect(*old, arrival.now)).is_some()
    }

    fn on_request(&mut self, arrival: &Arrival, request: &cm::Request, network: &impl Network) -> Outcome {
        let identities = [
            PeerIdentity::Id(request.local_guid, request.local_id),
            PeerIdentity::Qp(request.local_guid, request.local_qpn),
        ];
        if let Some(id) = self.known_as(arrival, identities[0]) {
            if self[id].state == State::RequestReceived {
                self.ask_for_time(arrival, id, Subject::REQUEST);
            }
            return None;
        }
        if self.is_stale(arrival, identities[1]) {
            return self.refuse(arrival, Subject::REQUEST, [0, request.local_id], Reason::STALE_CONNECTION);
        }
        let pkey_index = network.pkey_index(arrival.port.id, request.pkey);
        let Some(pkey_index) =
            pkey_index.filter(|_| request.remote_gid == arrival.port.gid_like(request.remote_gid))
        else {
            return self.refuse(arrival, Subject::REQUEST, [0, request.local_id], Reason::INVALID_GID);
        };
        let id = self.insert(Connection {
            state: State::RequestReceived,
            transport: request.transport,
            remote_id: request.local_id,
            remote_qpn: request.local_qpn,
            send_psn: request.starting_psn,
            responder_resources: request.initiator_depth,
            initiator_depth: request.responder_resources,
            retry_count: request.retry_count,
            rnr_retry_count: request.rnr_retry_count,
            retry: (duration(request.local_response_time), request.max_retries),
            ..Connection::new(arrival.port, pkey_index, reverse_path(request, arrival))
        });
        self.get(id).transaction = arrival.transaction;
        self.add_identities(id, &identities);
        let theirs = Parameters {
            retry_count: request.retry_count,
            has_srq: request.has_srq,
            flow_control: request.flow_control,
            ..self.offered(id, &request.private, request.vendor, arrival)
        };
        Some((id, ConnectionEvent::Requested(request.transport, theirs)))
    }

    fn offered(&self, id: ConnectionId, private: &[u8], vendor: u32, arrival: &Arrival) -> Parameters {
        let Connection { remote_qpn, responder_resources, initiator_depth, rnr_retry_count, .. } = self[id];
        Parameters {
            qpn: remote_qpn,
            private: private.to_vec(),
            responder_resources,
            initiator_depth,
            rnr_retry_count,
            options: VendorOptions { vendor, options: arrival.modifier },
            ..Parameters::default()
        }
    }

    fn on_reply(&mut self, arrival: &Arrival, reply: &cm::Reply) -> Outcome {
        if let Some(id) = self.find(arrival, reply.remote_id, reply.local_id) {
            match self[id].state {
                State::Established => self.respond(arrival, Body::ReadyToUse(self.confirmation(id))),
                State::ReplyReceived => self.ask_for_time(arrival, id, Subject::REPLY),
                _ => {}
            }
            return None;
        }
        let identities = [
            PeerIdentity::Id(reply.local_guid, reply.local_id),
            PeerIdentity::Qp(reply.local_guid, reply.local_qpn),
        ];
        let id = self.find(arrival, reply.remote_id, 0).filter(|id| self[*id].state == State::RequestSent)?;
        if self.known_as(arrival, identities[0]).is_some() {
            return None;
        }
        if self.is_stale(arrival, identities[1]) {
            return self.refuse(arrival, Subject::REPLY, [id.0, reply.local_id], Reason::STALE_CONNECTION);
        }
        self.enter(id, State::ReplyReceived, arrival.now);
        self.add_identities(id, &identities);
        let own = self.get(id);
        (own.remote_id, own.remote_qpn, own.send_psn) = (reply.local_id, reply.local_qpn, reply.starting_psn);
        (own.responder_resources, own.initiator_depth) = (reply.initiator_depth, reply.responder_resources);
        own.rnr_retry_count = reply.rnr_retry_count;
        own.ack_timeout = ack_timeout(reply.ack_delay, own.path.lifetime);
        let vendor = u32::from_be_bytes([0, reply.vendor_high, reply.vendor_middle, reply.vendor_low]);
        let theirs = self.offered(id, &reply.private, vendor, arrival);
        Some((
            id,
            ConnectionEvent::Replied(Parameters {
                has_srq: reply.has_srq,
                flow_control: reply.flow_control,
                ..theirs
            }),
        ))
    }

    fn on_receipt(&mut self, arrival: &Arrival, receipt: &cm::Receipt) -> Outcome {
        let (theirs, state) = match receipt.subject {
            Subject::REQUEST => (0, State::RequestSent),
            Subject::REPLY => (receipt.local_id, State::ReplySent),
            _ => return None,
        };
        let id = self.find(arrival, receipt.remote_id, theirs).filter(|id| self[*id].state == state)?;
        let interval = duration(receipt.service_time) + duration(self[id].ack_timeout);
        let timer = self.stop_timer(id)?;
        self.set_timer(id, Timer { deadline: arrival.now + interval, interval, ..timer });
        None
    }

    fn on_reject(&mut self, arrival: &Arrival, reject: &cm::Reject) -> Outcome {
        let id = match (reject.reason, reject.subject) {
            (Reason::TIMEOUT, _) => {
                self.known_as(arrival, PeerIdentity::Id(reject.local_guid, reject.local_id))
            }
            (_, Subject::REQUEST) => self.find(arrival, reject.remote_id, 0),
            _ => self.find(arrival, reject.remote_id, reject.local_id),
        }?;
        let next = match self[id].state {
            State::RequestSent | State::RequestReceived | State::ReplySent
                if reject.reason != Reason::STALE_CONNECTION =>
            {
                State::Idle
            }
            State::RequestSent | State::RequestReceived | State::ReplySent => State::TimeWait,
            State::ReplyReceived | State::Established | State::DisconnectSent => State::TimeWait,
            _ => return None,
        };
        self.enter(id, next, arrival.now);
        Some((id, ConnectionEvent::Rejected(reject.reason, reject.private.to_vec())))
    }

    fn on_disconnect(&mut self, arrival: &Arrival, disconnect: &cm::Disconnect) -> Outcome {
        let found = self.find(arrival, disconnect.remote_id, disconnect.local_id);
        let Some(id) = found.filter(|id| !matches!(self[*id].state, State::TimeWait | State::Idle)) else {
            let ids = Confirmation { local_id: disconnect.remote_id, remote_id: disconnect.local_id };
            self.respond(arrival, Body::Disconnected(ids));
            return None;
        };
        if self[id].local_qpn != disconnect.remote_qpn {
            return None;
        }
        let connected = [State::ReplySent, State::Established, State::DisconnectSent];
        self.advance(id, &connected, State::DisconnectReceived, ConnectionEvent::Disconnected, arrival.now)
            .inspect(|_| self.get(id).transaction = arrival.transaction)
    }

    fn on_lookup(&mut self, arrival: &Arrival, lookup: &cm::Lookup) -> Outcome {
        let identity = PeerIdentity::Lookup(arrival.peer.lid, arrival.peer.gid, lookup.request_id);
        if self.known_as(arrival, identity).is_some() {
            return None;
        }
        let path = PathRecord { service_id: lookup.service_id, pkey: lookup.pkey, ..PathRecord::default() };
        let id = self.insert(Connection {
            state: State::LookupReceived,
            peer: arrival.peer,
            remote_id: lookup.request_id,
            ..Connection::new(arrival.port, arrival.peer.pkey_index, path)
        });
        self.get(id).transaction = arrival.transaction;
        self.add_identities(id, &[identity]);
        Some((id, ConnectionEvent::LookedUp(lookup.private.to_vec())))
    }
}

/// The path from a request's receiver to its sender. Where routers may have carried the request, it leaves the LIDs
/// open, and the way back is the one that it came by.
fn reverse_path(request: &cm::Request, Arrival { port, peer, .. }: &Arrival) -> PathRecord {
    let given = |lid| Some(lid).filter(|&lid| request.is_subnet_local || lid != Lid::PERMISSIVE);
    let (dlid, sl) = given(request.local_lid).map_or((peer.lid, peer.sl), |lid| (lid, request.sl));
    PathRecord {
        service_id: request.service_id,
        dgid: request.local_gid,
        sgid: request.remote_gid,
        dlid,
        slid: given(request.remote_lid).unwrap_or(Lid(port.lid.0 | u16::from(peer.path_bits))),
        flow_label: request.flow_label,
        hop_limit: request.hop_limit,
        traffic_class: request.traffic_class,
        reversible: true,
        pkey: request.pkey,
        sl,
        mtu_selector: Selector::Exactly,
        mtu: request.mtu,
        rate_selector: Selector::Exactly,
        rate: request.rate,
        lifetime_selector: Selector::Exactly,
        lifetime: request.ack_timeout.saturating_sub(1),
        ..PathRecord::default()
    }
}
