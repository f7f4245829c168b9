//! A fabric's cabling: graph, recipes, file formats, and the PCIe slots that feed it.

mod file;
mod graph;
pub mod health;
mod hosts;
mod input;
mod latency;
mod models;
mod name_map;
mod names;
pub mod pcie;
mod pdsh;
mod planes;
mod recipe;
mod subnets;
mod text;
mod tiers;

pub use file::{
    Companion, FABRIC_LIMITS, FileError, Form, LinkFault, Problem, Reading, Text, Unstated, read, read_input,
    write_scan,
};
pub use graph::{
    CableError, End, Link, MAX_DESCRIPTION_BYTES, MAX_LIDS, MAX_NODE_PORTS, MAX_PORTS, Node, NodeId,
    NodeKind, Port, Topology,
};
pub use hosts::{Device, Host, Hosts, RenameError, UnknownHost};
pub use input::{Input, InputError, Limits};
pub use latency::Latencies;
pub use name_map::NameMap;
pub use names::{NameError, Names, Target};
pub use recipe::{DEFAULT_RECIPE, RecipeError, build, is_recipe, recipe_names, switch_speed, usual_radix};
pub use subnets::{Subnets, router_rank};
pub use text::{Count, count, grouped, natural_order, printable, quoted};
pub use tiers::Tiers;
