//! What one simulation is to do. Options and a sweep's values both reach it as named settings.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;
use softib_route::{Engine, MAX_VLS};
use softib_sim::Model;
use softib_sim::model::{PARAMETERS, units};
use softib_sim::traffic::{MAX_MESSAGE_BYTES, Order, PATTERNS, Placement};
use softib_topo::quoted;

/// A name and its value.
pub type Setting = (String, String);

#[derive(Args)]
pub struct Setup {
    #[command(flatten)]
    pub names: crate::source::NodeNames,
    /// A pattern from the list below, a traffic file, or an htsim connection matrix [default: permutation]
    #[arg(long, short, value_name = "T")]
    traffic: Option<String>,
    /// The bytes in each message, or in a collective's buffer [default: 1M; for uniform, one packet]
    #[arg(long, value_name = "BYTES")]
    size: Option<String>,
    /// How many messages each flow has, or for uniform, each rank sends
    #[arg(long, value_name = "N")]
    messages: Option<String>,
    /// Decides everything that is random [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<String>,
    /// Use these hosts, as in node[1-8],login. A traffic file's hosts are moved onto them, or onto "all"
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// How many ranks there are [default: one for each device]
    #[arg(long, value_name = "N")]
    ranks: Option<String>,
    /// Use only the first N devices of each host
    #[arg(long, value_name = "N")]
    rails: Option<String>,
    /// The order of the ranks: by-rail, by-host or random [default: by-rail]
    #[arg(long, value_name = "ORDER")]
    placement: Option<String>,
    #[arg(long, value_name = "PATH", conflicts_with_all = ["engine", "vls"])]
    #[arg(help = format!("Use these tables: {} [default: those in FABRIC's folder, else softib's own]", crate::plan::TABLES_HELP))]
    pub tables: Vec<PathBuf>,
    /// Take out a switch, a host's cables, or the cable at NODE:PORT, and route round it. Repeat it to take out more
    #[arg(long, value_name = "PART", conflicts_with = "tables")]
    pub without: Vec<String>,
    #[arg(long, value_name = "END=RATE", help = crate::plan::degrade::HELP)]
    pub degrade: Vec<String>,
    #[arg(long, value_name = "E", help = crate::plan::engine_help("The routing engine"))]
    engine: Option<String>,
    /// The most virtual lanes that the routes may need [default: 1]
    #[arg(long, value_name = "N")]
    vls: Option<String>,
    /// The most payload in a packet [default: 4096]
    #[arg(long, value_name = "N")]
    mtu: Option<String>,
    /// The adapters and switches: sdr to xdr, infinipath-htx or infinipath-pcie. Links keep their rates
    /// [default: each link's generation]
    #[arg(long, value_name = "PRESET")]
    hardware: Option<String>,
    /// The adapters' PCIe slot, such as gen3x16 [default: the oldest that feeds the link]
    #[arg(long)]
    slot: Option<String>,
    /// Switch adaptive routing on
    #[arg(long)]
    adaptive: bool,
    /// Switch FECN/BECN congestion control on
    #[arg(long)]
    congestion_control: bool,
    /// Set a parameter of the model, from the list below. Repeat it to set more
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    set: Vec<Setting>,
    /// How many simulations run at once. It changes no result [default: one for each core]
    #[arg(long, value_name = "N")]
    pub threads: Option<std::num::NonZeroUsize>,
}

/// The settings of one simulation.
#[derive(Clone, Default)]
pub struct Job {
    pub traffic: String,
    pub bytes: Option<u64>,
    pub messages: Option<usize>,
    pub seed: u64,
    pub placement: Placement,
    pub engine: Option<Engine>,
    pub vls: Option<u8>,
    pub model: Model,
}

impl Setup {
    /// All settings, with the default traffic if none was given. The first is the traffic.
    pub fn settings(&self) -> Vec<Setting> {
        let default = self.traffic.is_none().then(|| ("traffic".to_owned(), "permutation".to_owned()));
        default.into_iter().chain(self.given()).collect()
    }

    /// The settings that are on the command line.
    pub fn given(&self) -> Vec<Setting> {
        let on = |is_on: bool| is_on.then(|| "on".to_owned());
        let named = [
            ("traffic", &self.traffic),
            ("size", &self.size),
            ("messages", &self.messages),
            ("seed", &self.seed),
            ("hosts", &self.hosts),
            ("ranks", &self.ranks),
            ("rails", &self.rails),
            ("placement", &self.placement),
            ("engine", &self.engine),
            ("vls", &self.vls),
            ("mtu", &self.mtu),
            ("hardware", &self.hardware),
            ("slot", &self.slot),
            ("adaptive", &on(self.adaptive)),
            ("congestion-control", &on(self.congestion_control)),
        ];
        let given = named.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value.clone()?)));
        given.chain(self.set.iter().cloned()).collect()
    }
}

impl Job {
    /// Of two settings with one name, the later holds.
    pub fn new<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> Result<Self> {
        let mut job = Self { seed: 1, ..Self::default() };
        settings.into_iter().try_for_each(|(name, value)| job.set(name, value))?;
        Ok(job)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let refuse = |why: &str| anyhow!("{name} cannot be {}: {why}", quoted(value));
        let count = || {
            value
                .parse()
                .ok()
                .filter(|&count: &usize| count > 0)
                .ok_or_else(|| refuse("give a whole number from 1"))
        };
        match name {
            "traffic" => self.traffic = value.to_owned(),
            "size" => self.bytes = Some(units::bytes(value, MAX_MESSAGE_BYTES).map_err(|why| refuse(&why))?),
            "messages" => self.messages = Some(count()?),
            "seed" => self.seed = value.parse().map_err(|_| refuse("give a whole number"))?,
            "hosts" => self.placement.hosts = Some(value.to_owned()),
            "ranks" => self.placement.ranks = Some(count()?),
            "rails" => self.placement.rails = Some(count()?),
            "placement" => {
                self.placement.order = match value.to_ascii_lowercase().as_str() {
                    "by-rail" => Order::ByRail,
                    "by-host" => Order::ByHost,
                    "random" => Order::Random,
                    _ => return Err(refuse("give by-rail, by-host or random")),
                }
            }
            "engine" => self.engine = Some(value.parse()?),
            "vls" => {
                let vls = value.parse().ok().filter(|vls| (1..=MAX_VLS).contains(vls));
                self.vls = Some(vls.ok_or_else(|| refuse(&format!("give a number from 1 to {MAX_VLS}")))?);
            }
            _ => self.model.set(name, value)?,
        }
        Ok(())
    }
}

pub fn setting(text: &str) -> Result<Setting, &'static str> {
    let (name, value) = text.split_once('=').ok_or("give NAME=VALUE, as in buffer=64K")?;
    Ok((name.trim().to_ascii_lowercase().replace('_', "-"), value.trim().to_owned()))
}

/// The lists of patterns and parameters that end the help.
pub fn lists() -> String {
    let line = |(name, help): (&str, &str)| format!("  {name:<20}{help}\n");
    let patterns: String = PATTERNS.into_iter().map(line).collect();
    let parameters: String = PARAMETERS.into_iter().map(|(name, help, _)| line((name, help))).collect();
    format!("Patterns:\n{patterns}\nParameters, with their defaults:\n{parameters}")
}
