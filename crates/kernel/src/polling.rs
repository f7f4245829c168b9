//! How long the two sides of an SDP socket poll before they sleep.
//!
//! Waking a thread takes longer than a message does, so each side polls for a moment, and yields in between. On a busy
//! machine that does harm: a yield may lose a whole time slice, or may not let the awaited thread run at all. So after
//! a period of polling that has run out, the process does not poll for a while.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Longer than a round trip in which every thread had to be woken.
const PERIOD: Duration = Duration::from_micros(200);
/// Polling stops for this many times as long as the period took, which bounds the share of time that is wasted.
const BACK_OFF: u32 = 30;
const LONGEST_BACK_OFF: Duration = Duration::from_millis(200);

/// In microseconds of the monotonic clock.
static RESUMES_AT: AtomicU64 = AtomicU64::new(0);

fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// One period of polling.
pub struct Polling {
    start: Duration,
}

impl Polling {
    pub fn begin() -> Self {
        Self { start: now() }
    }

    /// Call it when a poll has found nothing. Returns false if it is time to sleep.
    pub fn pause(&self) -> bool {
        if self.start < Duration::from_micros(RESUMES_AT.load(Relaxed)) {
            return false;
        }
        rustix::thread::sched_yield();
        let taken = now() - self.start;
        if taken > PERIOD {
            let resumes_at = self.start + taken + LONGEST_BACK_OFF.min(taken * BACK_OFF);
            RESUMES_AT.store(resumes_at.as_micros() as u64, Relaxed);
        }
        true
    }
}
