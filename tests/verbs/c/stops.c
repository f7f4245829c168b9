/* Processes that are stopped, as in a debugger. An adapter goes on without them. */
#include "../../support/c/lib/case.h"

PAIR(stopped_target)
{
    const uint32_t sizes[] = { 8, 4096, MiB };
    uint64_t *word = (uint64_t *)(s->buffer + BUFFER_SIZE - 8);

    connect_sides(s);
    if (s->requester) {
        /* Before the first request, so that nothing was set up while the target could still help. */
        stop_peer(s);
        FOR_EACH(size, sizes) {
            fill(s->buffer, *size, 1);
            perform(s, IBV_WR_RDMA_WRITE, .length = *size);
            memset(s->buffer, 0, *size);
            perform(s, IBV_WR_RDMA_READ, .length = *size);
        }
        perform(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .offset = BUFFER_SIZE - 8, .length = 8,
                .remote_offset = BUFFER_SIZE - 8, .compare_add = 5);
        perform(s, IBV_WR_ATOMIC_CMP_AND_SWP, .offset = BUFFER_SIZE - 8, .length = 8,
                .remote_offset = BUFFER_SIZE - 8, .compare_add = 5, .swap = 7);
        resume_peer(s);
    }
    meet(s);
    check_pattern(s->buffer, MiB, 1);
    EQUAL(*word, s->requester ? 5 : 7);
}

PAIR(stopped_receiver)
{
    const uint32_t sizes[] = { 8, 4096, 200 * KiB, 8 };

    connect_sides(s);
    for (unsigned i = 0; !s->requester && i < COUNT(sizes); i++)
        post_recv(s, i, i * 256 * KiB, sizes[i]);
    meet(s);
    if (s->requester) {
        stop_peer(s);
        for (unsigned i = 0; i < COUNT(sizes); i++) {
            fill(s->buffer, sizes[i], i);
            perform(s, IBV_WR_SEND, .length = sizes[i]);
            perform(s, IBV_WR_RDMA_READ, .offset = MiB, .length = sizes[i], .remote_offset = i * 256 * KiB);
            check_pattern(s->buffer + MiB, sizes[i], i);
        }
        resume_peer(s);
    }
    for (unsigned i = 0; !s->requester && i < COUNT(sizes); i++)
        expect_message(s, i, i * 256 * KiB, sizes[i], i);
}

PAIR(stopped_receiver_whose_cq_has_grown)
{
    const unsigned depth = 30000;

    s->cq_size = 16;
    s->init.cap.max_recv_wr = depth;
    connect_sides(s);
    OK(ibv_resize_cq(s->recv_cq, depth));
    for (unsigned i = 0; !s->requester && i < depth; i++)
        post_recv(s, i, i * 64, 64);
    meet(s);
    if (s->requester) {
        stop_peer(s);
        for (unsigned i = 0; i < depth; i++) {
            fill(s->buffer, 1 + i % 64, i);
            perform(s, IBV_WR_SEND, .length = 1 + i % 64);
        }
        resume_peer(s);
    }
    for (unsigned i = 0; !s->requester && i < depth; i++)
        expect_message(s, i, i * 64, 1 + i % 64, i);
}

#define STOPS 100

/* Lets the peer run for a moment, so that the stop finds it anywhere. */
static void stop_peer_soon(struct side *s)
{
    sleep_ms(random_below(300) / 1000.0);
    stop_peer(s);
}

/* Polls for ever, writes to itself, and registers memory. It may also add to its first word. */
PEER(busy_target)
{
    struct side *loop = side_beside(s);

    connect_sides(s);
    loop->recv_cq = s->recv_cq;
    connect_locally(loop, loop);
    const bool with_atomics = hear(s);

    for (unsigned i = 0; i < QUEUE_DEPTH; i++)
        post_recv(s, i, MiB + i * 4 * KiB, 4 * KiB);
    meet(s);
    for (struct ibv_wc wc;;) {
        if (with_atomics)
            perform(loop, IBV_WR_ATOMIC_FETCH_AND_ADD, .offset = 64, .length = 8, .compare_add = 1);
        perform(loop, IBV_WR_RDMA_WRITE, .offset = 64, .length = 8, .remote_offset = 128);
        OK(ibv_dereg_mr(MADE(ibv_reg_mr(s->pd, s->buffer, 8, 0))));
        while (poll_one(s, s->recv_cq, &wc))
            post_recv(s, wc.wr_id, MiB + wc.wr_id * 4 * KiB, 4 * KiB);
    }
}

static void reach_a_target_stopped_anywhere(struct side *s, bool target_uses_atomics)
{
    struct side *target = start_peer(s, far_host(0), "busy_target");

    connect_sides(target);
    tell(target, target_uses_atomics);
    meet(target);
    for (unsigned round = 0; round < STOPS; round++) {
        note("round %u", round);
        fill(s->buffer, 4 * KiB, round);
        for (int i = 0; i < 8; i++)
            perform(target, IBV_WR_SEND, .length = 4 * KiB);
        stop_peer_soon(target);
        /* Every other time, the requester must find its way to the target afresh. */
        if (round % 2)
            OK(try_modify(target, IBV_QPS_RTS, IBV_QP_MIN_RNR_TIMER));
        perform(target, IBV_WR_RDMA_WRITE, .length = 4 * KiB, .remote_offset = 8 * KiB);
        perform(target, IBV_WR_RDMA_READ, .offset = MiB, .length = 4 * KiB, .remote_offset = 8 * KiB);
        check_pattern(s->buffer + MiB, 4 * KiB, round);
        perform(target, IBV_WR_ATOMIC_FETCH_AND_ADD, .offset = MiB, .length = 8, .compare_add = 1);
        resume_peer(target);
    }
    kill_peer(target);
    close_side(target);
}

SOLO(target_stopped_at_any_moment)
{
    reach_a_target_stopped_anywhere(s, false);
}

/* MPI and SHMEM update their own words through the adapter, to be atomic with everyone else. */
SOLO(target_stopped_in_its_own_atomic)
{
    reach_a_target_stopped_anywhere(s, true);
}

PEER(flooder)
{
    connect_sides(s);
    for (;;)
        perform(s, IBV_WR_RDMA_WRITE, .length = 64 * KiB, .remote_offset = MiB);
}

/* Whatever a sender was doing when it stopped, its target's other work goes on. */
SOLO(sender_stopped_at_any_moment)
{
    struct side *sender = start_peer(s, far_host(0), "flooder");

    connect_sides(sender);
    for (unsigned round = 0; round < STOPS; round++) {
        struct side *spare = side_beside(s);

        note("round %u", round);
        stop_peer_soon(sender);
        spare->mr = MADE(ibv_reg_mr(s->pd, s->buffer, BUFFER_SIZE, ALL_RIGHTS));
        spare->recv_cq = sender->recv_cq;
        connect_locally(spare, spare);
        post_recv(spare, 0, KiB, 8);
        perform(spare, IBV_WR_SEND, .length = 8);
        expect_recv(spare, 0, IBV_WC_SUCCESS);
        perform(sender, IBV_WR_RDMA_READ, .length = 8);
        spare->lender = sender;
        close_side(spare);
        resume_peer(sender);
    }
    kill_peer(sender);
    close_side(sender);
}

/* The daemon is not on the data path. The Rust side resumes it, however this ends. */
PAIR(daemon_is_stopped)
{
    connect_sides(s);
    pass_message(s, 8, 1);
    if (s->requester)
        OK(kill(daemon_pid(), SIGSTOP));
    for (unsigned i = 0; i < 100; i++)
        pass_message(s, i % 10 ? 100 : MiB, i);
    if (s->requester) {
        perform(s, IBV_WR_RDMA_WRITE, .length = 100, .remote_offset = MiB);
        perform(s, IBV_WR_RDMA_READ, .length = 100, .remote_offset = MiB);
        perform(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .remote_offset = MiB);
        OK(kill(daemon_pid(), SIGCONT));
    }
}

PEER(sleeping_target)
{
    connect_sides(s);
    for (;;)
        pause();
}

/* The target's adapter may be part way through a large copy when its process stops. */
SOLO(target_stopped_in_a_large_transfer)
{
    struct side *target = start_peer(s, far_host(0), "sleeping_target");

    connect_sides(target);
    for (unsigned round = 0; round < STOPS; round++) {
        const unsigned stop_at = 4 + random_below(4);

        note("round %u", round);
        fill(s->buffer, MiB, round);
        for (unsigned i = 0; i < 10; i++) {
            if (i == stop_at)
                OK(kill(target->peer_pid, SIGSTOP));
            perform(target, round % 2 && i ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, .length = MiB);
        }
        check_pattern(s->buffer, MiB, round);
        /* Nothing that was under way may move these bytes, or overwrite them, once it continues. */
        fill(s->buffer, MiB, round + 1);
        resume_peer(target);
        sleep_ms(1);
        check_pattern(s->buffer, MiB, round + 1);
        perform(target, IBV_WR_RDMA_READ, .offset = MiB, .length = MiB);
        check_pattern(s->buffer + MiB, MiB, round);
    }
    kill_peer(target);
    close_side(target);
}
