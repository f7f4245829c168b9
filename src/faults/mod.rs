//! `softib link`, `switch`, `host`, `manager`, `restore`, `scenario` and `faults`.

mod commands;
mod scenario;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use softib_control::faults::{CableFault, Faults, Scenario, Step, When};
use softib_daemon::percent;
use softib_plan::count;

use crate::console::{answer, print};
use crate::fabric::Running;
use crate::source;
pub use commands::{FaultCommand, time, width_and_speed};

const DEFAULT_SEED: u64 = 1;

#[derive(Args)]
pub struct ScenarioOptions {
    /// Lines such as `at 2s link down leaf1:5` and `after 100MB switch down spine1`; - is standard input
    file: PathBuf,
    /// In place of the file's seed
    #[arg(long)]
    seed: Option<u64>,
    /// Return once the scenario has begun. `softib restore` ends it
    #[arg(long, short)]
    background: bool,
}

/// A scenario file that has been read.
pub struct Script {
    name: String,
    scenario: Scenario,
}

impl Script {
    pub fn read(path: &Path) -> Result<Self> {
        let (bytes, name) = (source::contents(path, "give a file of steps")?, source::name(path));
        Ok(Self { scenario: scenario::read(&bytes).context(name.clone())?, name })
    }

    /// Replaces the file's seed, if another is given.
    pub fn with_seed(mut self, seed: Option<u64>) -> Self {
        self.scenario.seed = seed.unwrap_or(self.scenario.seed);
        self
    }

    /// Returns once the steps that are due at once have been taken.
    pub fn begin(self, fabric: &Running) -> Result<()> {
        fabric.play(self.scenario, false, |_| {}).context(self.name)
    }
}

pub fn apply(fabric: &Running, command: FaultCommand) -> Result<()> {
    let step = Step { line: None, when: When::NEXT, fault: command.into() };
    fabric.play(Scenario { seed: DEFAULT_SEED, steps: vec![step] }, true, show)
}

pub fn play(fabric: &Running, options: ScenarioOptions) -> Result<()> {
    let Script { name, scenario } = Script::read(&options.file)?.with_seed(options.seed);
    fabric.play(scenario, !options.background, show).context(name)
}

/// Output that cannot be written does not end a scenario.
fn show(line: String) {
    let _ = print(line + "\n");
}

pub fn list(fabric: &Running, as_json: bool) -> Result<()> {
    let faults = fabric.faults()?;
    answer(&faults, as_json, || lines(&faults).join("\n") + "\n", false).map(drop)
}

fn lines(faults: &Faults) -> Vec<String> {
    let cable = |&CableFault { ends: [ref near, ref far], down, flapping, ref degraded_to, loss }| {
        let states = [
            (down && !flapping).then(|| "pulled".to_owned()),
            flapping.then(|| "flapping".to_owned()),
            degraded_to.as_ref().map(|rate| format!("degraded to {rate}")),
            (loss > 0.0).then(|| format!("loses {} of packets", percent(loss))),
        ];
        format!("{near} to {far}: {}", Vec::from_iter(states.into_iter().flatten()).join(", "))
    };
    let mut lines: Vec<_> = faults.cables.iter().map(cable).collect();
    lines.extend(faults.switches_down.iter().chain(&faults.hosts_down).map(|name| format!("{name}: down")));
    lines.extend(faults.manager_stopped.then(|| "the subnet manager: stopped".to_owned()));
    if lines.is_empty() {
        lines.push("the fabric has no fault".to_owned());
    }
    lines.extend(
        (faults.steps_waiting != 0).then(|| format!("{} still to come", count(faults.steps_waiting, "step"))),
    );
    lines
}
