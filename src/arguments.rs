//! The command line's definition.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::{Args, Parser, Subcommand, ValueEnum};
use softib_hostnet::{AddressRange, FABRIC_VARIABLE};
use softib_route::Engine;

use crate::faults::{FaultCommand, ScenarioOptions};
use crate::gate::TrafficOptions;
use crate::plan::{self, FABRIC_HELP};
use crate::policy::PolicyOptions;
use crate::sim;
use crate::sm::SmOptions;
use crate::source::NodeNames;

const SSH_HELP: &str =
    "Put an `ssh` on PATH that runs commands on the fabric's hosts, and reaches nothing else";

/// An InfiniBand fabric in software: run unmodified RDMA programs with no adapter and no root.
#[derive(Parser)]
#[command(version, after_help = "Try: softib run -- ibv_devinfo")]
pub struct Arguments {
    /// The running fabric to act on, or the name of a new one [default: $SOFTIB_FABRIC, else "default"]
    #[arg(long, global = true, value_parser = fabric_name)]
    pub name: Option<String>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a private fabric, run a command on one of its hosts, and remove it
    Run(RunOptions),
    /// Start a fabric in the background
    Up {
        #[arg(help = FABRIC_HELP)]
        fabric: Option<OsString>,
        #[command(flatten)]
        setup: FabricOptions,
    },
    /// Become a command on a host of a running fabric
    Exec {
        host: String,
        #[arg(long, help = SSH_HELP)]
        ssh: bool,
        /// The command and its arguments [default: a shell]
        #[arg(trailing_var_arg = true, value_name = "CMD")]
        command: Vec<OsString>,
    },
    /// Run a command in a virtual machine whose kernel owns a host's ports
    Vm(crate::vm::Options),
    /// Join the fabric to an Ethernet, for IP and for RDMA as RoCE v2, until interrupted
    Gateway(crate::gateway::Options),
    /// Print the variables that put a process on a host, one NAME=value a line
    Env {
        host: String,
        #[arg(long, help = SSH_HELP)]
        ssh: bool,
    },
    /// List the hosts, one name a line
    Hosts {
        /// A recipe or a file [default: the running fabric]
        fabric: Option<OsString>,
        #[command(flatten)]
        names: NodeNames,
    },
    /// Show the fabric's size, and whether its subnet is up
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show the counters of every port that has seen traffic
    Counters {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show events, hazards, and why each verb or work request failed
    Log(crate::log::Options),
    /// Stop the fabric, and leave nothing behind
    Down,
    #[command(flatten)]
    Fault(FaultCommand),
    /// Apply a file's faults in order, by time or by bytes sent
    Scenario(ScenarioOptions),
    /// List what is broken now
    Faults {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show the route between two hosts, or where it ends and why
    Path {
        /// HOST, HOST/DEVICE or NODE:PORT, as is the next
        from: String,
        to: String,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Write the fabric's packets for Wireshark, until SIGINT or SIGTERM
    Capture(crate::capture::Options),
    /// Serve a live page of a fabric, and Prometheus metrics: one of ours, or through a port on ibsim or hardware
    Watch(crate::watch::Options),
    /// Be the subnet manager, on a port that libibumad finds: hardware, ibsim or a host of a fabric
    Sm(SmOptions),
    /// Find faults in a fabric's cabling and routes, or compare it with a plan
    Check(plan::check::Options),
    /// Make forwarding tables for a fabric
    Route(plan::route::Options),
    /// Compare every topology that fits a number of hosts
    Design(plan::design::Options),
    /// Say whether a PCIe slot feeds a link [default: this machine's adapters]
    Pcie(plan::pcie::Options),
    /// Write a fabric out for other tools, or as a picture
    Export(plan::export::Options),
    /// Predict how a fabric performs under some traffic, packet by packet
    Sim(Box<sim::Options>),
    /// Simulate every combination of some fabrics and values
    Sweep(Box<sim::sweep::Options>),
    /// Join the results of a sweep's shards
    Merge(sim::sweep::MergeOptions),
    /// Check this machine, and say what is missing and how to get it
    Doctor {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print a shell's completions
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    ManPages { folder: PathBuf },
    /// What `doctor` runs on a host.
    #[command(hide = true)]
    Probe,
    #[command(hide = true)]
    Daemon(DaemonOptions),
    /// What the daemon starts for each host that has a network namespace.
    #[command(hide = true, name = softib_daemon::DRIVER_COMMAND)]
    Driver,
    /// What the daemon starts for the first SDP socket.
    #[command(hide = true, name = softib_daemon::SDP_COMMAND)]
    Sdp,
}

#[derive(Args)]
pub struct RunOptions {
    #[arg(long, help = FABRIC_HELP)]
    pub fabric: Option<OsString>,
    /// The host to run on [default: the first]
    #[arg(long, value_name = "HOST")]
    pub on: Option<String>,
    #[arg(long, help = SSH_HELP)]
    pub ssh: bool,
    /// Write the fabric's log to a file
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Write the requests that programs make as a traffic file, for `softib sim` to replay
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Apply this file's faults while the command runs, as `softib scenario` does
    #[arg(long, value_name = "FILE")]
    pub scenario: Option<PathBuf>,
    /// Write every packet to a file for Wireshark, from the subnet's bring-up on
    #[arg(long, value_name = "FILE")]
    pub capture: Option<PathBuf>,
    #[command(flatten)]
    pub traffic: TrafficOptions,
    #[command(flatten)]
    pub setup: FabricOptions,
    /// The command and its arguments
    #[arg(trailing_var_arg = true, required = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct FabricOptions {
    #[command(flatten)]
    pub names: NodeNames,
    #[command(flatten)]
    pub policy: PolicyOptions,
    /// What the adapters present. With ethernet they are RoCE v2 ports, for programs written for Soft-RoCE
    #[arg(long, value_enum, default_value_t = Presented::Infiniband, ignore_case = true)]
    pub link_layer: Presented,
    /// Call each host's device this, for programs that expect a name such as rxe0. Further names go to further devices
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub device_name: Vec<String>,
    /// Give each host that is in use a network namespace, whose IP traffic crosses the fabric by IPoIB and EoIB
    #[arg(long)]
    pub netns: bool,
    /// With --netns: the first host's IPv4 address and its subnet, such as 10.7.1.1/16 [default: 10.77.0.1/24]
    #[arg(long, value_name = "ADDRESS/LENGTH")]
    pub addresses: Option<AddressRange>,
    /// The mode that IPoIB interfaces start in [default: datagram]
    #[arg(long, value_enum, value_name = "MODE", requires = "netns", ignore_case = true)]
    pub ipoib_mode: Option<IpoibMode>,
    /// Give each host an interface in this VLAN, such as eoib0.7. Repeat it, or give a list such as 7,8
    #[arg(long, value_name = "ID", requires = "netns", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..=4094))]
    pub vlan: Vec<u16>,
    /// The subnet manager. With none, ports stay in state Init
    #[arg(long, value_enum, default_value_t = Manager::Builtin, ignore_case = true)]
    pub sm: Manager,
    #[arg(long, value_name = "E", help = plan::engine_help("The routing engine of the built-in manager"))]
    pub engine: Option<Engine>,
    #[arg(long, value_name = "PATH", help = format!("Load a cluster's own tables: {}", plan::TABLES_HELP))]
    pub tables: Vec<PathBuf>,
    #[command(flatten)]
    pub settings: crate::sm::Settings,
}

impl FabricOptions {
    /// The options as a command line has them. Each is named here, so that a new one cannot be left out.
    pub fn words(&self) -> Vec<OsString> {
        fn name(value: &impl ValueEnum) -> OsString {
            value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
        }
        let Self {
            names,
            policy,
            link_layer,
            device_name,
            netns,
            addresses,
            ipoib_mode,
            vlan,
            sm,
            engine,
            tables,
            settings,
        } = self;
        let crate::sm::Settings { priority, partitions, config } = settings;
        let options: [(&str, Vec<OsString>); 12] = [
            ("--link-layer=", vec![name(link_layer)]),
            ("--device-name=", device_name.iter().map(Into::into).collect()),
            ("--netns", netns.then(OsString::new).into_iter().collect()),
            ("--addresses=", addresses.iter().map(|range| range.to_string().into()).collect()),
            ("--ipoib-mode=", ipoib_mode.iter().map(name).collect()),
            ("--vlan=", vlan.iter().map(|id| id.to_string().into()).collect()),
            ("--sm=", vec![name(sm)]),
            ("--engine=", engine.iter().map(|engine| engine.name().into()).collect()),
            ("--tables=", tables.iter().map(Into::into).collect()),
            ("--priority=", priority.iter().map(|priority| priority.to_string().into()).collect()),
            ("--partitions=", partitions.iter().map(Into::into).collect()),
            ("--config=", config.iter().map(Into::into).collect()),
        ];
        let joined = |option: &str, value| OsString::from_iter([option.into(), value]);
        options
            .into_iter()
            .flat_map(|(option, values)| values.into_iter().map(move |value| joined(option, value)))
            .chain(names.path().map(|path| joined("--node-name-map=", path.into())))
            .chain(policy.words().map(Into::into))
            .collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Presented {
    #[value(alias = "ib")]
    Infiniband,
    #[value(aliases = ["eth", "roce"])]
    Ethernet,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum IpoibMode {
    Datagram,
    Connected,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Manager {
    Builtin,
    None,
}

/// How `up` and `run` instruct the daemon that they start.
#[derive(Args)]
pub struct DaemonOptions {
    #[arg(long)]
    pub runtime: PathBuf,
    #[arg(long)]
    pub fabric: Option<OsString>,
    #[command(flatten)]
    pub setup: FabricOptions,
    /// The mark of a `run`, with which the daemon ends.
    #[arg(long)]
    pub run: Option<String>,
    #[arg(long)]
    pub captures: bool,
    /// To standard error.
    #[arg(long)]
    pub copies_log: bool,
}

impl Command {
    /// What to do instead, if the command has no use for a running fabric.
    fn without_fabric(&self) -> Option<&'static str> {
        match self {
            Self::Check(_) | Self::Route(_) | Self::Export(_) | Self::Sim(_) | Self::Sweep(_) => Some(
                "it reads a recipe or a file. To get a running fabric's, use `softib exec --name NAME HOST -- \
                 ibnetdiscover`",
            ),
            Self::Hosts { fabric: Some(_), .. } => {
                Some("give either a running fabric's name, or a recipe or a file")
            }
            Self::Watch(options) if options.print.is_some() => Some("--print reads no fabric"),
            Self::Design(_)
            | Self::Pcie(_)
            | Self::Merge(_)
            | Self::Doctor { .. }
            | Self::Completions { .. }
            | Self::ManPages { .. } => Some("it acts on no running fabric"),
            _ => None,
        }
    }
}

impl Arguments {
    /// Refuses a `--name` that would have no effect.
    pub fn check_name(&self) -> Result<()> {
        match self.command.without_fabric().filter(|_| self.name.is_some()) {
            Some(cure) => bail!("--name does not apply to this command: {cure}"),
            None => Ok(()),
        }
    }

    pub fn names_fabric(&self) -> bool {
        self.name.is_some() || fabric_variable().is_some()
    }

    pub fn fabric_name(&self) -> Result<String> {
        match (&self.name, fabric_variable()) {
            (Some(name), _) => Ok(name.clone()),
            (None, Some(name)) => fabric_name(&name.to_string_lossy())
                .map_err(|why| anyhow!("{FABRIC_VARIABLE} is {name:?}, but {why}")),
            (None, None) => Ok("default".to_owned()),
        }
    }
}

fn fabric_variable() -> Option<OsString> {
    env::var_os(FABRIC_VARIABLE).filter(|name| !name.is_empty())
}

/// Checks a fabric's name, which becomes the name of a folder.
fn fabric_name(name: &str) -> Result<String, &'static str> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    match is_plain && (1..=128).contains(&name.len()) && !name.starts_with(['.', '-']) {
        true => Ok(name.to_owned()),
        false => Err(
            "a fabric's name is 1 to 128 letters, digits, '-', '_' and '.', and starts with neither '.' nor '-'",
        ),
    }
}
