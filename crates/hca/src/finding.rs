//! Hazards as the adapter finds them, and how it words them for the log.

use softib_verbs::Hazard;

use crate::rules::keys::Claim;
use crate::verbs::PageLoss;
use crate::words::counted;

/// What is wrong with one request.
pub(crate) enum Finding {
    SourceChanged,
    SourceFreed,
    SourceDeregistered,
    /// `earlier` describes a read or an atomic.
    Unfenced {
        earlier: String,
        dependence: Dependence,
    },
    /// `ending` says what became of the QP, and `others` counts the signalled requests behind this one.
    Unsent {
        ending: &'static str,
        others: usize,
    },
    /// `owner` names the responder's host or its receive, if the key is not the requester's.
    StaleKey {
        claim: Claim,
        owner: Option<String>,
        cause: PageLoss,
        is_retained: bool,
    },
    TooManyReads {
        in_flight: u8,
        allowed: u8,
        responder: String,
    },
}

/// How a request depends on an earlier read or atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dependence {
    SendsItsResult,
    InlinesItsResult,
    ChangesItsTarget,
}

impl Finding {
    pub fn kind(&self) -> Hazard {
        match self {
            Self::SourceChanged | Self::SourceFreed | Self::SourceDeregistered => Hazard::ChangedSource,
            Self::Unfenced { .. } => Hazard::Unfenced,
            Self::Unsent { .. } => Hazard::UnsentRequests,
            Self::StaleKey { .. } => Hazard::StaleKey,
            Self::TooManyReads { .. } => Hazard::TooManyReads,
        }
    }

    /// Completes a sentence whose subject is the request.
    pub fn problem(&self) -> String {
        let source = |fate| format!("had its source {fate} before the adapter had read it");
        match self {
            Self::SourceChanged => source("changed"),
            Self::SourceFreed => source("freed"),
            Self::SourceDeregistered => source("deregistered"),
            Self::Unfenced { earlier, dependence } => match dependence {
                Dependence::SendsItsResult => {
                    format!("has no fence, and sends what {earlier} has yet to fetch")
                }
                Dependence::InlinesItsResult => {
                    format!("is inline, and so was copied before {earlier} had fetched it")
                }
                Dependence::ChangesItsTarget => {
                    format!("has no fence, and changes what {earlier} has yet to fetch")
                }
            },
            Self::Unsent { ending, others: 0 } => {
                format!("is signalled, and had not been sent when {ending}")
            }
            Self::Unsent { ending, others } => {
                format!(
                    "and {} had not been sent when {ending}",
                    counted(*others as u64, "more signalled request")
                )
            }
            Self::StaleKey { claim, owner, cause, is_retained } => format!(
                "used {}{}, whose memory at {:#x} was {cause} after it was registered; {}",
                claim.key_name(),
                owner.as_ref().map(|owner| format!(" of {owner}")).unwrap_or_default(),
                claim.address,
                match is_retained {
                    true => "as on an adapter, it reached the old pages",
                    false => "an adapter would reach the old pages, and here it fails",
                }
            ),
            Self::TooManyReads { in_flight, allowed, responder } => format!(
                "brought the reads and atomics in flight to {in_flight}, and the max_dest_rd_atomic of {responder} is \
                 {allowed}"
            ),
        }
    }

    pub fn cure(&self) -> &'static str {
        match self {
            Self::SourceChanged | Self::SourceFreed | Self::SourceDeregistered => {
                "Leave a source alone until its request, or a later one on the QP, has completed; or send it inline"
            }
            Self::Unfenced { dependence: Dependence::InlinesItsResult, .. } => {
                "Wait for the earlier completion, or use IBV_SEND_FENCE without IBV_SEND_INLINE"
            }
            Self::Unfenced { .. } => "Post it with IBV_SEND_FENCE, or wait for the earlier completion",
            Self::Unsent { .. } => {
                "Wait for the completions first, or give the requests up by moving the QP to ERR and polling them"
            }
            Self::StaleKey { .. } => {
                "Deregister memory before it is unmapped or freed, and register new memory afresh"
            }
            Self::TooManyReads { .. } => {
                "Give this QP a max_rd_atomic no larger than its peer's max_dest_rd_atomic"
            }
        }
    }
}
