//! Where a capture goes: a file, which always ends with a whole packet, or a pipe, whose reader may stall.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Seek, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_topo::printable;

/// Once the capture is told to stop, a reader that takes nothing for this long is given up.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

pub struct Sink {
    pub name: String,
    file: File,
    is_stream: bool,
}

impl Sink {
    /// Waits for a named pipe to have a reader. `-` is standard output.
    pub fn open(path: &Path) -> Result<Self> {
        let (name, file) = match path == Path::new("-") {
            true => ("standard output".to_owned(), io::stdout().as_fd().try_clone_to_owned().map(File::from)),
            false => (printable(&path.to_string_lossy()), File::create(path)),
        };
        let file = file.with_context(|| format!("cannot write the capture to {name}"))?;
        ensure!(
            !file.is_terminal(),
            "a capture is not for a terminal; name a file, or pipe it to `wireshark -k -i -`"
        );
        Ok(Self { is_stream: !file.metadata()?.is_file(), name, file })
    }

    /// Writes whole records. It fails with `TimedOut` if a stalled reader is given up.
    pub fn write(&mut self, records: &[u8], is_stopped: &AtomicBool) -> io::Result<()> {
        if !self.is_stream {
            let end = self.file.stream_position()?;
            return self.file.write_all(records).inspect_err(|_| _ = self.file.set_len(end));
        }
        let wait = Timespec::try_from(LONGEST_WAIT).map_err(io::Error::other)?;
        // A pipe that has any room takes this much without blocking.
        for chunk in records.chunks(rustix::pipe::PIPE_BUF) {
            loop {
                let was_stopped = is_stopped.load(Ordering::Relaxed);
                match poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], Some(&wait)) {
                    Ok(1..) => break,
                    Ok(0) if was_stopped => return Err(ErrorKind::TimedOut.into()),
                    _ => {}
                }
            }
            self.file.write_all(chunk)?;
        }
        Ok(())
    }
}
