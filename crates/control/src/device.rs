//! The requests of an open verbs device.

use serde::{Deserialize, Serialize};
use softib_verbs::{CodePlace, Hazard};
use softib_wire::message::QpMad;
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Lid};

use crate::requests::role;
use crate::{Frame, command};

role!(Device {
    FindPeer => Option<Identity>,
    ClaimQpns => Option<Qpn>,
    Attach => (),
    ListMembers => Vec<Member>,
    BytesReached => (),
    Captured,
    Log,
    ReportHazard,
    SendMad,
    TakeMads => Vec<QpMad>,
    FindGateway => (),
});

/// An open device.
#[derive(Debug, Serialize, Deserialize)]
pub struct Identity {
    pub client: u32,
    pub node: u32,
    /// Its name in the log.
    pub label: String,
}

/// Asks for another client's files, which the reply carries. The reply is `None` if that client is gone.
#[derive(Debug, Serialize, Deserialize)]
pub struct FindPeer {
    pub client: u32,
}

/// Asks for QP numbers for the client's `block`th block of handles. The reply is the first, or `None` if none is left.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClaimQpns {
    pub block: u32,
}

/// Attaches a QP to a multicast group, or detaches it. An `mlid` of 0 stands for any.
#[derive(Debug, Serialize, Deserialize)]
pub struct Attach {
    pub qpn: Qpn,
    pub mlid: Lid,
    pub mgid: Gid,
    pub is_attached: bool,
}

/// Asks for the QPs that are attached to a multicast group.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListMembers {
    pub mlid: Lid,
    pub mgid: Gid,
}

/// A QP that is attached to a group.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub node: u32,
    pub qpn: Qpn,
}

/// Sends an ordinary UD QP's MAD to a QP1. From then on the daemon wakes the device when a MAD comes for that QP.
#[derive(Debug, Serialize, Deserialize)]
pub struct SendMad(pub QpMad);

/// Asks for a connection to the gateway, which the reply carries if one runs.
#[derive(Debug, Serialize, Deserialize)]
pub struct FindGateway;

/// Takes those MADs.
#[derive(Debug, Serialize, Deserialize)]
pub struct TakeMads;

/// The sender has reached the count of bytes that a scenario waits for. The reply comes after that step.
#[derive(Debug, Serialize, Deserialize)]
pub struct BytesReached;

/// Copies of the sender's packets, for captures.
#[derive(Debug, Serialize, Deserialize)]
pub struct Captured(pub Vec<Frame>);

/// A line for the fabric's log.
#[derive(Debug, Serialize, Deserialize)]
pub struct Log(pub command::Log);

/// The program did something that can go wrong on an adapter.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReportHazard {
    pub kind: Hazard,
    /// What happened, with no full stop. It begins as other lines do: "node1 QP 0x12: ...".
    pub text: String,
    /// What the program should do instead, as a sentence with no full stop.
    pub cure: String,
    /// The return address in the function that posted the request, and perhaps a guess at that function's caller.
    pub places: Vec<CodePlace>,
}
