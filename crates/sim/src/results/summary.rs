//! A run's figures, in the form of its JSON.

use serde::{Deserialize, Serialize};
use softib_topo::pcie::link_payload_gbps;
use softib_topo::{End, Names, Tiers};

use super::{Flow, Outcome};
use crate::MICROSECOND;
use crate::engine::WAIT_UNIT;
use crate::traffic::Purpose;

const HOTTEST: usize = 10;
/// Under uniform traffic, this share of the run is left out of the accepted load, while queues fill.
const WARM_UP: f64 = 0.25;

/// The figures of one run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub flows: u64,
    pub completed: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// `packets` and `packet_hops` count data packets alone. A hop is one packet over one link.
    pub packets: u64,
    pub packet_hops: u64,
    pub acknowledgements: u64,
    pub becns: u64,
    pub duration_us: f64,
    /// Each of the three spreads is over the flows that completed, and is 0 throughout if none did.
    pub completion_us: Spread,
    pub flow_gbps: Spread,
    pub slowdown: Spread,
    pub mean_switch_hops: f64,
    /// A data packet's mean time from its first bit out of one adapter to its last into the other.
    pub fabric_latency_us: f64,
    pub bus_gbps: Option<f64>,
    pub offered_load: Option<f64>,
    pub accepted_load: Option<f64>,
    /// Whether adaptive routing was on, and had choices to make.
    pub adaptive: bool,
    pub deadlock: bool,
    pub deadlock_cycle: Vec<Deadlock>,
    pub hottest_links: Vec<HotLink>,
    pub waiting: Vec<Waiting>,
}

/// The distribution of one figure over the flows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub min: f64,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

/// One output of a cycle, which waits for the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deadlock {
    pub node: String,
    pub guid: String,
    pub port: u8,
}

/// One direction of a cable that was among the busiest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HotLink {
    pub from: String,
    pub to: String,
    /// Shares of the run: sending, and idle for want of credits.
    pub busy: f64,
    pub stalled: f64,
}

/// Where packets waited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    /// The outputs of one kind, such as "leaves to spines".
    pub place: String,
    /// The time that packets waited at these outputs, divided by the number of data packets in the run.
    pub queued_us: f64,
    /// The share of the run for which these outputs, of those that were used, were idle for want of credits.
    pub stalled: f64,
}

impl Summary {
    pub fn describe_deadlock(&self) -> String {
        let cycle = self.deadlock_cycle.iter().chain(self.deadlock_cycle.first());
        let ports: Vec<_> = cycle.map(|output| format!("{} port {}", output.node, output.port)).collect();
        let (left, at) = (softib_plan::count(self.flows - self.completed, "flow"), self.duration_us);
        format!(
            "deadlock at {at:.1} us, with {left} unfinished. Each of these waits for the next: {}",
            ports.join(" -> ")
        )
    }
}

impl Spread {
    pub(crate) fn of(figures: impl Iterator<Item = f64>) -> Self {
        let mut all: Vec<_> = figures.collect();
        all.sort_unstable_by(f64::total_cmp);
        let at = |share: f64| {
            all.get(((share * all.len() as f64).ceil() as usize).saturating_sub(1))
                .map_or(0.0, |&it| rounded(it))
        };
        let mean = rounded(all.iter().fold(0.0, |sum, figure| sum + figure) / all.len().max(1) as f64);
        Self { min: at(0.0), mean, p50: at(0.5), p90: at(0.9), p99: at(0.99), max: at(1.0) }
    }
}

/// Rounds to six decimals, which is the picosecond for a figure in microseconds.
pub(crate) fn rounded(figure: f64) -> f64 {
    (figure * 1e6).round() / 1e6
}

impl Outcome<'_> {
    pub fn summary(&self) -> Summary {
        let (totals, duration, names) =
            (&self.trace.totals, self.duration() as f64, Names::of(self.network.topology));
        let spread =
            |figure: fn(&Flow) -> Option<f64>| Spread::of(self.flows().filter_map(|flow| figure(&flow)));
        let (flows, completed, switches) =
            self.flows().fold((0, 0, 0), |(flows, completed, switches), flow| {
                (
                    flows + 1,
                    completed + u64::from(flow.arrived.is_some()),
                    switches + u64::from(flow.switches),
                )
            });
        let is_whole = self.trace.deadlock.is_none();
        let cycle = self.trace.deadlock.iter().flatten().map(|&output| self.network.end_of(output));
        let (offered_load, accepted_load) = match self.workload.purpose {
            Purpose::Load { offered, until } => (Some(offered), Some(self.accepted_load(until as f64))),
            _ => (None, None),
        };
        Summary {
            flows,
            completed,
            bytes_sent: totals.bytes_sent,
            bytes_received: totals.bytes_received,
            packets: totals.packets,
            packet_hops: totals.hops,
            acknowledgements: totals.acknowledgements,
            becns: totals.becns,
            duration_us: rounded(duration / MICROSECOND),
            completion_us: spread(|flow| Some(flow.time()? / MICROSECOND)),
            flow_gbps: spread(Flow::gbps),
            slowdown: spread(Flow::slowdown),
            mean_switch_hops: rounded(switches as f64 / flows.max(1) as f64),
            fabric_latency_us: if is_whole {
                rounded(totals.time_in_fabric as f64 / totals.packets.max(1) as f64 / MICROSECOND)
            } else {
                0.0
            },
            bus_gbps: match self.workload.purpose {
                Purpose::Collective { bus_bytes } if is_whole => Some(rounded(8000.0 * bus_bytes / duration)),
                _ => None,
            },
            offered_load,
            accepted_load,
            adaptive: self.network.choices.is_some(),
            deadlock: !is_whole,
            deadlock_cycle: cycle
                .map(|End { node, port }| Deadlock {
                    node: names.node(node).to_owned(),
                    guid: self.network.topology.node(node).guid.to_string(),
                    port,
                })
                .collect(),
            hottest_links: self.hottest_links(&names),
            waiting: self.waiting(),
        }
    }

    /// The load that arrived while every rank was still sending, as a share of the links' payload rates.
    fn accepted_load(&self, until: f64) -> f64 {
        let window = WARM_UP * until..until;
        let bytes: u64 = self
            .flows()
            .filter(|flow| flow.arrived.is_some_and(|time| window.contains(&(time as f64))))
            .map(|flow| flow.bytes)
            .sum();
        let links = self.workload.endpoints.iter().filter_map(|&end| self.network.topology.port(end).link);
        rounded(
            8000.0 * bytes as f64
                / (window.end - window.start).max(1.0)
                / links.map(|link| link_payload_gbps(link.rate)).sum::<f64>(),
        )
    }

    fn hottest_links(&self, names: &Names) -> Vec<HotLink> {
        let (usage, duration) = (&self.trace.usage, self.duration() as f64);
        let mut used: Vec<_> = (0..usage.len()).filter(|&output| usage[output].busy > 0).collect();
        used.sort_by_key(|&output| std::cmp::Reverse(usage[output].busy));
        let describe = |output: usize| {
            let (end, share) =
                (self.network.end_of(output), |time| rounded((time as f64 / duration).min(1.0)));
            let to = names.port(self.network.topology.port(end).link?.peer);
            Some(HotLink {
                from: names.port(end),
                to,
                busy: share(usage[output].busy),
                stalled: share(usage[output].stalled),
            })
        };
        used.into_iter().take(HOTTEST).filter_map(describe).collect()
    }

    /// The waiting at each kind of output, in the order in which a packet passes them.
    fn waiting(&self) -> Vec<Waiting> {
        let (topology, tiers) = (self.network.topology, Tiers::of(self.network.topology));
        let level =
            |end: End| if topology.is_switch(end.node) { i64::from(tiers.level(end.node)) } else { -1 };
        let mut places = std::collections::BTreeMap::<_, [f64; 3]>::new();
        for (output, usage) in self.trace.usage.iter().enumerate().filter(|(_, usage)| usage.busy > 0) {
            let end = self.network.end_of(output);
            let (from, to) = (level(end), topology.port(end).link.map_or(-1, |link| level(link.peer)));
            let sums = places
                .entry(((from - to).signum(), if to < from { -from } else { from }, from, to))
                .or_default();
            *sums = [sums[0] + usage.waited as f64, sums[1] + usage.stalled as f64, sums[2] + 1.0];
        }
        let is_flat = topology.switches().all(|switch| tiers.level(switch) == 0);
        let name = |level: i64| match level {
            0 if is_flat => "switches".to_owned(),
            -1 => "hosts".to_owned(),
            _ => softib_plan::tier_name(level as usize),
        };
        let (packets, duration) = (self.trace.totals.packets.max(1) as f64, self.duration() as f64);
        let describe =
            |((.., from, to), [waited, stalled, outputs]): ((i64, i64, i64, i64), [f64; 3])| Waiting {
                place: format!("{} to {}", name(from), name(to)),
                queued_us: rounded(waited * WAIT_UNIT as f64 / MICROSECOND / packets),
                stalled: rounded((stalled / outputs / duration).min(1.0)),
            };
        places.into_iter().map(describe).collect()
    }
}
