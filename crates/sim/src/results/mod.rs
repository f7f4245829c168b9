//! What a simulation found.

mod summary;
mod tables;

use softib_topo::End;

use crate::engine::{NEVER, Trace};
use crate::network::Network;
use crate::{Time, Workload};
pub use summary::{Deadlock, Spread, Summary, Waiting};

/// A finished run, from which its summary and tables are made.
pub struct Outcome<'a> {
    pub(crate) network: Network<'a>,
    workload: &'a Workload,
    trace: Trace,
}

/// One message.
pub(crate) struct Flow {
    pub id: usize,
    pub ends: [End; 2],
    pub bytes: u64,
    /// Each time is `None` if a deadlock came first.
    pub started: Option<Time>,
    pub arrived: Option<Time>,
    /// The picoseconds that the flow would take with the fabric to itself.
    pub ideal: f64,
    pub switches: u32,
}

impl<'a> Outcome<'a> {
    pub(crate) fn new(network: Network<'a>, workload: &'a Workload, trace: Trace) -> Self {
        Self { network, workload, trace }
    }

    pub(crate) fn flows(&self) -> impl Iterator<Item = Flow> {
        self.workload.flows().map(|(id, message, qp)| {
            let [started, arrived] =
                self.trace.times[id].map(|time| Some(time).filter(|&time| time != NEVER));
            let ends = [qp.from, qp.to].map(|endpoint| self.workload.endpoints[endpoint as usize]);
            let switches = self.network.paths[message.qp as usize].links.saturating_sub(1);
            Flow {
                id,
                ends,
                bytes: message.bytes,
                started,
                arrived,
                ideal: self.network.ideal(message, qp),
                switches,
            }
        })
    }

    /// The length of the run: until the last message arrived or, after a deadlock, until the last packet moved.
    pub(crate) fn duration(&self) -> Time {
        let last = self.trace.times.iter().map(|&[_, arrived]| arrived).filter(|&time| time != NEVER).max();
        last.filter(|_| self.trace.deadlock.is_none()).unwrap_or(self.trace.totals.end).max(1)
    }

    /// By output: the share of the run for which it was sending.
    pub(crate) fn loads(&self) -> Vec<f64> {
        let duration = self.duration() as f64;
        self.trace.usage.iter().map(|usage| (usage.busy as f64 / duration).min(1.0)).collect()
    }
}

impl Flow {
    /// Picoseconds from its start to its arrival.
    pub fn time(&self) -> Option<f64> {
        Some((self.arrived? - self.started?).max(1) as f64)
    }

    pub fn gbps(&self) -> Option<f64> {
        Some(8000.0 * self.bytes as f64 / self.time()?)
    }

    pub fn slowdown(&self) -> Option<f64> {
        Some(self.time()? / self.ideal.max(1.0))
    }
}
