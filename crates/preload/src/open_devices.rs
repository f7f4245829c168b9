//! Which device each of the program's descriptors was opened as, so that `fstat` can say.
//!
//! A record holds the descriptor's inode, and counts only while that is still the same. So closing needs no hook.

use std::os::fd::RawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;
use softib_kernel::device_numbers::DeviceNumber;
use softib_kernel::paths::DeviceFile;
use softib_sys::fd::MAX_FD;

use crate::files::{self, TRACKED};

const PAGE: usize = 1024;
/// The records by descriptor, in pages that are made on first use. They need no lock, as `fstat` is safe in a signal
/// handler.
static PAGES: [OnceBox<Vec<AtomicU64>>; MAX_FD / PAGE] = [const { OnceBox::new() }; MAX_FD / PAGE];

// A record has the inode's low half in its own high half, then this flag, the major and the minor. 0 is no record.
const IS_UVERBS: u64 = 1 << 31;
const MINOR_BITS: u32 = 20;

#[inline]
fn record(fd: RawFd) -> Option<u64> {
    let page = PAGES.get(fd as usize / PAGE)?.get()?;
    Some(page[fd as usize % PAGE].load(Relaxed)).filter(|record| *record != 0)
}

fn store(fd: RawFd, record: u64) {
    if let Some(page) = PAGES.get(fd as usize / PAGE).filter(|_| !files::is_borrowing_memory()) {
        let empty = || Box::new((0..PAGE).map(|_| AtomicU64::new(0)).collect());
        page.get_or_init(empty)[fd as usize % PAGE].store(record, Relaxed);
    }
}

/// Call it once `fd` has become the device.
pub fn note(fd: RawFd, device: (DeviceFile, u32)) {
    let Ok(status) = rustix::fs::fstat(files::borrow(fd)) else { return };
    let DeviceNumber { major, minor } = DeviceNumber::of(device);
    let kind = if device.0 == DeviceFile::Uverbs { IS_UVERBS } else { 0 };
    store(fd, status.st_ino << 32 | kind | u64::from(major << MINOR_BITS | minor));
}

#[inline]
pub fn may_be_device(fd: RawFd) -> bool {
    record(fd).is_some()
}

pub fn duplicate(from: RawFd, to: RawFd) {
    record(from).inspect(|record| store(to, *record));
}

/// The device behind a descriptor for which the kernel has just given this inode.
#[inline]
pub fn number(fd: RawFd, inode: u64) -> Option<DeviceNumber> {
    let record = record(fd)?;
    let is_same_file = record >> 32 == u64::from(inode as u32);
    let is_current = match record & IS_UVERBS {
        0 => is_same_file,
        // It starts as `/dev/null`, whose inode others share, and is another file once it has a context.
        // SAFETY: the reference is not used.
        _ => TRACKED.contains(fd) && is_same_file || unsafe { files::context(fd) }.is_some(),
    };
    let number = (record & !IS_UVERBS) as u32;
    is_current
        .then_some(DeviceNumber { major: number >> MINOR_BITS, minor: number & ((1 << MINOR_BITS) - 1) })
}
