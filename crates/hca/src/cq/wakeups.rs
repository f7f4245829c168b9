//! Programs that sleep while their CQ holds completions.
//!
//! An event is promised only for a completion that is added after the arming. So a program must poll until the CQ is
//! empty after it arms. One that does not gets away with it on most adapters: completions trickle in, and Mellanox's
//! raise an event for those that are there already. By default it gets that event here too, after a while. Under the
//! strict policy it gets none, and polls see as little as they may.

use std::time::Duration;

pub const TICK: Duration = Duration::from_millis(5);

/// Completions that an armed CQ holds, for which no event is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    /// A poll left them behind.
    AfterPoll,
    /// They were there when it was armed.
    AtArming,
}

#[derive(Default)]
pub struct Wakeups {
    backlog: Option<Backlog>,
    /// Since the program last polled or armed.
    quiet_ticks: u32,
    is_ticking: bool,
    /// The program has slept on a backlog, and so needs no more time to show that it will.
    has_slept: bool,
    /// So many completions came before the last arming or event, and must not be hidden.
    promised: usize,
    last_poll: Poll,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Poll {
    #[default]
    None,
    Empty,
    Fruitful,
}

impl Wakeups {
    /// For each poll that takes completions, and each arming. Returns whether ticks must start.
    #[inline]
    pub fn note(&mut self, backlog: Option<Backlog>) -> bool {
        (self.backlog, self.quiet_ticks) = (backlog, 0);
        backlog.is_some() && !std::mem::replace(&mut self.is_ticking, true)
    }

    /// Returns the backlog, once, if the program now seems to be asleep on it. Also whether ticks must go on.
    pub fn tick(&mut self, is_strict: bool) -> (Option<Backlog>, bool) {
        self.quiet_ticks += 1;
        let patience = if self.backlog == Some(Backlog::AfterPoll) && !is_strict { 2 } else { 50 };
        let slept_on = self.backlog.take_if(|_| self.quiet_ticks >= patience);
        self.has_slept |= slept_on == Some(Backlog::AtArming);
        self.is_ticking = self.backlog.is_some();
        (slept_on, self.is_ticking)
    }

    pub fn has_slept(&self) -> bool {
        self.has_slept
    }

    /// The program has armed the CQ or been woken, and may count on finding so many completions.
    pub fn promise(&mut self, count: usize) {
        (self.promised, self.last_poll) = (count, Poll::None);
    }

    /// How many completions a poll of a CQ that is not armed may see. Any beyond those promised might not have arrived
    /// yet, so every other poll sees none.
    pub fn visible(&self) -> usize {
        self.promised.max((self.last_poll != Poll::Fruitful).into())
    }

    #[inline]
    pub fn note_poll(&mut self, taken: usize) {
        self.promised = self.promised.saturating_sub(taken);
        self.last_poll = if taken == 0 { Poll::Empty } else { Poll::Fruitful };
    }

    /// Whether nothing has been polled, or promised.
    pub fn is_before_first_poll(&self) -> bool {
        self.last_poll == Poll::None && self.promised == 0
    }

    pub fn has_just_seen_nothing(&self) -> bool {
        self.last_poll == Poll::Empty
    }
}
