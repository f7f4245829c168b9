//! The public structures of libibverbs, which the preload library reads and writes in place.

// The library cannot be linked, since its hooks would take over this program.
#[path = "../../crates/preload/src/verbs/abi.rs"]
#[allow(dead_code)]
mod structures;

use std::mem::offset_of;

use softib_hca::Sge;

use self::structures::*;
use super::{Checks, size_of_result};

#[test]
fn objects_and_their_function_tables_are_libibverbs() {
    let mut checks = Checks::against(&["infiniband/verbs.h"]);
    layout!(checks, IbvContext = start of ibv_context {
        bind_mw = ops.bind_mw, poll_cq = ops.poll_cq, req_notify_cq = ops.req_notify_cq,
        post_srq_recv = ops.post_srq_recv, post_send = ops.post_send, post_recv = ops.post_recv, cmd_fd,
    });
    for (words, entry) in [
        (ADVISE_MR_BEFORE_CONTEXT, "advise_mr"),
        (ALLOC_NULL_MR_BEFORE_CONTEXT, "alloc_null_mr"),
        (CREATE_QP_EX_BEFORE_CONTEXT, "create_qp_ex"),
    ] {
        let distance =
            format!("offsetof(struct verbs_context, context) - offsetof(struct verbs_context, {entry})");
        checks.equal(entry, words * size_of::<Entry>(), &distance);
    }
    layout!(checks, IbvPd = ibv_pd { context, handle });
    layout!(checks, IbvCq = start of ibv_cq_ex {
        context, handle, comp_events_completed, async_events_completed, status, wr_id,
    });
    layout!(checks, IbvSrq = start of ibv_srq { context, handle, events_completed });
    layout!(checks, IbvAh = ibv_ah { handle });
    layout!(checks, IbvMr = ibv_mr { context, pd, address = addr, length, handle, lkey, rkey });
    layout!(checks, IbvMw = start of ibv_mw { rkey });

    let function = |index| offset_of!(IbvQp, functions) + index * size_of::<Entry>();
    // Older headers end before `wr_flush`, so the QP's size is not compared.
    for (ours, theirs) in [
        (offset_of!(IbvQp, context), "qp_base.context"),
        (offset_of!(IbvQp, handle), "qp_base.handle"),
        (offset_of!(IbvQp, events_completed), "qp_base.events_completed"),
        (offset_of!(IbvQp, wr_id), "wr_id"),
        (offset_of!(IbvQp, wr_flags), "wr_flags"),
        (function(ATOMICS.start), "wr_atomic_cmp_swp"),
        (function(WINDOWS.start), "wr_bind_mw"),
        (function(READS_AND_WRITES.start), "wr_rdma_read"),
        (function(READS_AND_WRITES.end), "wr_send"),
        (function(WR_START), "wr_start"),
        (offset_of!(IbvQp, wr_flush) - size_of::<Entry>(), "wr_atomic_write"),
    ] {
        checks.equal(theirs, ours, &format!("offsetof(struct ibv_qp_ex, {theirs})"));
    }
    let first = offset_of!(IbvCq, functions);
    let last = first + size_of_result(|cq: IbvCq| cq.functions) - size_of::<Entry>();
    checks.equal("IbvCq.functions", first, "offsetof(struct ibv_cq_ex, start_poll)");
    checks.equal("IbvCq.functions", last, "offsetof(struct ibv_cq_ex, read_dlid_path_bits)");
    checks.verify("abi_objects");
}

#[test]
fn work_requests_and_completions_are_libibverbs() {
    let mut checks = Checks::against(&["infiniband/verbs.h"]);
    layout!(checks, QpInitAttributes = start of ibv_qp_init_attr_ex { comp_mask, flags = create_flags });
    layout!(checks, AddressAttributes = start of ibv_ah_attr {
        dgid = grh.dgid, sgid_index = grh.sgid_index, port = port_num,
    });
    layout!(checks, Sge = ibv_sge { address = addr, length, lkey });
    layout!(checks, DataBuffer = ibv_data_buf { address = addr, length });
    layout!(checks, BindInfo = start of ibv_mw_bind_info { mr, address = addr, length, access = mw_access_flags });
    layout!(checks, MwBind = start of ibv_mw_bind { wr_id, flags = send_flags, info.mr = bind_info.mr });
    layout!(checks, RecvWr = start of ibv_recv_wr { wr_id, next, sges = sg_list, sge_count = num_sge });
    layout!(checks, SendWr = start of ibv_send_wr {
        wr_id, next, sges = sg_list, sge_count = num_sge, opcode, flags = send_flags, immediate = imm_data,
        immediate = invalidate_rkey, target = wr, mw = bind_mw.mw, new_rkey = bind_mw.rkey,
        bind.mr = bind_mw.bind_info.mr,
    });
    layout!(checks, Rdma = start of ibv_send_wr from wr { address = wr.rdma.remote_addr, rkey = wr.rdma.rkey });
    layout!(checks, Atomic = start of ibv_send_wr from wr {
        address = wr.atomic.remote_addr, compare_add = wr.atomic.compare_add, swap = wr.atomic.swap,
        rkey = wr.atomic.rkey,
    });
    layout!(checks, Ud = start of ibv_send_wr from wr { ah = wr.ud.ah, qpn = wr.ud.remote_qpn, qkey = wr.ud.remote_qkey });
    layout!(checks, Wc = ibv_wc {
        wr_id, status, opcode, vendor_err, byte_len, immediate = imm_data, qp_num, src_qp, flags = wc_flags,
        pkey_index, slid, sl, dlid_path_bits,
    });
    checks.verify("abi_requests");
}
