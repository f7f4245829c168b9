//! A fabric's log: events, hazards, and why each verb or work request failed.
//!
//! It is a file in the fabric's folder, so it costs the daemon no memory.

mod backlog;
mod copy;
mod entry;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use softib_control::folder::{EARLIER_LOG, LOG};

use self::backlog::Backlog;
pub use self::copy::LogCopy;
pub use self::entry::{Entry, Level};
pub(crate) use self::entry::{Kind, one_line};
use crate::clock::Clock;

/// A file that would pass this size replaces the earlier one, so at most twice as much is kept.
const ROTATE_BYTES: u64 = 8 << 20;
/// The most bytes kept while the disk is full.
const MOST_BEHIND: usize = 8 << 20;

pub(crate) struct Log {
    directory: PathBuf,
    file: File,
    written: u64,
    rotates_at: u64,
    backlog: Backlog,
    copy: Option<LogCopy>,
    clock: Rc<dyn Clock>,
    start: Instant,
}

impl Log {
    pub fn create(directory: &Path, copy: Option<LogCopy>, clock: Rc<dyn Clock>) -> io::Result<Self> {
        Ok(Self {
            file: File::create(directory.join(LOG))?,
            directory: directory.to_owned(),
            written: 0,
            rotates_at: ROTATE_BYTES.min(softib_sys::shm::file_size_limit()),
            backlog: Backlog::new(MOST_BEHIND, Entry::json_line),
            start: copy.as_ref().map_or_else(|| clock.now(), LogCopy::began),
            clock,
            copy,
        })
    }

    /// For an event that belongs to no host.
    pub fn event(&mut self, kind: Kind, text: &str) {
        self.write(Level::Event, kind, None, text);
    }

    /// For a failure that belongs to no host.
    pub fn failure(&mut self, kind: Kind, text: &str) {
        self.write(Level::Failure, kind, None, text);
    }

    pub fn write(&mut self, level: Level, kind: Kind, host: Option<&str>, text: &str) {
        let entry = Entry::new(self.age(), level, kind, host, text);
        self.copy.iter().for_each(|copy| copy.push(&entry));
        self.backlog.push(&entry);
        self.catch_up();
    }

    fn age(&self) -> Duration {
        self.clock.now() - self.start
    }

    /// Whether lines are waiting for room on the disk.
    pub fn is_behind(&self) -> bool {
        self.backlog.front().is_some()
    }

    pub fn catch_up(&mut self) {
        while let Ok(written @ 1..) = self.write_next() {
            self.written += written as u64;
            self.backlog.advance(written, self.age());
        }
    }

    fn write_next(&mut self) -> io::Result<usize> {
        let Some(line) = self.backlog.front() else { return Ok(0) };
        if self.written != 0 && self.written + line.len() as u64 > self.rotates_at {
            // If the new file could not be made last time, the old one has been renamed already.
            let _ = fs::rename(self.directory.join(LOG), self.directory.join(EARLIER_LOG));
            (self.file, self.written) = (File::create(self.directory.join(LOG))?, 0);
        }
        self.file.write(line)
    }
}

/// The lines that a fabric's log still holds.
pub fn entries(directory: &Path) -> Vec<Entry> {
    let bytes = [EARLIER_LOG, LOG].map(|name| fs::read(directory.join(name)).unwrap_or_default()).concat();
    bytes.split(|byte| *byte == b'\n').filter_map(Entry::from_json).collect()
}

/// The messages of those that have one level.
pub fn messages(directory: &Path, level: Level) -> Vec<String> {
    entries(directory).into_iter().filter(|entry| entry.level == level).map(|entry| entry.message).collect()
}
