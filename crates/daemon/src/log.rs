//! A fabric's log: events, and why each verb or work request failed.
//!
//! It is a text file in the fabric's folder, so it costs the daemon no memory.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use softib_kernel::paths::{EARLIER_LOG, LOG};

/// Past this size the file replaces the earlier one, so at most twice as much is kept.
const ROTATE_BYTES: usize = 8 << 20;
const EVENT: &str = "event";
const FAILURE: &str = "failure";

pub(crate) struct Log {
    directory: PathBuf,
    file: File,
    written: usize,
    /// Gets every line, and is never cut.
    copy: Box<dyn Write>,
    start: Instant,
}

impl Log {
    pub fn create(directory: &Path, copy: Box<dyn Write>) -> io::Result<Self> {
        Ok(Self {
            file: File::create(directory.join(LOG))?,
            directory: directory.to_owned(),
            written: 0,
            copy,
            start: Instant::now(),
        })
    }

    pub fn event(&mut self, text: &str) {
        self.write(EVENT, text);
    }

    pub fn failure(&mut self, text: &str) {
        self.write(FAILURE, text);
    }

    /// A full disk loses lines, and does not stop the fabric.
    fn write(&mut self, kind: &str, text: &str) {
        let line = format!(
            "{:10.3} {kind:7} {}\n",
            self.start.elapsed().as_secs_f64(),
            text.replace(char::is_control, " ")
        );
        if self.written > ROTATE_BYTES {
            let _ = self.rotate();
        }
        self.written += line.len();
        let _ = self.file.write_all(line.as_bytes());
        let _ = self.copy.write_all(line.as_bytes());
    }

    fn rotate(&mut self) -> io::Result<()> {
        fs::rename(self.directory.join(LOG), self.directory.join(EARLIER_LOG))?;
        (self.file, self.written) = (File::create(self.directory.join(LOG))?, 0);
        Ok(())
    }
}

/// The explanations among the lines that a fabric's log still holds.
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
