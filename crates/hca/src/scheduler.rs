//! Time and processors. An adapter is given them, so that a test can run it with no clock and no thread.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

pub trait Scheduler: Send + Sync {
    fn now(&self) -> Instant;
    /// With a time of 0, it is one turn of a loop that waits for another processor.
    fn pause(&self, time: Duration);
    /// The processor that the calling thread is on.
    fn processor(&self) -> u32;
    /// The processor time that the process's other threads have used, or `None` if all of them are asleep.
    fn program_time(&self) -> Option<Duration>;
}

/// The machine's own.
pub(crate) struct System;

impl Scheduler for System {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn pause(&self, time: Duration) {
        // libc's sleep could cancel the thread.
        match time.try_into() {
            Ok(time) if time != rustix::thread::Timespec::default() => drop(rustix::thread::nanosleep(&time)),
            _ => std::hint::spin_loop(),
        }
    }

    fn processor(&self) -> u32 {
        softib_sys::cpu::current() as u32
    }

    fn program_time(&self) -> Option<Duration> {
        let [process, own] = [ClockId::ProcessCPUTime, ClockId::ThreadCPUTime]
            .map(|clock| Duration::try_from(clock_gettime(clock)).unwrap_or_default());
        softib_sys::thread::is_another_runnable().then(|| process.saturating_sub(own))
    }
}
