//! What becomes of a region when the program changes the mapping under it.
//!
//! An adapter pins a region's pages, so it goes on using them and never sees the new mapping. Nothing is pinned here.
//! Instead the program's own calls are watched, the old pages are kept where that is possible, and the region's key
//! is marked so that every sender looks for the [hole](softib_shm::holes).

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use softib_shm::holes::Hole;
use softib_shm::keys::Changes;
use softib_sys::pages::{RetainedPages, overlap};

use super::region::KeptHole;
use super::table::KeyTable;
use super::{Keys, revocation};
use crate::rules::keys::KeyLookup;
use crate::table::lock;
use crate::verbs::{Key, MrHandle, PageLoss};

/// Pages that the program is about to lose, or has just lost.
pub struct LostPages {
    pub range: Range<u64>,
    pub cause: PageLoss,
    pub retained: Option<Arc<RetainedPages>>,
    /// What [`registrations`](super::pins::registrations) gave before the loss. Later regions have the new pages.
    pub registrations: u64,
}

impl Keys {
    /// The smallest part of a range of pages that holds all of it that is pinned.
    pub fn pinned_within(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let table = lock(&self.table);
        let parts = table.pinned.overlapping(range).filter_map(|(pages, _)| overlap(&pages, range));
        parts.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }

    /// From now on only the kernel touches the regions in a range, whose pages may become protected or go.
    pub fn distrust(&self, range: &Range<u64>) {
        let table = lock(&self.table);
        let is_trusted = |region: &MrHandle| {
            self.device
                .own
                .look_up(table.regions[region].key)
                .is_ok_and(|(_, changes)| changes == Changes::NONE)
        };
        let regions = table.pinned.overlapping(range).map(|(_, region)| region).filter(is_trusted).collect();
        let changed = self.mark(&table, &regions, Changes::DISTRUSTED);
        drop(table);
        self.settle(&changed);
    }

    /// Once this returns, no key that was registered over the pages reaches their addresses.
    pub fn lose_pages(&self, lost: &LostPages) {
        let mut table = lock(&self.table);
        let mut regions =
            BTreeSet::from_iter(table.pinned.overlapping(&lost.range).map(|(_, region)| region));
        regions.retain(|region| table.regions[region].is_concerned_by(&lost.range, lost.registrations));
        if regions.is_empty() {
            return;
        }
        table.holes_made += 1;
        let retained_at = lost.retained.as_deref().map(RetainedPages::address);
        let hole = Hole {
            number: table.holes_made,
            range: lost.range.clone(),
            retained_at,
            cause: lost.cause as u8,
        };
        let kept = KeptHole::publish(&self.device, &hole, lost.retained.clone()).map(Arc::new);
        for handle in &regions {
            table.regions.entry(*handle).and_modify(|region| region.holes.extend(kept.clone()));
        }
        // To give the whole region up instead would fail a correct program that uses the rest of it.
        if kept.is_none() && !std::mem::replace(&mut table.has_run_out_of_holes, true) {
            self.device.explain(
                "too many parts of its regions are unmapped, so a stale key may now reach a new mapping",
            );
        }
        let changes = if kept.is_some() { Changes::since_hole(hole.number) } else { Changes::DISTRUSTED };
        let changed = self.mark(&table, &regions, changes);
        drop(table);
        // A key that was marked before has a new hole, and so its senders too must be waited for.
        self.settle(&changed);
    }

    /// Marks regions and the windows that are bound to them. Returns their keys.
    fn mark(&self, table: &KeyTable, regions: &BTreeSet<MrHandle>, changes: Changes) -> Vec<Key> {
        let is_over =
            |key: &Key| self.device.own.grant(*key).is_ok_and(|it| regions.contains(&MrHandle(it.region)));
        let windows = table.windows.values().map(|window| window.key).filter(is_over);
        let keys = Vec::from_iter(windows.chain(regions.iter().map(|region| table.regions[region].key)));
        let entries = keys.iter().filter_map(|key| self.device.own.segment.key_entry(*key).ok().flatten());
        entries.for_each(|entry| entry.add_changes(changes));
        keys
    }

    fn settle(&self, keys: &[Key]) {
        if !keys.is_empty() {
            revocation::quiesce(&self.device, keys).land_payloads(&self.device, &self.cqs);
        }
    }
}
