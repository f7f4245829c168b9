//! Shared receive queues.

use std::sync::atomic::Ordering::Relaxed;

use softib_sys::spin::SpinLock;

use crate::events::AsyncEvent;
use crate::limits::{MAX_SGE, MAX_WR};
use crate::receive::{ReceiveQueue, ring_slots};
use crate::table::{Live, Reference};
use crate::{Context, VerbError};
use softib_shm::arena::{Arena, Block};
use softib_shm::place::Place;
use softib_shm::segment::Segment;
use softib_shm::srq::SharedQueue;

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct SrqSlot {
    srq: SpinLock<Option<Srq>>,
    pub receives: ReceiveQueue,
}

struct Srq {
    hold: Reference,
    pd: Reference,
    user_handle: u64,
    capacity: u32,
    max_sge: u32,
    queue: SharedQueue,
    claims: Place,
    blocks: [Block; 2],
}

/// A QP's hold on its SRQ.
pub(crate) struct SrqReference {
    pub hold: Reference,
    /// The domain of the receives' keys, which need not be the QP's.
    pub pd: u32,
    pub queue: SharedQueue,
    pub claims: Place,
}

#[derive(Clone, Copy, Debug)]
pub struct SrqAttributes {
    pub max_wr: u32,
    pub max_sge: u32,
    /// An event is raised when fewer receives than this are left. 0 means never.
    pub limit: u32,
}

impl Context {
    pub fn create_srq(&self, pd: u32, max_wr: u32, max_sge: u32, user_handle: u64) -> Result<u32, VerbError> {
        VerbError::check_limit("max_wr", max_wr, MAX_WR)?;
        VerbError::check_limit("max_sge", max_sge, MAX_SGE)?;
        let pd = self.refer_to_pd(pd)?;
        let (capacity, max_sge) = (max_wr.next_power_of_two(), max_sge.max(1));
        let (handle, slot) = self.srqs.allocate()?;
        let create = |segment: &Segment, arena: &mut Arena| {
            let (ring, block) = segment.create_ring(arena, ring_slots(capacity), max_sge)?;
            match segment.create_srq(arena, ring) {
                Ok((made, other)) => Ok((made, [block, other])),
                Err(error) => {
                    segment.release(arena, block);
                    Err(error)
                }
            }
        };
        let ((queue, claims), blocks) = self.allocate(create).inspect_err(|_| self.srqs.release(handle))?;
        slot.receives.open(queue.ring.clone(), capacity, max_sge);
        *slot.srq.lock() = Some(Srq {
            hold: Reference::new(handle),
            pd,
            user_handle,
            capacity,
            max_sge,
            queue,
            claims,
            blocks,
        });
        Ok(handle)
    }

    pub fn query_srq(&self, handle: u32) -> Result<SrqAttributes, VerbError> {
        let srq = self.srq(handle)?;
        Ok(SrqAttributes {
            max_wr: srq.capacity,
            max_sge: srq.max_sge,
            limit: srq.queue.limit().load(Relaxed).min(srq.capacity),
        })
    }

    pub fn set_srq_limit(&self, handle: u32, limit: u32) -> Result<(), VerbError> {
        let srq = self.srq(handle)?;
        VerbError::check_limit("srq_limit", limit, srq.capacity)?;
        srq.queue.limit().store(limit, Relaxed);
        Ok(())
    }

    /// Returns how many of its events the program has read.
    pub fn destroy_srq(&self, handle: u32) -> Result<u32, VerbError> {
        let srq = self.srq(handle)?;
        srq.hold.require_unused(|_| "a QP".to_owned())?;
        let srq = srq.remove();
        if let Some(slot) = self.srqs.get(handle) {
            slot.receives.close();
        }
        srq.blocks.into_iter().for_each(|block| self.release(block));
        self.srqs.release(handle);
        Ok(self.events.retire(srq.user_handle, 0))
    }

    fn srq(&self, handle: u32) -> Result<Live<'_, Srq>, VerbError> {
        self.srqs.lock(handle, |slot| &slot.srq)
    }

    pub(crate) fn refer_to_srq(&self, handle: u32) -> Result<SrqReference, VerbError> {
        let srq = self.srq(handle)?;
        Ok(SrqReference {
            hold: srq.hold.clone(),
            pd: srq.pd.handle,
            queue: srq.queue.clone(),
            claims: srq.claims,
        })
    }

    pub(crate) fn raise_srq_limit(&self, handle: u32) {
        if let Ok(srq) = self.srq(handle) {
            self.raise(AsyncEvent::SrqLimit, srq.user_handle);
        }
    }
}
