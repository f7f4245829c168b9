//! Queries of the device and its ports.

use softib_fabric::GID_TABLE_LEN;
use softib_hca::{Context, VerbError, limits};
use softib_wire::{Mtu, Speed};

use super::Call;
use super::abi::{DeviceAttributes, ExtendedDeviceAttributes, PortAttributes};
use crate::attributes::{firmware_version, model};

const CAPABILITIES: u32 = {
    const BAD_PKEY_COUNTER: u32 = 1 << 1;
    const BAD_QKEY_COUNTER: u32 = 1 << 2;
    const CURRENT_QP_STATE: u32 = 1 << 7;
    const PORT_ACTIVE_EVENT: u32 = 1 << 10;
    const SYSTEM_IMAGE_GUID: u32 = 1 << 11;
    const RNR_NAK: u32 = 1 << 12;
    const WINDOWS: u32 = 1 << 17;
    const MEMORY_EXTENSIONS: u32 = 1 << 21;
    const WINDOWS_TYPE_2B: u32 = 1 << 24;
    BAD_PKEY_COUNTER
        | BAD_QKEY_COUNTER
        | CURRENT_QP_STATE
        | PORT_ACTIVE_EVENT
        | SYSTEM_IMAGE_GUID
        | RNR_NAK
        | WINDOWS
        | MEMORY_EXTENSIONS
        | WINDOWS_TYPE_2B
};
/// Regions can be paged on demand, and one can cover the whole address space.
const PAGING: u64 = 1 | 1 << 1;
/// The operations of RC, UC and UD that can use such regions: all of them.
const PAGED_OPERATIONS: [u32; 3] = {
    const SEND: u32 = 1;
    const RECEIVE: u32 = 1 << 1;
    const WRITE: u32 = 1 << 2;
    const READ: u32 = 1 << 3;
    const ATOMIC: u32 = 1 << 4;
    const SHARED_RECEIVE: u32 = 1 << 5;
    const ATOMIC_WRITE: u32 = 1 << 7;
    const MESSAGES: u32 = SEND | RECEIVE | SHARED_RECEIVE;
    [MESSAGES | WRITE | READ | ATOMIC | ATOMIC_WRITE, MESSAGES | WRITE, MESSAGES]
};
/// Atomics are atomic among themselves, and not with respect to the processor.
const ATOMIC_HCA: u32 = 1;
/// A port's capability and its flag, both of which only RoCE has.
const IP_BASED_GIDS: u32 = 1 << 26;
const GRH_REQUIRED: u8 = 1;

fn attributes(context: &Context) -> DeviceAttributes {
    let node = context.device.node();
    let (vendor_id, part_id) = model(&node);
    let [major, minor, patch] = firmware_version(&node).0.map(u64::from);
    DeviceAttributes {
        fw_ver: major << 32 | minor << 16 | patch,
        node_guid: node.guid.0.to_be_bytes(),
        sys_image_guid: node.system_guid.0.to_be_bytes(),
        max_mr_size: u64::MAX,
        page_size_cap: !(rustix::param::page_size() as u64 - 1),
        vendor_id,
        vendor_part_id: part_id.into(),
        max_qp: limits::MAX_QP,
        max_qp_wr: limits::MAX_WR,
        device_cap_flags: CAPABILITIES,
        max_sge: limits::MAX_SGE,
        max_sge_rd: limits::MAX_SGE,
        max_cq: limits::MAX_CQ,
        max_cqe: limits::MAX_CQE,
        max_mr: limits::MAX_KEYS,
        max_pd: limits::MAX_PD,
        max_qp_rd_atom: limits::MAX_READS.into(),
        max_res_rd_atom: u32::from(limits::MAX_READS) * limits::MAX_QP,
        max_qp_init_rd_atom: limits::MAX_READS.into(),
        atomic_cap: ATOMIC_HCA,
        max_mw: limits::MAX_KEYS,
        max_mcast_grp: limits::MAX_ATTACHMENTS,
        max_mcast_qp_attach: limits::MAX_QP,
        max_total_mcast_qp_attach: limits::MAX_ATTACHMENTS,
        max_ah: limits::MAX_AH,
        max_srq: limits::MAX_SRQ,
        max_srq_wr: limits::MAX_WR,
        max_srq_sge: limits::MAX_SGE,
        max_pkeys: context.device.fabric().pkey_table_len(),
        local_ca_ack_delay: softib_verbs::ACK_DELAY,
        phys_port_cnt: node.port_count,
        ..DeviceAttributes::default()
    }
}

pub(super) fn query(call: &Call<'_>) -> Result<(), VerbError> {
    call.command.respond(attributes(call.context))
}

pub(super) fn query_extended(call: &Call<'_>) -> Result<(), VerbError> {
    call.command.respond(ExtendedDeviceAttributes {
        base: attributes(call.context),
        response_length: size_of::<ExtendedDeviceAttributes>() as u32,
        odp_general_caps: PAGING,
        odp_transport_caps: PAGED_OPERATIONS,
        device_cap_flags_ex: CAPABILITIES.into(),
        ..ExtendedDeviceAttributes::default()
    })
}

pub(super) fn query_port(call: &Call<'_>) -> Result<(), VerbError> {
    call.command.respond(port_attributes(call.context, call.command.read()?)?.0)
}

pub(super) fn port_attributes(context: &Context, number: u8) -> Result<(PortAttributes, Speed), VerbError> {
    let (port, [bad_pkey_cntr, qkey_viol_cntr]) = context.device.port(number)?;
    let fabric = context.device.fabric();
    let (capabilities, flags) = if fabric.is_ethernet() { (IP_BASED_GIDS, GRH_REQUIRED) } else { (0, 0) };
    let attributes = PortAttributes {
        port_cap_flags: port.capability_mask | capabilities,
        max_msg_sz: limits::MAX_MESSAGE,
        bad_pkey_cntr,
        qkey_viol_cntr,
        gid_tbl_len: GID_TABLE_LEN.into(),
        pkey_tbl_len: fabric.pkey_table_len(),
        lid: port.lid.0,
        sm_lid: port.sm_lid.0,
        state: port.state as u8,
        max_mtu: Mtu::B4096 as u8,
        active_mtu: port.mtu as u8,
        lmc: port.lmc,
        max_vl_num: port.vl_cap,
        sm_sl: port.sm_sl.get(),
        subnet_timeout: port.subnet_timeout,
        active_width: port.rate.width.bit(),
        // The field has no bit for XDR, and Linux too reports NDR in it.
        active_speed: 1 << port.rate.speed.min(Speed::Ndr) as u8,
        phys_state: port.physical as u8,
        link_layer: fabric.link_layer() as u8,
        flags,
        ..PortAttributes::default()
    };
    Ok((attributes, port.rate.speed))
}
