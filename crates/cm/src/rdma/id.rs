//! An `rdma_cm_id`: the socket of the RDMA connection manager.

use std::time::Instant;

use softib_verbs::VerbError;
use softib_wire::sa::PathRecord;
use softib_wire::{Gid, Guid, Pkey, PortId};

use super::{ChannelId, Job};
use crate::ib::ConnectionId;
use crate::{HostId, Port, SocketAddress};

/// An id's number. The lowest free one is used, since librdmacm keeps a table by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle(pub u32);

/// The part of a service id that lies above the port number (IBA annex A11).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PortSpace {
    /// Its requests start with a Hello, which holds the addresses and which the id's owner writes and reads.
    Sdp = 0x001,
    Ipoib = 0x002,
    Tcp = 0x106,
    Udp = 0x111,
    Ib = 0x13f,
}

impl PortSpace {
    pub fn from_code(code: u64) -> Option<Self> {
        [Self::Sdp, Self::Ipoib, Self::Tcp, Self::Udp, Self::Ib]
            .into_iter()
            .find(|space| *space as u64 == code)
    }

    pub(super) fn service_id(self, port: u16) -> u64 {
        (self as u64) << 16 | u64::from(port)
    }
}

/// The kind of QP that an id is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpType {
    /// A listener takes any request.
    Unspecified,
    Rc,
    Uc,
    Ud,
    /// A type that the adapter does not support.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Idle,
    Bound,
    /// The id waits for a port to come up, until this deadline.
    ResolvingAddress(Instant),
    AddressResolved,
    /// Holds the number of the path query.
    ResolvingRoute(u32),
    RouteResolved,
    Listening,
    Connecting,
    Disconnected,
}

/// The port that an id uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub(super) port: PortId,
    pub node_guid: Guid,
    pub port_number: u8,
    pub pkey: Pkey,
    pub gid: Gid,
}

impl Attachment {
    /// `address` is of the id's family.
    pub(super) fn new(port: &Port, pkey: Pkey, address: &SocketAddress) -> Self {
        Self {
            port: port.id,
            node_guid: port.node_guid,
            port_number: port.number,
            pkey,
            gid: port.gid_for(address),
        }
    }
}

/// An id's addresses, port and path, as far as they are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Location {
    pub source: Option<SocketAddress>,
    pub destination: Option<SocketAddress>,
    pub attachment: Option<Attachment>,
    pub destination_gid: Gid,
    pub path: Option<PathRecord>,
}

pub(super) struct Id {
    pub channel: ChannelId,
    pub host: HostId,
    /// The program's own name for the id. An id made by a request has none until it is accepted, and
    /// gets no events until then.
    pub tag: u64,
    /// A connect request made the id, and the program has yet to read that event, so it cannot name the id.
    pub is_unannounced: bool,
    pub space: PortSpace,
    pub qp_type: QpType,
    pub state: State,
    pub location: Location,
    /// The port number that the id holds.
    pub binding: Option<(PortSpace, u16)>,
    pub connection: Option<ConnectionId>,
    pub memberships: Vec<u32>,
    pub qkey: Option<u32>,
    pub type_of_service: u8,
    pub ack_timeout: Option<u8>,
    pub reuses_address: bool,
    pub is_family_only: Option<bool>,
    /// What the id is for, if it is a driver's.
    pub job: Option<Box<Job>>,
    /// How many more requests may wait to be read.
    pub backlog: u32,
    pub events_queued: u32,
    pub events_read: u32,
}

impl Id {
    pub fn new(channel: ChannelId, host: HostId, space: PortSpace, qp_type: QpType) -> Self {
        Self {
            channel,
            host,
            tag: 0,
            is_unannounced: false,
            space,
            qp_type,
            state: State::Idle,
            location: Location::default(),
            binding: None,
            connection: None,
            memberships: Vec::new(),
            qkey: None,
            type_of_service: 0,
            ack_timeout: None,
            reuses_address: false,
            is_family_only: None,
            job: None,
            backlog: 0,
            events_queued: 0,
            events_read: 0,
        }
    }

    pub fn attachment(&self) -> Result<Attachment, VerbError> {
        self.location.attachment.ok_or_else(|| {
            VerbError::invalid(
                "the id has no device: bind it to an interface's address, or resolve an address",
            )
        })
    }

    pub fn service_id(&self, address: &SocketAddress) -> u64 {
        match address {
            SocketAddress::Ip(address) => self.space.service_id(address.port()),
            SocketAddress::Ib(address) => address.service_id,
        }
    }

    pub fn is_native(&self) -> bool {
        matches!(self.location.source, Some(SocketAddress::Ib(_)))
    }

    pub fn expect(&self, states: &[State]) -> Result<(), VerbError> {
        if states.contains(&self.state) { Ok(()) } else { Err(self.refuse()) }
    }

    pub fn refuse(&self) -> VerbError {
        VerbError::invalid(match self.state {
            State::Idle => "the id is not bound yet",
            State::Bound => "the id is bound, and has resolved no address",
            State::ResolvingAddress(_) => "the id is still resolving an address",
            State::AddressResolved => "the id has resolved an address, and no route",
            State::ResolvingRoute(_) => "the id is still resolving a route",
            State::RouteResolved => "the id has resolved a route already, and is not connected",
            State::Listening => "the id is listening",
            State::Connecting => "the id has been used for a connection already",
            State::Disconnected => "the id has been disconnected",
        })
    }

    /// The id's destination, as the log shows it.
    pub fn destination(&self) -> String {
        self.location.destination.map(|address| address.to_string()).unwrap_or_default()
    }
}
