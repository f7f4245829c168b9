//! A sweep's folder. `sweep.json` says what it is, and each point's result is a file that appears whole.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use softib_sim::Summary;
use softib_topo::Limits;

use super::grid::Grid;
use super::manifest::{self, Manifest};
use crate::output::OutputFile;
use crate::source::{self, name};

/// Each file is one line. The longest holds every value of a sweep, or a deadlock through every switch.
const LIMITS: Limits = Limits { bytes: 16 << 20, lines: 1_000_000, line_bytes: 16 << 20 };
const MANIFEST: &str = "sweep.json";

pub struct Store(PathBuf);

impl Store {
    /// Opens a folder, which may hold this sweep already, but no other.
    pub fn open(folder: PathBuf, grid: &Grid) -> Result<Self> {
        let store = Self(folder);
        match store.grid()? {
            Some(found) => store.require_same(&found, grid)?,
            // Another shard may have begun meanwhile, and it writes the manifest first.
            None if (0..grid.len()).any(|point| store.path(point).exists()) && store.grid()?.is_none() => {
                bail!(
                    "{} holds results, but no {MANIFEST} to say of what; name another folder",
                    name(&store.0)
                )
            }
            None => {}
        }
        Ok(store)
    }

    /// Makes the folder this sweep's. It must come before any result is written.
    pub fn claim(&self, grid: &Grid) -> Result<()> {
        fs::create_dir_all(&self.0).with_context(|| format!("cannot make the folder {}", name(&self.0)))?;
        match self.grid()? {
            Some(found) => self.require_same(&found, grid),
            None => write(&self.0.join(MANIFEST), &Manifest::of(grid)),
        }
    }

    pub fn read(&self, point: usize) -> Result<Option<Summary>> {
        read(&self.path(point), |bytes| manifest::from_json(bytes))
    }

    pub fn write(&self, point: usize, summary: &Summary) -> Result<()> {
        write(&self.path(point), summary)
    }

    fn path(&self, point: usize) -> PathBuf {
        self.0.join(format!("point-{}.json", point + 1))
    }

    fn grid(&self) -> Result<Option<Grid>> {
        read(&self.0.join(MANIFEST), manifest::parse)
    }

    fn require_same(&self, found: &Grid, wanted: &Grid) -> Result<()> {
        let differences = [
            (found.fabrics != wanted.fabrics, "other fabrics"),
            (found.varied != wanted.varied, "other values of --vary"),
            (found.settings != wanted.settings, "other options"),
            (found.checksum != wanted.checksum, "files that have changed since"),
            (found.softib != wanted.softib, "another version of softib"),
        ];
        match differences.into_iter().find(|&(differs, _)| differs) {
            Some((_, what)) => {
                bail!("{} holds a sweep with {what}; give each sweep its own folder", name(&self.0))
            }
            None => Ok(()),
        }
    }
}

/// Every point's result, from whichever folder has it.
pub fn gather(folders: Vec<PathBuf>) -> Result<(Grid, Vec<Summary>)> {
    let stores: Vec<_> = folders.into_iter().map(Store).collect();
    let grid_of = |store: &Store| {
        store.grid()?.with_context(|| {
            format!("{} has no {MANIFEST}; give the folder of `softib sweep --out`", name(&store.0))
        })
    };
    let grid = grid_of(&stores[0])?;
    stores.iter().try_for_each(|store| store.require_same(&grid_of(store)?, &grid))?;
    let find = |point| stores.iter().find_map(|store| store.read(point).transpose()).transpose();
    let found = (0..grid.len()).map(find).collect::<Result<Vec<_>>>()?;
    if let Some(first) = found.iter().position(Option::is_none) {
        let (missing, all) = (found.iter().filter(|it| it.is_none()).count(), grid.len());
        bail!(
            "{missing} of the {all} results are missing, and the first is point {}: {}; run its shard, or the whole sweep, again",
            first + 1,
            grid.describe(first)
        );
    }
    Ok((grid, found.into_iter().flatten().collect()))
}

fn read<T>(path: &Path, parse: impl Fn(&[u8]) -> Result<T>) -> Result<Option<T>> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        // Opening a pipe would wait for a writer.
        Ok(found) => ensure!(found.is_file(), "{} is not a plain file; remove it", name(path)),
        Err(error) => return Err(error).context(format!("cannot read {}", name(path))),
    }
    let bytes = source::open(path, "check its permissions")?.read_all(LIMITS).context(name(path))?;
    parse(&bytes).map(Some).context(name(path))
}

fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    OutputFile::prepare("the sweep's results", path)?.write(|out| Ok(serde_json::to_writer(out, value)?))
}
