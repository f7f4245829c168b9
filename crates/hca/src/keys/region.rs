//! One memory region, with what it keeps while it lives.

use std::ops::Range;
use std::sync::Arc;

use softib_shm::holes::Hole;
use softib_sys::pages::{self, RetainedPages};

use super::pins::Pin;
use super::registration::Registration;
use crate::device::Device;
use crate::memlock::Charge;
use crate::peer::Peer;
use crate::table::Reference;
use crate::verbs::{Access, Key, PdHandle};

pub struct Region {
    pub key: Key,
    pub pd: Reference<PdHandle>,
    pub registration: Registration,
    pub charge: Charge,
    /// The holes in its pages.
    pub holes: Vec<Arc<KeptHole>>,
    /// Unless it is paged on demand.
    pin: Option<Pin>,
}

impl Region {
    pub fn new(key: Key, pd: Reference<PdHandle>, registration: Registration, charge: Charge) -> Self {
        let pin =
            (!registration.access.contains(Access::ON_DEMAND)).then(|| Pin::new(pages_of(&registration)));
        Self { key, pd, registration, charge, holes: Vec::new(), pin }
    }

    pub fn is_pinned(&self) -> bool {
        self.pin.is_some()
    }

    pub fn pages(&self) -> Range<u64> {
        pages_of(&self.registration)
    }

    /// Whether it still had some of these pages when the process had made so many registrations.
    pub fn is_concerned_by(&self, lost: &Range<u64>, registrations: u64) -> bool {
        let own = pages::overlap(lost, &self.pages()).unwrap_or_default();
        self.pin.as_ref().is_some_and(|pin| pin.number < registrations)
            && !self.holes.iter().any(|hole| hole.range.start <= own.start && own.end <= hole.range.end)
    }
}

fn pages_of(registration: &Registration) -> Range<u64> {
    pages::covering(registration.address..registration.address + registration.length)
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
