//! Starting a daemon: both the command's side and the daemon's.
//!
//! The daemon is this executable again. It reads the user's files before it detaches, reports on
//! standard output once it is up and as it ends, and copies its log to standard error.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use softib_daemon::log::LogCopy;
use softib_daemon::runtime::Runtime;
use softib_daemon::{HazardTally, Server, ServerSettings, Settings, confinement, is_abandoned};
use softib_netdev::protocol::Setup;
use softib_plan::count;
use softib_route::{Loaded, Silent, survey};
use softib_sm::{Config, GivenTables};
use softib_wire::Mtu;
use softib_wire::roce::LinkLayer;

use crate::arguments::{DaemonOptions, FabricOptions, IpoibMode, Manager, Presented};
use crate::console::warn;
use crate::environment;
use crate::fabric::Running;
use crate::sm::{self, Sources};
use crate::source::{self, Wanted};

static PRELOAD_LIBRARY: &[u8] = include_bytes!(env!("SOFTIB_PRELOAD"));

/// The daemon's warnings, or why it did not start.
#[derive(Serialize, Deserialize)]
struct Report(Result<Vec<String>, String>);

/// The daemon's last report.
#[derive(Default, Serialize, Deserialize)]
pub struct Ending {
    pub failure: Option<String>,
    /// `None` if the daemon was killed, or could not count them all.
    pub hazards: Option<HazardTally>,
}

/// How long a daemon lives.
pub enum Lifetime<'a> {
    UntilDown,
    /// Until the returned child's standard output is closed, as it is however this process ends.
    Run {
        mark: &'a str,
        log: Option<File>,
        captures: bool,
    },
}

/// Returns once the fabric is up.
pub fn start(
    name: &str,
    fabric: Option<&OsStr>,
    setup: &FabricOptions,
    lifetime: Lifetime<'_>,
) -> Result<(Running, Child)> {
    let runtime = Runtime::from_environment()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["daemon", "--name", name, "--runtime"]).arg(runtime.folder());
    command.stdout(Stdio::piped()).stderr(Stdio::null());
    command
        .args(fabric.map(|fabric| OsString::from_iter(["--fabric=".as_ref(), fabric])))
        .args(setup.words());
    if let Lifetime::Run { mark, log, captures } = lifetime {
        command.args(captures.then_some("--captures")).args(log.is_some().then_some("--copies-log"));
        command.args(["--run", mark]).stderr(log.map_or(Stdio::null(), Stdio::from));
    }
    environment::take_off_host(&mut command);
    let mut daemon = command.spawn().context("cannot start the daemon")?;
    let mut line = String::new();
    // A larger buffer could take in the start of the daemon's last report.
    BufReader::with_capacity(1, daemon.stdout.as_mut().context("the daemon has no output")?)
        .read_line(&mut line)?;
    match serde_json::from_str(&line) {
        Ok(Report(Ok(warnings))) => warn(&warnings),
        Ok(Report(Err(why))) => return Err(daemon.wait().map_or_else(Into::into, |_| anyhow!(why))),
        Err(_) => {
            daemon.kill()?;
            return Err(anyhow!("the daemon ended while starting ({})", daemon.wait()?));
        }
    }
    Ok((Running::connect(runtime, name)?, daemon))
}

/// Waits for the daemon of a run, which has been told to stop.
pub fn ending_of(mut daemon: Child) -> Ending {
    // The report may be more than the pipe holds, so it is read first. If the daemon was killed, whatever it started
    // holds the pipe for a moment longer.
    let mut line = String::new();
    let _ = daemon.stdout.as_mut().map(|pipe| BufReader::new(pipe).read_line(&mut line));
    // If the daemon ended before the command did, it has been reaped already.
    let _ = daemon.wait();
    serde_json::from_str(&line).unwrap_or_default()
}

pub fn be_daemon(name: &str, options: DaemonOptions) -> ExitCode {
    let is_for_run = options.run.is_some();
    let mut log_copy = None;
    let (served, hazards) = match bring_up(name, options, &mut log_copy) {
        Ok((daemon, warnings)) => match report(&Report(Ok(warnings))) {
            true => daemon.serve(is_for_run.then_some(io::stdout().as_fd())),
            // Nobody is left to bring the fabric down.
            false => return ExitCode::FAILURE,
        },
        Err(error) => {
            let _ = finish_log(log_copy);
            report(&Report(Err(format!("{error:#}"))));
            return ExitCode::FAILURE;
        }
    };
    // The fabric is gone by now, so only `run` waits for the log's reader.
    let outcome = served.context("the fabric failed").and(finish_log(log_copy));
    let ending = Ending { failure: outcome.err().map(|error| format!("{error:#}")), hazards };
    report(&ending);
    ExitCode::from(u8::from(ending.failure.is_some()))
}

/// Returns whether anybody is there to read it.
fn report(report: &impl Serialize) -> bool {
    serde_json::to_string(report).is_ok_and(|line| writeln!(io::stdout(), "{line}").is_ok())
}

fn finish_log(copy: Option<LogCopy>) -> Result<()> {
    copy.map_or(Ok(()), |copy| copy.finish(|| !is_abandoned(io::stdout().as_fd())))
        .context("the log is cut short")
}

fn bring_up(
    name: &str,
    options: DaemonOptions,
    log_copy: &mut Option<LogCopy>,
) -> Result<(Server, Vec<String>)> {
    let (mut manager, sources, mut warnings) = manager_config(&options.setup)?;
    let netns = netns_setup(&options.setup)?;
    let source = source::load(options.fabric.as_deref(), Wanted::HealthToo, &options.setup.names.read()?)?;
    source.require_distinct_guids()?;
    warnings.extend(source.warnings);
    let mut topology = source.topology;
    if let Some(config) = &manager {
        // Every link of our own fabrics starts with the largest MTU.
        warnings.extend(sources.locate(&config.mistakes(&topology, &|_| Mtu::B4096)));
    }
    if let Some(config) = manager.as_mut().filter(|_| !options.setup.tables.is_empty()) {
        let loaded = source::load_tables(&options.setup.tables, &topology, &Silent)?;
        warnings.extend(loaded.warnings.iter().cloned().chain(faults_of(&loaded)?));
        config.given_tables = Some(Arc::new(GivenTables::new(&loaded.topology, loaded.tables)));
        topology = loaded.topology;
    }
    softib_sys::process::detach().context("cannot read /proc, which softib needs")?;
    // After the user's files are read: a user namespace would take away root's right to read any.
    netns.iter().try_for_each(|_| confinement::claim_rights())?;
    // After the namespace is entered: a process with a second thread cannot enter a user namespace.
    if options.copies_log {
        *log_copy = Some(LogCopy::start(io::stderr().as_fd().try_clone_to_owned()?.into())?);
    }
    if topology.link_count() == 0 {
        warnings.push("the fabric has no cables, so its ports stay Down".to_owned());
    }
    let settings = Settings {
        manager,
        link_layer: match options.setup.link_layer {
            Presented::Infiniband => LinkLayer::InfiniBand,
            Presented::Ethernet => LinkLayer::Ethernet,
        },
        policy: options.setup.policy.policy(),
        allowed: &options.setup.policy.allow,
        is_for_run: options.run.is_some(),
        device_names: &options.setup.device_name,
        health: source.health,
        netns,
        captures: options.captures,
        log_copy: log_copy.clone(),
    };
    let server = ServerSettings {
        runtime: Runtime::at(options.runtime),
        name,
        preload_library: PRELOAD_LIBRARY,
        run: options.run,
    };
    let daemon = Server::start(topology, settings, server)?;
    warnings.extend(daemon.warning());
    Ok((daemon, warnings))
}

fn netns_setup(options: &FabricOptions) -> Result<Option<Setup>> {
    const MOST_VLANS: usize = 64;
    let is_connected = options.ipoib_mode == Some(IpoibMode::Connected);
    ensure!(
        options.ipoib_mode.is_none() || options.link_layer == Presented::Infiniband,
        "--ipoib-mode cannot go with --link-layer ethernet: RoCE ports have Ethernet interfaces"
    );
    ensure!(
        options.addresses.is_none() || options.netns,
        "--addresses needs --netns: without it hosts share the machine's network, where only 127.0.0.0/8 is theirs to use"
    );
    let vlans = Vec::from_iter(BTreeSet::from_iter(options.vlan.iter().copied()));
    ensure!(vlans.len() <= MOST_VLANS, "--vlan names {} VLANs, and the limit is {MOST_VLANS}", vlans.len());
    Ok(options.netns.then_some(Setup { is_connected, vlans, addresses: options.addresses }))
}

/// A warning about faults in given tables. They are loaded all the same, so that the fabric fails as the real cluster
/// does.
fn faults_of(Loaded { topology, tables, .. }: &Loaded) -> Result<Option<String>> {
    ensure!(
        tables.vls() == 1,
        "the tables need {} VLs, and the manager puts all traffic on one; route with --vls 1",
        tables.vls()
    );
    let found = survey(topology, tables, &Silent);
    let lost =
        (!found.lost_routes.is_empty()).then(|| format!("lose {}", count(found.unreachable_pairs, "pair")));
    let faults: Vec<_> =
        lost.into_iter().chain(found.credit_loop.map(|_| "have a credit loop".to_owned())).collect();
    Ok((!faults.is_empty())
        .then(|| format!("the tables {}, as `softib check --tables` shows", faults.join(" and "))))
}

fn manager_config(options: &FabricOptions) -> Result<(Option<Config>, Sources, Vec<String>)> {
    let settings = &options.settings;
    let is_told = settings.priority.is_some() || settings.partitions.is_some() || settings.config.is_some();
    if options.link_layer == Presented::Ethernet {
        ensure!(
            options.sm == Manager::Builtin,
            "--sm none cannot go with --link-layer ethernet: no subnet manager can run on a RoCE port, so the ports would never come up"
        );
        ensure!(
            !is_told,
            "--priority, --partitions and --config cannot go with --link-layer ethernet: RoCE has no partitions and no subnet manager to set up"
        );
    }
    if options.sm == Manager::None {
        ensure!(
            options.tables.is_empty(),
            "--tables is for the built-in manager, which --sm none leaves out; OpenSM loads them with -R file -U FILE"
        );
        ensure!(
            !is_told && options.engine.is_none(),
            "--engine, --priority, --partitions and --config are for the built-in manager, which --sm none leaves out"
        );
        return Ok((None, Sources::default(), Vec::new()));
    }
    let sm::Loaded { config, sources, warnings, .. } = settings.read_for_built_in(options.engine)?;
    // Traps tell the built-in manager of every change, so unless a file asks for sweeps, an idle fabric does no work.
    let sweep_interval = config.sweep_interval.filter(|_| settings.config.is_some());
    Ok((Some(Config { sweep_interval, ..config }), sources, warnings))
}
