//! `softib capture`, and `run --capture`.

mod pcap;
mod sink;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use softib_control::capture::{EndCapture, Event};
use softib_control::opening::OpenCapture;
use softib_control::{Answer, Connection, Frame, packets};
use softib_plan::{count, grouped};
use softib_wire::roce::LinkLayer;

use crate::fabric::Running;
use crate::tell;
use pcap::Format;
use sink::Sink;

/// Each process sends its own packets, so they are held this long to be put in order.
const SORTING: Duration = Duration::from_millis(200);
const MAX_HELD: usize = 8192;
const LOOK_AGAIN: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const PACKETS_PER_WRITE: usize = 256;

#[derive(Args)]
pub struct Options {
    /// The pcap file; - is standard output, as in `softib capture -o - | wireshark -k -i -`
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Only what these hosts send and receive [default: every packet]
    #[arg(long, value_delimiter = ',')]
    host: Vec<String>,
    /// Stop after this many packets
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Keep only this much of each packet
    #[arg(long, short, value_name = "BYTES", value_parser = clap::value_parser!(u16).range(64..))]
    snap_length: Option<u16>,
}

struct Capture {
    connection: Connection,
    sink: Sink,
    format: Format,
    limit: u64,
    /// The packets that await writing, by time and then by the order in which they came.
    held: BTreeMap<(Duration, u64), Frame>,
    received: u64,
    written: u64,
    lost: u64,
}

pub fn run(fabric: Running, options: Options) -> Result<()> {
    let mut capture = Capture::start(&fabric, &options.output, options.host)?;
    capture.limit = options.count.unwrap_or(u64::MAX);
    capture.format.snap_length = options.snap_length.map_or(usize::MAX, usize::from);
    let is_stopped = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, is_stopped.clone())?;
    }
    tell(format_args!("capturing to {}; Ctrl-C ends it", capture.sink.name));
    capture.write_until(&is_stopped)
}

/// A capture that a thread writes.
pub struct Background {
    is_stopped: Arc<AtomicBool>,
    thread: JoinHandle<Result<()>>,
}

impl Background {
    pub fn start(fabric: &Running, path: &Path) -> Result<Self> {
        let capture = Capture::start(fabric, path, Vec::new())?;
        let is_stopped = Arc::new(AtomicBool::new(false));
        let flag = is_stopped.clone();
        Ok(Self { is_stopped, thread: thread::Builder::new().spawn(move || capture.write_until(&flag))? })
    }

    pub fn finish(self) -> Result<()> {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Capture {
    /// Starts a capture. The file is opened only once the daemon has accepted the request.
    fn start(fabric: &Running, path: &Path, hosts: Vec<String>) -> Result<Self> {
        let format =
            Format { is_roce: fabric.status()?.link_layer == LinkLayer::Ethernet, snap_length: usize::MAX };
        let (connection, ()) = fabric.open(OpenCapture { hosts })?;
        let sink = Sink::open(path)?;
        Ok(Self {
            connection,
            sink,
            format,
            limit: u64::MAX,
            held: BTreeMap::new(),
            received: 0,
            written: 0,
            lost: 0,
        })
    }

    /// Writes packets until `is_stopped` is set, the limit is reached, the fabric stops or a pipe's reader leaves.
    fn write_until(mut self, is_stopped: &AtomicBool) -> Result<()> {
        let mut is_writable = self.sink.write(&self.format.header(), is_stopped);
        let (mut is_ending, mut has_ended, mut behind) = (false, false, 0);
        while !has_ended && self.written < self.limit {
            match &is_writable {
                Err(error) if error.kind() != ErrorKind::TimedOut => break,
                _ if is_stopped.load(Ordering::Relaxed) && !std::mem::replace(&mut is_ending, true) => {
                    let _ = self.connection.notify(EndCapture);
                }
                _ => {}
            }
            let connection = &self.connection;
            if poll(&mut [PollFd::new(connection, PollFlags::IN)], Some(&LOOK_AGAIN)) == Ok(1) {
                match packets::receive::<Answer<_>>(connection.as_fd()) {
                    Ok((Ok(Event::Frames { frames, lost, behind: to_come }), _)) => {
                        (self.lost, behind) = (self.lost + lost, to_come);
                        for frame in frames {
                            self.received += 1;
                            self.held.insert((frame.time, self.received), frame);
                        }
                    }
                    // If the fabric stopped first, the packets that it had yet to send are lost.
                    _ => (has_ended, self.lost) = (true, self.lost + behind),
                }
            }
            is_writable = is_writable.and_then(|()| self.write_due(has_ended, is_stopped));
            if is_writable.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut) {
                self.lost += std::mem::take(&mut self.held).len() as u64;
            }
        }
        tell(format_args!(
            "wrote {} to {}, and lost {}",
            count(self.written, "packet"),
            self.sink.name,
            grouped(self.lost)
        ));
        if self.lost != 0 {
            tell("warning: the capture could not keep up; try --host, or a faster place for the file");
        }
        match is_writable {
            Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::TimedOut) => Ok(()),
            result => result.with_context(|| format!("cannot write the capture to {}", self.sink.name)),
        }
    }

    fn write_due(&mut self, is_last: bool, is_stopped: &AtomicBool) -> std::io::Result<()> {
        let (due, mut records) = (Frame::now().saturating_sub(SORTING), Vec::new());
        loop {
            while records.len() < PACKETS_PER_WRITE.min((self.limit - self.written) as usize)
                && let is_full = self.held.len() > MAX_HELD
                && let Some(first) =
                    self.held.first_entry().filter(|first| is_last || is_full || first.key().0 <= due)
            {
                records.extend(self.format.record(first.remove()));
            }
            let packets = records.len() as u64;
            if packets == 0 {
                return Ok(());
            }
            self.sink.write(&std::mem::take(&mut records).concat(), is_stopped).inspect_err(|error| {
                self.lost += if error.kind() == ErrorKind::BrokenPipe { 0 } else { packets };
            })?;
            self.written += packets;
        }
    }
}
