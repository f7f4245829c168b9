/* Keys, ranges, rights and domains are checked on every request, at both ends. */
#include "../../support/c/lib/case.h"

#define REGION 4096u
/* Where a small region starts in the buffer, so that there is memory to watch on both sides of it. */
#define START 8192u

static const struct operation {
    enum ibv_wr_opcode opcode;
    int right;
    const char *right_name;
} operations[] = {
    { IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE, "REMOTE_WRITE" },
    { IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ, "REMOTE_READ" },
    { IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC, "REMOTE_ATOMIC" },
    { IBV_WR_ATOMIC_CMP_AND_SWP, IBV_ACCESS_REMOTE_ATOMIC, "REMOTE_ATOMIC" },
};

/*
 * Both sides call this. The request fails, the good one behind it is flushed, both QPs go to Error,
 * and neither side's memory changes. Then the QPs are reset and connected again.
 */
static void expect_rejection(struct side *s, struct request request, enum ibv_wc_status status)
{
    const struct request list[] = { request, REQUEST(IBV_WR_RDMA_WRITE, .id = 1, .length = 8,
                                                     .flags = IBV_SEND_FENCE) };

    note("opcode %d, %u bytes at offset %zd", request.opcode, request.length, request.remote_offset);
    fill(s->buffer, 4 * START, s->requester);
    meet(s);
    if (s->requester) {
        OK(try_post_list(s, list, COUNT(list), NULL));
        expect_send(s, 0, status);
        expect_send(s, 1, IBV_WC_WR_FLUSH_ERR);
    } else {
        expect_event(s, status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR,
                     s->qp);
    }
    meet(s);
    EQUAL(state_of(s), IBV_QPS_ERR);
    check_pattern(s->buffer, 4 * START, s->requester);
    reconnect(s);
}

static void expect_no_access(struct side *s, enum ibv_wr_opcode opcode, struct region target)
{
    expect_rejection(s, REQUEST(opcode, .length = 8, .target = &target, .compare_add = 1),
                     IBV_WC_REM_ACCESS_ERR);
}

static struct ibv_mr *small_region(struct side *s, struct ibv_pd *pd, int rights)
{
    return MADE(ibv_reg_mr(pd, s->buffer + START, REGION, rights));
}

PAIR(wrong_rkey)
{
    connect_sides(s);
    const uint32_t rkey = share(s, s->buffer, s->mr->rkey).rkey;
    const uint32_t wrong_keys[] = { rkey ^ 1, rkey ^ 0x400000, 0, UINT32_MAX };

    FOR_EACH(key, wrong_keys) {
        FOR_EACH(operation, operations)
            expect_no_access(s, operation->opcode, (struct region){ s->remote.buffer.addr, *key });
        explained("%s|rkey 0x%x", s->local.name, *key);
    }
    pass_message(s, 100, 1);
}

PAIR(write_with_immediate_and_wrong_rkey)
{
    connect_sides(s);
    const struct region wrong = { s->remote.buffer.addr, share(s, s->buffer, s->mr->rkey).rkey ^ 1 };

    if (!s->requester)
        post_recv(s, 7, KiB, 8);
    meet(s);
    if (s->requester) {
        post(s, IBV_WR_RDMA_WRITE_WITH_IMM, .length = 8, .target = &wrong);
        expect_send(s, 0, IBV_WC_REM_ACCESS_ERR);
        explained("%s|rkey 0x%x", s->local.name, wrong.rkey);
    } else {
        expect_recv(s, 7, IBV_WC_LOC_ACCESS_ERR);
    }
    EQUAL(state_of(s), IBV_QPS_ERR);
}

/* The two sides took the same steps, but that must not give them the same keys or QP numbers. */
PAIR(own_rkey_in_place_of_the_peers)
{
    connect_sides(s);
    CHECK(s->local.qpn != s->remote.qpn);
    expect_no_access(s, IBV_WR_RDMA_WRITE, (struct region){ s->remote.buffer.addr, s->mr->rkey });
    explained("%s|rkey", s->local.name);
}

PAIR(stale_rkey)
{
    struct ibv_mr *mr = small_region(s, s->pd, ALL_RIGHTS);
    const struct region stale = share(s, mr->addr, mr->rkey);

    connect_sides(s);
    if (s->requester)
        perform(s, IBV_WR_RDMA_WRITE, .length = 8, .target = &stale);
    meet(s);
    OK(ibv_dereg_mr(mr));
    expect_no_access(s, IBV_WR_RDMA_WRITE, stale);
    explained("%s|rkey 0x%x|deregistered", s->local.name, stale.rkey);
    /* Registering the same memory again does not revive the key. */
    mr = small_region(s, s->pd, ALL_RIGHTS);
    FOR_EACH(operation, operations)
        expect_no_access(s, operation->opcode, stale);
    OK(ibv_dereg_mr(mr));
}

PAIR(outside_the_region)
{
    static const struct {
        int offset;
        uint32_t length;
    } ranges[] = {
        { 64, REGION }, { 0, REGION + 1 }, { REGION - 1, 2 }, { REGION, 1 }, { -1, 2 }, { -8, 8 }
    };
    struct ibv_mr *mr = small_region(s, s->pd, ALL_RIGHTS);
    const struct region target = share(s, mr->addr, mr->rkey);

    connect_sides(s);
    FOR_EACH(range, ranges)
        for (int reading = 0; reading < 2; reading++)
            expect_rejection(s,
                             REQUEST(reading ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, .length = range->length,
                                     .target = &target, .remote_offset = range->offset),
                             IBV_WC_REM_ACCESS_ERR);
    FOR_EACH(operation, operations) {
        expect_no_access(s, operation->opcode, (struct region){ target.addr + REGION, target.rkey });
        /* The end of this range wraps round to zero. */
        expect_no_access(s, operation->opcode, (struct region){ UINT64_MAX - 7, target.rkey });
    }
    if (s->requester) {
        explained("%s wrote 4,096 bytes at offset 64 of a 4,096-byte region", s->local.name);
        explained("%s read 4,096 bytes at offset 64 of a 4,096-byte region", s->local.name);
        perform(s, IBV_WR_RDMA_WRITE, .length = REGION, .target = &target);
        FOR_EACH(operation, operations)
            perform(s, operation->opcode, .length = 8, .target = &target, .remote_offset = REGION - 8);
    }
    meet(s);
    OK(ibv_dereg_mr(mr));
}

static void perform_the_others(struct side *s, const struct operation *denied, const struct region *target)
{
    FOR_EACH(operation, operations)
        if (s->requester && operation->right != denied->right)
            perform(s, operation->opcode, .length = 8, .target = target);
    meet(s);
}

PAIR(region_lacks_the_right)
{
    connect_sides(s);
    FOR_EACH(operation, operations) {
        struct ibv_mr *mr = small_region(s, s->pd, ALL_RIGHTS & ~operation->right);
        const struct region target = share(s, mr->addr, mr->rkey);

        perform_the_others(s, operation, &target);
        expect_no_access(s, operation->opcode, target);
        explained("%s|rkey|does not grant IBV_ACCESS_%s", s->local.name, operation->right_name);
        OK(ibv_dereg_mr(mr));
    }
}

PAIR(qp_lacks_the_right)
{
    connect_sides(s);
    FOR_EACH(operation, operations) {
        s->attr.qp_access_flags = REMOTE_RIGHTS & ~operation->right;
        reconnect(s);
        perform_the_others(s, operation, NULL);
        expect_rejection(s, REQUEST(operation->opcode, .length = 8, .compare_add = 1),
                         IBV_WC_REM_INV_REQ_ERR);
        explained("%s|qp_access_flags|%s", s->local.name, operation->right_name);
    }
}

PAIR(responder_has_no_resources_for_reads)
{
    s->attr.max_dest_rd_atomic = 0;
    connect_sides(s);
    FOR_EACH(operation, operations)
        if (operation->opcode != IBV_WR_RDMA_WRITE)
            expect_rejection(s, REQUEST(operation->opcode, .length = 8, .compare_add = 1),
                             IBV_WC_REM_INV_REQ_ERR);
    explained("%s|max_dest_rd_atomic", s->local.name);
    if (s->requester)
        expect_hazard("%s|max_dest_rd_atomic|[too-many-reads]", s->local.name);
}

PAIR(region_of_another_domain)
{
    struct ibv_pd *other = MADE(ibv_alloc_pd(s->context));
    struct ibv_mr *mr = small_region(s, other, ALL_RIGHTS);
    const struct region target = share(s, mr->addr, mr->rkey);

    connect_sides(s);
    FOR_EACH(operation, operations)
        expect_no_access(s, operation->opcode, target);
    explained("%s|protection domain", s->local.name);
    OK(ibv_dereg_mr(mr));
    OK(ibv_dealloc_pd(other));
}

PAIR(misaligned_atomic)
{
    connect_sides(s);
    expect_rejection(s,
                     REQUEST(IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .remote_offset = 4, .compare_add = 1),
                     IBV_WC_REM_INV_REQ_ERR);
    expect_rejection(s, REQUEST(IBV_WR_ATOMIC_CMP_AND_SWP, .length = 8, .remote_offset = 1),
                     IBV_WC_REM_INV_REQ_ERR);
    explained("%s|not aligned to 8 bytes", s->local.name);
}

PAIR(path_mtus_differ)
{
    s->attr.path_mtu = s->requester ? IBV_MTU_2048 : IBV_MTU_1024;
    connect_sides(s);
    pass_message(s, 1024, 1);
    expect_rejection(s, REQUEST(IBV_WR_RDMA_WRITE, .length = 1025), IBV_WC_REM_INV_REQ_ERR);
    explained("%s|MTU|1,024|2,048", s->local.name);
}

/* What precedes the bad request in a list is carried out, and an error completes even if unsignalled. */
PAIR(fault_in_the_middle_of_a_list)
{
    struct request list[20];

    connect_sides(s);
    if (s->requester) {
        fill(s->buffer, 8 * COUNT(list), 1);
        for (unsigned i = 0; i < COUNT(list); i++)
            list[i] = REQUEST(IBV_WR_RDMA_WRITE, .id = i, .offset = 8 * i, .length = 8,
                              .remote_offset = i == 12 ? BUFFER_SIZE : 8 * i, .unsignalled = i != 5);
        OK(try_post_list(s, list, COUNT(list), NULL));
        expect_send(s, 5, IBV_WC_SUCCESS);
        expect_send(s, 12, IBV_WC_REM_ACCESS_ERR);
        for (unsigned i = 13; i < COUNT(list); i++)
            expect_send(s, i, IBV_WC_WR_FLUSH_ERR);
    }
    meet(s);
    if (!s->requester) {
        check_pattern(s->buffer, 8 * 12, 1);
        check_zero(s->buffer + 8 * 12, KiB);
        expect_event(s, IBV_EVENT_QP_ACCESS_ERR, s->qp);
    }
    explained("%s|wrote 8 bytes", s->local.name);
}

/* Its owner learns of the fault from its receives, even if it never asks for events. */
PAIR(remote_fault_flushes_the_target)
{
    connect_sides(s);
    for (unsigned i = 0; !s->requester && i < 3; i++)
        post_recv(s, i, 0, 100);
    meet(s);
    if (s->requester) {
        post(s, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = BUFFER_SIZE);
        expect_send(s, 0, IBV_WC_REM_ACCESS_ERR);
    }
    for (unsigned i = 0; !s->requester && i < 3; i++)
        expect_recv(s, i, IBV_WC_WR_FLUSH_ERR);
    allow_events();
    explained("%s|wrote 8 bytes", s->local.name);
}

PAIR(unreliable_write_is_dropped)
{
    connect_sides(s);
    if (s->requester) {
        const struct region wrong = { s->remote.buffer.addr, s->remote.buffer.rkey ^ 1 };

        fill(s->buffer, 100, 1);
        perform(s, IBV_WR_RDMA_WRITE, .length = 100, .target = &wrong, .remote_offset = KiB);
        explained("%s|rkey 0x%x", s->local.name, wrong.rkey);
        perform(s, IBV_WR_RDMA_WRITE, .length = 100, .remote_offset = BUFFER_SIZE - 50);
        explained("%s|wrote 100 bytes at offset", s->local.name);
    }
    pass_message(s, 100, 2);
    check_zero(s->buffer + KiB, BUFFER_SIZE - KiB);
    EQUAL(state_of(s), IBV_QPS_RTS);
}

/* Local entries that no request may use, with the words that should explain each. */
struct bad_entries {
    struct ibv_pd *other_pd;
    struct ibv_mr *small, *foreign, *read_only;
    struct bad_entry {
        struct ibv_sge sge;
        const char *words;
        bool only_to_write;
    } entries[5];
};

static struct bad_entries make_bad_entries(struct side *s)
{
    const uintptr_t start = (uintptr_t)s->buffer + START;
    struct bad_entries bad = { .other_pd = MADE(ibv_alloc_pd(s->context)) };

    bad.small = small_region(s, s->pd, ALL_RIGHTS);
    bad.foreign = small_region(s, bad.other_pd, ALL_RIGHTS);
    bad.read_only = small_region(s, s->pd, 0);
    bad.entries[0] = (struct bad_entry){ { start, 200, bad.small->lkey ^ 1 }, "lkey", false };
    bad.entries[1] =
        (struct bad_entry){ { start + REGION - 1, 200, bad.small->lkey }, "4,096-byte region", false };
    bad.entries[2] = (struct bad_entry){ { start - 100, 200, bad.small->lkey }, "4,096-byte region", false };
    bad.entries[3] = (struct bad_entry){ { start, 200, bad.foreign->lkey }, "protection domain", false };
    bad.entries[4] = (struct bad_entry){ { start, 200, bad.read_only->lkey }, "LOCAL_WRITE", true };
    return bad;
}

static void free_bad_entries(struct bad_entries *bad)
{
    OK(ibv_dereg_mr(bad->small));
    OK(ibv_dereg_mr(bad->foreign));
    OK(ibv_dereg_mr(bad->read_only));
    OK(ibv_dealloc_pd(bad->other_pd));
}

static void expect_local_fault(struct side *s, enum ibv_wr_opcode opcode, struct bad_entry *entry)
{
    note("opcode %d, %s", opcode, entry->words);
    fill(s->buffer, 4 * START, s->requester);
    meet(s);
    if (s->requester) {
        post(s, opcode, .sges = &entry->sge, .sge_count = 1, .unsignalled = true);
        expect_send(s, 0, IBV_WC_LOC_PROT_ERR);
        explained("%s|%s", s->local.name, entry->words);
        EQUAL(state_of(s), s->type == IBV_QPT_RC ? IBV_QPS_ERR : IBV_QPS_SQE);
    }
    meet(s);
    check_pattern(s->buffer, 4 * START, s->requester);
    reconnect(s);
}

PAIR(bad_local_entry)
{
    struct bad_entries bad = make_bad_entries(s);

    connect_sides(s);
    FOR_EACH(entry, bad.entries) {
        if (!entry->only_to_write)
            expect_local_fault(s, IBV_WR_SEND, entry);
        if (!entry->only_to_write && s->type != IBV_QPT_UD)
            expect_local_fault(s, IBV_WR_RDMA_WRITE, entry);
        if (s->type == IBV_QPT_RC)
            expect_local_fault(s, IBV_WR_RDMA_READ, entry);
    }
    free_bad_entries(&bad);
}

/* A read's or an atomic's own buffer is looked at only when the answer comes. */
SOLO(answer_with_nowhere_to_land)
{
    struct ibv_sge nowhere = { (uintptr_t)s->buffer + START, 8, s->mr->lkey ^ 1 };
    const struct region word = { (uintptr_t)s->buffer, s->mr->rkey }, wrong = { word.addr, word.rkey ^ 1 };
    const struct request reads[] = {
        REQUEST(IBV_WR_RDMA_READ, .sges = &nowhere, .sge_count = 1, .target = &word),
        REQUEST(IBV_WR_RDMA_READ, .id = 1, .sges = &(struct ibv_sge){ word.addr + 8, 8, s->mr->lkey },
                .sge_count = 1, .target = &word),
    };
    uint64_t *words = (uint64_t *)s->buffer;

    words[0] = 40;
    words[1] = words[START / 8] = 0;
    connect_locally(s, s);
    post(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .sges = &nowhere, .sge_count = 1, .target = &word, .compare_add = 2);
    expect_send(s, 0, IBV_WC_LOC_PROT_ERR);
    EQUAL(words[0], 42);
    explained("fetch and add|lkey");

    move_to(s, IBV_QPS_RESET);
    raise_to(s, IBV_QPS_RTS);
    OK(try_post_list(s, reads, COUNT(reads), NULL));
    expect_send(s, 0, IBV_WC_LOC_PROT_ERR);
    expect_send(s, 1, IBV_WC_WR_FLUSH_ERR);
    EQUAL(words[1] | words[START / 8], 0);

    move_to(s, IBV_QPS_RESET);
    raise_to(s, IBV_QPS_RTS);
    post(s, IBV_WR_RDMA_READ, .sges = &nowhere, .sge_count = 1, .target = &wrong);
    expect_send(s, 0, IBV_WC_REM_ACCESS_ERR);
    expect_event(s, IBV_EVENT_QP_ACCESS_ERR, s->qp);
}

/* Sends `length` bytes to a receive that fails with `status`, which an RC sender sees as `remote_status`. */
static void expect_failed_receive(struct side *s, struct ibv_sge sge, uint32_t length,
                                  enum ibv_wc_status status, enum ibv_wc_status remote_status)
{
    if (s->requester) {
        fill(s->buffer, length, 1);
        meet(s);
        post(s, IBV_WR_SEND, .length = length);
        expect_send(s, 0, s->type == IBV_QPT_RC ? remote_status : IBV_WC_SUCCESS);
    } else {
        OK(try_post_recv(s, 0, &sge, 1));
        meet(s);
        expect_recv(s, 0, status);
    }
    meet(s);
    if (s->type == IBV_QPT_RC)
        EQUAL(state_of(s), IBV_QPS_ERR);
    reconnect(s);
}

PAIR(bad_receive_entry)
{
    struct bad_entries bad = make_bad_entries(s);

    connect_sides(s);
    FOR_EACH(entry, bad.entries) {
        note("%s", entry->words);
        expect_failed_receive(s, entry->sge, 100, IBV_WC_LOC_PROT_ERR, IBV_WC_REM_OP_ERR);
        check_zero(s->buffer + KiB, 4 * START);
        if (!s->requester)
            explained("%s|receive|%s", s->local.name, entry->words);
    }
    explained("%s|receive", s->local.name);
    free_bad_entries(&bad);
}

PAIR(short_receive)
{
    static const uint32_t lengths[] = { 2, 101, 4096, 100000 };

    connect_sides(s);
    FOR_EACH(length, lengths) {
        const uint32_t room = headroom(s) + *length - 1;

        if (s->type == IBV_QPT_UD && *length > UD_MTU)
            break;
        note("%u bytes", *length);
        expect_failed_receive(s, sge_at(s, MiB, room), *length, IBV_WC_LOC_LEN_ERR, IBV_WC_REM_INV_REQ_ERR);
        check_zero(s->buffer + MiB + room, KiB);
    }
    explained("%s|receive|%u bytes|too short|%u", s->local.name, headroom(s) + 100, headroom(s) + 101);
}

SOLO(receive_whose_region_was_deregistered)
{
    struct side *receiver = side_beside(s);
    struct ibv_mr *mr = small_region(s, s->pd, ALL_RIGHTS);
    struct ibv_sge sge = { (uintptr_t)mr->addr, REGION, mr->lkey };

    connect_locally(s, receiver);
    OK(try_post_recv(receiver, 0, &sge, 1));
    OK(ibv_dereg_mr(mr));
    fill(s->buffer, 100, 1);
    post(s, IBV_WR_SEND, .length = 100);
    expect_send(s, 0, IBV_WC_REM_OP_ERR);
    expect_recv(receiver, 0, IBV_WC_LOC_PROT_ERR);
    check_zero(s->buffer + START, REGION);
    explained("%s|receive|lkey|deregistered", receiver->local.name);
    close_side(receiver);
}

SOLO(message_longer_than_the_port_allows)
{
    struct ibv_port_attr port;
    struct ibv_sge sges[MAX_SGE];

    OK(ibv_query_port(s->context, 1, &port));
    const uint32_t piece = port.max_msg_sz / MAX_SGE + 1;
    /* Never touched, so it takes no memory. */
    struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, map_zeroes(piece), piece, 0));

    FOR_EACH(sge, sges)
        *sge = (struct ibv_sge){ (uintptr_t)mr->addr, piece, mr->lkey };
    connect_locally(s, s);
    post(s, IBV_WR_RDMA_WRITE, .sges = sges, .sge_count = MAX_SGE);
    expect_send(s, 0, IBV_WC_LOC_LEN_ERR);
    explained("%s|at most 2 GiB", s->local.name);
    OK(ibv_dereg_mr(mr));
}
