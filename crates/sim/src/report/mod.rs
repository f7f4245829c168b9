//! One HTML page about one or more runs. It has no script, and refers to nothing outside itself.

mod chart;
mod curve;

use std::io::{self, Write};

use softib_plan::export::{escaped, heat_map};
use softib_plan::grouped;

use crate::{MICROSECOND, Outcome, Summary};
pub use chart::figure;
use chart::{Series, bar, colour};
pub use curve::latency_against_load;

/// How many steps draw the distribution of completion times.
const QUANTILES: usize = 200;

const STYLE: &str = "body{font:15px/1.45 system-ui,sans-serif;color:#1b1f24;background:#fff;max-width:1100px;margin:24px auto;padding:0 16px}\
    h1{font-size:24px;margin-bottom:4px}h2{font-size:19px;margin:32px 0 4px}h3{font-size:15px;margin:20px 0 4px;overflow-wrap:anywhere}\
    p{margin:4px 0 10px;color:#57606a}.wide{overflow-x:auto}table{border-collapse:collapse}\
    th,td{padding:4px 10px;text-align:right;border-bottom:1px solid #d8dee4;white-space:nowrap}\
    th:first-child,td:first-child,.text{text-align:left}th{font-weight:600;white-space:normal;vertical-align:bottom}\
    b.key{display:inline-block;width:11px;height:11px;margin-right:6px;border-radius:2px}.keys span{margin-right:18px;display:inline-block}\
    .bad{color:#b3261e;font-weight:600}td.bar{position:relative;min-width:170px;text-align:left}\
    td.bar i{position:absolute;left:0;top:4px;bottom:4px;opacity:.3}td.bar span{position:relative}\
    svg.chart{width:100%;max-width:720px}.chart text{font-size:13px;fill:#424a53}.chart .grid{stroke:#e4e8ec}\
    .chart polyline{fill:none;stroke-width:2.5;stroke-linejoin:round}svg.fabric{max-width:100%;height:auto}";

/// What the page shows of one run.
pub struct Section {
    name: String,
    summary: Summary,
    /// Times in microseconds, each with the percentage of flows that had completed by then.
    completions: Vec<(f64, f64)>,
    curve: Vec<(f64, f64)>,
    picture: String,
}

impl Section {
    /// `curve` is from [`latency_against_load`].
    pub fn new(name: &str, outcome: &Outcome, summary: Summary, curve: Vec<(f64, f64)>) -> Self {
        let mut times: Vec<_> = outcome.flows().filter_map(|flow| Some(flow.time()? / MICROSECOND)).collect();
        times.sort_unstable_by(f64::total_cmp);
        let (step, percent) = (times.len().div_ceil(QUANTILES).max(1), |done: usize| {
            100.0 * done as f64 / summary.flows as f64
        });
        let steps = times.chunks(step).enumerate().flat_map(|(index, run)| {
            [(run[0], percent(index * step)), (run[run.len() - 1], percent(index * step + run.len()))]
        });
        let (completions, loads) = (steps.collect(), outcome.loads());
        let picture = heat_map(outcome.network.topology, &|end| loads[outcome.network.output_of(end)]);
        Self { name: name.to_owned(), summary, completions, curve, picture }
    }
}

/// Writes the page. `about` says what traffic was run.
pub fn write(about: &str, sections: &[Section], out: &mut dyn Write) -> io::Result<()> {
    let key = |index: usize| {
        format!(
            "<b class=\"key\" style=\"background:{}\"></b>{}",
            colour(index),
            escaped(&sections[index].name)
        )
    };
    let keys: String = (0..sections.len()).map(|index| format!("<span>{}</span>", key(index))).collect();
    let plot = |points: fn(&Section) -> &[(f64, f64)], labels, has_marks| {
        let series: Vec<_> =
            sections.iter().map(|section| Series { name: &section.name, points: points(section) }).collect();
        format!("{}<div class=\"keys\">{keys}</div>", chart::lines(&series, labels, has_marks))
    };
    writeln!(
        out,
        "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">"
    )?;
    writeln!(
        out,
        "<title>Simulation: {0}</title><link rel=\"icon\" href=\"data:,\"><style>{STYLE}</style></head><body>\n<h1>Simulation: {0}</h1>",
        escaped(about)
    )?;
    writeln!(
        out,
        "<p>A packet-level model's prediction, and not a measurement. Slowdown is a flow's time over its time alone.</p>"
    )?;
    overview(sections, &key, out)?;

    writeln!(
        out,
        "<h2>Completion times</h2>{}",
        plot(
            |it| &it.completions,
            ["Time from a flow's start to its arrival (µs)", "Flows completed (%)"],
            false
        )
    )?;
    writeln!(
        out,
        "<h2>Latency against load</h2><p>Separate runs of single packets to random ranks. A line ends where the fabric stops keeping up.</p>"
    )?;
    writeln!(
        out,
        "{}",
        plot(|it| &it.curve, ["Offered load (share of each host's link)", "Mean latency (µs)"], true)
    )?;

    writeln!(
        out,
        "<h2>Where time was lost</h2><p>Queueing is a packet's mean wait at each kind of output. An output that is idle for want of credits is a victim of congestion further on.</p>"
    )?;
    let longest =
        sections.iter().flat_map(|it| &it.summary.waiting).map(|it| it.queued_us).fold(1e-9, f64::max);
    for (index, section) in sections.iter().enumerate() {
        writeln!(
            out,
            "<h3>{}</h3><div class=\"wide\"><table><tr><th>Outputs<th class=\"text\">Queueing<th class=\"text\">Idle for want of credits</tr>",
            key(index)
        )?;
        for place in &section.summary.waiting {
            let queued =
                bar(place.queued_us / longest, &format!("{} µs", figure(place.queued_us)), colour(index));
            writeln!(
                out,
                "<tr><td>{}</td>{queued}{}</tr>",
                place.place,
                bar(place.stalled, &percent(place.stalled), colour(index))
            )?;
        }
        writeln!(out, "</table></div>")?;
    }

    writeln!(
        out,
        "<h2>The hottest links</h2><p>A line has the colour of its busiest cable, in its busier direction. Point at one for its figures.</p>"
    )?;
    for (index, section) in sections.iter().enumerate() {
        writeln!(
            out,
            "<h3>{}</h3>{}<div class=\"wide\"><table><tr><th>From<th class=\"text\">To<th class=\"text\">Sending<th>Idle for want of credits</tr>",
            key(index),
            section.picture
        )?;
        for link in &section.summary.hottest_links {
            let busy = bar(link.busy, &percent(link.busy), colour(index));
            writeln!(
                out,
                "<tr><td>{}</td><td class=\"text\">{}</td>{busy}<td>{}</td></tr>",
                escaped(&link.from),
                escaped(&link.to),
                percent(link.stalled)
            )?;
        }
        writeln!(out, "</table></div>")?;
    }
    writeln!(out, "</body></html>")
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn overview(sections: &[Section], key: &dyn Fn(usize) -> String, out: &mut dyn Write) -> io::Result<()> {
    type Column = (&'static str, fn(&Summary) -> Option<f64>);
    let columns: [Column; 9] = [
        ("Whole run (µs)", |it| Some(it.duration_us)),
        ("Mean flow (µs)", |it| Some(it.completion_us.mean)),
        ("Median (µs)", |it| Some(it.completion_us.p50)),
        ("99th percentile (µs)", |it| Some(it.completion_us.p99)),
        ("Mean Gb/s", |it| Some(it.flow_gbps.mean)),
        ("Mean slowdown", |it| Some(it.slowdown.mean)),
        ("Packet in the fabric (µs)", |it| Some(it.fabric_latency_us)),
        ("Bus bandwidth (Gb/s)", |it| it.bus_gbps),
        ("Accepted load", |it| it.accepted_load),
    ];
    let columns = || {
        columns.iter().filter(|(_, value)| sections.iter().any(|section| value(&section.summary).is_some()))
    };
    writeln!(
        out,
        "<div class=\"wide\"><table><tr><th>Fabric<th>Flows{}</tr>",
        columns().map(|(name, _)| format!("<th>{name}")).collect::<String>()
    )?;
    for (index, Section { summary, .. }) in sections.iter().enumerate() {
        let cells: String = columns()
            .map(|(_, value)| {
                format!("<td>{}", value(summary).filter(|_| !summary.deadlock).map_or(String::new(), figure))
            })
            .collect();
        writeln!(out, "<tr><td>{}<td>{}{cells}</tr>", key(index), grouped(summary.flows))?;
    }
    writeln!(out, "</table></div>")?;
    for Section { name, summary, .. } in sections.iter().filter(|section| section.summary.deadlock) {
        writeln!(out, "<p class=\"bad\">{}: {}</p>", escaped(name), escaped(&summary.describe_deadlock()))?;
    }
    Ok(())
}
