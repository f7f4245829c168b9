//! One memory region, with what it keeps while it lives.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use softib_shm::holes::Hole;
use softib_sys::pages::{self, RetainedPages};

use super::registration::Registration;
use crate::device::Device;
use crate::peer::Peer;
use crate::table::Reference;
use crate::verbs::{Access, Key, PdHandle};

pub struct Region {
    pub key: Key,
    pub pd: Reference<PdHandle>,
    pub registration: Registration,
    /// The holes in its pages.
    pub holes: Vec<Arc<KeptHole>>,
    /// Unless it is paged on demand.
    pin: Option<Pin>,
}

impl Region {
    pub fn new(key: Key, pd: Reference<PdHandle>, registration: Registration) -> Self {
        let pin = (!registration.access.contains(Access::ON_DEMAND)).then(Pin::new);
        Self { key, pd, registration, holes: Vec::new(), pin }
    }

    pub fn is_pinned(&self) -> bool {
        self.pin.is_some()
    }

    pub fn pages(&self) -> Range<u64> {
        pages::covering(self.registration.address..self.registration.address + self.registration.length)
    }

    /// Whether it still had some of these pages when the process had made so many registrations.
    pub fn is_concerned_by(&self, lost: &Range<u64>, registrations: u64) -> bool {
        let own = pages::overlap(lost, &self.pages()).unwrap_or_default();
        self.pin.as_ref().is_some_and(|pin| pin.number < registrations)
            && !self.holes.iter().any(|hole| hole.range.start <= own.start && own.end <= hole.range.end)
    }
}

static REGISTRATIONS: AtomicU64 = AtomicU64::new(0);
static PINNED: AtomicU64 = AtomicU64::new(0);

/// How many pinned regions this process has ever registered, over all its devices.
#[inline]
pub fn registrations() -> u64 {
    REGISTRATIONS.load(Relaxed)
}

/// Whether changes to this process's memory map can concern any device.
#[inline]
pub fn has_pinned_regions() -> bool {
    PINNED.load(Relaxed) != 0
}

/// Counts a pinned region for as long as it is kept.
struct Pin {
    number: u64,
}

impl Pin {
    fn new() -> Self {
        PINNED.fetch_add(1, Relaxed);
        Self { number: REGISTRATIONS.fetch_add(1, Relaxed) }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        PINNED.fetch_sub(1, Relaxed);
    }
}

/// Keeps a hole in the segment, and its old pages, until the last region that it concerns has gone.
pub struct KeptHole {
    range: Range<u64>,
    slot: usize,
    owner: Arc<Peer>,
    _pages: Option<Arc<RetainedPages>>,
}

impl KeptHole {
    /// `None` if the segment has no room for it.
    pub fn publish(device: &Device, hole: &Hole, _pages: Option<Arc<RetainedPages>>) -> Option<Self> {
        let slot = device.own.directory().holes.add(hole)?;
        Some(Self { range: hole.range.clone(), slot, owner: Arc::clone(&device.own), _pages })
    }
}

impl Drop for KeptHole {
    fn drop(&mut self) {
        self.owner.directory().holes.remove(self.slot);
    }
}
