//! The guest's shared receive queues.

use std::collections::HashMap;

use softib_hca::{Context, PdHandle, SrqHandle};

use crate::abi::contexts::SrqContext;
use crate::error::{Refusal, Result, check_limit};
use crate::memory::{Buffer, Memory, WorkRing};
use crate::quota::{Quota, Share};
use crate::receives::ReceiveQueue;

#[derive(Default)]
pub struct Srqs(HashMap<u32, Srq>);

pub struct Srq {
    pub handle: SrqHandle,
    receives: ReceiveQueue,
    /// An event is due when fewer receives than this are left. 0 means never.
    pub limit: u16,
    _share: Share,
}

impl Srqs {
    pub fn create(
        &mut self,
        (verbs, memory, quota): (&Context, &Memory, &Quota),
        number: u32,
        (context, pd): (&SrqContext, PdHandle),
    ) -> Result<()> {
        if self.0.contains_key(&number) {
            return Err(Refusal::exists("SRQ", number));
        }
        let SrqContext { log_size, log_stride, .. } = *context;
        let ring = WorkRing {
            buffer: Buffer::new(context.page_list, context.log_page)?,
            offset: 0,
            log_size,
            log_stride,
        };
        let receives = ReceiveQueue::new(ring, context.doorbell_record, true);
        let _share = quota.take(memory, ring.size())?;
        let handle = verbs.srqs.create(pd, ring.size(), receives.max_sge(), number.into())?;
        self.0.insert(number, Srq { handle, receives, limit: 0, _share });
        Ok(())
    }

    pub fn destroy(&mut self, verbs: &Context, number: u32) -> Result<()> {
        verbs.srqs.destroy(self.get(number)?.handle)?;
        self.0.remove(&number);
        Ok(())
    }

    /// No QP may be left.
    pub fn clear(&mut self, verbs: &Context) {
        self.0.drain().for_each(|(_, srq)| _ = verbs.srqs.destroy(srq.handle));
    }

    pub fn get(&mut self, number: u32) -> Result<&mut Srq> {
        self.0.get_mut(&number).ok_or_else(|| Refusal::unknown("SRQ", number))
    }
}

impl Srq {
    pub fn arm(&mut self, limit: u64) -> Result<()> {
        check_limit("srq_limit", limit, self.receives.ring.size().into())?;
        self.limit = limit as u16;
        Ok(())
    }

    /// Shows senders the receives that the guest has posted.
    pub fn supply(&mut self, memory: &Memory, verbs: &Context) {
        while let Some((index, sges)) = self.receives.take(memory) {
            let _ = verbs.srqs.post(self.handle, [(index.into(), &sges[..])].into_iter());
        }
    }

    /// Returns whether that has taken it below its limit, which is then off.
    pub fn note_completion(&mut self, memory: &Memory, verbs: &Context) -> bool {
        self.receives.note_completion();
        self.supply(memory, verbs);
        self.receives.outstanding < self.limit.into() && std::mem::take(&mut self.limit) != 0
    }
}
