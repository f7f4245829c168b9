//! `sweep.json`, which says what a folder's results are of.

use anyhow::{Context, Result, ensure};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::grid::Grid;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest<T> {
    version: u32,
    sweep: T,
}

impl<'a> Manifest<&'a Grid> {
    pub fn of(grid: &'a Grid) -> Self {
        Self { version: VERSION, sweep: grid }
    }
}

pub fn parse(bytes: &[u8]) -> Result<Grid> {
    let Manifest::<IgnoredAny> { version, .. } = from_json(bytes)?;
    ensure!(
        version <= VERSION,
        "it is in version {version} of the format, from a later softib; use that version"
    );
    let grid =
        serde_json::from_slice::<Manifest<Grid>>(bytes).ok().context("it does not describe a sweep")?.sweep;
    ensure!(grid.len() > 0, "it does not describe a sweep");
    grid.check_size(grid.fabrics.len())?;
    Ok(grid)
}

/// Parses any file of the folder. serde's own message would quote the file, whatever that holds.
pub fn from_json<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        anyhow::anyhow!("it is damaged at line {line}, column {column}, so remove it and run the sweep again")
    })
}
