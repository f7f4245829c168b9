/* rdma_cm depends on the fabric: its partitions, its manager, its cables, and its daemon. */
#include "lib/id.h"

#include <pthread.h>

/* A path that does not exist may be missed by address resolution, as when ARP fails, or by the administrator.
 */
static void expect_no_route(struct side *s, union endpoint address)
{
    struct rdma_cm_id *id = new_id(s);
    struct event event;

    OK(try_resolve(id, address, GIVE_UP_MS));
    event = next_event(id->channel);
    if (event.cm.event == EVENT(ADDR_RESOLVED)) {
        OK(rdma_resolve_route(id, RESOLVE_MS));
        expect(id, EVENT(ROUTE_ERROR), -EINVAL);
    } else {
        check_event(&event, EVENT(ADDR_ERROR), -ETIMEDOUT);
    }
    destroy_id(id);
}

PAIR(partition_forbids_the_path)
{
    if (s->requester)
        expect_no_route(s, hear_address(s));
    else
        open_listener(s);
}

PAIR(connection_in_a_partition)
{
    struct rdma_cm_id *id = establish(s);
    __be16 pkey;

    OK(ibv_query_pkey(id->verbs, 1, attributes_of(id).pkey_index, &pkey));
    EQUAL(ntohs(pkey) | 0x8000, chosen_pkey());
    use_up(s, id);
}

SOLO(partition_that_the_host_is_not_in)
{
    REFUSED(try_resolve(new_id(s), own_address(s, AF_IB), RESOLVE_MS), ENODEV);
}

/* A server can start before the subnet is up. Nobody can find it. */
PAIR(without_a_subnet_manager)
{
    if (s->requester) {
        struct rdma_cm_id *id = new_id(s);

        OK(try_resolve(id, hear_address(s), GIVE_UP_MS));
        expect(id, EVENT(ADDR_ERROR), -ETIMEDOUT);
    } else {
        open_listener(s);
    }
}

/* A stopped manager says nothing. For a dead one, its host answers that nobody takes such queries. */
PAIR(manager_is_gone)
{
    bool is_stopped = setting("TEST_SIGNAL", 0) == SIGSTOP;

    if (s->requester) {
        struct rdma_cm_id *id = new_id(s);

        resolve_address(id, hear_address(s));
        OK(rdma_resolve_route(id, is_stopped ? GIVE_UP_MS : RESOLVE_MS));
        expect(id, EVENT(ROUTE_ERROR), is_stopped ? -ETIMEDOUT : -EINVAL);
        explained("no subnet administrator");
    } else {
        open_listener(s);
    }
    allow_events();
}

/* Both sides call this. The responder, node9, is on port 1 of the leaf that it shares with node10. */
static void set_responders_cable(struct side *s, bool up)
{
    meet(s);
    if (!s->requester) {
        OK(system(up ? "softib exec node10 -- ibportstate -D 0,1 1 enable >/dev/null"
                     : "softib exec node10 -- ibportstate -D 0,1 1 disable >/dev/null"));
        WAIT_UNTIL(query_port(s).state == (up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN));
        expect_event(s, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR, NULL);
        WAIT_UNTIL(!system("softib log | grep 'went down' >/dev/null"));
    }
    explained("node9|went down");
    meet(s);
}

/* A connection hears nothing of the outage, a listener lives through it, and a lost request is repeated. */
PAIR(cable_is_pulled_and_put_back)
{
    struct rdma_cm_id *old = establish(s), *id;

    id = s->requester ? add_qp(s, short_route_to(s, hear_address(s))) : open_listener(s);
    set_responders_cable(s, false);
    if (s->requester)
        OK(rdma_connect(id, NULL));
    meet(s);
    expect_quiet(main_channel());
    set_responders_cable(s, true);
    if (s->requester)
        expect(id, EVENT(ESTABLISHED), 0);
    else
        id = accept_next(s, id);
    use_up(s, id);
    use_up(s, old);
    allow_events();
}

/* A port that goes down loses its groups, and it is for the program to join again. */
PAIR(membership_ends_with_the_link)
{
    union endpoint group = parse_ip("239.1.2.3");
    struct rdma_cm_id *id = bound_to(s, own_address(s, AF_INET));

    OK(rdma_join_multicast(id, &group.any, NULL));
    expect(id, EVENT(MULTICAST_JOIN), 0);
    set_responders_cable(s, false);
    if (!s->requester)
        expect(id, EVENT(MULTICAST_ERROR), -ENETRESET);
    set_responders_cable(s, true);
    expect_quiet(id->channel);
    OK(rdma_leave_multicast(id, &group.any));
    OK(rdma_join_multicast(id, &group.any, NULL));
    expect(id, EVENT(MULTICAST_JOIN), 0);
    allow_events();
}

/* Both messages are sent 16 times, in about 66 s. */
PAIR(peer_is_cut_off)
{
    struct rdma_cm_id *old, *id = NULL;

    if (s->requester) {
        union endpoint address = hear_address(s);

        connect_id(old = add_qp(s, short_route_to(s, address)), NULL);
        id = add_qp(s, short_route_to(s, address));
        OK(rdma_migrate_id(id, MADE(rdma_create_event_channel())));
    } else {
        old = accept_next(s, open_listener(s));
    }
    set_responders_cable(s, false);
    if (s->requester) {
        OK(rdma_connect(id, NULL));
        OK(rdma_disconnect(old));
        expect(id, EVENT(UNREACHABLE), -ETIMEDOUT);
        expect(old, EVENT(DISCONNECTED), -ETIMEDOUT);
    }
    allow_events();
}

static void *stop_the_fabric(void *unused)
{
    let_things_settle();
    OK(kill(daemon_pid(), setting("TEST_SIGNAL", SIGTERM)));
    return unused;
}

/* A program that waits for an event is told that its device has gone, and can clean up. */
SOLO(fabric_stops)
{
    struct rdma_cm_id *listener = listen_at(s, own_address(s, AF_INET)), *id;
    pthread_t thread;

    OK(pthread_create(&thread, NULL, stop_the_fabric, NULL));
    expect(listener, EVENT(DEVICE_REMOVAL), 0);
    OK(pthread_join(thread, NULL));
    destroy_id(listener);
    CHECK(rdma_create_id(main_channel(), &id, NULL, RDMA_PS_TCP) || try_bind(id, wildcard(AF_INET)));
    expect_event(s, IBV_EVENT_DEVICE_FATAL, NULL);
}
