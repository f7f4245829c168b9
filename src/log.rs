//! `softib log`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_control::folder::{EARLIER_LOG, LOG};
use softib_daemon::log::{Entry, Level};

use crate::console::unless_unread;
use crate::fabric::Running;

const FOLLOW_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

#[derive(Args)]
pub struct Options {
    /// Keep printing new lines until the fabric stops
    #[arg(long, short)]
    follow: bool,
    /// Print one JSON object a line, with the keys time, level, kind, host and message
    #[arg(long)]
    json: bool,
    /// Print only the lines of this level. Repeat it, or give a list such as failure,hazard
    #[arg(long, value_delimiter = ',', value_parser = level())]
    level: Vec<Level>,
}

fn level() -> impl TypedValueParser<Value = Level> {
    PossibleValuesParser::new(Level::ALL.map(Level::name))
        .try_map(|name| Level::ALL.into_iter().find(|level| level.name() == name).ok_or("no such level"))
}

pub fn print(fabric: &Running, options: &Options) -> Result<()> {
    fabric.status()?;
    Ok(unless_unread(copy(fabric, options))?)
}

fn copy(fabric: &Running, options: &Options) -> io::Result<()> {
    let mut printer = Printer { options, line: Vec::new() };
    let path = fabric.directory().join(LOG);
    if let Ok(earlier) = File::open(fabric.directory().join(EARLIER_LOG)) {
        printer.print_rest_of(&earlier)?;
    }
    let mut file = File::open(&path)?;
    let mut is_last_look = !options.follow;
    loop {
        let newer = File::open(&path).ok().filter(|newer| inode(newer) != inode(&file));
        printer.print_rest_of(&file)?;
        match newer {
            Some(newer) => file = newer,
            None if is_last_look => return Ok(()),
            None => {
                let mut daemon = [PollFd::new(&fabric.connection, PollFlags::RDHUP)];
                is_last_look = poll(&mut daemon, Some(&FOLLOW_INTERVAL)).is_ok_and(|ready| ready != 0);
            }
        }
    }
}

fn inode(file: &File) -> Option<u64> {
    file.metadata().ok().map(|data| data.ino())
}

struct Printer<'a> {
    options: &'a Options,
    /// The start of a line whose end the daemon has yet to write.
    line: Vec<u8>,
}

impl Printer<'_> {
    fn print_rest_of(&mut self, file: &File) -> io::Result<()> {
        let Options { json, level, .. } = self.options;
        let (mut file, mut out) = (BufReader::new(file), BufWriter::new(io::stdout().lock()));
        while file.read_until(b'\n', &mut self.line)? != 0 && self.line.ends_with(b"\n") {
            let entry = Entry::from_json(&std::mem::take(&mut self.line));
            if let Some(entry) = entry.filter(|entry| level.is_empty() || level.contains(&entry.level)) {
                out.write_all(if *json { entry.json_line() } else { entry.text_line() }.as_bytes())?;
            }
        }
        out.flush()
    }
}
