//! The thread that reads a channel's events, and how long others wait for it.
//!
//! rping, for one, has a thread that polls its channel and then reads from it, blocking. If another thread
//! destroys an id in between, the event is withdrawn and the read never returns. In Linux that gap is
//! microseconds. Here it holds a round trip to the daemon, so the destroying thread lets the reader go first.

use std::os::fd::RawFd;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::thread::{Timespec, gettid, nanosleep};

/// How long to wait for a reader. One that takes longer is busy or gone, and is not waited for again.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT_AT_CLOSE: Duration = Duration::from_millis(200);
const LOOK_AGAIN: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000 };

const NOBODY: i32 = 0;
const NOT_WAITED_FOR: i32 = -1;

/// The id of the thread that reads a channel's events.
#[derive(Default)]
pub struct Reader(AtomicI32);

impl Reader {
    /// One that no thread gives way to.
    pub fn without_graces() -> Self {
        Self(NOT_WAITED_FOR.into())
    }

    pub fn note_this_thread(&self) {
        let _ = self.0.fetch_update(Relaxed, Relaxed, |old| (old != NOT_WAITED_FOR).then(own_id));
    }

    pub fn is_another_thread(&self) -> bool {
        ![NOBODY, NOT_WAITED_FOR, own_id()].contains(&self.0.load(Relaxed))
    }

    /// Waits until the reader is asleep or gone. Having acknowledged its last event, it may be on its way
    /// back to the channel, and older rpings exit with an error if they find that closed.
    ///
    /// Returns whether the reader came back to `channel` during the wait.
    pub fn let_settle(&self, channel: RawFd) -> bool {
        let (start, thread) = (Instant::now(), self.0.load(Relaxed));
        let read = |file| std::fs::read(format!("/proc/self/task/{thread}/{file}"));
        let is_runnable = |stat: Vec<u8>| {
            stat.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" R"))
        };
        let mut has_waited = false;
        while start.elapsed() < LONGEST_WAIT_AT_CLOSE && read("stat").is_ok_and(is_runnable) {
            has_waited = true;
            let _ = nanosleep(&LOOK_AGAIN);
        }
        // The file gives the number of the system call that the thread sleeps in, and then its arguments.
        let is_on_channel = |call: Vec<u8>| {
            call.split(|byte| *byte == b' ').nth(1) == Some(format!("{channel:#x}").as_bytes())
        };
        has_waited && read("syscall").is_ok_and(is_on_channel)
    }

    /// Sleeps briefly, as part of a wait that began at `start`.
    pub fn give_way(&self, start: Instant) {
        if start.elapsed() > LONGEST_WAIT {
            self.0.store(NOT_WAITED_FOR, Relaxed);
        }
        let _ = nanosleep(&LOOK_AGAIN);
    }
}

fn own_id() -> i32 {
    gettid().as_raw_pid()
}
