//! Unpacks a tar or zip archive, within limits.
//!
//! The members go one after another into a temporary file that has no name. So no path in an archive reaches the file
//! system, and nothing is left behind however the process ends.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use softib_topo::{grouped, quoted};

/// The most that an archive may unpack to.
const MAX_BYTES: u64 = 2 << 30;
/// There is one file for each switch at most, and a subnet has fewer switches than this.
pub const MAX_FILES: usize = 50_000;
/// The most that tar may put before one member. The library holds it in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_PATH_BYTES: usize = 4096;

/// The bytes of one member, from the start.
#[derive(Clone)]
pub struct Unpacked {
    file: Arc<File>,
    offset: u64,
    pub size: u64,
}

/// An archive's regular files. Links and devices are left out.
pub type Members = Vec<(PathBuf, Unpacked)>;

pub fn unpack_tar(source: impl Read) -> Result<Members> {
    let (mut spool, allowed) = (Spool::new()?, Cell::new(MAX_HEADER_BYTES));
    let mut archive = tar::Archive::new(Rationed { source, allowed: &allowed });
    // The library's messages quote the archive's bytes.
    let damaged = |error: io::Error| {
        anyhow::anyhow!("the archive is damaged or cut short ({}); copy it again", quoted(&error.to_string()))
    };
    for entry in archive.entries()? {
        let mut entry = entry.map_err(damaged)?;
        let (path, size) = (entry.path().map_err(damaged)?.into_owned(), entry.size());
        spool.count(size.saturating_add(MAX_HEADER_BYTES - allowed.replace(size)))?;
        if entry.header().entry_type().is_file() {
            spool.add(&path, size, &mut entry)?;
        }
        io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
        allowed.set(MAX_HEADER_BYTES);
    }
    // gzip's checksum comes after the padding.
    io::copy(&mut archive.into_inner().source.take(MAX_HEADER_BYTES), &mut io::sink())?;
    Ok(spool.members)
}

pub fn unpack_zip(source: impl Read) -> Result<Members> {
    // A zip's index is at its end, and a pipe cannot seek.
    let mut copy = temporary_file()?;
    check_size(io::copy(&mut source.take(MAX_BYTES + 1), &mut copy)?)?;
    let mut archive = zip::ZipArchive::new(BufReader::new(copy))
        .context("the archive is damaged or cut short, so copy it again")?;
    ensure!(
        ["xl/workbook.xml", "content.xml"].iter().all(|name| archive.index_for_name(name).is_none()),
        "it is a spreadsheet's own file; save the sheet as CSV"
    );
    let mut spool = Spool::new()?;
    for index in 0..archive.len() {
        spool.count(archive.by_index_raw(index)?.size())?;
    }
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).context("softib cannot unpack it, so unpack it first")?;
        if entry.is_file() {
            // Some of Windows' tools write backslashes.
            let path = String::from_utf8_lossy(entry.name_raw()).replace('\\', "/");
            spool.add(Path::new(&path), entry.size(), &mut entry)?;
        }
    }
    Ok(spool.members)
}

struct Spool {
    file: Arc<File>,
    members: Members,
    files: usize,
    bytes: u64,
}

impl Spool {
    fn new() -> Result<Self> {
        Ok(Self { file: Arc::new(temporary_file()?), members: Vec::new(), files: 0, bytes: 0 })
    }

    /// Counts a member against the limits, before any of it is unpacked.
    fn count(&mut self, size: u64) -> Result<()> {
        (self.files, self.bytes) = (self.files + 1, self.bytes.saturating_add(size));
        ensure!(
            self.files <= MAX_FILES,
            "it has more than the limit of {} files; unpack it, and name the one to read",
            grouped(MAX_FILES as u64)
        );
        check_size(self.bytes)
    }

    fn add(&mut self, path: &Path, size: u64, member: impl Read) -> Result<()> {
        let name = quoted(&path.to_string_lossy());
        ensure!(path.as_os_str().len() <= MAX_PATH_BYTES, "the path {name} is too long");
        let offset = (&*self.file).stream_position()?;
        let copied = io::copy(&mut member.take(size + 1), &mut &*self.file)
            .with_context(|| format!("cannot unpack {name}"))?;
        ensure!(copied == size, "the archive is damaged or cut short in {name}; copy it again");
        let parts = path.components().filter(|part| matches!(part, std::path::Component::Normal(_)));
        self.members.push((parts.collect(), Unpacked { file: self.file.clone(), offset, size }));
        Ok(())
    }
}

fn check_size(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= MAX_BYTES,
        "it unpacks to more than the limit of {} GiB; unpack it, and give the folder",
        MAX_BYTES >> 30
    );
    Ok(())
}

fn temporary_file() -> Result<File> {
    tempfile::tempfile().context("cannot make a temporary file to unpack it in, so set TMPDIR")
}

/// A stream that gives only as much as its reader has been allowed.
struct Rationed<'a, R> {
    source: R,
    allowed: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.allowed.get() == 0 && !buffer.is_empty() {
            return Err(io::Error::other("a header is too long"));
        }
        let count = self.source.by_ref().take(self.allowed.get()).read(buffer)?;
        self.allowed.set(self.allowed.get() - count as u64);
        Ok(count)
    }
}

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size.min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        (self.offset, self.size) = (self.offset + count as u64, self.size - count as u64);
        Ok(count)
    }
}
