/* A source that is changed while its request is in flight. The adapter may read it until the completion. */
#include <pthread.h>
#include <semaphore.h>

#include "corpus.h"

static void send_and_refill(struct side *s, bool buggy, uint32_t length)
{
    if (!connect_as_sender(s, length, 1))
        return;
    struct block *source = filled_block(s, length, FIRST);

    post(s, IBV_WR_SEND, WHOLE(source));
    if (!buggy)
        await_send(s);
    fill(source->bytes, length, OTHER);
    if (buggy)
        await_send(s);
}

BUG(source_refilled)
{
    send_and_refill(s, buggy, message_size());
}

BUG(uc_source_refilled)
{
    s->type = IBV_QPT_UC;
    send_and_refill(s, buggy, message_size());
}

/* A datagram is at most one MTU. */
BUG(datagram_source_refilled)
{
    s->type = IBV_QPT_UD;
    send_and_refill(s, buggy, size_at_most(UD_MTU));
}

BUG(extended_source_refilled)
{
    s->extended = true;
    send_and_refill(s, buggy, message_size());
}

/* Calls ibv_post_send itself, and prints what a hazard should say about that call. */
BUG(middle_byte_changed)
{
    if (!connect_as_sender(s, message_size(), 1))
        return;
    struct block *source = filled_block(s, message_size(), FIRST);
    struct ibv_sge sge = part_of(source, 0, source->length);
    struct ibv_send_wr wr = {
        .wr_id = 4711, .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED
    };
    struct ibv_send_wr *bad;

    dprintf(STDOUT_FILENO, "posting %s|%p|sources.c:%d\n", s->local.name, source->bytes, __LINE__ + 1);
    OK(ibv_post_send(s->qp, &wr, &bad));
    if (!buggy)
        await_send(s);
    source->bytes[source->length / 2 + 5] ^= 1;
    if (buggy)
        await_send(s);
}

/* The last byte is a "valid" flag, which the writer clears for the next round. */
BUG(last_byte_changed)
{
    struct block *source = new_block(s, message_size());

    if (!connect_as_writer(s, source))
        return;
    post(s, IBV_WR_RDMA_WRITE_WITH_IMM, WHOLE(source), TO(source));
    if (!buggy)
        await_send(s);
    source->bytes[source->length - 1] = 0;
    if (buggy)
        await_send(s);
}

/* The payload is left alone, but the small entry between its two halves is shared by all messages. */
BUG(gather_entry_changed)
{
    const uint32_t length = message_size(), half = length / 2, tag_length = 8;

    if (!connect_as_sender(s, length, 1))
        return;
    struct block *payload = filled_block(s, length, FIRST), *tag = new_block(s, tag_length);
    struct ibv_sge sges[] = { part_of(payload, 0, half), part_of(tag, 0, tag_length),
                              part_of(payload, half + tag_length, half - tag_length) };

    memcpy(tag->bytes, payload->bytes + half, tag_length);
    post(s, IBV_WR_SEND, .sges = sges, .sge_count = COUNT(sges));
    if (!buggy)
        await_send(s);
    memset(tag->bytes, 0, tag_length);
    if (buggy)
        await_send(s);
}

static sem_t buffer_is_free;

static void *produce(void *block)
{
    struct block *source = block;

    OK(TEMP_FAILURE_RETRY(sem_wait(&buffer_is_free)));
    fill(source->bytes, source->length, OTHER);
    return NULL;
}

BUG(source_changed_by_another_thread)
{
    pthread_t producer;

    if (!connect_as_sender(s, message_size(), 1))
        return;
    struct block *source = filled_block(s, message_size(), FIRST);

    OK(sem_init(&buffer_is_free, 0, 0));
    OK(pthread_create(&producer, NULL, produce, source));
    post(s, IBV_WR_SEND, WHOLE(source));
    if (!buggy)
        await_send(s);
    OK(sem_post(&buffer_is_free));
    OK(pthread_join(producer, NULL));
    if (buggy)
        await_send(s);
}

BUG(earlier_completion_trusted)
{
    if (!connect_as_sender(s, message_size(), 2))
        return;
    struct block *first = filled_block(s, message_size(), FIRST);
    struct block *second = filled_block(s, message_size(), SECOND);

    post(s, IBV_WR_SEND, .id = 1, WHOLE(first));
    post(s, IBV_WR_SEND, .id = 2, WHOLE(second));
    await_send(s);
    if (!buggy)
        await_send(s);
    fill(second->bytes, second->length, OTHER);
    if (buggy)
        await_send(s);
}

/* An unsignalled request is over only when a later one has completed. */
BUG(unsignalled_source_refilled)
{
    struct block *source = new_block(s, message_size());

    if (!connect_as_writer(s, source))
        return;
    post(s, IBV_WR_RDMA_WRITE, .unsignalled = true, WHOLE(source), TO(source));
    if (buggy)
        fill(source->bytes, source->length, OTHER);
    post(s, IBV_WR_SEND, .length = 0);
    await_send(s);
    if (!buggy)
        fill(source->bytes, source->length, OTHER);
}

/* Takes ibv_poll_cq for a call that blocks. */
BUG(one_empty_poll_trusted)
{
    struct ibv_wc wc;

    if (!connect_as_sender(s, message_size(), 1))
        return;
    struct block *source = filled_block(s, message_size(), FIRST);

    post(s, IBV_WR_SEND, WHOLE(source));
    const bool completed = poll_one(s, s->send_cq, &wc);

    if (!buggy && !completed)
        await_send(s);
    fill(source->bytes, source->length, OTHER);
    if (buggy && !completed)
        await_send(s);
}

/* The message that is taken for the answer is a greeting, which was sent before the request. */
BUG(unrelated_receive_trusted)
{
    struct block *block = new_block(s, message_size());

    connect_sides(s);
    if (!s->requester) {
        receive_into(s, block);
        meet(s);
        post(s, IBV_WR_SEND, .length = 8);
        await_send(s);
        meet(s);
        await_receive(s);
        check_arrived(block, FIRST);
        return;
    }
    fill(block->bytes, block->length, FIRST);
    post_recv(s, 0, 0, 8);
    meet(s);
    meet(s);
    post(s, IBV_WR_SEND, WHOLE(block));
    await_receive(s);
    if (!buggy)
        await_send(s);
    fill(block->bytes, block->length, OTHER);
    if (buggy)
        await_send(s);
}

/* The test for a full ring is off by one. The slots share the size between them. */
BUG(ring_wraps_too_soon)
{
    enum { SLOTS = 4, MESSAGES = 6 };
    const uint32_t length = message_size() / SLOTS;
    const unsigned most_in_flight = buggy ? SLOTS + 1 : SLOTS;
    unsigned completed = 0;

    if (!connect_as_sender(s, length, MESSAGES))
        return;
    struct block *ring = new_block(s, message_size());

    for (unsigned i = 0; i < MESSAGES; i++) {
        const size_t slot = i % SLOTS * length;

        for (; i - completed >= most_in_flight; completed++)
            await_send(s);
        fill(ring->bytes + slot, length, FIRST + i);
        post(s, IBV_WR_SEND, .id = i, PART(ring, slot, length));
    }
    await_sends(s, MESSAGES - completed);
}

/* A broadcast with no count of references: the first completion frees the buffer. */
BUG(other_qps_completion_trusted)
{
    connect_sides(s);
    struct side *other = connect_again(s);

    if (s->requester) {
        struct block *source = filled_block(s, message_size(), FIRST);

        meet(s);
        post(s, IBV_WR_SEND, WHOLE(source));
        post(other, IBV_WR_SEND, WHOLE(source));
        await_send(s);
        if (!buggy)
            await_send(other);
        fill(source->bytes, source->length, OTHER);
        if (buggy)
            await_send(other);
    } else {
        struct block *one = new_block(s, message_size()), *two = new_block(s, message_size());

        receive_into(s, one);
        receive_into(other, two);
        meet(s);
        await_receive(s);
        await_receive(other);
        check_arrived(one, FIRST);
        check_arrived(two, FIRST);
    }
    meet(s);
    close_side(other);
}
