//! When a device's held requests run. It knows which QPs hold some, and nothing of the requests.
//!
//! An adapter may read a request at any time up to its completion. Holding one back until the program asks for
//! completions shows every bug that counts on an earlier time. So a request runs once polls find nothing else, and
//! otherwise after a delay. Delays come out of a budget, so that a program which never polls is slowed by only a
//! small share of its time.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use softib_fabric::{Mode, Policy};
use softib_wire::{Gid, Lid};

use crate::table::lock;
use crate::verbs::{CqHandle, QpHandle};

const SHORTEST_DELAY: Duration = Duration::from_micros(50);
/// A program that moves long messages takes longer over each step, so these wait several delays.
const BYTES_PER_DELAY: u64 = 1 << 20;
/// A poll chooses among this many QPs, so that its cost does not grow with their number.
const CHOICES: usize = 16;
/// A poll that finds nothing runs a request only if the one before it found nothing too.
const POLLS_IGNORED: u32 = 1;

pub(crate) struct Schedule {
    pub policy: Policy,
    has_holders: AtomicBool,
    /// Held while the device's timer runs requests.
    timer: Mutex<()>,
    state: Mutex<State>,
}

/// A QP that holds requests.
#[derive(Clone, Copy)]
pub(crate) struct Holder {
    pub qp: QpHandle,
    pub cq: Option<CqHandle>,
    /// The port that a connected QP sends to.
    pub peer: Option<(Lid, Gid)>,
    /// When its first request began to wait.
    pub since: Instant,
    /// The length of its first request.
    pub bytes: u64,
}

struct Entry {
    holder: Holder,
    delay: Duration,
    due: Instant,
    /// It has been overtaken, and waits for its time whatever the program does.
    is_overtaken: bool,
}

struct State {
    /// Oldest first.
    entries: VecDeque<Entry>,
    empty_polls: u32,
    budget: Budget,
    coin: fastrand::Rng,
    tosses: u64,
    /// The device's timer is set for this time.
    wakes_at: Option<Instant>,
}

/// Time that may be spent in keeping the program waiting.
struct Budget {
    left: Duration,
    longest_delay: Duration,
    /// It grows by one part in this many of the time that passes.
    share: u32,
    topped_up_at: Instant,
}

impl Budget {
    /// The budget holds at most this many of the longest delay.
    const DELAYS: u32 = 4;

    fn next_delay(&mut self, now: Instant) -> Duration {
        let earned =
            now.saturating_duration_since(std::mem::replace(&mut self.topped_up_at, now)) / self.share;
        self.left = (self.left + earned).min(self.longest_delay * Self::DELAYS);
        (self.left / 2).clamp(SHORTEST_DELAY, self.longest_delay)
    }

    fn spend(&mut self, time: Duration) {
        self.left = self.left.saturating_sub(time);
    }
}

impl Schedule {
    pub fn new(policy: Policy, now: Instant) -> Self {
        let (milliseconds, share) = if policy.mode == Mode::Strict { (20, 4) } else { (4, 50) };
        let longest_delay = Duration::from_millis(milliseconds);
        let state = State {
            entries: VecDeque::new(),
            empty_polls: 0,
            budget: Budget { left: longest_delay * Budget::DELAYS, longest_delay, share, topped_up_at: now },
            coin: fastrand::Rng::with_seed(policy.seed / 2),
            tosses: 0,
            wakes_at: None,
        };
        Self {
            policy,
            has_holders: AtomicBool::new(false),
            timer: Mutex::default(),
            state: Mutex::new(state),
        }
    }

    #[inline]
    pub fn is_strict(&self) -> bool {
        self.policy.mode == Mode::Strict
    }

    #[inline]
    pub fn has_holders(&self) -> bool {
        self.has_holders.load(Relaxed)
    }

    /// Adds a QP that is not in the schedule. Returns when the device's timer must go off, if that has changed.
    pub fn add(&self, holder: Holder, is_overtaken: bool, now: Instant) -> Option<Instant> {
        let state = &mut *lock(&self.state);
        let delay = state.budget.next_delay(now) * (1 + (holder.bytes / BYTES_PER_DELAY).min(7) as u32);
        if state.entries.is_empty() {
            state.empty_polls = 0;
        }
        state.entries.push_back(Entry { holder, delay, due: holder.since + delay, is_overtaken });
        self.has_holders.store(true, Relaxed);
        state.wakes_at.is_none().then(|| *state.wakes_at.insert(holder.since + delay))
    }

    /// For a poll of `cq` that has found nothing: takes out the QP that is to run a request, if any is.
    pub fn take_for_poll(&self, cq: CqHandle, now: Instant) -> Option<QpHandle> {
        let state = &mut *lock(&self.state);
        let first = state.entries.front()?;
        let index = if first.due <= now {
            state.budget.spend(if first.is_overtaken { first.delay } else { Duration::ZERO });
            0
        } else {
            state.empty_polls += 1;
            (state.empty_polls > POLLS_IGNORED).then(|| self.choose(state, Some(cq), now))??
        };
        state.empty_polls = 0;
        let entry = state.entries.remove(index)?;
        self.has_holders.store(!state.entries.is_empty(), Relaxed);
        Some(entry.holder.qp)
    }

    /// The oldest QP that the program may be waiting for, or under the strict policy perhaps the newest of all.
    fn choose(&self, state: &mut State, cq: Option<CqHandle>, now: Instant) -> Option<usize> {
        let mut ready =
            state.entries.iter().enumerate().take(CHOICES).filter(|(_, entry)| !entry.is_overtaken);
        let (oldest, _) = ready.clone().next()?;
        let awaited =
            ready.clone().find(|(_, entry)| entry.holder.cq == cq).map_or(oldest, |(index, _)| index);
        let (newest, &Entry { holder: Holder { peer, .. }, .. }) = ready.next_back()?;
        if !self.is_strict() || newest == oldest {
            return Some(awaited);
        }
        // Seeds 2n and 2n + 1 make opposite choices, and an odd seed overtakes at the first chance.
        state.tosses += 1;
        if (state.tosses > 1 && state.coin.bool()) == (self.policy.seed % 2 == 1) {
            return Some(awaited);
        }
        // Only a peer that both QPs lead to can tell, and it needs time to look.
        let delay = state.budget.next_delay(now);
        for entry in state.entries.iter_mut().take(newest) {
            if peer.is_some() && entry.holder.peer == peer && !entry.is_overtaken {
                *entry = Entry { holder: entry.holder, delay, due: now + delay, is_overtaken: true };
            }
        }
        Some(newest)
    }

    /// Whether every QP has been overtaken, so that no poll will run a request.
    pub fn is_waiting_for_time(&self) -> bool {
        lock(&self.state).entries.iter().take(CHOICES).all(|entry| entry.is_overtaken)
    }

    /// The longest delay among the QPs that are due, if any is.
    pub fn longest_due(&self, now: Instant) -> Option<Duration> {
        lock(&self.state).entries.iter().filter(|entry| entry.due <= now).map(|entry| entry.delay).max()
    }

    /// For the device's timer. Takes out the QPs that are due, each with the time by which a request must have been
    /// posted to run. Also returns when the timer must next go off.
    pub fn take_due(&self, now: Instant) -> (Vec<(QpHandle, Instant)>, Option<Instant>) {
        let state = &mut *lock(&self.state);
        if state.entries.front().is_some_and(|first| first.due <= now && !first.is_overtaken)
            && let Some(chosen @ 1..) = self.choose(state, None, now)
        {
            state.entries[chosen].due = now;
        }
        let due = self.take_where(state, |entry| entry.due <= now);
        state.budget.spend(due.iter().map(|entry| entry.delay).max().unwrap_or_default());
        state.wakes_at = state.entries.iter().map(|entry| entry.due).min();
        let posted_by =
            |entry: &Entry| entry.holder.since.max(now.checked_sub(entry.delay / 2).unwrap_or(now));
        (due.iter().map(|entry| (entry.holder.qp, posted_by(entry))).collect(), state.wakes_at)
    }

    /// For the device's timer, from before it takes QPs out until it has run them.
    pub fn enter_timer(&self) -> MutexGuard<'_, ()> {
        lock(&self.timer)
    }

    /// Waits if the device's timer is running requests, and returns whether it was.
    pub fn wait_for_timer(&self) -> bool {
        self.timer.try_lock().is_err() && {
            drop(lock(&self.timer));
            true
        }
    }

    /// For a program that is about to sleep. Takes out every QP that has not been overtaken.
    pub fn take_ready(&self) -> Vec<QpHandle> {
        let ready = self.take_where(&mut lock(&self.state), |entry| !entry.is_overtaken);
        ready.iter().map(|entry| entry.holder.qp).collect()
    }

    fn take_where(&self, state: &mut State, is_taken: impl Fn(&Entry) -> bool) -> VecDeque<Entry> {
        let taken;
        (taken, state.entries) = state.entries.drain(..).partition(is_taken);
        self.has_holders.store(!state.entries.is_empty(), Relaxed);
        taken
    }

    /// How long the caller may now keep the program waiting. It must then [`spend`](Self::spend) the time that it took.
    pub fn allowance(&self, now: Instant) -> Duration {
        lock(&self.state).budget.next_delay(now)
    }

    pub fn spend(&self, time: Duration) {
        lock(&self.state).budget.spend(time);
    }
}
