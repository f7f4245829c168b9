/* Connections come and go, and leave nothing behind in either program or in the daemon. */
#include "lib/id.h"

enum { WARM_UP = 500, CONNECTIONS = 10000 };
/* Less than 64 bytes for each connection. */
enum { SLACK_KIB = 512 };

static void connect_and_disconnect(struct side *s, struct rdma_cm_id *anchor, union endpoint address,
                                   int count)
{
    struct side *side = side_of(anchor);

    for (int round = 0; round < count; round++) {
        struct ibv_qp_init_attr init = { .send_cq = side->send_cq,
                                         .recv_cq = side->recv_cq,
                                         .cap = { 1, 1, 1, 1, 0 },
                                         .qp_type = IBV_QPT_RC };
        struct rdma_cm_id *id = s->requester ? route_to(s, address) : next_event(main_channel()).cm.id;

        note("connection %d", round);
        id->context = NULL;
        OK(rdma_create_qp(id, side->pd, &init));
        if (s->requester) {
            connect_id(id, NULL);
            OK(rdma_disconnect(id));
            expect(id, EVENT(DISCONNECTED), 0);
        } else {
            accept_id(id, NULL);
            expect(id, EVENT(DISCONNECTED), 0);
            OK(rdma_disconnect(id));
        }
        rdma_destroy_qp(id);
        destroy_id(id);
    }
    meet(s);
}

PAIR(ten_thousand_connections)
{
    struct rdma_cm_id *anchor = s->requester ? bound_to(s, own_address(s, AF_INET)) : open_listener(s);
    union endpoint address = s->requester ? hear_address(s) : local_address(anchor);
    struct holdings own, daemon;

    add_side(s, anchor);
    connect_and_disconnect(s, anchor, address, WARM_UP);
    own = holdings_of(getpid());
    daemon = holdings_of(daemon_pid());
    meet(s);
    connect_and_disconnect(s, anchor, address, CONNECTIONS);
    expect_flat(s->host, getpid(), own, 2, SLACK_KIB);
    expect_flat("the daemon", daemon_pid(), daemon, 2, SLACK_KIB);
}

/* Each synchronous id has a channel of its own. */
SOLO(channels_come_and_go)
{
    struct rdma_cm_id *anchor = bound_to(s, own_address(s, AF_INET)), *id;
    struct holdings own = holdings_of(getpid()), daemon = holdings_of(daemon_pid());

    for (int round = 0; round < 1000; round++) {
        OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
        OK(try_resolve(id, local_address(anchor), RESOLVE_MS));
        destroy_id(id);
    }
    expect_flat(s->host, getpid(), own, 2, SLACK_KIB);
    WAIT_UNTIL(holdings_of(daemon_pid()).descriptors <= daemon.descriptors);
}
