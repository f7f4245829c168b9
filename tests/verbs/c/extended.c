/*
 * What only the extended interfaces can do. Many other cases also run through them; those with inline
 * and scatter lists check that softib does not total their lengths wrongly, as the rxe provider does.
 */
#include "../../support/c/lib/case.h"

static void connect_extended(struct side *s)
{
    s->extended = true;
    connect_locally(s, s);
}

/* Some rxe providers step past the producer in end_poll, and then return a CQ full of phantoms. */
SOLO(poll_to_the_end_of_a_batch)
{
    s->cq_size = 15;
    connect_extended(s);
    struct ibv_cq_ex *cq = (struct ibv_cq_ex *)s->send_cq;
    unsigned posted = 0, polled = 0;

    for (unsigned batch = 0; batch < 40; batch++) {
        for (unsigned i = 0; i <= batch % 5; i++)
            post(s, IBV_WR_RDMA_WRITE, .id = posted++, .length = 8, .remote_offset = 8);
        SPIN_UNTIL(polled == posted) {
            int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });

            if (error == ENOENT)
                continue;
            for (; !error; error = ibv_next_poll(cq)) {
                EQUAL(cq->status, IBV_WC_SUCCESS);
                EQUAL(cq->wr_id, polled++);
            }
            EQUAL(error, ENOENT);
            ibv_end_poll(cq);
        }
        expect_empty(s, s->send_cq);
    }
}

SOLO(poll_part_of_a_batch_then_the_classic_way)
{
    struct ibv_wc wc;

    connect_extended(s);
    for (unsigned i = 0; i < 6; i++) {
        post_recv(s, i, MiB + i * KiB, 100);
        fill(s->buffer, 100, i);
        perform(s, IBV_WR_SEND, .length = 100);
    }
    struct ibv_cq_ex *cq = (struct ibv_cq_ex *)s->recv_cq;

    OK(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
    check_pattern(s->buffer + MiB, 100, 0);
    OK(ibv_next_poll(cq));
    EQUAL(cq->wr_id, 1);
    check_pattern(s->buffer + MiB + KiB, 100, 1);
    /* Receives are commonly reposted before the batch ends. */
    post_recv(s, 6, 0, 100);
    ibv_end_poll(cq);
    EQUAL(ibv_poll_cq(s->recv_cq, 1, &wc), 1);
    EQUAL(wc.wr_id, 2);
    for (unsigned i = 3; i < 6; i++)
        expect_message(s, i, MiB + i * KiB, 100, i);
}

static struct ibv_qp_ex *start_write(struct side *s, uint64_t id)
{
    struct ibv_qp_ex *qp = MADE(ibv_qp_to_qp_ex(s->qp));

    ibv_wr_start(qp);
    qp->wr_id = id;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(qp, s->mr->rkey, (uintptr_t)s->buffer + MiB);
    return qp;
}

SOLO(aborted_batch_does_nothing)
{
    connect_extended(s);
    fill(s->buffer, 8, 1);
    for (unsigned i = 0; i < 3 * QUEUE_DEPTH; i++) {
        struct ibv_qp_ex *qp = start_write(s, 1);

        /* A fault in a batch goes with it. */
        if (i % 2)
            ibv_wr_set_inline_data(qp, s->buffer, s->init.cap.max_inline_data + 1);
        else
            ibv_wr_set_sge(qp, s->mr->lkey, (uintptr_t)s->buffer, 8);
        ibv_wr_abort(qp);
    }
    pass_locally(s, s, 0, 2);
    check_zero(s->buffer + MiB, 8);
}

/* Unlike ibv_post_send, ibv_wr_complete takes all of a batch or none. */
SOLO(batch_with_a_bad_request_does_nothing)
{
    connect_extended(s);
    const struct request list[] = {
        REQUEST(IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = MiB),
        REQUEST(IBV_WR_RDMA_WRITE, .flags = IBV_SEND_INLINE, .length = s->init.cap.max_inline_data + 1),
    };

    fill(s->buffer, 8, 1);
    CHECK(try_post_list(s, list, COUNT(list), NULL));
    explained("%s|max_inline_data", s->local.name);
    pass_locally(s, s, 0, 2);
    check_zero(s->buffer + MiB, 8);
}

/* The rxe provider forgets the running total, and so would write past the end of its slot. */
SOLO(inline_list_that_is_too_long_in_total)
{
    connect_extended(s);
    const struct ibv_data_buf piece = { s->buffer, s->init.cap.max_inline_data };
    const struct ibv_data_buf pieces[] = { piece, piece, piece, piece };
    struct ibv_qp_ex *qp = start_write(s, 1);

    ibv_wr_set_inline_data_list(qp, COUNT(pieces), pieces);
    CHECK(ibv_wr_complete(qp));
    explained("%s|max_inline_data", s->local.name);
    pass_locally(s, s, 100, 2);
}

SOLO(classic_post_on_an_extended_qp)
{
    connect_extended(s);
    for (unsigned i = 0; i < 10; i++) {
        s->extended = i % 2;
        pass_locally(s, s, 100, i);
    }
}
