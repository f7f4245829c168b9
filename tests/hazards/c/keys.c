/*
 * A key that outlives its memory. A registration pins the pages that it finds, so the adapter keeps
 * using those, whatever the program has since put at their address. The correction is to register again.
 */
#include <malloc.h>
#include <sys/mman.h>

#include "corpus.h"

/* Each of these leaves new pages at the block's address. */
typedef void replacement(const struct block *block);

static void map_at(void *address, size_t length, int flag)
{
    CHECK(mmap(address, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flag, -1, 0) ==
          address);
}

static void unmap_and_map(const struct block *block)
{
    OK(munmap(block->bytes, block->length));
    map_at(block->bytes, block->length, MAP_FIXED_NOREPLACE);
}

static void map_over(const struct block *block)
{
    map_at(block->bytes, block->length, MAP_FIXED);
}

static void move_away_and_map(const struct block *block)
{
    void *elsewhere = map_zeroes(block->length);

    CHECK(mremap(block->bytes, block->length, block->length, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere) ==
          elsewhere);
    map_at(block->bytes, block->length, MAP_FIXED_NOREPLACE);
}

/* As an allocator does with memory that has been idle. */
static void drop_pages(const struct block *block)
{
    OK(madvise(block->bytes, block->length, MADV_DONTNEED));
}

static void map_over_the_middle_page(const struct block *block)
{
    const size_t page = getpagesize();

    map_at(block->bytes + block->length / 2 / page * page, page, MAP_FIXED);
}

static struct block *replaced_block(struct side *s, bool buggy, replacement *replace, uint32_t length)
{
    struct block *block = filled_block(s, length, OTHER);

    replace(block);
    if (buggy)
        return block;
    deregister(block);
    return register_block(s, block->bytes, length);
}

static void send_from(replacement *replace, struct side *s, bool buggy, uint32_t length)
{
    if (!connect_as_sender(s, length, 1))
        return;
    struct block *source = replaced_block(s, buggy, replace, length);

    fill(source->bytes, length, FIRST);
    post(s, IBV_WR_SEND, WHOLE(source));
    await_send(s);
}

BUG(source_remapped)
{
    send_from(unmap_and_map, s, buggy, message_size());
}

BUG(source_moved_by_mremap)
{
    send_from(move_away_and_map, s, buggy, message_size());
}

BUG(source_pages_dropped)
{
    send_from(drop_pages, s, buggy, message_size());
}

/* Two more pages, so that the region keeps its first and its last at any size. */
BUG(source_partly_remapped)
{
    send_from(map_over_the_middle_page, s, buggy, message_size() + 2 * getpagesize());
}

/* The responder's block is replaced, and the requester's is an ordinary one. */
static struct block *replaced_target(struct side *s, bool buggy, replacement *replace)
{
    return s->requester ? new_block(s, message_size()) : replaced_block(s, buggy, replace, message_size());
}

static void write_into(replacement *replace, struct side *s, bool buggy)
{
    struct block *block = replaced_target(s, buggy, replace);

    if (!connect_as_writer(s, block))
        return;
    post(s, IBV_WR_RDMA_WRITE_WITH_IMM, WHOLE(block), TO(block));
    await_send(s);
}

BUG(write_target_mapped_over)
{
    write_into(map_over, s, buggy);
}

BUG(write_target_pages_dropped)
{
    write_into(drop_pages, s, buggy);
}

static void read_first(struct side *s, struct block *block)
{
    if (!s->requester)
        fill(block->bytes, block->length, FIRST);
    pair_blocks(s, block);
    connect_sides(s);
    if (!s->requester)
        return;
    post(s, IBV_WR_RDMA_READ, WHOLE(block), TO(block));
    await_send(s);
    check_arrived(block, FIRST);
}

BUG(read_target_remapped)
{
    read_first(s, replaced_target(s, buggy, unmap_and_map));
}

BUG(read_buffer_remapped)
{
    read_first(s, s->requester ? replaced_block(s, buggy, unmap_and_map, message_size())
                               : new_block(s, message_size()));
}

/* The counter is the region's last word. */
BUG(atomic_target_pages_dropped)
{
    struct block *block = pair_blocks(s, replaced_target(s, buggy, drop_pages));
    const size_t last = block->length - 8;

    connect_sides(s);
    if (s->requester) {
        post(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .compare_add = 5, TO(block), .remote_offset = last);
        await_send(s);
        count_payload(8);
    }
    meet(s);
    if (!s->requester)
        EQUAL(*(uint64_t *)(block->bytes + last), 5);
}

/* The key is still good when the receive is posted. */
BUG(posted_receive_remapped)
{
    struct block *block = filled_block(s, message_size(), s->requester ? FIRST : OTHER);

    connect_sides(s);
    if (s->requester) {
        meet(s);
        post(s, IBV_WR_SEND, WHOLE(block));
        await_send(s);
        return;
    }
    if (buggy)
        receive_into(s, block);
    unmap_and_map(block);
    if (!buggy) {
        deregister(block);
        block = register_block(s, block->bytes, block->length);
        receive_into(s, block);
    }
    meet(s);
    await_receive(s);
    check_arrived(block, FIRST);
}

/* A cache of one registration, which is found by its address. A further MiB has malloc map the block apart.
 */
BUG(cached_key_survives_free)
{
    enum { MMAP_THRESHOLD = 128 * KiB, MESSAGES = 2 };
    const uint32_t length = message_size() + MiB;
    struct block *cached = NULL;

    /* Otherwise glibc raises the threshold at the first free, and serves the next block from its heap. */
    CHECK(mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD));
    if (!connect_as_sender(s, length, MESSAGES))
        return;
    for (unsigned i = 0; i < MESSAGES; i++) {
        uint8_t *message = MADE(malloc(length));

        if (!cached || cached->bytes != message)
            cached = register_block(s, message, length);
        fill(message, length, FIRST + i);
        post(s, IBV_WR_SEND, .id = i, WHOLE(cached));
        await_send(s);
        if (!buggy) {
            deregister(cached);
            cached = NULL;
        }
        free(message);
    }
}
