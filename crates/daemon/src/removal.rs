//! Removes a tree of many small folders, without waiting for the disk once for each.
//!
//! A file system mounted with `discard` may tell the disk of each freed block there and then, which
//! doubles the time of a short run. A folder's block is freed when the last descriptor for it is closed,
//! so several threads close them at once.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::{fs, io, thread};

use rustix::fs::{Mode, OFlags, open};

const THREADS: usize = 8;
const MOST_HELD: usize = 128;

/// Folders that have been removed, and are freed when this is dropped.
#[derive(Default)]
pub struct Removal {
    held: Vec<OwnedFd>,
}

impl Removal {
    pub fn remove_tree(&mut self, folder: &Path) -> io::Result<()> {
        self.remove_and_hold(folder).or_else(|_| {
            // We may have run out of descriptors.
            self.free();
            fs::remove_dir_all(folder)
        })
    }

    fn remove_and_hold(&mut self, folder: &Path) -> io::Result<()> {
        if self.held.len() >= MOST_HELD {
            self.free();
        }
        for entry in fs::read_dir(folder)?.flatten() {
            match entry.file_type()?.is_dir() {
                true => self.remove_and_hold(&entry.path())?,
                false => fs::remove_file(entry.path())?,
            }
        }
        self.held.push(open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        fs::remove_dir(folder)
    }

    fn free(&mut self) {
        let share = self.held.len().div_ceil(THREADS);
        thread::scope(|scope| {
            while !self.held.is_empty() {
                let folders = self.held.split_off(self.held.len().saturating_sub(share));
                // If no thread can be started, the descriptors are closed here.
                let _ = thread::Builder::new().spawn_scoped(scope, || drop(folders));
            }
        });
    }
}

impl Drop for Removal {
    fn drop(&mut self) {
        self.free();
    }
}
