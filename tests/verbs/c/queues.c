/* Send and receive queues: posted lists, signalling, and what happens when they fill. */
#include "../../support/c/lib/case.h"

#define SLOT 4224

static uint32_t varied_length(unsigned i)
{
    return (i * i * 37) % (i % 4 ? 300 : UD_MTU);
}

PAIR(posted_lists)
{
    struct request sends[64];
    struct ibv_recv_wr recvs[COUNT(sends)], *bad;
    struct ibv_sge sges[COUNT(sends)];

    connect_sides(s);
    /* Enough rounds for every ring to wrap. */
    for (unsigned first = 0; first < 20 * COUNT(sends); first += COUNT(sends)) {
        for (unsigned i = 0; i < COUNT(sends); i++) {
            const unsigned id = first + i;

            sges[i] = sge_at(s, i * SLOT, SLOT);
            recvs[i] = (struct ibv_recv_wr){ id, i + 1 < COUNT(sends) ? &recvs[i + 1] : NULL, &sges[i], 1 };
            sends[i] = REQUEST(IBV_WR_SEND, .id = id, .offset = i * SLOT, .length = varied_length(id));
            if (s->requester)
                fill(s->buffer + i * SLOT, varied_length(id), id);
        }
        if (!s->requester)
            OK(ibv_post_recv(s->qp, recvs, &bad));
        meet(s);
        if (s->requester)
            OK(try_post_list(s, sends, COUNT(sends), NULL));
        for (unsigned i = 0; i < COUNT(sends); i++) {
            if (s->requester)
                expect_send(s, first + i, IBV_WC_SUCCESS);
            else
                expect_message(s, first + i, i * SLOT, varied_length(first + i), first + i);
        }
    }
}

/* However a list of small writes is batched, overlapping ones land in the order posted. */
PAIR(list_of_overlapping_writes)
{
    struct request list[100];
    uint8_t expected[KiB] = { 0 };

    connect_sides(s);
    if (!s->requester)
        return;
    fill(s->buffer, 64 * KiB, 0);
    for (int round = 0; round < 20; round++) {
        size_t end = 0;

        for (unsigned i = 0; i < COUNT(list); i++) {
            /* Some follow straight on from the last, and so invite merging. */
            const size_t to = end < 512 && random_below(2) ? end : random_below(512);
            const size_t from = random_below(32 * KiB);
            const uint32_t length = random_below(4) ? 8 : random_below(200);

            list[i] = REQUEST(IBV_WR_RDMA_WRITE, .offset = from, .length = length, .remote_offset = to,
                              .flags = random_below(2) ? IBV_SEND_INLINE : 0, .unsignalled = true);
            memcpy(expected + to, s->buffer + from, length);
            end = to + length;
        }
        OK(try_post_list(s, list, COUNT(list), NULL));
        perform(s, IBV_WR_RDMA_READ, .offset = MiB, .length = sizeof(expected));
        OK(memcmp(s->buffer + MiB, expected, sizeof(expected)));
    }
}

PAIR(unsignalled_requests)
{
    connect_sides(s);
    for (unsigned id = 0; id < 10 * QUEUE_DEPTH; id += 16) {
        for (unsigned i = 0; !s->requester && i < 16; i++)
            post_recv(s, id + i, i * SLOT, 100);
        meet(s);
        for (unsigned i = 0; i < 16; i++) {
            if (s->requester) {
                fill(s->buffer + i * SLOT, 100, id + i);
                post(s, IBV_WR_SEND, .id = id + i, .offset = i * SLOT, .length = 100, .unsignalled = i < 15);
            } else {
                expect_message(s, id + i, i * SLOT, 100, id + i);
            }
        }
        if (s->requester)
            expect_send(s, id + 15, IBV_WC_SUCCESS);
    }
}

PAIR(signal_all)
{
    s->init.sq_sig_all = 1;
    connect_sides(s);
    for (unsigned i = 0; s->requester && i < 4; i++) {
        post(s, IBV_WR_RDMA_WRITE, .id = i, .length = 8, .unsignalled = true);
        expect_send(s, i, IBV_WC_SUCCESS);
    }
}

PAIR(send_slots_are_freed_by_polling)
{
    s->init.cap.max_send_wr = 10;
    connect_sides(s);
    if (!s->requester)
        return;
    const unsigned depth = s->init.cap.max_send_wr;

    CHECK(depth >= 10);
    for (unsigned i = 0; i < depth; i++)
        post(s, IBV_WR_RDMA_WRITE, .id = i, .length = 8, .unsignalled = i != 2 && i != depth - 1);
    let_things_settle();
    EQUAL(try_post(s, IBV_WR_RDMA_WRITE, .length = 8), ENOMEM);
    explained("%s|send queue|full", s->local.name);

    /* A completion frees its own slot and the unsignalled ones before it, and no more. */
    expect_send(s, 2, IBV_WC_SUCCESS);
    for (unsigned i = 0; i < 3; i++)
        post(s, IBV_WR_RDMA_WRITE, .length = 8, .unsignalled = true);
    EQUAL(try_post(s, IBV_WR_RDMA_WRITE, .length = 8), ENOMEM);
    expect_send(s, depth - 1, IBV_WC_SUCCESS);
    perform(s, IBV_WR_RDMA_WRITE, .length = 8);
}

SOLO(never_signalling_fills_the_send_queue)
{
    connect_locally(s, s);
    for (unsigned i = 0; i < s->init.cap.max_send_wr; i++) {
        post(s, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = 8, .unsignalled = true);
        expect_empty(s, s->send_cq);
    }
    EQUAL(try_post(s, IBV_WR_RDMA_WRITE, .length = 8), ENOMEM);
    explained("%s|send queue|full|signal", s->local.name);
}

SOLO(full_receive_queue)
{
    struct ibv_sge sge = sge_at(s, MiB, 100);

    s->init.cap.max_recv_wr = 5;
    connect_locally(s, s);
    CHECK(s->init.cap.max_recv_wr >= 5);
    for (unsigned i = 0; i < s->init.cap.max_recv_wr; i++)
        OK(try_post_recv(s, i, &sge, 1));
    EQUAL(try_post_recv(s, 99, &sge, 1), ENOMEM);
    explained("%s|receive queue|full", s->local.name);
    perform(s, IBV_WR_SEND, .length = 8);
    expect_recv(s, 0, IBV_WC_SUCCESS);
    OK(try_post_recv(s, 99, &sge, 1));
}

SOLO(oversized_requests_are_refused)
{
    struct ibv_sge sges[256];

    connect_locally(s, s);
    const struct ibv_qp_cap cap = s->init.cap;

    CHECK(cap.max_send_sge < COUNT(sges) && cap.max_recv_sge < COUNT(sges));
    FOR_EACH(sge, sges)
        *sge = sge_at(s, 0, 1);
    const int error = is_lenient() ? EINVAL : ENOMEM;

    EQUAL(try_post(s, IBV_WR_SEND, .sges = sges, .sge_count = cap.max_send_sge + 1), error);
    explained("%s|max_send_sge", s->local.name);
    EQUAL(try_post(s, IBV_WR_SEND, .flags = IBV_SEND_INLINE, .length = cap.max_inline_data + 1), error);
    explained("%s|max_inline_data", s->local.name);
    if (!is_lenient() && !s->extended)
        EQUAL(try_post(s, IBV_WR_SEND, .flags = IBV_SEND_INLINE, .sges = sges,
                       .sge_count = cap.max_send_sge + 1),
              error);
    EQUAL(try_post_recv(s, 0, sges, cap.max_recv_sge + 1), EINVAL);
    explained("%s|ibv_post_recv|%u scatter entries", s->local.name, cap.max_recv_sge + 1);
    pass_locally(s, s, 100, 1);
}

/* ibv_post_send takes what precedes the bad request. */
SOLO(list_stops_at_a_refused_request)
{
    int bad = -1;

    connect_locally(s, s);
    const struct request list[] = {
        REQUEST(IBV_WR_RDMA_WRITE, .id = 0, .length = 8, .remote_offset = MiB),
        REQUEST(IBV_WR_RDMA_WRITE, .id = 1, .flags = IBV_SEND_INLINE,
                .length = s->init.cap.max_inline_data + 1),
        REQUEST(IBV_WR_RDMA_WRITE, .id = 2, .length = 8, .remote_offset = MiB + 8),
    };

    fill(s->buffer, 8, 1);
    CHECK(try_post_list(s, list, COUNT(list), &bad));
    explained("%s|max_inline_data", s->local.name);
    EQUAL(bad, 1);
    expect_send(s, 0, IBV_WC_SUCCESS);
    perform(s, IBV_WR_RDMA_WRITE, .id = 3);
    check_pattern(s->buffer + MiB, 8, 1);
    check_zero(s->buffer + MiB + 8, 8);
}

/* An adapter may refuse these at once or in a completion, but never carries them out. */
SOLO(opcodes_foreign_to_the_transport)
{
    const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
                                           s->type == IBV_QPT_UD ? IBV_WR_RDMA_WRITE
                                                                 : IBV_WR_ATOMIC_CMP_AND_SWP };

    connect_locally(s, s);
    fill(s->buffer + KiB, 8, 1);
    FOR_EACH(opcode, opcodes) {
        int error = try_post(s, *opcode, .length = 8, .remote_offset = KiB, .compare_add = 1);

        if (error)
            EQUAL(error, EINVAL);
        else
            expect_send(s, 0, IBV_WC_LOC_QP_OP_ERR);
        check_zero(s->buffer, 8);
        check_pattern(s->buffer + KiB, 8, 1);
        move_to(s, IBV_QPS_RESET);
        raise_to(s, IBV_QPS_RTS);
    }
    explained("%s|read|%s", s->local.name, s->type == IBV_QPT_UD ? "UD" : "UC");
}

SOLO(one_cq_for_sends_and_receives)
{
    struct ibv_wc wcs[64];
    unsigned sent = 0, received = 0;

    s->send_cq = s->recv_cq = create_cq(s, 200);
    connect_locally(s, s);
    for (unsigned i = 0; i < 100; i++) {
        fill(s->buffer + i * SLOT, varied_length(i), i);
        post_recv(s, i, MiB + i * SLOT, UD_MTU);
        post(s, IBV_WR_SEND, .id = i, .offset = i * SLOT, .length = varied_length(i));
    }
    SPIN_UNTIL(sent + received == 200) {
        int count = ibv_poll_cq(s->send_cq, COUNT(wcs), wcs);

        CHECK(count >= 0);
        for (struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
            check_status(wc, IBV_WC_SUCCESS);
            EQUAL(wc->wr_id, wc->opcode == IBV_WC_RECV ? received++ : sent++);
            if (wc->opcode == IBV_WC_RECV)
                check_pattern(s->buffer + MiB + wc->wr_id * SLOT + headroom(s), varied_length(wc->wr_id),
                              wc->wr_id);
        }
    }
}

/* Every receive of the deepest queue can complete before its owner polls for the first. */
PAIR(deepest_queue_fills_unattended)
{
    struct ibv_device_attr device;

    OK(ibv_query_device(s->context, &device));
    const unsigned depth = device.max_qp_wr, slot = BUFFER_SIZE / depth, length = slot - headroom(s);

    s->cq_size = s->init.cap.max_recv_wr = depth;
    s->attr.rnr_retry = 0;
    connect_sides(s);
    for (unsigned i = 0; !s->requester && i < depth; i++)
        post_recv(s, i, i * slot, length);
    meet(s);
    for (unsigned i = 0; s->requester && i < depth; i++) {
        fill(s->buffer, length, i);
        perform(s, IBV_WR_SEND, .length = length);
    }
    meet(s);
    for (unsigned i = 0; !s->requester && i < depth; i++)
        expect_message(s, i, i * slot, length, i);
}
