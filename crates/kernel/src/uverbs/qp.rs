//! Commands for queue pairs.

use rustix::io::Errno;
use softib_hca::{
    Access, Address, AttributeMask, Capacity, GlobalRoute, Group, QpAttributes, QpHandle, QpKind, QpRequest,
    QpState, VerbError,
};
use softib_sys::privileges::{CapabilitySet, is_capable};
use softib_wire::transport::{Psn, Qpn};
use softib_wire::{Gid, Lid, Mtu, Sl};

use super::abi::{
    Attachment, CreateQp, CreatedQp, Destination, ExtendedCreateQp, ExtendedCreatedQp, ModifyQp, QpCapacity,
    QpNumbers, QueriedQp,
};
use super::daemon::IDLE_RING;
use super::{Call, EventCounts, ObjectKind, acknowledgements};

pub(super) fn create(call: &Call<'_>) -> Result<(), VerbError> {
    let base = create_from(call, call.command.read()?)?;
    call.command.respond(CreatedQp { base, rings: [IDLE_RING; 2] })
}

/// The library sends this whenever the program names creation flags, even none.
pub(super) fn create_extended(call: &Call<'_>) -> Result<(), VerbError> {
    let request: ExtendedCreateQp = call.command.read()?;
    if request.comp_mask != 0 || request.flags != 0 {
        return Err(VerbError::unsupported("QP creation flags or indirection tables"));
    }
    call.command.respond(ExtendedCreatedQp {
        base: create_from(call, request.base)?,
        comp_mask: 0,
        response_length: std::mem::offset_of!(ExtendedCreatedQp, rings) as u32,
        rings: [IDLE_RING; 2],
    })
}

fn create_from(call: &Call<'_>, request: CreateQp) -> Result<QpNumbers, VerbError> {
    let kind = QpKind::from_code(request.qp_type).ok_or_else(|| {
        VerbError::unsupported(format_args!("QP type {}, only RC, UC and UD", request.qp_type))
    })?;
    call.program.adopt(ObjectKind::Qp, request.user_handle)?;
    // The provider sets a CQ's extended functions only after creating it, so they are replaced now.
    for cq in [request.send_cq, request.recv_cq] {
        call.program.adopt(ObjectKind::Cq, call.context.cqs.user_handle(cq)?)?;
    }
    let handle = call.context.qps.create(&QpRequest {
        kind,
        pd: request.pd,
        send_cq: request.send_cq,
        recv_cq: request.recv_cq,
        srq: (request.is_srq != 0).then_some(request.srq),
        capacity: request.capacity.into(),
        operations: call.program.send_operations(request.user_handle),
        signal_all: request.sq_sig_all != 0,
        user_handle: request.user_handle,
    })?;
    let qp = call.context.qps.describe(handle)?;
    Ok(QpNumbers { handle, qpn: qp.qpn.get(), capacity: qp.capacity.into(), reserved: 0 })
}

pub(super) fn modify(call: &Call<'_>) -> Result<(), VerbError> {
    let request: ModifyQp = call.command.read()?;
    call.qpn.set(call.context.qps.qpn(request.qp));
    let mask = AttributeMask::from_bits_retain(request.mask);
    let state = |flag, code| {
        let unknown = || VerbError::invalid(format!("there is no QP state {code}"));
        mask.contains(flag).then(|| QpState::from_code(code).ok_or_else(unknown)).transpose()
    };
    if mask.contains(AttributeMask::PATH_MIG_STATE) && request.path_mig_state != 0 {
        return Err(VerbError::unsupported("path migration"));
    }
    let is_controlled = mask.contains(AttributeMask::QKEY) && request.qkey >> 31 == 1;
    if is_controlled && call.context.device.model.is_mlx5() && !is_capable(CapabilitySet::NET_RAW) {
        let why = format!(
            "the Q_Key {:#x} has its top bit set, which needs CAP_NET_RAW; clear that bit",
            request.qkey
        );
        return Err(VerbError::new(Errno::PERM, why));
    }
    let attributes = QpAttributes {
        state: state(AttributeMask::STATE, request.state)?.unwrap_or(QpState::Reset),
        notify_when_drained: request.en_sqd_async_notify != 0,
        access: Access::from_bits_retain(request.access),
        pkey_index: request.pkey_index,
        port: request.port,
        qkey: request.qkey,
        address: request.dest.into(),
        path_mtu: Mtu::from_code(request.path_mtu),
        timeout: request.timeout,
        retry_count: request.retry_cnt,
        rnr_retry: request.rnr_retry,
        min_rnr_timer: request.min_rnr_timer,
        rq_psn: Psn::new(request.rq_psn),
        sq_psn: Psn::new(request.sq_psn),
        max_rd_atomic: request.max_rd_atomic,
        max_dest_rd_atomic: request.max_dest_rd_atomic,
        dest_qpn: Qpn::new(request.dest_qpn),
    };
    call.context.qps.modify(
        request.qp,
        mask,
        &attributes,
        state(AttributeMask::CUR_STATE, request.cur_state)?,
    )
}

pub(super) fn query(call: &Call<'_>) -> Result<(), VerbError> {
    let qp = call.context.qps.query(call.command.read()?)?;
    let attributes = qp.attributes;
    call.command.respond(QueriedQp {
        dest: attributes.address.into(),
        capacity: qp.capacity.into(),
        qkey: attributes.qkey,
        rq_psn: attributes.rq_psn.get(),
        sq_psn: attributes.sq_psn.get(),
        dest_qpn: attributes.dest_qpn.get(),
        access: attributes.access.bits(),
        pkey_index: attributes.pkey_index,
        state: attributes.state as u8,
        cur_state: attributes.state as u8,
        path_mtu: attributes.path_mtu.map_or(0, |mtu| mtu as u8),
        sq_draining: qp.draining.into(),
        max_rd_atomic: attributes.max_rd_atomic,
        max_dest_rd_atomic: attributes.max_dest_rd_atomic,
        min_rnr_timer: attributes.min_rnr_timer,
        port: attributes.port,
        timeout: attributes.timeout,
        retry_cnt: attributes.retry_count,
        rnr_retry: attributes.rnr_retry,
        sq_sig_all: qp.signal_all.into(),
        ..QueriedQp::default()
    })
}

pub(super) fn destroy(call: &Call<'_>) -> Result<(), VerbError> {
    let handle = call.command.read()?;
    let qp = call.context.qps.describe(handle)?;
    let read = EventCounts { completion: 0, asynchronous: call.context.qps.destroy(handle)? };
    call.qpn.set(Some(qp.qpn));
    acknowledgements::watch(call, ObjectKind::Qp, qp.user_handle, read);
    call.command.respond(read.asynchronous)
}

pub(super) fn attach(call: &Call<'_>) -> Result<(), VerbError> {
    let (qp, group) = attachment(call)?;
    call.context.qps.attach(qp, group)
}

pub(super) fn detach(call: &Call<'_>) -> Result<(), VerbError> {
    let (qp, group) = attachment(call)?;
    call.context.qps.detach(qp, group)
}

fn attachment(call: &Call<'_>) -> Result<(QpHandle, Group), VerbError> {
    let request: Attachment = call.command.read()?;
    call.qpn.set(call.context.qps.qpn(request.qp));
    Ok((request.qp, Group { mlid: Lid(request.mlid), mgid: Gid::from_bytes(request.mgid) }))
}

impl From<QpCapacity> for Capacity {
    fn from(capacity: QpCapacity) -> Self {
        Self {
            send_wr: capacity.max_send_wr,
            recv_wr: capacity.max_recv_wr,
            send_sge: capacity.max_send_sge,
            recv_sge: capacity.max_recv_sge,
            inline_data: capacity.max_inline_data,
        }
    }
}

impl From<Capacity> for QpCapacity {
    fn from(capacity: Capacity) -> Self {
        Self {
            max_send_wr: capacity.send_wr,
            max_recv_wr: capacity.recv_wr,
            max_send_sge: capacity.send_sge,
            max_recv_sge: capacity.recv_sge,
            max_inline_data: capacity.inline_data,
        }
    }
}

impl From<Destination> for Address {
    fn from(destination: Destination) -> Self {
        Self {
            port: destination.port,
            dlid: Lid(destination.dlid),
            sl: Sl::new(destination.sl),
            source_path_bits: destination.src_path_bits,
            static_rate: destination.static_rate,
            global: (destination.is_global != 0).then(|| GlobalRoute {
                dgid: Gid::from_bytes(destination.dgid),
                flow_label: destination.flow_label,
                sgid_index: destination.sgid_index,
                hop_limit: destination.hop_limit,
                traffic_class: destination.traffic_class,
            }),
        }
    }
}

impl From<Address> for Destination {
    fn from(address: Address) -> Self {
        let route = address.global.unwrap_or_default();
        Self {
            dgid: route.dgid.to_bytes(),
            flow_label: route.flow_label,
            dlid: address.dlid.0,
            reserved: 0,
            sgid_index: route.sgid_index,
            hop_limit: route.hop_limit,
            traffic_class: route.traffic_class,
            sl: address.sl.get(),
            src_path_bits: address.source_path_bits,
            static_rate: address.static_rate,
            is_global: address.global.is_some().into(),
            port: address.port,
        }
    }
}
