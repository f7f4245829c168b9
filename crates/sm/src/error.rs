//! What can be wrong with a subnet, or with a part of it.

use softib_route::RouteError;
use softib_wire::mad::Status;
use softib_wire::smp::MAX_HOPS;
use softib_wire::{Guid, Lid};

/// A fault that the manager found. Each `place` names a node and a port, and is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{place}, where the subnet manager sits, has no link; cable it, or use another port")]
    NoLink { place: String },
    #[error(
        "{place} did not answer a request to {task}, sent {attempts} times; check the node, its link and \
         its M_Key"
    )]
    NoAnswer { place: String, task: &'static str, attempts: u32 },
    #[error("{place} refused a request to {task}, with {status}")]
    Refused { place: String, task: &'static str, status: Status },
    #[error("{place} reports {what}")]
    Reports { place: String, what: &'static str },
    #[error("the link between {place} and {peer} went down")]
    LinkDown {
        place: String,
        peer: String,
        /// The GUIDs of the end ports that own its known ends.
        guids: Vec<Guid>,
    },
    #[error("{place} has the GUID {guid}, as {holder} does, and is left out; give each its own")]
    DuplicateGuid { guid: Guid, place: String, holder: String },
    #[error("{place} has an M_Key other than this manager's, and is left out; set m_key to match")]
    ForeignMKey { place: String },
    #[error(
        "the subnet manager on {place} has an SM_Key other than this one's, so neither can hand over to \
         the other; set sm_key to match"
    )]
    ForeignSmKey { place: String },
    #[error("the subnet manager on {place} is a master too; nothing is set until it hands over or stops")]
    SecondMaster { place: String },
    #[error("{place} has room for {room} P_Keys, not {wanted}; put it in fewer partitions")]
    TooManyPkeys { place: String, room: usize, wanted: usize },
    #[error(
        "{place} is new on a partitioned subnet, and this manager was given no partitions, so it is only a \
         limited member of the default one; give --partitions to decide"
    )]
    UnknownPkeys { place: String },
    #[error(
        "{place} is new on a partitioned subnet, and this manager was given no partitions, so it keeps the \
         P_Keys that it came with; give --partitions to decide"
    )]
    OwnPkeys { place: String },
    #[error("the multicast group {mgid} of the partitions was not made: {reason}")]
    Group { mgid: String, reason: String },
    #[error(
        "what is cabled to {place} is more than {MAX_HOPS} links from the subnet manager, the most that a \
         directed route can cross; shorten the longest chain of switches"
    )]
    TooDeep { place: String },
    #[error(
        "no LID is left for {place}: the subnet has room for {limit}, and each switch and adapter port \
         needs one, or more with an LMC; use fewer nodes or a smaller LMC"
    )]
    OutOfLids { place: String, limit: Lid },
    #[error("the forwarding tables failed their check, and were not loaded: {0}")]
    UnsoundTables(String),
    #[error("too many nodes failed in one sweep; the last: {0}")]
    Unsteady(Box<Error>),
    #[error(transparent)]
    Routing(#[from] RouteError),
}
