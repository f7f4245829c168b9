//! Reading `ibnetdiscover` output, and ibsim's short form of it.
//!
//! Lines are parsed one at a time (`line`), gathered into a record for each node (`records`), checked
//! for what a cut would have removed (`missing`), and joined into a graph (`assemble`, `addresses`).

mod addresses;
mod assemble;
mod error;
mod line;
mod missing;
mod rate;
mod records;
mod warnings;

use std::borrow::Cow;

use crate::Topology;
pub use error::{FileError, Problem};
use records::Records;
use warnings::Warnings;

/// The largest file that [`read`] takes. A fabric that uses every LID takes a few tens of megabytes.
pub const MAX_FILE_BYTES: u64 = 128 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    /// Its nodes are in the file's order.
    pub topology: Topology,
    /// What was ignored, assumed or repaired. Each is one line, and is safe to print.
    pub warnings: Vec<String>,
}

pub fn read(bytes: &[u8]) -> Result<Reading, FileError> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Problem::TooLarge.into());
    }
    let text = without_terminal_codes(String::from_utf8_lossy(bytes));
    let mut warnings = Warnings::default();
    let mut records = Records::read(&text, &mut warnings)?;
    missing::restore(&mut records, &mut warnings)?;
    let topology = assemble::topology(&records, &mut warnings)?;
    Ok(Reading { topology, warnings: warnings.finish() })
}

/// Drops the colour and cursor codes that a terminal's log holds, such as `ESC [ 0 m`.
fn without_terminal_codes(text: Cow<'_, str>) -> Cow<'_, str> {
    let Some((plain, coded)) = text.split_once("\x1b[") else { return text };
    let after_codes = coded.split("\x1b[").map(|piece| {
        let rest = piece.trim_start_matches(|c| ('0'..='?').contains(&c));
        rest.strip_prefix(|c: char| c.is_ascii_alphabetic()).unwrap_or(rest)
    });
    std::iter::once(plain).chain(after_codes).collect()
}
