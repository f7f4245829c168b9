//! Tells every open device of changes to the program's memory map that touch its regions.

use std::ops::Range;
use std::sync::Arc;

use softib_hca::{Context, LostPages, PageLoss};
use softib_sys::maps;
use softib_sys::pages::{self, RetainedPages};
use softib_sys::signals::{Blocked, Inside};

use crate::files;
use crate::process::as_system_call;

/// Runs `work` with the devices that have regions in a range of pages, and the part of it that those cover.
fn with_devices(range: &Range<u64>, work: impl FnOnce(&[Arc<Context>], Range<u64>)) {
    if !softib_hca::may_be_pinned(range) {
        return;
    }
    as_system_call((), || {
        // A garbage collector may stop this thread by a signal, and then come here itself.
        let _blocked = Blocked::begin();
        // A signal handler may have interrupted a verb, which holds the locks that we need.
        if Inside::is_nested() {
            return;
        }
        let (mut devices, mut pinned) = (files::contexts(), None::<Range<u64>>);
        devices.retain(|device| {
            let Some(part) = device.keys.pinned_within(range) else { return false };
            let sum = pinned.get_or_insert(part.clone());
            *sum = sum.start.min(part.start)..sum.end.max(part.end);
            true
        });
        if let Some(pinned) = pinned {
            work(&devices, pinned);
        }
    });
}

#[cold]
pub fn is_pinned(range: &Range<u64>) -> bool {
    let mut is_pinned = false;
    with_devices(range, |_, _| is_pinned = true);
    is_pinned
}

/// The pages may become protected, or may go by a call whose effect is known only afterwards.
#[cold]
pub fn distrust(range: Range<u64>) {
    with_devices(&range, |devices, pinned| devices.iter().for_each(|device| device.keys.distrust(&pinned)));
}

/// The program is about to lose these pages. Those that are registered are kept for their keys.
///
/// # Safety
/// The program's call, which follows, discards the contents of the private mappings in the range.
#[cold]
pub unsafe fn before_losing(range: Range<u64>, cause: PageLoss) {
    let registrations = softib_hca::registrations();
    with_devices(&range, |devices, pinned| {
        // Payloads that have been acknowledged belong in the old pages.
        devices.iter().for_each(|device| device.keys.distrust(&pinned));
        for area in maps::areas(pinned.clone()).unwrap_or_default() {
            let Some(range) = pages::overlap(&area.range, &pinned) else { continue };
            // The kernel refuses to drop locked pages, and a shared mapping gets the same ones back.
            if cause == PageLoss::Dropped && (area.is_shared || pages::is_locked(&range)) {
                continue;
            }
            // SAFETY: the caller's promise.
            let retained = unsafe { RetainedPages::take(range.clone()) }.map(Arc::new);
            let lost = LostPages { range, cause, retained, registrations };
            devices.iter().for_each(|device| device.keys.lose_pages(&lost));
        }
    });
}

/// A mapping has been resized or moved, and only its first `kept` bytes are still in place.
pub fn after_moving(mapping: Range<u64>, kept: u64, registrations: u64) {
    let start = pages::covering(0..mapping.start.saturating_add(kept)).end;
    if start < mapping.end {
        after_losing(
            start..mapping.end,
            if kept == 0 { PageLoss::Moved } else { PageLoss::Unmapped },
            registrations,
        );
    }
}

/// The program has lost these pages since [`softib_hca::registrations`] was so many.
#[cold]
pub fn after_losing(range: Range<u64>, cause: PageLoss, registrations: u64) {
    with_devices(&range, |devices, range| {
        let lost = LostPages { range, cause, retained: None, registrations };
        devices.iter().for_each(|device| device.keys.lose_pages(&lost));
    });
}
