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
    }
}

pub enum Lookup {
    Valid(GrantWords),
    /// With what it granted.
    Revoked(GrantWords),
    Unknown,
}

impl KeyEntry {
    pub fn publish(&self, key: Key, grant: GrantWords) {
        self.grant.iter().zip(grant).for_each(|(word, value)| word.store(value, Relaxed));
        self.state.store(VALID | u64::from(key.0), SeqCst);
    }

    /// Makes a key invalid, if it is valid.
    pub fn revoke(&self, key: Key) {
        let _ = self.state.compare_exchange(VALID | u64::from(key.0), key.0.into(), SeqCst, SeqCst);
    }

    #[inline]
    pub fn look_up(&self, key: Key) -> Lookup {
        let (state, grant) = (self.state.load(SeqCst), self.grant.each_ref().map(|word| word.load(Relaxed)));
        match state {
            _ if state == VALID | u64::from(key.0) => Lookup::Valid(grant),
            _ if key.0 != 0 && state == u64::from(key.0) => Lookup::Revoked(grant),
            _ => Lookup::Unknown,
        }
    }
}
