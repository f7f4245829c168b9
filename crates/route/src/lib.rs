//! Routing engines: a topology with LIDs in, forwarding tables out.

mod subnet;
mod tables;
mod updown;

use std::fmt;
use std::str::FromStr;

use softib_topo::Topology;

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
        let (engine, fill) = match self {
            Engine::Auto | Engine::UpDown => (Engine::UpDown, updown::fill),
        };
        let mut tables = Tables::empty(topology, engine);
        for subnet in subnet::split(topology) {
            tables::check_lids(topology, &subnet)?;
            fill(&subnet, &mut tables);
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
