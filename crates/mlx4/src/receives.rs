//! Reading the receives that a guest has posted. It rings no doorbell for them, and only counts them in its memory.

use smallvec::SmallVec;
use softib_hca::limits::MAX_SGE;
use softib_hca::{Key, Lkey, Sge};

use crate::abi::entries::{Data, Link, NO_KEY, SEGMENT};
use crate::error::Result;
use crate::memory::{Memory, WorkRing};

pub type Sges = SmallVec<[Sge; 4]>;

/// Of a QP or an SRQ.
pub struct ReceiveQueue {
    pub ring: WorkRing,
    doorbell_record: u64,
    /// How many have been read. It wraps, as the guest's count does.
    taken: u16,
    /// How many of those have not completed.
    pub outstanding: u32,
    /// In an SRQ, the entry that comes next. Each names the one after it.
    head: Option<u16>,
}

impl ReceiveQueue {
    pub fn new(ring: WorkRing, doorbell_record: u64, is_shared: bool) -> Self {
        Self { ring, doorbell_record, taken: 0, outstanding: 0, head: is_shared.then_some(0) }
    }

    /// The most scatter entries that [`Self::take`] gives.
    pub fn max_sge(&self) -> u32 {
        MAX_SGE.min((self.ring.stride() / SEGMENT) as u32)
    }

    /// The next receive: the index for its completion, and its scatter list.
    pub fn take(&mut self, memory: &Memory) -> Option<(u16, Sges)> {
        let posted = memory.doorbell_record(self.doorbell_record).ok()? as u16;
        if posted == self.taken || self.outstanding >= self.ring.size() {
            return None;
        }
        let index = self.head.map_or(self.taken, |head| (u32::from(head) % self.ring.size()) as u16);
        (self.taken, self.outstanding) = (self.taken.wrapping_add(1), self.outstanding + 1);
        let sges = self.read(memory, index).ok().filter(|sges| sges.len() <= self.max_sge() as usize);
        // One that cannot be used keeps its place, and fails for its key when a message comes.
        let unusable =
            || [Sge { address: 0, length: u32::MAX, lkey: Lkey(Key(NO_KEY)) }].into_iter().collect();
        Some((index, sges.unwrap_or_else(unusable)))
    }

    fn read(&mut self, memory: &Memory, index: u16) -> Result<Sges> {
        let mut bytes = SmallVec::<[u8; 64]>::from_elem(0, self.ring.stride());
        memory.ram.read(self.ring.address(memory, index.into())?, &mut bytes)?;
        let mut segments = bytes.as_chunks().0.iter();
        if let Some(head) = &mut self.head {
            *head = segments.next().map_or(0, |link| Link::parse(link).next);
        }
        let entries = segments.map(Data::parse).take_while(|entry| entry.lkey != NO_KEY);
        Ok(entries.filter(|entry| entry.length != 0).map(sge_of).collect())
    }

    pub fn note_completion(&mut self) {
        self.outstanding = self.outstanding.saturating_sub(1);
    }
}

pub fn sge_of(Data { address, length, lkey, .. }: Data) -> Sge {
    Sge { address, length, lkey: Lkey(Key(lkey)) }
}
