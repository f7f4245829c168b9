//! What every kind of QP has in the guest's memory.

use softib_hca::{PdHandle, Status};
use softib_wire::transport::Qpn;

use crate::abi::contexts::QpContext;
use crate::abi::entries::{Control, Cqe};
use crate::cq::error_entry;
use crate::error::Result;
use crate::memory::{Buffer, WorkRing};
use crate::objects::Objects;
use crate::receives::ReceiveQueue;
use crate::sends::SendQueue;

pub struct Queues {
    pub qpn: Qpn,
    pub pd: PdHandle,
    /// Only this page's doorbell starts its sends, so that one process in the guest cannot ring another's.
    pub uar: u32,
    pub send_cq: u32,
    pub recv_cq: u32,
    pub sends: SendQueue,
    pub receives: Receives,
}

pub enum Receives {
    Own(ReceiveQueue),
    /// The number of an SRQ.
    Shared(u32),
}

/// What a send's completion needs of it.
#[derive(Clone, Copy)]
pub struct Posted {
    pub index: u16,
    opcode: u8,
    is_signalled: bool,
}

impl Queues {
    pub fn new(objects: &mut Objects, qpn: Qpn, context: &QpContext) -> Result<Self> {
        objects.cqs.require(context.send_cq).and(objects.cqs.require(context.recv_cq))?;
        let buffer = Buffer::new(context.page_list, context.log_page)?;
        let mut sq =
            WorkRing { buffer, offset: 0, log_size: context.sq_log_size, log_stride: context.sq_log_stride };
        let mut rq = WorkRing { log_size: context.rq_log_size, log_stride: context.rq_log_stride, ..sq };
        // The queue with the larger entries comes first, so that all are aligned.
        match !context.has_srq && rq.log_stride > sq.log_stride {
            true => sq.offset = rq.bytes(),
            false => rq.offset = sq.bytes(),
        }
        Ok(Self {
            qpn,
            pd: objects.domain(context.pd)?,
            uar: context.uar,
            send_cq: context.send_cq,
            recv_cq: context.recv_cq,
            sends: SendQueue { ring: sq, taken: 0 },
            receives: match context.has_srq {
                true => Receives::Shared(context.srq),
                false => Receives::Own(ReceiveQueue::new(rq, context.doorbell_record, false)),
            },
        })
    }

    /// Passes over the next send, whose first segment this is.
    pub fn pop_send(&mut self, control: &Control) -> Posted {
        Posted { index: self.sends.pop(), opcode: control.opcode, is_signalled: control.is_signalled }
    }

    pub fn complete_send(&self, objects: &mut Objects, send: Posted, status: Status, length: u32) {
        let Posted { index: wqe_index, opcode, is_signalled } = send;
        let entry = match status {
            Status::Success if !is_signalled => return,
            Status::Success => {
                Cqe { qpn: self.qpn, wqe_index, is_send: true, opcode, length, ..Cqe::default() }
            }
            _ => error_entry(self.qpn, wqe_index, true, status),
        };
        objects.complete(self.send_cq, &entry, false);
    }
}
