//! Small helpers for explanations.

use std::time::{Duration, Instant};

pub(crate) use softib_topo::{Count, count as counted};

/// The only way in which a check of shared memory can fail.
pub(crate) const STRAY_STORE: &str =
    "its shared memory was overwritten, by a stray store in this program or in one that sends to it";

/// Thins out a failure that can repeat millions of times a second.
#[derive(Debug, Default)]
pub struct Repeats(u64);

impl Repeats {
    /// Gives the text for the first ten occurrences, and then for the 100th, the 1,000th and so on.
    pub fn thin(&mut self, text: impl FnOnce() -> String) -> Option<String> {
        self.0 += 1;
        match self.0 {
            ..10 => Some(text()),
            count if count == 10u64.pow(count.ilog10()) => Some(format!(
                "{} ({} like it so far; the next is logged at {})",
                text(),
                Count(count),
                Count(count * 10)
            )),
            _ => None,
        }
    }
}

/// [`Repeats`] that are counted afresh each minute, for a process that runs for days.
#[derive(Debug, Default)]
pub struct RecentRepeats(Option<(Instant, Repeats)>);

impl RecentRepeats {
    pub fn thin(&mut self, now: Instant, text: impl FnOnce() -> String) -> Option<String> {
        self.0.take_if(|(since, _)| now >= *since + Duration::from_secs(60));
        self.0.get_or_insert_with(|| (now, Repeats::default())).1.thin(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_repeats_make_fifteen_lines() {
        let mut repeats = Repeats::default();
        assert_eq!((0..1_000_000).filter_map(|_| repeats.thin(String::new)).count(), 15);
    }

    #[test]
    fn a_flood_does_not_hide_what_comes_a_minute_later() {
        let (mut repeats, now) = (RecentRepeats::default(), Instant::now());
        assert_eq!((0..500).filter_map(|_| repeats.thin(now, String::new)).count(), 11);
        assert!(repeats.thin(now + Duration::from_secs(60), String::new).is_some());
    }
}
