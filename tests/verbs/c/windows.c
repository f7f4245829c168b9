/* Memory windows. The responder binds them, and the requester reaches through them. */
#include "../../support/c/lib/case.h"

#define START 8192u
#define LENGTH 4096u

static struct ibv_mw_bind_info range_of(struct side *s, unsigned rights)
{
    return (struct ibv_mw_bind_info){ s->mr, (uintptr_t)s->buffer + START, LENGTH, rights };
}

static void post_bind(struct side *s, struct ibv_mw *window, struct ibv_mw_bind_info range)
{
    const uint32_t rkey = ibv_inc_rkey(window->rkey);

    if (window->type == IBV_MW_TYPE_1) {
        OK(ibv_bind_mw(s->qp, window, &(struct ibv_mw_bind){ 9, IBV_SEND_SIGNALED, range }));
    } else {
        post(s, IBV_WR_BIND_MW, .id = 9, .window = window, .rkey = rkey, .bind = range);
        window->rkey = rkey;
    }
}

/* Both sides call this, and get the window's start. */
static struct region bind_and_share(struct side *s, struct ibv_mw *window, struct ibv_mw_bind_info range)
{
    meet(s);
    if (!s->requester) {
        post_bind(s, window, range);
        EQUAL(expect_send(s, 9, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
    }
    return share(s, range.mw_access_flags & IBV_ACCESS_ZERO_BASED ? NULL : (void *)(uintptr_t)range.addr,
                 window->rkey);
}

static void expect_open(struct side *s, struct region target, unsigned seed)
{
    if (s->requester) {
        fill(s->buffer, LENGTH, seed);
        perform(s, IBV_WR_RDMA_WRITE, .length = LENGTH, .target = &target);
    }
    if (s->requester && s->type == IBV_QPT_RC) {
        perform(s, IBV_WR_RDMA_READ, .offset = MiB, .length = LENGTH, .target = &target);
        check_pattern(s->buffer + MiB, LENGTH, seed);
        perform(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .offset = MiB + LENGTH, .length = 8, .target = &target);
        check_pattern(s->buffer + MiB + LENGTH, 8, seed);
    }
    pass_message(s, 8, seed);
    if (!s->requester) {
        check_pattern(s->buffer + START, LENGTH, seed);
        memset(s->buffer + START, 0, LENGTH);
    }
    meet(s);
}

static void expect_shut(struct side *s, struct region target, size_t offset, const char *why)
{
    meet(s);
    if (s->requester) {
        fill(s->buffer, 8, 1);
        post(s, IBV_WR_RDMA_WRITE, .length = 8, .target = &target, .remote_offset = offset);
        expect_send(s, 0, s->type == IBV_QPT_RC ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
        explained("%s|%s", s->local.name, why);
    } else if (s->type == IBV_QPT_RC) {
        expect_event(s, IBV_EVENT_QP_ACCESS_ERR, s->qp);
    }
    meet(s);
    check_zero(s->buffer + START - 8, LENGTH + 16);
    reconnect(s);
}

PAIR(type_1_window)
{
    struct ibv_mw *window = MADE(ibv_alloc_mw(s->pd, IBV_MW_TYPE_1));
    struct ibv_mw_bind_info nothing = range_of(s, 0);
    struct region first, second;

    connect_sides(s);
    expect_shut(s, share(s, s->buffer + START, window->rkey), 0, "window");
    first = bind_and_share(s, window, range_of(s, REMOTE_RIGHTS));
    expect_open(s, first, 1);
    expect_shut(s, first, LENGTH - 7, "8 bytes at offset 4,089 of a 4,096-byte");
    expect_shut(s, first, -1, "4,096-byte");
    /* The binding outlives the resets of the QP that made it. */
    expect_open(s, first, 2);

    second = bind_and_share(s, window, range_of(s, REMOTE_RIGHTS));
    CHECK(second.rkey != first.rkey);
    expect_shut(s, first, 0, "rkey");
    expect_open(s, second, 3);

    expect_shut(s, bind_and_share(s, window, range_of(s, IBV_ACCESS_REMOTE_READ)), 0, "REMOTE_WRITE");
    first = bind_and_share(s, window, range_of(s, REMOTE_RIGHTS));
    nothing.length = 0;
    bind_and_share(s, window, nothing);
    expect_shut(s, first, 0, "rkey");

    first = bind_and_share(s, window, range_of(s, REMOTE_RIGHTS));
    OK(ibv_dealloc_mw(window));
    expect_shut(s, first, 0, "rkey");
}

PAIR(window_grants_what_its_region_does_not)
{
    struct ibv_mw *window = MADE(ibv_alloc_mw(s->pd, IBV_MW_TYPE_1));
    struct ibv_mw_bind_info range = range_of(s, REMOTE_RIGHTS);

    range.mr = MADE(ibv_reg_mr(s->pd, s->buffer, MiB, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
    connect_sides(s);
    expect_open(s, bind_and_share(s, window, range), 1);
    if (!s->requester) {
        EQUAL(ibv_dereg_mr(range.mr), EBUSY);
        explained("ibv_dereg_mr|window");
    }
    OK(ibv_dealloc_mw(window));
    OK(ibv_dereg_mr(range.mr));
}

PAIR(type_2_window)
{
    struct ibv_mw *window = MADE(ibv_alloc_mw(s->pd, IBV_MW_TYPE_2));
    struct region target;

    connect_sides(s);
    for (unsigned round = 0; round < 2; round++) {
        target = bind_and_share(s, window, range_of(s, REMOTE_RIGHTS | (round ? IBV_ACCESS_ZERO_BASED : 0)));
        expect_open(s, target, round);
        if (!s->requester)
            EQUAL(perform(s, IBV_WR_LOCAL_INV, .rkey = window->rkey).opcode, IBV_WC_LOCAL_INV);
    }
    expect_shut(s, target, 0, "window has been invalidated");
    OK(ibv_dealloc_mw(window));
}

PAIR(send_with_invalidate)
{
    static const uint32_t sizes[] = { 0, 100, 100 * KiB };
    struct ibv_mw *window = MADE(ibv_alloc_mw(s->pd, IBV_MW_TYPE_2));
    struct region target;

    connect_sides(s);
    FOR_EACH(size, sizes) {
        target = bind_and_share(s, window, range_of(s, REMOTE_RIGHTS));
        expect_open(s, target, 1);
        if (s->requester) {
            fill(s->buffer + MiB, *size, 2);
            EQUAL(
                perform(s, IBV_WR_SEND_WITH_INV, .offset = MiB, .length = *size, .rkey = target.rkey).opcode,
                IBV_WC_SEND);
        } else {
            post_recv(s, 0, MiB, *size);
            struct ibv_wc wc = expect_message(s, 0, MiB, *size, 2);

            EQUAL(wc.wc_flags, IBV_WC_WITH_INV);
            EQUAL(wc.invalidated_rkey, target.rkey);
        }
    }
    expect_shut(s, target, 0, "window has been invalidated");
    OK(ibv_dealloc_mw(window));
}

/* A region from ibv_reg_mr can be ended only by its owner. */
PAIR(send_cannot_invalidate_a_region)
{
    connect_sides(s);
    if (s->requester) {
        meet(s);
        post(s, IBV_WR_SEND_WITH_INV, .length = 8, .rkey = s->remote.buffer.rkey);
        expect_send(s, 0, IBV_WC_REM_INV_REQ_ERR);
        explained("%s|invalidate|type 2 window", s->local.name);
    } else {
        post_recv(s, 0, 0, 8);
        meet(s);
        CHECK(next_completion(s, s->recv_cq).status != IBV_WC_SUCCESS);
        expect_event(s, IBV_EVENT_QP_REQ_ERR, s->qp);
    }
    reconnect(s);
    if (s->requester)
        perform(s, IBV_WR_RDMA_WRITE, .length = 8);
}

PAIR(type_2_window_belongs_to_one_qp)
{
    struct ibv_mw *window = MADE(ibv_alloc_mw(s->pd, IBV_MW_TYPE_2));
    struct side *other = side_beside(s);

    connect_sides(s);
    connect_sides(other);
    const struct region target = bind_and_share(s, window, range_of(s, REMOTE_RIGHTS));

    expect_shut(other, target, 0, "bound to another QP");
    expect_open(s, target, 1);
    close_side(other);
    OK(ibv_dealloc_mw(window));
}

static void expect_bind_error(struct side *s, const char *why)
{
    expect_send(s, 9, IBV_WC_MW_BIND_ERR);
    explained("%s|%s", s->local.name, why);
    EQUAL(state_of(s), IBV_QPS_ERR);
    move_to(s, IBV_QPS_RESET);
    raise_to(s, IBV_QPS_RTS);
}

SOLO(bad_binds)
{
    struct ibv_pd *other_pd = MADE(ibv_alloc_pd(s->context));
    const struct {
        struct ibv_pd *pd;
        size_t length;
        int rights;
        const char *why;
    } regions[] = {
        { s->pd, MiB, ALL_RIGHTS, "MW_BIND" },
        { s->pd, MiB, IBV_ACCESS_MW_BIND, "LOCAL_WRITE" },
        { s->pd, START + LENGTH - 1, ALL_RIGHTS | IBV_ACCESS_MW_BIND, "12,287-byte region" },
        { other_pd, MiB, ALL_RIGHTS | IBV_ACCESS_MW_BIND, "protection domain" },
    };

    connect_locally(s, s);
    for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
        FOR_EACH(region, regions) {
            struct ibv_mw *window = MADE(ibv_alloc_mw(s->pd, type));
            struct ibv_mw_bind_info range = range_of(s, REMOTE_RIGHTS);

            note("type %d, %s", type, region->why);
            range.mr = MADE(ibv_reg_mr(region->pd, s->buffer, region->length, region->rights));
            /* libibverbs itself refuses a type 1 window in another domain. */
            if (type == IBV_MW_TYPE_2 || region->pd == s->pd) {
                post_bind(s, window, range);
                expect_bind_error(s, region->why);
            }
            OK(ibv_dereg_mr(range.mr));
            OK(ibv_dealloc_mw(window));
        }
    }
    OK(ibv_dealloc_pd(other_pd));
}

SOLO(type_2_window_cannot_be_bound_twice)
{
    struct ibv_mw *window = MADE(ibv_alloc_mw(s->pd, IBV_MW_TYPE_2));

    connect_locally(s, s);
    post_bind(s, window, range_of(s, REMOTE_RIGHTS));
    expect_send(s, 9, IBV_WC_SUCCESS);
    post_bind(s, window, range_of(s, REMOTE_RIGHTS));
    expect_bind_error(s, "still bound");
    OK(ibv_dealloc_mw(window));
}

SOLO(window_is_no_local_key)
{
    struct ibv_mw *window = MADE(ibv_alloc_mw(s->pd, IBV_MW_TYPE_1));

    connect_locally(s, s);
    post_bind(s, window, range_of(s, REMOTE_RIGHTS));
    expect_send(s, 9, IBV_WC_SUCCESS);
    post(s, IBV_WR_RDMA_WRITE, .sges = &(struct ibv_sge){ (uintptr_t)s->buffer + START, 8, window->rkey },
         .sge_count = 1);
    expect_send(s, 0, IBV_WC_LOC_PROT_ERR);
    explained("%s|windows have no lkey", s->local.name);
    OK(ibv_dealloc_mw(window));
}
