/* Peers that die, and a daemon that dies. */
#include <pthread.h>

#include "../../support/c/lib/case.h"

#define RECEIVES 16

/* Both sides send at once, so nothing arrives in the first half of a buffer, where the sources are. */
static const struct request busy_mix[] = {
    { IBV_WR_SEND, .length = 64 },
    { IBV_WR_RDMA_WRITE, .length = 256 * KiB, .remote_offset = MiB },
    { IBV_WR_RDMA_WRITE, .length = MiB, .remote_offset = MiB },
    { IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .remote_offset = MiB },
    { IBV_WR_SEND, .length = 64 * KiB },
    { IBV_WR_RDMA_READ, .length = 64 * KiB },
    { IBV_WR_RDMA_WRITE_WITH_IMM, .length = 8, .remote_offset = MiB },
};

static void post_receives(struct side *s)
{
    for (int i = 0; i < RECEIVES; i++)
        post_recv(s, 0, MiB, 64 * KiB);
}

/* Makes one request of a random kind, serving receives meanwhile, and returns its status. */
static enum ibv_wc_status exchange_once(struct side *s, unsigned *flushed_receives)
{
    struct ibv_wc sent, received;

    OK(try_post_list(s, &busy_mix[random_below(COUNT(busy_mix))], 1, NULL));
    for (double start = seconds();; check_deadline(start, "a completion")) {
        if (poll_one(s, s->recv_cq, &received)) {
            if (received.status == IBV_WC_SUCCESS)
                post_recv(s, 0, MiB, 64 * KiB);
            else
                ++*flushed_receives;
        }
        if (poll_one(s, s->send_cq, &sent))
            return sent.status;
    }
}

/* Keeps busy in both the data and the control path, so that a signal may find it anywhere. */
PEER(busy_victim)
{
    unsigned flushed = 0;

    connect_sides(s);
    post_receives(s);
    meet(s);
    for (;;) {
        EQUAL(exchange_once(s, &flushed), IBV_WC_SUCCESS);
        if (!random_below(16)) {
            struct side *spare = side_beside(s);

            spare->mr = MADE(ibv_reg_mr(s->pd, s->buffer, 4096, ALL_RIGHTS));
            connect_locally(spare, spare);
            close_side(spare);
        }
    }
}

static void *kill_after_a_moment(void *side)
{
    static unsigned state = 1;

    sleep_ms(rand_r(&state) % 3000 / 1000.0);
    kill_peer(side);
    return NULL;
}

static void outlive_a_peer(struct side *s, unsigned round)
{
    struct side *victim = start_peer(s, far_host(round), "busy_victim");
    unsigned flushed = 0;
    enum ibv_wc_status status;
    struct ibv_wc wc;
    pthread_t killer;

    note("peer %u", round);
    victim->send_cq = s->send_cq;
    victim->recv_cq = s->recv_cq;
    victim->mr = MADE(ibv_reg_mr(s->pd, s->buffer, BUFFER_SIZE, ALL_RIGHTS));
    give_up_quickly(victim);
    connect_sides(victim);
    post_receives(victim);
    meet(victim);
    OK(pthread_create(&killer, NULL, kill_after_a_moment, victim));
    SPIN_UNTIL((status = exchange_once(victim, &flushed)) != IBV_WC_SUCCESS)
        ;
    check_status(&(struct ibv_wc){ .status = status }, IBV_WC_RETRY_EXC_ERR);
    OK(pthread_join(killer, NULL));

    /* Every receive comes back, even one that the victim was filling. */
    while (flushed < RECEIVES) {
        wc = next_completion(victim, victim->recv_cq);
        if (wc.status == IBV_WC_SUCCESS)
            post_recv(victim, 0, MiB, 64 * KiB);
        else
            flushed++;
    }
    expect_empty(victim, victim->recv_cq);
    explained("%s|QP %#x", victim->local.name, victim->remote.qpn);
    /* This deregisters memory that the victim may have died writing to, and must not wait for it. */
    close_side(victim);
}

/* Far less than a page for each peer. */
enum { SLACK_KIB = 600 };

SOLO(two_hundred_killed_peers)
{
    const unsigned warm_up = 20;
    unsigned round = 0;

    fill(s->buffer, BUFFER_SIZE, 1);
    s->send_cq = create_cq(s, 64);
    s->recv_cq = create_cq(s, 64);
    while (round < warm_up)
        outlive_a_peer(s, round++);
    const struct holdings daemon = holdings_of(daemon_pid()), survivor = holdings_of(getpid());

    while (round < warm_up + 200)
        outlive_a_peer(s, round++);
    expect_flat("the daemon", daemon_pid(), daemon, 8, SLACK_KIB);
    expect_flat("the survivor", getpid(), survivor, 8, SLACK_KIB);
}

PEER(reopener)
{
    meet(s);
    for (;;) {
        struct side *again = new_side(s->host, s->type);

        open_side(again);
        create_srq(again, 16);
        connect_locally(again, again);
        close_side(again);
    }
}

SOLO(peers_killed_while_setting_up)
{
    struct holdings daemon = { 0 };

    for (unsigned round = 0; round < 60; round++) {
        struct side *victim = start_peer(s, far_host(round), "reopener");

        meet(victim);
        sleep_ms(random_below(3000) / 1000.0);
        kill_peer(victim);
        close_side(victim);
        if (round == 10)
            daemon = holdings_of(daemon_pid());
    }
    expect_flat("the daemon", daemon_pid(), daemon, 8, SLACK_KIB);
    connect_locally(s, s);
    pass_locally(s, s, 100, 1);
}

PEER(idler)
{
    connect_sides(s);
    hear(s);
    /* Without destroying anything. */
    exit(0);
}

/* With rnr_retry 7 a send waits for ever for a receive, but only while somebody is there to refuse it. */
SOLO(peer_ends_while_a_send_waits)
{
    for (int killed = 0; killed < 2; killed++) {
        struct side *peer = start_peer(s, far_host(0), "idler");

        give_up_quickly(peer);
        connect_sides(peer);
        post(peer, IBV_WR_SEND, .length = 8);
        let_things_settle();
        expect_empty(peer, peer->send_cq);
        if (killed) {
            kill_peer(peer);
        } else {
            tell(peer, 0);
            expect_exit_success(peer->peer_pid);
        }
        expect_send(peer, 0, IBV_WC_RETRY_EXC_ERR);
        explained("%s|QP %#x", peer->local.name, peer->remote.qpn);
        close_side(peer);
    }
}

PEER(idle_receiver)
{
    connect_sides(s);
    for (int i = 0; i < QUEUE_DEPTH; i++)
        post_recv(s, 0, 0, 100);
    meet(s);
    pause();
}

/* Its receives are still there in shared memory, but nobody is left to acknowledge a send. */
SOLO(send_to_a_killed_peer)
{
    for (unsigned round = 0; round < 10; round++) {
        struct side *peer = start_peer(s, far_host(0), "idle_receiver");

        give_up_quickly(peer);
        connect_sides(peer);
        meet(peer);
        perform(peer, IBV_WR_SEND, .length = 8);
        kill_peer(peer);
        post(peer, IBV_WR_SEND, .length = 8);
        expect_send(peer, 0, s->type == IBV_QPT_RC ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
        explained("%s|QP %#x", peer->local.name, peer->remote.qpn);
        close_side(peer);
    }
}

PEER(sender_that_exits)
{
    connect_sides(s);
    for (unsigned i = 0; i < 2; i++) {
        fill(s->buffer, i ? 100 * KiB : 100, i);
        perform(s, IBV_WR_SEND, .length = i ? 100 * KiB : 100);
    }
    _exit(0);
}

SOLO(messages_outlive_their_sender)
{
    struct side *peer = start_peer(s, far_host(0), "sender_that_exits");

    connect_sides(peer);
    post_recv(peer, 0, 0, 100);
    post_recv(peer, 1, MiB, 100 * KiB);
    expect_exit_success(peer->peer_pid);
    let_things_settle();
    expect_message(peer, 0, 0, 100, 0);
    expect_message(peer, 1, MiB, 100 * KiB, 1);
    close_side(peer);
}

/* Each side then destroys its objects, which must still work. */
PAIR(daemon_is_killed)
{
    struct ibv_async_event event;
    struct ibv_cq *woken;
    void *context;

    s->channel = MADE(ibv_create_comp_channel(s->context));
    connect_sides(s);
    pass_message(s, 100, 1);
    meet(s);
    /* The sends on the first QP wait for a receive, and the receives on a second wait for a send. */
    struct side *second = side_beside(s);

    second->recv_cq = s->recv_cq;
    connect_sides(second);
    post_recv(second, 2, 0, 100);
    OK(ibv_req_notify_cq(s->recv_cq, 0));
    post(s, IBV_WR_SEND, .id = 1, .length = 8);
    meet(s);
    if (s->requester)
        OK(kill(daemon_pid(), SIGKILL));

    do {
        OK(ibv_get_async_event(s->context, &event));
        ibv_ack_async_event(&event);
    } while (event.event_type != IBV_EVENT_DEVICE_FATAL);
    OK(ibv_get_cq_event(s->channel, &woken, &context));
    ibv_ack_cq_events(woken, 1);
    expect_recv(second, 2, IBV_WC_WR_FLUSH_ERR);
    CHECK(next_completion(s, s->send_cq).status != IBV_WC_SUCCESS);
    if (!try_post(second, IBV_WR_RDMA_WRITE, .id = 3, .length = 8))
        expect_send(second, 3, IBV_WC_WR_FLUSH_ERR);

    NOT_MADE(ibv_alloc_pd(s->context), EIO);
    NOT_MADE(ibv_create_cq(s->context, 1, NULL, NULL, 0), EIO);
    NOT_MADE(ibv_reg_mr(s->pd, s->buffer, 8, 0), EIO);
    NOT_MADE(ibv_create_qp_ex(s->context, &s->init), EIO);
    CHECK(!ibv_open_device(s->context->device));
    close_side(second);
}
