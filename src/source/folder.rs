//! A folder such as ibdiagnet writes, in which a few files matter. Each is known by how it starts.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use softib_route::Dump;
use softib_topo::{Form, natural_order, printable};

/// How many bytes of each file are looked at. ibdiagnet's database has an index and the details of its run above its
/// nodes.
const LOOKED_AT: u64 = 1 << 16;
/// There is one file for each switch at most, and a subnet has fewer switches than this.
const MAX_FILES: usize = 50_000;
const NAMES_SHOWN: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holds {
    Cabling(Form),
    Tables,
    Other,
}

pub struct Folder(Vec<(PathBuf, Holds)>);

impl Folder {
    /// Lists a folder's files, and finds what each holds. Folders within it are not entered.
    pub fn list(path: &Path) -> Result<Self> {
        let cannot = || format!("cannot read the folder {}", super::name(path));
        let entries = fs::read_dir(path).with_context(cannot)?.take(MAX_FILES + 1);
        let mut paths = entries
            .map(|entry| Ok(entry?.path()))
            .collect::<std::io::Result<Vec<_>>>()
            .with_context(cannot)?;
        ensure!(
            paths.len() <= MAX_FILES,
            "{}: it has over {MAX_FILES} files; name the one to read",
            cannot()
        );
        paths.sort_by(|a, b| natural_order(&a.to_string_lossy(), &b.to_string_lossy()));
        let files = paths.into_iter().map(|path| {
            let mut start = Vec::new();
            // Opening a pipe would wait for a writer.
            if path.is_file() {
                let read = File::open(&path).and_then(|file| file.take(LOOKED_AT).read_to_end(&mut start));
                read.with_context(|| format!("cannot read {}", super::name(&path)))?;
            }
            let other = if Dump::begins(&start) { Holds::Tables } else { Holds::Other };
            Ok((path, Form::of_start(&start).map_or(other, Holds::Cabling)))
        });
        files.collect::<Result<_>>().map(Self)
    }

    /// The file in the form that tells most.
    pub fn cabling(&self) -> Result<PathBuf> {
        let forms = self
            .0
            .iter()
            .filter_map(|(_, holds)| if let Holds::Cabling(form) = holds { Some(*form) } else { None });
        match &forms.max().map_or(Vec::new(), |best| self.holding(Holds::Cabling(best)))[..] {
            [only] => Ok(only.clone()),
            [] => bail!(
                "no file in it describes a fabric; give ibdiagnet's folder, with its .db_csv or .lst file"
            ),
            several => {
                bail!("it holds several fabrics' files ({}); name the one to read", names(several.iter()))
            }
        }
    }

    pub fn tables(&self) -> Vec<PathBuf> {
        self.holding(Holds::Tables)
    }

    pub fn is_more_than(&self, files: &[PathBuf]) -> bool {
        self.0.len() > files.len()
    }

    /// Says which files were read, and which were not.
    pub fn account(&self, read: Vec<PathBuf>) -> String {
        let used: std::collections::HashSet<_> = read.iter().collect();
        let ignored = names(self.0.iter().map(|(path, _)| path).filter(|path| !used.contains(path)));
        format!(
            "read {}; ignored {}",
            names(read.iter()),
            if ignored.is_empty() { "nothing" } else { &ignored }
        )
    }

    fn holding(&self, wanted: Holds) -> Vec<PathBuf> {
        self.0.iter().filter(|(_, holds)| *holds == wanted).map(|(path, _)| path.clone()).collect()
    }
}

fn names<'a>(mut paths: impl Iterator<Item = &'a PathBuf>) -> String {
    let shown = paths
        .by_ref()
        .take(NAMES_SHOWN)
        .map(|path| printable(&path.file_name().unwrap_or_default().to_string_lossy()));
    let shown = shown.collect::<Vec<_>>().join(", ");
    match paths.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
