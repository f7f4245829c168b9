/* A call that comes too early or too late fails with EINVAL, and leaves the id as it was. */
#include "lib/id.h"

enum call {
    BIND = 1 << 0,
    LISTEN = 1 << 1,
    RESOLVE_ADDRESS = 1 << 2,
    RESOLVE_ROUTE = 1 << 3,
    CONNECT = 1 << 4,
    ACCEPT = 1 << 5,
    REJECT = 1 << 6,
    NOTIFY = 1 << 7,
    DISCONNECT = 1 << 8,
    JOIN = 1 << 9,
};

#define expect_only(...) (HERE, expect_only(__VA_ARGS__))

/* Makes every call but those that are left out, and expects each to fail. */
static void(expect_only)(struct side *s, struct rdma_cm_id *id, const char *state, unsigned left_out)
{
    union endpoint own = own_address(s, AF_INET), group = parse_ip("239.1.2.3");

    note("%s", state);
    /* librdmacm follows a null pointer in these calls on an id that has no device. */
    if (!id->verbs)
        left_out |= RESOLVE_ROUTE | CONNECT | ACCEPT;
#define UNLESS(call, expression) (left_out & (call) ? (void)0 : REFUSED(expression, EINVAL))
    UNLESS(BIND, try_bind(id, own));
    UNLESS(LISTEN, rdma_listen(id, 0));
    UNLESS(RESOLVE_ADDRESS, try_resolve(id, own, RESOLVE_MS));
    UNLESS(RESOLVE_ROUTE, rdma_resolve_route(id, RESOLVE_MS));
    UNLESS(CONNECT, rdma_connect(id, PARAM(.qp_num = 0x123)));
    UNLESS(ACCEPT, rdma_accept(id, PARAM(.qp_num = 0x123)));
    UNLESS(REJECT, rdma_reject(id, NULL, 0));
    UNLESS(NOTIFY, rdma_notify(id, IBV_EVENT_COMM_EST));
    UNLESS(DISCONNECT, rdma_disconnect(id));
    UNLESS(JOIN, rdma_join_multicast(id, &group.any, NULL));
}

SOLO(calls_before_a_connection)
{
    const unsigned join = s->type == IBV_QPT_UD ? JOIN : 0;
    struct rdma_cm_id *id = new_id(s), *listener = listen_at(s, own_address(s, AF_INET));

    expect_only(s, listener, "listening", DISCONNECT);
    OK(rdma_disconnect(listener));
    expect_only(s, id, "idle", BIND | LISTEN | RESOLVE_ADDRESS);
    CHECK(!has_qp_attributes(id) && errno == EINVAL);
    OK(try_bind(id, own_address(s, AF_INET)));
    expect_only(s, id, "bound", LISTEN | RESOLVE_ADDRESS | join);
    REFUSED(try_resolve(id, own_address(s, AF_INET6), RESOLVE_MS), EINVAL);
    resolve_address(id, local_address(listener));
    expect_only(s, id, "address resolved", RESOLVE_ROUTE | join);
    resolve_route(id);
    expect_only(s, id, "route resolved", CONNECT);
    OK(rdma_connect(id, PARAM(.qp_num = 0x123)));
    expect(listener, EVENT(CONNECT_REQUEST), 0);
}

/* Once there is a request, rdma_disconnect never fails, and a failed rdma_accept rejects. */
PAIR(calls_during_a_connection)
{
    const unsigned answers = ACCEPT | REJECT | DISCONNECT;
    struct rdma_cm_id *id;

    if (s->requester) {
        OK(rdma_connect(id = find_listener(s), NULL));
        expect_only(s, id, "request sent", answers);
        CHECK(!has_qp_attributes(id) && errno == EINVAL);
        meet(s);
        expect(id, EVENT(ESTABLISHED), 0);
    } else {
        id = take_request(s, open_listener(s)).cm.id;
        expect_only(s, id, "request received", answers);
        meet(s);
        accept_id(id, NULL);
    }
    expect_only(s, id, "established", ACCEPT | NOTIFY | DISCONNECT);
    exchange(id);
    OK(rdma_disconnect(id));
    expect(id, EVENT(DISCONNECTED), 0);
    expect_only(s, id, "disconnected", DISCONNECT);
    destroy_id(id);
}

SOLO(rejected_id_is_spent)
{
    struct rdma_cm_id *id = route_to(s, local_address(bound_to(s, own_address(s, AF_INET))));

    OK(rdma_connect(id, PARAM(.qp_num = 0x123)));
    expect(id, EVENT(REJECTED), REJ_INVALID_SERVICE_ID);
    expect_only(s, id, "rejected", DISCONNECT);
    OK(rdma_disconnect(id));
    expect_quiet(id->channel);
}

SOLO(unknown_port_space)
{
    struct rdma_cm_id *id;

    REFUSED(rdma_create_id(main_channel(), &id, NULL, 0x99), EINVAL);
    destroy_id(new_id(s));
}
