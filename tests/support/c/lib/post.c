#define LIBRARY
#include <string.h>

#include "work.h"

struct ibv_sge sge_at(struct side *s, size_t offset, uint32_t length)
{
    return (struct ibv_sge){ (uintptr_t)s->buffer + offset, length, s->mr->lkey };
}

uint32_t headroom(const struct side *s)
{
    return s->type == IBV_QPT_UD ? GRH_SIZE : 0;
}

static bool is_atomic(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static struct ibv_send_wr translate(struct side *s, const struct request *r, struct ibv_sge *only_sge)
{
    const struct region *target = r->target ? r->target : &s->remote.buffer;
    struct ibv_send_wr wr = {
        .wr_id = r->id,
        .opcode = r->opcode,
        .send_flags = r->flags | (r->unsignalled ? 0 : IBV_SEND_SIGNALED),
        .sg_list = r->sges ? r->sges : only_sge,
        .num_sge = r->sges ? r->sge_count : r->length > 0,
        .imm_data = htobe32(r->imm),
    };

    *only_sge = sge_at(s, r->offset, r->length);
    if (s->type == IBV_QPT_UD) {
        wr.wr.ud.ah = s->ah;
        wr.wr.ud.remote_qpn = s->attr.dest_qp_num;
        wr.wr.ud.remote_qkey = s->attr.qkey;
    } else if (is_atomic(r->opcode)) {
        wr.wr.atomic.remote_addr = target->addr + r->remote_offset;
        wr.wr.atomic.rkey = target->rkey;
        wr.wr.atomic.compare_add = r->compare_add;
        wr.wr.atomic.swap = r->swap;
    } else {
        wr.wr.rdma.remote_addr = target->addr + r->remote_offset;
        wr.wr.rdma.rkey = target->rkey;
    }
    if (r->opcode == IBV_WR_LOCAL_INV || r->opcode == IBV_WR_SEND_WITH_INV)
        wr.invalidate_rkey = r->rkey;
    if (r->opcode == IBV_WR_BIND_MW) {
        wr.bind_mw.mw = r->window;
        wr.bind_mw.rkey = r->rkey;
        wr.bind_mw.bind_info = r->bind;
    }
    return wr;
}

static void set_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
    const struct ibv_sge *sges = wr->sg_list;
    struct ibv_data_buf pieces[wr->num_sge + 1];

    for (int i = 0; i < wr->num_sge; i++)
        pieces[i] = (struct ibv_data_buf){ (void *)(uintptr_t)sges[i].addr, sges[i].length };
    if ((wr->send_flags & IBV_SEND_INLINE) && wr->num_sge == 1)
        ibv_wr_set_inline_data(qp, pieces[0].addr, pieces[0].length);
    else if (wr->send_flags & IBV_SEND_INLINE)
        ibv_wr_set_inline_data_list(qp, wr->num_sge, pieces);
    else if (wr->num_sge == 1)
        ibv_wr_set_sge(qp, sges[0].lkey, sges[0].addr, sges[0].length);
    else
        ibv_wr_set_sge_list(qp, wr->num_sge, sges);
}

static void build_extended(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
    typeof(wr->wr.rdma) rdma = wr->wr.rdma;
    typeof(wr->wr.atomic) atomic = wr->wr.atomic;

    qp->wr_id = wr->wr_id;
    /* Here the setter, not a flag, says that the data is inline. */
    qp->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
    switch (wr->opcode) {
    case IBV_WR_SEND:
        ibv_wr_send(qp);
        break;
    case IBV_WR_SEND_WITH_IMM:
        ibv_wr_send_imm(qp, wr->imm_data);
        break;
    case IBV_WR_SEND_WITH_INV:
        ibv_wr_send_inv(qp, wr->invalidate_rkey);
        break;
    case IBV_WR_RDMA_WRITE:
        ibv_wr_rdma_write(qp, rdma.rkey, rdma.remote_addr);
        break;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        ibv_wr_rdma_write_imm(qp, rdma.rkey, rdma.remote_addr, wr->imm_data);
        break;
    case IBV_WR_RDMA_READ:
        ibv_wr_rdma_read(qp, rdma.rkey, rdma.remote_addr);
        break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        ibv_wr_atomic_cmp_swp(qp, atomic.rkey, atomic.remote_addr, atomic.compare_add, atomic.swap);
        break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        ibv_wr_atomic_fetch_add(qp, atomic.rkey, atomic.remote_addr, atomic.compare_add);
        break;
    case IBV_WR_ATOMIC_WRITE:
        ibv_wr_atomic_write(qp, rdma.rkey, rdma.remote_addr, (void *)(uintptr_t)wr->sg_list->addr);
        return;
    case IBV_WR_BIND_MW:
        ibv_wr_bind_mw(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
        return;
    case IBV_WR_LOCAL_INV:
        ibv_wr_local_inv(qp, wr->invalidate_rkey);
        return;
    default:
        fail("no builder for opcode %d", wr->opcode);
    }
    if (qp->qp_base.qp_type == IBV_QPT_UD)
        ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
    set_data(qp, wr);
}

int try_post_list(struct side *s, const struct request *requests, int count, int *bad)
{
    struct ibv_send_wr wrs[count], *bad_wr = NULL;
    struct ibv_sge sges[count];
    int error;

    for (int i = 0; i < count; i++) {
        wrs[i] = translate(s, &requests[i], &sges[i]);
        wrs[i].next = i + 1 < count ? &wrs[i + 1] : NULL;
    }
    if (s->extended) {
        struct ibv_qp_ex *qp = MADE(ibv_qp_to_qp_ex(s->qp));

        ibv_wr_start(qp);
        for (int i = 0; i < count; i++)
            build_extended(qp, &wrs[i]);
        return ibv_wr_complete(qp);
    }
    error = ibv_post_send(s->qp, wrs, &bad_wr);
    if (error)
        CHECK(bad_wr >= wrs && bad_wr < wrs + count);
    if (error && bad)
        *bad = bad_wr - wrs;
    return error;
}

struct ibv_wc perform_request(struct side *s, struct request request)
{
    struct ibv_wc wc;

    OK(try_post_list(s, &request, 1, NULL));
    wc = expect_send(s, request.id, IBV_WC_SUCCESS);
    /* Whatever takes a receive is counted there. */
    if (wc.opcode != IBV_WC_SEND && request.opcode != IBV_WR_RDMA_WRITE_WITH_IMM && s->type == IBV_QPT_RC)
        count_payload(request.length);
    return wc;
}

int try_post_recv(struct side *s, uint64_t id, struct ibv_sge *sges, int count)
{
    struct ibv_recv_wr wr = { .wr_id = id, .sg_list = sges, .num_sge = count }, *bad = NULL;
    int error = s->srq ? ibv_post_srq_recv(s->srq, &wr, &bad) : ibv_post_recv(s->qp, &wr, &bad);

    if (error)
        CHECK(bad == &wr);
    return error;
}

void post_recv(struct side *s, uint64_t id, size_t offset, uint32_t length)
{
    struct ibv_sge sge = sge_at(s, offset, headroom(s) + length);

    OK(try_post_recv(s, id, &sge, sge.length > 0));
}

void pass_message(struct side *s, uint32_t length, unsigned seed)
{
    if (s->requester) {
        fill(s->buffer, length, seed);
        meet(s);
        perform(s, IBV_WR_SEND, .id = seed, .length = length);
    } else {
        post_recv(s, seed, 0, length);
        meet(s);
        expect_message(s, seed, 0, length, seed);
    }
}

void pass_locally(struct side *from, struct side *to, uint32_t length, unsigned seed)
{
    const size_t landing = BUFFER_SIZE / 2;

    memset(to->buffer + landing, 0, headroom(to) + length);
    post_recv(to, seed, landing, length);
    fill(from->buffer, length, seed);
    perform(from, IBV_WR_SEND, .id = seed, .length = length);
    expect_message(to, seed, landing, length, seed);
}
