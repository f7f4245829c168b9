//! The manager's options, and the files that they name.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use softib_route::Engine;
use softib_sm::config::{Config, FileError, Mistakes, Options, QosPolicy, Roots, Warning, read_partitions};
use softib_topo::{Input, Limits};
use softib_wire::{Guid, Sl};

use crate::local_port::PortChoice;

/// Where OpenSM looks unless told otherwise. Most subnets have no such files.
const USUAL_FILES: [&str; 3] =
    ["etc/opensm/partitions.conf", "etc/opensm/qos-policy.conf", "etc/rdma/qos-policy.conf"];
const MAX_WARNINGS_PER_FILE: usize = 300;

#[derive(Args)]
pub struct SmOptions {
    /// Exit once the subnet is up, or another manager is found to be its master
    #[arg(long)]
    pub once: bool,
    /// Discover and route the subnet, list what would change, and exit. Sends no Set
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
    pub sources: Sources,
    pub warnings: Vec<String>,
}

/// The files that were read, besides `opensm.conf`.
#[derive(Default)]
pub struct Sources {
    partitions: Option<PathBuf>,
    roots: Option<PathBuf>,
    qos_policy: Option<PathBuf>,
}

impl Sources {
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        [&self.partitions, &self.roots, &self.qos_policy].into_iter().flatten().map(PathBuf::as_path)
    }

    /// A warning for each mistake, with its file's name.
    pub fn locate(&self, mistakes: &Mistakes) -> Vec<String> {
        let files = [
            (&self.partitions, &mistakes.partitions),
            (&self.roots, &mistakes.roots),
            (&self.qos_policy, &mistakes.qos_policy),
        ];
        files
            .into_iter()
            .flat_map(|(path, found)| path.iter().flat_map(|path| located(path, found)))
            .collect()
    }
}

impl Settings {
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        [&self.partitions, &self.config].into_iter().flatten().map(PathBuf::as_path)
    }

    /// `engine` is the command line's.
    pub fn read(&self, engine: Option<Engine>) -> Result<Loaded> {
        let (mut options, mut warnings) = (Options::default(), Vec::new());
        if let Some(path) = &self.config {
            options =
                Config::read_options(&contents(path)?).with_context(|| format!("cannot use {path:?}"))?;
            warnings.extend(located(path, &options.warnings));
        }
        let Options { mut config, partitions_file, roots_file, qos_policy_file, port, .. } = options;
        config.engine = engine.unwrap_or(config.engine);
        config.priority = self.priority.unwrap_or(config.priority);

        let sources = Sources {
            partitions: self.partitions.clone().or(partitions_file.filter(|path| !is_usual_and_absent(path))),
            roots: roots_file,
            qos_policy: qos_policy_file.filter(|path| !is_usual_and_absent(path)),
        };
        if let Some(path) = &sources.partitions {
            let bytes = match self.partitions {
                Some(_) => contents(path)?,
                None => contents(path)
                    .context("correct partition_config_file, or override it with --partitions")?,
            };
            let partitions = parse(path, read_partitions(&bytes), &mut warnings)?;
            if config.qos.is_none() && partitions.iter().any(|partition| partition.sl != Sl::ZERO) {
                warnings.push(format!(
                    "{path:?}: the partitions' sl is ignored, since no opensm.conf says qos TRUE"
                ));
            }
            config.set_partitions(partitions);
        } else if config.allow_both_pkeys {
            warnings.push("the option allow_both_pkeys is ignored, since no partitions are given".to_owned());
        }
        match &sources.roots {
            Some(path) if config.engine.can_use_roots() => {
                let bytes = contents(path).context("correct root_guid_file")?;
                config.roots = parse(path, Roots::read(&bytes), &mut warnings)?;
            }
            Some(_) => warnings
                .push(format!("root_guid_file is ignored, since the engine {} has no roots", config.engine)),
            None => {}
        }
        if let Some(path) = &sources.qos_policy {
            let bytes = contents(path).context("correct qos_policy_file")?;
            config.qos_policy = Some(parse(path, QosPolicy::read(&bytes), &mut warnings)?);
        }
        Ok(Loaded { config, port, sources, warnings })
    }

    /// Like [`read`](Self::read), for the built-in manager, whose port is already settled.
    pub fn read_for_built_in(&self, engine: Option<Engine>) -> Result<Loaded> {
        let mut loaded = self.read(engine)?;
        loaded.config.mad_window.get_or_insert(Config::BUILT_IN_WINDOW);
        loaded.warnings.extend(
            loaded
                .port
                .map(|port| format!("the option guid {port} is ignored: only `softib sm` chooses a port")),
        );
        Ok(loaded)
    }
}

fn is_usual_and_absent(path: &Path) -> bool {
    USUAL_FILES.iter().any(|usual| path.ends_with(usual)) && matches!(path.try_exists(), Ok(false))
}

fn parse<T>(
    path: &Path,
    read: Result<(T, Vec<Warning>), FileError>,
    warnings: &mut Vec<String>,
) -> Result<T> {
    let (value, said) = read.with_context(|| format!("cannot use {path:?}"))?;
    warnings.extend(located(path, &said));
    Ok(value)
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
