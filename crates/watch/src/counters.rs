//! A port's counters, and what their changes show.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use softib_wire::perf::{PortCounters, PortCountersExtended};

/// An error counter counts as rising for this long after it last rose, and in any case until the next reading.
pub const RISING: Duration = Duration::from_secs(60);
/// A link is flapping if it has gone down this often within this time.
pub const FLAPS: (usize, Duration) = (3, Duration::from_secs(120));

pub type Counters = PortCountersExtended;

/// One of a port's error counters.
pub struct ErrorCounter {
    /// The counter's name in the labels of metrics.
    pub name: &'static str,
    /// Whether a rise points at the cable, and not at routes or load.
    pub is_physical: bool,
    pub read: fn(&Counters) -> u64,
}

macro_rules! error_counters {
    ($($field:ident: $is_physical:expr,)*) => {
        pub const ERRORS: &[ErrorCounter] = &[
            $(ErrorCounter { name: stringify!($field), is_physical: $is_physical, read: |all| all.$field },)*
        ];

        /// Takes from PortCounters what an older agent's PortCountersExtended lacks.
        pub fn with_errors(basic: &PortCounters, volume: Counters) -> Counters {
            let (link_downed, xmit_wait) = (basic.link_downed.into(), basic.xmit_wait.into());
            Counters { $($field: basic.$field.into(),)* link_downed, xmit_wait, ..volume }
        }
    };
}

error_counters! {
    symbol_errors: true,
    link_error_recoveries: true,
    rcv_errors: true,
    rcv_remote_physical_errors: true,
    local_link_integrity_errors: true,
    excessive_buffer_overruns: true,
    rcv_switch_relay_errors: false,
    xmit_discards: false,
    xmit_constraint_errors: false,
    rcv_constraint_errors: false,
    vl15_dropped: false,
}

/// Converts all of PortCounters to the 64-bit form.
pub fn widened(basic: &PortCounters) -> Counters {
    let [xmit_words, rcv_words, xmit_packets, rcv_packets] =
        [basic.xmit_words, basic.rcv_words, basic.xmit_packets, basic.rcv_packets].map(u64::from);
    with_errors(basic, Counters { xmit_words, rcv_words, xmit_packets, rcv_packets, ..Counters::default() })
}

/// The counters that are in the last quarter of their range. One that reaches its end stays there until it is
/// cleared, and so hides whatever it should count. The monitor clears none, since others may be reading them.
pub fn saturated(counters: &Counters, agent: Agent) -> impl Iterator<Item = &'static str> {
    type Named = (&'static str, fn(&Counters) -> u64);
    const OTHERS: [Named; 6] = [
        ("link_downed", |all| all.link_downed),
        ("transmit_wait", |all| all.xmit_wait),
        ("transmit_bytes", |all| all.xmit_words),
        ("receive_bytes", |all| all.rcv_words),
        ("transmit_packets", |all| all.xmit_packets),
        ("receive_packets", |all| all.rcv_packets),
    ];
    let all = ERRORS.iter().map(|error| (error.name, error.read)).chain(OTHERS);
    let is_near =
        move |read: fn(&Counters) -> u64| read(counters) >= read(agent.limits()) - read(agent.limits()) / 4;
    all.filter(move |&(_, read)| is_near(read)).map(|(name, _)| name)
}

/// How much of PortCountersExtended a node's performance agent has: none, the traffic counters, or the errors too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    Basic,
    WideVolume,
    AllWide,
}

impl Agent {
    /// The value at which each counter stops.
    fn limits(self) -> &'static Counters {
        static LIMITS: LazyLock<[Counters; 3]> = LazyLock::new(|| {
            let (basic, wide) = (PortCounters::parse(&[0xff; _]), Counters::parse(&[0xff; _]));
            [widened(&basic), with_errors(&basic, wide), wide]
        });
        &LIMITS[self as usize]
    }
}

/// A port's last reading, and what recent readings have shown.
#[derive(Clone, Default)]
pub struct History {
    pub last: Option<Box<(Instant, Counters)>>,
    /// The traffic counters of a reading whose error counters have yet to arrive.
    pub half: Option<Box<Counters>>,
    /// Bytes a second, out and in.
    pub load: [f64; 2],
    /// When each error counter last rose, by its position in [`ERRORS`].
    rises: Vec<(usize, Instant)>,
    /// The last few times that the link went down.
    downs: VecDeque<Instant>,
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
        let Some((then, before)) = self.last.replace(Box::new((now, counters))).map(|last| *last) else {
            return 0;
        };
        let gain = |read: fn(&Counters) -> u64| {
            read(&counters).checked_sub(read(&before)).unwrap_or(read(&counters))
        };
        let seconds = (now - then).as_secs_f64().max(1e-3);
        self.load =
            [gain(|it| it.xmit_words), gain(|it| it.rcv_words)].map(|words| 4.0 * words as f64 / seconds);
        for (index, _) in ERRORS.iter().enumerate().filter(|(_, error)| gain(error.read) != 0) {
            self.rises.retain(|rise| rise.0 != index);
            self.rises.push((index, now));
        }
        let downs = gain(|it| it.link_downed);
        self.downs.extend(std::iter::repeat_n(now, downs.min(FLAPS.0 as u64) as usize));
        self.downs.drain(..self.downs.len().saturating_sub(FLAPS.0));
        downs
    }

    pub fn rising(&self, now: Instant) -> impl Iterator<Item = &'static ErrorCounter> {
        let is_recent = move |when| now - when < RISING || self.is_last_reading(when);
        let is_rising = move |index| self.rises.iter().any(|&(rose, when)| rose == index && is_recent(when));
        ERRORS.iter().enumerate().filter(move |(index, _)| is_rising(*index)).map(|(_, error)| error)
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

    #[test]
    fn findings_come_with_a_change_and_pass_with_time() {
        let (mut history, start) = (History::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut counters =
            Counters { rcv_errors: 9, link_downed: 9, xmit_words: 1000, ..Counters::default() };
        history.record(counters, at(0));
        assert!(
            history.rising(at(0)).next().is_none() && !history.is_flapping(at(0)),
            "old counts are no news"
        );

        (counters.rcv_errors, counters.link_downed, counters.xmit_words) = (10, 11, 1500);
        assert_eq!((history.record(counters, at(2)), history.load), (2, [1000.0, 0.0]));
        assert_eq!(Vec::from_iter(history.rising(at(61)).map(|error| error.name)), ["rcv_errors"]);
        assert!(history.rising(at(180)).next().is_some(), "nothing newer is known");
        assert!(!history.is_flapping(at(2)));

        // After a reset, what there is has come since.
        history.record(Counters { link_downed: 1, xmit_words: 5, ..Counters::default() }, at(4));
        assert_eq!(history.load, [10.0, 0.0]);
        assert!(history.rising(at(61)).next().is_some() && history.rising(at(62)).next().is_none());
        assert!(history.is_flapping(at(121)) && !history.is_flapping(at(122)));
    }
}
