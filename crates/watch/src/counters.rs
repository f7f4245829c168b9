//! A port's counters, and their limits.

use std::sync::LazyLock;

use softib_wire::perf::{PortCounters, PortCountersExtended};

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
///
/// Errors are held to the limits of PortCounters even where the agent has wide ones too, since `perfquery`, sysfs and
/// most other monitors read the narrow ones.
pub fn saturated(counters: &Counters, agent: Agent) -> impl Iterator<Item = &'static str> {
    type Named = (&'static str, fn(&Counters) -> u64);
    const VOLUME: [Named; 5] = [
        ("transmit_wait", |all| all.xmit_wait),
        ("transmit_bytes", |all| all.xmit_words),
        ("receive_bytes", |all| all.rcv_words),
        ("transmit_packets", |all| all.xmit_packets),
        ("receive_packets", |all| all.rcv_packets),
    ];
    const LINK_DOWNED: Named = ("link_downed", |all| all.link_downed);
    let errors = ERRORS.iter().map(|error| (error.name, error.read)).chain([LINK_DOWNED]);
    let all = errors.map(|named| (named, Agent::Basic)).chain(VOLUME.map(|named| (named, agent)));
    all.filter_map(move |((name, read), agent)| {
        let limit = read(agent.limits());
        (read(counters) >= limit - limit / 4).then_some(name)
    })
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
