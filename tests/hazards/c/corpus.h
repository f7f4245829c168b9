/*
 * Mistakes that programs make on adapters, each beside its correction.
 *
 * BUG(name) makes two cases of one function: `name`, where `buggy` is true, and `name_corrected`. Both
 * check every byte that moves. TEST_SIZE gives the size of a message.
 */
#pragma once

#include "../../support/c/lib/case.h"

void play_variant(struct side *s, void (*play)(struct side *s, bool buggy), bool buggy);

#define BUG(name)                                       \
    static void bug_##name(struct side *s, bool buggy); \
    PAIR(name)                                          \
    {                                                   \
        play_variant(s, bug_##name, true);              \
    }                                                   \
    PAIR(name##_corrected)                              \
    {                                                   \
        play_variant(s, bug_##name, false);             \
    }                                                   \
    static void bug_##name(struct side *s, bool buggy)

/* Seeds of patterns. Messages count up from FIRST, and OTHER is what must never arrive. */
enum { FIRST = 1, SECOND, OTHER = 100 };

uint32_t message_size(void);
uint32_t size_at_most(uint32_t limit);
/* An atomic is 8 bytes, so the size decides how many there are: 6, 16 or 23 at 64 B, 64 KiB or 8 MiB. */
unsigned atomic_count(void);
size_t whole_pages(size_t length);

/* Registered memory. */
struct block {
    uint8_t *bytes;
    uint32_t length;
    struct ibv_mr *mr;
    /* The other side's block, once the two are paired. */
    struct region remote;
};

struct block *register_block(struct side *s, void *bytes, uint32_t length);
/* Zeroes, in a mapping of their own. */
struct block *new_block(struct side *s, uint32_t length);
struct block *filled_block(struct side *s, uint32_t length, unsigned seed);
/* Both sides call these together. */
struct block *pair_blocks(struct side *s, struct block *block);
struct block *paired_block(struct side *s, uint32_t length);
/* A paired block that holds FIRST on the responder, and zeroes on the requester. */
struct block *readable_block(struct side *s, uint32_t length);
void deregister(struct block *block);
/* Waits for the other side, then deregisters every block. A BUG ends with this by itself. */
void release_blocks(struct side *s);

struct ibv_sge part_of(const struct block *block, size_t offset, uint32_t length);
/* Fields of a request: post(s, IBV_WR_RDMA_WRITE, WHOLE(block), TO(block)). */
#define PART(block, offset, length) \
    .sges = (struct ibv_sge[]){ part_of(block, offset, length) }, .sge_count = 1
#define WHOLE(block) PART(block, 0, (block)->length)
#define TO(block) .target = &(block)->remote
void receive_into(struct side *s, const struct block *block);

/* In seconds. It is short for a bug, which may wait for what never comes, and generous otherwise. */
double patience(void);
/* These wait for a successful completion. */
struct ibv_wc await_completion(struct side *s, struct ibv_cq *cq);
#define await_send(s) (HERE, await_completion(s, (s)->send_cq))
#define await_receive(s) (HERE, await_completion(s, (s)->recv_cq))
void await_sends(struct side *s, unsigned count);
/* Watches the block's last byte, with no call to the verbs. */
void await_last_byte(const struct block *block, unsigned seed);

/* Checks a pattern that has crossed the fabric. */
#define check_arrived(block, seed) \
    (check_pattern((block)->bytes, (block)->length, seed), count_payload((block)->length))

/*
 * Both sides call these. Each connects, plays the responder's whole part, and returns true on the requester.
 * That part is to check `count` messages, or one write that a receive completion announces.
 */
bool connect_as_sender(struct side *s, uint32_t length, unsigned count);
bool connect_as_writer(struct side *s, struct block *block);
/* A second connection between the same two processes, with CQs of its own. */
struct side *connect_again(struct side *s);
