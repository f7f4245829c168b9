//! The ways in which a try at a request can end short of its completion.

use crate::verbs::Status;

/// Why a request did not complete.
#[derive(Debug)]
pub(crate) enum Halt {
    /// Another process is in the way. Nothing was sent.
    Busy,
    /// The responder had no receive, and gave this RNR timer.
    NoReceive(u8),
    /// The request, or its answer, was dropped.
    NoAnswer(String),
    /// A cable lost one of its packets, or its answer. Only RC says so.
    Lost(Box<Loss>),
    Failed(Status, String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    Counted,
    /// Made before an RNR timer is up, in case a receive has been posted. If none has, it leaves no
    /// trace. It stands for the credits by which adapters avoid such waits.
    Early,
}

#[derive(Debug)]
pub struct Loss {
    pub why: String,
    /// A later packet showed the gap, so the requester need not wait for its timer.
    pub is_noticed: bool,
    /// Some packets got through, which gives the requester all its retries again.
    pub has_advanced: bool,
}
