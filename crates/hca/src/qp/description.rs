//! What a program asks for when it creates a QP, and what it is told of one.

use softib_wire::transport::Qpn;

use crate::attributes::QpAttributes;
use crate::limits::{MAX_INLINE, MAX_SGE, MAX_WR, Model};
use crate::mlx5::{self, SendOperations, SendSlot};
use crate::verbs::{CqHandle, PdHandle, QpKind, SrqHandle, VerbError};

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub send_wr: u32,
    pub recv_wr: u32,
    pub send_sge: u32,
    pub recv_sge: u32,
    pub inline_data: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct QpRequest {
    pub kind: QpKind,
    pub pd: PdHandle,
    pub send_cq: CqHandle,
    pub recv_cq: CqHandle,
    pub srq: Option<SrqHandle>,
    pub capacity: Capacity,
    /// What the program has declared in `send_ops_flags`, if it has.
    pub operations: Option<SendOperations>,
    pub signal_all: bool,
    pub user_handle: u64,
}

impl QpRequest {
    /// What the QP gets, and the bytes that its queues would lock on an adapter.
    pub(super) fn granted(&self, model: Model) -> Result<(Capacity, u64), VerbError> {
        let Capacity { send_wr, recv_wr, send_sge, recv_sge, inline_data } = self.capacity;
        let (recv_wr, recv_sge) = if self.srq.is_some() { (0, 0) } else { (recv_wr, recv_sge.max(1)) };
        let has_slots = model.is_mlx5() && send_wr != 0;
        let most_inline =
            if has_slots { SendSlot::most_inline_data(self.kind, self.operations) } else { MAX_INLINE };
        VerbError::check_limit("max_recv_wr", recv_wr, MAX_WR)?;
        VerbError::check_limit("max_send_sge", send_sge, MAX_SGE)?;
        VerbError::check_limit("max_recv_sge", recv_sge, MAX_SGE)?;
        VerbError::check_limit("max_inline_data", inline_data, most_inline)?;
        let slot = SendSlot::new(self.kind, self.operations, send_sge, inline_data);
        let round = |count: u32| if count == 0 { 0 } else { count.next_power_of_two() };
        let mut granted = Capacity { recv_wr: round(recv_wr), recv_sge, ..self.capacity };
        if has_slots {
            (granted.send_wr, granted.inline_data) = (slot.depth(send_wr)?, slot.inline_data());
        } else {
            VerbError::check_limit("max_send_wr", send_wr, MAX_WR)?;
            (granted.send_wr, granted.send_sge) = (round(send_wr), send_sge.max(1));
        }
        if model.is_mlx5() && recv_wr != 0 {
            let (places, entries) = mlx5::receive_queue(recv_wr, recv_sge);
            (granted.recv_wr, granted.recv_sge) = (places, entries.min(MAX_SGE));
        }
        Ok((granted, (slot.queue_bytes(send_wr) + mlx5::receive_queue_bytes(recv_wr, recv_sge)).into()))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct QpDescription {
    pub qpn: Qpn,
    pub user_handle: u64,
    pub capacity: Capacity,
    pub signal_all: bool,
    /// In state SQD, a request that had begun has not finished.
    pub draining: bool,
    pub attributes: QpAttributes,
}
