//! How a sender gets a guest's adapter to look for receives.
//!
//! A guest posts a receive by writing to its own memory, and rings no doorbell. So the ring that senders read may be
//! behind, and "no receive" is true only once the adapter has looked since the sender asked.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use crate::sync::{AtomicU32, shared_struct};

shared_struct! {
    #[repr(align(128))]
    pub struct Looks {
        asked: AtomicU32,
        answered: AtomicU32,
    }
}

/// One request for a look.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(u32);

impl Looks {
    /// For a sender, which then rings the doorbell.
    pub fn ask(&self) -> Ticket {
        Ticket(self.asked.fetch_add(1, SeqCst).wrapping_add(1))
    }

    /// If so, the ring has all that the guest posted before the sender asked.
    pub fn is_answered(&self, ticket: Ticket) -> bool {
        self.answered.load(Acquire).wrapping_sub(ticket.0) as i32 >= 0
    }

    /// For the owner, before it brings the ring up to date.
    pub fn last_asked(&self) -> Ticket {
        Ticket(self.asked.load(SeqCst))
    }

    /// For the owner, afterwards.
    pub fn answer(&self, up_to: Ticket) {
        self.answered.store(up_to.0, Release);
    }
}
