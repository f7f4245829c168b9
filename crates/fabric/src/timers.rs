//! The agents' deadlines. A port has at most one of each kind.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::PortId;
use crate::traps::Trap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Timer {
    Trap(Trap),
    MKeyLease,
    CcKeyLease,
}

#[derive(Default)]
pub(crate) struct Timers {
    deadlines: HashMap<(PortId, Timer), Instant>,
    in_order: BTreeSet<(Instant, PortId, Timer)>,
}

impl Timers {
    pub fn next(&self) -> Option<Instant> {
        self.in_order.first().map(|&(deadline, ..)| deadline)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<(PortId, Timer)> {
        let &(_, port, timer) = self.in_order.first().filter(|&&(deadline, ..)| deadline <= now)?;
        self.stop(port, timer);
        Some((port, timer))
    }

    pub fn start(&mut self, port: PortId, timer: Timer, deadline: Instant) {
        self.stop(port, timer);
        self.deadlines.insert((port, timer), deadline);
        self.in_order.insert((deadline, port, timer));
    }

    /// A key's lease runs from the first violation, and never ends if its period is 0.
    pub fn start_lease(&mut self, port: PortId, timer: Timer, seconds: u16, now: Instant) {
        if seconds != 0 && !self.deadlines.contains_key(&(port, timer)) {
            self.start(port, timer, now + Duration::from_secs(seconds.into()));
        }
    }

    pub fn stop_all(&mut self, port: PortId) {
        let timers = Trap::ALL.map(Timer::Trap).into_iter().chain([Timer::MKeyLease, Timer::CcKeyLease]);
        timers.for_each(|timer| self.stop(port, timer));
    }

    pub fn stop(&mut self, port: PortId, timer: Timer) {
        if let Some(deadline) = self.deadlines.remove(&(port, timer)) {
            self.in_order.remove(&(deadline, port, timer));
        }
    }
}
