//! A request that has to wait: why, until when, and how many more tries it has.

use std::time::{Duration, Instant};

/// A request that has waited this long is explained, since the program may seem to hang.
pub const LONG_WAIT: Duration = Duration::from_millis(250);

pub struct Stall {
    pub since: Instant,
    pub wait: Wait,
    /// When the wait is over. `None` is for ever.
    pub until: Option<Instant>,
    pub retries_left: u8,
    pub rnr_retries_left: u8,
    pub explained: bool,
}

pub enum Wait {
    Busy,
    NoReceive(String),
    NoAnswer(String),
}

impl Stall {
    /// When the wait is over, or is to be explained.
    pub fn next_look(&self) -> Option<Instant> {
        self.until.into_iter().chain((!self.explained).then(|| self.since + LONG_WAIT)).min()
    }
}
