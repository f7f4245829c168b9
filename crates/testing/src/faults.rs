//! Breaking a test's fabric.

use std::io;
use std::time::Duration;

use crate::Fabric;

/// A fault to apply, or its repair. A cable is named by one end: `HOST`, or `NODE:PORT` with a node's name or GUID.
/// `random` picks a cable, a switch or a host.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Fault<'a> {
    LinkDown(&'a str),
    /// Plugs the cable in, at its full rate and with no loss.
    LinkUp(&'a str),
    /// Degrades a cable to a width, a speed or both, such as `1x`, `QDR` or `1xSDR`.
    Degrade(&'a str, &'a str),
    /// Makes a cable lose this share of its packets, from 0 to 1.
    Lose(&'a str, f64),
    /// Pulls and replugs a cable this many times, with this long from one pull to the next.
    Flap(&'a str, u32, Duration),
    /// Sets the port's counter of this name, such as `SymbolErrorCounter`.
    Counter(&'a str, &'a str, u64),
    SwitchDown(&'a str),
    SwitchUp(&'a str),
    HostDown(&'a str),
    HostUp(&'a str),
    ManagerDown,
    ManagerUp,
    /// Undoes every fault, and ends every scenario.
    Restore,
}

/// The way that packets take from one host to another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    pub hops: Vec<Hop>,
    /// Why packets, or their answers, do not arrive.
    pub fault: Option<String>,
}

/// A switch on a route.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hop {
    pub name: String,
    pub guid: String,
    pub in_port: u8,
    pub out_port: Option<u8>,
}

impl Hop {
    /// The cable by which packets leave, for a [`Fault`].
    pub fn exit(&self) -> Option<String> {
        self.out_port.map(|port| format!("{}:{port}", self.guid))
    }
}

impl Fabric {
    /// Returns once the fault has happened, and the built-in manager has routed round it.
    pub fn apply(&self, fault: Fault<'_>) -> io::Result<()> {
        match fault {
            Fault::LinkDown(end) => self.ask(&["link", "down", "--", end]),
            Fault::LinkUp(end) => self.ask(&["link", "up", "--", end]),
            Fault::Degrade(end, rate) => self.ask(&["link", "degrade", "--", end, rate]),
            Fault::Lose(end, share) => self.ask(&["link", "lose", "--", end, &format!("{}%", share * 100.0)]),
            Fault::Flap(end, count, period) => {
                let (count, period) =
                    (format!("--count={count}"), format!("--period={}us", period.as_micros()));
                self.ask(&["link", "flap", &count, &period, "--", end])
            }
            Fault::Counter(end, name, value) => {
                self.ask(&["link", "counter", "--", end, name, &value.to_string()])
            }
            Fault::SwitchDown(switch) => self.ask(&["switch", "down", "--", switch]),
            Fault::SwitchUp(switch) => self.ask(&["switch", "up", "--", switch]),
            Fault::HostDown(host) => self.ask(&["host", "down", "--", host]),
            Fault::HostUp(host) => self.ask(&["host", "up", "--", host]),
            Fault::ManagerDown => self.ask(&["manager", "down"]),
            Fault::ManagerUp => self.ask(&["manager", "up"]),
            Fault::Restore => self.ask(&["restore"]),
        }
        .map(drop)
    }

    /// Begins a scenario, given as the text of its file, and returns. A bad one is refused, and changes nothing.
    pub fn play(&self, scenario: &str) -> io::Result<()> {
        self.ask_with(&["scenario", "--background", "-"], scenario).map(drop)
    }

    /// How many steps of scenarios have yet to happen.
    pub fn steps_waiting(&self) -> io::Result<u64> {
        let faults: serde_json::Value = serde_json::from_str(&self.ask(&["faults", "--json"])?)?;
        faults["steps_waiting"]
            .as_u64()
            .ok_or_else(|| io::Error::other("softib's faults have no steps_waiting"))
    }

    /// The route from one host to another, as it is now.
    pub fn route(&self, from: &str, to: &str) -> io::Result<Route> {
        let path: serde_json::Value = serde_json::from_str(&self.ask(&["path", "--json", "--", from, to])?)?;
        let hop = |hop: &serde_json::Value| {
            let port = |key: &str| hop[key].as_u64()?.try_into().ok();
            let text = |key: &str| hop[key].as_str().map(str::to_owned);
            Some(Hop {
                name: text("name")?,
                guid: text("guid")?,
                in_port: port("in_port")?,
                out_port: port("out_port"),
            })
        };
        let hops = path["hops"].as_array().and_then(|hops| hops.iter().map(hop).collect());
        Ok(Route {
            hops: hops.ok_or_else(|| io::Error::other("softib's path has no hops"))?,
            fault: path["fault"].as_str().or(path["return_fault"].as_str()).map(str::to_owned),
        })
    }
}
