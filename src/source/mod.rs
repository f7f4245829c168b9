//! What the user's `FABRIC` and `--tables` stand for: a recipe, a file, a folder or an archive.

mod archive;
mod decode;
mod folder;
mod name_map;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use softib_plan::export::{JSON_LIMITS, is_json, read_json, starts_as_json};
use softib_route::{Dump, DumpError, Loaded, Progress};
use softib_topo::health::Health;
use softib_topo::{
    Companion, DEFAULT_RECIPE, Input, Limits, LinkFault, Names, Topology, Unstated, printable,
};

use crate::console::warn;
use crate::plan::progress::Meter;
use decode::{Content, Decoded, decode};
use folder::{Folder, Member, Sought};
pub use name_map::{Naming, NodeNames};

/// A fabric as loaded from a recipe, a file or a folder.
#[derive(Default)]
pub struct Source {
    pub topology: Topology,
    pub faults: Vec<LinkFault>,
    /// `None` for a recipe, which stands for no real fabric.
    pub health: Option<Health>,
    pub unstated: Unstated,
    /// Each warning names its file.
    pub warnings: Vec<String>,
    /// The files of tables that came in the same folder, if they were wanted.
    tables: Vec<Member>,
}

/// What to take from a folder besides its cabling.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Cabling,
    TablesToo,
    HealthToo,
    All,
}

/// What a path turns out to be.
enum Opened {
    File(Input<'static>),
    Folder(Folder),
}

/// Loads the fabric that an argument names, or with none, the default recipe.
pub fn load(argument: Option<&OsStr>, wanted: Wanted, naming: &Naming) -> Result<Source> {
    const ADVICE: &str = "give the output of ibnetdiscover, or a recipe such as fat-tree:hosts=16";
    let path = Path::new(argument.unwrap_or(DEFAULT_RECIPE.as_ref()));
    let text = path.to_string_lossy();
    let mut source = if argument.is_none() || (text != "-" && !path.exists() && softib_topo::is_recipe(&text))
    {
        let topology = softib_topo::build(&text).with_context(|| format!("{text:?}"))?;
        Source { topology, ..Source::default() }
    } else {
        match open_any(path, ADVICE, Sought::Cabling)? {
            Opened::File(input) => read(input, &name(path))?,
            Opened::Folder(folder) => load_folder(&folder, wanted)?,
        }
    };
    naming.apply(&mut source, &name(path));
    Ok(source)
}

/// The files that hold a folder's cabling, and what ibdiagnet measured with it.
pub fn scan_in(folder: &Path) -> Vec<PathBuf> {
    let Ok(folder) = Folder::find(folder, Sought::Cabling) else { return Vec::new() };
    let companions = Companion::ALL.map(|companion| folder.named_like_cabling(companion.ending()));
    folder.cabling().into_iter().chain(companions.into_iter().flatten()).map(Member::into_path).collect()
}

fn load_folder(folder: &Folder, wanted: Wanted) -> Result<Source> {
    let cabling = folder.cabling().context(folder.name())?;
    let mut source = read(cabling.open()?, &cabling.name())?;
    if matches!(wanted, Wanted::TablesToo | Wanted::All) {
        source.tables = folder.tables();
    }
    if matches!(wanted, Wanted::HealthToo | Wanted::All) {
        source.read_companions(folder);
    }
    source.warnings.insert(0, folder.account());
    Ok(source)
}

impl Source {
    /// Adds what ibdiagnet wrote beside the cabling. A file that cannot be read gets a warning.
    fn read_companions(&mut self, folder: &Folder) {
        let health = self.health.get_or_insert_default();
        let mut read = |companion: Companion| -> Result<()> {
            if companion.adds_to(health)
                && let Some((name, input)) = folder.beside(companion.ending())?
            {
                companion.read(input, &self.topology, health).context(name)?;
            }
            Ok(())
        };
        let errors = Companion::ALL.into_iter().filter_map(|companion| read(companion).err());
        self.warnings.extend(errors.map(|error| format!("{error:#}; it is ignored")));
        for (ending, date) in &health.other_runs {
            let folder = folder.name();
            self.warnings.push(format!(
                "{folder}: the {ending} file is from another run, of {date}, so it may be out of date"
            ));
        }
    }

    /// The tables that are `named` or came in the fabric's folder, if there are any. Their warnings are shown.
    pub fn given_tables(&self, named: &[PathBuf], meter: &Meter) -> Result<Option<Loaded>> {
        let loaded = (!named.is_empty() || !self.tables.is_empty())
            .then(|| read_tables(named, &self.tables, &self.topology, meter))
            .transpose()?;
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

/// Reads the tables in some files, folders and archives, and joins them to a fabric.
pub fn load_tables(paths: &[PathBuf], topology: &Topology, progress: &dyn Progress) -> Result<Loaded> {
    read_tables(paths, &[], topology, progress)
}

fn read_tables(
    paths: &[PathBuf],
    members: &[Member],
    topology: &Topology,
    progress: &dyn Progress,
) -> Result<Loaded> {
    const ADVICE: &str = "give opensm-lfts.dump, a .fdbs file, or the output of dump_fts";
    let (mut dump, mut accounts) = (Dump::of(topology), Vec::new());
    let mut add = |input: Input, name: String| {
        let (size, mut done) = (input.size() as usize, 0);
        let show = move |piece: &[u8]| {
            done += piece.len();
            progress.at("reading tables", done, size);
        };
        dump.read(input.observed_by(show)).context(name)
    };
    for path in paths {
        match open_any(path, ADVICE, Sought::Tables)? {
            Opened::File(input) => add(input, name(path))?,
            Opened::Folder(folder) => {
                let tables = Some(folder.tables()).filter(|it| !it.is_empty());
                let tables = tables.ok_or(DumpError::NoTables).context(name(path))?;
                tables.iter().try_for_each(|member| add(member.open()?, member.name()))?;
                accounts.extend((!folder.is_all_read()).then(|| folder.account()));
            }
        }
    }
    members.iter().try_for_each(|member| add(member.open()?, member.name()))?;

    let name = paths.first().map(|path| name(path)).or(members.first().map(Member::name)).unwrap_or_default();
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
    let (decoded, size) = open_decoded(path, advice)?;
    ensure!(decoded.content == Content::File, "{} is an archive; unpack it, and {advice}", name(path));
    Ok(input(decoded, size))
}

fn open_any(path: &Path, advice: &str, sought: Sought) -> Result<Opened> {
    if path.is_dir() {
        return Folder::find(path, sought).map(Opened::Folder);
    }
    let (decoded, size) = open_decoded(path, advice)?;
    let members = match decoded.content {
        Content::File => return Ok(Opened::File(input(decoded, size))),
        Content::Tar => archive::unpack_tar(decoded.reader),
        Content::Zip => archive::unpack_zip(decoded.reader),
    };
    let folder = members.and_then(|members| Folder::in_archive(name(path).as_ref(), members, sought));
    folder.map(Opened::Folder).context(name(path))
}

/// Also returns the file's size as it is stored, which is 0 for a stream.
fn open_decoded<'a>(path: &Path, advice: &str) -> Result<(Decoded<'a>, u64)> {
    let (source, size): (Box<dyn Read>, _) = if path == Path::new("-") {
        (Box::new(io::stdin()), 0)
    } else {
        let file =
            File::open(path).map_err(|error| anyhow!("cannot open {}: {error}; {advice}", name(path)))?;
        let size = file.metadata().map_or(0, |found| found.len());
        (Box::new(file), size)
    };
    Ok((decode(source).context("cannot read it").context(name(path))?, size))
}

/// A reader's limits are on the decoded bytes, whose number is not known beforehand.
fn input(decoded: Decoded, stored_size: u64) -> Input {
    Input::new(decoded.reader, if decoded.is_changed { 0 } else { stored_size })
}

fn read(input: Input, name: &str) -> Result<Source> {
    let mut source = parse(input).context(name.to_owned())?;
    source.warnings.iter_mut().for_each(|warning| *warning = format!("{name}: {warning}"));
    Ok(source)
}

fn parse(input: Input) -> Result<Source> {
    let (start, input) = input.peek()?;
    let reading = if starts_as_json(&start) {
        let bytes = input.read_all(JSON_LIMITS)?;
        if is_json(&bytes) {
            return Ok(Source {
                topology: read_json(&bytes)?,
                health: Some(Health::default()),
                ..Source::default()
            });
        }
        softib_topo::read(&bytes)?
    } else {
        softib_topo::read_input(input)?
    };
    Ok(Source {
        topology: reading.topology,
        faults: reading.faults,
        health: Some(reading.health),
        unstated: reading.unstated,
        warnings: reading.warnings,
        tables: Vec::new(),
    })
}
