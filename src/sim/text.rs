//! Results as short tables.

use softib_plan::{count, grouped};
use softib_sim::report::figure;
use softib_sim::{Spread, Summary};

use super::Run;
use crate::plan::table::{row, table};

pub(super) fn describe(runs: &[Run]) -> String {
    let deadlocks = runs
        .iter()
        .filter(|run| run.summary.deadlock)
        .map(|run| format!("\n{}: {}\n", run.fabric, run.summary.describe_deadlock()));
    (if let [only] = runs { alone(&only.summary) } else { side_by_side(runs) })
        + &deadlocks.collect::<String>()
}

fn alone(summary: &Summary) -> String {
    let (flows, packets) = (count(summary.flows, "flow"), count(summary.packets, "packet"));
    let mut text = format!(
        "{flows}: {} bytes in {packets}, over {} us\n",
        grouped(summary.bytes_received),
        figure(summary.duration_us)
    );
    if summary.completed > 0 {
        let spread = |name: &str, it: Spread| {
            row([name.to_owned()]
                .into_iter()
                .chain([it.min, it.mean, it.p50, it.p90, it.p99, it.max].map(figure)))
        };
        let rows = [
            row(["", "min", "mean", "p50", "p90", "p99", "max"]),
            spread("Completion, us", summary.completion_us),
            spread("Rate, Gb/s", summary.flow_gbps),
            spread("Slowdown", summary.slowdown),
        ];
        text += &format!("\n{}\n", table(&rows));
    }
    if let Some(gbps) = summary.bus_gbps {
        text += &format!("Bus bandwidth: {} Gb/s, which is {} GB/s\n", figure(gbps), figure(gbps / 8.0));
    }
    if let Some((offered, accepted)) = summary.offered_load.zip(summary.accepted_load) {
        text += &format!("Load: {offered:.3} offered, {accepted:.3} accepted\n");
    }
    if let Some(link) = summary.hottest_links.first() {
        text += &format!(
            "Busiest link: {} to {}, sending {:.0}% of the time\n",
            link.from,
            link.to,
            100.0 * link.busy
        );
    }
    text
}

fn side_by_side(runs: &[Run]) -> String {
    let has_bus = runs.iter().any(|run| run.summary.bus_gbps.is_some());
    let headings = [
        "Fabric",
        "Flows",
        "Switch hops",
        "Packet, us",
        "Mean, us",
        "p99, us",
        "All, us",
        "Gb/s",
        "Slowdown",
    ];
    let line = |Run { fabric, summary: it }: &Run| {
        if it.deadlock {
            return row([fabric, &grouped(it.flows), "deadlock"]);
        }
        let figures = [
            it.mean_switch_hops,
            it.fabric_latency_us,
            it.completion_us.mean,
            it.completion_us.p99,
            it.duration_us,
            it.flow_gbps.mean,
            it.slowdown.mean,
        ];
        row([fabric.clone(), grouped(it.flows)]
            .into_iter()
            .chain(figures.into_iter().chain(it.bus_gbps).map(figure)))
    };
    table(
        &[row(headings.into_iter().chain(has_bus.then_some("Bus Gb/s")))]
            .into_iter()
            .chain(runs.iter().map(line))
            .collect::<Vec<_>>(),
    )
}
