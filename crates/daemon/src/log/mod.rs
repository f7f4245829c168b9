//! A fabric's log: events, and why each verb or work request failed.
//!
//! It is a text file in the fabric's folder, so it costs the daemon no memory.

mod backlog;
mod copy;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use softib_control::folder::{EARLIER_LOG, LOG};

use self::backlog::Backlog;
pub use self::copy::LogCopy;
use crate::clock::Clock;

/// A file that would pass this size replaces the earlier one, so at most twice as much is kept.
const ROTATE_BYTES: u64 = 8 << 20;
/// The most bytes kept while the disk is full.
const MOST_BEHIND: usize = 8 << 20;
const EVENT: &str = "event";
const FAILURE: &str = "failure";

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
            backlog: Backlog::new(MOST_BEHIND),
            start: copy.as_ref().map_or_else(|| clock.now(), LogCopy::began),
            clock,
            copy,
        })
    }

    pub fn event(&mut self, text: &str) {
        self.write(EVENT, text);
    }

    pub fn failure(&mut self, text: &str) {
        self.write(FAILURE, text);
    }

    pub fn hazard(&mut self, text: &str) {
        self.write("hazard", text);
    }

    fn write(&mut self, kind: &str, text: &str) {
        let line = line(self.age(), kind, text);
        self.copy.iter().for_each(|copy| copy.push(&line));
        self.backlog.push(&line);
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

fn line(age: Duration, kind: &str, text: &str) -> String {
    format!("{:10.3} {kind:7} {}\n", age.as_secs_f64(), text.replace(char::is_control, " "))
}

/// The failures among the lines that a fabric's log still holds.
pub fn failures(directory: &Path) -> Vec<String> {
    entries(directory, FAILURE)
}

pub fn events(directory: &Path) -> Vec<String> {
    entries(directory, EVENT)
}

fn entries(directory: &Path, kind: &str) -> Vec<String> {
    let text =
        [EARLIER_LOG, LOG].map(|name| fs::read_to_string(directory.join(name)).unwrap_or_default()).concat();
    let entry =
        |line: &str| Some(line.trim_start().split_once(' ')?.1.strip_prefix(kind)?.trim_start().to_owned());
    text.lines().filter_map(entry).collect()
}
