/* Every opcode moves exactly its bytes, at every awkward size and alignment. */
#include "../../support/c/lib/case.h"

/* Untouched bytes on either side of each transfer. */
#define MARGIN 128

static const uint32_t sizes[] = {
    0,    1,    2,    3,    7,    8,    15,   16,    17,    31,    32,    33,     63,   64,
    65,   127,  128,  129,  255,  256,  257,  1023,  1024,  1025,  2048,  3072,   4055, 4056,
    4057, 4095, 4096, 4097, 8191, 8192, 8193, 12288, 65535, 65536, 65537, 300001, MiB,  MiB + 4099,
};

static bool fits(const struct side *s, uint32_t size)
{
    note("%u bytes", size);
    return s->type != IBV_QPT_UD || size <= UD_MTU;
}

static void check_margins_and_clear(uint8_t *start, size_t length)
{
    check_zero(start - MARGIN, MARGIN);
    check_zero(start + length, MARGIN);
    memset(start, 0, length);
}

static void check_immediate(const struct ibv_wc *wc, bool expected, uint32_t imm)
{
    EQUAL(wc->wc_flags, expected ? IBV_WC_WITH_IMM : 0);
    if (expected)
        EQUAL(be32toh(wc->imm_data), imm);
}

static void send_each_size(struct side *s, enum ibv_wr_opcode opcode)
{
    connect_sides(s);
    for (unsigned i = 0; i < COUNT(sizes) && fits(s, sizes[i]); i++) {
        const uint32_t size = sizes[i], imm = 0xfeed0000 + i;
        const uint64_t id = UINT64_MAX - i;
        const size_t from = i % 5, to = MARGIN + i % 7;

        if (s->requester) {
            fill(s->buffer + from, size, i);
            meet(s);
            EQUAL(perform(s, opcode, .id = id, .offset = from, .length = size, .imm = imm).opcode,
                  IBV_WC_SEND);
        } else {
            post_recv(s, id, to, size + i % 2 * MARGIN);
            meet(s);
            struct ibv_wc wc = expect_message(s, id, to, size, i);

            check_immediate(&wc, opcode == IBV_WR_SEND_WITH_IMM, imm);
            check_margins_and_clear(s->buffer + to, headroom(s) + size);
        }
    }
}

PAIR(send)
{
    send_each_size(s, IBV_WR_SEND);
}

PAIR(send_with_immediate)
{
    send_each_size(s, IBV_WR_SEND_WITH_IMM);
}

static void write_each_size(struct side *s, bool immediate)
{
    connect_sides(s);
    for (unsigned i = 0; i < COUNT(sizes) && fits(s, sizes[i]); i++) {
        const uint32_t size = sizes[i];
        const size_t from = i % 5, to = MARGIN + i % 7;

        if (s->requester) {
            fill(s->buffer + from, size, i);
            meet(s);
            struct ibv_wc wc = perform(s, immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE,
                                       .offset = from, .length = size, .remote_offset = to, .imm = ~i);

            EQUAL(wc.opcode, IBV_WC_RDMA_WRITE);
            if (!immediate)
                meet(s);
            continue;
        }
        if (immediate) {
            /* The receive's own buffer, if it has one, is not written. */
            post_recv(s, i, 0, i % 2 * MARGIN);
            meet(s);
            struct ibv_wc wc = expect_recv(s, i, IBV_WC_SUCCESS);

            EQUAL(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
            EQUAL(wc.byte_len, size);
            check_immediate(&wc, true, ~i);
        } else {
            meet(s);
            meet(s);
            /* Only RC's completion promises that the data has arrived. */
            if (s->type == IBV_QPT_UC && size)
                WAIT_UNTIL(((volatile uint8_t *)s->buffer)[to + size - 1]);
        }
        check_pattern(s->buffer + to, size, i);
        check_margins_and_clear(s->buffer + to, size);
    }
}

PAIR(write)
{
    write_each_size(s, false);
}

PAIR(write_with_immediate)
{
    write_each_size(s, true);
}

PAIR(read)
{
    connect_sides(s);
    for (unsigned i = 0; i < COUNT(sizes) && fits(s, sizes[i]); i++) {
        const uint32_t size = sizes[i];
        const size_t from = i % 5, to = MARGIN + i % 7;

        if (!s->requester)
            fill(s->buffer + from, size, i);
        meet(s);
        if (s->requester) {
            struct ibv_wc wc =
                perform(s, IBV_WR_RDMA_READ, .offset = to, .length = size, .remote_offset = from);

            EQUAL(wc.opcode, IBV_WC_RDMA_READ);
            EQUAL(wc.byte_len, size);
            check_pattern(s->buffer + to, size, i);
            check_margins_and_clear(s->buffer + to, size);
        }
        meet(s);
    }
}

PAIR(huge_messages)
{
    const uint32_t size = 5 * MiB + 13;
    uint8_t *memory = map_zeroes(size);
    struct ibv_mr *mr = MADE(ibv_reg_mr(s->pd, memory, size, ALL_RIGHTS));
    struct ibv_sge whole = { (uintptr_t)memory, size, mr->lkey };
    struct region target = share(s, memory, mr->rkey);

    connect_sides(s);
    if (s->requester) {
        fill(memory, size, 1);
        meet(s);
        perform(s, IBV_WR_SEND, .sges = &whole, .sge_count = 1);
        meet(s);
        fill(memory, size, 2);
        perform(s, IBV_WR_RDMA_WRITE, .sges = &whole, .sge_count = 1, .target = &target);
        memset(memory, 0, size);
        perform(s, IBV_WR_RDMA_READ, .sges = &whole, .sge_count = 1, .target = &target);
    } else {
        OK(try_post_recv(s, 0, &whole, 1));
        meet(s);
        EQUAL(expect_recv(s, 0, IBV_WC_SUCCESS).byte_len, size);
        check_pattern(memory, size, 1);
        meet(s);
    }
    meet(s);
    check_pattern(memory, size, 2);
    OK(ibv_dereg_mr(mr));
}

PAIR(every_path_mtu)
{
    connect_sides(s);
    for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= IBV_MTU_4096; mtu++) {
        s->attr.path_mtu = mtu;
        reconnect(s);
        for (unsigned packets = 1; packets <= 3; packets++)
            for (int excess = -1; excess <= 1; excess++)
                pass_message(s, packets * (128 << mtu) + excess, 3 * packets + excess);
    }
}

/* Inline data needs no registration, and its buffer is free again once the post returns. */
PAIR(inline_data)
{
    connect_sides(s);
    const uint32_t lengths[] = { 0, 1, 15, 16, 17, 64, MAX_INLINE, s->init.cap.max_inline_data };
    uint8_t unregistered[s->init.cap.max_inline_data];

    for (unsigned i = 0; i < 2 * COUNT(lengths); i++) {
        const uint32_t length = lengths[i / 2], first = i % 2 ? length * 3 / 8 : length;
        struct ibv_sge pieces[] = { { (uintptr_t)unregistered, first, 0 },
                                    { (uintptr_t)unregistered + first, length - first, 0 } };

        note("%u bytes in %u pieces", length, 1 + i % 2);
        if (s->requester) {
            /* On RC the receive comes late, so the data has to be kept for a retry. */
            if (s->type != IBV_QPT_RC)
                meet(s);
            fill(unregistered, length, i);
            post(s, IBV_WR_SEND, .id = i, .flags = IBV_SEND_INLINE, .sges = pieces, .sge_count = 1 + i % 2);
            fill(unregistered, length, i + 1);
            if (s->type == IBV_QPT_RC)
                meet(s);
            expect_send(s, i, IBV_WC_SUCCESS);
        } else {
            if (s->type == IBV_QPT_RC)
                meet(s);
            post_recv(s, i, 0, length);
            if (s->type != IBV_QPT_RC)
                meet(s);
            expect_message(s, i, 0, length, i);
        }
    }
}

PAIR(inline_write)
{
    uint8_t unregistered[MAX_INLINE];
    struct ibv_sge pieces[] = { { (uintptr_t)unregistered, 3, 0 },
                                { (uintptr_t)unregistered + 3, MAX_INLINE - 3, 0 } };

    connect_sides(s);
    if (s->requester) {
        fill(unregistered, MAX_INLINE, 1);
        meet(s);
        perform(s, IBV_WR_RDMA_WRITE, .flags = IBV_SEND_INLINE, .sges = pieces, .sge_count = 2,
                .remote_offset = MARGIN);
        perform(s, IBV_WR_RDMA_WRITE_WITH_IMM, .flags = IBV_SEND_INLINE, .sges = pieces, .sge_count = 1,
                .remote_offset = KiB);
    } else {
        post_recv(s, 0, 0, 0);
        meet(s);
        EQUAL(expect_recv(s, 0, IBV_WC_SUCCESS).byte_len, 3);
        check_pattern(s->buffer + MARGIN, MAX_INLINE, 1);
        check_margins_and_clear(s->buffer + MARGIN, MAX_INLINE);
        check_pattern(s->buffer + KiB, 3, 1);
        check_margins_and_clear(s->buffer + KiB, 3);
    }
}

/* Cuts `length` bytes into uneven pieces, which lie apart and in falling order of address. */
static int scatter(struct side *s, struct ibv_sge *sges, uint32_t length, uint32_t pieces)
{
    size_t end = BUFFER_SIZE - MARGIN;
    int count = 0;

    while (length) {
        uint32_t piece = count + 1u == pieces ? length : 1 + random_below(1 + length / 2);

        sges[count++] = sge_at(s, end - piece, piece);
        end -= piece + MARGIN;
        length -= piece;
    }
    return count;
}

static void fill_pieces(const struct ibv_sge *sges, int count, unsigned seed)
{
    size_t index = 0;

    for (int i = 0; i < count; i++)
        for (uint32_t j = 0; j < sges[i].length; j++)
            ((uint8_t *)(uintptr_t)sges[i].addr)[j] = pattern_byte(index++, seed);
}

/* Checks that the pieces hold the pattern after `skipped` bytes, and clears them. */
static void check_pieces(const struct ibv_sge *sges, int count, size_t skipped, unsigned seed)
{
    uint8_t *joined = MADE(malloc(BUFFER_SIZE));
    size_t length = 0;

    for (int i = 0; i < count; i++) {
        memcpy(joined + length, (void *)(uintptr_t)sges[i].addr, sges[i].length);
        check_margins_and_clear((uint8_t *)(uintptr_t)sges[i].addr, sges[i].length);
        length += sges[i].length;
    }
    check_pattern(joined + skipped, length - skipped, seed);
    free(joined);
}

static const uint32_t scattered_sizes[] = { 8, 50, 200, 1500, 4096, 9000, 200000 };

PAIR(scattered_send)
{
    struct ibv_sge sges[MAX_SGE];
    unsigned seed = 0;

    connect_sides(s);
    FOR_EACH(size, scattered_sizes) {
        for (unsigned pieces = 1; pieces <= MAX_SGE && fits(s, *size); pieces++, seed++) {
            if (s->requester) {
                int count = scatter(s, sges, *size, pieces);

                fill_pieces(sges, count, seed);
                meet(s);
                perform(s, IBV_WR_SEND, .sges = sges, .sge_count = count);
            } else {
                int count = scatter(s, sges, headroom(s) + *size, MAX_SGE + 1 - pieces);

                OK(try_post_recv(s, seed, sges, count));
                meet(s);
                EQUAL(expect_recv(s, seed, IBV_WC_SUCCESS).byte_len, headroom(s) + *size);
                check_pieces(sges, count, headroom(s), seed);
            }
        }
    }
}

PAIR(scattered_write_and_read)
{
    struct ibv_sge sges[MAX_SGE];
    unsigned seed = 0;

    connect_sides(s);
    FOR_EACH(size, scattered_sizes) {
        for (unsigned pieces = 2; pieces <= MAX_SGE && fits(s, *size); pieces++, seed++) {
            if (s->requester) {
                int count = scatter(s, sges, *size, pieces);

                fill_pieces(sges, count, seed);
                perform(s, IBV_WR_RDMA_WRITE, .sges = sges, .sge_count = count, .remote_offset = MARGIN);
                check_pieces(sges, count, 0, seed);
                count = scatter(s, sges, *size, pieces);
                EQUAL(perform(s, IBV_WR_RDMA_READ, .sges = sges, .sge_count = count, .remote_offset = MARGIN)
                          .byte_len,
                      *size);
                check_pieces(sges, count, 0, seed);
            }
            meet(s);
            if (!s->requester) {
                check_pattern(s->buffer + MARGIN, *size, seed);
                check_margins_and_clear(s->buffer + MARGIN, *size);
            }
            meet(s);
        }
    }
}

PAIR(empty_rdma_needs_no_key)
{
    const struct region nowhere = { 0, 0 };

    connect_sides(s);
    if (s->requester) {
        meet(s);
        perform(s, IBV_WR_RDMA_WRITE, .target = &nowhere);
        if (s->type == IBV_QPT_RC)
            perform(s, IBV_WR_RDMA_READ, .target = &nowhere);
        perform(s, IBV_WR_RDMA_WRITE_WITH_IMM, .target = &nowhere, .imm = 7);
    } else {
        post_recv(s, 0, 0, 0);
        meet(s);
        struct ibv_wc wc = expect_recv(s, 0, IBV_WC_SUCCESS);

        check_immediate(&wc, true, 7);
    }
}

/* A receive is taken even though its owner is blocked elsewhere, and waits there to be polled. */
PAIR(sends_complete_while_the_receiver_is_away)
{
    const uint32_t stride = 12 * KiB, largest = s->type == IBV_QPT_UD ? UD_MTU : stride;

    connect_sides(s);
    for (unsigned i = 0; !s->requester && i < QUEUE_DEPTH; i++)
        post_recv(s, i, i * stride, largest);
    meet(s);
    for (unsigned i = 0; s->requester && i < QUEUE_DEPTH; i++) {
        fill(s->buffer, largest >> i % 8, i);
        perform(s, IBV_WR_SEND, .length = largest >> i % 8);
    }
    meet(s);
    for (unsigned i = 0; !s->requester && i < QUEUE_DEPTH; i++)
        expect_message(s, i, i * stride, largest >> i % 8, i);
}

/* libiscsi keeps its lists in packed structures, which adapters' providers do not mind. */
PAIR(unaligned_requests)
{
    struct __attribute__((packed)) {
        char odd;
        struct ibv_sge sge;
        struct ibv_send_wr send;
        struct ibv_recv_wr receive;
        struct ibv_wc wc;
        void *bad;
    } all;
    char *const start = (char *)&all;
#define FIELD(name) ((void *)(start + offsetof(typeof(all), name)))

    connect_sides(s);
    all.sge = sge_at(s, 0, 100);
    all.receive = (struct ibv_recv_wr){ .wr_id = 7, .sg_list = FIELD(sge), .num_sge = 1 };
    all.send = (struct ibv_send_wr){ .wr_id = 7,
                                     .sg_list = FIELD(sge),
                                     .num_sge = 1,
                                     .opcode = IBV_WR_SEND,
                                     .send_flags = IBV_SEND_SIGNALED };
    if (s->requester) {
        fill(s->buffer, 100, 1);
        meet(s);
        OK(ibv_post_send(s->qp, FIELD(send), FIELD(bad)));
        SPIN_UNTIL(ibv_poll_cq(s->send_cq, 1, FIELD(wc)) != 0)
            ;
        EQUAL(all.wc.status, IBV_WC_SUCCESS);
        EQUAL(all.wc.wr_id, 7);
    } else {
        OK(ibv_post_recv(s->qp, FIELD(receive), FIELD(bad)));
        meet(s);
        expect_message(s, 7, 0, 100, 1);
    }
}
