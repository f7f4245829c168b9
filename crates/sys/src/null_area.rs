//! The memory behind null regions: a half that is only read, and so stays zero, and then a half that is only written.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::{io, ptr};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// The length of each half, which is that of the longest message.
pub const HALF: u64 = 1 << 31;

/// Where the process's area begins. It is mapped at the first call and never unmapped. Only written pages cost memory.
pub fn address() -> io::Result<u64> {
    static ADDRESS: AtomicU64 = AtomicU64::new(0);
    if let known @ 1.. = ADDRESS.load(Acquire) {
        return Ok(known);
    }
    let (length, flags) = (2 * HALF as usize, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the kernel chooses the place, and nobody else knows of the mapping until it is published.
    unsafe {
        let area = mm::mmap_anonymous(ptr::null_mut(), length, ProtFlags::READ | ProtFlags::WRITE, flags)?;
        let _ = mm::madvise(area, length, Advice::LinuxDontDump);
        let fresh = area.expose_provenance() as u64;
        match ADDRESS.compare_exchange(0, fresh, AcqRel, Acquire) {
            Ok(_) => Ok(fresh),
            Err(known) => Ok(mm::munmap(area, length).map(|()| known)?),
        }
    }
}
