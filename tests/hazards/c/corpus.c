#define LIBRARY
#include "corpus.h"

static struct block blocks[32];
static size_t block_count;
static bool playing_a_bug;

void play_variant(struct side *s, void (*play)(struct side *s, bool buggy), bool buggy)
{
    playing_a_bug = buggy;
    play(s, buggy);
    release_blocks(s);
}

uint32_t message_size(void)
{
    return setting("TEST_SIZE", 64);
}

uint32_t size_at_most(uint32_t limit)
{
    return message_size() < limit ? message_size() : limit;
}

unsigned atomic_count(void)
{
    return 31 - __builtin_clz(message_size());
}

size_t whole_pages(size_t length)
{
    const size_t page = getpagesize();

    return (length + page - 1) / page * page;
}

struct block *register_block(struct side *s, void *bytes, uint32_t length)
{
    CHECK(block_count < COUNT(blocks));
    blocks[block_count] = (struct block){ .bytes = bytes,
                                          .length = length,
                                          .mr = MADE(ibv_reg_mr(s->pd, bytes, length, ALL_RIGHTS)) };
    return &blocks[block_count++];
}

struct block *new_block(struct side *s, uint32_t length)
{
    return register_block(s, map_zeroes(length), length);
}

struct block *filled_block(struct side *s, uint32_t length, unsigned seed)
{
    struct block *block = new_block(s, length);

    fill(block->bytes, length, seed);
    return block;
}

struct block *pair_blocks(struct side *s, struct block *block)
{
    tell(s, (uintptr_t)block->bytes);
    tell(s, block->mr->rkey);
    block->remote.addr = hear(s);
    block->remote.rkey = hear(s);
    return block;
}

struct block *paired_block(struct side *s, uint32_t length)
{
    return pair_blocks(s, new_block(s, length));
}

struct block *readable_block(struct side *s, uint32_t length)
{
    return pair_blocks(s, s->requester ? new_block(s, length) : filled_block(s, length, FIRST));
}

void deregister(struct block *block)
{
    OK(ibv_dereg_mr(block->mr));
    block->mr = NULL;
}

void release_blocks(struct side *s)
{
    meet(s);
    for (; block_count; block_count--)
        if (blocks[block_count - 1].mr)
            deregister(&blocks[block_count - 1]);
}

struct ibv_sge part_of(const struct block *block, size_t offset, uint32_t length)
{
    return (struct ibv_sge){ (uintptr_t)block->bytes + offset, length, block->mr->lkey };
}

void receive_into(struct side *s, const struct block *block)
{
    struct ibv_sge sge = part_of(block, 0, block->length);

    OK(try_post_recv(s, 0, &sge, 1));
}

double patience(void)
{
    return playing_a_bug ? 1 : DEADLINE_SECONDS;
}

static void check_patience(double start, const char *what)
{
    if (seconds() - start > patience())
        fail("timed out waiting for %s", what);
}

struct ibv_wc await_completion(struct side *s, struct ibv_cq *cq)
{
    struct ibv_wc wc = { 0 };

    for (double start = seconds(); !poll_one(s, cq, &wc);)
        check_patience(start, "a completion");
    check_status(&wc, IBV_WC_SUCCESS);
    return wc;
}

void await_sends(struct side *s, unsigned count)
{
    while (count--)
        await_send(s);
}

void await_last_byte(const struct block *block, unsigned seed)
{
    const size_t last = block->length - 1;

    for (double start = seconds();
         __atomic_load_n(&block->bytes[last], __ATOMIC_ACQUIRE) != pattern_byte(last, seed); sleep_ms(0.02))
        check_patience(start, "a write");
}

bool connect_as_sender(struct side *s, uint32_t length, unsigned count)
{
    struct block *landings[count];

    connect_sides(s);
    if (s->requester) {
        meet(s);
        return true;
    }
    for (unsigned i = 0; i < count; i++)
        receive_into(s, landings[i] = new_block(s, headroom(s) + length));
    meet(s);
    for (unsigned i = 0; i < count; i++) {
        note("message %u", i);
        EQUAL(await_receive(s).byte_len, headroom(s) + length);
        check_pattern(landings[i]->bytes + headroom(s), length, FIRST + i);
        count_payload(length);
    }
    return false;
}

bool connect_as_writer(struct side *s, struct block *block)
{
    connect_sides(s);
    if (s->requester)
        fill(block->bytes, block->length, FIRST);
    else
        post_recv(s, 0, 0, 0);
    pair_blocks(s, block);
    if (!s->requester) {
        await_receive(s);
        check_arrived(block, FIRST);
    }
    return s->requester;
}

struct side *connect_again(struct side *s)
{
    struct side *other = side_beside(s);

    connect_sides(other);
    return other;
}
