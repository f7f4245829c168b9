//! The locks that make a remote read and write one atomic operation.
//!
//! A holder may be stopped in a debugger between the two, and others must still get on. So its
//! write takes its length from shared memory. Whoever finds the holder stopped sets that length to
//! 0 and takes the lock; the holder then writes nothing, and starts again.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use softib_sys::peer::Permit;
use softib_sys::shared_struct;
use softib_sys::spin::SPINS;

use super::switchboard::{ClientId, Member};

shared_struct! {
    #[repr(align(128))]
    pub struct WordLock {
        /// The holder in the low half, and its count of attempts in the high.
        holder: AtomicU64,
    }
}

shared_struct! {
    /// The atomic that a client is in the middle of. It makes one at a time.
    #[repr(align(64))]
    pub struct Ticket {
        pub permit: Permit,
        attempts: AtomicU32,
        thread: AtomicU32,
    }
}

pub struct WordHold<'a> {
    lock: &'a WordLock,
    holder: u64,
}

impl WordLock {
    /// The caller has granted its ticket's permit. A stopped holder is looked for only if `insist`.
    pub fn try_take(&self, member: &Member, insist: bool) -> Option<WordHold<'_>> {
        let ticket = member.ticket(member.id);
        ticket.thread.store(softib_sys::process::thread_id(), Relaxed);
        let holder = u64::from(ticket.attempts.fetch_add(1, Relaxed)) << 32 | u64::from(member.id.0);
        let replace = |old| self.holder.compare_exchange(old, holder, SeqCst, Relaxed).is_ok();
        let taken = (0..SPINS).any(|_| {
            let old = self.holder.load(SeqCst);
            std::hint::spin_loop();
            (old == 0 || !member.is_alive(ClientId(old as u32))) && replace(old)
        });
        let old = self.holder.load(SeqCst);
        let taken =
            taken || insist && old != 0 && member.ticket(ClientId(old as u32)).disarm() && replace(old);
        taken.then(|| WordHold { lock: self, holder })
    }
}

impl Ticket {
    fn disarm(&self) -> bool {
        self.permit.withdraw(|| softib_sys::process::is_stopped(self.thread.load(SeqCst)))
    }
}

impl Drop for WordHold<'_> {
    fn drop(&mut self) {
        let _ = self.lock.holder.compare_exchange(self.holder, 0, SeqCst, Relaxed);
    }
}
