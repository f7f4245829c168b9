//! The thread that reads a channel's events, and how long others wait for it.
//!
//! rping, for one, has a thread that polls its channel and then reads from it, blocking. If another thread
//! destroys an id in between, the event is withdrawn and the read never returns. In Linux that gap is
//! microseconds. Here it holds a round trip to the daemon, so the destroying thread lets the reader go first.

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
    pub fn note_this_thread(&self) {
        let _ = self.0.fetch_update(Relaxed, Relaxed, |old| (old != NOT_WAITED_FOR).then(own_id));
    }

    pub fn is_another_thread(&self) -> bool {
        ![NOBODY, NOT_WAITED_FOR, own_id()].contains(&self.0.load(Relaxed))
    }

    /// Waits until the reader is asleep or gone. Having acknowledged its last event, it may be on its way
    /// back to the channel, and older rpings exit with an error if they find that closed.
    pub fn let_settle(&self) {
        let (start, path) = (Instant::now(), format!("/proc/self/task/{}/stat", self.0.load(Relaxed)));
        let is_runnable = |stat: Vec<u8>| {
            stat.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" R"))
        };
        while start.elapsed() < LONGEST_WAIT_AT_CLOSE && std::fs::read(&path).is_ok_and(is_runnable) {
            let _ = nanosleep(&LOOK_AGAIN);
        }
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
