/* Correct programs that look like mistakes. */
#include <malloc.h>
#include <sys/mman.h>

#include "corpus.h"

enum { ROUNDS = 3 };

/* An answer proves that the adapter has read the request. The send CQ is polled only at the end. */
PAIR(reuse_after_an_answer_by_send)
{
    struct block *block = new_block(s, message_size());

    connect_sides(s);
    for (unsigned i = 0; i < ROUNDS; i++)
        if (s->requester)
            post_recv(s, i, 0, 0);
    if (!s->requester)
        receive_into(s, block);
    meet(s);
    for (unsigned i = 0; i < ROUNDS; i++) {
        if (s->requester) {
            fill(block->bytes, block->length, FIRST + i);
            post(s, IBV_WR_SEND, WHOLE(block));
            await_receive(s);
        } else {
            await_receive(s);
            check_arrived(block, FIRST + i);
            if (i + 1 < ROUNDS)
                receive_into(s, block);
            post(s, IBV_WR_SEND, .length = 0);
        }
    }
    await_sends(s, ROUNDS);
    release_blocks(s);
}

/* The same with writes both ways, so that no completion is seen between a post and the reuse. */
PAIR(reuse_after_an_answer_by_write)
{
    struct block *out = new_block(s, message_size()), *in = paired_block(s, message_size());

    connect_sides(s);
    for (unsigned i = 0; i < ROUNDS; i++) {
        if (!s->requester) {
            await_last_byte(in, FIRST + i);
            check_arrived(in, FIRST + i);
        }
        fill(out->bytes, out->length, FIRST + i);
        post(s, IBV_WR_RDMA_WRITE, WHOLE(out), TO(in));
        if (s->requester) {
            await_last_byte(in, FIRST + i);
            check_arrived(in, FIRST + i);
        }
    }
    await_sends(s, ROUNDS);
    release_blocks(s);
}

/* The entries have the same address, and name different memory. */
PAIR(two_regions_at_one_iova)
{
    const uint32_t length = message_size();
    struct block *source = readable_block(s, length), *target = paired_block(s, length);
    struct block *out = filled_block(s, length, SECOND);

    connect_sides(s);
    if (s->requester) {
        struct ibv_mr *into = MADE(ibv_reg_mr_iova(s->pd, source->bytes, length, 0, IBV_ACCESS_LOCAL_WRITE));
        struct ibv_mr *from = MADE(ibv_reg_mr_iova(s->pd, out->bytes, length, 0, 0));

        post(s, IBV_WR_RDMA_READ, .sges = &(struct ibv_sge){ 0, length, into->lkey }, .sge_count = 1,
             TO(source));
        post(s, IBV_WR_RDMA_WRITE, .sges = &(struct ibv_sge){ 0, length, from->lkey }, .sge_count = 1,
             TO(target));
        await_sends(s, 2);
        check_pattern(source->bytes, length, FIRST);
        OK(ibv_dereg_mr(into));
        OK(ibv_dereg_mr(from));
    }
    meet(s);
    if (!s->requester)
        check_arrived(target, SECOND);
    release_blocks(s);
}

/* A benchmark's way to say that a stream has ended. */
PAIR(last_write_repeated_with_a_flag)
{
    struct block *out = new_block(s, message_size()), *in = paired_block(s, message_size());

    connect_sides(s);
    fill(out->bytes, out->length, FIRST);
    if (s->requester) {
        out->bytes[out->length - 1] ^= 1;
        for (unsigned i = 0; i < ROUNDS; i++) {
            out->bytes[out->length - 1] ^= i + 1 == ROUNDS;
            post(s, IBV_WR_RDMA_WRITE, WHOLE(out), TO(in));
        }
        await_sends(s, ROUNDS);
    }
    meet(s);
    if (!s->requester)
        check_arrived(in, FIRST);
    release_blocks(s);
}

/* The size is at most what fits inline. */
PAIR(inline_source_reused_at_once)
{
    const uint32_t length = size_at_most(MAX_INLINE);

    if (connect_as_sender(s, length, ROUNDS)) {
        for (unsigned i = 0; i < ROUNDS; i++) {
            fill(s->buffer, length, FIRST + i);
            post(s, IBV_WR_SEND, .flags = IBV_SEND_INLINE, .length = length);
        }
        await_sends(s, ROUNDS);
    }
    release_blocks(s);
}

PAIR(source_read_in_flight)
{
    if (connect_as_sender(s, message_size(), 1)) {
        struct block *source = filled_block(s, message_size(), FIRST);

        post(s, IBV_WR_SEND, WHOLE(source));
        check_pattern(source->bytes, source->length, FIRST);
        await_send(s);
    }
    release_blocks(s);
}

/* The bytes on either side share the source's region, pages and cache lines. */
PAIR(neighbours_of_a_source_changed)
{
    const uint32_t length = message_size();

    if (connect_as_sender(s, length, 1)) {
        struct block *block = new_block(s, length + 2);

        fill(block->bytes + 1, length, FIRST);
        post(s, IBV_WR_SEND, PART(block, 1, length));
        block->bytes[0] = block->bytes[length + 1] = 1;
        await_send(s);
    }
    release_blocks(s);
}

PAIR(one_source_on_two_qps)
{
    connect_sides(s);
    struct side *const sides[] = { s, connect_again(s) };
    struct block *const targets[] = { paired_block(s, message_size()), paired_block(s, message_size()) };

    if (s->requester) {
        struct block *source = filled_block(s, message_size(), FIRST);

        for (size_t i = 0; i < COUNT(sides); i++)
            post(sides[i], IBV_WR_RDMA_WRITE, WHOLE(source), TO(targets[i]));
        FOR_EACH(side, sides)
            await_send(*side);
    }
    meet(s);
    if (!s->requester)
        FOR_EACH(target, targets)
            check_arrived(*target, FIRST);
    close_side(sides[1]);
    release_blocks(s);
}

/* The fence holds back the request that bears it, and so those behind it too. */
PAIR(read_forwarded_behind_a_fence)
{
    struct block *block = readable_block(s, message_size());

    if (connect_as_sender(s, message_size(), 1)) {
        post(s, IBV_WR_RDMA_READ, WHOLE(block), TO(block));
        post(s, IBV_WR_RDMA_WRITE, .flags = IBV_SEND_FENCE, .length = 8);
        post(s, IBV_WR_SEND, WHOLE(block));
        await_sends(s, 3);
    }
    release_blocks(s);
}

/* The responder answers the read only after it has had all of the write. */
PAIR(write_then_read_into_its_source)
{
    struct block *block = readable_block(s, message_size()), *target = paired_block(s, message_size());

    connect_sides(s);
    if (s->requester) {
        fill(block->bytes, block->length, SECOND);
        post(s, IBV_WR_RDMA_WRITE, WHOLE(block), TO(target));
        post(s, IBV_WR_RDMA_READ, WHOLE(block), TO(block));
        await_sends(s, 2);
        check_arrived(block, FIRST);
    }
    meet(s);
    if (!s->requester)
        check_arrived(target, SECOND);
    release_blocks(s);
}

/* Registration caches tell malloc to keep its pages, and may then keep their keys. */
PAIR(key_survives_free_of_kept_pages)
{
    const uint32_t length = message_size();
    struct block *cached = NULL;

    CHECK(mallopt(M_MMAP_MAX, 0) && mallopt(M_TRIM_THRESHOLD, -1));
    const bool sends = connect_as_sender(s, length, ROUNDS);

    for (unsigned i = 0; sends && i < ROUNDS; i++) {
        uint8_t *message = MADE(malloc(length));

        if (!cached || cached->bytes != message)
            cached = register_block(s, message, length);
        fill(message, length, FIRST + i);
        post(s, IBV_WR_SEND, WHOLE(cached));
        await_send(s);
        free(message);
    }
    release_blocks(s);
}

PAIR(on_demand_region_remapped)
{
    const uint32_t length = message_size();

    if (connect_as_sender(s, length, ROUNDS)) {
        struct block source = { .bytes = map_zeroes(length), .length = length };

        source.mr = MADE(ibv_reg_mr(s->pd, source.bytes, length, ALL_RIGHTS | IBV_ACCESS_ON_DEMAND));
        for (unsigned i = 0; i < ROUNDS; i++) {
            CHECK(mmap(source.bytes, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                       -1, 0) == source.bytes);
            fill(source.bytes, length, FIRST + i);
            post(s, IBV_WR_SEND, WHOLE(&source));
            await_send(s);
        }
        deregister(&source);
    }
    release_blocks(s);
}

/* On both sides, so that the rest of a region serves as a source and as a target. */
PAIR(rest_of_a_partly_unmapped_region)
{
    const size_t kept = whole_pages(message_size());
    struct block *block = new_block(s, kept + getpagesize());

    OK(munmap(block->bytes + kept, getpagesize()));
    block->length = message_size();
    if (connect_as_writer(s, block)) {
        post(s, IBV_WR_RDMA_WRITE_WITH_IMM, WHOLE(block), TO(block));
        await_send(s);
    }
    release_blocks(s);
}

/* The writer blocks on a socket until the write has been seen. */
PAIR(write_lands_with_no_poll)
{
    struct block *block = paired_block(s, message_size());

    connect_sides(s);
    if (s->requester) {
        fill(block->bytes, block->length, FIRST);
        post(s, IBV_WR_RDMA_WRITE, .unsignalled = true, WHOLE(block), TO(block));
    } else {
        await_last_byte(block, FIRST);
        check_arrived(block, FIRST);
    }
    release_blocks(s);
}
