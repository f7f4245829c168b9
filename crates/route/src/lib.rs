//! Routing engines: a topology with LIDs in, forwarding tables out. And a check of any tables.

mod check;
mod dump;
mod multicast;
mod subnet;
mod tables;
mod updown;

use std::fmt;
use std::str::FromStr;

use softib_topo::{NodeId, Topology};

pub use check::{LostRoute, Place, Report, check};
pub use dump::write_dump;
pub use multicast::multicast_tree;
pub use tables::{RouteError, Tables};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Engine {
    /// An engine that suits the fabric, and never gives a credit loop or loses a pair.
    #[default]
    Auto,
    /// Up*/down* routing, which is free of credit loops on any graph with one VL.
    UpDown,
}

impl Engine {
    pub const ALL: [Engine; 2] = [Engine::Auto, Engine::UpDown];

    pub fn name(self) -> &'static str {
        match self {
            Engine::Auto => "auto",
            Engine::UpDown => "updn",
        }
    }

    /// Routes every LID of the topology from every switch that is cabled to it through switches.
    /// The same topology always gives the same tables.
    pub fn route(self, topology: &Topology) -> Result<Tables, RouteError> {
        self.reroute(topology, |_| None)
    }

    /// As [`route`](Self::route), but keeps each entry of a switch's `old` table that the engine
    /// could have chosen itself. Few entries change, and none moves to a cable that has been added.
    pub fn reroute<'a>(
        self,
        topology: &Topology,
        old: impl Fn(NodeId) -> Option<&'a [u8]>,
    ) -> Result<Tables, RouteError> {
        let (engine, fill) = match self {
            Engine::Auto | Engine::UpDown => (Engine::UpDown, updown::fill),
        };
        let mut tables = Tables::empty(topology, engine);
        for subnet in subnet::split(topology) {
            tables::check_lids(topology, &subnet)?;
            let old: Vec<_> =
                subnet.switches.iter().map(|switch| old(switch.node).unwrap_or_default()).collect();
            fill(&subnet, &old, &mut tables);
        }
        Ok(tables)
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no routing engine named {0:?}; the engines are {names}", names = Engine::ALL.map(Engine::name).join(", "))]
pub struct UnknownEngine(String);

impl FromStr for Engine {
    type Err = UnknownEngine;

    fn from_str(name: &str) -> Result<Self, UnknownEngine> {
        let engine = Self::ALL.into_iter().find(|engine| engine.name().eq_ignore_ascii_case(name));
        engine.ok_or_else(|| UnknownEngine(name.to_owned()))
    }
}
