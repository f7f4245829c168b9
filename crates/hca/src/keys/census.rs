//! Counts of a device's regions and windows, and of the memory that they lock.

use super::Keys;
use super::registration::{RegionChange, Registration};
use crate::memlock::Charge;
use crate::table::lock;
use crate::verbs::{Access, MrHandle, VerbError};

pub struct Census {
    pub regions: usize,
    pub windows: usize,
    /// Regions that are paged on demand are left out.
    pub pinned_bytes: u64,
}

impl Keys {
    /// `None` while another thread has the table.
    pub(crate) fn try_count(&self) -> Option<Census> {
        let table = self.table.try_lock().ok()?;
        let regions = table.regions.values().map(|region| region.registration);
        let pinned = regions.filter(|region| !region.access.contains(Access::ON_DEMAND));
        let pinned_bytes = pinned.map(|region| region.length).fold(0, u64::saturating_add);
        Some(Census { regions: table.regions.len(), windows: table.windows.len(), pinned_bytes })
    }

    /// A new range is locked before the old one is released. Any other change locks nothing more.
    pub(super) fn charge_for_change(
        &self,
        handle: MrHandle,
        change: &RegionChange,
        new: &Registration,
    ) -> Result<Charge, VerbError> {
        if change.range.is_some() {
            return new.charge(&self.device);
        }
        Ok(lock(&self.table).regions.get(&handle).map(|region| region.charge.clone()).unwrap_or_default())
    }
}
