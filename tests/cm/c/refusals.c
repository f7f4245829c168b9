/* Requests that are not accepted, or not at once. */
#include "lib/id.h"

/* A port that is bound but not listening, and the same port once it is free. */
PAIR(no_listener)
{
    if (s->requester) {
        union endpoint address = hear_address(s);

        expect_no_listener(s, address);
        meet(s);
        meet(s);
        expect_no_listener(s, address);
    } else {
        struct rdma_cm_id *id = bound_to(s, own_address(s, chosen_family()));

        tell_address(s, local_address(id));
        meet(s);
        OK(rdma_listen(id, 0));
        destroy_id(id);
        meet(s);
    }
}

SOLO(synchronous_connect_is_refused)
{
    struct rdma_cm_id *deaf = bound_to(s, own_address(s, AF_INET)), *id;

    OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
    OK(try_resolve(id, local_address(deaf), RESOLVE_MS));
    OK(rdma_resolve_route(id, RESOLVE_MS));
    FAILS(rdma_connect(add_qp(s, id), NULL), ECONNREFUSED);
    explained("gave REJECTED|nothing listens");
    EQUAL(id->event->status, REJ_INVALID_SERVICE_ID);
    destroy_id(id);
}

/* Nobody answers for the address, and afterwards the id can resolve another. */
SOLO(unknown_ip_address)
{
    struct rdma_cm_id *id = new_id(s);

    OK(try_resolve(id, unknown_address(s, chosen_family()), GIVE_UP_MS));
    expect(id, EVENT(ADDR_ERROR), -ETIMEDOUT);
    resolve_address(id, own_address(s, chosen_family()));
    destroy_id(id);
}

/* Any GID with the subnet's prefix resolves, and it is the administrator that knows no path. */
SOLO(unknown_gid)
{
    union endpoint address = unknown_address(s, AF_IB);
    struct rdma_cm_id *id = new_id(s);

    resolve_address(id, address);
    for (int attempt = 0; attempt < 2; attempt++) {
        OK(rdma_resolve_route(id, RESOLVE_MS));
        expect(id, EVENT(ROUTE_ERROR), -EINVAL);
    }
    destroy_id(id);

    address.ib.sib_addr.sib_raw[7] ^= 1;
    REFUSED(try_resolve(id = new_id(s), address, RESOLVE_MS), ENODEV);
    destroy_id(id);
}

/* The program never sees the request, or sees it and destroys its id. */
PAIR(dropped_request_is_rejected)
{
    for (int seen = 0; seen < 2; seen++) {
        struct rdma_cm_id *id = s->requester ? find_listener(s) : open_listener(s);

        if (s->requester) {
            OK(rdma_connect(id, NULL));
            if (s->type == IBV_QPT_UD)
                expect(id, EVENT(UNREACHABLE), SIDR_REJECTED);
            else
                expect(id, EVENT(REJECTED), REJ_CONSUMER);
        } else if (seen) {
            destroy_id(take_request(s, id).cm.id);
        } else {
            await_event(id->channel);
        }
        destroy_id(id);
        expect_quiet(main_channel());
    }
}

PAIR(request_outlives_its_listener)
{
    struct rdma_cm_id *id;

    if (s->requester) {
        id = connect_to(s, hear_address(s));
    } else {
        struct rdma_cm_id *listener = open_listener(s);

        id = take_request(s, listener).cm.id;
        destroy_id(listener);
        accept_id(id, NULL);
    }
    use_up(s, id);
}

PAIR(requester_rejects_the_reply)
{
    if (s->requester) {
        struct rdma_cm_id *id = route_to(s, hear_address(s));

        OK(rdma_connect(id, PARAM(.qp_num = 0x123)));
        expect(id, EVENT(CONNECT_RESPONSE), 0);
        OK(rdma_reject(id, "no", 3));
    } else {
        struct rdma_cm_id *id = take_request(s, open_listener(s)).cm.id;

        OK(rdma_accept(id, NULL));
        OK(strcmp((char *)expect(id, EVENT(REJECTED), REJ_CONSUMER).data, "no"));
    }
}

/* A QP that is connected already cannot ask again: the old connection is taken to be stale. */
PAIR(stale_connection)
{
    const int stale = 10;

    if (s->requester) {
        union endpoint address = hear_address(s);
        struct rdma_cm_id *old = connect_to(s, address), *again = route_to(s, address);
        struct event first, second;

        meet(s);
        OK(rdma_connect(again, PARAM(.qp_num = old->qp->qp_num)));
        first = next_event(main_channel());
        second = next_event(main_channel());
        check_event(first.cm.id == again ? &first : &second, EVENT(REJECTED), stale);
        check_event(first.cm.id == old ? &first : &second, EVENT(DISCONNECTED), 0);
        OK(rdma_disconnect(old));
    } else {
        struct rdma_cm_id *old = accept_next(s, open_listener(s));

        meet(s);
        expect(old, EVENT(DISCONNECTED), 0);
    }
}

/* A request beyond the backlog is dropped in silence, and gets in when its sender repeats it. */
PAIR(full_backlog)
{
    struct rdma_cm_id *ids[2];

    if (s->requester) {
        union endpoint address = hear_address(s);

        FOR_EACH(id, ids)
            *id = add_qp(s, short_route_to(s, address));
        FOR_EACH(id, ids)
            OK(rdma_connect(*id, NULL));
        expect_quiet(main_channel());
        meet(s);
        FOR_EACH(id, ids)
            expect(*id, EVENT(ESTABLISHED), 0);
    } else {
        struct rdma_cm_id *listener = bound_to(s, own_address(s, AF_INET));

        OK(rdma_listen(listener, 1));
        explained("backlog is full");
        tell_address(s, local_address(listener));
        meet(s);
        /* Had the second request been queued, it would come before the first one's ESTABLISHED. */
        FOR_EACH(id, ids)
            *id = accept_next(s, listener);
    }
    FOR_EACH(id, ids)
        use_up(s, *id);
}

/* An unanswered request is sent 16 times in about 66 s. The listener's MRA makes its sender wait longer. */
PAIR(late_answer)
{
    struct rdma_cm_id *id;

    if (s->requester) {
        connect_id(id = add_qp(s, short_route_to(s, hear_address(s))), NULL);
    } else {
        id = take_request(s, open_listener(s)).cm.id;
        CHECK(!readable_within(id->channel->fd, 75 * 1000));
        accept_id(id, NULL);
    }
    use_up(s, id);
}

/* No MRA answers a SIDR request, so its sender gives up. The repeats do not reach the program. */
PAIR(datagram_listener_never_answers)
{
    if (s->requester) {
        struct rdma_cm_id *id = add_qp(s, route_to(s, hear_address(s)));

        OK(rdma_connect(id, NULL));
        expect(id, EVENT(UNREACHABLE), -ETIMEDOUT);
    } else {
        take_request(s, open_listener(s));
    }
    meet(s);
    expect_quiet(main_channel());
}

/* The listener does not answer, so the requester gives up. The listener finds out when it tries. */
PAIR(requester_gives_up)
{
    struct rdma_cm_id *id;

    if (s->requester) {
        OK(rdma_connect(id = find_listener(s), NULL));
        meet(s);
        expect_quiet(id->channel);
    } else {
        id = take_request(s, open_listener(s)).cm.id;
        meet(s);
        await_withdrawal(id);
    }
    destroy_id(id);
}

PAIR(request_waits_for_a_late_listener)
{
    struct rdma_cm_id *id = establish(s), *second, *listener;
    union endpoint address = local_address(id);

    meet(s);
    if (s->requester) {
        memcpy(&address, rdma_get_peer_addr(id), sizeof(struct sockaddr_in));
        second = add_qp(s, route_to(s, address));
        OK(rdma_connect(second, NULL));
        meet(s);
        expect(second, EVENT(ESTABLISHED), 0);
    } else {
        listener = bound_to(s, address);
        meet(s);
        OK(rdma_listen(listener, 1));
        accept_next(s, listener);
        logged("came before its listener|Call rdma_listen");
    }
    meet(s);
}
