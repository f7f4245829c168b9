//! What each lkey and rkey grants. Senders read the table, and the owner changes it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use softib_verbs::Key;

use crate::sync::{AtomicU64, shared_struct};

const VALID: u64 = 1 << 32;

/// A grant, in the adapter's own encoding.
pub type GrantWords = [u64; 6];

shared_struct! {
    /// Its owner changes an entry only while it is invalid and no sender is using it.
    #[repr(align(64))]
    pub struct KeyEntry {
        /// The key, which stays after it is revoked, and the `VALID` bit.
        state: AtomicU64,
        grant: [AtomicU64; 6],
        /// This alone changes while the key is valid.
        changes: AtomicU64,
    }
}

/// What the program has done to the mapping under a key since it was registered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes(u64);

impl Changes {
    pub const NONE: Self = Self(0);
    /// Its pages may be protected or gone.
    pub const DISTRUSTED: Self = Self(1);

    /// The [holes](crate::holes) from this one on concern it.
    pub fn since_hole(number: u64) -> Self {
        Self(number << 1 | 1)
    }

    pub fn first_hole(self) -> Option<u64> {
        Some(self.0 >> 1).filter(|number| *number != 0)
    }
}

pub enum Lookup {
    Valid(GrantWords, Changes),
    /// With what it granted.
    Revoked(GrantWords),
    Unknown,
}

impl KeyEntry {
    pub fn publish(&self, key: Key, grant: GrantWords, changes: Changes) {
        self.changes.store(changes.0, Relaxed);
        self.grant.iter().zip(grant).for_each(|(word, value)| word.store(value, Relaxed));
        self.state.store(VALID | u64::from(key.0), SeqCst);
    }

    /// For the owner, one thread at a time. As after a revocation, it must then wait for senders.
    pub fn add_changes(&self, new: Changes) {
        let old = Changes(self.changes.load(Relaxed));
        self.changes.store(if old.first_hole().is_some() { old.0 } else { new.0 }, SeqCst);
    }

    /// Makes a key invalid, if it is valid.
    pub fn revoke(&self, key: Key) {
        let _ = self.state.compare_exchange(VALID | u64::from(key.0), key.0.into(), SeqCst, SeqCst);
    }

    #[inline]
    pub fn look_up(&self, key: Key) -> Lookup {
        let (state, grant) = (self.state.load(SeqCst), self.grant.each_ref().map(|word| word.load(Relaxed)));
        match state {
            _ if state == VALID | u64::from(key.0) => {
                Lookup::Valid(grant, Changes(self.changes.load(SeqCst)))
            }
            _ if key.0 != 0 && state == u64::from(key.0) => Lookup::Revoked(grant),
            _ => Lookup::Unknown,
        }
    }
}
