//! Reading the files that describe a fabric's cabling, and writing ibnetdiscover's.
//!
//! A scan's lines are parsed one at a time (`line`), gathered into a record for each node (`records`),
//! checked for what a cut would have removed (`missing`), and joined into a graph (`assemble`,
//! `addresses`). The other forms list cables, and `lists` turns them into the same records. `plans` reads
//! the forms that know nodes only by name.

mod addresses;
mod assemble;
mod error;
mod form;
mod health;
mod label;
mod line;
mod lists;
mod missing;
mod plans;
mod rate;
mod records;
mod text;
mod warnings;
mod write;

use softib_wire::Rate;

use crate::health::Health;
use crate::{End, Input, Limits, Topology};
pub use error::{FileError, Problem};
pub use form::Form;
pub use health::Companion;
pub use plans::Unstated;
use records::Records;
pub use text::Text;
use warnings::Warnings;
pub use write::write_scan;

/// The limits on a fabric's file. A scan of a fabric that uses every LID takes a few tens of megabytes, and ibdiagnet's
/// database of it a few hundreds.
pub const FABRIC_LIMITS: Limits = Limits { bytes: 512 << 20, lines: 10_000_000, line_bytes: 1 << 20 };

/// A fabric as read from a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub form: Form,
    /// The nodes are in the file's order.
    pub topology: Topology,
    /// What was ignored, assumed or repaired. Each is one line, and is safe to print.
    pub warnings: Vec<String>,
    pub faults: Vec<LinkFault>,
    pub health: Health,
    pub unstated: Unstated,
}

/// What a file says is wrong with a cable, and the graph cannot hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkFault {
    RatesDiffer {
        end: End,
        here: Rate,
        there: Rate,
    },
    /// The link is up, but no subnet manager has made it Active.
    NotActive(End),
}

/// Reads a fabric from the bytes of a file in any [`Form`].
pub fn read(bytes: &[u8]) -> Result<Reading, FileError> {
    read_input(bytes.into())
}

/// Reads a fabric from a file or stream in any [`Form`], within [`FABRIC_LIMITS`].
pub fn read_input(input: Input) -> Result<Reading, FileError> {
    let text = Text::read(input.without_host_prefixes(), FABRIC_LIMITS)?;
    // A terminal's log may hold a stray zero byte, so a file is called binary only if it also fails to parse.
    read_text(&text).map_err(|error| text.line_with_zero().map_or(error, |line| Problem::Binary.at(line)))
}

fn read_text(text: &Text) -> Result<Reading, FileError> {
    // The reader of scans says what is wrong with a file of no known form.
    let (form, mut warnings) = (Form::of(text)?.unwrap_or(Form::Scan), Warnings::default());
    let mut unstated = Unstated::default();
    let (topology, faults, health) = match form {
        Form::Systems | Form::CableList => {
            let topology;
            (topology, unstated) = plans::read(form, text, &mut warnings)?;
            (topology, Vec::new(), Health::default())
        }
        Form::Scan => {
            let mut records = Records::read(text, &mut warnings)?;
            missing::restore(&mut records, &mut warnings)?;
            let (topology, faults) = assemble::topology(&records, &mut warnings)?;
            let health = health::remarks::labels(text, &topology, &records);
            (topology, faults, health)
        }
        _ => lists::read(form, text, &mut warnings)?,
    };
    Ok(Reading { form, topology, warnings: warnings.finish(), faults, health, unstated })
}
