/* A request that depends on an earlier read or atomic. Without IBV_SEND_FENCE it may start before that ends.
 */
#include "corpus.h"

static unsigned fence_unless(bool buggy)
{
    return buggy ? 0 : IBV_SEND_FENCE;
}

/*
 * Connects, and returns the requester's empty block, which is paired with one that holds FIRST.
 * The responder checks that a send brings those bytes back, and gets NULL.
 */
static struct block *connect_as_forwarder(struct side *s, uint32_t length)
{
    struct block *block = readable_block(s, length);

    return connect_as_sender(s, length, 1) ? block : NULL;
}

BUG(read_forwarded_by_send)
{
    struct block *block = connect_as_forwarder(s, message_size());

    if (!block)
        return;
    post(s, IBV_WR_RDMA_READ, .id = 1, WHOLE(block), TO(block));
    post(s, IBV_WR_SEND, .id = 2, .flags = fence_unless(buggy), WHOLE(block));
    await_sends(s, 2);
}

/* One call posts both, and only the second is signalled. */
BUG(read_forwarded_by_write)
{
    struct block *block = readable_block(s, message_size()), *copy = paired_block(s, message_size());

    connect_sides(s);
    if (s->requester) {
        const struct request list[] = {
            REQUEST(IBV_WR_RDMA_READ, .id = 1, .unsignalled = true, WHOLE(block), TO(block)),
            REQUEST(IBV_WR_RDMA_WRITE, .id = 2, .flags = fence_unless(buggy), WHOLE(block), TO(copy)),
        };

        OK(try_post_list(s, list, COUNT(list), NULL));
        await_send(s);
    }
    meet(s);
    if (!s->requester)
        check_arrived(copy, FIRST);
}

/* The fence is no help, since the post itself copies inline data. The size is at most what fits inline. */
BUG(read_forwarded_inline)
{
    struct block *block = connect_as_forwarder(s, size_at_most(MAX_INLINE));

    if (!block)
        return;
    post(s, IBV_WR_RDMA_READ, .id = 1, WHOLE(block), TO(block));
    if (!buggy)
        await_send(s);
    post(s, IBV_WR_SEND, .id = 2, .flags = IBV_SEND_INLINE | IBV_SEND_FENCE, WHOLE(block));
    await_sends(s, buggy ? 2 : 1);
}

/* The atomic draws a ticket, which is the first word of the message. */
BUG(atomic_forwarded_by_send)
{
    struct block *block = connect_as_forwarder(s, message_size());

    if (!block)
        return;
    fill(block->bytes, block->length, FIRST);
    memset(block->bytes, 0, 8);
    post(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .id = 1, .compare_add = 1, PART(block, 0, 8), TO(block));
    post(s, IBV_WR_SEND, .id = 2, .flags = fence_unless(buggy), WHOLE(block));
    await_sends(s, 2);
}

/* An exchange: read the old contents, and write the new. */
BUG(overwritten_while_read)
{
    struct block *block = readable_block(s, message_size());

    connect_sides(s);
    if (s->requester) {
        struct block *update = filled_block(s, message_size(), SECOND);

        post(s, IBV_WR_RDMA_READ, .id = 1, WHOLE(block), TO(block));
        post(s, IBV_WR_RDMA_WRITE, .id = 2, .flags = fence_unless(buggy), WHOLE(update), TO(block));
        await_sends(s, 2);
    }
    meet(s);
    check_arrived(block, s->requester ? FIRST : SECOND);
}

/* Takes a snapshot of a table, then raises the version in its last word. */
BUG(added_to_while_read)
{
    struct block *block = readable_block(s, message_size());

    connect_sides(s);
    if (!s->requester)
        return;
    post(s, IBV_WR_RDMA_READ, .id = 1, WHOLE(block), TO(block));
    post(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .id = 2, .flags = fence_unless(buggy), .length = 8, .compare_add = 1,
         TO(block), .remote_offset = block->length - 8);
    await_sends(s, 2);
    check_arrived(block, FIRST);
}

/* A rendezvous, whose last message tells the owner that it may have its buffer back. */
BUG(released_while_read)
{
    struct block *block = readable_block(s, message_size());

    connect_sides(s);
    if (s->requester) {
        meet(s);
        post(s, IBV_WR_RDMA_READ, .id = 1, WHOLE(block), TO(block));
        post(s, IBV_WR_SEND, .id = 2, .flags = fence_unless(buggy), .length = 8);
        await_sends(s, 2);
        check_arrived(block, FIRST);
    } else {
        post_recv(s, 0, 0, 8);
        meet(s);
        await_receive(s);
        fill(block->bytes, block->length, OTHER);
    }
}
