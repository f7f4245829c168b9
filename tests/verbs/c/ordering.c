/* Requests take effect and complete in the order of hardware. */
#include <sched.h>

#include "../../support/c/lib/case.h"

static const uint32_t sizes[] = { 8, 64, 200, 4096, 20000, 512 * KiB };

/* The responder makes no call meanwhile, so nothing can be left for its poll to finish. */
PAIR(read_sees_an_earlier_send)
{
    connect_sides(s);
    FOR_EACH(size, sizes) {
        note("%u bytes", *size);
        if (!s->requester)
            post_recv(s, 0, 0, *size);
        meet(s);
        if (s->requester) {
            fill(s->buffer, *size, size - sizes);
            post(s, IBV_WR_SEND, .length = *size, .unsignalled = true);
            perform(s, IBV_WR_RDMA_READ, .offset = MiB, .length = *size);
            check_pattern(s->buffer + MiB, *size, size - sizes);
        }
        meet(s);
        if (!s->requester)
            expect_message(s, 0, 0, *size, size - sizes);
    }
}

PAIR(write_overwrites_an_earlier_send)
{
    connect_sides(s);
    FOR_EACH(size, sizes) {
        const unsigned seed = 2 * (size - sizes);

        note("%u bytes", *size);
        if (!s->requester)
            post_recv(s, 0, 0, *size);
        meet(s);
        if (s->requester) {
            fill(s->buffer, *size, seed);
            fill(s->buffer + MiB, *size, seed + 1);
            post(s, IBV_WR_SEND, .length = *size, .unsignalled = true);
            perform(s, IBV_WR_RDMA_WRITE, .offset = MiB, .length = *size);
        }
        meet(s);
        if (!s->requester)
            expect_message(s, 0, 0, *size, seed + 1);
    }
}

PAIR(later_send_overwrites_an_earlier_one)
{
    connect_sides(s);
    if (!s->requester) {
        post_recv(s, 0, 0, 8);
        post_recv(s, 1, 0, 100 * KiB);
    }
    meet(s);
    if (s->requester) {
        fill(s->buffer, 8, 1);
        perform(s, IBV_WR_SEND, .length = 8);
        fill(s->buffer, 100 * KiB, 2);
        perform(s, IBV_WR_SEND, .length = 100 * KiB);
    }
    meet(s);
    if (!s->requester) {
        expect_recv(s, 0, IBV_WC_SUCCESS);
        expect_message(s, 1, 0, 100 * KiB, 2);
    }
}

PAIR(atomic_sees_an_earlier_send)
{
    uint64_t *words = (uint64_t *)s->buffer;

    connect_sides(s);
    if (!s->requester)
        post_recv(s, 0, 0, 8);
    meet(s);
    if (s->requester) {
        words[0] = 1000;
        post(s, IBV_WR_SEND, .length = 8, .unsignalled = true);
        perform(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .offset = 8, .length = 8, .compare_add = 1);
        EQUAL(words[1], 1000);
    }
    meet(s);
    if (!s->requester) {
        expect_recv(s, 0, IBV_WC_SUCCESS);
        EQUAL(words[0], 1001);
    }
}

/* The usual way to hand over a buffer: write it, then send a word to say so. */
PAIR(send_follows_an_earlier_write)
{
    connect_sides(s);
    for (unsigned i = 0; i < 60; i++) {
        const uint32_t size = sizes[i % COUNT(sizes)];

        if (s->requester) {
            const struct request list[] = { REQUEST(IBV_WR_RDMA_WRITE, .length = size, .unsignalled = true),
                                            REQUEST(IBV_WR_SEND, .id = i) };

            fill(s->buffer, size, i);
            meet(s);
            OK(try_post_list(s, list, COUNT(list), NULL));
            expect_send(s, i, IBV_WC_SUCCESS);
        } else {
            post_recv(s, i, 0, 0);
            meet(s);
            expect_recv(s, i, IBV_WC_SUCCESS);
            EQUAL(s->buffer[size - 1], pattern_byte(size - 1, i));
            check_pattern(s->buffer, size, i);
        }
    }
}

/* Looks from the end, where a copy that finished out of order would still be busy. */
static void check_backwards(const volatile uint8_t *bytes, size_t length, unsigned seed)
{
    for (size_t i = length; i--;)
        if (bytes[i] != pattern_byte(i, seed))
            fail("the last of %zu bytes landed before byte %zu", length, i);
}

/* Programs poll the last byte of a write, and then trust the rest. */
PAIR(last_byte_lands_last)
{
    static const uint32_t lengths[] = { 72, 250, 1000, 4096, 4100, 9000, 64 * KiB + 8 };

    connect_sides(s);
    for (unsigned i = 0; i < 400; i++) {
        const uint32_t length = lengths[i % COUNT(lengths)];
        volatile uint8_t *last = s->buffer + length - 1;

        if (s->requester) {
            fill(s->buffer, length, i);
            hear(s);
            perform(s, IBV_WR_RDMA_WRITE, .length = length);
            hear(s);
            tell(s, i);
        } else {
            memset(s->buffer, 0, length);
            tell(s, i);
            SPIN_UNTIL(*last) {
                for (int spin = 0; spin < 20000 && !*last; spin++)
                    ;
                if (!*last)
                    sched_yield();
            }
            /* Bytes that share the last one's cache line may land with it in any order. */
            check_backwards(s->buffer, (length - 1) & ~63u, i);
            tell(s, i);
            hear(s);
            check_pattern(s->buffer, length, i);
        }
    }
}

PAIR(mixed_requests_complete_in_order)
{
    static const struct {
        enum ibv_wr_opcode request;
        enum ibv_wc_opcode completion;
        uint32_t length, offset;
    } kinds[] = {
        { IBV_WR_RDMA_READ, IBV_WC_RDMA_READ, 300 * KiB, 600 * KiB },
        { IBV_WR_SEND, IBV_WC_SEND, 8, 0 },
        { IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE, 300 * KiB, 0 },
        { IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_FETCH_ADD, 8, 500 * KiB },
        { IBV_WR_SEND, IBV_WC_SEND, 100 * KiB, 0 },
        { IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE, 1, 0 },
    };
    struct request list[10 * COUNT(kinds)];

    connect_sides(s);
    for (unsigned i = 0; i < COUNT(list); i++) {
        const unsigned kind = i % COUNT(kinds);

        list[i] = REQUEST(kinds[kind].request, .id = i, .length = kinds[kind].length,
                          .offset = kinds[kind].offset, .remote_offset = kinds[kind].offset);
    }
    if (s->requester)
        OK(try_post_list(s, list, COUNT(list), NULL));
    /* Each send waits for its receive, and everything behind it must wait too. */
    for (unsigned i = 0; i < COUNT(list); i++) {
        if (s->requester) {
            EQUAL(expect_send(s, i, IBV_WC_SUCCESS).opcode, kinds[i % COUNT(kinds)].completion);
        } else if (list[i].opcode == IBV_WR_SEND) {
            post_recv(s, i, MiB, MiB);
            EQUAL(expect_recv(s, i, IBV_WC_SUCCESS).byte_len, list[i].length);
        }
    }
}

PAIR(fence_waits_for_a_read)
{
    const uint32_t size = 200 * KiB;
    const struct request list[] = {
        REQUEST(IBV_WR_RDMA_READ, .length = size, .unsignalled = true),
        REQUEST(IBV_WR_RDMA_WRITE, .length = size, .remote_offset = MiB, .flags = IBV_SEND_FENCE),
    };

    if (!s->requester)
        fill(s->buffer, size, 1);
    connect_sides(s);
    if (s->requester) {
        OK(try_post_list(s, list, COUNT(list), NULL));
        expect_send(s, 0, IBV_WC_SUCCESS);
    }
    meet(s);
    if (!s->requester)
        check_pattern(s->buffer + MiB, size, 1);
}

/* Both sides send flat out with no flow control but RNR, reusing each buffer as soon as they may. */
PAIR(streams_in_both_directions)
{
    const unsigned total = 20000, window = 32, slot = 16 * KiB;
    unsigned posted = 0, sent = 0, received = 0;
    struct ibv_wc wc;

#define LENGTH(i) ((i) % 97 ? (i) % 300 : (i) % slot)
    connect_sides(s);
    for (unsigned i = 0; i < window; i++)
        post_recv(s, i, MiB + i * slot, slot);
    SPIN_UNTIL(sent == total && received == total) {
        for (; posted < total && posted < sent + window; posted++) {
            fill(s->buffer + posted % window * slot, LENGTH(posted), posted);
            post(s, IBV_WR_SEND, .id = posted, .offset = posted % window * slot, .length = LENGTH(posted));
        }
        while (poll_one(s, s->send_cq, &wc)) {
            check_status(&wc, IBV_WC_SUCCESS);
            EQUAL(wc.wr_id, sent++);
        }
        for (; poll_one(s, s->recv_cq, &wc); received++) {
            const size_t offset = MiB + received % window * slot;

            check_status(&wc, IBV_WC_SUCCESS);
            EQUAL(wc.wr_id, received);
            EQUAL(wc.byte_len, LENGTH(received));
            check_pattern(s->buffer + offset, wc.byte_len, received);
            count_payload(wc.byte_len);
            post_recv(s, received + window, offset, slot);
        }
    }
}
