//! Event queues, and the interrupts that they raise.

use std::collections::{HashMap, VecDeque};

use crate::abi::VECTORS;
use crate::abi::contexts::EqContext;
use crate::abi::entries::Eqe;
use crate::error::{Refusal, Result, check_limit};
use crate::memory::{Buffer, EntryRing, Memory};

pub const LOG_MAX_EQS: u8 = 6;
/// Linux's queue for asynchronous events has 512 entries, and every QP may fail at once.
const MAX_BACKLOG: usize = 1 << 16;

#[derive(Default)]
pub struct Eqs {
    queues: HashMap<u32, Eq>,
    /// By the kind of event: the EQ that takes it.
    routes: HashMap<u8, u32>,
    /// A bit for each vector that is to be raised.
    interrupts: u32,
}

struct Eq {
    ring: EntryRing,
    consumed: u32,
    vector: u8,
    is_armed: bool,
    /// Events for which the ring has no room.
    backlog: VecDeque<Eqe>,
}

impl Eqs {
    pub fn create(&mut self, memory: &Memory, number: u32, context: &EqContext) -> Result<()> {
        check_limit("its number", number.into(), (1 << LOG_MAX_EQS) - 1)?;
        check_limit("its vector", context.vector.into(), (VECTORS - 1).into())?;
        if self.queues.contains_key(&number) {
            return Err(Refusal::exists("EQ", number));
        }
        let ring =
            EntryRing::new(memory, Buffer::new(context.page_list, context.log_page)?, context.log_size, 0)?;
        let eq = Eq { ring, consumed: 0, vector: context.vector, is_armed: true, backlog: VecDeque::new() };
        self.queues.insert(number, eq);
        Ok(())
    }

    pub fn destroy(&mut self, number: u32) -> Result<()> {
        self.queues.remove(&number).map(drop).ok_or_else(|| Refusal::unknown("EQ", number))
    }

    /// `kinds` has a bit for each kind of event. With no `eq` they are discarded.
    pub fn route(&mut self, kinds: u64, eq: Option<u32>) {
        for kind in (0..64).filter(|kind| kinds >> kind & 1 != 0) {
            match eq {
                Some(eq) => self.routes.insert(kind, eq),
                None => self.routes.remove(&kind),
            };
        }
    }

    /// Adds an asynchronous event to the EQ for its kind.
    pub fn raise(&mut self, memory: &Memory, event: Eqe) {
        if let Some(&number) = self.routes.get(&event.kind) {
            self.push(memory, number, event);
        }
    }

    pub fn push(&mut self, memory: &Memory, number: u32, event: Eqe) {
        if let Some(eq) = self.queues.get_mut(&number).filter(|eq| eq.backlog.len() < MAX_BACKLOG) {
            eq.backlog.push_back(event);
            self.interrupts |= eq.advance(memory);
        }
    }

    /// The driver says how many entries it has read, and may ask for an interrupt at the next.
    pub fn ring(&mut self, memory: &Memory, number: u32, doorbell: u32) {
        if let Some(eq) = self.queues.get_mut(&number) {
            (eq.consumed, eq.is_armed) = (doorbell, eq.is_armed || doorbell >> 31 != 0);
            self.interrupts |= eq.advance(memory);
        }
    }

    pub fn take_interrupt(&mut self) -> Option<u16> {
        let vector = (self.interrupts != 0).then(|| self.interrupts.trailing_zeros())?;
        self.interrupts &= !(1 << vector);
        Some(vector as u16)
    }
}

impl Eq {
    /// Writes what there is room for. Returns the bit of its vector if that is to be raised.
    fn advance(&mut self, memory: &Memory) -> u32 {
        while self.ring.unread(self.consumed) < self.ring.size
            && let Some(event) = self.backlog.pop_front()
        {
            // A guest that has taken an EQ's pages away cannot be told so.
            let _ = self.ring.push(memory, event.emit());
        }
        let raises = self.is_armed && self.ring.unread(self.consumed) != 0;
        self.is_armed &= !raises;
        u32::from(raises) << self.vector
    }
}
