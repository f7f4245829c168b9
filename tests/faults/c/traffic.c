/*
 * Checked RC traffic, in batches, each on a new connection. Wrong data ends it
 * with "WRONG". It plays TEST_BATCHES batches with a process on TEST_PEER, or
 * as many as come before SIGUSR1.
 */
#include "../../support/c/lib/case.h"

#define ROUNDS 16u
#define SLOT ((size_t)24 * KiB)
/* Each area has a slot for every round. */
enum area { WRITTEN, READ_BACK, MESSAGES, WORDS };
#define AT(area, round) (((size_t)(area)*ROUNDS + (round)) * SLOT)
enum step { WRITE, READ, ADD, SEND, STEPS };

static volatile sig_atomic_t is_stopped;

static void stop(int signal)
{
    (void)signal;
    is_stopped = 1;
}

static uint32_t length_of(unsigned batch, unsigned round)
{
    return 1 + (batch * 7919 + round * 1237) % (round % 2 ? SLOT : 64);
}

static uint64_t word_at(struct side *s, size_t offset)
{
    return *(volatile uint64_t *)(s->buffer + offset);
}

static void verify(struct side *s, enum area area, unsigned batch, unsigned round)
{
    const unsigned seed = batch + round + (area == MESSAGES);

    for (uint32_t index = 0; index < length_of(batch, round); index++)
        if (s->buffer[AT(area, round) + index] != pattern_byte(index, seed))
            fail("WRONG byte %u in area %d, round %u of batch %u", index, area, round, batch);
}

static void begin_batch(struct side *s)
{
    if (s->qp)
        destroy_qp(s);
    memset(s->buffer, 0, AT(WORDS, ROUNDS));
    s->attr.timeout = 10;
    introduce(s);
    raise_to(s, IBV_QPS_RTS);
    for (unsigned round = 0; round < ROUNDS && !s->requester; round++)
        post_recv(s, round, AT(MESSAGES, round), SLOT);
    meet(s);
}

/* Returns how many requests succeeded. */
static unsigned request_batch(struct side *s, unsigned batch)
{
    unsigned done = 0;

    for (unsigned round = 0; round < ROUNDS; round++) {
        const uint32_t length = length_of(batch, round);
        const size_t slot = AT(WRITTEN, round);

        fill(s->buffer + slot, length, batch + round);
        fill(s->buffer + AT(MESSAGES, round), length, batch + round + 1);
        post(s, IBV_WR_RDMA_WRITE, .offset = slot, .remote_offset = slot, .length = length);
        post(s, IBV_WR_RDMA_READ, .offset = AT(READ_BACK, round), .remote_offset = slot, .length = length);
        post(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .offset = AT(WORDS, round), .remote_offset = AT(WORDS, 0),
             .length = 8, .compare_add = 1);
        post(s, IBV_WR_SEND, .offset = AT(MESSAGES, round), .length = length);
    }
    for (unsigned index = 0; index < ROUNDS * STEPS; index++) {
        const struct ibv_wc wc = next_completion(s, s->send_cq);
        const unsigned round = index / STEPS;

        if (done < index || wc.status != IBV_WC_SUCCESS) {
            check_status(&wc, done < index ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR);
            continue;
        }
        done++;
        if (index % STEPS == READ)
            verify(s, READ_BACK, batch, round);
        if (index % STEPS == ADD && word_at(s, AT(WORDS, round)) != round)
            fail("WRONG value found by atomic %u of batch %u", round, batch);
    }
    return done;
}

/* The request that failed may have taken effect, and so may those that were in
 * flight behind it. */
static void check_effects(uint64_t effects, unsigned done, enum step step)
{
    const unsigned sure = (done + STEPS - 1 - step) / STEPS;

    if (effects < sure || effects > ROUNDS)
        fail("WRONG: step %d took effect %llu times, in %u requests", step, (unsigned long long)effects,
             done);
}

static void check_batch(struct side *s, unsigned batch, unsigned done)
{
    unsigned received = 0;

    for (struct ibv_wc wc; poll_one(s, s->recv_cq, &wc); received++) {
        check_status(&wc, IBV_WC_SUCCESS);
        if (wc.wr_id != received || wc.byte_len != length_of(batch, received))
            fail("WRONG message in place %u of batch %u", received, batch);
        verify(s, MESSAGES, batch, received);
        verify(s, WRITTEN, batch, received);
    }
    check_effects(received, done, SEND);
    check_effects(word_at(s, AT(WORDS, 0)), done, ADD);
    /* They take effect in order and only once, so each send follows just one
     * atomic. */
    if (word_at(s, AT(WORDS, 0)) - received > 1)
        fail("WRONG count of atomics for %u sends", received);
}

SOLO(checked_traffic)
{
    const unsigned long batches = setting("TEST_BATCHES", UINT32_MAX);
    unsigned batch = 0, broken = 0;

    CHECK(signal(SIGUSR1, stop) != SIG_ERR);
    struct side *own = start_peer(s, MADE(getenv("TEST_PEER")), "checked_traffic_peer");

    for (; batch < batches && !is_stopped; batch++) {
        tell(own, true);
        begin_batch(own);
        const unsigned done = request_batch(own, batch);

        tell(own, done);
        broken += done < ROUNDS * STEPS;
        if (batch == 0) {
            puts("flowing");
            OK(fflush(stdout));
        }
    }
    tell(own, false);
    finish_peer(own);
    printf("batches: %u\nbroken: %u\n", batch, broken);
    allow_events();
}

PEER(checked_traffic_peer)
{
    for (unsigned batch = 0; hear(s); batch++) {
        begin_batch(s);
        check_batch(s, batch, hear(s));
    }
    allow_events();
}

#define DATAGRAMS 1000u

/* To a group if TEST_GROUP is set, which on RoCE needs no joining. */
static void join_group(struct side *s)
{
    const union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 1, 1 } };

    if (!s->requester)
        OK(ibv_attach_mcast(s->qp, &group, 0));
    aim_at_group(s, group, 0);
}

/* Messages that arrive are whole and in order, and the sender never learns of
 * the others. */
PAIR(unreliable_messages)
{
    const uint32_t length = s->type == IBV_QPT_UD ? 1500 : 1025;
    unsigned received = 0, next = 0;

    s->cq_size = DATAGRAMS;
    s->init.cap.max_recv_wr = DATAGRAMS;
    connect_sides(s);
    if (getenv("TEST_GROUP"))
        join_group(s);
    for (unsigned index = 0; index < DATAGRAMS && !s->requester; index++)
        post_recv(s, index, (size_t)index * 2000, length);
    meet(s);
    for (unsigned index = 0; index < DATAGRAMS && s->requester; index++) {
        fill(s->buffer, length, index);
        perform(s, IBV_WR_SEND_WITH_IMM, .length = length, .imm = index);
    }
    meet(s);
    for (struct ibv_wc wc; poll_one(s, s->recv_cq, &wc); received++) {
        check_status(&wc, IBV_WC_SUCCESS);
        CHECK(be32toh(wc.imm_data) >= next);
        next = be32toh(wc.imm_data);
        check_pattern(s->buffer + wc.wr_id * 2000 + headroom(s), length, next++);
    }
    if (!s->requester)
        printf("received: %u\n", received);
    if (!s->requester && getenv("TEST_GROUP"))
        OK(ibv_detach_mcast(s->qp, &s->attr.ah_attr.grh.dgid, 0));
}
