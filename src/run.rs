//! `softib run`: a fabric that lasts as long as one command.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, getpid, kill_process, setrlimit, wait};
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::flag;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use softib_control::command::PreparedHost;
use softib_daemon::log::{self, Level};
use softib_daemon::processes::{self, RUN_VARIABLE};
use softib_plan::count;
use softib_verbs::ROCE_ADVICE;

use crate::arguments::{Presented, RunOptions};
use crate::capture::Background;
use crate::fabric::Running;
use crate::faults::Script;
use crate::launch::{self, Lifetime};
use crate::output::OutputFile;
use crate::program::Program;
use crate::sim::recording::Recording;
use crate::{gate, source, tell};

const FORWARDED: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];
/// The most explanations shown. A longer list loses its middle, since the first hold the cause and the last the
/// outcome.
const EXPLANATIONS_SHOWN: usize = 40;

pub fn run(name: Option<String>, options: RunOptions) -> Result<ExitCode> {
    let [log, record] = outputs(&options)?;
    let program = Program::check(options.command, options.setup.netns)?.with_ssh(options.ssh);
    let script = options.scenario.as_deref().map(Script::read).transpose()?;
    let script = script.map(|script| script.with_seed(options.setup.policy.seed));
    let log_has_reader = log.as_ref().is_some_and(OutputFile::is_stream);
    let log = log.map(|file| file.create()).transpose()?;
    // Containers that share a folder may share process ids too.
    let mark = format!(
        "run-{}-{:x}",
        std::process::id(),
        SystemTime::now().duration_since(UNIX_EPOCH)?.subsec_nanos()
    );
    let lifetime = Lifetime::Run { mark: &mark, log, captures: options.capture.is_some() };
    let (fabric, daemon) =
        launch::start(name.as_ref().unwrap_or(&mark), options.fabric.as_deref(), &options.setup, lifetime)?;

    let (has_script, mut capture, mut recording) = (script.is_some(), None, None);
    let ends_us = Arc::new(AtomicBool::new(false));
    let outcome = choose_host(&fabric, options.on).and_then(|host| {
        script.into_iter().try_for_each(|script| script.begin(&fabric))?;
        capture = options.capture.as_deref().map(|path| Background::start(&fabric, path)).transpose()?;
        let mut command = program.on_host(&fabric, &host)?;
        let signals = catch_signals(&ends_us)?;
        recording = record.map(|file| Recording::start(file, &fabric.directory())).transpose()?;
        supervise(command.env(RUN_VARIABLE, &mark), signals).with_context(|| program.cannot_start())
    });
    // Ending may wait for a reader of the log that has paused, so in that case a signal must be able to end us.
    ends_us.store(log_has_reader, Ordering::SeqCst);
    let has_passed = outcome.as_ref().is_ok_and(ExitStatus::success);
    let shortfall = has_passed.then(|| options.traffic.shortfall(|| fabric.status().ok())).flatten();
    let has_no_traffic = shortfall.is_some() && !moved_data(&fabric);
    if shortfall.is_some() || outcome.as_ref().is_ok_and(|status| !status.success()) {
        explain(&fabric);
    }
    if let Some(left @ 1..) =
        has_script.then(|| fabric.faults().ok()).flatten().map(|faults| faults.steps_waiting)
    {
        tell(format_args!("warning: the command ended before {} of the scenario", count(left, "step")));
    }
    processes::end_strays(&mark);
    let captured = capture.map(Background::finish).transpose();
    fabric.stop();
    let ending = launch::ending_of(daemon);
    ending.failure.iter().for_each(tell);
    let fails_by_hazard = gate::judge_hazards(ending.hazards.as_ref(), options.setup.policy.strict);
    if let Some(recording) = recording.filter(|_| outcome.is_ok()) {
        recording.finish(|| ends_us.store(true, Ordering::SeqCst))?;
    }
    captured?;
    if let Some(shortfall) = shortfall {
        tell(shortfall);
        if has_no_traffic && options.setup.link_layer == Presented::Infiniband {
            tell("a suite that skips InfiniBand ports needs --link-layer ethernet");
        }
        return Ok(ExitCode::FAILURE);
    }
    Ok(if has_passed && fails_by_hazard { ExitCode::FAILURE } else { pass_on(outcome?) })
}

/// The log's file and the recording's. The capture's is checked with them, and opened once the fabric is up.
fn outputs(options: &RunOptions) -> Result<[Option<OutputFile>; 2]> {
    let RunOptions { fabric, scenario, setup, log, record, capture, .. } = options;
    let readable = setup.tables.iter().chain(scenario).map(|path| path.as_os_str()).chain(fabric.as_deref());
    source::require_one_stdin(readable.clone())?;
    let inputs = readable.map(Path::new).chain(setup.settings.files()).chain(setup.names.path());
    let [log, capture, record] = OutputFile::prepare_all(
        [
            ("the log", log.as_deref()),
            ("the capture", capture.as_deref()),
            ("the recording", record.as_deref()),
        ],
        inputs,
    )?;
    ensure!(
        !capture.is_some_and(|file| file.is_standard_output()),
        "the capture cannot go to standard output, where the command writes too; name a file or a pipe"
    );
    Ok([log, record])
}

fn choose_host(fabric: &Running, wanted: Option<String>) -> Result<PreparedHost> {
    let first = || fabric.hosts()?.into_iter().next().context("the fabric has no host to run on");
    fabric.prepare_host(&wanted.map_or_else(first, Ok)?)
}

/// Catches the signals that we pass on to the command. They do not end this process until `ends_us` is set.
fn catch_signals(ends_us: &Arc<AtomicBool>) -> Result<SignalsInfo<WithRawSiginfo>> {
    // A signal that we ignore stays ignored in the command.
    let handled =
        Vec::from_iter(FORWARDED.into_iter().filter(|signal| !softib_sys::process::ignores(*signal)));
    let signals = SignalsInfo::new(handled.iter().chain([&SIGCHLD]))?;
    for signal in handled {
        match can_signal_ourselves() {
            true => flag::register_conditional_default(signal, ends_us.clone())?,
            false => flag::register_conditional_shutdown(signal, 128 + signal, ends_us.clone())?,
        };
    }
    Ok(signals)
}

/// Runs the command to its end, passing on the signals that are sent to us.
fn supervise(command: &mut Command, mut signals: SignalsInfo<WithRawSiginfo>) -> Result<ExitStatus> {
    softib_sys::process::die_with_parent(command);
    let child = command.spawn()?;
    loop {
        // As a container's first process, we also inherit every orphan.
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            if pid == Pid::from_child(&child) {
                return Ok(ExitStatus::from_raw(status.as_raw()));
            }
        }
        for signal in signals.wait() {
            // The terminal sends its interrupts to the whole process group, so the command has those.
            let is_from_keyboard =
                signal.si_code == libc::SI_KERNEL && matches!(signal.si_signo, SIGINT | SIGQUIT);
            if let Some(signal) = Signal::from_named_raw(signal.si_signo)
                .filter(|signal| *signal != Signal::CHILD && !is_from_keyboard)
            {
                let _ = kill_process(Pid::from_child(&child), signal);
            }
        }
    }
}

fn moved_data(fabric: &Running) -> bool {
    fabric.status().is_ok_and(|status| status.rdma_packets != 0)
}

fn explain(fabric: &Running) {
    if fabric.status().is_err() {
        tell("the fabric stopped before the command did");
    }
    let failures = || log::messages(&fabric.directory(), Level::Failure);
    // A program that looked for a RoCE GID, and then sent nothing, may have failed for want of one.
    if !moved_data(fabric) && !failures().iter().any(|failure| failure.contains(ROCE_ADVICE)) {
        let _ = fabric.log_gid_search();
    }
    let failures = without_repeats(&failures());
    let skipped = failures.len().saturating_sub(EXPLANATIONS_SHOWN);
    let (first, rest) = failures.split_at(failures.len().min(EXPLANATIONS_SHOWN / 2));
    first.iter().for_each(tell);
    if skipped != 0 {
        tell(format_args!("... and {skipped} more; --log FILE keeps them all ..."));
    }
    rest[skipped..].iter().for_each(tell);
}

/// Folds each run of a process's lines that differ only in their numbers. libfabric, for one, finds a limit by
/// trying twenty values.
fn without_repeats(lines: &[String]) -> Vec<String> {
    const FEW: usize = 3;
    let shape = |line: &str| {
        let signature = line.rsplit_once('[').map(|(_, signature)| signature.to_owned());
        (line.replace(|c: char| c.is_ascii_digit() || c == ',', ""), signature)
    };
    let fold = |run: &[String]| match run.len() {
        count if count <= FEW => run.to_vec(),
        count => vec![format!("{} (and {} more like it)", run[0], count - 1)],
    };
    lines.chunk_by(|one, next| shape(one) == shape(next)).flat_map(fold).collect()
}

/// A container's first process cannot die of a signal that it sends itself.
fn can_signal_ourselves() -> bool {
    !getpid().is_init()
}

/// Ends as the command did.
pub fn pass_on(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
    // A core dump of ours would overwrite the command's.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    if can_signal_ourselves() {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    ExitCode::from(128 + signal as u8)
}
