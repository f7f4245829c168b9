//! A fabric written out for other tools and for people. Each format keeps descriptions as plain text.

mod bill;
mod cables;
mod dot;
mod json;
mod slurm;
mod svg;

use std::io::{self, Write};

use softib_topo::{Topology, Unstated};

pub use bill::{Bill, Site};
pub use cables::{as_cell, write as write_cables};
pub use json::{JSON_LIMITS, JsonError, is_json, read_json, starts_as_json};
pub use slurm::made_up_names;
pub use svg::{COLOURS, escaped, heat_map};

/// A format that a fabric can be exported in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Ibnetdiscover,
    Json,
    Dot,
    Svg,
    Slurm,
    Cables,
    SlurmYaml,
    Bom,
}

impl Format {
    pub const ALL: [Format; 8] = {
        use Format::*;
        [Ibnetdiscover, Json, Dot, Svg, Slurm, Cables, SlurmYaml, Bom]
    };

    pub fn name(self) -> &'static str {
        ["ibnetdiscover", "json", "dot", "svg", "slurm", "cables", "slurm-yaml", "bom"][self as usize]
    }

    pub fn write(self, topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Format::Ibnetdiscover => softib_topo::write_scan(topology, out),
            Format::Json => json::write(topology, out),
            Format::Dot => dot::write(topology, out),
            Format::Svg => svg::write(topology, out),
            Format::Slurm => slurm::write_conf(topology, out),
            Format::SlurmYaml => slurm::write_yaml(topology, out),
            Format::Bom => Bill::of(topology, Site::default()).write(out),
            Format::Cables => cables::write(topology, &Unstated::default(), out),
        }?;
        out.flush()
    }
}
