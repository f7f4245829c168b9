//! The manager's options, and the files that they name.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use softib_route::Engine;
use softib_sm::config::{Config, Options, Warning, read_partitions};
use softib_topo::{Input, Limits};
use softib_wire::{Guid, Sl};

use crate::local_port::PortChoice;

/// Where OpenSM looks unless told otherwise. Most subnets have no such file.
const USUAL_PARTITIONS_FILE: &str = "etc/opensm/partitions.conf";
const MAX_WARNINGS_PER_FILE: usize = 300;

#[derive(Args)]
pub struct SmOptions {
    /// Exit once the subnet is up, or another manager is found to be its master
    #[arg(long)]
    pub once: bool,
    /// Discover and route the subnet, say what would change, and exit. Sends no Set
    #[arg(long)]
    pub dry_run: bool,
    #[arg(long, value_name = "E", help = crate::plan::engine_help("The routing engine"))]
    pub engine: Option<Engine>,
    #[command(flatten)]
    pub settings: Settings,
    /// Write the forwarding tables to a file, in the form of OpenSM's dump
    #[arg(long, value_name = "FILE")]
    pub tables_out: Option<PathBuf>,
    #[command(flatten)]
    pub port: PortChoice,
}

/// What any manager of ours can be told, the built-in one too.
#[derive(Args, Clone, Default)]
pub struct Settings {
    /// The manager's priority, from 0 to 15. The highest becomes master [default: 0]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..=i64::from(Config::MAX_PRIORITY)))]
    pub priority: Option<u8>,
    /// A partitions.conf of OpenSM [default: the subnet's partitions are kept; on a new subnet, every port is a
    /// full member of one]
    #[arg(long, value_name = "FILE")]
    pub partitions: Option<PathBuf>,
    /// An opensm.conf. Options on the command line override it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

/// What the options and their files come to.
pub struct Loaded {
    pub config: Config,
    /// The port that the files choose.
    pub port: Option<Guid>,
    /// The files that were read.
    pub files: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl Settings {
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        [&self.partitions, &self.config].into_iter().flatten().map(PathBuf::as_path)
    }

    pub fn read(&self) -> Result<Loaded> {
        let (mut options, mut warnings) = (Options::default(), Vec::new());
        if let Some(path) = &self.config {
            options =
                Config::read_options(&contents(path)?).with_context(|| format!("cannot use {path:?}"))?;
            warnings.extend(located(path, &options.warnings));
        }
        let Options { mut config, partitions_file, port, .. } = options;
        config.priority = self.priority.unwrap_or(config.priority);

        let is_absent =
            |path: &Path| path.ends_with(USUAL_PARTITIONS_FILE) && matches!(path.try_exists(), Ok(false));
        let partitions = match (&self.partitions, &partitions_file) {
            (Some(path), _) => Some((path, contents(path)?)),
            (None, Some(path)) if !is_absent(path) => {
                let cure = "correct partition_config_file, or override it with --partitions";
                Some((path, contents(path).context(cure)?))
            }
            _ => None,
        };
        let mut files = Vec::from_iter(self.files().map(Path::to_owned));
        if let Some((path, bytes)) = partitions {
            let (partitions, said) =
                read_partitions(&bytes).with_context(|| format!("cannot use {path:?}"))?;
            warnings.extend(located(path, &said));
            if config.qos.is_none() && partitions.iter().any(|partition| partition.sl != Sl::ZERO) {
                warnings.push(format!(
                    "{path:?}: the partitions' sl is ignored, since no opensm.conf says qos TRUE"
                ));
            }
            config.set_partitions(partitions);
            files.push(path.clone());
        } else if config.allow_both_pkeys {
            warnings.push("the option allow_both_pkeys is ignored, since no partitions are given".to_owned());
        }
        Ok(Loaded { config, port, files, warnings })
    }

    /// Like [`read`](Self::read), for the built-in manager, whose port is already settled.
    pub fn config(&self) -> Result<(Config, Vec<String>)> {
        let Loaded { mut config, port, mut warnings, .. } = self.read()?;
        config.mad_window.get_or_insert(Config::BUILT_IN_WINDOW);
        warnings.extend(
            port.map(|port| format!("the option guid {port} is ignored: only `softib sm` chooses a port")),
        );
        Ok((config, warnings))
    }
}

fn contents(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path).with_context(|| format!("cannot read {path:?}"))?;
    Input::new(file, 0).read_all(Limits::SETTINGS).with_context(|| format!("{path:?}"))
}

fn located(path: &Path, warnings: &[Warning]) -> impl Iterator<Item = String> {
    let (shown, rest) = warnings.split_at(warnings.len().min(MAX_WARNINGS_PER_FILE));
    let more = (!rest.is_empty()).then(|| format!("{path:?}: and {} more warnings", rest.len()));
    shown.iter().map(move |warning| format!("{path:?}: {warning}")).chain(more)
}
