//! Threads of our own, which may well be there still when the program ends.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use rustix::thread::{Timespec, nanosleep};

use super::{Hidden, MEMCHECK, VALGRIND, has, valgrind};

/// How long the program's end waits for our threads, and they for it.
const GRACE_MS: i64 = 250;

/// Valgrind warns of a thread that ends while silenced. So ours are not while they sleep, and sleep at the end.
static SILENCED: AtomicU32 = AtomicU32::new(0);
static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// Runs the whole of a thread.
pub fn hide_thread(body: impl FnOnce()) {
    SILENCED.fetch_add(1, SeqCst);
    let hidden = Hidden::begin();
    let table = has(MEMCHECK).then(|| Box::new(valgrind::thread_table()));
    std::hint::black_box(&table);
    body();
    drop((table, hidden));
    SILENCED.fetch_sub(1, SeqCst);
}

/// Runs the call in which such a thread sleeps.
pub fn while_asleep(sleep: impl FnOnce()) {
    if !has(VALGRIND) {
        return sleep();
    }
    valgrind::silence(false);
    SILENCED.fetch_sub(1, SeqCst);
    sleep();
    SILENCED.fetch_add(1, SeqCst);
    if IS_ENDING.load(SeqCst) {
        // Not for good: another library's destructor may yet close the device.
        SILENCED.fetch_sub(1, SeqCst);
        pause(GRACE_MS);
        SILENCED.fetch_add(1, SeqCst);
    }
    valgrind::silence(true);
}

/// The program is ending.
pub fn rest_threads() {
    if has(VALGRIND) {
        IS_ENDING.store(true, SeqCst);
        (0..GRACE_MS).take_while(|_| SILENCED.load(SeqCst) != 0).for_each(|_| pause(1));
    }
}

fn pause(milliseconds: i64) {
    let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: milliseconds * 1_000_000 });
}

/// A number that no other living thread has.
pub(super) fn this_thread() -> usize {
    // SAFETY: it has no conditions.
    unsafe { libc::pthread_self() as usize }
}
