//! Accesses that ThreadSanitizer takes for those of a new thread, which is ordered after nothing.

use std::ffi::{CStr, c_uint};

use super::sanitizers::{FIBERS, Fibers, RUNTIME, call};
use crate::program::Span;

/// `__tsan_switch_to_fiber_no_sync`.
const UNORDERED: c_uint = 1;

pub struct Fiber(());

/// Runs `work`, which must not panic, on the caller's own stack. Without ThreadSanitizer it does nothing.
pub fn run(name: &CStr, work: impl FnOnce(&Fiber)) {
    let Fibers {
        current: Some(current),
        create: Some(create),
        set_name: Some(set_name),
        switch_to: Some(switch_to),
        destroy: Some(destroy),
        ..
    } = FIBERS
    else {
        return;
    };
    // SAFETY: only this thread uses the fiber, and it has left it before it is destroyed.
    unsafe {
        call(RUNTIME.ignore_order, [0, 0]);
        let (thread, fiber) = (current(), create(0));
        call(RUNTIME.heed_order, [0, 0]);
        set_name(fiber, name.as_ptr());
        switch_to(fiber, UNORDERED);
        // Otherwise a `memcpy` of ours would count as the fiber's access to the thread's stack.
        call(RUNTIME.ignore_accesses, [0, 0]);
        work(&Fiber(()));
        call(RUNTIME.heed_accesses, [0, 0]);
        switch_to(thread, UNORDERED);
        destroy(fiber);
    }
}

impl Fiber {
    /// Records an access by the code at `site`. No byte is touched.
    pub fn access(&self, span: Span, is_written: bool, site: u64) {
        let Some(record) = (if is_written { FIBERS.write } else { FIBERS.read }) else { return };
        call(RUNTIME.heed_accesses, [0, 0]);
        // SAFETY: it changes only the sanitizer's own records.
        unsafe { record(span.address as usize, span.length as usize, site as usize) };
        call(RUNTIME.ignore_accesses, [0, 0]);
    }
}
