//! Reports that their subscribers have not yet answered.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use softib_wire::Lid;
use softib_wire::mad::Method;
use softib_wire::message::{Message, Peer};
use softib_wire::sa::{Record, Report, SaHeader};
use softib_wire::transport::time_of;

const RETRIES: u8 = 3;
/// The least wait before a retry. It outlasts the MAD layer's own wait, during which that layer refuses to reuse the
/// transaction id.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(8);
/// While this many reports wait for an answer, further reports are sent only once.
const MAX_PENDING: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Pending {
    message: Message,
    wait: Duration,
    deadline: Instant,
    retries_left: u8,
}

/// The unanswered reports, by the low half of the transaction id, since the MAD layer owns the high half.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reports {
    last_id: u32,
    pending: BTreeMap<u32, Pending>,
    deadlines: BTreeSet<(Instant, u32)>,
}

impl Reports {
    /// Starts a report, and returns the message to send now.
    pub fn start(&mut self, now: Instant, peer: Peer, response_time: u8, report: &Report) -> Message {
        self.last_id = self.last_id.wrapping_add(1);
        let header = SaHeader {
            transaction: self.last_id.into(),
            ..SaHeader::request(Method::REPORT, Report::ATTRIBUTE, 0)
        };
        let message = Message { peer, bytes: header.with(report).to_vec() };
        if self.pending.len() < MAX_PENDING {
            let wait = time_of(response_time).clamp(SHORTEST_WAIT, LONGEST_WAIT);
            let pending =
                Pending { message: message.clone(), wait, deadline: now + wait, retries_left: RETRIES };
            self.insert(self.last_id, pending);
        }
        message
    }

    pub fn acknowledge(&mut self, from: Lid, transaction: u64) {
        let id = transaction as u32;
        if let Some(pending) = self.pending.get(&id).filter(|pending| pending.message.peer.lid == from) {
            self.deadlines.remove(&(pending.deadline, id));
            self.pending.remove(&id);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// The next report that is due to be sent again.
    pub fn poll_retry(&mut self, now: Instant) -> Option<Message> {
        self.next_deadline().filter(|&deadline| deadline <= now)?;
        let (_, id) = self.deadlines.pop_first()?;
        let pending = self.pending.remove(&id)?;
        let message = pending.message.clone();
        if pending.retries_left > 1 {
            self.insert(
                id,
                Pending { deadline: now + pending.wait, retries_left: pending.retries_left - 1, ..pending },
            );
        }
        Some(message)
    }

    fn insert(&mut self, id: u32, pending: Pending) {
        self.deadlines.insert((pending.deadline, id));
        self.pending.insert(id, pending);
    }
}
