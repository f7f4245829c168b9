//! When a waiting thread gives up its processor.
//!
//! A system call on every empty poll would cost more than a message does, and none at all would
//! cost a whole time slice for each message between two threads on one processor. So waiters sign
//! the processor they are on, and yield only after finding another's signature there.

use std::cell::Cell;

use crate::device::Device;

/// A loop that polls a few CQs in turn is not yet idle.
const POLLS_PER_LOOK: u32 = 4;
/// The scheduler may pass over the other waiter several times, so a sighting is good for this many.
const YIELDS_PER_SIGHTING: u32 = 64;
/// A waiter that has never had the processor cannot have signed it.
const POLLS_PER_BLIND_YIELD: u32 = 1 << 14;

struct Pace {
    empty_polls: Cell<u32>,
    yields_owed: Cell<u32>,
}

thread_local! {
    static PACE: Pace = const { Pace { empty_polls: Cell::new(0), yields_owed: Cell::new(0) } };
}

impl Pace {
    /// Returns whether another waiter has been on this processor since we last looked.
    #[inline]
    fn sign(&self, device: &Device) -> bool {
        let thread = std::ptr::from_ref(self).addr() as u64;
        device.member.sign_cpu(u64::from(device.pid) << 42 ^ thread)
    }
}

#[inline]
pub fn found_work() {
    PACE.with(|pace| pace.empty_polls.set(0));
}

/// For a thread that does not poll, and that pollers wait for: they are to give way to it.
pub fn claim_turn(device: &Device) {
    PACE.with(|pace| pace.sign(device));
}

/// A poll found nothing. Returns whether the thread gave up its processor.
#[inline]
pub fn idle(device: &Device) -> bool {
    PACE.with(|pace| {
        let polls = pace.empty_polls.get().wrapping_add(1);
        pace.empty_polls.set(polls);
        if !polls.is_multiple_of(POLLS_PER_LOOK) {
            return false;
        }
        let owed = if pace.sign(device) { YIELDS_PER_SIGHTING } else { pace.yields_owed.get() };
        pace.yields_owed.set(owed.saturating_sub(1));
        let yields = owed != 0 || polls.is_multiple_of(POLLS_PER_BLIND_YIELD);
        if yields {
            rustix::thread::sched_yield();
        }
        yields
    })
}

/// An RDMA write has landed. Its author may now watch memory for an answer, calling no verb, so
/// this is the last chance to let a peer on the same processor run.
pub fn after_write(device: &Device) {
    PACE.with(|pace| {
        if pace.sign(device) || pace.yields_owed.get() != 0 {
            let peer_ran = (0..YIELDS_PER_SIGHTING).any(|_| {
                rustix::thread::sched_yield();
                pace.sign(device)
            });
            pace.yields_owed.set(peer_ran.into());
        }
    });
}
