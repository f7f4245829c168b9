//! A lock between processes that its holder's death frees.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};

use crate::seal::{seal, unseal};
use crate::switchboard::{ClientId, Member};
use crate::sync::{AtomicU64, SPINS, back_off, shared_struct};

/// With no daemon to report deaths, a holder that does not move for this long counts as dead.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(1);

/// No sealed word, and so no live process.
const NEEDS_REPAIR: u64 = 1;

shared_struct! {
    pub struct Lock {
        /// 0, or its holder's sealed id. Whatever a stray store leaves here counts as a dead holder.
        holder: AtomicU64,
    }
}

pub struct Held<'a> {
    lock: &'a Lock,
    /// The last holder died. Until this is cleared, the next holder is told so too.
    pub needs_repair: bool,
}

impl Lock {
    /// Gives up soon, since the holder may be stopped or waiting for this processor.
    #[inline]
    pub fn try_take(&self, member: &Member) -> Option<Held<'_>> {
        self.replace(0, member).or_else(|| self.contend(member))
    }

    #[cold]
    fn contend(&self, member: &Member) -> Option<Held<'_>> {
        (0..SPINS).find_map(|_| {
            std::hint::spin_loop();
            let holder = self.holder.load(Relaxed);
            (!is_live(holder, member)).then(|| self.replace(holder, member))?
        })
    }

    /// Waits for as long as a live process holds the lock.
    pub fn take(&self, member: &Member) -> Held<'_> {
        let mut patience = Patience::default();
        loop {
            if let Some(held) = self.try_take(member) {
                return held;
            }
            let holder = self.holder.load(Relaxed);
            if !patience.wait(member)
                && holder != seal(member.id.0.into())
                && let Some(held) = self.replace(holder, member)
            {
                return held;
            }
        }
    }

    #[inline]
    fn replace(&self, holder: u64, member: &Member) -> Option<Held<'_>> {
        self.holder.compare_exchange(holder, seal(member.id.0.into()), SeqCst, Relaxed).ok()?;
        Some(Held { lock: self, needs_repair: holder != 0 })
    }

    pub fn has_live_holder(&self, member: &Member) -> bool {
        is_live(self.holder.load(SeqCst), member)
    }
}

fn is_live(holder: u64, member: &Member) -> bool {
    unseal(holder).is_ok_and(|id| member.is_alive(ClientId(id as u32)))
}

impl Held<'_> {
    /// Runs `repair` if the last holder died. If that fails the lock is freed, and the next holder is told again.
    #[inline]
    pub fn repaired<E>(mut self, repair: impl FnOnce() -> Result<(), E>) -> Result<Self, E> {
        if self.needs_repair {
            repair()?;
            self.needs_repair = false;
        }
        Ok(self)
    }
}

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        self.lock.holder.store(if self.needs_repair { NEEDS_REPAIR } else { 0 }, Release);
    }
}

/// Whether a caller may wait for a lock. Senders never do; they come back later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    Allowed,
    Forbidden,
}

impl Waiting {
    #[inline]
    pub fn take<'a>(self, lock: &'a Lock, member: &Member) -> Option<Held<'a>> {
        match self {
            Self::Allowed => Some(lock.take(member)),
            Self::Forbidden => lock.try_take(member),
        }
    }
}

/// Pauses that lengthen, for a wait on another process.
#[derive(Default)]
pub struct Patience {
    rounds: u32,
    orphaned_at: Option<Instant>,
}

impl Patience {
    /// Pauses, and returns whether it is worth going on.
    pub fn wait(&mut self, member: &Member) -> bool {
        self.rounds = self.rounds.saturating_add(1);
        back_off(self.rounds);
        !member.is_orphaned() || self.orphaned_at.get_or_insert_with(Instant::now).elapsed() < ORPHAN_PATIENCE
    }
}
