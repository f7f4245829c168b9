/* A program that stores where it should not. It may suffer, and so may its connections. Nothing else does. */
#include <sys/wait.h>

#include "../../support/c/lib/case.h"

enum { RECEIVES = 16, SLOT = 4096, MOST_MAPPINGS = 256, ROUNDS = 60 };

struct mapping {
    uint64_t *start, *end;
    bool is_writable;
};

static int find_mappings(struct mapping *found)
{
    FILE *maps = MADE(fopen("/proc/self/maps", "r"));
    char line[512], rights[5];
    int count = 0;

    /* The others are the library itself, and the provider's rings, which nothing reads. */
    while (fgets(line, sizeof line, maps) && count < MOST_MAPPINGS)
        if (strstr(line, ":softib-device") || strstr(line, ":softib-fabric") ||
            strstr(line, ":softib-switchboard")) {
            EQUAL(sscanf(line, "%p-%p %4s", (void **)&found[count].start, (void **)&found[count].end, rights),
                  3);
            found[count++].is_writable = rights[1] == 'w';
        }
    OK(fclose(maps));
    return count;
}

/* Most of a mapping is unused, so this prefers a word near one that is not 0. */
static uint64_t *choose_word(struct mapping mapping, unsigned *state)
{
    uint64_t *word = mapping.start + rand_r(state) % (mapping.end - mapping.start), *used = word;

    while (used < mapping.end && !*used)
        used++;
    used += rand_r(state) % 8;
    return used < mapping.end ? used : word;
}

static void store_at_random(unsigned seed)
{
    struct mapping mappings[MOST_MAPPINGS];
    const int count = find_mappings(mappings);

    CHECK(count > 0);
    for (int i = 0; i < count; i++)
        for (unsigned stores = 0; mappings[i].is_writable && stores < 1u << seed % 6; stores++) {
            uint64_t *word = choose_word(mappings[i], &seed);
            const uint64_t noise = (uint64_t)rand_r(&seed) << 33 ^ rand_r(&seed);
            const uint64_t values[] = { 0,         UINT64_MAX,      noise, *word ^ 1ull << noise % 64,
                                        *word + 1, (uintptr_t)&seed };

            *word = values[rand_r(&seed) % COUNT(values)];
        }
}

/* Random stores may all miss the words that are in use. This one never does. */
static void store_at_the_starts(void)
{
    struct mapping mappings[MOST_MAPPINGS];
    const int count = find_mappings(mappings);

    for (int i = 0; i < count; i++)
        if (mappings[i].is_writable)
            *mappings[i].start = ~*mappings[i].start;
}

/* Tries each kind of request, and takes whatever comes of it. */
static void post_each_kind(struct side *s)
{
    const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                           IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_RDMA_WRITE_WITH_IMM };

    FOR_EACH(opcode, opcodes) {
        const size_t offset = MiB + (opcode - opcodes) * KiB;

        (void)try_post(s, *opcode, .offset = offset, .length = *opcode == IBV_WR_SEND ? 200 : 8,
                       .remote_offset = offset);
    }
}

PEER(stray_storer)
{
    const unsigned seed = hear(s);

    connect_sides(s);
    for (unsigned i = 0; i < RECEIVES; i++)
        post_recv(s, i, i * SLOT, SLOT);
    meet(s);
    post_each_kind(s);
    meet(s);
    /* From here on it may crash, and says nothing if a check fails. */
    OK(close(STDERR_FILENO));
    if (seed == 0) {
        store_at_the_starts();
        SPIN_UNTIL(take_event(s, IBV_EVENT_DEVICE_FATAL, NULL))
            post_each_kind(s);
    } else {
        store_at_random(seed);
    }
    tell(s, 0);
    for (;;) {
        post_each_kind(s);
        sleep_ms(1);
    }
}

PEER(sound_peer)
{
    connect_sides(s);
    for (unsigned round = 0; round < ROUNDS; round++)
        pass_message(s, 1 + round * 331, round);
}

/* Receives complete in order, within their buffers, or not at all. */
static void check_receives(struct side *s, uint64_t *next)
{
    for (struct ibv_wc wc; poll_one(s, s->recv_cq, &wc);)
        if (wc.status == IBV_WC_SUCCESS) {
            CHECK(wc.wr_id >= *next && wc.wr_id < RECEIVES && wc.byte_len <= SLOT);
            *next = wc.wr_id + 1;
        }
}

SOLO(stray_stores_in_each_writable_mapping)
{
    struct side *sound = start_peer(s, far_host(0), "sound_peer");
    uint8_t *memory = map_zeroes(BUFFER_SIZE);
    struct ibv_wc wc;

    allow_events();
    connect_sides(sound);
    for (unsigned round = 0; round < ROUNDS; round++) {
        struct side *stray = start_peer(s, far_host(round), "stray_storer");
        uint64_t next = 0;

        note("seed %u", round);
        stray->buffer = memory;
        stray->mr = MADE(ibv_reg_mr(s->pd, memory, BUFFER_SIZE, ALL_RIGHTS));
        if (round % 2)
            create_srq(stray, RECEIVES);
        give_up_quickly(stray);
        tell(stray, round);
        connect_sides(stray);
        for (unsigned i = 0; i < RECEIVES; i++)
            post_recv(stray, i, 2 * i * SLOT, SLOT);
        meet(stray);
        post_each_kind(stray);
        meet(stray);
        if (round == 0)
            hear(stray);
        else
            readable_within(stray->link, 1000);
        for (int i = 0; i < 8; i++) {
            post_each_kind(stray);
            sleep_ms(1);
            check_receives(stray, &next);
        }
        pass_message(sound, 1 + round * 331, round);
        /* It may have crashed already. */
        OK(kill(stray->peer_pid, SIGKILL));
        EQUAL(waitpid(stray->peer_pid, NULL, 0), stray->peer_pid);
        move_to(stray, IBV_QPS_ERR);
        check_receives(stray, &next);
        while (poll_one(stray, stray->send_cq, &wc))
            ;
        for (unsigned i = 0; i < RECEIVES; i++)
            check_zero(memory + (2 * i + 1) * SLOT, SLOT);
        check_zero(memory + 2 * RECEIVES * SLOT, MiB - 2 * RECEIVES * SLOT);
        stray->buffer = s->buffer;
        close_side(stray);
    }
    finish_peer(sound);
    explained("stray store");
}

/* An overrun meets a page that it cannot write, and the fabric's tables cannot be written at all. */
PAIR(shared_memory_is_guarded)
{
    struct mapping mappings[MOST_MAPPINGS];
    int ends[2];
    size_t writable = 0, read_only = 0;

    connect_sides(s);
    pass_message(s, 100, 1);
    OK(pipe(ends));
    const int count = find_mappings(mappings);

    for (int i = 0; i < count; i++) {
        if (i == 0 || mappings[i - 1].end != mappings[i].start)
            FAILS(write(ends[1], mappings[i].start - 1, 8), EFAULT);
        if (i == count - 1 || mappings[i].end != mappings[i + 1].start)
            FAILS(write(ends[1], mappings[i].end, 8), EFAULT);
        *(mappings[i].is_writable ? &writable : &read_only) += 1;
    }
    CHECK(writable > 0 && read_only >= 2);
    OK(close(ends[0]) | close(ends[1]));
}
