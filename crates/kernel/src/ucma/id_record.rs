//! librdmacm's own record of an id, `struct cma_id_private` in its `cma.c`, whose address is the id's tag.
//!
//! Only this shows that `rdma_destroy_id` waits for acknowledgements, which never reach the device. It is read through
//! `/proc`, so a tag that is no address does no harm. A record that lacks the id's number is of another layout.

use std::fs::File;
use std::os::unix::fs::FileExt;

use zerocopy::FromBytes;

/// glibc's `pthread_cond_t` and `pthread_mutex_t`.
const LOCKS: usize = 48 + if cfg!(target_arch = "aarch64") { 48 } else { 40 };

#[derive(FromBytes)]
#[repr(C)]
pub struct IdRecord {
    /// `struct rdma_cm_id`, from `verbs` to `port_num`.
    identity: [u64; 45],
    /// The last event of a synchronous id, which `rdma_destroy_id` acknowledges itself.
    event: u64,
    _queues_and_device: [u64; 9],
    events_completed: u32,
    _flags: [u32; 3],
    _locks: [u8; LOCKS],
    handle: u32,
}

impl IdRecord {
    /// `memory` is the process's `/proc/PID/mem`.
    pub fn read(memory: &File, address: u64, id: u32) -> Option<Self> {
        let mut bytes = [0; size_of::<Self>()];
        memory.read_exact_at(&mut bytes, address).ok()?;
        Self::read_from_bytes(&bytes).ok().filter(|record| record.handle == id)
    }

    /// False if the memory has been put to another use.
    pub fn is_same_id(&self, earlier: &Self) -> bool {
        self.identity == earlier.identity
    }

    pub fn unacknowledged(&self, events_read: u32) -> u32 {
        events_read.saturating_sub(self.events_completed).saturating_sub((self.event != 0).into())
    }
}
