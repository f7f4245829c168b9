//! The ways in which a try at a request can end short of its completion.

use std::time::Instant;

use crate::attributes::QpAttributes;
use crate::verbs::Status;
use crate::words::counted;

/// Why a request did not complete.
#[derive(Debug)]
pub(crate) enum Halt {
    /// Another process is in the way. Nothing was sent.
    Busy,
    /// The responder had no receive, and gave this RNR timer.
    NoReceive(u8),
    /// The request, or its answer, was dropped.
    NoAnswer(String),
    /// It is going packet by packet, and its flight keeps its timers.
    InFlight(Box<Waiting>),
    /// Its flight is as it was at the last try.
    Unchanged,
    Failed(Status, String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    Counted,
    /// Made before an RNR timer is up, in case a receive has been posted. If none has, it leaves no
    /// trace. It stands for the credits by which adapters avoid such waits.
    Early,
}

/// What a flight waits for.
#[derive(Debug)]
pub struct Waiting {
    /// `None` is for ever.
    pub until: Option<Instant>,
    /// Why there is no answer. `None` if the responder has said that it has no receive.
    pub why_unanswered: Option<String>,
    /// Some packets have just been acknowledged.
    pub is_moving: bool,
    /// Its answers come from a gateway, and may at any moment.
    pub is_foreign: bool,
}

impl Halt {
    pub fn out_of_retries(attributes: &QpAttributes, why: &str) -> Self {
        let tries = counted(attributes.retry_count + 1, "attempt");
        Self::Failed(Status::RetryExceeded, format!("no answer came in {tries}: {why}"))
    }

    pub fn out_of_rnr_retries(attributes: &QpAttributes, receiver: &str) -> Self {
        let why = format!("no receive was posted on {receiver}, and rnr_retry is {}", attributes.rnr_retry);
        Self::Failed(Status::RnrRetryExceeded, why)
    }
}
