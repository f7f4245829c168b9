//! Where the daemon gets its time, so that a test can give it another.

use std::time::Instant;

/// A source of time.
pub trait Clock {
    fn now(&self) -> Instant;
    /// Used only while the subnet first comes up. Afterwards the daemon's caller does the waiting.
    fn sleep_until(&self, time: Instant);
}

/// The machine's monotonic clock.
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn sleep_until(&self, time: Instant) {
        std::thread::sleep(time.saturating_duration_since(Instant::now()));
    }
}
