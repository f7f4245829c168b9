/* Correct uses of buffers that requests have, or have lately had. No tool has anything to report. */
#include <pthread.h>

#include "regions.h"

/* The side's own buffer holds this pattern at its start, for reads. Writes go to SCRATCH. */
enum { REMOTE = 1, LOCAL = 2, SCRATCH = MiB };

/* A second QP. Each is connected to itself. */
static struct side *other;

static void send_many_times(struct side *s, struct ibv_mr *region)
{
    struct ibv_sge start = { (uintptr_t)region->addr, 64, region->lkey };

    post(s, IBV_WR_RDMA_WRITE, USING(region), .remote_offset = SCRATCH);
    post(s, IBV_WR_RDMA_WRITE, USING(region), .remote_offset = SCRATCH);
    post(other, IBV_WR_RDMA_WRITE, .sges = &start, .sge_count = 1, .remote_offset = SCRATCH);
    post(other, IBV_WR_RDMA_WRITE, USING(region), .remote_offset = SCRATCH);
    post(s, IBV_WR_RDMA_WRITE, .flags = IBV_SEND_INLINE, .sges = &start, .sge_count = 1,
         .remote_offset = SCRATCH);
    await_sends(s, 3);
    await_sends(other, 2);
}

static void read_many_times(struct side *s, struct ibv_mr *region)
{
    post(s, IBV_WR_RDMA_WRITE, USING(region), .remote_offset = SCRATCH);
    post(s, IBV_WR_RDMA_READ, USING(region));
    post(s, IBV_WR_RDMA_READ, USING(region));
    await_sends(s, 3);
    post(s, IBV_WR_RDMA_READ, USING(region));
    post(other, IBV_WR_RDMA_READ, USING(region));
    await_sends(s, 1);
    await_sends(other, 1);
    check_pattern(region->addr, region->length, REMOTE);
}

/* Only memory tells the program that a write has landed, and so the device's own thread runs the requests. */
static void write_and_watch(struct side *s, struct ibv_mr *region, unsigned flags, unsigned seed)
{
    uint8_t *expected = MADE(malloc(region->length));
    volatile uint8_t *last = s->buffer + SCRATCH + region->length - 1;

    fill(expected, region->length, seed);
    *last = ~expected[region->length - 1];
    post(s, IBV_WR_RDMA_WRITE, USING(region), .flags = flags, .remote_offset = SCRATCH);
    while (*last != expected[region->length - 1])
        usleep(100);
    free(expected);
}

static void reuse_once_answered(struct side *s, struct ibv_mr *region)
{
    write_and_watch(s, region, 0, LOCAL);
    fill(region->addr, region->length, LOCAL);
    await_sends(s, 1);
}

static void forward_behind_a_fence(struct side *s, struct ibv_mr *region)
{
    post(s, IBV_WR_RDMA_READ, USING(region));
    write_and_watch(s, region, IBV_SEND_FENCE, REMOTE);
    fill(region->addr, region->length, LOCAL);
    await_sends(s, 2);
}

static void forward_a_finished_read(struct side *s, struct ibv_mr *region)
{
    post(s, IBV_WR_RDMA_READ, USING(region));
    usleep(30000);
    write_and_watch(s, region, IBV_SEND_FENCE, REMOTE);
    fill(region->addr, region->length, LOCAL);
    await_sends(s, 2);
}

/* As ibv_rc_pingpong does. */
static void receive_into_the_source(struct side *s, struct ibv_mr *region)
{
    for (int i = 0; i < 3; i++)
        OK(try_post_recv(s, 0, WHOLE(region), 1));
    for (unsigned i = 0; i < 3; i++) {
        fill(region->addr, region->length, i);
        perform(s, IBV_WR_SEND, USING(region));
        expect_recv(s, 0, IBV_WC_SUCCESS);
        check_pattern(region->addr, region->length, i);
    }
}

struct errand {
    struct side *side;
    struct ibv_mr *region;
};

static void *use_the_result(void *argument)
{
    const struct errand *errand = argument;

    await_sends(errand->side, 1);
    check_pattern(errand->region->addr, errand->region->length, REMOTE);
    return NULL;
}

static void poll_on_another_thread(struct side *s, struct ibv_mr *region)
{
    struct errand errand = { s, region };
    pthread_t thread;

    OK(pthread_create(&thread, NULL, use_the_result, &errand));
    fill(region->addr, region->length, LOCAL);
    post(s, IBV_WR_RDMA_READ, USING(region));
    OK(pthread_join(thread, NULL));
}

static void give_up(struct side *s, struct ibv_mr *region)
{
    struct side *doomed = side_beside(s);
    struct ibv_wc wc;

    connect_locally(doomed, doomed);
    post(doomed, IBV_WR_RDMA_WRITE, USING(region), .remote_offset = SCRATCH);
    post(doomed, IBV_WR_RDMA_READ, USING(region));
    move_to(doomed, IBV_QPS_ERR);
    fill(region->addr, region->length, LOCAL);
    while (poll_one(doomed, doomed->send_cq, &wc))
        continue;
    destroy_qp(doomed);

    connect_locally(doomed, doomed);
    OK(try_post_recv(doomed, 0, WHOLE(region), 1));
    post(doomed, IBV_WR_RDMA_READ, USING(region), .unsignalled = true);
    close_side(doomed);
}

static void deregister_without_polling(struct side *s, struct ibv_mr *region)
{
    struct ibv_mr *result = filled_region(s, region->length, LOCAL);
    struct side *doomed = side_beside(s);

    connect_locally(doomed, doomed);
    post(doomed, IBV_WR_RDMA_READ, USING(result));
    usleep(30000);
    free_region(result);
    next_completion(doomed, doomed->send_cq);
    close_side(doomed);
}

static void use_a_childs_copy(struct side *s, struct ibv_mr *region)
{
    post(s, IBV_WR_RDMA_READ, USING(region));
    const pid_t child = fork();

    if (!child) {
        fill(region->addr, region->length, LOCAL);
        /* No tool then looks for leaks. */
        execl("/bin/true", "true", NULL);
        _exit(1);
    }
    await_sends(s, 1);
    expect_exit_success(child);
}

static void read_the_source(struct side *s, struct ibv_mr *region)
{
    /* --strict reports any access to a short source. */
    if (getenv("TEST_IS_STRICT") && region->length <= 4096)
        return;
    post(s, IBV_WR_RDMA_WRITE, USING(region), .remote_offset = SCRATCH);
    check_pattern(region->addr, region->length, LOCAL);
    await_sends(s, 1);
}

static void change_the_neighbours(struct side *s, struct ibv_mr *region)
{
    uint8_t *bytes = region->addr;
    struct ibv_sge middle = { (uintptr_t)bytes + 3, region->length - 6, region->lkey };

    post(s, IBV_WR_RDMA_READ, .sges = &middle, .sge_count = 1);
    bytes[2] = bytes[region->length - 3] = 0;
    await_sends(s, 1);
}

SOLO(buffers_are_shared_rightly)
{
    static void (*const uses[])(struct side * s, struct ibv_mr * region) = {
        send_many_times,         read_many_times,         reuse_once_answered,    forward_behind_a_fence,
        forward_a_finished_read, receive_into_the_source, poll_on_another_thread, give_up,
        use_a_childs_copy,       read_the_source,         change_the_neighbours,  deregister_without_polling,
    };
    static const uint32_t lengths[] = { 100, 20000 };

    other = side_beside(s);
    connect_locally(s, s);
    connect_locally(other, other);
    fill(s->buffer, 20000, REMOTE);
    FOR_EACH(length, lengths) {
        for (size_t i = 0; i < COUNT(uses); i++) {
            struct ibv_mr *region = filled_region(s, *length, LOCAL);

            uses[i](s, region);
            fill(region->addr, *length, LOCAL);
            free_region(region);
        }
    }
    close_side(other);
}
