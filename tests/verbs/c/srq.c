/* Shared receive queues. */
#include "../../support/c/lib/case.h"

#define SLOT (8 * KiB)

static struct ibv_srq_attr query_srq(struct side *s)
{
    struct ibv_srq_attr attr;

    OK(ibv_query_srq(s->srq, &attr));
    return attr;
}

PAIR(srq_serves_several_qps)
{
    struct side *sides[4];

    if (!s->requester)
        create_srq(s, 16);
    FOR_EACH(side, sides) {
        *side = side_beside(s);
        connect_sides(*side);
    }
    for (unsigned i = 0; i < 200; i++)
        pass_message(sides[i * i % 7 % COUNT(sides)], i * 101 % (s->type == IBV_QPT_UD ? UD_MTU : 20000), i);
    meet(s);
    FOR_EACH(side, sides)
        close_side(*side);
}

PAIR(srq_limit_event)
{
    if (!s->requester) {
        create_srq(s, 16);
        for (unsigned i = 0; i < 10; i++)
            post_recv(s, i, 0, 8);
        OK(ibv_modify_srq(s->srq, &(struct ibv_srq_attr){ .srq_limit = 4 }, IBV_SRQ_LIMIT));
    }
    connect_sides(s);
    for (unsigned i = 0; i < 10; i++) {
        const unsigned left = 9 - i;

        if (s->requester)
            perform(s, IBV_WR_SEND, .length = 8);
        meet(s);
        /* It comes once, when fewer than the limit are left, and needs no poll to bring it about. */
        if (!s->requester && left == 3)
            expect_event(s, IBV_EVENT_SRQ_LIMIT_REACHED, s->srq);
        if (!s->requester) {
            expect_recv(s, i, IBV_WC_SUCCESS);
            expect_no_events(s);
            EQUAL(query_srq(s).srq_limit, left < 4 ? 0 : 4);
        }
        meet(s);
    }
}

/* A QP in error leaves the shared receives to the others. */
SOLO(srq_last_wqe_event)
{
    struct side *senders[] = { side_beside(s), side_beside(s) };

    create_srq(s, 16);
    struct side *receivers[] = { side_beside(s), side_beside(s) };

    for (int i = 0; i < 2; i++)
        connect_locally(senders[i], receivers[i]);
    post_recv(s, 7, MiB, 100);
    move_to(receivers[0], IBV_QPS_ERR);
    expect_event(s, IBV_EVENT_QP_LAST_WQE_REACHED, receivers[0]->qp);
    expect_empty(s, receivers[0]->recv_cq);
    fill(s->buffer, 100, 1);
    perform(senders[1], IBV_WR_SEND, .length = 100);
    expect_message(receivers[1], 7, MiB, 100, 1);

    /* The event also follows an error that the other end caused. */
    post(senders[1], IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = BUFFER_SIZE);
    expect_send(senders[1], 0, IBV_WC_REM_ACCESS_ERR);
    expect_event(s, IBV_EVENT_QP_ACCESS_ERR, receivers[1]->qp);
    expect_event(s, IBV_EVENT_QP_LAST_WQE_REACHED, receivers[1]->qp);
    explained("%s|wrote 8 bytes", senders[1]->local.name);
    expect_no_events(s);
    for (int i = 0; i < 2; i++) {
        close_side(senders[i]);
        close_side(receivers[i]);
    }
}

SOLO(srq_limits)
{
    struct ibv_sge sge = sge_at(s, 0, 8);
    struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

    create_srq(s, 10);
    const struct ibv_srq_attr attr = query_srq(s);

    CHECK(attr.max_wr >= 10 && attr.max_sge >= MAX_SGE);
    EQUAL(attr.srq_limit, 0);
    for (unsigned i = 0; i < attr.max_wr; i++)
        OK(try_post_recv(s, i, &sge, 1));
    EQUAL(try_post_recv(s, 0, &sge, 1), ENOMEM);
    explained("ibv_post_srq_recv|full");
    EQUAL(ibv_modify_srq(s->srq, &(struct ibv_srq_attr){ .srq_limit = attr.max_wr + 1 }, IBV_SRQ_LIMIT),
          EINVAL);
    explained("ibv_modify_srq|limit");
    connect_locally(s, s);
    EQUAL(ibv_post_recv(s->qp, &wr, &bad), EINVAL);
    explained("%s|SRQ", s->local.name);
}

/* The keys of a shared receive belong to the SRQ's domain, which need not be the QP's. */
SOLO(srq_in_another_domain)
{
    struct side *sender = side_beside(s);

    create_srq(s, 4);
    struct side *receiver = side_beside(s);

    receiver->pd = MADE(ibv_alloc_pd(s->context));
    connect_locally(sender, receiver);
    pass_locally(sender, receiver, 100, 1);
    pass_locally(sender, receiver, 100 * KiB, 2);
    close_side(sender);
    close_side(receiver);
}

#define SENDERS 4
#define DEPTH 16
#define MESSAGES_EACH 3000

static uint32_t length_of(uint32_t sequence)
{
    return sequence % 8 ? sequence % 200 : sequence * 61 % SLOT;
}

/* Sends as many numbered messages as it is told to. */
PEER(numbered_sender)
{
    connect_sides(s);
    for (uint64_t i = 0, total = hear(s); i < total; i++) {
        fill(s->buffer, length_of(i), i);
        perform(s, IBV_WR_SEND_WITH_IMM, .length = length_of(i), .imm = i);
    }
}

/* Several senders' QPs, which share one CQ and, if the hub's side has one, an SRQ. */
struct hub {
    struct side *s, *senders[SENDERS];
    uint32_t next_sequence[SENDERS];
    /* Whether each slot of the buffer has a receive outstanding. */
    bool posted[SENDERS * DEPTH];
    /* The sender whose receives may fail, because it was killed. */
    int victim;
};

static void post_slot(struct hub *hub, unsigned slot)
{
    post_recv(hub->s->srq ? hub->s : hub->senders[slot / DEPTH], slot, slot * SLOT, SLOT);
    hub->posted[slot] = true;
}

static void add_sender(struct hub *hub, int i, uint64_t messages)
{
    struct side *sender = hub->senders[i] = start_peer(hub->s, far_host(i), "numbered_sender");

    sender->recv_cq = hub->s->recv_cq;
    give_up_quickly(sender);
    connect_sides(sender);
    hub->next_sequence[i] = 0;
    for (unsigned slot = i * DEPTH; slot < (i + 1u) * DEPTH; slot++)
        if (!hub->posted[slot])
            post_slot(hub, slot);
    tell(sender, messages);
}

static struct hub open_hub(struct side *s, bool with_srq, uint64_t messages_each)
{
    struct hub hub = { .s = s, .victim = -1 };

    s->recv_cq = create_cq(s, SENDERS * DEPTH);
    if (with_srq)
        create_srq(s, SENDERS * DEPTH);
    for (int i = 0; i < SENDERS; i++)
        add_sender(&hub, i, messages_each);
    return hub;
}

/* Checks one completion, if there is one. Each sender's messages must come whole, once and in order. */
static bool serve(struct hub *hub, bool repost)
{
    struct ibv_wc wc;
    int i = 0;

    if (!poll_one(hub->s, hub->s->recv_cq, &wc))
        return false;
    while (hub->senders[i]->local.qpn != wc.qp_num)
        CHECK(++i < SENDERS);
    CHECK(wc.wr_id < COUNT(hub->posted) && hub->posted[wc.wr_id]);
    hub->posted[wc.wr_id] = false;
    if (wc.status == IBV_WC_SUCCESS) {
        const uint32_t sequence = hub->next_sequence[i]++;

        EQUAL(be32toh(wc.imm_data), sequence);
        EQUAL(wc.byte_len, length_of(sequence));
        check_pattern(hub->s->buffer + wc.wr_id * SLOT, wc.byte_len, sequence);
        count_payload(wc.byte_len);
    } else if (i != hub->victim) {
        check_status(&wc, IBV_WC_SUCCESS);
    }
    if (repost && (hub->s->srq || i != hub->victim))
        post_slot(hub, wc.wr_id);
    return true;
}

static bool any_posted(const struct hub *hub, unsigned first, unsigned count)
{
    return memchr(hub->posted + first, true, count);
}

SOLO(srq_with_many_senders)
{
    struct hub hub = open_hub(s, true, MESSAGES_EACH);

    for (int i = 0; i < SENDERS * MESSAGES_EACH; i++)
        SPIN_UNTIL(serve(&hub, true))
            ;
    FOR_EACH(sender, hub.senders)
        finish_peer(*sender);
}

/* Kills a sender and retires its QP as programs do: to Error, drain, destroy. */
static void retire(struct hub *hub, int victim)
{
    struct side *sender = hub->senders[victim];

    kill_peer(sender);
    hub->victim = victim;
    move_to(sender, IBV_QPS_ERR);
    if (hub->s->srq) {
        expect_event(sender, IBV_EVENT_QP_LAST_WQE_REACHED, sender->qp);
        /* Its completions are all in the CQ by now, so they are among the next CQ-full. */
        for (unsigned i = 0; i < COUNT(hub->posted); i++)
            SPIN_UNTIL(serve(hub, true))
                ;
    } else {
        SPIN_UNTIL(!any_posted(hub, victim * DEPTH, DEPTH))
            serve(hub, true);
    }
    close_side(sender);
    hub->victim = -1;
}

static void kill_senders(struct side *s, bool with_srq)
{
    struct hub hub = open_hub(s, with_srq, UINT64_MAX);

    for (int round = 0; round < 40; round++) {
        const int victim = random_below(SENDERS);
        uint32_t before[SENDERS];

        note("round %d", round);
        /* A sender can only be caught half-way through a message while it has receives to fill. */
        for (unsigned messages = random_below(200); messages; messages--)
            SPIN_UNTIL(serve(&hub, true))
                ;
        retire(&hub, victim);
        add_sender(&hub, victim, UINT64_MAX);
        memcpy(before, hub.next_sequence, sizeof(before));
        for (int i = 0; i < SENDERS; i++)
            SPIN_UNTIL(hub.next_sequence[i] > before[i])
                serve(&hub, true);
    }
    if (!with_srq)
        logged("flushed|receive|the program moved it");
    note("every receive must come back, including those that the dead had taken");
    SPIN_UNTIL(!any_posted(&hub, 0, COUNT(hub.posted)))
        serve(&hub, false);
    FOR_EACH(sender, hub.senders) {
        kill_peer(*sender);
        close_side(*sender);
    }
}

SOLO(senders_killed_at_a_shared_cq)
{
    kill_senders(s, false);
}

SOLO(senders_killed_at_an_srq)
{
    kill_senders(s, true);
}
