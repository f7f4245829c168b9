//! A fabric with a manager, and an operator on its first host.

use std::env;
use std::ops::Deref;

use tempfile::NamedTempFile;

use crate::support::cabling::Cabling;
use crate::support::opensm::OpenSm;
use crate::support::printed::{count, field};
use crate::support::{Fabric, Output, file_of, path, wait_until};

/// A small cluster's file, in which the tests know every value.
pub const CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/management/cluster.txt");

#[derive(Clone, Copy, PartialEq)]
pub enum Manager {
    BuiltIn,
    /// On the last host.
    OpenSm,
}

/// What both managers are given.
#[derive(Default)]
pub struct Setup<'a> {
    /// A file or a recipe.
    pub fabric: Option<&'a str>,
    /// Lines of `opensm.conf`.
    pub config: &'a str,
    /// Lines of `partitions.conf`.
    pub partitions: Option<&'a str>,
}

pub struct Subnet {
    // Before the fabric, so that it is dropped first.
    pub opensm: Option<OpenSm>,
    fabric: Fabric,
    pub hosts: Vec<String>,
    _files: Vec<NamedTempFile>,
}

impl Deref for Subnet {
    type Target = Fabric;

    fn deref(&self) -> &Fabric {
        &self.fabric
    }
}

impl Subnet {
    /// The default fabric: node1 to node16, four to a leaf, and two spines.
    pub fn up(manager: Manager) -> Self {
        Self::with(manager, Setup::default())
    }

    pub fn twin(manager: Manager, file: &str) -> Self {
        Self::with(manager, Setup { fabric: Some(file), ..Setup::default() })
    }

    /// Returns when the subnet is up.
    pub fn with(manager: Manager, setup: Setup) -> Self {
        let (config, partitions) = (file_of(setup.config), setup.partitions.map(file_of));
        let mut arguments = Vec::from_iter(setup.fabric);
        let mut subnet = match manager {
            Manager::BuiltIn => {
                if !setup.config.is_empty() {
                    arguments.extend(["--config", path(&config)]);
                }
                arguments.extend(partitions.iter().flat_map(|file| ["--partitions", path(file)]));
                Self::start(&arguments)
            }
            Manager::OpenSm => {
                arguments.extend(["--sm", "none"]);
                let mut subnet = Self::start(&arguments);
                let arguments = Vec::from_iter(partitions.iter().flat_map(|file| ["-P", path(file)]));
                let opensm = OpenSm::start(&subnet, subnet.hosts.last().unwrap(), setup.config, &arguments);
                opensm.wait_for("SUBNET UP");
                subnet.opensm = Some(opensm);
                subnet
            }
        };
        subnet._files.extend(partitions.into_iter().chain([config]));
        subnet
    }

    /// `softib up ARGUMENTS...`
    pub fn start(arguments: &[&str]) -> Self {
        let fabric = Fabric::up(arguments);
        Self { opensm: None, hosts: fabric.hosts(), fabric, _files: vec![] }
    }

    /// Runs a command line on a host, whatever comes of it.
    #[track_caller]
    pub fn attempt_on(&self, host: &str, line: &str) -> Output {
        self.run(host, &line.split_whitespace().collect::<Vec<_>>())
    }

    /// What a command line prints on a host. The diagnostics often warn and still exit with 0.
    #[track_caller]
    pub fn tool_on(&self, host: &str, line: &str) -> String {
        let output = self.attempt_on(host, line).success();
        assert!(output.stderr.is_empty() && !output.stdout.contains("ibwarn"), "{output}");
        output.stdout
    }

    #[track_caller]
    pub fn tool(&self, line: &str) -> String {
        self.tool_on(&self.hosts[0], line)
    }

    #[track_caller]
    pub fn discover(&self) -> Cabling {
        Cabling::parse(&self.tool("ibnetdiscover"))
    }

    /// The LID of a host's first port.
    #[track_caller]
    pub fn lid(&self, host: &str) -> u64 {
        count(&self.tool_on(host, "ibstat"), "Base lid")
    }

    /// Waits until `ibstat` shows this for a host's first port.
    #[track_caller]
    pub fn wait_for_port(&self, host: &str, expected: &[(&str, &str)]) {
        wait_until(&format!("{host} has {expected:?}"), || {
            let stat = self.tool_on(host, "ibstat");
            expected.iter().all(|&(name, value)| field(&stat, name) == value)
        });
    }
}
