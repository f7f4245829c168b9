//! `softib check`.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use softib_plan::{
    Accepted, Comparison, Counts, Finding, Kind, Measured, Outage, Report, Routed, Routes, Severity, count,
    grouped, write_suspects,
};
use softib_route::Router;
use softib_topo::{Companion, Limits, Names, Target, Text};

use super::progress::Meter;
use super::{Routing, degrade};
use crate::console::{answer, warn};
use crate::output::OutputFile;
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
    /// Write the cables to look at as CSV, the worst first, with both ends, cage labels and serial numbers
    #[arg(long, value_name = "FILE")]
    cables: Option<PathBuf>,
    /// Known findings, which then do not set the exit status: an earlier report, or lines of KIND [NODE[:PORT]]
    #[arg(long, value_name = "FILE")]
    accept: Option<PathBuf>,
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
        .chain(options.tables.iter().chain(&options.accept).map(|it| it.as_os_str()))
        .chain(options.names.path().map(AsRef::as_ref));
    source::require_one_stdin(paths.clone())?;
    options.cables.as_deref().map_or(Ok(()), check_cables_name)?;
    let [cables] =
        OutputFile::prepare_all([("the cables", options.cables.as_deref())], paths.map(Path::new))?;
    let prints_cables = cables.as_ref().is_some_and(OutputFile::is_standard_output);
    ensure!(
        !prints_cables || !options.json,
        "--cables and --json cannot both go to standard output; name a file"
    );
    let accepted = options.accept.as_deref().map(read_accepted).transpose()?;
    let naming = options.names.read()?;
    let meter = Meter::new();
    let router = options.routing.router(&meter)?;
    let wanted = if options.tables.is_empty() && !options.routing.is_given() {
        Wanted::All
    } else {
        Wanted::HealthToo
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
    let mut report = if options.against.is_some() {
        let earlier = load(&options.against, wanted)?;
        let (before, tables) = (routed(&earlier, &[])?, given(&source, &options.tables)?);
        let unstated = [&earlier.unstated, &source.unstated];
        let (after, comparison, warnings) =
            Comparison::against(&before, &source.topology, unstated, tables, router)?;
        meter.clear();
        warn(&warnings);
        if earlier.health.as_ref().zip(source.health.as_ref()).is_some_and(|(other, own)| other.is_after(own))
        {
            warn(
                &["--against names the later run, so only the cabling is compared; swap the two".to_owned()],
            );
        }
        Report::of_scan(&source.topology, &source.faults, measured(&source, Some(&earlier)), &after, router)
            .with_comparison(comparison)
    } else if !is_outage {
        Report::of_scan(
            &source.topology,
            &source.faults,
            measured(&source, None),
            &routed(&source, &options.tables)?,
            router,
        )
    } else {
        let mut slowed = source.topology.clone();
        degrade::apply(&mut slowed, &options.degrade)?;
        let outage = Outage::new(&slowed, &parts(&source, &options.without)?);
        after_outage(&source, &outage, &routed(&source, &options.tables)?, router)?
    };
    drop(meter);
    if source.unstated.has_director() {
        report.skip_directors();
    }
    if let Some((accepted, path)) = accepted.zip(options.accept.as_deref()) {
        let unused = report.accept(&source.topology, &accepted).context(source::name(path))?;
        let warning = |line| {
            format!(
                "{}: line {line} matches no finding{}",
                source::name(path),
                if unused.len() > 1 { format!(", nor do {} more", unused.len() - 1) } else { String::new() }
            )
        };
        warn(unused.first().map(warning).as_slice());
    }
    report.list_cables(&source.topology, source.health.as_ref().unwrap_or(&Default::default()));
    cables.iter().try_for_each(|file| file.write(|out| write_suspects(&report.cables, out)))?;
    if prints_cables {
        return Ok(ExitCode::from(u8::from(report.has_fault())));
    }
    let most = if options.all { usize::MAX } else { SHOWN };
    answer(&report, options.json, || describe(&report, most, is_outage), report.has_fault())
}

fn check_cables_name(path: &Path) -> Result<()> {
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    ensure!(
        !["xlsx", "xls", "ods", "json"].contains(&&*ending),
        "--cables writes only CSV; name a .csv file"
    );
    // `--cables ibdiagnet2.cables` looks like a way to have that file read.
    let mut endings = Companion::ALL.map(Companion::ending).into_iter().chain([".db_csv"]);
    let is_its = endings.any(|ending| path.to_string_lossy().ends_with(ending));
    ensure!(
        !(is_its && path.exists() && path.with_extension("db_csv").exists()),
        "--cables would replace {}, which ibdiagnet wrote; name a new file for the list",
        source::name(path)
    );
    Ok(())
}

fn read_accepted(path: &Path) -> Result<Accepted> {
    let input = source::open(path, "give the output of an earlier `softib check --json`")?;
    // A report in JSON is one line.
    let limits = Limits { line_bytes: 16 << 20, ..Limits::SETTINGS };
    let text = Text::read(input, limits).context(source::name(path))?;
    Accepted::read(text.lines()).context(source::name(path))
}

fn measured<'a>(source: &'a Source, earlier: Option<&'a Source>) -> Option<Measured<'a>> {
    Some(Measured {
        health: source.health.as_ref()?,
        earlier: earlier.and_then(|earlier| earlier.health.as_ref()),
    })
}

fn after_outage(source: &Source, outage: &Outage, whole: &Routed, router: Router) -> Result<Report> {
    let (after, comparison) = outage.compare(whole, router)?;
    Ok(Report::of_scan(
        &outage.topology,
        &outage.faults(&source.faults),
        measured(source, None),
        &after,
        router,
    )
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
    let (known, new): (Vec<_>, Vec<_>) = report.findings.iter().partition(|finding| finding.accepted);
    text.extend(new.chunk_by(|a, b| (a.severity, a.kind) == (b.severity, b.kind)).map(|it| group(it, most)));
    if most > SHOWN {
        text.extend(
            known.chunk_by(|a, b| (a.severity, a.kind) == (b.severity, b.kind)).map(|it| group(it, most)),
        );
    }
    text += &routes(&report.routes, report.comparison.as_ref());
    if let Some(ratio) = report.oversubscription {
        let _ = writeln!(text, "\nOversubscription: {}:1", (ratio * 100.0).round() / 100.0);
    }
    text += &scope(report);

    let tally = [Severity::Error, Severity::Warning, Severity::Note].map(|severity| {
        count(new.iter().filter(|finding| finding.severity == severity).count(), &severity.to_string())
    });
    let accepted = (!known.is_empty()).then(|| format!("{} accepted", grouped(known.len() as u64)));
    let tally = Vec::from_iter(tally.into_iter().chain(accepted)).join(", ");
    text + &format!("\n{}\n", if report.findings.is_empty() { "No findings" } else { &tally })
}

/// Findings of one kind and severity. Each piece of advice follows the last finding that it is for.
fn group(findings: &[&Finding], most: usize) -> String {
    let Finding { severity, kind, accepted, .. } = findings[0];
    let grade = if *accepted { "accepted".to_owned() } else { severity.to_string() };
    let mut text = format!("\n{grade}: {} ({})\n", kind.to_string().replace('_', " "), findings.len());
    let mut runs = findings[..findings.len().min(most)].chunk_by(|a, b| a.advice == b.advice).peekable();
    while let Some(run) = runs.next() {
        run.iter().for_each(|finding| _ = writeln!(text, "  {}", finding.message));
        text.extend(runs.peek().is_none().then(|| more(findings.len().saturating_sub(most))));
        text.extend(run[0].advice.filter(|_| !accepted).map(|advice| format!("  Next: {advice}\n")));
    }
    text
}

/// For a real fabric: whose routes were shown, what its file does not tell, and where the cables to look at are.
fn scope(report: &Report) -> String {
    let mut lines = Vec::new();
    if report.routes.engine == "file" {
        lines.push("The routes are those of the given tables.".to_owned());
    } else if !report.not_examined.is_empty() {
        lines.push("The routes are softib's own, not the cluster's, which --tables takes.".to_owned());
    }
    if !report.not_examined.is_empty() {
        lines.push(format!("Not examined: {}.", report.not_examined.join(", ")));
    }
    if !lines.is_empty() && !report.cables.is_empty() {
        lines.push(format!("{} to look at, which --cables FILE lists.", count(report.cables.len(), "cable")));
    }
    if lines.is_empty() { String::new() } else { format!("\n{}\n", lines.join("\n")) }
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
