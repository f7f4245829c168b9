/* Disconnects, and peers that die at each stage of a connection. */
#include "lib/id.h"

/* The end that asks hears nothing until the other end has answered, by disconnecting too. */
PAIR(disconnect_from_either_end)
{
    for (int requester_asks = 0; requester_asks < 2; requester_asks++) {
        struct rdma_cm_id *id = establish(s);

        exchange(id);
        post_recv(side_of(id), 7, 0, 8);
        if (s->requester == requester_asks) {
            OK(rdma_disconnect(id));
            hear(s);
            expect_quiet(id->channel);
            tell(s, 0);
            expect(id, EVENT(DISCONNECTED), 0);
        } else {
            expect(id, EVENT(DISCONNECTED), 0);
            EQUAL(attributes_of(id).qp_state, IBV_QPS_RTS);
            tell(s, 0);
            hear(s);
            OK(rdma_disconnect(id));
        }
        expect_recv(side_of(id), 7, IBV_WC_WR_FLUSH_ERR);
        OK(rdma_disconnect(id));
        destroy_id(id);
    }
}

PAIR(disconnect_from_both_ends)
{
    for (int round = 0; round < 20; round++) {
        struct rdma_cm_id *id = establish(s);

        meet(s);
        OK(rdma_disconnect(id));
        expect(id, EVENT(DISCONNECTED), 0);
        meet(s);
        destroy_id(id);
    }
}

PAIR(timewait_ends)
{
    struct rdma_cm_id *id;

    if (s->requester)
        connect_id(id = add_qp(s, short_route_to(s, hear_address(s))), NULL);
    else
        id = accept_next(s, open_listener(s));
    meet(s);
    if (s->requester)
        OK(rdma_disconnect(id));
    expect(id, EVENT(DISCONNECTED), 0);
    OK(rdma_disconnect(id));
    expect(id, EVENT(TIMEWAIT_EXIT), 0);
    expect_quiet(id->channel);
    destroy_id(id);
}

PAIR(destroying_an_id_disconnects)
{
    struct rdma_cm_id *id = establish(s);

    exchange(id);
    if (s->requester)
        expect(id, EVENT(DISCONNECTED), 0);
    destroy_id(id);
}

/* The message is polled in the first round, and in the second only once the disconnect has come. */
PAIR(disconnect_waits_for_the_last_message)
{
    for (int polls_first = 1; polls_first >= 0; polls_first--) {
        struct rdma_cm_id *id = establish(s);
        double start = seconds();

        if (!s->requester)
            post_recv(side_of(id), 7, 0, 8);
        meet(s);
        if (s->requester) {
            post(side_of(id), IBV_WR_SEND, .id = 8, .length = 8);
            expect_send(side_of(id), 8, IBV_WC_SUCCESS);
            OK(rdma_disconnect(id));
            meet(s);
        } else {
            meet(s);
            /* A machine so busy that the wait has run out shows nothing. */
            EQUAL(readable_within(id->channel->fd, 20) && seconds() - start < 0.5, false);
            if (!polls_first)
                await_event(id->channel);
            expect_recv(side_of(id), 7, IBV_WC_SUCCESS);
            if (polls_first && seconds() - start < 0.5)
                logged("a disconnect was held|Poll the CQ");
            expect(id, EVENT(DISCONNECTED), 0);
        }
        meet(s);
        destroy_id(id);
    }
}

PAIR(closing_a_channel_disconnects)
{
    struct rdma_cm_id *id = establish(s);

    meet(s);
    if (s->requester)
        expect(id, EVENT(DISCONNECTED), 0);
    else
        rdma_destroy_event_channel(id->channel);
}

#define LAST_DATAGRAM_ROUNDS 30

/* Like mckey, it receives every message into one buffer. */
PEER(slow_receiver)
{
    for (int round = 0; round < LAST_DATAGRAM_ROUNDS; round++) {
        struct rdma_cm_id *id = establish(s);

        for (unsigned i = 0; i < QUEUE_DEPTH; i++)
            post_recv(side_of(id), i, 0, UD_MTU);
        meet(s);
        for (unsigned i = 0; i < QUEUE_DEPTH; i++)
            expect_recv(side_of(id), i, IBV_WC_SUCCESS);
        check_pattern(side_of(id)->buffer + GRH_SIZE, UD_MTU, 1);
        destroy_id(id);
    }
}

/* The sender ends with unsignalled sends, while the receiver loses its processor, perhaps inside a poll. */
SOLO(last_datagrams_arrive)
{
    struct side *peer = start_peer(s, far_host(0), "slow_receiver");

    for (int round = 0; round < LAST_DATAGRAM_ROUNDS; round++) {
        struct rdma_cm_id *id = establish(peer);

        fill(side_of(id)->buffer, UD_MTU, 1);
        meet(peer);
        for (unsigned i = 0; i < QUEUE_DEPTH; i++) {
            if (i == QUEUE_DEPTH / 2)
                stop_peer(peer);
            post(side_of(id), IBV_WR_SEND, .length = UD_MTU, .unsignalled = true);
        }
        resume_peer(peer);
        destroy_id(id);
    }
    finish_peer(peer);
}

/* How far a peer gets before it is killed. */
enum stage { REQUEST_QUEUED, REQUEST_TAKEN, REPLIED, ESTABLISHED, ASKED_TO_DISCONNECT, STAGES };

static _Noreturn void await_death(struct side *s)
{
    tell(s, 0);
    for (;;)
        pause();
}

static void kill_when_ready(struct side *peer)
{
    hear(peer);
    kill_peer(peer);
}

PEER(doomed_listener)
{
    enum stage stage = hear(s);
    struct rdma_cm_id *listener = open_listener(s), *id = NULL;

    await_event(listener->channel);
    if (stage >= REQUEST_TAKEN)
        id = take_request(s, listener).cm.id;
    if (stage >= REPLIED)
        OK(rdma_accept(id, NULL));
    if (stage >= ESTABLISHED)
        expect(id, EVENT(ESTABLISHED), 0);
    if (stage >= ASKED_TO_DISCONNECT) {
        tell(s, 0);
        expect(id, EVENT(DISCONNECTED), 0);
    }
    await_death(s);
}

SOLO(listener_is_killed)
{
    for (enum stage stage = 0; stage < STAGES; stage++) {
        struct side *peer = start_peer(s, far_host(0), "doomed_listener");
        union endpoint address;
        struct rdma_cm_id *id;

        note("stage %d", stage);
        tell(peer, stage);
        id = route_to(s, address = hear_address(peer));
        /* With no QP, librdmacm leaves the reply unanswered. */
        if (stage != REPLIED)
            add_qp(s, id);
        OK(rdma_connect(id, PARAM(.qp_num = 0x123)));
        if (stage >= REPLIED)
            expect(id, stage == REPLIED ? EVENT(CONNECT_RESPONSE) : EVENT(ESTABLISHED), 0);
        if (stage == ASKED_TO_DISCONNECT) {
            hear(peer);
            OK(rdma_disconnect(id));
        }
        kill_when_ready(peer);
        if (stage >= ESTABLISHED)
            expect(id, EVENT(DISCONNECTED), 0);
        else
            expect(id, EVENT(REJECTED), REJ_CONSUMER);
        destroy_id(id);
        expect_no_listener(s, address);
        close_side(peer);
    }
}

PEER(doomed_requester)
{
    enum stage stage = hear(s);
    struct rdma_cm_id *id = find_listener(s);

    OK(rdma_connect(id, NULL));
    if (stage >= REPLIED)
        await_event(id->channel);
    if (stage >= ESTABLISHED)
        expect(id, EVENT(ESTABLISHED), 0);
    if (stage >= ASKED_TO_DISCONNECT)
        expect(id, EVENT(DISCONNECTED), 0);
    await_death(s);
}

SOLO(requester_is_killed)
{
    struct rdma_cm_id *listener = listen_at(s, own_address(s, chosen_family()));

    for (enum stage stage = 0; stage < STAGES; stage++) {
        struct side *peer = start_peer(s, far_host(0), "doomed_requester");
        struct rdma_cm_id *id = NULL;

        note("stage %d", stage);
        tell(peer, stage);
        tell_address(peer, local_address(listener));
        await_event(listener->channel);
        if (stage >= REQUEST_TAKEN)
            id = take_request(s, listener).cm.id;
        if (stage >= REPLIED)
            OK(rdma_accept(id, NULL));
        if (stage >= ESTABLISHED)
            expect(id, EVENT(ESTABLISHED), 0);
        if (stage >= ASKED_TO_DISCONNECT)
            OK(rdma_disconnect(id));
        kill_when_ready(peer);

        if (stage == REQUEST_QUEUED) {
            id = expect(listener, EVENT(CONNECT_REQUEST), 0).cm.id;
            WAIT_UNTIL(!has_qp_attributes(id));
        } else if (stage == REQUEST_TAKEN) {
            await_withdrawal(id);
        } else if (stage == REPLIED) {
            expect(id, EVENT(REJECTED), REJ_CONSUMER);
        } else {
            expect(id, EVENT(DISCONNECTED), 0);
        }
        destroy_id(id);
        close_side(peer);
    }
    destroy_id(listener);
}

PEER(doomed_port_holder)
{
    open_listener(s);
    await_death(s);
}

/* By the time that a process can be reaped, its ports are free. */
SOLO(port_is_free_once_its_holder_is_dead)
{
    for (int round = 0; round < 5; round++) {
        struct side *peer = start_peer(s, s->host, "doomed_port_holder");
        union endpoint address = hear_address(peer);
        struct rdma_cm_id *heir = new_id(s);

        REFUSED(try_bind(heir, address), EADDRINUSE);
        kill_when_ready(peer);
        OK(try_bind(heir, address));
        destroy_id(heir);
        close_side(peer);
    }
}
