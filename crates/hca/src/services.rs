//! What an adapter needs of the daemon.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use softib_fabric::{Frame, NodeId};
use softib_shm::switchboard::ClientId;
use softib_verbs::Hazard;
use softib_wire::message::QpMad;
use softib_wire::transport::Qpn;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::peer::{Identity, PeerFiles};
use crate::request::CallSite;
use crate::verbs::Group;

/// The data path calls the daemon only to meet a new peer or a gateway, when a group's members have changed, and for a MAD, a
/// recording, a capture or a scenario that counts bytes.
pub trait Services: Send + Sync {
    /// Another client's identity and files, or `None` if it has gone.
    fn meet(&self, client: ClientId) -> io::Result<Option<(Identity, PeerFiles)>>;
    /// The first of a run of QP numbers for this client's `block`th block of handles.
    fn claim_qpns(&self, block: u32) -> io::Result<Option<Qpn>>;
    /// Records that a QP takes a group's packets, or no longer does.
    fn attach(&self, qpn: Qpn, group: Group, is_attached: bool) -> io::Result<()>;
    /// The QPs that are attached to a group, all over the fabric.
    fn members(&self, group: Group) -> io::Result<Vec<(NodeId, Qpn)>>;
    /// Sends a UD QP's MAD to a QP1.
    fn send_mad(&self, mad: QpMad);
    /// The MADs that have come for the QPs which have sent any.
    fn take_mads(&self) -> Vec<QpMad>;
    /// A new connection to the gateway, or `None` if none runs.
    fn meet_gateway(&self) -> io::Result<Option<OwnedFd>>;
    /// Logs why something failed.
    fn explain(&self, text: String);
    /// Logs something that is no fault.
    fn note(&self, text: String);
    /// Logs a hazard, with what the program should do instead.
    fn report_hazard(&self, kind: Hazard, text: String, cure: &str, site: CallSite);
    fn is_recording(&self) -> bool;
    fn record(&self, entry: &RecordedRequest);
    fn capture(&self, frames: Vec<Frame>);
    /// Returns once the steps that waited for the bytes sent so far have been taken.
    fn await_scenario(&self);
    /// Hangs up when the daemon ends, or the host fails.
    fn connection(&self) -> BorrowedFd<'_>;
}

/// The daemon's answer to a request to open a device.
pub struct Opening {
    pub identity: Identity,
    pub fabric: OwnedFd,
    pub switchboard: OwnedFd,
    /// The daemon makes the segment, so that the program's own limit on the size of files does not apply.
    pub segment: OwnedFd,
    /// The device is for a host's own interfaces, and has no user's program to check.
    pub is_driver: bool,
}

/// One request of a recording. Times are nanoseconds.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RecordedRequest {
    /// The requester's client, and then the responder's.
    pub clients: [u32; 2],
    /// Their nodes.
    pub nodes: [u32; 2],
    pub bytes: u64,
    pub began: u64,
    pub ended: u64,
    /// When the requester's device last gave completions to the program.
    pub polled: u64,
    /// The processor time that the posting thread used since its last request.
    pub computed: u64,
    /// 1 if the bytes come from the responder.
    pub fetches: u16,
    /// 1 unless the request is a write that makes no completion at the responder.
    pub is_announced: u16,
    pub sl: u32,
}
