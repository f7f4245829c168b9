//! `softib watch`.

mod answers;
mod clients;
mod ending;
mod server;
mod vantage;

use std::env;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use softib_watch::{ASKS_IN, MAD_TIMEOUT, Monitor, Pace};
use softib_wire::message::Message;

use crate::console::{print, warn};
use crate::environment::require_host_of;
use crate::fabric::Running;
use crate::local_port::{Port, PortChoice, hexadecimal};
use crate::source::NodeNames;
use crate::tell;
use ending::Ending;
use server::Server;
use vantage::{Heard, Vantage};

/// A page's request for a route is taken up within this time.
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// Requests wait this long for the first sweep, so that none is answered with half a fabric.
const FIRST_SWEEP: Duration = Duration::from_secs(10);
const MAX_BURST: usize = 256;
const MIN_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Options {
    /// An address and port, or a port on the loopback address. Port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9615")]
    listen: String,
    /// A further name by which browsers and Prometheus may address the server
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = server::host_name)]
    allow_host: Vec<String>,
    /// How often to read links and counters. A large fabric is read less often [default: 3min on hardware,
    /// else 500ms]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    interval: Option<Duration>,
    /// The subnet's M_Key, if its ports ask for one to be read
    #[arg(long, value_name = "KEY", default_value = "0", value_parser = hexadecimal)]
    m_key: u64,
    #[command(flatten)]
    names: NodeNames,
    /// Print Prometheus alert rules or a Grafana dashboard for the metrics, and exit
    #[arg(long, value_name = "WHAT", ignore_case = true)]
    #[arg(conflicts_with_all = ["listen", "allow_host", "interval", "m_key", "node_name_map", "ca", "port", "guid"])]
    pub print: Option<Shipped>,
    #[command(flatten)]
    port: PortChoice,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Shipped {
    Alerts,
    Dashboard,
}

enum Source {
    Fabric(Vantage),
    Port(Port),
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    Some(crate::faults::time(text)?).filter(|&interval| interval >= MIN_INTERVAL).ok_or("give at least 50ms")
}

/// `is_named` says whether the user chose the fabric, which must then be running.
pub fn run(fabric: &str, is_named: bool, options: Options) -> Result<()> {
    if let Some(shipped) = options.print {
        return print(match shipped {
            Shipped::Alerts => include_str!("../../monitoring/alerts.yml"),
            Shipped::Dashboard => include_str!("../../monitoring/dashboard.json"),
        });
    }
    let naming = options.names.read()?;
    let (mut source, usual) = Source::open(fabric, is_named, &options.port)?;
    let pace = Pace { interval: options.interval.unwrap_or(usual.interval), ..usual };
    let server = Server::bind(&options.listen, options.allow_host)?;
    let _ = print(format!("watching {} at {}\n", source.name(), server.url()));
    if std::env::var_os(softib_hostnet::namespaces::VARIABLE).is_some() {
        tell(
            "warning: that address is inside this host's network namespace; for a browser, run watch off the hosts",
        );
    }
    let subnets = if let Source::Fabric(vantage) = &source { vantage.subnets() } else { 1 };
    let monitor = Monitor::new(pace, options.m_key).with_vantages(subnets).with_names(naming.map.clone());
    let monitor = Arc::new(Mutex::new(monitor));
    let (mut server, start, ending) = (Some(server), Instant::now(), Arc::new(Ending::default()));
    loop {
        let (outgoing, due) = {
            let mut monitor = lock(&monitor);
            (
                Vec::from_iter(std::iter::from_fn(|| monitor.poll_transmit(Instant::now()))),
                monitor.poll_timeout(),
            )
        };
        outgoing.iter().for_each(|(subnet, message)| source.send(*subnet, message));
        if let Some(server) = server.take_if(|_| lock(&monitor).is_ready() || start.elapsed() > FIRST_SWEEP) {
            warn(&naming.warnings(lock(&monitor).has_mapped_names(), &source.name()));
            server.serve(monitor.clone(), ending.clone()).context("cannot start the web server")?;
        }
        let mut wait =
            due.map_or(LONGEST_WAIT, |due| due.saturating_duration_since(Instant::now()).min(LONGEST_WAIT));
        // All that has come is read first, so that a slow moment here is not taken for a loss.
        for _ in 0..MAX_BURST {
            match source.receive(std::mem::take(&mut wait))? {
                Heard::Message(message) => lock(&monitor).handle_message(&message, Instant::now()),
                Heard::Moved => lock(&monitor).relocate(),
                Heard::Nothing => break,
                Heard::Stopped => {
                    tell("the fabric has stopped");
                    ending.announce();
                    return Ok(());
                }
            }
        }
        lock(&monitor).handle_timeout(Instant::now());
    }
}

fn lock(monitor: &Mutex<Monitor>) -> MutexGuard<'_, Monitor> {
    monitor.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Source {
    /// A running fabric comes before the machine's own ports, unless a port is chosen or ibsim stands in for them.
    /// Also returns the pace that suits it.
    fn open(fabric: &str, is_named: bool, choice: &PortChoice) -> Result<(Self, Pace)> {
        let is_on_ibsim = env::var("LD_PRELOAD").is_ok_and(|libraries| libraries.contains("umad2sim"));
        let port = || {
            if is_named {
                require_host_of(fabric, "watch")?;
            }
            let interval = if is_named || is_on_ibsim { Pace::SIMULATED } else { Pace::HARDWARE }.interval;
            Ok((
                Self::Port(Port::open(choice, &ASKS_IN, false, MAD_TIMEOUT)?),
                Pace { interval, ..Pace::HARDWARE },
            ))
        };
        if is_on_ibsim || choice.is_made() {
            return port();
        }
        match Running::find(fabric) {
            Ok(fabric) => Ok((Self::Fabric(Vantage::open(fabric)?), Pace::SIMULATED)),
            Err(absent) if is_named => Err(absent),
            Err(absent) => port().with_context(|| format!("{absent}. Nor can a port be used")),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Fabric(vantage) => format!("the fabric '{}'", vantage.fabric.name),
            Self::Port(port) => format!("the subnet of {}", port.name),
        }
    }

    /// A MAD that cannot be sent counts as lost.
    fn send(&mut self, subnet: usize, message: &Message) {
        let _ = match self {
            Self::Fabric(vantage) => vantage.send(subnet, message),
            Self::Port(port) => port.send(message),
        };
    }

    fn receive(&mut self, wait: Duration) -> Result<Heard> {
        match self {
            Self::Fabric(vantage) => Ok(vantage.receive(wait)),
            Self::Port(port) => Ok(port.receive(wait)?.map_or(Heard::Nothing, Heard::Message)),
        }
    }
}
