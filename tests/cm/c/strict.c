/* Under --strict, a program loses the races that softib otherwise hides. */
#include "lib/id.h"

#include <pthread.h>

PAIR(disconnect_overtakes_an_unpolled_message)
{
    struct rdma_cm_id *id = establish(s);

    if (!s->requester)
        post_recv(side_of(id), 7, 0, 8);
    meet(s);
    if (s->requester) {
        post(side_of(id), IBV_WR_SEND, .id = 8, .length = 8);
        expect_send(side_of(id), 8, IBV_WC_SUCCESS);
        OK(rdma_disconnect(id));
        /* By its reply, the daemon has carried the request. */
        destroy_id(new_id(s));
    }
    meet(s);
    if (!s->requester) {
        CHECK(readable_within(id->channel->fd, 0));
        expect(id, EVENT(DISCONNECTED), 0);
        expect_recv(side_of(id), 7, IBV_WC_SUCCESS);
    }
    meet(s);
    destroy_id(id);
}

static void *read_an_event(void *channel)
{
    next_event(channel);
    return NULL;
}

/* The reader never comes back, so a destroy that gave way to it would take 0.5 s. */
SOLO(destroy_gives_way_to_no_reader)
{
    double quickest = 1;

    for (int round = 0; round < 5; round++) {
        struct rdma_event_channel *channel = MADE(rdma_create_event_channel());
        struct rdma_cm_id *id = new_id(s);
        pthread_t thread;
        double start;

        OK(rdma_migrate_id(id, channel));
        OK(try_resolve(id, own_address(s, AF_INET), RESOLVE_MS));
        OK(pthread_create(&thread, NULL, read_an_event, channel));
        OK(pthread_join(thread, NULL));
        OK(rdma_resolve_route(id, RESOLVE_MS));
        await_event(channel);
        start = seconds();
        destroy_id(id);
        if (seconds() - start < quickest)
            quickest = seconds() - start;
        rdma_destroy_event_channel(channel);
    }
    CHECK(quickest < 0.5);
}

PAIR(request_waits_for_no_listener)
{
    struct rdma_cm_id *id = establish(s);

    meet(s);
    if (s->requester) {
        union endpoint address;
        double quickest = 1;

        memcpy(&address, rdma_get_peer_addr(id), sizeof(struct sockaddr_in));
        for (int round = 0; round < 5; round++) {
            const double start = seconds();

            expect_no_listener(s, address);
            if (seconds() - start < quickest)
                quickest = seconds() - start;
        }
        CHECK(quickest < 1);
    }
    meet(s);
    destroy_id(id);
}
