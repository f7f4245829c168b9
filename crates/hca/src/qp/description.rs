//! What a program asks for when it creates a QP, and what it is told of one.

use softib_wire::transport::Qpn;

use crate::attributes::QpAttributes;
use crate::limits::{MAX_INLINE, MAX_SGE, MAX_WR};
use crate::verbs::{CqHandle, PdHandle, QpKind, SrqHandle, VerbError};

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub send_wr: u32,
    pub recv_wr: u32,
    pub send_sge: u32,
    pub recv_sge: u32,
    pub inline_data: u32,
}

impl Capacity {
    /// What a QP gets when it asks for `self`.
    pub(super) fn granted(self, has_srq: bool) -> Result<Self, VerbError> {
        let (recv_wr, recv_sge) = if has_srq { (0, 0) } else { (self.recv_wr, self.recv_sge.max(1)) };
        VerbError::check_limit("max_send_wr", self.send_wr, MAX_WR)?;
        VerbError::check_limit("max_recv_wr", recv_wr, MAX_WR)?;
        VerbError::check_limit("max_send_sge", self.send_sge, MAX_SGE)?;
        VerbError::check_limit("max_recv_sge", recv_sge, MAX_SGE)?;
        VerbError::check_limit("max_inline_data", self.inline_data, MAX_INLINE)?;
        let round = |count: u32| if count == 0 { 0 } else { count.next_power_of_two() };
        let (send_wr, recv_wr) = (round(self.send_wr), round(recv_wr));
        Ok(Self { send_wr, recv_wr, send_sge: self.send_sge.max(1), recv_sge, inline_data: self.inline_data })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct QpRequest {
    pub kind: QpKind,
    pub pd: PdHandle,
    pub send_cq: CqHandle,
    pub recv_cq: CqHandle,
    pub srq: Option<SrqHandle>,
    pub capacity: Capacity,
    pub signal_all: bool,
    pub user_handle: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct QpDescription {
    pub qpn: Qpn,
    pub capacity: Capacity,
    pub signal_all: bool,
    /// In state SQD, a request that had begun has not finished.
    pub draining: bool,
    pub attributes: QpAttributes,
}
