//! A folder such as ibdiagnet writes, or an archive of one, in which a few files matter. Each is known by how it starts.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use softib_plan::export::starts_as_json;
use softib_route::Dump;
use softib_topo::{Form, Input, InputError, Limits, grouped, natural_order, printable};

use super::archive::{MAX_FILES, Members, Unpacked};
use super::decode::{Content, Decoded, decode};

/// How many bytes of each file are looked at. ibdiagnet's database has an index and the details of its run above its
/// nodes.
const LOOKED_AT: u64 = 1 << 16;
const MAX_DEPTH: usize = 8;
const NAMES_SHOWN: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holds {
    Other,
    Tables,
    /// A plan may lie beside the scan of what was built.
    Plan(Form),
    /// softib's own export, which counts only if there is no scan.
    Json,
    Cabling(Form),
}

/// What a folder is searched for.
#[derive(Clone, Copy)]
pub enum Sought {
    Cabling,
    Tables,
}

/// A file in a folder or an archive.
#[derive(Clone)]
pub struct Member {
    /// A file in an archive has the archive's path before its own.
    path: PathBuf,
    unpacked: Option<Unpacked>,
}

struct Entry {
    member: Member,
    holds: Holds,
    /// Whether it is neither compressed nor UTF-16.
    is_plain: bool,
    is_used: Cell<bool>,
}

/// The files of one folder.
#[derive(Default)]
pub struct Folder {
    path: PathBuf,
    entries: Vec<Entry>,
}

impl Folder {
    /// The folder at a path, or if that lacks what is sought, the one below it that has it.
    pub fn find(path: &Path, sought: Sought) -> Result<Self> {
        let mut room = MAX_FILES;
        let (top, mut below) =
            list(path, &mut room).with_context(|| format!("cannot read the folder {}", super::name(path)))?;
        let top = Self::of(path.to_owned(), top);
        if top.best(sought).is_some_and(|best| !matches!(best, Holds::Plan(_))) {
            return Ok(top);
        }
        // A file that cannot be opened may be the one that is sought.
        for entry in top.entries.iter().filter(|entry| entry.member.path.is_file()) {
            entry.member.raw().with_context(|| format!("cannot read {}", entry.member.name()))?;
        }
        // All are listed before any is read, so that a tree that is too large is refused quickly.
        let mut listed = Vec::new();
        for _ in 0..MAX_DEPTH {
            for folder in std::mem::take(&mut below) {
                match list(&folder, &mut room) {
                    Ok((members, folders)) => {
                        below.extend(folders);
                        listed.push((folder, members));
                    }
                    Err(error) if error.is::<io::Error>() => {}
                    Err(error) => return Err(error.context(super::name(path))),
                }
            }
        }
        let found = Self::choose(listed, sought).context(super::name(path))?;
        Ok(found.filter(|found| found.best(sought) > top.best(sought)).unwrap_or(top))
    }

    /// The folder of an archive that has what is sought.
    pub fn in_archive(path: &Path, members: Members, sought: Sought) -> Result<Self> {
        // A member that was added again replaces the earlier one.
        let members: BTreeMap<_, _> = members.into_iter().collect();
        let mut folders = BTreeMap::<_, Vec<_>>::new();
        for (inner, unpacked) in members {
            let folder = path.iter().chain(inner.parent().into_iter().flatten()).collect::<PathBuf>();
            folders
                .entry(folder)
                .or_default()
                .push(Member { path: path.join(inner), unpacked: Some(unpacked) });
        }
        Ok(Self::choose(folders, sought)?.unwrap_or(Self { path: path.to_owned(), entries: Vec::new() }))
    }

    /// The folder with the best form, and of those the nearest to the top.
    fn choose(
        listed: impl IntoIterator<Item = (PathBuf, Vec<Member>)>,
        sought: Sought,
    ) -> Result<Option<Self>> {
        let rank =
            |folder: &Self| Some((folder.best(sought)?, std::cmp::Reverse(folder.path.iter().count())));
        let mut folders: Vec<_> = listed.into_iter().map(|(path, members)| Self::of(path, members)).collect();
        let Some(best) = folders.iter().filter_map(rank).max() else { return Ok(None) };
        folders.retain(|folder| rank(folder) == Some(best));
        folders.sort_by(|a, b| natural_order(&a.name(), &b.name()));
        let which = names(folders.iter().map(Self::name));
        ensure!(folders.len() == 1, "it holds several fabrics' folders ({which}); give one of them alone");
        Ok(folders.pop())
    }

    fn of(path: PathBuf, mut members: Vec<Member>) -> Self {
        members.sort_by(|a, b| natural_order(&a.path.to_string_lossy(), &b.path.to_string_lossy()));
        let entries = members.into_iter().map(|member| {
            let (holds, is_plain) = member.look().unwrap_or((Holds::Other, true));
            Entry { member, holds, is_plain, is_used: Cell::new(false) }
        });
        Self { path, entries: entries.collect() }
    }

    pub fn name(&self) -> String {
        super::name(&self.path)
    }

    /// The file in the form that tells most.
    pub fn cabling(&self) -> Result<Member> {
        match &self.best(Sought::Cabling).map_or(Vec::new(), |best| self.take(best))[..] {
            [only] => Ok(only.clone()),
            [] => bail!(
                "no file in it describes a fabric; give ibdiagnet's folder, with its .db_csv or .lst file. \
                 An archive is read only if it is named itself"
            ),
            several => bail!(
                "it holds several fabrics' files ({}); name the one to read",
                names(several.iter().map(Member::file_name))
            ),
        }
    }

    pub fn tables(&self) -> Vec<Member> {
        self.take(Holds::Tables)
    }

    /// Opens the file that is named like the cabling's but for its `ending`, such as `.pm`. Also returns its name.
    pub fn beside(&self, ending: &str) -> Result<Option<(String, Input<'static>)>> {
        self.named_like_cabling(ending).map(|member| Ok((member.name(), member.open()?))).transpose()
    }

    /// That file, which now counts as read.
    pub fn named_like_cabling(&self, ending: &str) -> Option<Member> {
        let plain = |member: &Member| member.file_name().to_lowercase().trim_end_matches(".gz").to_owned();
        let cabling = plain(&self.cabling().ok()?);
        let wanted = cabling.rsplit_once('.').map_or(&cabling[..], |(stem, _)| stem).to_owned() + ending;
        let found =
            self.entries.iter().find(|entry| plain(&entry.member) == wanted && entry.member.is_file());
        found.inspect(|entry| entry.is_used.set(true)).map(|entry| entry.member.clone())
    }

    pub fn is_all_read(&self) -> bool {
        self.entries.iter().all(|entry| entry.is_used.get())
    }

    /// Says which files were read, the cabling first, and which were not.
    pub fn account(&self) -> String {
        let (mut read, ignored): (Vec<_>, Vec<_>) =
            self.entries.iter().partition(|entry| entry.is_used.get());
        read.sort_by_key(|entry| std::cmp::Reverse(entry.holds));
        let [read, ignored] = [read, ignored].map(|all| names(all.iter().map(|it| it.member.file_name())));
        format!(
            "{}: read {read}; ignored {}",
            self.name(),
            if ignored.is_empty() { "nothing" } else { &ignored }
        )
    }

    fn best(&self, sought: Sought) -> Option<Holds> {
        let is_sought = |holds: &Holds| match sought {
            Sought::Cabling => *holds > Holds::Tables,
            Sought::Tables => *holds == Holds::Tables,
        };
        self.entries.iter().map(|entry| entry.holds).filter(is_sought).max()
    }

    /// The files that hold something, which now count as read. A compressed file beside a plain one is taken for a
    /// copy or an old version.
    fn take(&self, wanted: Holds) -> Vec<Member> {
        let holding = || self.entries.iter().filter(|entry| entry.holds == wanted);
        let has_plain = holding().any(|entry| entry.is_plain);
        let taken = holding().filter(|entry| entry.is_plain == has_plain).inspect(|it| it.is_used.set(true));
        taken.map(|entry| entry.member.clone()).collect()
    }
}

impl Member {
    pub fn name(&self) -> String {
        super::name(&self.path)
    }

    pub fn into_path(self) -> PathBuf {
        self.path
    }

    pub fn open(&self) -> Result<Input<'static>> {
        let opened = self.raw().and_then(|(source, size)| Ok(super::input(decode(source)?, size)));
        opened.with_context(|| format!("cannot read {}", self.name()))
    }

    fn file_name(&self) -> String {
        printable(&self.path.file_name().unwrap_or_default().to_string_lossy())
    }

    /// Opening a pipe would wait for a writer. So would reading some files of /proc, which claim to be empty.
    fn is_file(&self) -> bool {
        self.unpacked.is_some() || self.path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0)
    }

    fn raw(&self) -> io::Result<(Box<dyn Read>, u64)> {
        Ok(match &self.unpacked {
            Some(unpacked) => (Box::new(unpacked.clone()), unpacked.size),
            None => (Box::new(File::open(&self.path)?), self.path.metadata()?.len()),
        })
    }

    /// What the file holds, and whether it is plain.
    fn look(&self) -> Option<(Holds, bool)> {
        let (source, _) = self.is_file().then(|| self.raw())?.ok()?;
        let Decoded { reader, is_changed, .. } =
            decode(source).ok().filter(|it| it.content == Content::File)?;
        let mut start = Vec::new();
        // What is wrong with a file is reported if it is chosen.
        let _ = reader.take(LOOKED_AT).read_to_end(&mut start);
        let mut has_tables = false;
        let _ = Input::from(&start[..]).without_host_prefixes().read_blocks(Limits::SETTINGS, |block| {
            has_tables |= Dump::begins(block);
            Ok::<_, InputError>(())
        });
        let holds = match Form::of_start(&start) {
            Some(form) if form.is_plan() => Holds::Plan(form),
            Some(form) => Holds::Cabling(form),
            None if has_tables => Holds::Tables,
            None if starts_as_json(&start)
                && String::from_utf8_lossy(&start).contains("\"softib-fabric\"") =>
            {
                Holds::Json
            }
            None => Holds::Other,
        };
        Some((holds, !is_changed))
    }
}

/// All that a folder holds, and the folders among that which may be entered: not links, nor hidden ones.
fn list(path: &Path, room: &mut usize) -> Result<(Vec<Member>, Vec<PathBuf>)> {
    let (mut members, mut folders) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        ensure!(*room > 0, "it has over {} files; name the one to read", grouped(MAX_FILES as u64));
        *room -= 1;
        if entry.file_type()?.is_dir() && !entry.file_name().as_encoded_bytes().starts_with(b".") {
            folders.push(entry.path());
        }
        members.push(Member { path: entry.path(), unpacked: None });
    }
    Ok((members, folders))
}

fn names(mut names: impl Iterator<Item = String>) -> String {
    let shown = names.by_ref().take(NAMES_SHOWN).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
