//! `softib route`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;
use softib_plan::count;
use softib_route::{check, survey, write_dump};
use softib_topo::Names;

use super::Routing;
use super::progress::Meter;
use crate::console::{answer, warn};
use crate::output::OutputFile;
use crate::source::{self, NodeNames, Wanted};

#[derive(Args)]
pub struct Options {
    #[arg(help = super::FABRIC_HELP)]
    fabric: Option<OsString>,
    #[command(flatten)]
    names: NodeNames,
    #[command(flatten)]
    routing: Routing,
    /// Write the tables in the form of OpenSM's dump, which `opensm -R file -U FILE` loads
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let input = options.fabric.as_deref();
    let [output] = OutputFile::prepare_all(
        [("the tables", options.output.as_deref())],
        input.map(Path::new).into_iter().chain(options.names.path()),
    )?;
    let is_piped = output.as_ref().is_some_and(OutputFile::is_standard_output);
    ensure!(
        !(is_piped && options.json),
        "the tables and --json cannot both go to standard output; name a file for the tables"
    );
    let meter = Meter::new();
    let router = options.routing.router(&meter)?;
    let source = source::load(input, Wanted::Cabling, &options.names.read()?)?;
    warn(&source.warnings);
    source.require_distinct_guids()?;

    let mut topology = source.topology;
    topology.assign_lids();
    let tables = router.route(&topology)?;
    // As in `check`, a loop counts only if routes between adapters make it. The first test is the quicker.
    let credit_loop =
        check(&topology, &tables).credit_loop.and_then(|_| survey(&topology, &tables, &meter).credit_loop);
    output.iter().try_for_each(|file| file.write(|out| write_dump(&topology, &tables, out, &meter)))?;
    drop(meter);

    let (engine, vls) = (tables.engine(), tables.vls());
    if let Some(outputs) = &credit_loop {
        let names = Names::of(&topology);
        let ports: Vec<_> = outputs.iter().chain(&outputs[..1]).map(|place| names.port(place.end)).collect();
        warn(&[format!(
            "{engine} has made a credit loop, which the engine auto would not: {}",
            ports.join(" -> ")
        )]);
    }
    if vls > 1 && output.is_some() {
        let text =
            "so the file gives each LID's SL, and OpenSM cannot load it; for OpenSM, route with --vls 1";
        warn(&[format!("these routes deadlock on fewer than {vls} VLs, {text}")]);
    }
    let (switches, lids) = (
        topology.switches().count(),
        topology.end_ports().map(|end| topology.port(end).lids().len()).sum::<usize>(),
    );
    let object = json!({ "engine": engine.name(), "vls": vls, "switches": switches, "lids": lids, "credit_loop": credit_loop.is_some() });
    let verdict = if credit_loop.is_some() { "a" } else { "no" };
    let text = format!(
        "{engine} routed {} on {}, with {} and {verdict} credit loop\n",
        count(lids, "LID"),
        count(switches, "switch"),
        count(vls, "VL")
    );
    answer(&object, options.json, || if is_piped { String::new() } else { text }, credit_loop.is_some())
}
