//! Requests that come just before a server listens again.
//!
//! A server may tell its client, over one connection, that it is about to listen for more on the same
//! port. On a cluster it then wins the race, since a path query lies ahead of the client. Here the hosts
//! share processors, and the server may not run for many time slices. So where a host still has a
//! connection that it accepted on a port, a request that finds no listener there waits for one. Where the
//! server is a guest's or is beyond a gateway, the client's host asks again instead.

use std::time::{Duration, Instant};

use softib_wire::PortId;
use softib_wire::cm::{Body, Message, Reason, Reject, Subject};
use softib_wire::message::Peer;

use super::{Id, Output, PortSpace, RdmaCm, State};
use crate::{HostId, Network, Port, SocketAddress, ib};

/// Well below the time after which a request is sent again.
const GRACE: Duration = Duration::from_secs(1);
/// The most requests that wait. Any more are rejected at once.
const MAX_EARLY: usize = 1024;

/// How often, and how many times, a rejected request is sent again. A guest may be slow.
const ASK_AGAIN: Duration = Duration::from_millis(50);
const MOST_REPEATS: u8 = 60;

pub(super) struct Early {
    deadline: Instant,
    service_id: u64,
    port: Port,
    peer: Peer,
    message: Message,
}

impl RdmaCm {
    /// Returns whether the message was kept for later.
    pub(super) fn hold_if_early(&mut self, port: Port, peer: Peer, message: Message, now: Instant) -> bool {
        let service_id = match message.body {
            Body::Request(request) => request.service_id,
            Body::Lookup(lookup) => lookup.service_id,
            _ => return false,
        };
        let is_early = !self.rejects_early
            && self.early.len() < MAX_EARLY
            && !self.is_listening(service_id, port.host)
            && self.has_accepted(service_id as u16, port.host);
        if is_early {
            self.early.push(Early { deadline: now + GRACE, service_id, port, peer, message });
        }
        is_early
    }

    /// Returns whether the message was a rejection that is not to be believed yet.
    pub(super) fn ask_again_if_early(
        &mut self,
        network: &impl Network,
        message: &Message,
        now: Instant,
    ) -> bool {
        let Body::Reject(Reject {
            reason: Reason::INVALID_SERVICE_ID,
            subject: Subject::REQUEST,
            remote_id,
            ..
        }) = message.body
        else {
            return false;
        };
        let Some(connection) = self.connections.unanswered(remote_id).filter(|_| !self.rejects_early) else {
            return false;
        };
        let (repeats, id) =
            (self.connections[connection].repeats, self.id(self.connections[connection].owner));
        let Some(server @ SocketAddress::Ip(_)) = id.location.destination else { return false };
        let is_connected = |other: &Id| {
            other.location.destination == Some(server)
                && other.connection.is_some_and(|own| self.connections[own].state == ib::State::Established)
        };
        let is_early = repeats < MOST_REPEATS
            && server.ip().is_some_and(|address| network.has_own_manager(address))
            && self.programs_ids(id.host).any(is_connected);
        if is_early {
            let text = format!(
                "{server} has rejected a further connection, and is asked again in case it is about to listen. A \
                 cluster would not do that"
            );
            self.outputs.extend((repeats == 0).then_some(Output::Note(id.channel, text)));
            self.connections.ask_again(connection, now + ASK_AGAIN);
        }
        is_early
    }

    /// When a request must next be looked at, which is in the past if its listener has come.
    pub(super) fn early_timeout(&self) -> Option<Instant> {
        self.early.iter().map(|early| self.due(early)).min()
    }

    pub(super) fn release_due(&mut self, network: &impl Network, now: Instant) {
        self.release(network, now, |manager, early| manager.due(early) <= now);
    }

    /// Releases a peer's waiting requests, since its REJ may withdraw one and so must not overtake it.
    pub(super) fn release_from(&mut self, network: &impl Network, port: PortId, peer: Peer, now: Instant) {
        self.release(network, now, |_, early| {
            early.port.id == port && (early.peer.lid, early.peer.gid) == (peer.lid, peer.gid)
        });
    }

    /// Lets go of the requests whose server has finished.
    pub(super) fn release_abandoned(&mut self, network: &impl Network, now: Instant) {
        self.release(network, now, |manager, early| {
            !manager.has_accepted(early.service_id as u16, early.port.host)
        });
    }

    fn release(&mut self, network: &impl Network, now: Instant, is_due: impl Fn(&Self, &Early) -> bool) {
        for early in std::mem::take(&mut self.early) {
            if !is_due(self, &early) {
                self.early.push(early);
                continue;
            }
            let listener =
                self.listeners(early.service_id, Some(early.port.host)).next().map(|(_, id)| id.channel);
            self.outputs.extend(listener.map(Output::ListenedLate));
            self.handle_message(network, early.port, early.peer, early.message, now);
        }
    }

    fn due(&self, early: &Early) -> Instant {
        if self.is_listening(early.service_id, early.port.host) {
            early.deadline - GRACE
        } else {
            early.deadline
        }
    }

    fn is_listening(&self, service_id: u64, host: HostId) -> bool {
        self.listeners(service_id, Some(host)).next().is_some()
    }

    /// Whether a host has accepted a connection on a port number. Any of rdma_cm's own port spaces counts, since a
    /// connection may serve to set up datagrams.
    fn has_accepted(&self, number: u16, host: HostId) -> bool {
        self.programs_ids(host).any(|id| {
            let is_accepted =
                id.state == State::Connecting && id.binding.is_none() && id.space != PortSpace::Sdp;
            is_accepted && id.location.source.is_some_and(|source| source.port() == number)
        })
    }

    fn programs_ids(&self, host: HostId) -> impl Iterator<Item = &Id> {
        let channels = self.channels_by_host.get(&host).into_iter().flatten().map(|id| &self.channels[id]);
        let channels = channels.filter(|channel| channel.jobs.is_empty());
        channels.flat_map(|channel| &channel.ids).map(|handle| self.id(*handle))
    }
}
