//! What successive readings of a port's counters show.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::counters::{Counters, ERRORS, ErrorCounter};

/// An error counter counts as rising for this long after it last rose, and in any case until the next reading.
pub const RISING: Duration = Duration::from_secs(60);
/// A link is flapping if it has gone down this often within this time.
pub const FLAPS: (usize, Duration) = (3, Duration::from_secs(120));
const SAMPLES_KEPT: usize = 60;
/// Readings are added to a sample until it covers this time.
const SAMPLE_SECONDS: f32 = 2.0;

/// A port's last reading, and what recent readings have shown.
#[derive(Clone, Default)]
pub struct History {
    pub last: Option<Box<(Instant, Counters)>>,
    /// The traffic counters of a reading whose error counters have yet to arrive.
    pub half: Option<Box<Counters>>,
    /// Bytes a second, out and in.
    pub load: [f64; 2],
    /// The oldest first, with no gaps. The newest ends at the last reading.
    pub samples: VecDeque<Sample>,
    /// The gains of the last reading, until [`History::judge`] takes them.
    gains: Vec<Gain>,
    rises: Vec<Rise>,
    /// The last few times that the link went down.
    downs: VecDeque<Instant>,
}

/// What a port counted in a stretch of time. It is small because a large fabric has millions.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub seconds: f32,
    /// Out and in.
    pub bytes: [f32; 2],
    /// The sum of the counters that point at the cable.
    pub errors: f32,
    /// The sum of the others.
    pub drops: f32,
}

/// What an error counter gained between two readings.
#[derive(Clone, Copy)]
pub struct Gain {
    pub counter: &'static ErrorCounter,
    pub count: u64,
    /// The time of the earlier reading.
    pub since: Instant,
}

/// The gains of an error counter that had no excuse, since it was last cleared.
#[derive(Clone, Copy)]
pub struct Rise {
    pub counter: &'static ErrorCounter,
    pub total: u64,
    pub last: Instant,
}

impl History {
    pub fn counters(&self) -> Option<&Counters> {
        self.last.as_deref().map(|(_, counters)| counters)
    }

    pub fn has_gone_down(&self) -> bool {
        self.counters().is_some_and(|counters| counters.link_downed != 0)
    }

    /// Records a reading, and returns how often the link has gone down since the last one. A counter that fell was
    /// reset.
    pub fn record(&mut self, counters: Counters, now: Instant) -> u64 {
        let Some((since, before)) = self.last.replace(Box::new((now, counters))).map(|last| *last) else {
            return 0;
        };
        let gain = |read: fn(&Counters) -> u64| {
            read(&counters).checked_sub(read(&before)).unwrap_or(read(&counters))
        };
        let seconds = (now - since).as_secs_f64().max(1e-3);
        let bytes = [gain(|it| it.xmit_words), gain(|it| it.rcv_words)].map(|words| 4.0 * words as f64);
        self.load = bytes.map(|bytes| bytes / seconds);
        let gains = ERRORS.iter().map(|counter| Gain { counter, count: gain(counter.read), since });
        self.gains = gains.filter(|gain| gain.count != 0).collect();
        self.rises.retain(|rise| (rise.counter.read)(&counters) >= (rise.counter.read)(&before));
        self.add_to_samples(seconds, bytes);
        let downs = gain(|it| it.link_downed);
        self.downs.extend(std::iter::repeat_n(now, downs.min(FLAPS.0 as u64) as usize));
        self.downs.drain(..self.downs.len().saturating_sub(FLAPS.0));
        downs
    }

    fn add_to_samples(&mut self, seconds: f64, bytes: [f64; 2]) {
        let mut sample = match self.samples.back() {
            Some(open) if open.seconds < SAMPLE_SECONDS => self.samples.pop_back().unwrap_or_default(),
            _ => Sample::default(),
        };
        sample.seconds += seconds as f32;
        sample.bytes = [0, 1].map(|way| sample.bytes[way] + bytes[way] as f32);
        for Gain { counter, count, .. } in &self.gains {
            *(if counter.is_physical { &mut sample.errors } else { &mut sample.drops }) += *count as f32;
        }
        if self.samples.len() == SAMPLES_KEPT {
            self.samples.pop_front();
        }
        self.samples.push_back(sample);
    }

    pub fn has_gains(&self) -> bool {
        !self.gains.is_empty()
    }

    /// Takes the last reading's gains as rises, but for those that are excused. Returns the gains of the counters that
    /// were not rising before.
    pub fn judge(&mut self, is_excused: impl Fn(&Gain) -> bool) -> Vec<Gain> {
        let Some(&(read, _)) = self.last.as_deref() else { return Vec::new() };
        let mut news = Vec::new();
        for gain in std::mem::take(&mut self.gains).into_iter().filter(|gain| !is_excused(gain)) {
            let before = self.rises.extract_if(.., |rise| rise.counter.name == gain.counter.name).next();
            if before.is_none_or(|rise| read - rise.last >= RISING && rise.last != gain.since) {
                news.push(gain);
            }
            let total = before.map_or(0, |rise| rise.total).saturating_add(gain.count);
            self.rises.push(Rise { counter: gain.counter, total, last: read });
        }
        news
    }

    /// In the order of [`ERRORS`].
    pub fn rises(&self) -> impl Iterator<Item = &Rise> {
        let counters = if self.rises.is_empty() { &[] } else { ERRORS };
        counters.iter().filter_map(|counter| self.rises.iter().find(|rise| rise.counter.name == counter.name))
    }

    pub fn is_rising(&self, rise: &Rise, now: Instant) -> bool {
        let is_still_rising = |gain: &Gain| gain.counter.name == rise.counter.name && gain.since == rise.last;
        now - rise.last < RISING || self.is_last_reading(rise.last) || self.gains.iter().any(is_still_rising)
    }

    pub fn is_flapping(&self, now: Instant) -> bool {
        self.downs.len() == FLAPS.0 && (now - self.downs[0] < FLAPS.1 || self.is_last_reading(self.downs[0]))
    }

    fn is_last_reading(&self, time: Instant) -> bool {
        self.last.as_ref().is_some_and(|last| last.0 == time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rising(history: &History, now: Instant) -> Vec<&str> {
        history.rises().filter(|rise| history.is_rising(rise, now)).map(|rise| rise.counter.name).collect()
    }

    #[test]
    fn findings_come_with_a_change_and_pass_with_time() {
        let (mut history, start) = (History::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut counters =
            Counters { rcv_errors: 9, link_downed: 9, xmit_words: 1000, ..Counters::default() };
        history.record(counters, at(0));
        assert!(!history.has_gains() && !history.is_flapping(at(0)), "old counts are no news");

        (counters.rcv_errors, counters.link_downed, counters.xmit_words) = (10, 11, 1500);
        assert_eq!((history.record(counters, at(2)), history.load), (2, [1000.0, 0.0]));
        assert_eq!(history.judge(|_| false).len(), 1);
        assert_eq!(rising(&history, at(180)), ["rcv_errors"], "nothing newer is known");
        assert!(!history.is_flapping(at(2)));

        // After a reset, what there is has come since.
        history.record(Counters { link_downed: 1, xmit_words: 5, ..counters }, at(4));
        assert_eq!(history.load, [10.0, 0.0]);
        assert!(rising(&history, at(61)).len() == 1 && rising(&history, at(62)).is_empty());
        assert!(history.is_flapping(at(121)) && !history.is_flapping(at(122)));
        history.record(Counters::default(), at(6));
        assert_eq!(history.rises().count(), 0);
    }

    #[test]
    fn samples_cover_two_minutes_and_lose_no_count() {
        let (mut history, start) = (History::default(), Instant::now());
        for round in 0..=1000 {
            let counters = Counters { xmit_words: 100 * round, symbol_errors: round, ..Counters::default() };
            history.record(counters, start + Duration::from_millis(500 * round));
        }
        let sum = |of: fn(&Sample) -> f32| history.samples.iter().map(of).sum::<f32>();
        assert_eq!(
            [sum(|it| it.seconds), sum(|it| it.bytes[0]), sum(|it| it.errors)],
            [120.0, 96_000.0, 240.0]
        );
    }
}
