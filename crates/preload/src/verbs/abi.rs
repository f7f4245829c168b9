//! The public structures of `infiniband/verbs.h` that the data path reads. They are part of
//! libibverbs' stable interface, since programs inline the calls through them.
//!
//! Those that a program allocates are packed, with their padding spelled out: libiscsi, for one, keeps them unaligned.

use std::ffi::{c_int, c_uint, c_void};
use std::ops::Range;

use libc::{pthread_cond_t, pthread_mutex_t};
use softib_hca::{
    AhHandle, CqHandle, Lkey, MrHandle, PdHandle, QpHandle, RemoteAddress, Rkey, Sge, SrqHandle,
};

/// A function in one of the library's tables.
pub type Entry = *const c_void;

#[repr(C)]
pub struct IbvContext {
    device: *mut c_void,
    legacy: [Entry; 8],
    pub bind_mw: Entry,
    windows_and_legacy: [Entry; 2],
    pub poll_cq: Entry,
    pub req_notify_cq: Entry,
    legacy_cq_and_srq: [Entry; 7],
    pub post_srq_recv: Entry,
    legacy_qp: [Entry; 4],
    pub post_send: Entry,
    pub post_recv: Entry,
    legacy_rest: [Entry; 5],
    pub cmd_fd: c_int,
}

/// `struct verbs_context` ends in the context, and grows at its start. This many words come between
/// the start of each of these entries and the context.
pub const ADVISE_MR_BEFORE_CONTEXT: usize = 39;
pub const ALLOC_NULL_MR_BEFORE_CONTEXT: usize = 38;
pub const CREATE_QP_EX_BEFORE_CONTEXT: usize = 7;

/// The start of `struct ibv_qp_init_attr_ex`.
#[repr(C)]
pub struct QpInitAttributes {
    qp_context_and_queues: [*mut c_void; 4],
    capacity_type_and_signalling: [u32; 7],
    pub comp_mask: u32,
    domains: [*mut c_void; 2],
    pub flags: u32,
}

#[repr(C)]
pub struct IbvPd {
    pub context: *mut IbvContext,
    pub handle: PdHandle,
}

/// `struct ibv_cq_ex`, which begins as `struct ibv_cq`. The provider allocates it for both.
#[repr(C)]
pub struct IbvCq {
    pub context: *mut IbvContext,
    channel_and_cq_context: [*mut c_void; 2],
    pub handle: CqHandle,
    cqe: c_int,
    mutex: pthread_mutex_t,
    cond: pthread_cond_t,
    pub comp_events_completed: u32,
    pub async_events_completed: u32,
    comp_mask: u32,
    pub status: c_uint,
    pub wr_id: u64,
    /// From `start_poll` to `read_dlid_path_bits`.
    pub functions: [Entry; 13],
}

#[repr(C)]
pub struct IbvSrq {
    pub context: *mut IbvContext,
    srq_context_and_pd: [*mut c_void; 2],
    pub handle: SrqHandle,
    mutex: pthread_mutex_t,
    cond: pthread_cond_t,
    pub events_completed: u32,
}

/// `struct ibv_qp_ex`, which begins as `struct ibv_qp`. The provider allocates it for both, zeroed,
/// with room to spare after it.
#[repr(C)]
pub struct IbvQp {
    pub context: *mut IbvContext,
    qp_context_pd_and_queues: [*mut c_void; 5],
    pub handle: QpHandle,
    number_state_and_type: [u32; 3],
    mutex: pthread_mutex_t,
    cond: pthread_cond_t,
    pub events_completed: u32,
    comp_mask: u64,
    pub wr_id: u64,
    pub wr_flags: c_uint,
    /// From `wr_atomic_cmp_swp` to `wr_atomic_write`.
    pub functions: [Entry; 21],
    pub wr_flush: Entry,
}

// Places among a QP's functions.
pub const ATOMICS: Range<usize> = 0..2;
pub const WINDOWS: Range<usize> = 2..4;
pub const READS_AND_WRITES: Range<usize> = 4..7;
pub const WR_START: usize = 17;

#[repr(C)]
pub struct IbvAh {
    context_and_pd: [*mut c_void; 2],
    pub handle: AhHandle,
}

#[repr(C)]
pub struct IbvMr {
    pub context: *mut IbvContext,
    pub pd: *mut IbvPd,
    pub address: *mut c_void,
    pub length: usize,
    pub handle: MrHandle,
    pub lkey: Lkey,
    pub rkey: Rkey,
}

/// `struct verbs_mr`, which every provider allocates for a region. It is in `driver.h`, which is not installed.
#[repr(C)]
pub struct VerbsMr {
    pub region: IbvMr,
    pub kind: c_uint,
    pub access: c_int,
}

#[repr(C)]
pub struct IbvMw {
    context_and_pd: [*mut c_void; 2],
    pub rkey: Rkey,
}

#[repr(C, packed)]
pub struct BindInfo {
    pub mr: *const IbvMr,
    pub address: u64,
    pub length: u64,
    pub access: c_uint,
}

#[repr(C, packed)]
pub struct MwBind {
    pub wr_id: u64,
    pub flags: c_uint,
    padding: u32,
    pub info: BindInfo,
}

#[repr(C, packed)]
pub struct RecvWr {
    pub wr_id: u64,
    pub next: *mut RecvWr,
    pub sges: *const Sge,
    pub sge_count: c_int,
}

/// A program sets only the fields that its opcode needs, so each is read by itself.
#[repr(C, packed)]
pub struct SendWr {
    pub wr_id: u64,
    pub next: *mut SendWr,
    pub sges: *const Sge,
    pub sge_count: c_int,
    pub opcode: c_uint,
    pub flags: c_uint,
    /// Or the key to invalidate.
    pub immediate: u32,
    pub target: Target,
    remote_srqn_and_padding: [u32; 2],
    pub mw: *const IbvMw,
    pub new_rkey: Rkey,
    padding: u32,
    pub bind: BindInfo,
}

#[repr(C)]
pub union Target {
    pub rdma: Rdma,
    pub atomic: Atomic,
    pub ud: Ud,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rdma {
    pub address: RemoteAddress,
    pub rkey: Rkey,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Atomic {
    pub address: RemoteAddress,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: Rkey,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ud {
    pub ah: *const IbvAh,
    pub qpn: u32,
    pub qkey: u32,
}

#[repr(C, packed)]
pub struct DataBuffer {
    pub address: *const c_void,
    pub length: usize,
}

#[derive(Default)]
#[repr(C)]
pub struct Wc {
    pub wr_id: u64,
    pub status: c_uint,
    pub opcode: c_uint,
    pub vendor_err: u32,
    pub byte_len: u32,
    pub immediate: u32,
    pub qp_num: u32,
    pub src_qp: u32,
    pub flags: c_uint,
    pub pkey_index: u16,
    pub slid: u16,
    pub sl: u8,
    pub dlid_path_bits: u8,
}

/// `struct ibv_ah_attr`.
#[repr(C)]
pub struct AddressAttributes {
    pub dgid: [u8; 16],
    flow_label: u32,
    pub sgid_index: u8,
    rest_of_route: [u8; 3],
    local_route: [u8; 5],
    is_global: u8,
    pub port: u8,
}
