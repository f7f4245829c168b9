//! The structures of `rdma/ib_user_verbs.h` and `rdma/rdma_user_rxe.h`.
//!
//! A command's leading response pointer is left out: the decoder takes it off.

use softib_verbs::{CqHandle, PdHandle, QpHandle, SrqHandle};
use zerocopy::{FromBytes, Immutable, IntoBytes};

macro_rules! structs {
    ($($(#[$meta:meta])* $name:ident($size:literal) { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }
        const _: () = assert!(size_of::<$name>() == $size);
    )*};
}

// `enum ib_uverbs_write_cmds`.
pub const GET_CONTEXT: u32 = 0;
pub const QUERY_DEVICE: u32 = 1;
pub const QUERY_PORT: u32 = 2;
pub const ALLOC_PD: u32 = 3;
pub const DEALLOC_PD: u32 = 4;
pub const CREATE_AH: u32 = 5;
pub const DESTROY_AH: u32 = 8;
pub const REG_MR: u32 = 9;
pub const DEREG_MR: u32 = 13;
pub const ALLOC_MW: u32 = 14;
pub const DEALLOC_MW: u32 = 16;
pub const CREATE_COMP_CHANNEL: u32 = 17;
pub const CREATE_CQ: u32 = 18;
pub const RESIZE_CQ: u32 = 19;
pub const DESTROY_CQ: u32 = 20;
pub const CREATE_QP: u32 = 24;
pub const QUERY_QP: u32 = 25;
pub const MODIFY_QP: u32 = 26;
pub const DESTROY_QP: u32 = 27;
pub const ATTACH_MCAST: u32 = 30;
pub const DETACH_MCAST: u32 = 31;
pub const CREATE_SRQ: u32 = 32;
pub const MODIFY_SRQ: u32 = 33;
pub const QUERY_SRQ: u32 = 34;
pub const DESTROY_SRQ: u32 = 35;
pub const CREATE_XSRQ: u32 = 39;

/// Set beside the number of a command that has an extended header.
pub const EXTENDED: u32 = 1 << 31;

// `rdma/rdma_user_ioctl_cmds.h` and `rdma/ib_user_ioctl_cmds.h`.
pub const IOCTL: u32 = rustix::ioctl::opcode::read_write::<IoctlHeader>(0x1b, 1) as _;
pub const OBJECT_DEVICE: u16 = 0;
pub const METHOD_QUERY_PORT: u16 = 2;
pub const ATTR_QUERY_PORT_PORT_NUM: u16 = 0;
pub const ATTR_QUERY_PORT_RESP: u16 = 1;

structs! {
    IoctlHeader(24) { length: u16, object: u16, method: u16, attributes: u16, reserved: [u64; 2] }
    /// `data` is a small value itself, or the address of `length` bytes.
    IoctlAttribute(16) { id: u16, length: u16, flags: u16, reserved: u16, data: u64 }
    QueryPortCall(56) { header: IoctlHeader, port: IoctlAttribute, response: IoctlAttribute }
    ExtendedPortAttributes(48) { base: PortAttributes, port_cap_flags2: u16, reserved: u16, active_speed_ex: u32 }

    Header(8) { command: u32, in_words: u16, out_words: u16 }
    ExtendedHeader(16) { response: u64, provider_in_words: u16, provider_out_words: u16, reserved: u32 }
    /// Where the provider is to map a ring.
    MapInfo(16) { offset: u64, size: u32, pad: u32 }

    DeviceAttributes(176) {
        fw_ver: u64, node_guid: [u8; 8], sys_image_guid: [u8; 8], max_mr_size: u64, page_size_cap: u64,
        vendor_id: u32, vendor_part_id: u32, hw_ver: u32, max_qp: u32, max_qp_wr: u32, device_cap_flags: u32,
        max_sge: u32, max_sge_rd: u32, max_cq: u32, max_cqe: u32, max_mr: u32, max_pd: u32,
        max_qp_rd_atom: u32, max_ee_rd_atom: u32, max_res_rd_atom: u32, max_qp_init_rd_atom: u32,
        max_ee_init_rd_atom: u32, atomic_cap: u32, max_ee: u32, max_rdd: u32, max_mw: u32,
        max_raw_ipv6_qp: u32, max_raw_ethy_qp: u32, max_mcast_grp: u32, max_mcast_qp_attach: u32,
        max_total_mcast_qp_attach: u32, max_ah: u32, max_fmr: u32, max_map_per_fmr: u32,
        max_srq: u32, max_srq_wr: u32, max_srq_sge: u32,
        max_pkeys: u16, local_ca_ack_delay: u8, phys_port_cnt: u8, reserved: [u8; 4],
    }
    ExtendedDeviceAttributes(232) {
        base: DeviceAttributes, comp_mask: u32, response_length: u32,
        odp_general_caps: u64, odp_transport_caps: [u32; 3], odp_reserved: u32,
        timestamp_mask: u64, hca_core_clock: u64, device_cap_flags_ex: u64,
    }
    PortAttributes(40) {
        port_cap_flags: u32, max_msg_sz: u32, bad_pkey_cntr: u32, qkey_viol_cntr: u32, gid_tbl_len: u32,
        pkey_tbl_len: u16, lid: u16, sm_lid: u16, state: u8, max_mtu: u8, active_mtu: u8, lmc: u8,
        max_vl_num: u8, sm_sl: u8, subnet_timeout: u8, init_type_reply: u8, active_width: u8,
        active_speed: u8, phys_state: u8, link_layer: u8, flags: u8, reserved: u8,
    }

    RegisterMr(32) { start: u64, length: u64, hca_va: u64, pd: PdHandle, access: u32 }
    AllocMw(8) { pd: PdHandle, kind: u8, reserved: [u8; 3] }
    CreateAh(48) {
        user_handle: u64, pd: PdHandle, reserved: u32,
        dgid: [u8; 16], flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8, grh_reserved: u8,
        dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port: u8, attr_reserved: u8,
    }

    CreateCq(24) { user_handle: u64, cqe: u32, comp_vector: u32, comp_channel: i32, reserved: u32 }
    CreateSrq(24) { user_handle: u64, pd: PdHandle, max_wr: u32, max_sge: u32, srq_limit: u32 }
    ModifySrq(16) { srq: SrqHandle, mask: u32, max_wr: u32, srq_limit: u32 }

    QpCapacity(20) { max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32 }
    CreateQp(48) {
        user_handle: u64, pd: PdHandle, send_cq: CqHandle, recv_cq: CqHandle, srq: SrqHandle, capacity: QpCapacity,
        sq_sig_all: u8, qp_type: u8, is_srq: u8, reserved: u8,
    }
    Attachment(24) { mgid: [u8; 16], qp: QpHandle, mlid: u16, reserved: u16 }
    ExtendedCreateQp(56) { base: CreateQp, comp_mask: u32, flags: u32 }
    QpNumbers(32) { handle: QpHandle, qpn: u32, capacity: QpCapacity, reserved: u32 }
    CreatedQp(64) { base: QpNumbers, rings: [MapInfo; 2] }
    ExtendedCreatedQp(72) { base: QpNumbers, comp_mask: u32, response_length: u32, rings: [MapInfo; 2] }
    Destination(32) {
        dgid: [u8; 16], flow_label: u32, dlid: u16, reserved: u16, sgid_index: u8, hop_limit: u8,
        traffic_class: u8, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port: u8,
    }
    ModifyQp(112) {
        dest: Destination, alt_dest: Destination, qp: QpHandle, mask: u32, qkey: u32, rq_psn: u32, sq_psn: u32,
        dest_qpn: u32, access: u32, pkey_index: u16, alt_pkey_index: u16, state: u8, cur_state: u8,
        path_mtu: u8, path_mig_state: u8, en_sqd_async_notify: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8,
        min_rnr_timer: u8, port: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8, alt_port: u8, alt_timeout: u8,
        reserved: [u8; 2],
    }
    QueriedQp(128) {
        dest: Destination, alt_dest: Destination, capacity: QpCapacity, qkey: u32, rq_psn: u32, sq_psn: u32,
        dest_qpn: u32, access: u32, pkey_index: u16, alt_pkey_index: u16, state: u8, cur_state: u8,
        path_mtu: u8, path_mig_state: u8, sq_draining: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8,
        min_rnr_timer: u8, port: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8, alt_port: u8, alt_timeout: u8,
        sq_sig_all: u8, reserved: [u8; 5],
    }
}
