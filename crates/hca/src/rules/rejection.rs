//! Why a responder does not carry a request out: what it answers, and what the log says.

use softib_wire::Mtu;
use softib_wire::transport::Psn;

use super::inbound::Inbound;
use super::keys::{Claim, KeyFault};
use crate::verbs::{Access, Operation, QpState, Rkey, Status};
use crate::words::{Count, counted};

/// The ways in which a reliable responder refuses a request (IBA 9.9.3). Each puts both QPs in error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nak {
    Access,
    InvalidRequest,
    Operation,
}

impl Nak {
    /// The status of the requester's completion.
    pub fn status(self) -> Status {
        match self {
            Self::Access => Status::RemoteAccess,
            Self::InvalidRequest => Status::RemoteInvalidRequest,
            Self::Operation => Status::RemoteOperation,
        }
    }

    /// For a request whose receive has completed with this error.
    pub fn after_receive(status: Status) -> Self {
        match status {
            Status::LocalLength => Self::InvalidRequest,
            Status::LocalAccess => Self::Access,
            _ => Self::Operation,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Rejection {
    State(QpState),
    Qkey {
        expected: u32,
    },
    Sequence {
        expected: Psn,
    },
    Mtu {
        own: Mtu,
    },
    /// The QP lacks these.
    Rights(Access),
    /// It takes only so many reads and atomics at a time.
    NoResources(u8),
    Misaligned(u64),
    Key(Box<(KeyFault, Claim)>),
    Invalidation(Rkey),
}

impl Rejection {
    /// `None` if the request is dropped with no answer.
    pub fn nak(&self) -> Option<Nak> {
        match self {
            Self::State(_) | Self::Qkey { .. } | Self::Sequence { .. } => None,
            Self::Key(_) => Some(Nak::Access),
            _ => Some(Nak::InvalidRequest),
        }
    }

    /// The names are those of the two QPs. The text is for the requester's line in the log.
    pub fn explain(&self, request: &Inbound, requester: &str, responder: &str) -> String {
        match self {
            Self::State(state) => format!("{responder} is in state {state}, and receives nothing"),
            Self::Qkey { expected } => {
                format!(
                    "it carries Q_Key {:#x}, and {responder} expects Q_Key {expected:#x}",
                    request.qkey.unwrap_or(0)
                )
            }
            Self::Sequence { expected } => format!(
                "the two QPs disagree on the starting PSN: this one sends {} (sq_psn), and {responder} expects {expected} (rq_psn)",
                request.psn
            ),
            Self::Mtu { own } => format!(
                "the two QPs disagree on the path MTU, {} here and {} on {responder}, and the message has {}",
                Count(request.mtu.bytes()),
                Count(own.bytes()),
                counted(request.length, "byte")
            ),
            Self::Rights(needs) => format!("the qp_access_flags of {responder} lack {needs}"),
            Self::NoResources(0) => {
                format!("the max_dest_rd_atomic of {responder} is 0, so it takes no reads or atomics")
            }
            Self::NoResources(allowed) => {
                format!(
                    "{responder} had as many reads and atomics in flight as its max_dest_rd_atomic of {allowed}"
                )
            }
            Self::Misaligned(address) => {
                format!("the address {address:#x} on {responder} is not aligned to 8 bytes")
            }
            Self::Key(details) => {
                let verb = match request.operation {
                    Operation::Read(_) => "read",
                    Operation::CompareSwap { .. } | Operation::FetchAdd { .. } => "updated",
                    _ => "wrote",
                };
                format!("{requester} {verb} {}, on {responder}", details.0.explain(&details.1))
            }
            Self::Invalidation(rkey) => {
                format!(
                    "{rkey} is not that of a type 2 window bound to {responder}, nor of a fast-registered region"
                )
            }
        }
    }
}

/// Why a receive cannot take a message.
#[derive(Debug, PartialEq, Eq)]
pub enum ReceiveFault {
    Key(Box<(KeyFault, Claim)>),
    TooShort { room: u32, length: u32, has_grh: bool },
}

impl ReceiveFault {
    /// The status of the receive's completion, and the reason.
    #[cold]
    pub fn explain(&self) -> (Status, String) {
        match self {
            Self::Key(details) => {
                (Status::LocalProtection, format!("it was to take {}", details.0.explain(&details.1)))
            }
            &Self::TooShort { room, length, has_grh } => {
                let grh = if has_grh { ", counting the 40 that UD reserves for a GRH" } else { "" };
                let (room, length) = (counted(room, "byte"), Count(length));
                (
                    Status::LocalLength,
                    format!("its buffer of {room} is too short for a message of {length}{grh}"),
                )
            }
        }
    }
}
