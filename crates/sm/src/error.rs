//! Why a subnet did not come up.

use softib_route::RouteError;
use softib_wire::mad::Status;
use softib_wire::smp::MAX_HOPS;
use softib_wire::{Guid, Lid};

/// Each `place` names a node and a port, and is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{place}, where the subnet manager sits, has no link; cable it, or use another port")]
    NoLink { place: String },
    #[error("{place} did not answer a request to {task}, sent {attempts} times; check its link")]
    NoAnswer { place: String, task: &'static str, attempts: u8 },
    #[error("{place} refused a request to {task}, with {status}")]
    Refused { place: String, task: &'static str, status: Status },
    #[error("{place} reports {what}")]
    Malformed { place: String, what: &'static str },
    #[error("two nodes have the GUID {guid}, one of them on {place}; give each node its own")]
    DuplicateGuid { guid: Guid, place: String },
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
    #[error(transparent)]
    Routing(#[from] RouteError),
}
