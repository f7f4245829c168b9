//! The locks that make a read and a write of a word one atomic operation.
//!
//! A holder may be stopped in a debugger between the two, and others must still get on. So it writes under a
//! [permit](softib_sys::permit). Whoever finds it stopped withdraws that and takes the lock; the holder then writes
//! nothing, and starts again.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::seal::{seal, unseal};
use crate::segment::Worker;
use crate::switchboard::{ClientId, Member};
use crate::sync::{AtomicU64, SPINS, shared_struct};

shared_struct! {
    #[repr(align(128))]
    pub struct WordLock {
        /// 0, or a sealed [`Locker`].
        holder: AtomicU64,
    }
}

/// One attempt to take some locks. Its worker has been granted its permit.
#[derive(Clone, Copy)]
pub struct Locker {
    pub client: ClientId,
    pub worker: Worker,
    /// Tells it from the same worker's recent attempts.
    pub attempt: u16,
}

impl Locker {
    fn word(self) -> u64 {
        seal(u64::from(self.attempt) << 33 | (self.worker as u64) << 32 | u64::from(self.client.0))
    }
}

pub struct HeldWord<'a> {
    lock: &'a WordLock,
    holder: u64,
}

impl WordLock {
    /// `evicts` is asked about a live holder, and says whether it has withdrawn that holder's permit.
    pub fn try_take(
        &self,
        member: &Member,
        locker: Locker,
        evicts: impl FnOnce(ClientId, Worker) -> bool,
    ) -> Option<HeldWord<'_>> {
        let holder = locker.word();
        let replace = |old| self.holder.compare_exchange(old, holder, SeqCst, Relaxed).is_ok();
        let live_holder = |word| unseal(word).ok().filter(|old| member.is_alive(ClientId(*old as u32)));
        let is_taken = (0..SPINS).any(|_| {
            let old = self.holder.load(SeqCst);
            live_holder(old).inspect(|_| std::hint::spin_loop()).is_none() && replace(old)
        }) || {
            let old = self.holder.load(SeqCst);
            let worker = if old >> 32 & 1 == 0 { Worker::Requester } else { Worker::Responder };
            live_holder(old).is_some_and(|client| evicts(ClientId(client as u32), worker)) && replace(old)
        };
        is_taken.then(|| HeldWord { lock: self, holder })
    }
}

impl HeldWord<'_> {
    pub fn is_of(&self, lock: &WordLock) -> bool {
        std::ptr::eq(self.lock, lock)
    }
}

impl Drop for HeldWord<'_> {
    fn drop(&mut self) {
        let _ = self.lock.holder.compare_exchange(self.holder, 0, SeqCst, Relaxed);
    }
}
