//! The notes from which `softib run --record` makes a traffic file.
//!
//! Each adapter has a file in the recording's folder, to which every process that uses it appends. An entry
//! is written at once, so a process that is killed loses none.

use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{Mode, OFlags};
pub use softib_hca::RecordedRequest;
use softib_hostnet::Host;
use softib_sys::fd::PrivateFd;
use softib_sys::signals::without_sigxfsz;
use zerocopy::{FromBytes, IntoBytes};

pub const MAX_REQUESTS: u64 = 5_000_000;
/// A file that is removed if an entry is lost. That works even on a full disk.
pub const WHOLE: &str = "whole";

pub(crate) struct Recorder {
    file: PrivateFd,
    whole: PathBuf,
    count: AtomicU64,
}

impl Recorder {
    /// There is none unless the fabric is being recorded.
    pub fn open(host: &Host, device: u32, node: u32) -> io::Result<Option<Self>> {
        let (folder, flags) = (
            host.directory.join(softib_control::folder::RECORDING),
            OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::CLOEXEC,
        );
        if rustix::fs::lstat(&folder).is_err() {
            return Ok(None);
        }
        let file = rustix::fs::open(
            folder.join(format!("{node} {device} {}", host.name)),
            flags,
            Mode::from_raw_mode(0o600),
        )?;
        Ok(Some(Self { file: PrivateFd::new(file), whole: folder.join(WHOLE), count: AtomicU64::new(0) }))
    }

    pub fn add(&self, entry: &RecordedRequest) {
        // One past the limit shows that it was passed.
        if self.count.fetch_add(1, Relaxed) <= MAX_REQUESTS
            && without_sigxfsz(|| rustix::io::write(&self.file, entry.as_bytes()))
                != Ok(size_of::<RecordedRequest>())
        {
            let _ = rustix::fs::unlink(&self.whole);
        }
    }
}

/// The node of the adapter that a file is for, and its name in a traffic file.
pub fn adapter_of(file: &OsStr) -> Option<(u32, String)> {
    let (node, rest) = file.to_str()?.split_once(' ')?;
    let (device, host) = rest.split_once(' ')?;
    // A bare number would be a rank.
    let is_bare = device == "0" && host.parse::<usize>().is_err();
    Some((node.parse().ok()?, if is_bare { host.to_owned() } else { format!("{host}/{device}") }))
}

pub fn entries(file: &[u8]) -> impl Iterator<Item = RecordedRequest> {
    file.chunks_exact(size_of::<RecordedRequest>())
        .filter_map(|bytes| RecordedRequest::read_from_bytes(bytes).ok())
}
