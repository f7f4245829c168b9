//! What each output has done at even intervals. A run's length is not known beforehand, so the interval doubles
//! whenever there are too many samples.

use super::{NEVER, Port};
use crate::{Sampling, Time};

const MOST: usize = 128;
const FIRST_INTERVAL: Time = 100_000;

pub(crate) struct Samples {
    interval: Time,
    /// Each sample has its time, and by output, the time busy and the time stalled up to then.
    pub taken: Vec<(Time, Vec<[Time; 2]>)>,
}

impl Samples {
    pub(super) fn new(sampling: Sampling) -> Self {
        Self { interval: if sampling == Sampling::On { FIRST_INTERVAL } else { NEVER }, taken: Vec::new() }
    }

    pub(super) fn next(&self) -> Time {
        self.interval.saturating_mul(self.taken.len() as Time + 1)
    }

    /// Takes the samples that are due by `now`, and returns when the next is due.
    #[cold]
    pub(super) fn take_up_to(&mut self, now: Time, ports: &[Port]) -> Time {
        while now / self.interval > MOST as Time {
            self.interval *= 2;
            self.taken.retain(|(time, _)| time.is_multiple_of(self.interval));
        }
        while self.next() <= now {
            self.take(self.next(), ports);
        }
        self.next()
    }

    pub(super) fn finish(&mut self, end: Time, ports: &[Port]) {
        if self.interval != NEVER && self.taken.last().is_none_or(|&(time, _)| time < end) {
            self.take(end, ports);
        }
    }

    fn take(&mut self, time: Time, ports: &[Port]) {
        // What an output has been booked for beyond this time is not done yet.
        let so_far = |port: &Port| {
            [port.usage.busy.saturating_sub(port.free_at.saturating_sub(time)), port.usage.stalled]
        };
        self.taken.push((time, ports.iter().map(so_far).collect()));
    }
}
