/* A source that is given up while its request is in flight. */
#include <sys/mman.h>

#include "corpus.h"

static struct block *heap_source(struct side *s)
{
    struct block *source = register_block(s, MADE(malloc(message_size())), message_size());

    fill(source->bytes, source->length, FIRST);
    return source;
}

/* Sends the source, and gives it up before the completion or after it. */
static void send_and(void (*give_up)(struct block *), struct side *s, bool buggy, struct block *source)
{
    post(s, IBV_WR_SEND, WHOLE(source));
    if (!buggy)
        await_send(s);
    give_up(source);
    if (buggy)
        await_send(s);
}

static void free_bytes(struct block *block)
{
    free(block->bytes);
}

BUG(source_freed)
{
    if (connect_as_sender(s, message_size(), 1))
        send_and(free_bytes, s, buggy, heap_source(s));
}

/* So much that the bytes have to move. */
static void grow(struct block *block)
{
    block->bytes = MADE(realloc(block->bytes, block->length + 64 * MiB));
}

BUG(source_reallocated)
{
    if (connect_as_sender(s, message_size(), 1))
        send_and(grow, s, buggy, heap_source(s));
}

static void unmap(struct block *block)
{
    OK(munmap(block->bytes, block->length));
}

BUG(source_unmapped)
{
    if (connect_as_sender(s, message_size(), 1))
        send_and(unmap, s, buggy, filled_block(s, message_size(), FIRST));
}

BUG(source_deregistered)
{
    if (connect_as_sender(s, message_size(), 1))
        send_and(deregister, s, buggy, filled_block(s, message_size(), FIRST));
}

/* The largest size would not fit on the stack. */
#define MOST_ON_STACK MiB

__attribute__((noinline)) static void send_from_the_stack(struct side *s, uint32_t length, bool waits)
{
    uint8_t message[length];
    struct block *source;

    fill(message, length, FIRST);
    source = register_block(s, message, length);
    post(s, IBV_WR_SEND, WHOLE(source));
    if (waits)
        await_send(s);
    source->bytes = NULL;
}

__attribute__((noinline)) static void use_the_stack(uint32_t length)
{
    uint8_t scratch[length];

    explicit_bzero(scratch, length);
}

BUG(stack_frame_left)
{
    const uint32_t length = size_at_most(MOST_ON_STACK);

    if (!connect_as_sender(s, length, 1))
        return;
    send_from_the_stack(s, length, !buggy);
    use_the_stack(length + KiB);
    if (buggy)
        await_send(s);
}
