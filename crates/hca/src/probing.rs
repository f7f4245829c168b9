//! Tells a search for a limit from a mistake, so that the log calls only the mistake a failure.
//!
//! Verbs have no query for some limits, so programs such as libfabric try sizes until one is refused. A refusal is taken
//! for part of a search if it directly follows a queue that was made and destroyed unused, or a refusal for the same
//! reason. The verdict cannot wait for what comes next, since a program may crash on a refusal.

use rustix::io::Errno;

use crate::verbs::VerbError;
use crate::words::Repeats;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueKind {
    Cq,
    Srq,
    Qp,
}

/// What a device's latest verbs have done.
#[derive(Default)]
enum Recent {
    #[default]
    Other,
    Created(QueueKind),
    Discarded(QueueKind),
    /// With the reason, less its numbers.
    Refused(QueueKind, String),
}

#[derive(Default)]
pub struct Probing {
    recent: Recent,
    lines: Repeats,
}

impl Probing {
    pub fn note_creation(&mut self, kind: QueueKind) {
        self.recent = Recent::Created(kind);
    }

    pub fn note_destruction(&mut self, kind: QueueKind) {
        let is_unused = matches!(self.recent, Recent::Created(made) if made == kind);
        self.recent = if is_unused { Recent::Discarded(kind) } else { Recent::Other };
    }

    /// Any other verb but a query ends a search.
    pub fn note_other_verb(&mut self) {
        self.recent = Recent::Other;
    }

    /// Notes the refusal of a queue, and returns whether it is part of a search.
    pub fn note_refusal(&mut self, kind: QueueKind, error: &VerbError) -> bool {
        let reason = error.to_string().replace(|c: char| c.is_ascii_digit() || c == ',', "");
        let continues = match &self.recent {
            Recent::Discarded(last) => *last == kind,
            Recent::Refused(last, last_reason) => *last == kind && *last_reason == reason,
            _ => false,
        };
        self.recent = Recent::Refused(kind, reason);
        continues && matches!(error.errno(), Errno::INVAL | Errno::OPNOTSUPP)
    }

    /// The log's line for a refusal in a search, unless there have been many.
    pub fn remark(&mut self, verb: &str, error: &VerbError) -> Option<String> {
        self.lines.thin(|| format!("in a search for a limit, {}", error.explain(verb)))
    }
}
