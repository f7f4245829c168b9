//! Faults, scenarios and routes, as commands and the daemon speak of them.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use softib_wire::{Lid, PortCounter};

/// A list of faults, each with its time. A single command is a scenario of one step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scenario {
    /// Decides what `random` picks, and which packets are lost.
    pub seed: u64,
    pub steps: Vec<Step>,
}

/// One fault of a scenario, and when it happens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The step's line in the scenario's file, if there is a file.
    pub line: Option<usize>,
    pub when: When,
    pub fault: Fault<String>,
}

/// When a step is due.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum When {
    /// From the scenario's start.
    At(Mark),
    /// From the step before.
    After(Mark),
}

impl When {
    pub const NEXT: When = When::After(Mark::Time(Duration::ZERO));
}

/// An amount of time or of traffic.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mark {
    Time(Duration),
    /// Bytes of payload, sent by all programs together.
    Bytes(u64),
}

/// Something that breaks or is mended. `T` names what it happens to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault<T> {
    Link(T, LinkChange),
    Switch(T, Power),
    Host(T, Power),
    Manager(Power),
    /// Undoes every fault, and ends every other scenario.
    Restore,
}

/// Whether something is to be running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Power {
    Down,
    Up,
}

/// What is done to a cable.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LinkChange {
    Down,
    /// Also undoes the other changes.
    Up,
    /// The speed is a position in `Speed::ALL`. A value that is left out stays as the cable has it.
    Degrade {
        lanes: Option<u8>,
        speed: Option<u8>,
    },
    /// Loses this share of packets.
    Lose(f64),
    Flap {
        count: u32,
        period: Duration,
    },
    /// Sets a counter of the port that was named, and not of the far one.
    Counter(PortCounter, u64),
}

/// All that is broken now.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Faults {
    pub cables: Vec<CableFault>,
    pub switches_down: Vec<String>,
    pub hosts_down: Vec<String>,
    /// The nodes on which built-in managers run.
    pub managers: Vec<String>,
    pub manager_stopped: bool,
    /// The steps of scenarios that have yet to happen.
    pub steps_waiting: usize,
}

impl Faults {
    pub fn is_empty(&self) -> bool {
        self.cables.is_empty()
            && self.switches_down.is_empty()
            && self.hosts_down.is_empty()
            && !self.manager_stopped
    }
}

/// What is wrong with one cable.
#[derive(Debug, Serialize, Deserialize)]
pub struct CableFault {
    pub ends: [String; 2],
    pub down: bool,
    pub flapping: bool,
    pub degraded_to: Option<String>,
    pub loss: f64,
}

/// The route between two ports, as the tables and links have it now.
#[derive(Debug, Serialize, Deserialize)]
pub struct TracedPath {
    pub from: PathEnd,
    pub to: PathEnd,
    pub hops: Vec<Hop>,
    /// Why packets do not arrive, if they do not.
    pub fault: Option<String>,
    /// Why packets do not arrive on the way back, which RC's acknowledgements need.
    pub return_fault: Option<String>,
    /// The share of packets that cables on the way lose.
    pub loss: f64,
}

/// The port at one end of a traced route.
#[derive(Debug, Serialize, Deserialize)]
pub struct PathEnd {
    pub name: String,
    pub port: u8,
    pub lid: Lid,
    /// The number of its subnet, if routers join that to others.
    pub subnet: Option<u16>,
}

/// A switch or a router on the way.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hop {
    /// `switch` or `router`.
    pub kind: String,
    pub guid: String,
    pub name: String,
    pub in_port: u8,
    /// `None` if the switch has no output port for these packets.
    pub out_port: Option<u8>,
    /// The rate of the link by which the packets come in.
    pub rate: String,
}
