//! Completion queues: a device's table of them, and the verbs that create and destroy them.

mod queue;
mod wakeups;

use std::sync::{Arc, Mutex, MutexGuard};

use softib_shm::place::Place;
use softib_sys::spin::{SpinGuard, SpinLock};

pub(crate) use self::queue::{Cq, Entry, Frees};
use crate::device::Device;
use crate::events::CompletionChannel;
use crate::limits::{COMPLETION_VECTORS, MAX_CQ, MAX_CQE};
use crate::memlock::Charge;
use crate::mlx5;
use crate::table::{Live, Table, lock};
use crate::verbs::{CqHandle, VerbError};

pub struct Cqs {
    device: Arc<Device>,
    table: Table<CqHandle, Slot>,
    inbox_changes: Mutex<()>,
}

#[derive(Default)]
#[repr(align(128))]
struct Slot {
    cq: SpinLock<Option<Cq>>,
    turn: SpinLock<()>,
    charge: SpinLock<Charge>,
}

/// How many of an object's events the program has read, or has acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventCounts {
    /// Only a CQ has these.
    pub completion: u32,
    pub asynchronous: u32,
}

fn capacity_for(entries: u32) -> Result<u32, VerbError> {
    VerbError::check_limit("cqe", entries, MAX_CQE)?;
    match entries {
        0 => Err(VerbError::invalid("a CQ needs at least 1 entry")),
        _ => Ok((entries + 1).next_power_of_two() - 1),
    }
}

impl Cqs {
    pub(crate) fn new(device: &Arc<Device>) -> Self {
        Self { device: Arc::clone(device), table: Table::new(MAX_CQ), inbox_changes: Mutex::default() }
    }

    /// Returns the handle and the capacity.
    pub fn create(
        &self,
        entries: u32,
        vector: u32,
        channel: Option<Arc<CompletionChannel>>,
        user_handle: u64,
    ) -> Result<(CqHandle, u32), VerbError> {
        VerbError::check_limit("comp_vector", vector, COMPLETION_VECTORS - 1)?;
        let capacity = capacity_for(entries)?;
        let charge = self.charge(capacity)?;
        let (handle, slot) = self.table.allocate()?;
        *slot.charge.lock() = charge;
        *slot.cq.lock() = Some(Cq::new(handle, capacity, channel, user_handle));
        Ok((handle, capacity))
    }

    fn charge(&self, capacity: u32) -> Result<Charge, VerbError> {
        self.device.charge("the CQ", 0, mlx5::cq_bytes(capacity))
    }

    /// If the CQ gets a larger inbox, `redirect` must show that to the senders of its QPs.
    pub(crate) fn resize(
        &self,
        handle: CqHandle,
        entries: u32,
        redirect: impl FnOnce(Place),
    ) -> Result<u32, VerbError> {
        let _alone = self.exclude_inbox_changes();
        let mut cq = self.lock(handle)?;
        let capacity = capacity_for(entries)?;
        cq.settle(&self.device);
        if cq.len() > entries as usize {
            return Err(VerbError::invalid(format!(
                "the CQ holds {} completions, more than {entries}",
                cq.len()
            )));
        }
        // An adapter has both buffers while it moves the completions.
        let charge = self.charge(capacity)?;
        let larger_inbox = cq.resize(&self.device, capacity)?;
        *self.table.slot_for(handle).charge.lock() = charge;
        if let Some((block, place)) = larger_inbox {
            drop(cq);
            redirect(place);
            self.device.release(block);
        }
        Ok(capacity)
    }

    /// Returns how many of its events the program has read.
    pub fn destroy(&self, handle: CqHandle) -> Result<EventCounts, VerbError> {
        let cq = self.lock(handle)?;
        cq.require_unused()?;
        let user_handle = cq.user_handle;
        let completion = cq.remove().close(&self.device);
        *self.table.slot_for(handle).charge.lock() = Charge::default();
        self.table.release(handle);
        Ok(EventCounts { completion, asynchronous: self.device.events.retire(user_handle, 0) })
    }

    /// Keeps other threads out from `ibv_start_poll` to `ibv_end_poll`.
    #[inline]
    pub fn take_turn(&self, handle: CqHandle) -> Option<SpinGuard<'_, ()>> {
        Some(self.table.get(handle)?.turn.lock())
    }

    pub fn user_handle(&self, handle: CqHandle) -> Result<u64, VerbError> {
        Ok(self.lock(handle)?.user_handle)
    }

    /// Held while a QP learns where its CQ's inbox is, and while a CQ gets another.
    pub(crate) fn exclude_inbox_changes(&self) -> MutexGuard<'_, ()> {
        lock(&self.inbox_changes)
    }

    #[inline]
    pub(crate) fn lock(&self, handle: CqHandle) -> Result<Live<'_, Cq>, VerbError> {
        self.table.lock(handle, |slot| &slot.cq)
    }

    /// As [`Self::lock`], for a CQ that may have been destroyed.
    #[inline]
    pub(crate) fn find(&self, handle: CqHandle) -> Option<Live<'_, Cq>> {
        self.table.find(handle, |slot| &slot.cq)
    }

    pub(crate) fn try_count(&self) -> Option<usize> {
        self.table.try_count()
    }

    pub(crate) fn handles(&self) -> impl Iterator<Item = CqHandle> {
        self.table.slots().map(|(handle, _)| handle)
    }

    /// Empties a CQ's inbox on the program's behalf, and returns why its QPs must fail, if they must.
    pub(crate) fn service(&self, handle: CqHandle) -> Option<&'static str> {
        self.find(handle)?.service(&self.device)
    }
}
