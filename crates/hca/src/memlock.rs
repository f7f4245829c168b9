//! The limit on locked memory. An adapter's regions and queues are pinned, and Linux counts their pages for each
//! process, over all its devices (`ib_umem_get`). A page that two regions cover counts twice.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use softib_fabric::Memlock;
use softib_sys::privileges::{CapabilitySet, is_capable};

use crate::verbs::VerbError;
use crate::words::Count;

/// The process's id, above its count of pages. A forked child finds its parent's id here, and so starts from 0.
static LOCKED: AtomicU64 = AtomicU64::new(0);
const COUNT_BITS: u32 = 40;
const MOST_PAGES: u64 = (1 << COUNT_BITS) - 1;

/// Pages that count against the limit until the last copy of this is dropped.
#[derive(Clone, Default)]
pub(crate) struct Charge {
    _pages: Option<Arc<Pages>>,
}

struct Pages {
    count: u64,
    pid: u64,
}

impl Charge {
    /// Charges for the pages that `length` bytes at `address` touch. `what` names them for the log.
    pub fn new(limit: Memlock, what: &str, address: u64, length: u64) -> Result<Self, VerbError> {
        let (most_bytes, source, cure) = match limit {
            Memlock::Unlimited => return Ok(Self::default()),
            Memlock::Bytes(bytes) => (Some(bytes), "the fabric's --memlock", "Raise it"),
            Memlock::Inherit => (
                getrlimit(Resource::Memlock).current.filter(|_| !is_capable(CapabilitySet::IPC_LOCK)),
                "its `ulimit -l`",
                "Raise that, as with `ulimit -l unlimited` or Docker's `--ulimit memlock=-1`",
            ),
        };
        let (page, pid) = (rustix::param::page_size() as u64, u64::from(std::process::id()));
        let count = (address % page).saturating_add(length).div_ceil(page);
        let most = most_bytes.map_or(MOST_PAGES, |bytes| (bytes / page).min(MOST_PAGES));
        let held = |word: u64| if word >> COUNT_BITS == pid { word & MOST_PAGES } else { 0 };
        let add = |word| (held(word) + count <= most).then(|| pid << COUNT_BITS | (held(word) + count));
        let Err(word) = LOCKED.fetch_update(Relaxed, Relaxed, add) else {
            return Ok(Self { _pages: Some(Arc::new(Pages { count, pid })) });
        };
        let [needed, held, most] = [count, held(word), most].map(|pages| Count(pages * (page / 1024)));
        Err(VerbError::new(
            if most_bytes == Some(0) { Errno::PERM } else { Errno::NOMEM },
            format!(
                "{what} would lock {needed} KiB, the process has locked {held} KiB, and {source} allows {most} KiB. \
                 {cure}, or keep less memory in regions and queues"
            ),
        ))
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let refund = |word: u64| (word >> COUNT_BITS == self.pid).then(|| word - self.count);
        let _ = LOCKED.fetch_update(Relaxed, Relaxed, refund);
    }
}
