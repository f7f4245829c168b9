/* A result that is used before its completion, and fields that a completion does not have. */
#include "corpus.h"

BUG(read_result_used_early)
{
    struct block *block = readable_block(s, message_size());

    connect_sides(s);
    if (!s->requester)
        return;
    post(s, IBV_WR_RDMA_READ, WHOLE(block), TO(block));
    if (!buggy)
        await_send(s);
    check_arrived(block, FIRST);
    if (buggy)
        await_send(s);
}

/* The signalled read is the first of the two, where it should be the last. */
BUG(wrong_read_signalled)
{
    const uint32_t half = message_size() / 2;
    struct block *block = readable_block(s, message_size());

    connect_sides(s);
    if (!s->requester)
        return;
    post(s, IBV_WR_RDMA_READ, .unsignalled = !buggy, PART(block, 0, half), TO(block));
    post(s, IBV_WR_RDMA_READ, .unsignalled = buggy, PART(block, half, half), TO(block),
         .remote_offset = half);
    await_send(s);
    check_arrived(block, FIRST);
}

BUG(atomic_result_used_early)
{
    struct block *block = paired_block(s, 8);
    const volatile uint64_t *ticket = (uint64_t *)block->bytes;

    connect_sides(s);
    for (unsigned i = 0; s->requester && i < atomic_count(); i++) {
        post(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 1, WHOLE(block), TO(block));
        if (!buggy)
            await_send(s);
        EQUAL(*ticket, i);
        count_payload(8);
        if (buggy)
            await_send(s);
    }
}

/* After an error only wr_id, status, qp_num and vendor_err are valid. */
BUG(opcode_read_after_an_error)
{
    enum { RECEIVE_ID = 77, RECEIVES = 3 };
    unsigned receives_returned = 0;

    if (connect_as_sender(s, message_size(), 1)) {
        struct block *source = filled_block(s, message_size(), FIRST);

        post(s, IBV_WR_SEND, WHOLE(source));
        await_send(s);
    }
    meet(s);
    for (unsigned i = 0; i < RECEIVES; i++)
        post_recv(s, RECEIVE_ID, 0, 8);
    move_to(s, IBV_QPS_ERR);
    for (unsigned i = 0; i < RECEIVES; i++) {
        struct ibv_wc wc = { 0 };

        SPIN_UNTIL(poll_one(s, s->recv_cq, &wc))
            ;
        check_status(&wc, IBV_WC_WR_FLUSH_ERR);
        receives_returned += buggy ? wc.opcode == IBV_WC_RECV : wc.wr_id == RECEIVE_ID;
    }
    EQUAL(receives_returned, RECEIVES);
}

/* byte_len is defined for receives, reads and atomics. */
BUG(byte_len_of_a_send_read)
{
    if (!connect_as_sender(s, message_size(), 1))
        return;
    struct block *source = filled_block(s, message_size(), FIRST);

    post(s, IBV_WR_SEND, .id = source->length, WHOLE(source));
    const struct ibv_wc wc = await_send(s);
    const uint64_t bytes_sent = buggy ? wc.byte_len : wc.wr_id;

    EQUAL(bytes_sent, source->length);
}
