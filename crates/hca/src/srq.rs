//! Shared receive queues.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use softib_sys::spin::SpinLock;
use softib_sys::tools::Handoff;

use crate::device::Device;
use crate::domain::Domains;
use crate::events::AsyncEvent;
use crate::limits::{MAX_SGE, MAX_SRQ, MAX_WR};
use crate::memlock::Charge;
use crate::mlx5;
use crate::receive::ring_slots;
use crate::table::{Live, Reference, Table};
use crate::tools::publish_post;
use crate::verbs::{PdHandle, Sge, SrqHandle, VerbError};
use softib_shm::arena::{Arena, Block};
use softib_shm::place::Place;
use softib_shm::receive_pages::Mark;
use softib_shm::segment::Segment;
use softib_shm::srq::SharedQueue;

pub struct Srqs {
    device: Arc<Device>,
    domains: Arc<Domains>,
    table: Table<SrqHandle, SpinLock<Option<Srq>>>,
}

struct Srq {
    hold: Reference<SrqHandle>,
    pd: Reference<PdHandle>,
    user_handle: u64,
    capacity: u32,
    max_sge: u32,
    queue: SharedQueue,
    claims: Place,
    blocks: [Block; 2],
    _charge: Charge,
}

/// A QP's reference to its SRQ.
pub(crate) struct SrqReference {
    pub hold: Reference<SrqHandle>,
    /// The domain of the receives' keys, which need not be the QP's.
    pub pd: PdHandle,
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

impl Srqs {
    pub(crate) fn new(device: &Arc<Device>, domains: &Arc<Domains>) -> Self {
        Self { device: Arc::clone(device), domains: Arc::clone(domains), table: Table::new(MAX_SRQ) }
    }

    /// Posts each `(wr_id, scatter list)`, stopping at the first that is refused.
    #[inline]
    pub fn post<'a>(
        &self,
        srq: SrqHandle,
        requests: impl Iterator<Item = (u64, &'a [Sge])>,
    ) -> Result<(), Errno> {
        let queue = self.device.queues.srqs.get(srq).ok_or(Errno::INVAL)?;
        publish_post(Handoff::Srq(srq.0));
        let log = ("ibv_post_srq_recv", |text: &str| self.device.explain(text));
        queue
            .post((&self.device.own.directory().receive_pages, Mark::ANY_CQ), log, || Ok(()), requests)
            .unwrap_or(Err(Errno::INVAL))
    }

    pub fn create(
        &self,
        pd: PdHandle,
        max_wr: u32,
        max_sge: u32,
        user_handle: u64,
    ) -> Result<SrqHandle, VerbError> {
        VerbError::check_limit("max_wr", max_wr, MAX_WR)?;
        VerbError::check_limit("max_sge", max_sge, MAX_SGE)?;
        let pd = self.domains.refer_to(pd)?;
        let (capacity, max_sge) = (max_wr.next_power_of_two(), max_sge.max(1));
        let charge = self.device.charge("the SRQ", 0, mlx5::srq_bytes(max_wr, max_sge))?;
        let (handle, slot) = self.device.queues.srqs.allocate()?;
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
        let ((queue, claims), blocks) =
            self.device.allocate(create).inspect_err(|_| self.device.queues.srqs.release(handle))?;
        slot.open(queue.ring.clone(), capacity, max_sge);
        *self.table.slot_for(handle).lock() = Some(Srq {
            hold: Reference::new(handle),
            pd,
            user_handle,
            capacity,
            max_sge,
            queue,
            claims,
            blocks,
            _charge: charge,
        });
        Ok(handle)
    }

    pub fn query(&self, handle: SrqHandle) -> Result<SrqAttributes, VerbError> {
        let srq = self.srq(handle)?;
        Ok(SrqAttributes {
            max_wr: srq.capacity,
            max_sge: srq.max_sge,
            limit: srq.queue.limit().load(Relaxed).min(srq.capacity),
        })
    }

    pub fn user_handle(&self, handle: SrqHandle) -> Result<u64, VerbError> {
        Ok(self.srq(handle)?.user_handle)
    }

    pub fn set_limit(&self, handle: SrqHandle, limit: u32) -> Result<(), VerbError> {
        let srq = self.srq(handle)?;
        VerbError::check_limit("srq_limit", limit, srq.capacity)?;
        srq.queue.limit().store(limit, Relaxed);
        Ok(())
    }

    /// Returns how many of its events the program has read.
    pub fn destroy(&self, handle: SrqHandle) -> Result<u32, VerbError> {
        let srq = self.srq(handle)?;
        srq.hold.require_unused(|_| "a QP".to_owned())?;
        let srq = srq.remove();
        if let Some(slot) = self.device.queues.srqs.get(handle) {
            slot.close();
        }
        srq.blocks.into_iter().for_each(|block| self.device.release(block));
        self.device.queues.srqs.release(handle);
        Ok(self.device.events.retire(srq.user_handle, 0))
    }

    fn srq(&self, handle: SrqHandle) -> Result<Live<'_, Srq>, VerbError> {
        self.table.lock(handle, |slot| slot)
    }

    pub(crate) fn refer_to(&self, handle: SrqHandle) -> Result<SrqReference, VerbError> {
        let srq = self.srq(handle)?;
        Ok(SrqReference {
            hold: srq.hold.clone(),
            pd: srq.pd.handle,
            queue: srq.queue.clone(),
            claims: srq.claims,
        })
    }

    pub(crate) fn raise_limit(&self, handle: SrqHandle) {
        if let Ok(srq) = self.srq(handle) {
            self.device.raise(AsyncEvent::SrqLimit, srq.user_handle);
        }
    }
}
