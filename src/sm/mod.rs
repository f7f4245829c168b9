//! `softib sm`: the subnet manager, on a port that libibumad finds.

mod options;

use std::collections::HashSet;
use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use softib_route::{Silent, write_dump};
use softib_sm::{Event, LISTENS_FOR, SubnetManager};

use crate::console::{print, tell, warn};
use crate::local_port::Port;
use crate::output::OutputFile;
pub use options::{Loaded, Settings, SmOptions, Sources};

/// A signal does not end a wait under ibsim, so no wait is longer than this.
const LONGEST_WAIT: Duration = Duration::from_millis(200);
/// Timers get their turn after this many messages, however many more there are.
const MAX_BURST: usize = 1024;
/// How long to wait for a handover. A master hands over at the end of its next sweep.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(60);

pub fn run(options: SmOptions) -> Result<ExitCode> {
    let Loaded { mut config, port: port_in_file, sources, warnings } =
        options.settings.read(options.engine)?;
    warn(&warnings);
    config.dry_run = options.dry_run;
    let [tables_file] = OutputFile::prepare_all(
        [("the tables", options.tables_out.as_deref())],
        options.settings.files().chain(sources.files()),
    )?;

    let mut choice = options.port;
    if choice.ca.is_none() && choice.port.is_none() {
        choice.guid = choice.guid.or(port_in_file);
    }
    let port = Port::open(&choice, LISTENS_FOR, !config.dry_run, config.mad_timeout)?;
    // Signals are caught only now: opening a port waits for ever if ibsim is not running, and a signal must end that.
    let is_stopped = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, is_stopped.clone())?;
    }
    let wants_sweep = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGHUP, wants_sweep.clone())?;
    tell(format_args!("running on {} with priority {}", port.name, config.priority));

    let mut driver = Driver {
        priority: config.priority,
        handover_deadline: None,
        manager: SubnetManager::new(config),
        port,
        tables_file,
        unchecked: Some(sources),
        is_once: options.once || options.dry_run,
        has_problems: false,
        send_errors: HashSet::new(),
    };
    while !is_stopped.load(Ordering::Relaxed) {
        if wants_sweep.swap(false, Ordering::Relaxed) {
            driver.manager.request_sweep();
        }
        if let Some(status) = driver.step()? {
            return Ok(status);
        }
    }
    if driver.is_once {
        bail!("stopped by a signal before the sweep ended");
    }
    Ok(ExitCode::SUCCESS)
}

struct Driver {
    manager: SubnetManager,
    port: Port,
    tables_file: Option<OutputFile>,
    /// The files, until they have been compared with the subnet.
    unchecked: Option<Sources>,
    is_once: bool,
    priority: u8,
    /// Set while a single run waits for a master of lower priority to hand over.
    handover_deadline: Option<Instant>,
    has_problems: bool,
    /// The kinds of send error that have been reported.
    send_errors: HashSet<io::ErrorKind>,
}

impl Driver {
    /// Sends, receives and reports for one turn. Returns the exit status once the work is done.
    fn step(&mut self) -> Result<Option<ExitCode>> {
        self.transmit();
        while let Some(event) = self.manager.poll_event() {
            if self.report(event)? && self.is_once {
                return Ok(Some(ExitCode::from(u8::from(self.has_problems))));
            }
        }

        if self.handover_deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            bail!(
                "the master has a lower priority, but did not hand over; check that both use the same sm_key"
            );
        }

        let until = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        let mut wait = self.manager.poll_timeout().map_or(LONGEST_WAIT, until).min(LONGEST_WAIT);
        // Responses that have arrived are read first, so that a slow moment here is not taken for loss.
        for _ in 0..MAX_BURST {
            let Some(message) = self.port.receive(std::mem::take(&mut wait))? else { break };
            self.manager.handle_message(&message, Instant::now());
            self.transmit();
        }
        let now = Instant::now();
        if self.manager.poll_timeout().is_some_and(|deadline| deadline <= now) {
            self.manager.handle_timeout(now);
        }
        Ok(None)
    }

    /// A MAD that cannot be sent counts as lost, and the manager tries again.
    fn transmit(&mut self) {
        while let Some(message) = self.manager.poll_transmit(Instant::now()) {
            if let Err(error) = self.port.send(&message)
                && self.send_errors.insert(error.kind())
            {
                tell(format_args!("warning: {} refused a MAD: {error}", self.port.name));
            }
        }
    }

    /// Returns whether the event ends a single run.
    fn report(&mut self, event: Event) -> Result<bool> {
        if let Some(sources) =
            self.unchecked.take_if(|_| matches!(event, Event::SubnetUp(_) | Event::DryRun(_)))
        {
            warn(&sources.locate(&self.manager.mistakes().unwrap_or_default()));
        }
        match &event {
            Event::Failed(_) if self.is_once => bail!("{event}"),
            Event::Failed(_) | Event::Problem(_) | Event::SilentMaster { .. } => {
                self.has_problems = true;
                tell(format_args!("warning: {event}"));
                return Ok(false);
            }
            Event::SubnetUp(_) | Event::DryRun(_) => match self.write_tables() {
                // A full disk is no reason to leave a subnet without its manager.
                Err(error) if !self.is_once => tell(format_args!("warning: {error:#}")),
                result => result?,
            },
            Event::Standby { priority, .. } if self.is_once && *priority < self.priority => {
                self.handover_deadline.get_or_insert(Instant::now() + HANDOVER_PATIENCE);
                return Ok(false);
            }
            Event::Standby { .. } | Event::Disabled if self.is_once && self.tables_file.is_some() => {
                bail!("{event}, so there are no tables to write; --dry-run makes them beside a master")
            }
            Event::Standby { .. } | Event::Disabled => {}
            Event::Master => self.handover_deadline = None,
        }
        match self.tables_file.as_ref().is_some_and(OutputFile::is_standard_output) {
            true => tell(&event),
            // Output that cannot be written is no reason to leave a subnet without its manager.
            false => _ = print(format!("{event}\n")),
        }
        if self.is_once && matches!(event, Event::Standby { .. }) {
            tell("the subnet has a master, and was left as it is; to take over, give a higher --priority");
        }
        Ok(event != Event::Master)
    }

    fn write_tables(&self) -> Result<()> {
        match (&self.tables_file, self.manager.topology(), self.manager.tables()) {
            (Some(file), Some(topology), Some(tables)) => {
                file.write(|out| write_dump(topology, tables, out, &Silent))
            }
            _ => Ok(()),
        }
    }
}
