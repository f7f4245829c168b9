#define LIBRARY
#include "side.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "work.h"

#define OWNS(s, field) ((s)->field && !((s)->lender && (s)->lender->field == (s)->field))

struct ibv_context *open_device(const char *name)
{
    struct ibv_device **devices = MADE(ibv_get_device_list(NULL));
    struct ibv_context *context = NULL;

    for (struct ibv_device **device = devices; *device; device++)
        if (!strcmp(ibv_get_device_name(*device), name))
            context = MADE(ibv_open_device(*device));
    ibv_free_device_list(devices);
    if (!context)
        fail("there is no device %s", name);
    return context;
}

void *map_zeroes(size_t length)
{
    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(memory != MAP_FAILED);
    return memory;
}

struct side *new_side(const char *host, enum ibv_qp_type type)
{
    struct side *s = MADE(malloc(sizeof(*s)));

    *s = (struct side){
        .host = host,
        .link = -1,
        .type = type,
        .cq_size = 4 * QUEUE_DEPTH,
        .init.cap = { .max_send_wr = QUEUE_DEPTH,
                      .max_recv_wr = QUEUE_DEPTH,
                      .max_send_sge = MAX_SGE,
                      .max_recv_sge = MAX_SGE,
                      .max_inline_data = MAX_INLINE },
        .attr = { .port_num = 1,
                  .qkey = QKEY,
                  .qp_access_flags = REMOTE_RIGHTS,
                  .path_mtu = IBV_MTU_1024,
                  .max_rd_atomic = 4,
                  .max_dest_rd_atomic = 4,
                  .min_rnr_timer = 1,
                  .timeout = 19,
                  .retry_cnt = 7,
                  .rnr_retry = 7 },
    };
    return s;
}

void open_side(struct side *s)
{
    if (!s->context)
        s->context = open_device(getenv("TEST_DEVICE") ?: "hca0");
    if (!s->pd)
        s->pd = MADE(ibv_alloc_pd(s->context));
    if (!s->buffer)
        s->buffer = map_zeroes(BUFFER_SIZE);
    if (!s->mr)
        s->mr = MADE(ibv_reg_mr(s->pd, s->buffer, BUFFER_SIZE, ALL_RIGHTS | IBV_ACCESS_MW_BIND));
}

struct side *side_beside(struct side *s)
{
    struct side *other = new_side(s->host, s->type);

    other->lender = s;
    other->requester = s->requester;
    other->extended = s->extended;
    other->link = s->link;
    other->context = s->context;
    other->pd = s->pd;
    other->buffer = s->buffer;
    other->mr = s->mr;
    other->srq = s->srq;
    return other;
}

static void destroy_empty_cq(struct side *s, struct ibv_cq *cq)
{
    expect_empty(s, cq);
    OK(ibv_destroy_cq(cq));
}

void close_side(struct side *s)
{
    note("closing the %s", s->requester ? "requester" : "responder");
    if (s->ah)
        OK(ibv_destroy_ah(s->ah));
    if (OWNS(s, qp))
        destroy_qp(s);
    if (OWNS(s, srq))
        OK(ibv_destroy_srq(s->srq));
    if (OWNS(s, send_cq) && s->send_cq != s->recv_cq)
        destroy_empty_cq(s, s->send_cq);
    if (OWNS(s, recv_cq))
        destroy_empty_cq(s, s->recv_cq);
    if (s->channel)
        OK(ibv_destroy_comp_channel(s->channel));
    if (OWNS(s, mr))
        OK(ibv_dereg_mr(s->mr));
    if (OWNS(s, buffer))
        OK(munmap(s->buffer, BUFFER_SIZE));
    if (OWNS(s, pd))
        OK(ibv_dealloc_pd(s->pd));
    if (OWNS(s, context))
        OK(ibv_close_device(s->context));
    if (s->link >= 0 && !(s->lender && s->lender->link == s->link))
        OK(close(s->link));
    free(s);
}

struct ibv_cq *create_cq(struct side *s, int size)
{
    struct ibv_cq_init_attr_ex attr = {
        .cqe = size, .cq_context = s, .channel = s->channel, .wc_flags = IBV_WC_STANDARD_FLAGS
    };

    if (s->extended)
        return ibv_cq_ex_to_cq(MADE(ibv_create_cq_ex(s->context, &attr)));
    return MADE(ibv_create_cq(s->context, size, s, s->channel, 0));
}

void create_srq(struct side *s, uint32_t depth)
{
    struct ibv_srq_init_attr init = { .attr = { .max_wr = depth, .max_sge = MAX_SGE } };
    struct ibv_srq_init_attr_ex init_ex = {
        .attr = init.attr,
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
        .srq_type = IBV_SRQT_BASIC,
        .pd = s->pd,
    };

    s->srq = s->extended ? MADE(ibv_create_srq_ex(s->context, &init_ex)) : MADE(ibv_create_srq(s->pd, &init));
}

static uint64_t operations_of(enum ibv_qp_type type)
{
    uint64_t ud = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    uint64_t uc =
        ud | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_BIND_MW;
    uint64_t rc = uc | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                  IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_LOCAL_INV |
                  IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_ATOMIC_WRITE;

    return type == IBV_QPT_RC ? rc : type == IBV_QPT_UC ? uc : ud;
}

static void describe(struct side *s)
{
    const struct ibv_port_attr port = query_port(s);
    uint8_t gid_index = 0;

    if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
        gid_index = setting("TEST_GID_INDEX", 1);
        s->attr.ah_attr.is_global = 1;
        s->attr.ah_attr.grh.sgid_index = gid_index;
    }
    OK(ibv_query_gid(s->context, s->attr.port_num, gid_index, &s->local.gid));
    snprintf(s->local.name, sizeof(s->local.name), "%s QP %#x", s->host, s->qp->qp_num);
    s->local.lid = port.lid;
    s->local.qpn = s->qp->qp_num;
    /* Close to the top, so that most cases see the PSN wrap. */
    s->local.psn = s->attr.sq_psn = 0xfffff0 - s->qp->qp_num % 16;
    s->local.buffer = (struct region){ (uintptr_t)s->buffer, s->mr->rkey };
}

void create_qp(struct side *s)
{
    if (!s->send_cq)
        s->send_cq = create_cq(s, s->cq_size);
    if (!s->recv_cq)
        s->recv_cq = create_cq(s, s->cq_size);
    s->init.qp_type = s->type;
    s->init.send_cq = s->send_cq;
    s->init.recv_cq = s->recv_cq;
    s->init.srq = s->srq;
    s->init.pd = s->pd;
    s->init.comp_mask = IBV_QP_INIT_ATTR_PD | (s->extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0);
    if (s->init.create_flags)
        s->init.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
    s->init.send_ops_flags = operations_of(s->type);
    /* With no other bit in the mask, this is plain ibv_create_qp. */
    s->qp = MADE(ibv_create_qp_ex(s->context, &s->init));
    describe(s);
}

void destroy_qp(struct side *s)
{
    OK(ibv_destroy_qp(s->qp));
    s->qp = NULL;
}

void aim_at(struct side *s, const struct address *remote)
{
    s->remote = *remote;
    s->attr.dest_qp_num = remote->qpn;
    s->attr.rq_psn = remote->psn;
    s->attr.ah_attr.dlid = remote->lid;
    s->attr.ah_attr.port_num = s->attr.port_num;
    s->attr.ah_attr.grh.dgid = remote->gid;
    s->attr.ah_attr.grh.hop_limit = 1;
}

static void send_bytes(struct side *s, const void *bytes, size_t length)
{
    if (TEMP_FAILURE_RETRY(send(s->link, bytes, length, MSG_NOSIGNAL)) != (ssize_t)length)
        fail("the other side has gone");
}

static void receive_bytes(struct side *s, void *bytes, size_t length)
{
    if (TEMP_FAILURE_RETRY(recv(s->link, bytes, length, 0)) != (ssize_t)length)
        fail("the other side has gone, or is out of step");
}

void tell(struct side *s, uint64_t value)
{
    send_bytes(s, &value, sizeof(value));
}

uint64_t hear(struct side *s)
{
    uint64_t value;

    receive_bytes(s, &value, sizeof(value));
    return value;
}

void meet(struct side *s)
{
    const uint64_t token = 0x6d656574;

    tell(s, token);
    EQUAL(hear(s), token);
}

struct region share(struct side *s, const void *addr, uint32_t rkey)
{
    struct region region = { (uintptr_t)addr, rkey };

    if (s->requester)
        receive_bytes(s, &region, sizeof(region));
    else
        send_bytes(s, &region, sizeof(region));
    return region;
}

static bool borrows_qp(const struct side *s)
{
    return s->one_qp && !s->requester;
}

void introduce(struct side *s)
{
    struct address remote;

    if (borrows_qp(s)) {
        receive_bytes(s, &remote, sizeof(remote));
        s->qp = s->lender->qp;
        s->send_cq = s->lender->send_cq;
        s->recv_cq = s->lender->recv_cq;
        s->init.cap = s->lender->init.cap;
        describe(s);
        send_bytes(s, &s->local, sizeof(s->local));
    } else {
        create_qp(s);
        send_bytes(s, &s->local, sizeof(s->local));
        receive_bytes(s, &remote, sizeof(remote));
    }
    aim_at(s, &remote);
}

int required_attributes(enum ibv_qp_type type, enum ibv_qp_state state)
{
    const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    const int rc_responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    const int rc_requester = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

    switch (state) {
    case IBV_QPS_INIT:
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    case IBV_QPS_RTR:
        return type == IBV_QPT_UD ? 0 : path | (type == IBV_QPT_RC ? rc_responder : 0);
    case IBV_QPS_RTS:
        return IBV_QP_SQ_PSN | (type == IBV_QPT_RC ? rc_requester : 0);
    default:
        return 0;
    }
}

int try_modify(struct side *s, enum ibv_qp_state state, int attributes)
{
    struct ibv_qp_attr attr = s->attr;

    attr.qp_state = state;
    return ibv_modify_qp(s->qp, &attr, IBV_QP_STATE | attributes);
}

void move_to(struct side *s, enum ibv_qp_state state)
{
    OK(try_modify(s, state, required_attributes(s->type, state)));
}

void raise_to(struct side *s, enum ibv_qp_state last)
{
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= last; state++)
        move_to(s, state);
    if (s->type == IBV_QPT_UD && last == IBV_QPS_RTS) {
        if (s->ah)
            OK(ibv_destroy_ah(s->ah));
        s->ah = MADE(ibv_create_ah(s->pd, &s->attr.ah_attr));
    }
}

enum ibv_qp_state state_of(struct side *s)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;

    OK(ibv_query_qp(s->qp, &attr, IBV_QP_STATE, &init));
    return attr.qp_state;
}

void make_ready(struct side *s)
{
    if (!borrows_qp(s))
        raise_to(s, IBV_QPS_RTS);
    meet(s);
}

void connect_sides(struct side *s)
{
    introduce(s);
    make_ready(s);
}

void reconnect(struct side *s)
{
    meet(s);
    if (!borrows_qp(s))
        move_to(s, IBV_QPS_RESET);
    meet(s);
    make_ready(s);
}

void connect_locally(struct side *a, struct side *b)
{
    create_qp(a);
    if (b != a)
        create_qp(b);
    aim_at(a, &b->local);
    aim_at(b, &a->local);
    raise_to(a, IBV_QPS_RTS);
    if (b != a)
        raise_to(b, IBV_QPS_RTS);
}

void give_up_quickly(struct side *s)
{
    s->attr.timeout = 8;
    s->attr.retry_cnt = 2;
}

struct ibv_port_attr query_port(struct side *s)
{
    struct ibv_port_attr port;

    OK(ibv_query_port(s->context, s->attr.port_num, &port));
    return port;
}

void aim_at_group(struct side *s, union ibv_gid mgid, uint16_t mlid)
{
    s->attr.ah_attr.is_global = 1;
    s->attr.ah_attr.grh.dgid = mgid;
    s->attr.ah_attr.dlid = mlid;
    s->attr.dest_qp_num = MULTICAST_QPN;
    OK(ibv_destroy_ah(s->ah));
    s->ah = MADE(ibv_create_ah(s->pd, &s->attr.ah_attr));
}

uint8_t *lone_page(void)
{
    return (uint8_t *)map_zeroes(3 * getpagesize()) + getpagesize();
}
