/* Programs that touch a buffer which the adapter owns. */
#include <sys/mman.h>

#include "regions.h"

/* On a busy machine a request may run before the next statement does, so each fault is made several times. */
enum { ROUNDS = 10 };

static volatile uint8_t seen;

SOLO(result_read_early)
{
    struct ibv_mr *result = filled_region(s, 20000, 1);

    connect_locally(s, s);
    /* By now, a program that no tool watches has few of its requests held. */
    for (int i = 0; i < 300; i++)
        perform(s, IBV_WR_RDMA_WRITE, .length = 0);
    for (int i = 0; i < ROUNDS; i++) {
        post(s, IBV_WR_RDMA_READ, USING(result));
        seen = ((uint8_t *)result->addr)[10000];
        await_sends(s, 1);
    }
    free_region(result);
}

SOLO(atomic_result_overwritten)
{
    struct ibv_mr *result = filled_region(s, 8, 1);

    connect_locally(s, s);
    for (int i = 0; i < ROUNDS; i++) {
        post(s, IBV_WR_ATOMIC_FETCH_AND_ADD, USING(result));
        *(uint64_t *)result->addr = 0;
        await_sends(s, 1);
    }
    free_region(result);
}

SOLO(result_freed_in_flight)
{
    connect_locally(s, s);
    for (int i = 0; i < ROUNDS; i++) {
        struct ibv_mr *result = filled_region(s, 64, 1);

        post(s, IBV_WR_RDMA_READ, USING(result));
        free(result->addr);
        await_sends(s, 1);
        OK(ibv_dereg_mr(result));
    }
}

SOLO(source_changed_repeatedly)
{
    struct ibv_mr *source = filled_region(s, 20000, 1);

    connect_locally(s, s);
    for (int i = 0; i < ROUNDS; i++) {
        post(s, IBV_WR_RDMA_WRITE, USING(source));
        ((uint8_t *)source->addr)[10000] = i;
        await_sends(s, 1);
    }
    free_region(source);
}

SOLO(source_changed_once_on_each_qp)
{
    struct ibv_mr *source = filled_region(s, 64, 1);

    for (int i = 0; i < ROUNDS; i++) {
        connect_locally(s, s);
        post(s, IBV_WR_RDMA_WRITE, USING(source));
        ((uint8_t *)source->addr)[0] = i;
        await_sends(s, 1);
        destroy_qp(s);
    }
    free_region(source);
}

/* A loan must not make the unwritten half count as initialised. */
SOLO(padding_used_after_a_flush)
{
    struct ibv_mr *result = fresh_region(s, 64, IBV_ACCESS_LOCAL_WRITE);
    const struct region nowhere = { 0, 0 };

    fill(result->addr, 32, 1);
    connect_locally(s, s);
    allow_events();
    post(s, IBV_WR_RDMA_READ, USING(result), .target = &nowhere);
    expect_send(s, 0, IBV_WC_REM_ACCESS_ERR);
    check_pattern(result->addr, 32, 1);
    if (((uint8_t *)result->addr)[40] == 1)
        puts("one");
    free_region(result);
}

SOLO(key_used_after_munmap)
{
    const size_t length = getpagesize();
    struct ibv_mr *source = MADE(ibv_reg_mr(s->pd, lone_page(), length, 0));

    connect_locally(s, s);
    OK(munmap(source->addr, length));
    post(s, IBV_WR_RDMA_WRITE, USING(source));
    next_completion(s, s->send_cq);
    OK(ibv_dereg_mr(source));
}
