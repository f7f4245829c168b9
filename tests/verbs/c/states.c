/* The QP state machine. */
#include "../../support/c/lib/case.h"

#define ATTRIBUTE(name)                \
    {                                  \
        IBV_QP_##name, "IBV_QP_" #name \
    }

static const struct attribute {
    int bit;
    const char *name;
} attributes[] = {
    ATTRIBUTE(ACCESS_FLAGS),
    ATTRIBUTE(PKEY_INDEX),
    ATTRIBUTE(PORT),
    ATTRIBUTE(QKEY),
    ATTRIBUTE(AV),
    ATTRIBUTE(PATH_MTU),
    ATTRIBUTE(TIMEOUT),
    ATTRIBUTE(RETRY_CNT),
    ATTRIBUTE(RNR_RETRY),
    ATTRIBUTE(RQ_PSN),
    ATTRIBUTE(MAX_QP_RD_ATOMIC),
    ATTRIBUTE(MIN_RNR_TIMER),
    ATTRIBUTE(SQ_PSN),
    ATTRIBUTE(MAX_DEST_RD_ATOMIC),
    ATTRIBUTE(DEST_QPN),
};

static const char *const state_names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

static int optional_attributes(enum ibv_qp_type type, enum ibv_qp_state state)
{
    const int own = type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;

    if (state == IBV_QPS_RTR)
        return own | IBV_QP_PKEY_INDEX;
    if (state == IBV_QPS_RTS)
        return own | (type == IBV_QPT_RC ? IBV_QP_MIN_RNR_TIMER : 0);
    return 0;
}

static void create_loop(struct side *s)
{
    create_qp(s);
    aim_at(s, &s->local);
}

static void go_to(struct side *s, enum ibv_qp_state state)
{
    move_to(s, IBV_QPS_RESET);
    raise_to(s, state < IBV_QPS_RTS ? state : IBV_QPS_RTS);
    if (state > IBV_QPS_RTS)
        move_to(s, state);
    EQUAL(state_of(s), state);
}

SOLO(missing_and_surplus_attributes)
{
    create_loop(s);
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
        const int required = required_attributes(s->type, state),
                  optional = optional_attributes(s->type, state);

        FOR_EACH(attribute, attributes) {
            if (attribute->bit & optional)
                continue;
            note("%s towards %s", attribute->name, state_names[state]);
            EQUAL(try_modify(s, state, required ^ attribute->bit), EINVAL);
            explained("%s: ibv_modify_qp|to %s %s %s", s->local.name, state_names[state],
                      required & attribute->bit ? "needs" : "does not take", attribute->name);
            EQUAL(state_of(s), state - 1);
        }
        OK(try_modify(s, state, required | optional));
    }
}

SOLO(only_legal_transitions)
{
    static const enum ibv_qp_state starts[] = { IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR,
                                                IBV_QPS_RTS,   IBV_QPS_SQD,  IBV_QPS_ERR };

    create_loop(s);
    FOR_EACH(start, starts) {
        for (enum ibv_qp_state from = *start, to = IBV_QPS_RESET; to <= IBV_QPS_ERR; to++) {
            const bool onwards = to == from + 1 && to <= IBV_QPS_SQD;
            const bool stays = to == from && from != IBV_QPS_RTR;
            const bool legal = onwards || stays || to == IBV_QPS_RESET || to == IBV_QPS_ERR ||
                               (from == IBV_QPS_SQD && to == IBV_QPS_RTS);

            /* The architecture allows this one and Linux does not. */
            if (from == IBV_QPS_RESET && to == IBV_QPS_ERR)
                continue;
            note("%s to %s", state_names[from], state_names[to]);
            go_to(s, from);
            EQUAL(try_modify(s, to, onwards || !legal ? required_attributes(s->type, to) : 0),
                  legal ? 0 : EINVAL);
            EQUAL(state_of(s), legal ? to : from);
            if (!legal)
                explained("%s: ibv_modify_qp|from %s to %s", s->local.name, state_names[from],
                          state_names[to]);
        }
    }
}

#define EXPECT_BAD_VALUE(s, state, field, value, why)                               \
    do {                                                                            \
        const struct ibv_qp_attr good = (s)->attr;                                  \
        (s)->attr.field = (value);                                                  \
        EQUAL(try_modify(s, state, required_attributes((s)->type, state)), EINVAL); \
        explained("%s: ibv_modify_qp|%s", (s)->local.name, why);                    \
        (s)->attr = good;                                                           \
    } while (0)

SOLO(attribute_values_out_of_range)
{
    struct ibv_device_attr device;
    struct ibv_port_attr port;

    OK(ibv_query_device(s->context, &device));
    OK(ibv_query_port(s->context, 1, &port));
    s->attr.ah_attr.is_global = 1;
    create_loop(s);
    EXPECT_BAD_VALUE(s, IBV_QPS_INIT, port_num, 0, "port 0");
    EXPECT_BAD_VALUE(s, IBV_QPS_INIT, port_num, 2, "port 2");
    EXPECT_BAD_VALUE(s, IBV_QPS_INIT, pkey_index, port.pkey_tbl_len, "pkey_index");
    move_to(s, IBV_QPS_INIT);
    EXPECT_BAD_VALUE(s, IBV_QPS_RTR, path_mtu, 0, "path_mtu");
    EXPECT_BAD_VALUE(s, IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1, "path_mtu");
    EXPECT_BAD_VALUE(s, IBV_QPS_RTR, ah_attr.port_num, 0, "ah_attr.port_num");
    EXPECT_BAD_VALUE(s, IBV_QPS_RTR, ah_attr.grh.sgid_index, port.gid_tbl_len, "sgid_index");
    EXPECT_BAD_VALUE(s, IBV_QPS_RTR, max_dest_rd_atomic, device.max_qp_rd_atom + 1, "max_dest_rd_atomic");
    move_to(s, IBV_QPS_RTR);
    EXPECT_BAD_VALUE(s, IBV_QPS_RTS, max_rd_atomic, device.max_qp_init_rd_atom + 1, "max_rd_atomic");
    move_to(s, IBV_QPS_RTS);
    pass_locally(s, s, 100, 1);
}

SOLO(query_returns_what_was_set)
{
    struct ibv_qp_attr got;
    struct ibv_qp_init_attr init;

    s->init.sq_sig_all = 1;
    s->attr.ah_attr.sl = 5;
    s->attr.max_rd_atomic = 2;
    s->attr.retry_cnt = 6;
    s->attr.rnr_retry = 3;
    connect_locally(s, s);
    OK(ibv_query_qp(s->qp, &got,
                    IBV_QP_STATE | IBV_QP_CAP | required_attributes(s->type, IBV_QPS_INIT) |
                        required_attributes(s->type, IBV_QPS_RTR) | required_attributes(s->type, IBV_QPS_RTS),
                    &init));
#define SAME(field) EQUAL(got.field, s->attr.field)
    EQUAL(got.qp_state, IBV_QPS_RTS);
    EQUAL(init.qp_type, s->type);
    EQUAL(init.sq_sig_all, 1);
    OK(memcmp(&init.cap, &s->init.cap, sizeof(init.cap)));
    SAME(port_num), SAME(pkey_index), SAME(sq_psn);
    if (s->type == IBV_QPT_UD)
        SAME(qkey);
    else
        SAME(qp_access_flags), SAME(path_mtu), SAME(dest_qp_num), SAME(rq_psn), SAME(ah_attr.dlid),
            SAME(ah_attr.sl);
    if (s->type == IBV_QPT_RC)
        SAME(timeout), SAME(retry_cnt), SAME(rnr_retry), SAME(min_rnr_timer), SAME(max_rd_atomic),
            SAME(max_dest_rd_atomic);
}

/* A PSN counts packets, and a read takes one for each packet of its response. */
SOLO(psns_advance_by_packets)
{
    struct ibv_qp_attr got;
    struct ibv_qp_init_attr init;

    connect_locally(s, s);
    pass_locally(s, s, 0, 1);
    pass_locally(s, s, 1024, 2);
    perform(s, IBV_WR_RDMA_WRITE, .length = 30 * 1024 + 1, .remote_offset = MiB);
    perform(s, IBV_WR_RDMA_READ, .length = 4 * 1024, .remote_offset = MiB);
    perform(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .remote_offset = MiB);
    OK(ibv_query_qp(s->qp, &got, IBV_QP_SQ_PSN | IBV_QP_RQ_PSN, &init));
    EQUAL(got.sq_psn, (s->local.psn + 1 + 1 + 31 + 4 + 1) & 0xffffff);
    EQUAL(got.rq_psn, got.sq_psn);
}

SOLO(posting_too_early)
{
    struct ibv_sge sge = sge_at(s, MiB, 200);

    create_loop(s);
    go_to(s, IBV_QPS_RTS);
    for (enum ibv_qp_state state = IBV_QPS_RESET; state < IBV_QPS_RTS; state++) {
        go_to(s, state);
        EQUAL(try_post(s, IBV_WR_SEND, .length = 8), EINVAL);
        explained("%s|state %s|RTS first", s->local.name, state_names[state]);
        EQUAL(try_post_recv(s, 1, &sge, 1), state == IBV_QPS_RESET ? EINVAL : 0);
    }
    explained("%s|ibv_post_recv|RESET", s->local.name);
    move_to(s, IBV_QPS_RTS);
    fill(s->buffer, 100, 1);
    perform(s, IBV_WR_SEND, .id = 2, .length = 100);
    expect_message(s, 1, MiB, 100, 1);
}

PAIR(responder_works_in_rtr)
{
    introduce(s);
    raise_to(s, s->requester ? IBV_QPS_RTS : IBV_QPS_RTR);
    pass_message(s, 100, 1);
    pass_message(s, 100, 2);
    meet(s);
    /* Raised by the first packet only, and only on a connection. */
    if (!s->requester && s->type != IBV_QPT_UD)
        expect_event(s, IBV_EVENT_COMM_EST, s->qp);
}

SOLO(error_flushes_in_order)
{
    struct side *other = side_beside(s);

    connect_locally(s, other);
    for (unsigned i = 0; i < 10; i++)
        post_recv(s, i, MiB, 100);
    fill(s->buffer, 100, 1);
    perform(other, IBV_WR_SEND, .length = 100);
    /* A drained send queue holds its requests back, so that there are some to flush. */
    move_to(s, IBV_QPS_SQD);
    for (unsigned i = 0; i < 10; i++)
        post(s, IBV_WR_SEND, .id = i, .length = 8, .unsignalled = i % 2);
    move_to(s, IBV_QPS_ERR);
    post(s, IBV_WR_SEND, .id = 10, .length = 8, .unsignalled = true);
    post_recv(s, 10, MiB, 100);
    expect_message(s, 0, MiB, 100, 1);
    for (unsigned i = 1; i <= 10; i++)
        expect_recv(s, i, IBV_WC_WR_FLUSH_ERR);
    for (unsigned i = 0; i <= 10; i++)
        expect_send(s, i, IBV_WC_WR_FLUSH_ERR);
    /* The usual way to drain a QP: post a marker, and wait for it. */
    post_recv(s, 11, MiB, 100);
    expect_recv(s, 11, IBV_WC_WR_FLUSH_ERR);
    logged("%s|flushed 10 sends and 9 receives|the program moved it", s->local.name);
    close_side(other);
}

SOLO(drained_send_queue)
{
    struct side *other = side_beside(s);

    connect_locally(s, other);
    s->attr.en_sqd_async_notify = 1;
    OK(try_modify(s, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY));
    expect_event(s, IBV_EVENT_SQ_DRAINED, s->qp);
    post_recv(other, 1, 4 * KiB, 100);
    fill(s->buffer + KiB, 100, 1);
    post(s, IBV_WR_SEND, .id = 1, .offset = KiB, .length = 100);
    /* Receives go on, and sends wait. */
    pass_locally(other, s, 100, 2);
    let_things_settle();
    expect_empty(s, s->send_cq);
    expect_empty(other, other->recv_cq);
    OK(try_modify(s, IBV_QPS_RTS, 0));
    expect_message(other, 1, 4 * KiB, 100, 1);
    expect_send(s, 1, IBV_WC_SUCCESS);
    close_side(other);
}

SOLO(send_queue_error_and_restart)
{
    struct side *other = side_beside(s);

    connect_locally(s, other);
    post(s, IBV_WR_SEND, .id = 1, .sges = &(struct ibv_sge){ (uintptr_t)s->buffer, 8, 0 }, .sge_count = 1);
    expect_send(s, 1, IBV_WC_LOC_PROT_ERR);
    explained("%s|lkey", s->local.name);
    EQUAL(state_of(s), IBV_QPS_SQE);
    post(s, IBV_WR_SEND, .id = 2, .length = 8);
    expect_send(s, 2, IBV_WC_WR_FLUSH_ERR);
    pass_locally(other, s, 100, 1);
    OK(try_modify(s, IBV_QPS_RTS, 0));
    pass_locally(s, other, 100, 2);
    close_side(other);
}

/* Reset discards outstanding requests without completions, and gives back every slot. */
PAIR(reset_and_reuse)
{
    connect_sides(s);
    for (unsigned round = 0; round < 5; round++) {
        pass_message(s, 100, round);
        meet(s);
        if (s->requester)
            move_to(s, IBV_QPS_SQD);
        for (unsigned i = 0; i < (s->requester ? s->init.cap.max_send_wr : s->init.cap.max_recv_wr); i++) {
            if (s->requester)
                post(s, IBV_WR_SEND, .id = 1000, .length = 8);
            else
                post_recv(s, 1000, MiB, 100);
        }
        s->attr.sq_psn = s->attr.rq_psn = 1000 * round;
        reconnect(s);
    }
    pass_message(s, 100, 9);
    check_zero(s->buffer + MiB, KiB);
}

/* Mellanox adapters purge them, so that nobody follows a wr_id into freed memory. */
SOLO(destroy_qp_removes_its_completions)
{
    struct side *doomed = side_beside(s);

    connect_locally(s, s);
    doomed->send_cq = s->send_cq;
    doomed->recv_cq = s->recv_cq;
    connect_locally(doomed, doomed);
    for (unsigned i = 0; i < 6; i++) {
        struct side *side = i % 2 ? s : doomed;

        post_recv(side, i, MiB, 8);
        post(side, IBV_WR_SEND, .id = i, .length = 8);
    }
    /* Arming makes late requests run. */
    OK(ibv_req_notify_cq(s->send_cq, 0));
    let_things_settle();
    close_side(doomed);
    for (unsigned i = 1; i < 6; i += 2) {
        expect_send(s, i, IBV_WC_SUCCESS);
        expect_recv(s, i, IBV_WC_SUCCESS);
    }
}
