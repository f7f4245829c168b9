/* Work requests and completions, through the classic or the extended interface as the side says. */
#pragma once

#include "side.h"

/* Whatever is left out defaults to the start of the two sides' buffers, signalled. */
struct request {
    enum ibv_wr_opcode opcode;
    uint64_t id;
    unsigned flags;
    bool unsignalled;

    size_t offset;
    uint32_t length;
    /* If given, these replace offset and length. */
    struct ibv_sge *sges;
    int sge_count;

    size_t remote_offset;
    const struct region *target;
    uint32_t imm;
    uint64_t compare_add, swap;

    /* The key to invalidate, or to give to the window. */
    uint32_t rkey;
    struct ibv_mw *window;
    struct ibv_mw_bind_info bind;
};

/* These take the fields of a request: post(s, IBV_WR_SEND, .length = 8). */
#define REQUEST(...) ((struct request){ .opcode = __VA_ARGS__ })
#define try_post(s, ...) try_post_list(s, &REQUEST(__VA_ARGS__), 1, NULL)
#define post(s, ...) OK(try_post(s, __VA_ARGS__))
/* Posts a request and waits for it to succeed. */
#define perform(s, ...) (HERE, perform_request(s, REQUEST(__VA_ARGS__)))

/* Posts the requests in one call. On failure *bad, if asked for, is the index in bad_wr. */
int try_post_list(struct side *s, const struct request *requests, int count, int *bad);
struct ibv_wc perform_request(struct side *s, struct request request);

struct ibv_sge sge_at(struct side *s, size_t offset, uint32_t length);
/* Where a message starts in a receive buffer: after the room for a GRH, on UD. */
uint32_t headroom(const struct side *s);
/* Receives go to the side's SRQ, if it has one. */
int try_post_recv(struct side *s, uint64_t id, struct ibv_sge *sges, int count);
/* Posts room for `length` bytes of payload, and the headroom before them. */
void post_recv(struct side *s, uint64_t id, size_t offset, uint32_t length);

bool poll_one(struct side *s, struct ibv_cq *cq, struct ibv_wc *wc);
struct ibv_wc next_completion(struct side *s, struct ibv_cq *cq);
void check_status(const struct ibv_wc *wc, enum ibv_wc_status status);
struct ibv_wc expect_send(struct side *s, uint64_t id, enum ibv_wc_status status);
struct ibv_wc expect_recv(struct side *s, uint64_t id, enum ibv_wc_status status);
/* A receive that post_recv put at `offset` completes with this pattern. */
struct ibv_wc expect_message(struct side *s, uint64_t id, size_t offset, uint32_t length, unsigned seed);
void expect_empty(struct side *s, struct ibv_cq *cq);

/* Both sides call this: the requester sends a message and the responder checks it. */
void pass_message(struct side *s, uint32_t length, unsigned seed);
/* The same between two sides that one thread drives. */
void pass_locally(struct side *from, struct side *to, uint32_t length, unsigned seed);

/* Waits for an asynchronous event about `object`, a QP, CQ or SRQ (NULL for the device). */
void expect_event(struct side *s, enum ibv_event_type type, const void *object);
/* Takes such an event if one has come. */
bool take_event(struct side *s, enum ibv_event_type type, const void *object);
void expect_no_events(struct side *s);
bool readable_within(int fd, int milliseconds);

#ifndef LIBRARY
#define post_recv(...) (HERE, post_recv(__VA_ARGS__))
#define next_completion(...) (HERE, next_completion(__VA_ARGS__))
#define check_status(...) (HERE, check_status(__VA_ARGS__))
#define expect_send(...) (HERE, expect_send(__VA_ARGS__))
#define expect_recv(...) (HERE, expect_recv(__VA_ARGS__))
#define expect_message(...) (HERE, expect_message(__VA_ARGS__))
#define expect_empty(...) (HERE, expect_empty(__VA_ARGS__))
#define pass_message(...) (HERE, pass_message(__VA_ARGS__))
#define pass_locally(...) (HERE, pass_locally(__VA_ARGS__))
#define expect_event(...) (HERE, expect_event(__VA_ARGS__))
#endif
