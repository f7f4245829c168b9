/* Requests that cannot be delivered, or not yet: RNR and transport retries, and silent drops. */
#include "../../support/c/lib/case.h"

PAIR(receive_posted_late)
{
    static const uint32_t sizes[] = { 8, 100 * KiB };

    connect_sides(s);
    FOR_EACH(size, sizes) {
        if (s->requester) {
            fill(s->buffer, *size, 1);
            post(s, IBV_WR_SEND, .id = 1, .length = *size);
            post(s, IBV_WR_RDMA_WRITE, .id = 2, .length = 8, .remote_offset = MiB);
            let_things_settle();
            expect_empty(s, s->send_cq);
            meet(s);
            /* The retry must happen while this side makes no call. */
            meet(s);
            expect_send(s, 1, IBV_WC_SUCCESS);
            expect_send(s, 2, IBV_WC_SUCCESS);
            meet(s);
        } else {
            meet(s);
            check_zero(s->buffer + MiB, 8);
            post_recv(s, 0, 0, *size);
            expect_message(s, 0, 0, *size, 1);
            meet(s);
            meet(s);
            check_pattern(s->buffer + MiB, 8, 1);
            memset(s->buffer + MiB, 0, 8);
        }
        meet(s);
    }
}

PAIR(no_receive_is_ever_posted)
{
    static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM };
    /* The responder's timer, code 18, is 5.12 ms. */
    const double timer = 5.12e-3;

    s->attr.min_rnr_timer = s->requester && !s->one_qp ? 1 : 18;
    connect_sides(s);
    for (int retries = 0; retries <= 3; retries += 3) {
        FOR_EACH(opcode, opcodes) {
            s->attr.rnr_retry = retries;
            reconnect(s);
            if (s->requester) {
                const double start = seconds();

                post(s, *opcode, .id = 1, .length = 8);
                post(s, *opcode, .id = 2, .length = 8);
                expect_send(s, 1, IBV_WC_RNR_RETRY_EXC_ERR);
                CHECK(seconds() - start >= retries * timer);
                expect_send(s, 2, IBV_WC_WR_FLUSH_ERR);
            }
            meet(s);
            EQUAL(state_of(s), s->requester || s->one_qp ? IBV_QPS_ERR : IBV_QPS_RTS);
        }
    }
    explained("%s|no receive was posted", s->local.name);
}

PAIR(unreliable_send_without_a_receive)
{
    connect_sides(s);
    if (s->requester)
        perform(s, IBV_WR_SEND, .length = s->type == IBV_QPT_UD ? 50 : 5000);
    meet(s);
    let_things_settle();
    pass_message(s, 100, 1);
    explained("%s|no receive was posted", s->local.name);
}

PAIR(responder_becomes_ready_late)
{
    /* Half a second a try, so that a loaded machine still makes it within the eight. */
    s->attr.timeout = 17;
    introduce(s);
    if (s->requester) {
        raise_to(s, IBV_QPS_RTS);
        fill(s->buffer, 100, 1);
        post(s, IBV_WR_SEND, .length = 100);
        expect_empty(s, s->send_cq);
        meet(s);
        meet(s);
        expect_send(s, 0, IBV_WC_SUCCESS);
        explained("%s|still waiting|%s is in state", s->local.name, s->remote.name);
    } else {
        move_to(s, IBV_QPS_INIT);
        post_recv(s, 0, 0, 100);
        meet(s);
        let_things_settle();
        expect_empty(s, s->recv_cq);
        move_to(s, IBV_QPS_RTR);
        expect_message(s, 0, 0, 100, 1);
        expect_event(s, IBV_EVENT_COMM_EST, s->qp);
        meet(s);
    }
}

/*
 * Both sides call this. Nothing arrives; RC says so after every retry it was asked for, and UC and UD
 * report success.
 */
static void expect_no_delivery(struct side *s, bool can_receive)
{
    const bool reliable = s->type == IBV_QPT_RC;

    if (!s->requester && can_receive)
        post_recv(s, 0, MiB, 100);
    meet(s);
    if (s->requester) {
        const double start = seconds(), timeout = 4.096e-6 * (1 << s->attr.timeout);

        fill(s->buffer, 100, 1);
        post(s, IBV_WR_SEND, .id = 1, .length = 100);
        post(s, s->type == IBV_QPT_UD ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, .id = 2, .length = 100,
             .remote_offset = MiB);
        expect_send(s, 1, reliable ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
        CHECK(!reliable || seconds() - start >= (s->attr.retry_cnt + 1) * timeout);
        expect_send(s, 2, reliable ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS);
        EQUAL(state_of(s), reliable ? IBV_QPS_ERR : IBV_QPS_RTS);
    }
    meet(s);
    if (!s->requester && can_receive && s->one_qp && reliable)
        expect_recv(s, 0, IBV_WC_WR_FLUSH_ERR);
    check_zero(s->buffer + MiB, KiB);
}

static void introduce_impatiently(struct side *s)
{
    give_up_quickly(s);
    introduce(s);
}

PAIR(wrong_psn)
{
    introduce_impatiently(s);
    s->attr.sq_psn = 1000;
    s->attr.rq_psn = 500;
    make_ready(s);
    expect_no_delivery(s, true);
    explained("%s|disagree on the starting PSN", s->local.name);
}

/* UC has no way to ask again, so it takes up the sequence at the first packet of any message. */
PAIR(unreliable_connection_ignores_the_psn)
{
    introduce(s);
    s->attr.sq_psn = 1000;
    s->attr.rq_psn = 500;
    make_ready(s);
    pass_message(s, 5000, 1);
}

PAIR(unassigned_lid)
{
    introduce_impatiently(s);
    s->attr.ah_attr.dlid = 999;
    make_ready(s);
    expect_no_delivery(s, true);
    if (s->requester)
        explained("%s|LID 999", s->local.name);
}

PEER(bystander)
{
    struct ibv_port_attr port;

    OK(ibv_query_port(s->context, 1, &port));
    tell(s, port.lid);
}

PAIR(lid_of_another_host)
{
    introduce_impatiently(s);
    if (s->requester) {
        struct side *bystander = start_peer(s, far_host(1), "bystander");

        s->attr.ah_attr.dlid = hear(bystander);
        finish_peer(bystander);
        explained("%s|%s|QP %#x", s->local.name, far_host(1), s->remote.qpn);
    }
    make_ready(s);
    expect_no_delivery(s, true);
}

/* The request may arrive, but its acknowledgement goes astray. */
PAIR(responder_has_the_wrong_lid)
{
    introduce_impatiently(s);
    if (!s->requester)
        s->attr.ah_attr.dlid = 999;
    make_ready(s);
    if (s->requester) {
        post(s, IBV_WR_RDMA_READ, .length = 8);
        expect_send(s, 0, IBV_WC_RETRY_EXC_ERR);
        explained("%s|LID 999", s->local.name);
    }
}

PAIR(responder_is_connected_to_another_qp)
{
    introduce_impatiently(s);
    if (!s->requester)
        s->attr.dest_qp_num = 0xabcde;
    make_ready(s);
    if (s->requester) {
        post(s, IBV_WR_RDMA_READ, .length = 8);
        expect_send(s, 0, IBV_WC_RETRY_EXC_ERR);
        explained("%s|QP 0xabcde", s->local.name);
    }
}

PAIR(wrong_qp_number)
{
    introduce_impatiently(s);
    if (s->requester)
        s->attr.dest_qp_num = 0xabcde;
    make_ready(s);
    expect_no_delivery(s, true);
    if (s->requester)
        explained("%s|QP 0xabcde", s->local.name);
}

PAIR(wrong_gid)
{
    introduce_impatiently(s);
    s->attr.ah_attr.is_global = 1;
    s->attr.ah_attr.grh.dgid.raw[9] ^= 0x55;
    make_ready(s);
    expect_no_delivery(s, true);
    if (s->requester)
        explained("%s|whose GID is", s->local.name);
}

PAIR(transports_differ)
{
    if (!s->requester)
        s->type = s->type == IBV_QPT_RC ? IBV_QPT_UC : IBV_QPT_RC;
    introduce_impatiently(s);
    make_ready(s);
    expect_no_delivery(s, true);
    if (s->requester)
        explained("%s|%s is of type %s", s->local.name, s->remote.name, s->type == IBV_QPT_RC ? "UC" : "RC");
}

PAIR(responder_in_the_wrong_state)
{
    static const struct {
        enum ibv_qp_state state;
        const char *name;
    } states[] = { { IBV_QPS_RESET, "RESET" }, { IBV_QPS_INIT, "INIT" }, { IBV_QPS_ERR, "ERR" } };

    introduce_impatiently(s);
    make_ready(s);
    FOR_EACH(wrong, states) {
        note("%s", wrong->name);
        /* A message first, so that whatever the sender remembers of the responder is out of date. */
        pass_message(s, 100, 1);
        meet(s);
        if (!s->requester && wrong->state == IBV_QPS_INIT)
            move_to(s, IBV_QPS_RESET);
        if (!s->requester)
            move_to(s, wrong->state);
        expect_no_delivery(s, !s->requester && wrong->state == IBV_QPS_INIT);
        explained("%s|is in state %s", s->local.name, wrong->name);
        reconnect(s);
    }
}

PAIR(responder_was_destroyed)
{
    introduce_impatiently(s);
    make_ready(s);
    pass_message(s, 100, 1);
    meet(s);
    if (!s->requester) {
        destroy_qp(s);
        /* Its successor must not be taken for it. */
        create_qp(s);
        raise_to(s, IBV_QPS_RTS);
    }
    expect_no_delivery(s, true);
    if (s->requester)
        explained("%s|QP %#x", s->local.name, s->remote.qpn);
}

/* A timeout of zero is infinite, so only the owner can end the request. */
SOLO(waiting_for_ever_can_be_cancelled)
{
    struct side *absent = side_beside(s);

    s->attr.timeout = 0;
    s->attr.retry_cnt = 0;
    create_qp(absent);
    create_qp(s);
    aim_at(s, &absent->local);
    raise_to(s, IBV_QPS_RTS);
    post(s, IBV_WR_SEND, .length = 8);
    let_things_settle();
    expect_empty(s, s->send_cq);
    move_to(s, IBV_QPS_ERR);
    expect_send(s, 0, IBV_WC_WR_FLUSH_ERR);
    logged("%s|flushed 1 send", s->local.name);

    move_to(s, IBV_QPS_RESET);
    raise_to(s, IBV_QPS_RTS);
    post(s, IBV_WR_SEND, .length = 8, .unsignalled = true);
    let_things_settle();
    destroy_qp(s);
    let_things_settle();
    close_side(absent);
}

/* Run on a fabric with no subnet manager. */
PAIR(without_a_subnet_manager)
{
    struct ibv_port_attr port;

    OK(ibv_query_port(s->context, 1, &port));
    EQUAL(port.state, IBV_PORT_INIT);
    EQUAL(port.phys_state, 5);
    EQUAL(port.lid, 0xffff);
    EQUAL(port.sm_lid, 0);
    introduce_impatiently(s);
    /* The port has no LID to exchange, so guess one that a subnet manager would have given. */
    s->attr.ah_attr.dlid = 2;
    make_ready(s);
    expect_no_delivery(s, true);
    if (s->requester)
        explained("%s|Init|subnet manager", s->local.name);
}
