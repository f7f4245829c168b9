//! `softib sim`.

mod effects;
mod inputs;
mod job;
pub mod recording;
pub mod sweep;
mod text;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Serialize;
use softib_plan::parallel;
use softib_sim::report::{self, Section};
use softib_sim::{Outcome, Sampling, Summary, simulate};

use crate::console::{answer, warn};
use crate::output::OutputFile;
use crate::plan::FABRIC_HELP;
use crate::plan::progress::Meter;
use effects::Work;
use inputs::Inputs;
use job::{Job, Setup};

#[derive(Args)]
#[command(after_help = job::lists())]
pub struct Options {
    #[arg(value_name = "FABRIC", help = format!("{FABRIC_HELP}. Several are compared"))]
    fabrics: Vec<OsString>,
    #[command(flatten)]
    setup: Setup,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Write a page of plots, which needs no other file
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write a row for each flow
    #[arg(long, value_name = "FILE.csv")]
    flows: Option<PathBuf>,
    /// Write a row for each port, in each of up to 128 intervals
    #[arg(long, value_name = "FILE.csv")]
    ports: Option<PathBuf>,
}

/// One simulation's figures.
#[derive(Serialize)]
struct Run {
    fabric: String,
    #[serde(flatten)]
    summary: Summary,
}

#[derive(Serialize)]
struct Runs<'a, T> {
    runs: &'a [T],
}

pub fn run(options: Options) -> Result<ExitCode> {
    let (setup, meter) = (&options.setup, Meter::new());
    let settings = setup.settings();
    let job = Job::new(&settings)?;
    let [page, flows, ports] = outputs(&options, &job)?;
    let is_piped = [&page, &flows, &ports].into_iter().flatten().any(OutputFile::is_standard_output);
    ensure!(
        !(is_piped && options.json),
        "a file and --json cannot both go to standard output; name the file"
    );

    let mut inputs = Inputs::read(&options.fabrics, setup, &[&job], &meter)?;
    Work { setup, varied: Vec::new(), jobs: &[&job], inputs: &inputs, has_report: page.is_some() }
        .require_effects()?;
    (0..inputs.names.len()).try_for_each(|index| inputs.route(index, &job, &meter))?;
    let (names, indices) = (&inputs.names, Vec::from_iter(0..inputs.names.len()));
    let workloads = parallel::map(&indices, setup.threads, |&index| match inputs.admitted(index, &job) {
        result if names.len() > 1 => result.context(names[index].clone()),
        result => result,
    })?;
    let sampling = if ports.is_some() { Sampling::On } else { Sampling::Off };
    let outcomes = parallel::map(&indices, setup.threads, |&index| {
        simulate(inputs.fabric(index, &job), &workloads[index], sampling, &meter)
    })?;
    let runs: Vec<_> = names
        .iter()
        .zip(&outcomes)
        .map(|(name, outcome)| Run { fabric: name.clone(), summary: outcome.summary() })
        .collect();

    if let Some(file) = page {
        let sections = parallel::map(&indices, setup.threads, |&index| {
            let curve = report::latency_against_load(
                inputs.fabric(index, &job),
                &inputs.ranks(index, &job)?,
                job.seed,
                &meter,
            );
            anyhow::Ok(Section::new(&names[index], &outcomes[index], runs[index].summary.clone(), curve))
        })?;
        let about: Vec<_> =
            settings.iter().skip(1).map(|(name, value)| format!(", {name} {value}")).collect();
        file.write(|out| report::write(&(job.traffic.clone() + &about.concat()), &sections, out))?;
    }
    let table = |file: Option<OutputFile>,
                 columns: &str,
                 rows: &dyn Fn(usize, &mut dyn Write) -> io::Result<()>| {
        let write = |out: &mut dyn Write| {
            writeln!(out, "{columns}").and_then(|()| indices.iter().try_for_each(|&index| rows(index, out)))
        };
        file.map_or(Ok(()), |file| file.write(write))
    };
    table(flows, Outcome::FLOW_COLUMNS, &|index, out| outcomes[index].write_flows(&names[index], out))?;
    table(ports, Outcome::PORT_COLUMNS, &|index, out| outcomes[index].write_ports(&names[index], out))?;
    drop(meter);
    runs.iter().for_each(|run| warn_if_static(&run.fabric, &job, &run.summary));

    let (text, is_bad) = (
        || if is_piped { String::new() } else { text::describe(&runs) },
        runs.iter().any(|run| run.summary.deadlock),
    );
    match &runs[..] {
        [only] => answer(only, options.json, text, is_bad),
        runs => answer(&Runs { runs }, options.json, text, is_bad),
    }
}

fn warn_if_static(what: &str, job: &Job, summary: &Summary) {
    if job.model.is_adaptive && !summary.adaptive {
        warn(&[format!(
            "{what}: the routes stayed static, since no switch has a second output that is as short and free of credit loops"
        )]);
    }
}

fn outputs(options: &Options, job: &Job) -> Result<[Option<OutputFile>; 3]> {
    let Options { report, flows, ports, fabrics, setup, .. } = options;
    let inputs = fabrics.iter().map(Path::new).chain(setup.tables.iter().map(PathBuf::as_path));
    OutputFile::prepare_all(
        [
            ("the report", report.as_deref()),
            ("the table of flows", flows.as_deref()),
            ("the table of ports", ports.as_deref()),
        ],
        inputs.chain([Path::new(&job.traffic)]).chain(setup.names.path()),
    )
}
