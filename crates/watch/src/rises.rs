//! Which gains of error counters show a fault.
//!
//! A link that goes down or comes up costs a few packets even on an idle fabric: traps, the manager's SMPs, and the
//! monitor's own polls. Those show no further fault. Gains are judged after a round of readings, when it is known how
//! many of the monitor's polls were lost.

use std::time::{Duration, Instant};

use softib_topo::{End, grouped};
use softib_wire::PortState;

use crate::counters::ErrorCounter;
use crate::history::Gain;
use crate::model::Model;

/// What a counter may gain in one reading because a link went down or came up.
const COST_OF_A_CHANGE: u64 = 100;
/// For how long after the change.
const SETTLING: Duration = Duration::from_secs(1);

/// Judges the gains of a round, and logs the counters that have begun to rise. `lost_polls` is how many of the
/// monitor's polls those gains may include.
pub fn judge(model: &mut Model, lost_polls: u64, now: Instant) {
    let ends = Vec::from_iter(model.cabled_ends().filter(|&end| model[end].history.has_gains()));
    for end in ends {
        let (own_change, any_change) = (model[end].changed, model.last_change);
        let is_active = model.link_state(end) == Some(PortState::Active);
        let news = model[end].history.judge(|gain| {
            let cost = |change: Option<Instant>| match change {
                Some(change) if change + SETTLING >= gain.since => COST_OF_A_CHANGE,
                _ => 0,
            };
            match gain.counter.is_physical {
                true => gain.count <= cost(own_change),
                false => !is_active || gain.count <= cost(any_change) + lost_polls,
            }
        });
        for (is_physical, what) in [(true, "has counted errors"), (false, "has dropped packets")] {
            let gains = news.iter().filter(|gain| gain.counter.is_physical == is_physical);
            let counts = listed(gains.map(|&Gain { counter, count, .. }| (counter, count)));
            if !counts.is_empty() {
                model.tell(end.into(), format!("{} {what}: {counts}", model.port_name(end)), now);
            }
        }
    }
}

/// As in `1,200 symbol_errors, 3 rcv_errors`.
pub fn listed(counts: impl Iterator<Item = (&'static ErrorCounter, u64)>) -> String {
    Vec::from_iter(counts.map(|(counter, count)| format!("{} {}", grouped(count), counter.name))).join(", ")
}

impl Model {
    /// Notes that a port's link has gone down or come up.
    pub fn note_change(&mut self, end: End, now: Instant) {
        for end in [end].into_iter().chain(self[end].peer) {
            self[end].changed = Some(now);
        }
        self.last_change = Some(now);
    }
}
