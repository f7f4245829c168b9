//! A bound on the memory that a guest's queues cost this machine.
//!
//! Each entry of a queue is copied here. A hostile guest could lay all its queues over one page, and so make them cost
//! far more than it has.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Result, check_limit};
use crate::memory::Memory;

/// A guest may have one entry for so many bytes of its RAM, which is about what the copy of one takes.
const RAM_PER_ENTRY: u64 = 128;

/// How many entries the guest's send and receive queues have.
#[derive(Default)]
pub struct Quota(Arc<AtomicU64>);

/// Entries that count until this is dropped.
pub struct Share(Arc<AtomicU64>, u64);

impl Quota {
    pub fn take(&self, memory: &Memory, entries: u32) -> Result<Share> {
        let share = Share(Arc::clone(&self.0), entries.into());
        let total = self.0.fetch_add(share.1, Relaxed) + share.1;
        check_limit("the count of all queues' entries", total, memory.ram.size() / RAM_PER_ENTRY)
            .map(|()| share)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}
