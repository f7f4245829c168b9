//! What programs are told, and what they give when they connect or accept.

use softib_verbs::Address;
use softib_wire::transport::Qpn;

/// The numbers are those of `enum rdma_cm_event_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    AddressResolved = 0,
    AddressError = 1,
    RouteResolved = 2,
    RouteError = 3,
    ConnectRequest = 4,
    ConnectResponse = 5,
    Unreachable = 7,
    Rejected = 8,
    Established = 9,
    Disconnected = 10,
    MulticastJoin = 12,
    MulticastError = 13,
    TimewaitExit = 15,
}

/// What `rdma_get_cm_event` gives a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    /// The program's own name for the id or the membership. For a connect request, the listener's tag.
    pub tag: u64,
    /// The id or the membership. For a connect request, the new id.
    pub handle: u32,
    /// A negative errno, or the reason that the other end gave.
    pub status: i32,
    /// Datagram ids use only the private data.
    pub parameters: Parameters,
    /// Set for every event of a datagram id.
    pub datagrams: Option<Datagrams>,
}

/// One end's connection parameters. In an event, the RDMA read limits are as the event's receiver sees them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parameters {
    pub qpn: Qpn,
    pub qkey: u32,
    pub private: Vec<u8>,
    pub has_srq: bool,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub flow_control: bool,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    pub options: VendorOptions,
}

/// The values of enhanced connection establishment (ECE), which are passed on unread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VendorOptions {
    pub vendor: u32,
    pub options: u32,
}

/// Where to send datagrams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Datagrams {
    pub qpn: Qpn,
    pub qkey: u32,
    pub address: Address,
}

impl Event {
    pub(crate) fn new(kind: EventKind) -> Self {
        Self { kind, tag: 0, handle: 0, status: 0, parameters: Parameters::default(), datagrams: None }
    }

    pub(crate) fn failure(kind: EventKind, errno: rustix::io::Errno) -> Self {
        Self { status: -errno.raw_os_error(), ..Self::new(kind) }
    }

    pub(crate) fn with_private(self, private: &[u8]) -> Self {
        Self { parameters: Parameters { private: private.to_vec(), ..self.parameters }, ..self }
    }
}
