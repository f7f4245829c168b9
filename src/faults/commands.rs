//! The faults as users spell them, on the command line and in a scenario.

use std::time::Duration;

use clap::{Subcommand, ValueEnum};
use softib_control::faults::{Fault, LinkChange, Power};
use softib_wire::{PortCounter, Rate, Speed, Width};

const END_HELP: &str = "HOST for all of a host's cables, NODE:PORT with a node's name or GUID, or `random`";
const MAX_TIME: Duration = Duration::from_secs(7 * 24 * 3600);
const MIN_PERIOD: Duration = Duration::from_millis(2);

#[derive(Subcommand)]
pub enum FaultCommand {
    /// Pull a cable, plug it in again, make it slow, lossy or unsteady, or set a port's counter
    #[command(subcommand)]
    Link(LinkCommand),
    /// Have a switch fail, or return with empty tables
    Switch {
        #[arg(ignore_case = true)]
        change: Change,
        /// Its name or GUID, or `random`
        switch: String,
    },
    /// Have a host fail, or return. Its programs lose their devices
    Host {
        #[arg(ignore_case = true)]
        change: Change,
        /// Its name, or `random`
        host: String,
    },
    /// Stop the built-in subnet manager, or start it again
    Manager {
        #[arg(ignore_case = true)]
        change: Change,
    },
    /// Undo every fault, and end every scenario
    Restore,
}

#[derive(Subcommand)]
pub enum LinkCommand {
    /// Pull a cable
    Down {
        #[arg(help = END_HELP)]
        end: String,
    },
    /// Plug a cable in, at its full rate and with no loss
    Up {
        #[arg(help = END_HELP)]
        end: String,
    },
    /// Have a link train again at a lower rate
    Degrade {
        #[arg(help = END_HELP)]
        end: String,
        /// A width, a speed or both, such as 1x, QDR or 1xSDR
        #[arg(default_value = "1x", value_parser = rate)]
        rate: (Option<u8>, Option<u8>),
    },
    /// Have a cable corrupt packets, both ways
    Lose {
        #[arg(help = END_HELP)]
        end: String,
        /// Such as 1% or 0.01
        #[arg(default_value = "1%", value_parser = share)]
        share: f64,
    },
    /// Pull a cable and plug it in again, several times
    Flap {
        #[arg(help = END_HELP)]
        end: String,
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
        count: u32,
        /// From one pull to the next. The cable is out for half of it
        #[arg(long, default_value = "500ms", value_parser = period)]
        period: Duration,
    },
    /// Set a counter of one port. It counts on from there
    Counter {
        #[arg(help = END_HELP)]
        end: String,
        /// As perfquery or sysfs has it, such as SymbolErrorCounter or symbol_error
        #[arg(id = "counter", value_name = "NAME", value_parser = counter)]
        name: PortCounter,
        /// A whole number. Where the counter has too few bits for it, it shows as saturated
        value: u64,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Change {
    #[value(aliases = ["fail", "stop"])]
    Down,
    #[value(aliases = ["return", "start"])]
    Up,
}

impl From<FaultCommand> for Fault<String> {
    fn from(command: FaultCommand) -> Self {
        let power = |change| if let Change::Up = change { Power::Up } else { Power::Down };
        match command {
            FaultCommand::Link(LinkCommand::Down { end }) => Fault::Link(end, LinkChange::Down),
            FaultCommand::Link(LinkCommand::Up { end }) => Fault::Link(end, LinkChange::Up),
            FaultCommand::Link(LinkCommand::Degrade { end, rate: (lanes, speed) }) => {
                Fault::Link(end, LinkChange::Degrade { lanes, speed })
            }
            FaultCommand::Link(LinkCommand::Lose { end, share }) => Fault::Link(end, LinkChange::Lose(share)),
            FaultCommand::Link(LinkCommand::Flap { end, count, period }) => {
                Fault::Link(end, LinkChange::Flap { count, period })
            }
            FaultCommand::Link(LinkCommand::Counter { end, name, value }) => {
                Fault::Link(end, LinkChange::Counter(name, value))
            }
            FaultCommand::Switch { change, switch } => Fault::Switch(switch, power(change)),
            FaultCommand::Host { change, host } => Fault::Host(host, power(change)),
            FaultCommand::Manager { change } => Fault::Manager(power(change)),
            FaultCommand::Restore => Fault::Restore,
        }
    }
}

fn rate(text: &str) -> Result<(Option<u8>, Option<u8>), &'static str> {
    width_and_speed(text).map(|(width, speed)| (width.map(Width::lanes), speed.map(|speed| speed as u8)))
}

pub fn width_and_speed(text: &str) -> Result<(Option<Width>, Option<Speed>), &'static str> {
    let width = text.strip_suffix(['x', 'X']).and_then(|lanes| Width::from_lanes(lanes.parse().ok()?));
    match (width, Speed::from_name(text), Rate::from_name(text)) {
        (None, None, None) => Err("give a width such as 1x, a speed such as QDR, or both as in 1xSDR"),
        (None, None, Some(rate)) => Ok((Some(rate.width), Some(rate.speed))),
        (width, speed, _) => Ok((width, speed)),
    }
}

fn counter(name: &str) -> Result<PortCounter, String> {
    let names = || PortCounter::all().map(PortCounter::name).join(", ");
    PortCounter::from_name(name).ok_or_else(|| format!("give one of {}", names()))
}

/// Parses a share. A bare 1 is refused, since it could mean all or one in a hundred.
fn share(text: &str) -> Result<f64, &'static str> {
    let share = match text.strip_suffix('%') {
        Some(percent) => {
            percent.trim().parse().ok().filter(|it| (0.0..=100.0).contains(it)).map(|it: f64| it / 100.0)
        }
        None => text.parse().ok().filter(|share| (0.0..1.0).contains(share)),
    };
    share.ok_or("give a share from 0% to 100%, or a fraction below 1")
}

pub fn time(text: &str) -> Result<Duration, &'static str> {
    let (lower, units) =
        (text.to_lowercase(), [("us", 1e-6), ("ms", 1e-3), ("s", 1.0), ("min", 60.0), ("h", 3600.0)]);
    let seconds =
        units.iter().find_map(|(unit, scale)| Some(lower.strip_suffix(unit)?.parse::<f64>().ok()? * scale));
    let time = seconds
        .or((text == "0").then_some(0.0))
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|&time| time <= MAX_TIME).ok_or("give a time of up to a week, such as 500ms, 2s or 10min")
}

fn period(text: &str) -> Result<Duration, &'static str> {
    Some(time(text)?).filter(|&period| period >= MIN_PERIOD).ok_or("give at least 2ms")
}
