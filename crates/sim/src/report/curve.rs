//! Latency against load, from short runs of uniform traffic.

use softib_route::Progress;

use crate::traffic::{Pattern, Ranks, Shape};
use crate::{Fabric, Sampling, simulate};

const LOADS: [f64; 11] = [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95];
/// The packets in each run, unless that would leave a rank with fewer than [`LEAST_PER_RANK`].
const PACKETS: usize = 60_000;
const LEAST_PER_RANK: usize = 60;
/// The fabric is saturated once it takes less than this share of what is offered.
const KEEPING_UP: f64 = 0.9;

/// Each offered load with its mean latency in microseconds, up to the first that saturates or deadlocks. The list is
/// empty if the ranks cannot all reach each other.
pub fn latency_against_load(
    fabric: Fabric,
    ranks: &Ranks,
    seed: u64,
    progress: &dyn Progress,
) -> Vec<(f64, f64)> {
    let shape = Shape {
        bytes: None,
        messages: Some((PACKETS / ranks.len().max(1)).max(LEAST_PER_RANK)),
        mtu: fabric.model.mtu,
        seed,
    };
    let mut points = Vec::new();
    for (done, load) in LOADS.into_iter().enumerate() {
        progress.at("measuring latency against load", done, LOADS.len());
        let run = |workload| Ok(simulate(fabric, &workload, Sampling::Off, &softib_route::Silent)?.summary());
        let Ok(summary) = Pattern::Uniform(load).build(ranks, shape).and_then(run) else { break };
        points.extend((!summary.deadlock).then_some((load, summary.completion_us.mean)));
        if summary.deadlock || summary.accepted_load < Some(KEEPING_UP * load) && load > LOADS[1] {
            break;
        }
    }
    points
}
