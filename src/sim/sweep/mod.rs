//! `softib sweep` and `softib merge`.

mod grid;
mod manifest;
mod store;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use serde::Serialize;
use softib_plan::export::as_cell;
use softib_plan::{count, parallel};
use softib_route::Progress;
use softib_sim::{Sampling, SimError, Summary, simulate};

use super::effects::Work;
use super::inputs::Inputs;
use super::job::{self, Job, Setting, Setup};
use super::{Run, Runs};
use crate::console::answer;
use crate::plan::FABRIC_HELP;
use crate::plan::progress::Meter;
use grid::{Grid, Shard};
use store::Store;

#[derive(Args)]
#[command(after_help = job::lists())]
pub struct Options {
    #[arg(value_name = "FABRIC", help = format!("{FABRIC_HELP}. Each is swept"))]
    fabrics: Vec<OsString>,
    /// Try each value of an option or a parameter, as in engine=ftree,updn or seed=1..10. Repeat it to vary more
    #[arg(long, value_name = "NAME=VALUES", value_parser = job::setting)]
    vary: Vec<Setting>,
    /// Keep each result in this folder, and skip those that are there already
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// Run only the Ith of N parts, from 1/N to N/N, for `softib merge` to join
    #[arg(long, value_name = "I/N", requires = "out", conflicts_with = "json")]
    shard: Option<Shard>,
    /// Print one JSON object, and not CSV
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    setup: Setup,
}

#[derive(Args)]
pub struct MergeOptions {
    /// Where the shards of one sweep kept their results
    #[arg(required = true, value_name = "FOLDER")]
    folders: Vec<PathBuf>,
    /// Print one JSON object, and not CSV
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let (setup, meter) = (&options.setup, Meter::new());
    let mut grid = Grid::new(setup.settings(), &options.vary, options.fabrics.len().max(1))?;
    let jobs = (0..grid.combinations())
        .map(|index| Job::new(grid.settings.iter().chain(&grid.values(index))))
        .collect::<Result<Vec<_>>>()
        .map_err(with_advice)?;
    let jobs = Vec::from_iter(&jobs);
    let mut inputs = Inputs::read(&options.fabrics, setup, &jobs, &meter)?;
    let varied = grid.varied.iter().map(|(name, _)| name.as_str()).collect();
    Work { setup, varied, jobs: &jobs, inputs: &inputs, has_report: false }.require_effects()?;
    (grid.fabrics, grid.checksum) = (inputs.names.clone(), inputs.checksum()?);
    let store = options.out.map(|folder| Store::open(folder, &grid)).transpose()?;

    let own =
        Vec::from_iter((0..grid.len()).filter(|&point| options.shard.is_none_or(|shard| shard.has(point))));
    let stored = own
        .iter()
        .map(|&point| store.as_ref().map_or(Ok(None), |store| store.read(point)))
        .collect::<Result<Vec<_>>>()?;
    let left: Vec<_> =
        own.iter().zip(&stored).filter(|(_, stored)| stored.is_none()).map(|(&point, _)| point).collect();
    let parts = |point: usize| (point / jobs.len(), jobs[point % jobs.len()]);
    left.iter().map(|&point| parts(point)).try_for_each(|(fabric, job)| inputs.route(fabric, job, &meter))?;

    let done = AtomicUsize::new(0);
    parallel::map(&left, setup.threads, |&point| {
        meter.at("checking the sweep", done.fetch_add(1, Relaxed), left.len());
        let (fabric, job) = parts(point);
        inputs.admitted(fabric, job).map(drop).with_context(|| grid.describe(point))
    })?;
    store.iter().try_for_each(|store| store.claim(&grid))?;
    done.store(own.len() - left.len(), Relaxed);
    let fresh = parallel::map(&left, setup.threads, |&point| {
        let (fabric, job) = parts(point);
        let workload = inputs.workload(fabric, job)?;
        let progress = &Overall { meter: &meter, done: &done, total: own.len() };
        let summary = simulate(inputs.fabric(fabric, job), &workload, Sampling::Off, progress)?.summary();
        store.iter().try_for_each(|store| store.write(point, &summary))?;
        done.fetch_add(1, Relaxed);
        progress.at("", 0, 0);
        anyhow::Ok(summary)
    })?;
    drop(meter);

    let mut fresh = fresh.into_iter();
    let summaries: Vec<_> = stored.into_iter().filter_map(|stored| stored.or_else(|| fresh.next())).collect();
    own.iter()
        .zip(&summaries)
        .for_each(|(&point, summary)| super::warn_if_static(&grid.describe(point), parts(point).1, summary));
    if store.is_some() {
        crate::tell(format_args!(
            "ran {}, and found {} done",
            count(left.len(), "simulation"),
            own.len() - left.len()
        ));
    }
    match options.shard {
        Some(_) => Ok(ExitCode::SUCCESS),
        None => print(&grid, summaries, options.json),
    }
}

fn with_advice(error: anyhow::Error) -> anyhow::Error {
    let advice = "To vary a recipe's key, give several fabrics, as in fat-tree:rate={edr,hdr}; for a load, use --vary traffic=uniform:0.1,uniform:0.5";
    if matches!(error.downcast_ref(), Some(SimError::NoParameter { .. })) {
        anyhow!("{error}. {advice}")
    } else {
        error
    }
}

pub fn merge(options: MergeOptions) -> Result<ExitCode> {
    let (grid, summaries) = store::gather(options.folders)?;
    print(&grid, summaries, options.json)
}

/// Shows how far the sweep has got, whenever a simulation would show its own progress.
struct Overall<'a> {
    meter: &'a Meter,
    done: &'a AtomicUsize,
    total: usize,
}

impl Progress for Overall<'_> {
    fn at(&self, _: &str, _: usize, _: usize) {
        self.meter.at("sweeping", self.done.load(Relaxed), self.total);
    }
}

#[derive(Serialize)]
struct Point {
    values: std::collections::BTreeMap<String, String>,
    #[serde(flatten)]
    run: Run,
}

type Column = (&'static str, fn(&Summary) -> Option<f64>);

/// The figures in the CSV. They are left empty after a deadlock, since the partial figures would look like the best.
const COLUMNS: [Column; 11] = [
    ("duration_us", |it| Some(it.duration_us)),
    ("mean_us", |it| Some(it.completion_us.mean)),
    ("p50_us", |it| Some(it.completion_us.p50)),
    ("p99_us", |it| Some(it.completion_us.p99)),
    ("max_us", |it| Some(it.completion_us.max)),
    ("mean_gbps", |it| Some(it.flow_gbps.mean)),
    ("mean_slowdown", |it| Some(it.slowdown.mean)),
    ("p99_slowdown", |it| Some(it.slowdown.p99)),
    ("fabric_latency_us", |it| Some(it.fabric_latency_us)),
    ("bus_gbps", |it| it.bus_gbps),
    ("accepted_load", |it| it.accepted_load),
];

fn print(grid: &Grid, summaries: Vec<Summary>, as_json: bool) -> Result<ExitCode> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    let varied = grid.varied.iter().map(|(name, _)| name.as_str());
    csv.write_record(
        ["fabric"]
            .into_iter()
            .chain(varied)
            .chain(["flows", "completed", "packet_hops"])
            .chain(COLUMNS.map(|(name, _)| name))
            .chain(["deadlock"]),
    )?;
    let mut points = Vec::new();
    for (point, summary) in summaries.into_iter().enumerate() {
        let (fabric, values) = (grid.fabric(point).to_owned(), grid.values(point));
        let given =
            [&fabric].into_iter().chain(values.iter().map(|(_, value)| value)).map(|text| as_cell(text));
        let figures = COLUMNS.map(|(_, figure)| {
            figure(&summary).filter(|_| !summary.deadlock).map(|it| it.to_string()).unwrap_or_default()
        });
        csv.write_record(
            given
                .chain([summary.flows, summary.completed, summary.packet_hops].map(|it| it.to_string()))
                .chain(figures)
                .chain([summary.deadlock.to_string()]),
        )?;
        points.push(Point { values: values.into_iter().collect(), run: Run { fabric, summary } });
    }
    let text = String::from_utf8(csv.into_inner()?)?;
    answer(&Runs { runs: &points }, as_json, || text, points.iter().any(|point| point.run.summary.deadlock))
}
