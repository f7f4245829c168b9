//! What the user's `FABRIC` and `--tables` stand for: a recipe, a file or a folder.

mod folder;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use softib_plan::export::{JSON_LIMITS, is_json, read_json, starts_as_json};
use softib_route::{Dump, DumpError, Loaded, Progress};
use softib_topo::{DEFAULT_RECIPE, Input, Limits, LinkFault, Names, Topology, printable};

use crate::console::warn;
use crate::plan::progress::Meter;
use folder::Folder;

/// A fabric as loaded from a recipe, a file or a folder.
#[derive(Default)]
pub struct Source {
    pub topology: Topology,
    pub faults: Vec<LinkFault>,
    /// Each warning names its file.
    pub warnings: Vec<String>,
    /// The files of tables that came in the same folder, if they were wanted.
    pub tables: Vec<PathBuf>,
}

/// Whether to take a folder's tables as well as its cabling.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Cabling,
    TablesToo,
}

/// Loads the fabric that an argument names, or with none, the default recipe.
pub fn load(argument: Option<&OsStr>, wanted: Wanted) -> Result<Source> {
    let build = |recipe: &str| {
        Ok(Source {
            topology: softib_topo::build(recipe).with_context(|| format!("{recipe:?}"))?,
            ..Source::default()
        })
    };
    let Some(path) = argument.map(Path::new) else { return build(DEFAULT_RECIPE) };
    let text = path.to_string_lossy();
    if path.is_dir() {
        let (folder, name) = (Folder::list(path)?, name(path));
        let (cabling, tables) = (
            folder.cabling().context(name.clone())?,
            if wanted == Wanted::TablesToo { folder.tables() } else { Vec::new() },
        );
        let mut source = Source { tables, ..read(&cabling)? };
        source
            .warnings
            .insert(0, format!("{name}: {}", folder.account([&[cabling][..], &source.tables].concat())));
        Ok(source)
    } else if text != "-" && !path.exists() && softib_topo::is_recipe(&text) {
        build(&text)
    } else {
        read(path)
    }
}

impl Source {
    /// The tables that are `named` or came in the fabric's folder, if there are any. Their warnings are shown.
    pub fn given_tables(&self, named: &[PathBuf], meter: &Meter) -> Result<Option<Loaded>> {
        let paths = [named, &self.tables].concat();
        let loaded = (!paths.is_empty()).then(|| load_tables(&paths, &self.topology, meter)).transpose()?;
        meter.clear();
        Ok(loaded.inspect(|loaded| warn(&loaded.warnings)))
    }

    /// Fails if two nodes share a GUID, since tables and subnet managers know a node by its GUID alone.
    pub fn require_distinct_guids(&self) -> Result<()> {
        let mut seen = std::collections::HashMap::new();
        let twins = self.topology.nodes().find_map(|(id, node)| Some((seen.insert(node.guid, id)?, id)));
        let Some((first, second)) = twins else { return Ok(()) };
        let (names, guid) = (Names::of(&self.topology), self.topology.node(first).guid);
        bail!(
            "{} and {} share the node GUID {guid}; give each its own",
            names.node(first),
            names.node(second)
        )
    }
}

/// Reads the tables in some files and folders, and joins them to a fabric.
pub fn load_tables(paths: &[PathBuf], topology: &Topology, progress: &dyn Progress) -> Result<Loaded> {
    let (mut files, mut accounts) = (Vec::new(), Vec::new());
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let folder = Folder::list(path)?;
        let tables = Some(folder.tables())
            .filter(|it| !it.is_empty())
            .ok_or(DumpError::NoTables)
            .context(name(path))?;
        files.extend(tables.iter().cloned());
        accounts.extend(
            folder.is_more_than(&tables).then(|| format!("{}: {}", name(path), folder.account(tables))),
        );
    }

    let mut dump = Dump::of(topology);
    for path in &files {
        let input = open(path, "give opensm-lfts.dump, a .fdbs file, or the output of dump_fts")?;
        let (size, mut done) = (input.size() as usize, 0);
        let show = move |piece: &[u8]| {
            done += piece.len();
            progress.at("reading tables", done, size);
        };
        dump.read(input.observed_by(show)).context(name(path))?;
    }
    let name = paths.first().map(|path| name(path)).unwrap_or_default();
    let mut loaded = dump.join().context(name.clone())?;
    loaded.warnings = accounts
        .into_iter()
        .chain(loaded.warnings.iter().map(|warning| format!("{name}: {warning}")))
        .collect();
    Ok(loaded)
}

/// All of a scenario or another file of settings.
pub fn contents(path: &Path, advice: &str) -> Result<Vec<u8>> {
    open(path, advice)?.read_all(Limits::SETTINGS).context(name(path))
}

pub fn require_one_stdin<'a>(inputs: impl IntoIterator<Item = &'a OsStr>) -> Result<()> {
    let piped = inputs.into_iter().filter(|input| *input == "-").count();
    ensure!(piped < 2, "only one of the inputs can be standard input; save the other in a file");
    Ok(())
}

/// What messages call a path.
pub fn name(path: &Path) -> String {
    if path == Path::new("-") { "standard input".to_owned() } else { printable(&path.to_string_lossy()) }
}

/// Opens a file, or standard input for `-`. `advice` ends the message if the file cannot be opened.
pub fn open<'a>(path: &Path, advice: &str) -> Result<Input<'a>> {
    if path == Path::new("-") {
        return Ok(Input::new(io::stdin(), 0));
    }
    let file = File::open(path).map_err(|error| anyhow!("cannot open {}: {error}; {advice}", name(path)))?;
    let size = file.metadata().map_or(0, |found| found.len());
    Ok(Input::new(file, size))
}

fn read(path: &Path) -> Result<Source> {
    let input = open(path, "give the output of ibnetdiscover, or a recipe such as fat-tree:hosts=16")?;
    let mut source = parse(input).context(name(path))?;
    source.warnings.iter_mut().for_each(|warning| *warning = format!("{}: {warning}", name(path)));
    Ok(source)
}

fn parse(input: Input) -> Result<Source> {
    let (start, input) = input.peek()?;
    let reading = if starts_as_json(&start) {
        let bytes = input.read_all(JSON_LIMITS)?;
        if is_json(&bytes) {
            return Ok(Source { topology: read_json(&bytes)?, ..Source::default() });
        }
        softib_topo::read(&bytes)?
    } else {
        softib_topo::read_input(input)?
    };
    Ok(Source {
        topology: reading.topology,
        faults: reading.faults,
        warnings: reading.warnings,
        tables: Vec::new(),
    })
}
