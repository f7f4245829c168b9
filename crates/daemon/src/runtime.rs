//! Where a user's fabrics live: one private folder for each, locked for as long as its daemon runs.
//!
//! A folder whose lock is free belongs to a daemon that was killed. Any command that looks for a fabric removes it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, path};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, access};
use softib_hostnet::RUNTIME_VARIABLE;

use crate::processes;
use crate::removal::Removal;

/// Only a folder that holds this file is ever removed, whatever else shares the runtime folder.
const MARKER: &str = ".softib";
const WRITABLE_BY_ALL: u32 = 0o002;
/// A container with a read-only root may have only `/dev/shm`.
const FALLBACKS: [&str; 3] = ["/tmp", "/dev/shm", "/var/tmp"];
/// Of the 4,096 bytes that a path may have, the rest are for a fabric's own files.
const LONGEST_PARENT: usize = 3500;

/// The folder that holds a user's fabrics.
#[derive(Clone, Debug)]
pub struct Runtime {
    folder: PathBuf,
}

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn default_name() -> String {
    format!("softib-{}", user())
}

fn can_hold_fabrics(parent: &Path) -> bool {
    parent.as_os_str().len() <= LONGEST_PARENT
        && parent.is_dir()
        && access(parent, Access::WRITE_OK | Access::EXEC_OK).is_ok()
}

/// The marker goes last, so that the next command finishes a removal that was interrupted.
fn remove_fabric(directory: &Path) -> io::Result<()> {
    let mut removal = Removal::default();
    for entry in fs::read_dir(directory)?.flatten().filter(|entry| entry.file_name() != MARKER) {
        match entry.file_type()?.is_dir() {
            true => removal.remove_tree(&entry.path())?,
            false => fs::remove_file(entry.path())?,
        }
    }
    fs::remove_dir_all(directory)
}

impl Runtime {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn from_environment() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let folder = match variable(RUNTIME_VARIABLE) {
            Some(chosen) => chosen.canonicalize().or_else(|_| path::absolute(&chosen))?,
            None => {
                // After su, the variable may still name another user's folder.
                let own = variable("XDG_RUNTIME_DIR")
                    .filter(|path| path.metadata().is_ok_and(|data| data.uid() == user()));
                let parents = own.into_iter().chain(variable("TMPDIR")).chain(FALLBACKS.map(PathBuf::from));
                let parent = parents
                    .filter_map(|parent| parent.canonicalize().ok())
                    .find(|parent| can_hold_fabrics(parent));
                let parent = parent.with_context(|| {
                    format!(
                        "a fabric needs a folder, and neither TMPDIR nor any of {} can be written to; mount a tmpfs \
                         on one, or set {RUNTIME_VARIABLE}",
                        FALLBACKS.join(", ")
                    )
                })?;
                parent.join(default_name())
            }
        };
        Ok(Self { folder })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn fabric(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Takes the lock under which fabrics' folders are made and removed. `None` if there is no folder.
    fn lock(&self) -> Result<Option<File>> {
        let folder = self.folder.display();
        let data = match self.folder.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            data => data.with_context(|| format!("cannot open {folder}"))?,
        };
        ensure!(
            data.is_dir() && data.uid() == user() && data.mode() & WRITABLE_BY_ALL == 0,
            "{folder} is not a private folder of yours: it belongs to another user, or others may write to it. \
             Fabrics are closed to other users; set {RUNTIME_VARIABLE} to a folder of your own"
        );
        let lock = match File::open(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            lock => lock.with_context(|| format!("cannot open {folder}"))?,
        };
        lock.lock()?;
        let locked = lock.metadata()?;
        Ok((locked.nlink() != 0 && locked.ino() == data.ino()).then_some(lock))
    }

    /// Removes what killed daemons left, and returns the names of the fabrics that are running.
    pub fn sweep(&self) -> Result<Vec<String>> {
        let Some(_lock) = self.lock()? else { return Ok(Vec::new()) };
        let running = self.remove_abandoned()?;
        if running.is_empty() {
            self.remove_if_unused();
        }
        Ok(running)
    }

    fn remove_abandoned(&self) -> Result<Vec<String>> {
        let mut running = Vec::new();
        for entry in fs::read_dir(&self.folder)?.flatten().filter(|entry| entry.path().join(MARKER).exists())
        {
            match File::open(entry.path())?.try_lock() {
                Ok(()) => remove_fabric(&entry.path())
                    .with_context(|| format!("cannot remove {}", entry.path().display()))?,
                Err(_) => running.push(entry.file_name().to_string_lossy().into_owned()),
            }
        }
        running.sort();
        Ok(running)
    }

    /// Removes the runtime folder, unless the user chose it. It also stays while a process still preloads from it, if
    /// another user could make it again and put a library there.
    fn remove_if_unused(&self) {
        let is_exposed = || {
            self.folder
                .parent()
                .and_then(|parent| parent.metadata().ok())
                .is_none_or(|data| data.mode() & WRITABLE_BY_ALL != 0)
        };
        if self.folder.ends_with(default_name())
            && !(is_exposed() && processes::any_preloads_from(&self.folder))
        {
            let _ = fs::remove_dir(&self.folder);
        }
    }

    /// Why the last fabric of this name failed, if it did. Only the first caller is told.
    pub fn take_failure(&self, name: &str) -> Option<String> {
        let _lock = self.lock().ok()??;
        let note = failure_note(&self.fabric(name));
        let why = fs::read_link(&note).ok()?;
        let _ = fs::remove_file(note);
        self.remove_if_unused();
        Some(why.to_string_lossy().into_owned())
    }

    /// Makes the folder for a new fabric.
    pub fn claim(&self, name: &str) -> Result<Claim> {
        let private =
            |path: &Path, recursive| DirBuilder::new().recursive(recursive).mode(0o700).create(path);
        let _lock = loop {
            match self.lock()? {
                Some(lock) => break lock,
                None => private(&self.folder, true).with_context(|| {
                    format!(
                        "cannot create {}; set {RUNTIME_VARIABLE} to a folder that you can write to",
                        self.folder.display()
                    )
                })?,
            }
        };
        if self.remove_abandoned()?.iter().any(|running| running == name) {
            bail!(
                "a fabric named '{name}' is already running; stop it with `softib down`, or choose another --name"
            );
        }
        let directory = self.fabric(name);
        // A daemon that was killed before it wrote the marker leaves an empty folder.
        let _ = fs::remove_dir(&directory);
        let _ = fs::remove_file(failure_note(&directory));
        private(&directory, false).with_context(|| format!("cannot create {}", directory.display()))?;
        let lock = File::open(&directory)?;
        lock.lock()?;
        File::create(directory.join(MARKER))?;
        Ok(Claim { runtime: self.clone(), directory, lock })
    }
}

/// Beside a fabric's folder, under a name that no fabric can have.
fn failure_note(fabric: &Path) -> PathBuf {
    fabric.with_file_name(format!(".{}.failed", fabric.file_name().unwrap_or_default().display()))
}

/// A fabric's folder, which is removed when this is dropped.
pub struct Claim {
    runtime: Runtime,
    pub directory: PathBuf,
    lock: File,
}

impl Claim {
    /// Leaves a note for [`Runtime::take_failure`]. The note is a symbolic link, which takes no descriptor to write.
    pub fn leave_failure(&self, why: &str) {
        let _ = std::os::unix::fs::symlink(why, failure_note(&self.directory));
    }
}

impl AsFd for Claim {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lock.as_fd()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _lock = self.runtime.lock();
        let _ = remove_fabric(&self.directory);
        if fs::read_dir(&self.runtime.folder).is_ok_and(|mut entries| entries.next().is_none()) {
            self.runtime.remove_if_unused();
        }
    }
}
