/* Small one-sided requests, posted faster than they can be copied one by one. The target's process may then
 * carry them out, and nothing that a program can see may change. */
#include "../../support/c/lib/case.h"

enum { LIST = 8, IN_FLIGHT = 64, SLOT = 4096, ROUNDS = 50 };

/* Requests are numbered from 0. Each has the local slot of its number, modulo IN_FLIGHT. */
struct stream {
    struct side *side;
    uint64_t posted, completed;
    struct request (*make)(struct stream *stream, uint8_t *slot);
    void (*check)(struct stream *stream, const uint8_t *slot);
};

static size_t slot_of(uint64_t number)
{
    return number % IN_FLIGHT * SLOT;
}

/* Returns once so many more requests have completed, or one has failed. Others may be in flight still. */
static enum ibv_wc_status flow(struct stream *stream, uint64_t count)
{
    struct side *s = stream->side;
    struct request list[LIST];
    struct ibv_wc wc;

    for (const uint64_t end = stream->completed + count; stream->completed < end;) {
        while (stream->make && stream->posted - stream->completed <= IN_FLIGHT - LIST) {
            for (int i = 0; i < LIST; i++, stream->posted++) {
                list[i] = stream->make(stream, s->buffer + slot_of(stream->posted));
                list[i].id = stream->posted;
                list[i].offset = slot_of(stream->posted);
            }
            OK(try_post_list(s, list, LIST, NULL));
        }
        wc = next_completion(s, s->send_cq);
        EQUAL(wc.wr_id, stream->completed);
        if (wc.status == IBV_WC_SUCCESS && stream->check)
            stream->check(stream, s->buffer + slot_of(stream->completed));
        stream->completed++;
        if (wc.status != IBV_WC_SUCCESS)
            return wc.status;
    }
    return IBV_WC_SUCCESS;
}

static void finish(struct stream *stream, enum ibv_wc_status status)
{
    stream->make = NULL;
    while (stream->completed < stream->posted)
        EQUAL(flow(stream, 1), status);
}

static struct request make_add(struct stream *stream, uint8_t *slot)
{
    (void)stream, (void)slot;
    return REQUEST(IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .compare_add = 1);
}

static void check_add(struct stream *stream, const uint8_t *slot)
{
    EQUAL(*(const uint64_t *)slot, stream->completed);
}

/* A run of writes, and then a run of reads of the same places. Sizes and alignments vary. */
static uint32_t size_of(uint64_t number)
{
    const uint64_t pair = number / (2 * LIST) * LIST + number % LIST;

    return 1 + pair * 37 % (pair % 16 ? 64 : SLOT - 7);
}

static bool is_read(uint64_t number)
{
    return number / LIST % 2;
}

static struct request make_copy(struct stream *stream, uint8_t *slot)
{
    const uint64_t number = stream->posted;

    if (!is_read(number))
        memset(slot, 1 + number % 251, size_of(number));
    return REQUEST(is_read(number) ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, .length = size_of(number),
                   .remote_offset = number % LIST * (SLOT + 1),
                   .flags = number % (2 * LIST) ? 0 : IBV_SEND_FENCE);
}

static void check_copy(struct stream *stream, const uint8_t *slot)
{
    const uint64_t number = stream->completed;

    if (is_read(number)) {
        EQUAL(slot[0], 1 + (number - LIST) % 251);
        CHECK(!memcmp(slot, slot + 1, size_of(number) - 1));
        count_payload(size_of(number));
    }
}

PEER(polling_target)
{
    struct ibv_wc wc;

    connect_sides(s);
    for (;;)
        CHECK(!poll_one(s, s->recv_cq, &wc));
}

static struct side *start_target(struct side *s, unsigned round)
{
    struct side *target = start_peer(s, far_host(round), round % 2 ? "polling_target" : "sleeping_target");

    give_up_quickly(target);
    connect_sides(target);
    return target;
}

static void run_with_stops(struct side *s, struct stream template)
{
    for (unsigned kind = 0; kind < 2; kind++) {
        struct stream stream = template;

        stream.side = start_target(s, kind);
        for (unsigned round = 0; round < ROUNDS; round++) {
            note("target %u, round %u", kind, round);
            OK(flow(&stream, 2000 + random_below(2000)));
            OK(kill(stream.side->peer_pid, SIGSTOP));
            OK(flow(&stream, 300));
            resume_peer(stream.side);
        }
        finish(&stream, IBV_WC_SUCCESS);
        kill_peer(stream.side);
        close_side(stream.side);
    }
}

SOLO(each_add_counts_once_though_the_target_stops)
{
    run_with_stops(s, (struct stream){ .make = make_add, .check = check_add });
}

SOLO(reads_see_earlier_writes_though_the_target_stops)
{
    run_with_stops(s, (struct stream){ .make = make_copy, .check = check_copy });
}

SOLO(target_killed_in_a_stream)
{
    for (unsigned round = 0; round < 10; round++) {
        struct stream stream = { .side = start_target(s, round), .make = make_add, .check = check_add };

        OK(flow(&stream, 5000 + random_below(2000)));
        kill_peer(stream.side);
        EQUAL(flow(&stream, IN_FLIGHT + 1), IBV_WC_RETRY_EXC_ERR);
        finish(&stream, IBV_WC_WR_FLUSH_ERR);
        close_side(stream.side);
    }
    explained("IBV_WC_RETRY_EXC_ERR");
}

PAIR(region_deregistered_in_a_stream)
{
    struct stream stream = { .side = s, .make = make_add, .check = check_add };
    const volatile uint64_t *word = (uint64_t *)s->buffer;

    allow_events();
    connect_sides(s);
    if (s->requester) {
        EQUAL(flow(&stream, UINT32_MAX), IBV_WC_REM_ACCESS_ERR);
        EQUAL(hear(s), stream.completed - 1);
        finish(&stream, IBV_WC_WR_FLUSH_ERR);
        explained("IBV_WC_REM_ACCESS_ERR");
    } else {
        WAIT_UNTIL(*word > 20000);
        OK(ibv_dereg_mr(s->mr));
        s->mr = NULL;
        const uint64_t last = *word;

        let_things_settle();
        EQUAL(*word, last);
        tell(s, last);
    }
}
