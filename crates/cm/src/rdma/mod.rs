//! The RDMA connection manager of every host, which gives the events and the errors of Linux's `rdma_cm`.
//!
//! Calls that take a [`Handle`] expect one that [`RdmaCm::find`] has just given.

mod bind;
mod channel;
mod connect;
mod drivers;
mod early;
mod external;
mod id;
mod listen;
mod multicast;
mod resolve;
mod table;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use softib_verbs::VerbError;
use softib_wire::cm::{Body, Message};
use softib_wire::mad::{Mad, Method, Status};
use softib_wire::message::Peer;
use softib_wire::sa::{Record, SaHeader};
use softib_wire::transport::Qpn;
use softib_wire::{Pkey, PortId};

use self::channel::Channel;
pub use self::channel::ChannelId;
pub use self::drivers::{Job, Offer, Order, Progress, Wiring};
use self::early::Early;
pub use self::id::{Attachment, Handle, Location, PortSpace, QpType};
use self::id::{Id, State};
use self::multicast::{GroupId, Groups};
use self::table::Table;
use crate::ib::Connections;
use crate::{HostId, Network, Port, SocketAddress};

/// What the caller is to do for the connection manager.
#[derive(Debug, PartialEq, Eq)]
pub enum Output {
    /// Have the gateway look for an address, and report to [`RdmaCm::handle_found`] if it is there.
    Seek(std::net::Ipv4Addr),
    /// A MAD to send once. The connection manager does its own retries.
    Packet { port: PortId, peer: Peer, mad: Mad },
    /// A query for the subnet administrator. Its outcome goes to [`RdmaCm::handle_answer`].
    Query { port: PortId, peer: Peer, mad: Mad, timeout: Duration, retries: u32 },
    /// An event has been queued.
    Wake(ChannelId),
    /// A line for the log, which says why an operation on the channel failed.
    Explain(ChannelId, String),
    /// A line for the log that reports progress, which a script may wait for.
    Note(ChannelId, String),
    /// A request has reached this channel's listener only because it was held for it.
    ListenedLate(ChannelId),
    /// Why a host has turned a request away.
    Refusal(HostId, String),
}

/// An option of `rdma_set_option`.
#[derive(Clone, Copy, Debug)]
pub enum Setting {
    TypeOfService(u8),
    ReuseAddress(bool),
    FamilyOnly(bool),
    AckTimeout(u8),
}

/// What a query to the subnet administrator is for.
#[derive(Clone, Copy)]
enum Purpose {
    Route(Handle),
    Group(GroupId),
}

/// The record that a query got, or its errno and the cause.
type Answer<R> = Result<R, (Errno, String)>;

/// Every host's ids, event channels and multicast memberships.
#[derive(Default)]
pub struct RdmaCm {
    ids: Table<Id>,
    channels: HashMap<ChannelId, Channel>,
    channels_by_host: HashMap<HostId, HashSet<ChannelId>>,
    connections: Connections,
    bindings: BTreeMap<(PortSpace, u16, HostId), Vec<Handle>>,
    /// Drivers' listeners, whose service ids are in no port space.
    services: HashMap<(HostId, u64), Handle>,
    last_request: u64,
    last_port_number: u16,
    resolving: BTreeSet<(Instant, Handle)>,
    early: Vec<Early>,
    rejects_early: bool,
    groups: Groups,
    queries: HashMap<u32, Purpose>,
    last_query: u32,
    outputs: VecDeque<Output>,
}

impl RdmaCm {
    /// One that holds no request for a late listener.
    pub fn without_graces() -> Self {
        Self { rejects_early: true, ..Self::default() }
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        let packet = self.connections.poll_transmit();
        packet
            .map(|(port, peer, message)| Output::Packet { port, peer, mad: message.emit() })
            .or_else(|| self.outputs.pop_front())
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.resolving
            .first()
            .map(|(deadline, _)| *deadline)
            .into_iter()
            .chain(self.connections.poll_timeout())
            .chain(self.early_timeout())
            .min()
    }

    pub fn handle_timeout(&mut self, network: &impl Network, now: Instant) {
        while let Some((connection, change)) = self.connections.handle_timeout(now) {
            self.report(network, connection, change, now);
        }
        self.give_up_resolving(network, now);
        self.release_due(network, now);
    }

    /// Takes a connection manager's MAD that has come to a port.
    pub fn handle_packet(
        &mut self,
        network: &impl Network,
        port: PortId,
        peer: Peer,
        mad: &Mad,
        now: Instant,
    ) {
        let Some((port, message)) = network.port(port).zip(Message::parse(mad)) else { return };
        if matches!(message.body, Body::Reject(_)) {
            self.release_from(network, port.id, peer, now);
        }
        if !self.hold_if_early(port, peer, message, now) && !self.ask_again_if_early(network, &message, now) {
            self.handle_message(network, port, peer, message, now);
        }
    }

    fn handle_message(
        &mut self,
        network: &impl Network,
        port: Port,
        peer: Peer,
        message: Message,
        now: Instant,
    ) {
        if let Some((connection, change)) = self.connections.handle_message(network, port, peer, message, now)
        {
            self.report(network, connection, change, now);
        }
    }

    /// Takes the response to the query whose transaction id ends in `number`, or `None` if none came.
    pub fn handle_answer(&mut self, network: &impl Network, number: u32, response: Option<&[u8]>) {
        match self.queries.remove(&number) {
            Some(Purpose::Route(handle)) => self.finish_route(network, handle, answer(response)),
            Some(Purpose::Group(group)) => self.finish_group_query(network, group, answer(response)),
            None => {}
        }
    }

    /// Call it when a port's state, LID or tables may have changed.
    pub fn handle_port_changes(&mut self, network: &impl Network) {
        self.resolve_waiting(network);
        self.follow_groups_ports(network);
    }

    /// The id that a program names, which must be one of this channel's.
    pub fn find(&self, channel: ChannelId, number: u32) -> Result<Handle, VerbError> {
        match self.ids.get(number).filter(|id| !id.is_unannounced) {
            Some(id) if id.channel == channel => Ok(Handle(number)),
            Some(_) => Err(VerbError::invalid("the id belongs to another event channel")),
            None => Err(VerbError::new(Errno::NOENT, "the id does not exist")),
        }
    }

    pub fn create_id(
        &mut self,
        channel: ChannelId,
        tag: u64,
        space: PortSpace,
        qp_type: QpType,
    ) -> Result<Handle, VerbError> {
        let qp_type = match space {
            PortSpace::Tcp | PortSpace::Sdp => QpType::Rc,
            PortSpace::Udp | PortSpace::Ipoib => QpType::Ud,
            PortSpace::Ib => qp_type,
        };
        self.add_id(Id { tag, ..Id::new(channel, self.channels[&channel].host, space, qp_type) })
    }

    fn add_id(&mut self, id: Id) -> Result<Handle, VerbError> {
        let channel = id.channel;
        let handle = Handle(self.ids.insert(id, "connection ids")?);
        self.channel(channel).ids.insert(handle);
        Ok(handle)
    }

    /// Ends whatever the id is doing. Returns how many events the program has read for it.
    pub fn destroy_id(&mut self, network: &impl Network, handle: Handle, now: Instant) -> u32 {
        for membership in self.id(handle).memberships.clone() {
            self.leave(network, membership);
        }
        // Requests that the program has not heard of go with their listener.
        for unread in self.take_events(handle, |_| true).into_iter().filter_map(|queued| queued.new_id()) {
            self.destroy_id(network, unread, now);
        }
        self.set_state(handle, State::Idle);
        self.unbind(handle);
        let id = self.ids.remove(handle.0);
        self.channel(id.channel).ids.remove(&handle);
        if let Some(connection) = id.connection {
            self.connections.destroy(connection, now);
        }
        id.events_read
    }

    pub fn set(&mut self, handle: Handle, setting: Setting) -> Result<(), VerbError> {
        let id = self.id_mut(handle);
        match setting {
            Setting::TypeOfService(value) => id.type_of_service = value,
            Setting::ReuseAddress(reuse)
                if id.state == State::Idle || reuse && id.state != State::Listening =>
            {
                id.reuses_address = reuse;
            }
            Setting::FamilyOnly(only) if matches!(id.state, State::Idle | State::Bound) => {
                id.is_family_only = Some(only)
            }
            Setting::AckTimeout(timeout) if id.qp_type == QpType::Rc => id.ack_timeout = Some(timeout),
            Setting::AckTimeout(_) => return Err(VerbError::invalid("only an RC id has an ACK timeout")),
            Setting::ReuseAddress(_) | Setting::FamilyOnly(_) => return Err(id.refuse()),
        }
        Ok(())
    }

    pub fn location(&self, handle: Handle) -> Location {
        self.id(handle).location
    }

    pub fn service_id(&self, handle: Handle, address: &SocketAddress) -> u64 {
        self.id(handle).service_id(address)
    }

    fn id(&self, handle: Handle) -> &Id {
        &self.ids[handle.0]
    }

    fn id_mut(&mut self, handle: Handle) -> &mut Id {
        &mut self.ids[handle.0]
    }

    /// Also calls off whatever the old state was waiting for.
    fn set_state(&mut self, handle: Handle, state: State) {
        match std::mem::replace(&mut self.id_mut(handle).state, state) {
            State::ResolvingAddress(deadline) => drop(self.resolving.remove(&(deadline, handle))),
            State::ResolvingRoute(query) => drop(self.queries.remove(&query)),
            _ => {}
        }
        if let State::ResolvingAddress(deadline) = state {
            self.resolving.insert((deadline, handle));
        }
    }

    fn explain(&mut self, handle: Handle, text: String) {
        self.outputs.push_back(Output::Explain(self.id(handle).channel, text));
    }

    /// Asks the subnet administrator, and returns the query's number. `timeout` is shared among the tries.
    fn query<R: Record>(
        &mut self,
        network: &impl Network,
        port: &Port,
        (method, record, mask): (Method, R, u64),
        timeout: Duration,
        purpose: Purpose,
    ) -> u32 {
        const TRIES: u32 = 10;
        self.last_query = self.last_query.wrapping_add(1);
        self.queries.insert(self.last_query, purpose);
        let header =
            SaHeader { transaction: self.last_query.into(), ..SaHeader::request(method, R::ATTRIBUTE, mask) };
        let pkey_index = network.pkey_index(port.id, Pkey::DEFAULT).unwrap_or(0);
        self.outputs.push_back(Output::Query {
            port: port.id,
            peer: Peer { lid: port.sm_lid, qpn: Qpn::GENERAL, sl: port.sm_sl, pkey_index, ..Peer::default() },
            mad: header.with(&record),
            timeout: (timeout / TRIES).max(Duration::from_millis(1)),
            retries: TRIES,
        });
        self.last_query
    }
}

fn answer<R: Record>(response: Option<&[u8]>) -> Answer<R> {
    use softib_wire::sa::status::NO_RECORDS;
    let Some((header, data)) = response.and_then(SaHeader::split) else {
        return Err((
            Errno::TIMEDOUT,
            "no subnet administrator answered; is a subnet manager running?".into(),
        ));
    };
    match header.status {
        Status::OK => {
            R::decode(data).ok_or((Errno::IO, "the subnet administrator's answer is cut short".into()))
        }
        NO_RECORDS => Err((Errno::INVAL, "the subnet administrator knows of none".into())),
        // The port's MAD layer gives this status when no program has registered for the query.
        Status::UNSUPPORTED_ATTRIBUTE => {
            Err((Errno::INVAL, "no subnet administrator is running at the port's SM LID any more".into()))
        }
        status => Err((Errno::INVAL, format!("the subnet administrator refused, with {status}"))),
    }
}

/// The port that an id uses, as it is now.
fn port_of(network: &impl Network, attachment: &Attachment) -> Port {
    network.port(attachment.port).expect("only hosts' ports are attached to")
}
