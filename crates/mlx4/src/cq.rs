//! The guest's completion queues.

use std::collections::HashMap;

use softib_hca::Status;
use softib_hca::limits::MAX_CQ;
use softib_wire::transport::Qpn;

use crate::abi::command;
use crate::abi::contexts::CqContext;
use crate::abi::entries::{Cqe, Eqe, cqe_opcode, event};
use crate::eq::Eqs;
use crate::error::{Refusal, Result, check_limit};
use crate::memory::{Buffer, EntryRing, Memory};

#[derive(Default)]
pub struct Cqs(HashMap<u32, Cq>);

struct Cq {
    ring: EntryRing,
    uar: u32,
    eq: u32,
    doorbell_record: u64,
    arming: Arming,
    /// How many entries there were, up to the last that was solicited or an error.
    last_solicited: Option<u32>,
    /// The same, up to the last that marks a resize.
    last_resize: Option<u32>,
    has_failed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Arming {
    Nothing,
    Solicited,
    Everything,
}

/// Why a CQ has just become useless.
pub enum CqFailure {
    Overrun { size: u32 },
    Unreachable(Refusal),
}

/// The entry for a request that has failed.
pub fn error_entry(qpn: Qpn, wqe_index: u16, is_send: bool, status: Status) -> Cqe {
    let syndrome = match status {
        Status::LocalAccess => 0x11,
        Status::RemoteInvalidRequest => 0x12,
        Status::RemoteAccess => 0x13,
        Status::RemoteOperation => 0x14,
        Status::RetryExceeded => 0x15,
        Status::RnrRetryExceeded => 0x16,
        // The rest have the numbers that verbs give them.
        _ => status as u8,
    };
    Cqe { qpn, wqe_index, is_send, syndrome, opcode: cqe_opcode::ERROR, ..Cqe::default() }
}

impl Cqs {
    pub fn create(&mut self, memory: &Memory, number: u32, context: &CqContext) -> Result<()> {
        check_limit("the count of CQs", self.0.len() as u64 + 1, MAX_CQ.into())?;
        if self.0.contains_key(&number) {
            return Err(Refusal::exists("CQ", number));
        }
        let cq = Cq {
            ring: EntryRing::new(
                memory,
                Buffer::new(context.page_list, context.log_page)?,
                context.log_size,
                0,
            )?,
            uar: context.uar,
            eq: context.eq.into(),
            doorbell_record: context.doorbell_record,
            arming: Arming::Nothing,
            last_solicited: None,
            last_resize: None,
            has_failed: false,
        };
        self.0.insert(number, cq);
        Ok(())
    }

    pub fn destroy(&mut self, number: u32) -> Result<()> {
        self.0.remove(&number).map(drop).ok_or_else(|| Refusal::unknown("CQ", number))
    }

    /// Fails unless a QP can be given the CQ.
    pub fn require(&self, number: u32) -> Result<()> {
        match self.0.get(&number).ok_or_else(|| Refusal::unknown("CQ", number))?.has_failed {
            true => {
                Err(Refusal::new(command::Status::BadResourceState, "the CQ has overrun; create another"))
            }
            false => Ok(()),
        }
    }

    /// Moves a CQ to other pages. The driver itself copies the entries that it has not polled.
    pub fn resize(&mut self, memory: &Memory, number: u32, context: &CqContext) -> Result<()> {
        self.require(number)?;
        let cq = self.0.get_mut(&number).ok_or_else(|| Refusal::unknown("CQ", number))?;
        let unread = cq.ring.unread(memory.doorbell_record(cq.doorbell_record)?);
        if unread >= cq.ring.size.min(1 << context.log_size) {
            return Err(Refusal::new(command::Status::BadSize, format!("the CQ holds {unread} completions")));
        }
        let buffer = Buffer::new(context.page_list, context.log_page)?;
        let ring = EntryRing::new(memory, buffer, context.log_size, cq.ring.produced.wrapping_add(1))?;
        cq.ring.push(memory, Cqe { opcode: cqe_opcode::RESIZE, ..Cqe::default() }.emit())?;
        (cq.last_resize, cq.ring) = (Some(ring.produced), ring);
        Ok(())
    }

    /// An entry for a CQ that is gone, or has failed, is lost.
    pub fn push(
        &mut self,
        (memory, eqs): (&Memory, &mut Eqs),
        number: u32,
        entry: &Cqe,
        is_solicited: bool,
    ) -> std::result::Result<(), CqFailure> {
        let Some(cq) = self.0.get_mut(&number).filter(|cq| !cq.has_failed) else { return Ok(()) };
        if let Err(failure) = cq.write(memory, entry) {
            let status = match failure {
                CqFailure::Overrun { .. } => event::CQ_OVERRUN,
                CqFailure::Unreachable(_) => event::CQ_UNREACHABLE,
            };
            cq.has_failed = true;
            eqs.raise(memory, Eqe { kind: event::CQ_ERROR, object: number, status, ..Eqe::default() });
            return Err(failure);
        }
        let is_solicited = is_solicited || entry.opcode == cqe_opcode::ERROR;
        cq.last_solicited = is_solicited.then_some(cq.ring.produced).or(cq.last_solicited);
        if cq.arming >= if is_solicited { Arming::Solicited } else { Arming::Everything } {
            cq.notify((memory, eqs), number);
        }
        Ok(())
    }

    /// Asks for an event. As on any Mellanox adapter, entries after the first `polled` raise it at once.
    pub fn arm(&mut self, (memory, eqs): (&Memory, &mut Eqs), uar: u32, request: u32, polled: u32) {
        let number = request & 0xff_ffff;
        let Some(cq) = self.0.get_mut(&number).filter(|cq| cq.uar == uar) else { return };
        let (arming, is_due) = match request >> 24 & 3 {
            1 => (Arming::Solicited, cq.is_unread(cq.last_solicited, polled)),
            _ => (Arming::Everything, cq.ring.unread(polled) != 0),
        };
        cq.arming = cq.arming.max(arming);
        if is_due {
            cq.notify((memory, eqs), number);
        }
    }
}

impl Cq {
    /// Whether the `count`th entry comes after the first `polled`.
    fn is_unread(&self, count: Option<u32>, polled: u32) -> bool {
        count.is_some_and(|count| self.ring.unread(count) < self.ring.unread(polled))
    }

    fn write(&mut self, memory: &Memory, entry: &Cqe) -> std::result::Result<(), CqFailure> {
        let polled = memory.doorbell_record(self.doorbell_record).map_err(CqFailure::Unreachable)?;
        // One place is kept for the mark of a resize, which the driver counts as polled only with the next entry.
        let held = self.ring.unread(polled) - u32::from(self.is_unread(self.last_resize, polled));
        if held >= self.ring.size - 1 {
            return Err(CqFailure::Overrun { size: self.ring.size - 1 });
        }
        self.ring.push(memory, entry.emit()).map_err(CqFailure::Unreachable)
    }

    fn notify(&mut self, (memory, eqs): (&Memory, &mut Eqs), number: u32) {
        self.arming = Arming::Nothing;
        eqs.push(memory, self.eq, Eqe { kind: event::COMPLETION, object: number, ..Eqe::default() });
    }
}
