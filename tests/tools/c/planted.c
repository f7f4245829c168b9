/* Programs with one fault each, which a tool must still report. */
#include <limits.h>
#include <pthread.h>

#include "../../support/c/lib/case.h"

/* Through this the compiler loses track of a pointer, and neither warns of a fault nor removes it. */
static void *volatile laundry;

static void *laundered(void *pointer)
{
    laundry = pointer;
    pointer = laundry;
    laundry = NULL;
    return pointer;
}

static void exchange_a_message(struct side *s)
{
    connect_locally(s, s);
    pass_locally(s, s, 100, 0);
}

SOLO(use_after_free)
{
    int *number = MADE(malloc(sizeof(*number)));
    volatile int *stale = laundered(number);

    free(number);
    exchange_a_message(s);
    *stale = 1; // NOLINT(clang-analyzer-unix.Malloc)
}

/* It is long enough that only the kernel reads it. */
SOLO(freed_send_buffer)
{
    const uint32_t length = 20000;
    struct ibv_mr *region = MADE(ibv_reg_mr(s->pd, MADE(calloc(1, length)), length, 0));
    struct ibv_sge sge = { (uintptr_t)region->addr, length, region->lkey };

    connect_locally(s, s);
    free(region->addr);
    perform(s, IBV_WR_RDMA_WRITE, .sges = &sge, .sge_count = 1);
    OK(ibv_dereg_mr(region));
}

SOLO(leak)
{
    exchange_a_message(s);
    /* Several, since a stray copy of one address may linger on the stack. */
    for (int i = 0; i < 10; i++)
        laundered(malloc(1000));
}

/* Clearing the structure first does not hide it. */
SOLO(length_of_a_write_read)
{
    struct ibv_wc wc = { 0 };

    connect_locally(s, s);
    post(s, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = MiB);
    SPIN_UNTIL(ibv_poll_cq(s->send_cq, 1, &wc) == 1)
        ;
    if (wc.byte_len == 8)
        puts("it was written");
}

SOLO(read_beyond_the_message)
{
    struct ibv_mr *region = MADE(ibv_reg_mr(s->pd, MADE(malloc(200)), 200, IBV_ACCESS_LOCAL_WRITE));
    uint8_t *bytes = region->addr;

    connect_locally(s, s);
    OK(try_post_recv(s, 0, &(struct ibv_sge){ (uintptr_t)bytes, 200, region->lkey }, 1));
    perform(s, IBV_WR_SEND, .length = 100);
    expect_recv(s, 0, IBV_WC_SUCCESS);
    if (bytes[100] == 1)
        puts("one");
    OK(ibv_dereg_mr(region));
    free(bytes);
}

SOLO(signed_overflow)
{
    volatile int largest = INT_MAX;

    exchange_a_message(s);
    printf("%d\n", largest + 1);
}

static int unguarded_count;

static void *count_messages(void *side)
{
    for (unsigned i = 0; i < 100; i++) {
        pass_locally(side, side, 100, i);
        unguarded_count++;
    }
    return NULL;
}

/* Each thread has a QP of its own on one device, so no completion orders them. */
SOLO(data_race)
{
    struct side *other = new_side(s->host, s->type);
    pthread_t thread;

    other->lender = s;
    other->context = s->context;
    open_side(other);
    connect_locally(other, other);
    connect_locally(s, s);
    OK(pthread_create(&thread, NULL, count_messages, other));
    count_messages(s);
    OK(pthread_join(thread, NULL));
    close_side(other);
}
