//! The calling thread's capabilities, as the kernel's RDMA code judges them.

pub use rustix::thread::CapabilitySet;

/// The inode of the machine's own user namespace, which Linux fixes.
const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;

/// Capabilities that were gained by entering a user namespace do not count.
pub fn is_capable(capability: CapabilitySet) -> bool {
    let is_nested =
        || rustix::fs::stat("/proc/thread-self/ns/user").is_ok_and(|it| it.st_ino != FIRST_USER_NAMESPACE);
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(capability)) && !is_nested()
}
