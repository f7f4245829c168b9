//! One end of a connection: its state, and the QP settings that the two ends have agreed.

use std::time::{Duration, Instant};

use softib_verbs::{Access, Address, VerbError};
use softib_wire::cm::{Body, Message, Transport};
use softib_wire::message::Peer;
use softib_wire::sa::PathRecord;
use softib_wire::transport::{Psn, Qpn};
use softib_wire::{Gid, Guid, Lid};

use crate::{Handle, Port};

/// The architecture's states (IBA 12.9.5), less those that only record an MRA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Idle,
    RequestSent,
    RequestReceived,
    ReplySent,
    ReplyReceived,
    Established,
    DisconnectSent,
    DisconnectReceived,
    /// Packets of the old connection may still be on the fabric.
    TimeWait,
    LookupSent,
    LookupReceived,
}

impl State {
    pub fn refuse(self) -> VerbError {
        VerbError::invalid(match self {
            Self::Idle => "the connection has been rejected, has timed out or has ended",
            Self::RequestSent | Self::LookupSent => "the other end has not answered yet",
            Self::RequestReceived | Self::LookupReceived => "the request has not been accepted yet",
            Self::ReplySent => "the request has been accepted already",
            Self::ReplyReceived => "the reply has not been confirmed yet",
            Self::Established => "the connection is established",
            Self::DisconnectSent | Self::DisconnectReceived | Self::TimeWait => "the connection is ending",
        })
    }
}

/// Identifies the other end, so that a repeated request or lookup, or a stale connection, is recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PeerIdentity {
    Id(Guid, u32),
    Qp(Guid, Qpn),
    Lookup(Lid, Option<Gid>, u32),
}

/// One end of a connection, or of a service id lookup (SIDR).
pub struct Connection {
    pub owner: Handle,
    pub state: State,
    pub port: Port,
    pub peer: Peer,
    pub path: PathRecord,
    pub transport: Transport,
    pub transaction: u64,
    pub remote_id: u32,
    pub identities: Vec<PeerIdentity>,
    pub local_qpn: Qpn,
    pub remote_qpn: Qpn,
    pub receive_psn: Psn,
    pub send_psn: Psn,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    pub ack_timeout: u8,
    /// How long the other end may take to answer, and how often it is asked again.
    pub retry: (Duration, u8),
    pub timer: Option<Timer>,
    /// How often its request has been sent again after a rejection.
    pub repeats: u8,
}

/// The deadline of a connection's present state.
pub struct Timer {
    pub deadline: Instant,
    pub interval: Duration,
    pub retries: u8,
    /// The message that is sent again. The TimeWait state has none.
    pub message: Option<Box<Message>>,
}

/// A state that a QP passes through before it can send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Init,
    ReadyToReceive,
    ReadyToSend,
}

/// The QP attributes for one [`Stage`]. Attributes that do not apply to that stage are `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpSettings {
    pub port: Option<u8>,
    pub pkey_index: Option<u16>,
    pub qkey: Option<u32>,
    pub access: Option<Access>,
    pub address: Option<Address>,
    pub path_mtu: Option<u8>,
    pub remote_qpn: Option<Qpn>,
    pub receive_psn: Option<Psn>,
    pub send_psn: Option<Psn>,
    pub responder_resources: Option<u8>,
    pub initiator_depth: Option<u8>,
    pub min_rnr_timer: Option<u8>,
    pub timeout: Option<u8>,
    pub retry_count: Option<u8>,
    pub rnr_retry_count: Option<u8>,
}

impl Connection {
    /// `path` leads from `port` to the other end.
    pub fn new(port: Port, pkey_index: u16, path: PathRecord) -> Self {
        let Address { dlid: lid, sl, source_path_bits: path_bits, global, .. } = port.address(&path);
        let gid = global.map(|route| route.dgid);
        Self {
            owner: Handle(0),
            state: State::Idle,
            port,
            peer: Peer { lid, qpn: Qpn::GENERAL, sl, pkey_index, path_bits, gid },
            path,
            transport: Transport::RC,
            transaction: 0,
            remote_id: 0,
            identities: Vec::new(),
            local_qpn: Qpn::default(),
            remote_qpn: Qpn::default(),
            receive_psn: Psn::default(),
            send_psn: Psn::default(),
            responder_resources: 0,
            initiator_depth: 0,
            retry_count: 0,
            rnr_retry_count: 0,
            ack_timeout: (path.lifetime + 1).min(31),
            retry: (Duration::ZERO, 0),
            timer: None,
            repeats: 0,
        }
    }

    pub fn message(&self, body: Body) -> Message {
        Message { transaction: self.transaction, modifier: 0, body }
    }

    pub fn qp_settings(&self, stage: Stage) -> Result<QpSettings, VerbError> {
        use State::*;
        let knows_peer = matches!(self.state, RequestReceived | ReplySent | ReplyReceived | Established);
        let if_reliable = |value| (self.transport == Transport::RC).then_some(value);
        match stage {
            Stage::Init if knows_peer || self.state == RequestSent => Ok(QpSettings {
                port: Some(self.port.number),
                pkey_index: Some(self.peer.pkey_index),
                access: Some(match self.responder_resources {
                    0 => Access::REMOTE_WRITE,
                    _ => Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC,
                }),
                ..QpSettings::default()
            }),
            Stage::ReadyToReceive if knows_peer => Ok(QpSettings {
                address: Some(self.port.address(&self.path)),
                path_mtu: Some(self.path.mtu),
                remote_qpn: Some(self.remote_qpn),
                receive_psn: Some(self.receive_psn),
                responder_resources: if_reliable(self.responder_resources),
                min_rnr_timer: if_reliable(0),
                ..QpSettings::default()
            }),
            Stage::ReadyToSend if knows_peer => Ok(QpSettings {
                send_psn: Some(self.send_psn),
                initiator_depth: if_reliable(self.initiator_depth),
                timeout: if_reliable(self.ack_timeout),
                retry_count: if_reliable(self.retry_count),
                rnr_retry_count: if_reliable(self.rnr_retry_count),
                ..QpSettings::default()
            }),
            _ => Err(self.state.refuse()),
        }
    }
}

/// A time field, rounded to a power of two of milliseconds as Linux rounds it.
pub fn duration(exponent: u8) -> Duration {
    Duration::from_millis(1 << exponent.min(31).saturating_sub(8))
}

/// The exponent nearest to a packet's round trip plus an adapter's delay in acknowledging it.
pub fn ack_timeout(ack_delay: u8, lifetime: u8) -> u8 {
    let round_trip = lifetime + 1;
    (round_trip.max(ack_delay) + u8::from(round_trip.abs_diff(ack_delay) <= 1)).min(31)
}
