//! `softib check`.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use softib_plan::{
    Comparison, Counts, Finding, Kind, Outage, Report, Routed, Routes, Severity, count, grouped,
};
use softib_route::Router;
use softib_topo::{Names, Target};

use super::progress::Meter;
use super::{Routing, degrade};
use crate::console::{answer, warn};
use crate::source::{self, NodeNames, Source, Wanted};

/// How many findings of each kind are shown, unless `--all` is given.
const SHOWN: usize = 5;

#[derive(Args)]
pub struct Options {
    #[arg(help = super::FABRIC_HELP)]
    fabric: Option<OsString>,
    #[command(flatten)]
    names: NodeNames,
    #[arg(long, value_name = "PATH", conflicts_with_all = ["engine", "vls"])]
    #[arg(help = format!("Judge these tables: {} [default: those in FABRIC's folder, else softib's own]", crate::plan::TABLES_HELP))]
    tables: Vec<PathBuf>,
    /// Compare with a plan or an earlier scan, which is given as FABRIC is
    #[arg(long, value_name = "FABRIC", conflicts_with_all = ["without", "degrade"])]
    against: Option<OsString>,
    /// Take out a switch, a router, a host's cables, or the cable at NODE:PORT. Repeat it to take out more
    #[arg(long, value_name = "PART")]
    without: Vec<String>,
    #[arg(long, value_name = "END=RATE", help = degrade::HELP)]
    degrade: Vec<String>,
    #[command(flatten)]
    routing: Routing,
    /// Show every finding, and not just the first few of each kind. --json always has them all
    #[arg(long, conflicts_with = "json")]
    all: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let paths = [&options.fabric, &options.against]
        .into_iter()
        .flatten()
        .map(|it| &it[..])
        .chain(options.tables.iter().map(|it| it.as_os_str()));
    source::require_one_stdin(paths.chain(options.names.path().map(AsRef::as_ref)))?;
    let naming = options.names.read()?;
    let meter = Meter::new();
    let router = options.routing.router(&meter)?;
    let wanted = if options.tables.is_empty() && !options.routing.is_given() {
        Wanted::TablesToo
    } else {
        Wanted::Cabling
    };
    let load = |fabric: &Option<OsString>, wanted| {
        source::load(fabric.as_deref(), wanted, &naming).inspect(|source| warn(&source.warnings))
    };
    let given = |source: &Source, tables: &[PathBuf]| -> Result<Option<Routed>> {
        Ok(source.given_tables(tables, &meter)?.map(|it| Routed::with(it.topology, it.tables, &meter)))
    };
    let routed = |source: &Source, tables| {
        given(source, tables)?.map_or_else(|| anyhow::Ok(Routed::by(router, &source.topology)?), Ok)
    };

    let source = load(&options.fabric, wanted)?;
    let is_outage = !(options.without.is_empty() && options.degrade.is_empty());
    let report = if options.against.is_some() {
        let before = routed(&load(&options.against, wanted)?, &[])?;
        let (after, comparison, warnings) =
            Comparison::against(&before, &source.topology, given(&source, &options.tables)?, router)?;
        meter.clear();
        warn(&warnings);
        Report::new(&source.topology, &source.faults, &after, router).with_comparison(comparison)
    } else if !is_outage {
        Report::new(&source.topology, &source.faults, &routed(&source, &options.tables)?, router)
    } else {
        let mut slowed = source.topology.clone();
        degrade::apply(&mut slowed, &options.degrade)?;
        let outage = Outage::new(&slowed, &parts(&source, &options.without)?);
        after_outage(&source, &outage, &routed(&source, &options.tables)?, router)?
    };
    drop(meter);
    let most = if options.all { usize::MAX } else { SHOWN };
    answer(&report, options.json, || describe(&report, most, is_outage), report.has_fault())
}

fn after_outage(source: &Source, outage: &Outage, whole: &Routed, router: Router) -> Result<Report> {
    let (after, comparison) = outage.compare(whole, router)?;
    Ok(Report::new(&outage.topology, &outage.faults(&source.faults), &after, router)
        .with_comparison(comparison))
}

/// The parts that `--without` names. A word that names nothing as a whole may be a list with commas.
pub fn parts(source: &Source, words: &[String]) -> Result<Vec<Target>> {
    let (names, mut targets) = (Names::of(&source.topology), Vec::new());
    for word in words {
        let listed = || word.split(',').map(|part| names.find(part)).collect::<Result<Vec<_>, _>>();
        targets
            .extend(names.find(word).map(|target| vec![target]).or_else(|_| listed()).context("--without")?);
    }
    for target in &targets {
        if let Target::Port(end) = *target {
            ensure!(source.topology.port(end).link.is_some(), "--without: {} has no cable", names.port(end));
        }
    }
    Ok(targets)
}

fn describe(report: &Report, most: usize, is_outage: bool) -> String {
    let Counts { links, rates, .. } = &report.counts;
    let mut rates = Vec::from_iter(rates);
    rates.sort_by_key(|&(_, links)| std::cmp::Reverse(links));
    let rates: Vec<_> =
        rates.into_iter().map(|(rate, &links)| format!("{} at {rate}", grouped(links as u64))).collect();
    let mut text = [report.counts.summary()]
        .into_iter()
        .chain((*links > 0).then(|| rates.join(", ")))
        .collect::<Vec<_>>()
        .join(": ")
        + "\n";

    if let Some(comparison) = report.comparison.as_ref().filter(|_| is_outage) {
        let has_slowed = comparison.differences.iter().any(|difference| difference.kind == Kind::ChangedRate);
        text += if has_slowed { "\nChanged\n" } else { "\nTaken out\n" };
        let shown = comparison.differences.iter().take(most.max(4 * SHOWN));
        shown.clone().for_each(|difference| _ = writeln!(text, "  {}", difference.message));
        text += &more(comparison.differences.len() - shown.len());
    }
    for group in report.findings.chunk_by(|a, b| (a.severity, a.kind) == (b.severity, b.kind)) {
        let _ = writeln!(
            text,
            "\n{}: {} ({})",
            group[0].severity,
            group[0].kind.to_string().replace('_', " "),
            group.len()
        );
        group.iter().take(most).for_each(|finding| _ = writeln!(text, "  {}", finding.message));
        text += &more(group.len().saturating_sub(most));
    }
    text += &routes(&report.routes, report.comparison.as_ref());
    if let Some(ratio) = report.oversubscription {
        let _ = writeln!(text, "\nOversubscription: {}:1", (ratio * 100.0).round() / 100.0);
    }

    let tally = [Severity::Error, Severity::Warning, Severity::Note].map(|severity| {
        count(
            report.findings.iter().filter(|finding: &&Finding| finding.severity == severity).count(),
            &severity.to_string(),
        )
    });
    text + &format!(
        "\n{}\n",
        if report.findings.is_empty() { "No findings".to_owned() } else { tally.join(", ") }
    )
}

fn more(hidden: usize) -> String {
    if hidden > 0 { format!("  and {hidden} more, which --all shows\n") } else { String::new() }
}

fn routes(now: &Routes, comparison: Option<&Comparison>) -> String {
    type Figure = (&'static str, fn(&Routes) -> String);
    let figures: [Figure; 7] = [
        ("  engine", |it| {
            if it.vls > 1 { format!("{}, {} VLs", it.engine, it.vls) } else { it.engine.to_owned() }
        }),
        ("  unreachable pairs", |it| grouped(it.unreachable_pairs)),
        ("  credit loop", |it| if it.credit_loop { "yes" } else { "no" }.to_owned()),
        ("  most switch hops", |it| it.max_switch_hops.to_string()),
        ("  mean switch hops", |it| format!("{:.2}", it.mean_switch_hops)),
        ("  most routes on a link", |it| grouped(it.max_routes_per_link)),
        ("  effective bisection bandwidth", |it| it.ebb.map_or("none".to_owned(), |ebb| format!("{ebb:.3}"))),
    ];
    let columns: Vec<_> = comparison.map(|it| &it.before).into_iter().chain([now]).collect();
    let heading =
        super::table::row(&["Routes", "before", "after"][..if comparison.is_some() { 3 } else { 1 }]);
    let rows = figures.map(|(name, figure)| {
        [name.to_owned()].into_iter().chain(columns.iter().map(|it| figure(it))).collect()
    });
    let mut text = format!("\n{}", super::table::table(&[&[heading], &rows[..]].concat()));
    if let Some(&Comparison { pairs, broken_routes, moved_routes, lost_pairs, .. }) = comparison {
        let [broken, moved, lost] = [broken_routes, moved_routes, lost_pairs].map(grouped);
        let _ = writeln!(
            text,
            "\nOf {} between hosts' ports, {broken} break, {moved} move and {lost} are lost.",
            count(pairs, "route")
        );
    }
    text
}
