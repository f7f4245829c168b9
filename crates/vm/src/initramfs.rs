//! Makes the initramfs, in memory.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cpio::NewcBuilder;
use elf::ElfStream;
use elf::endian::AnyEndian;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::modules::{self, Modules};
use crate::setup::{INIT_PATH, MODULES_PATH, SETUP_PATH, Setup};

/// Where init's libraries go, whichever folders the machine keeps them in.
pub const LIBRARIES_PATH: &str = "/lib";
const OWN_EXECUTABLE: &str = "/proc/self/exe";

pub fn build(setup: &Setup, modules: &Modules, files: &[String]) -> Result<OwnedFd> {
    let file = BufWriter::new(File::from(memfd_create("initramfs", MemfdFlags::CLOEXEC)?));
    let mut archive = Archive { file, folders: BTreeSet::new() };
    archive.add(Path::new(INIT_PATH), &own_segments().context("cannot read softib's own executable")?)?;
    for (place, library) in own_libraries()? {
        archive.add(
            &place,
            &fs::read(&library).with_context(|| format!("cannot read {}", library.display()))?,
        )?;
    }
    for file in files {
        archive.add(&Path::new(MODULES_PATH).join(modules::name_of(file)), &modules.read(file)?)?;
    }
    archive.add(Path::new(SETUP_PATH), &postcard::to_allocvec(setup)?)?;
    Ok(cpio::newc::trailer(archive.file)?.into_inner()?.into())
}

struct Archive {
    file: BufWriter<File>,
    folders: BTreeSet<PathBuf>,
}

impl Archive {
    fn add(&mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        const FOLDER: u32 = 0o040_755;
        const PROGRAM: u32 = 0o100_755;
        let folders = Vec::from_iter(path.ancestors().skip(1).filter(|folder| folder.parent().is_some()));
        for folder in folders.into_iter().rev() {
            if self.folders.insert(folder.to_owned()) {
                self.entry(folder, FOLDER, &[])?;
            }
        }
        self.entry(path, PROGRAM, bytes)
    }

    fn entry(&mut self, path: &Path, mode: u32, bytes: &[u8]) -> Result<()> {
        let header = NewcBuilder::new(path.to_string_lossy().trim_start_matches('/')).mode(mode);
        let mut entry = header.write(&mut self.file, bytes.len().try_into()?);
        entry.write_all(bytes)?;
        entry.finish()?;
        Ok(())
    }
}

/// This executable, without the symbols and debugging information that follow its segments.
fn own_segments() -> Result<Vec<u8>> {
    let program = ElfStream::<AnyEndian, _>::open_stream(File::open(OWN_EXECUTABLE)?)?;
    let end = program.segments().iter().map(|segment| segment.p_offset + segment.p_filesz).max();
    let mut bytes = Vec::new();
    File::open(OWN_EXECUTABLE)?.take(end.unwrap_or(0)).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Each library's place in the guest and on the machine. The dynamic loader lists them, as it does for `ldd`.
fn own_libraries() -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut loader = Command::new(OWN_EXECUTABLE);
    let listing = loader.env_remove("LD_PRELOAD").env("LD_TRACE_LOADED_OBJECTS", "1").output();
    let listing = listing.context("cannot list softib's own libraries")?.stdout;
    let library = |line: &str| {
        let (found, _address) = line.trim_start().rsplit_once(" (")?;
        let (name, path) = found.split_once(" => ").unwrap_or((found, found));
        // The loader's own name is a whole path, which stays as it is. The vDSO has no file.
        path.contains('/').then(|| (Path::new(LIBRARIES_PATH).join(name), PathBuf::from(path)))
    };
    Ok(String::from_utf8_lossy(&listing).lines().filter_map(library).collect())
}
