//! The daemon's descriptors, which bound how many devices a fabric's programs can have open.

use std::os::fd::BorrowedFd;

use rustix::process::{Resource, getrlimit};

/// A device takes one each for its connection, its shared memory, its process's memory and its doorbell.
const PER_DEVICE: u64 = 4;
/// Kept from devices, so that commands still get through and sysfs files can be written.
const RESERVE: u64 = 24;
/// About as many descriptors as an idle daemon has.
const OWN: u64 = 20;

/// Whether no more than the reserve is left. `any` is some open descriptor.
pub(crate) fn are_short(any: BorrowedFd<'_>) -> bool {
    (0..RESERVE).map(|_| any.try_clone_to_owned()).collect::<Result<Vec<_>, _>>().is_err()
}

/// About how many verbs devices can be open on a fabric that this process starts.
pub fn room_for_devices() -> u64 {
    hard_limit().saturating_sub(RESERVE + OWN) / PER_DEVICE
}

pub(crate) fn shortage() -> String {
    format!(
        "the fabric's daemon has used up its {} descriptors, which are enough for about {} open devices; raise the \
         hard limit (ulimit -Hn) before the fabric starts",
        hard_limit(),
        room_for_devices()
    )
}

fn hard_limit() -> u64 {
    getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX)
}
