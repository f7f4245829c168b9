/* Atomic operations return the old value, and lose no update. */
#include <sys/mman.h>

#include "../../support/c/lib/case.h"

static uint64_t atomic(struct side *s, enum ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap)
{
    struct ibv_wc wc =
        perform(s, opcode, .length = 8, .remote_offset = 8, .compare_add = compare_add, .swap = swap);

    EQUAL(wc.opcode, opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD);
    EQUAL(wc.byte_len, 8);
    return *(uint64_t *)s->buffer;
}

static uint64_t fetch_add(struct side *s, uint64_t addend)
{
    return atomic(s, IBV_WR_ATOMIC_FETCH_AND_ADD, addend, 0);
}

static uint64_t compare_swap(struct side *s, uint64_t expected, uint64_t replacement)
{
    return atomic(s, IBV_WR_ATOMIC_CMP_AND_SWP, expected, replacement);
}

static void check_only_the_word_is(struct side *s, uint64_t value)
{
    EQUAL(((uint64_t *)s->buffer)[1], value);
    check_zero(s->buffer, 8);
    check_zero(s->buffer + 16, 64);
}

PAIR(fetch_and_add)
{
    ((uint64_t *)s->buffer)[1] = s->requester ? 0 : 0x01020304ffffffff;
    connect_sides(s);
    if (s->requester) {
        EQUAL(fetch_add(s, 1), 0x01020304ffffffff);
        EQUAL(fetch_add(s, 0), 0x0102030500000000);
        EQUAL(fetch_add(s, -0x0102030500000001), 0x0102030500000000);
        EQUAL(fetch_add(s, 6), UINT64_MAX);
        check_zero(s->buffer + 8, 64);
    }
    meet(s);
    if (!s->requester)
        check_only_the_word_is(s, 5);
}

PAIR(compare_and_swap)
{
    connect_sides(s);
    if (s->requester) {
        EQUAL(compare_swap(s, 0, 0x1122334455667788), 0);
        EQUAL(compare_swap(s, 0x55667788, 1), 0x1122334455667788);
        EQUAL(compare_swap(s, 0x8877665544332211, 2), 0x1122334455667788);
        EQUAL(compare_swap(s, 0x1122334455667788, 3), 0x1122334455667788);
    }
    meet(s);
    if (!s->requester)
        check_only_the_word_is(s, 3);
}

PAIR(atomic_write)
{
    connect_sides(s);
    if (s->requester) {
        *(uint64_t *)s->buffer = 0x1122334455667788;
        EQUAL(perform(s, IBV_WR_ATOMIC_WRITE, .length = 8, .remote_offset = 8).opcode, IBV_WC_ATOMIC_WRITE);
    }
    meet(s);
    if (!s->requester)
        check_only_the_word_is(s, 0x1122334455667788);
}

/* More than max_rd_atomic may be posted: the rest wait their turn. */
PAIR(list_of_atomics)
{
    struct request list[64];

    connect_sides(s);
    if (!s->requester)
        return;
    for (unsigned i = 0; i < COUNT(list); i++)
        list[i] =
            REQUEST(IBV_WR_ATOMIC_FETCH_AND_ADD, .id = i, .offset = 8 * i, .length = 8, .compare_add = 3);
    OK(try_post_list(s, list, COUNT(list), NULL));
    for (unsigned i = 0; i < COUNT(list); i++) {
        expect_send(s, i, IBV_WC_SUCCESS);
        EQUAL(((uint64_t *)s->buffer)[i], 3 * i);
    }
}

#define ADDERS 4
#define INCREMENTS 5000

/* Returns the sum of the values replaced, which is right only if nobody saw the same one twice. */
static uint64_t increment_many_times(struct side *s)
{
    uint64_t sum = 0;

    for (int i = 0; i < INCREMENTS; i += 2) {
        uint64_t seen = fetch_add(s, 1), guess = seen + 1;

        sum += seen;
        while ((seen = compare_swap(s, guess, guess + 1)) != guess)
            guess = seen;
        sum += seen;
    }
    return sum;
}

PEER(adder)
{
    connect_sides(s);
    meet(s);
    tell(s, increment_many_times(s));
}

static void map_and_register(struct side *s, int file)
{
    s->buffer = mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(s->buffer != MAP_FAILED);
    s->mr = MADE(ibv_reg_mr(s->pd, s->buffer, BUFFER_SIZE, ALL_RIGHTS));
}

SOLO(atomics_from_many_processes)
{
    const uint64_t total = (ADDERS + 1) * INCREMENTS;
    struct side *adders[ADDERS];
    uint64_t sum;
    const int file = memfd_create("word", MFD_CLOEXEC);

    OK(ftruncate(file, BUFFER_SIZE));
    OK(ibv_dereg_mr(s->mr));
    OK(munmap(s->buffer, BUFFER_SIZE));
    map_and_register(s, file);
    for (int i = 0; i < ADDERS; i++) {
        adders[i] = start_peer(s, i ? far_host(i) : s->host, "adder");
        /* Half of them reach the same word through a mapping of their own. */
        if (i % 2)
            map_and_register(adders[i], file);
        connect_sides(adders[i]);
    }
    connect_locally(s, s);
    FOR_EACH(adder, adders)
        meet(*adder);
    sum = increment_many_times(s);
    FOR_EACH(adder, adders) {
        sum += hear(*adder);
        finish_peer(*adder);
    }
    EQUAL(((uint64_t *)s->buffer)[1], total);
    EQUAL(sum, total * (total - 1) / 2);
}

PEER(endless_adder)
{
    connect_sides(s);
    for (;;)
        fetch_add(s, 1ull << 32);
}

/* The survivor counts in the low half of the word, and its victims in the high half. */
SOLO(adders_killed_in_mid_update)
{
    const volatile uint64_t *word = (uint64_t *)s->buffer + 1;

    connect_locally(s, s);
    for (unsigned round = 0; round < 30; round++) {
        struct side *victim = start_peer(s, far_host(round), "endless_adder");
        const uint64_t before = *word;

        connect_sides(victim);
        WAIT_UNTIL(*word != before);
        kill_peer(victim);
        EQUAL((uint32_t)fetch_add(s, 1), round);
        close_side(victim);
    }
}

SOLO(atomic_with_a_short_buffer)
{
    connect_locally(s, s);
    /* Adapters refuse this at once or in a completion. */
    if (!try_post(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 4, .remote_offset = 8, .compare_add = 1))
        expect_send(s, 0, IBV_WC_LOC_LEN_ERR);
    explained("%s|4 bytes|exactly 8", s->local.name);
    check_only_the_word_is(s, 0);
}
