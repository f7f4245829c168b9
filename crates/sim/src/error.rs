//! Why a simulation cannot start. Users' text is held ready to print.

use softib_plan::grouped;

pub const MAX_MESSAGES: usize = 10_000_000;
pub const MAX_DEPENDENCIES: usize = 50_000_000;
pub const MAX_PACKETS: u64 = 5_000_000_000;
pub const MAX_MESSAGE_BYTES: u64 = 1 << 40;
/// The longest simulated time. Picoseconds fill 64 bits at eighteen times this.
pub const MAX_SECONDS: f64 = 1e6;

/// Why a simulation cannot start.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SimError {
    #[error("{0}")]
    Invalid(String),
    #[error("the model has no parameter {name}; it has {known}")]
    NoParameter { name: String, known: String },
    #[error("line {line}: {cause}")]
    InFile { line: usize, cause: String },
    #[error("the traffic has {} {what}, and the limit is {}; send less{}, or use fewer ranks with --ranks, --rails or --hosts", grouped(*.count), grouped(*.limit), if *.what == "packets" { " with --size" } else { " often" })]
    TooMany { what: &'static str, count: u64, limit: u64 },
    #[error(
        "the traffic could last over {MAX_SECONDS} simulated seconds, which is the limit; shorten its delays, or raise its rates"
    )]
    TooLong,
    #[error("the route from {from} to {to} does not arrive; `softib check` says why")]
    NoRoute { from: String, to: String },
    #[error(
        "{from} and {to} are in different subnets, and the simulator has no model of a router; choose the hosts of one \
         subnet with --hosts"
    )]
    OtherSubnet { from: String, to: String },
}

impl SimError {
    pub(crate) fn limit(what: &'static str, count: u64, limit: u64) -> Result<(), Self> {
        if count > limit { Err(Self::TooMany { what, count, limit }) } else { Ok(()) }
    }
}
