/* More reads and atomics in flight than the responder's max_dest_rd_atomic. */
#include "corpus.h"

enum { PEERS_DEPTH = 2, OWN_DEPTH = 16, READS = 8 };

/* The adapter holds back whatever exceeds max_rd_atomic, so the peer's value there is a correction. */
static void connect_with_depth(struct side *s, uint8_t max_rd_atomic)
{
    if (s->requester)
        s->attr.max_rd_atomic = max_rd_atomic;
    else
        s->attr.max_dest_rd_atomic = PEERS_DEPTH;
    connect_sides(s);
}

static struct request read_of_piece(const struct block *block, unsigned index, struct ibv_sge *sge)
{
    const uint32_t length = block->length / READS;

    *sge = part_of(block, index * length, length);
    return REQUEST(IBV_WR_RDMA_READ, .id = index, .sges = sge, .sge_count = 1, TO(block),
                   .remote_offset = index * length);
}

BUG(reads_beyond_the_peers_depth)
{
    struct block *block = readable_block(s, message_size());
    struct request list[READS];
    struct ibv_sge sges[READS];

    connect_with_depth(s, buggy ? OWN_DEPTH : PEERS_DEPTH);
    if (!s->requester)
        return;
    for (unsigned i = 0; i < READS; i++)
        list[i] = read_of_piece(block, i, &sges[i]);
    OK(try_post_list(s, list, READS, NULL));
    await_sends(s, READS);
    check_arrived(block, FIRST);
}

BUG(atomics_beyond_the_peers_depth)
{
    struct block *block = paired_block(s, 8 * atomic_count());

    connect_with_depth(s, buggy ? OWN_DEPTH : PEERS_DEPTH);
    if (!s->requester)
        return;
    for (unsigned i = 0; i < atomic_count(); i++)
        post(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .id = i, .compare_add = 1, PART(block, 8 * i, 8), TO(block));
    await_sends(s, atomic_count());
    for (unsigned i = 0; i < atomic_count(); i++)
        EQUAL(((uint64_t *)block->bytes)[i], i);
    count_payload(block->length);
}

/* This program keeps its own window, which is one too wide. */
BUG(read_window_off_by_one)
{
    const unsigned window = buggy ? PEERS_DEPTH + 1 : PEERS_DEPTH;
    struct block *block = readable_block(s, message_size());

    connect_with_depth(s, OWN_DEPTH);
    if (!s->requester)
        return;
    for (unsigned i = 0; i < READS; i++) {
        struct ibv_sge sge;
        const struct request read = read_of_piece(block, i, &sge);

        if (i >= window)
            await_send(s);
        OK(try_post_list(s, &read, 1, NULL));
    }
    await_sends(s, window);
    check_arrived(block, FIRST);
}
