//! Between a QP's context and the attributes that verbs have.

use softib_hca::limits::MAX_READS;
use softib_hca::{
    Access, Address, AttributeMask, GlobalRoute, QpAttributes, QpDescription, QpKind, QpState,
    transition_attributes,
};
use softib_wire::Mtu;

use crate::abi::command::{Status, opcode};
use crate::abi::contexts::{QpContext, optional};
use crate::error::{Refusal, Result};

const DRAINING: u8 = 7;
/// With no alternate paths, every QP is in this state.
const MIGRATED: u8 = 3;

/// A command's change of state.
#[derive(Clone, Copy)]
pub struct Transition {
    /// `None` is any.
    pub from: Option<QpState>,
    pub to: QpState,
}

impl Transition {
    pub fn of(command: u16) -> Option<Self> {
        use QpState::*;
        let (from, to) = match command {
            opcode::RST2INIT_QP => (Some(Reset), Init),
            opcode::INIT2INIT_QP => (Some(Init), Init),
            opcode::INIT2RTR_QP => (Some(Init), Rtr),
            opcode::RTR2RTS_QP => (Some(Rtr), Rts),
            opcode::RTS2RTS_QP => (Some(Rts), Rts),
            opcode::SQERR2RTS_QP => (Some(Sqe), Rts),
            opcode::RTS2SQD_QP => (Some(Rts), Sqd),
            opcode::SQD2SQD_QP => (Some(Sqd), Sqd),
            opcode::SQD2RTS_QP => (Some(Sqd), Rts),
            opcode::TO_ERR_QP => (None, Error),
            opcode::TO_RST_QP => (None, Reset),
            _ => return None,
        };
        Some(Self { from, to })
    }

    pub fn check(self, state: QpState) -> Result<()> {
        match self.from.map_or(state != QpState::Reset || self.to == state, |from| from == state) {
            true => Ok(()),
            false => Err(Refusal::new(Status::BadQpState, format!("the QP is in state {state}"))),
        }
    }
}

/// The attributes that a change sets. The driver marks some that it does not take, and those are ignored.
pub fn mask_for(kind: QpKind, (from, to): (QpState, QpState), context: &QpContext) -> AttributeMask {
    use AttributeMask as M;
    let marks = [
        (optional::ALTERNATE_PATH, M::ALT_PATH),
        (optional::RIGHTS, M::ACCESS_FLAGS),
        (optional::PKEY_INDEX, M::PKEY_INDEX),
        (optional::QKEY, M::QKEY),
        (optional::RNR_TIMER, M::MIN_RNR_TIMER),
        (optional::PATH, M::AV),
        (optional::MAX_READS, M::MAX_QP_RD_ATOMIC),
        (optional::MAX_DEST_READS, M::MAX_DEST_RD_ATOMIC),
        (optional::RETRY_COUNT, M::RETRY_CNT),
        (optional::RNR_RETRY, M::RNR_RETRY),
        (optional::TIMEOUT, M::TIMEOUT),
        (optional::PORT, M::PORT),
    ];
    let marked = marks.into_iter().filter(|(bits, _)| context.optional & bits != 0).map(|(_, flag)| flag);
    let (required, allowed) = transition_attributes(kind, from, to).unwrap_or((M::empty(), M::empty()));
    M::STATE | required | allowed & (M::from_iter(marked) | M::EN_SQD_ASYNC_NOTIFY)
}

pub fn attributes_of(context: &QpContext) -> QpAttributes {
    let QpContext { dgid, flow_label, sgid_index, hop_limit, traffic_class, dlid, sl, static_rate, .. } =
        *context;
    let (port, reads) = (1 + u8::from(context.is_on_second_port), |log: u8| MAX_READS.min(1 << log));
    let global =
        context.is_global.then_some(GlobalRoute { dgid, flow_label, sgid_index, hop_limit, traffic_class });
    let rights = [
        (context.takes_reads, Access::REMOTE_READ),
        (context.takes_writes, Access::REMOTE_WRITE),
        (context.takes_atomics, Access::REMOTE_ATOMIC),
    ];
    QpAttributes {
        access: rights.into_iter().filter(|(is_given, _)| *is_given).map(|(_, right)| right).collect(),
        pkey_index: context.pkey_index,
        port,
        qkey: context.qkey,
        address: Address { port, dlid, sl, source_path_bits: context.path_bits, static_rate, global },
        path_mtu: Mtu::from_code(context.mtu),
        timeout: context.timeout,
        retry_count: context.retry_count,
        rnr_retry: context.rnr_retry,
        min_rnr_timer: context.min_rnr_timer,
        rq_psn: context.rq_psn,
        sq_psn: context.sq_psn,
        max_rd_atomic: reads(context.log_max_reads),
        max_dest_rd_atomic: reads(context.log_max_dest_reads),
        dest_qpn: context.dest_qpn,
        ..QpAttributes::default()
    }
}

/// For QUERY_QP.
pub fn context_of(QpDescription { attributes, draining, .. }: &QpDescription) -> QpContext {
    let (address, log) = (attributes.address, |reads: u8| reads.max(1).ilog2() as u8);
    let GlobalRoute { dgid, flow_label, sgid_index, hop_limit, traffic_class } =
        address.global.unwrap_or_default();
    QpContext {
        state: if *draining { DRAINING } else { state_code(attributes.state) },
        migration_state: MIGRATED,
        mtu: attributes.path_mtu.unwrap_or(Mtu::B4096) as u8,
        dest_qpn: attributes.dest_qpn,
        pkey_index: attributes.pkey_index,
        is_global: address.global.is_some(),
        path_bits: address.source_path_bits,
        dlid: address.dlid,
        timeout: attributes.timeout,
        sgid_index,
        static_rate: address.static_rate,
        hop_limit,
        traffic_class,
        flow_label,
        dgid,
        is_on_second_port: attributes.port == 2,
        sl: address.sl,
        log_max_reads: log(attributes.max_rd_atomic),
        retry_count: attributes.retry_count,
        rnr_retry: attributes.rnr_retry,
        sq_psn: attributes.sq_psn,
        log_max_dest_reads: log(attributes.max_dest_rd_atomic),
        takes_reads: attributes.access.contains(Access::REMOTE_READ),
        takes_writes: attributes.access.contains(Access::REMOTE_WRITE),
        takes_atomics: attributes.access.contains(Access::REMOTE_ATOMIC),
        min_rnr_timer: attributes.min_rnr_timer,
        rq_psn: attributes.rq_psn,
        qkey: attributes.qkey,
        ..QpContext::default()
    }
}

/// The adapter has SQE and SQD the other way round.
pub fn state_code(state: QpState) -> u8 {
    match state {
        QpState::Sqe => QpState::Sqd as u8,
        QpState::Sqd => QpState::Sqe as u8,
        _ => state as u8,
    }
}
