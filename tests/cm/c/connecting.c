/* Connections that succeed, and what each end learns from them. */
#include "lib/id.h"

#include <rdma/rdma_verbs.h>

PAIR(connect_and_send)
{
    use_up(s, establish(s));
}

/* Each end's own address and route are what the other end has for it. */
PAIR(ends_agree_on_addresses)
{
    struct rdma_cm_id *id = establish(s);
    const struct rdma_ib_addr *gids = &id->route.addr.addr.ibaddr;
    union endpoint peer, peer_gid, own_gid = own_address(s, AF_IB);
    struct ibv_port_attr port;

    OK(ibv_query_port(s->context, 1, &port));
    tell_address(s, local_address(id));
    tell_address(s, own_gid);
    tell(s, port.lid);
    peer = hear_address(s);
    peer_gid = hear_address(s);

    CHECK(rdma_get_src_port(id));
    CHECK(same_address(rdma_get_local_addr(id),
                       at_port(own_address(s, chosen_family()), ntohs(rdma_get_src_port(id)))));
    /* An AF_IB request does not carry its sender's port. */
    CHECK(same_address(rdma_get_peer_addr(id),
                       chosen_family() == AF_IB && !s->requester ? at_port(peer, 0) : peer));
    OK(memcmp(&gids->sgid, &own_gid.ib.sib_addr, sizeof(gids->sgid)));
    OK(memcmp(&gids->dgid, &peer_gid.ib.sib_addr, sizeof(gids->dgid)));
    EQUAL(ntohs(gids->pkey), 0xffff);
    EQUAL(id->port_num, 1);
    EQUAL(ibv_get_device_guid(id->verbs->device), ibv_get_device_guid(s->context->device));

    EQUAL(id->route.num_paths, 1);
    EQUAL(ntohs(id->route.path_rec->slid), port.lid);
    EQUAL(ntohs(id->route.path_rec->dlid), hear(s));
    EQUAL(attributes_of(id).ah_attr.dlid, ntohs(id->route.path_rec->dlid));
    EQUAL(attributes_of(id).path_mtu, id->route.path_rec->mtu);
    use_up(s, id);
}

static void check_depths(struct rdma_cm_id *id, int initiator_depth, int responder_resources)
{
    EQUAL(attributes_of(id).max_rd_atomic, initiator_depth);
    EQUAL(attributes_of(id).max_dest_rd_atomic, responder_resources);
}

/* Both QPs get the requester's retry count, and each gets the RNR count that the other end named. */
PAIR(parameters_reach_the_qps)
{
    struct rdma_conn_param heard;
    struct rdma_cm_id *id;

    if (s->requester) {
        id = find_listener(s);
        heard = connect_id(id, PARAM(.responder_resources = 8, .initiator_depth = 4, .retry_count = 5,
                                     .rnr_retry_count = 3, .flow_control = 1))
                    .cm.param.conn;
        EQUAL(heard.responder_resources, 1);
        EQUAL(heard.initiator_depth, 2);
        EQUAL(heard.rnr_retry_count, 6);
        check_depths(id, 2, 1);
    } else {
        struct rdma_cm_id *listener = open_listener(s);
        struct event request = take_request(s, listener);

        id = request.cm.id;
        heard = request.cm.param.conn;
        EQUAL(heard.responder_resources, 4);
        EQUAL(heard.initiator_depth, 8);
        EQUAL(heard.retry_count, 5);
        EQUAL(heard.rnr_retry_count, 3);
        EQUAL(heard.flow_control, 1);
        accept_id(id, PARAM(.responder_resources = 2, .initiator_depth = 1, .rnr_retry_count = 6));
        check_depths(id, 1, 2);
        destroy_id(listener);
    }
    EQUAL(heard.srq, 0);
    EQUAL(attributes_of(id).qp_state, IBV_QPS_RTS);
    EQUAL(attributes_of(id).retry_cnt, 5);
    EQUAL(attributes_of(id).rnr_retry, heard.rnr_retry_count);
    EQUAL(attributes_of(id).dest_qp_num, heard.qp_num);
    tell(s, id->qp->qp_num);
    tell(s, attributes_of(id).sq_psn);
    EQUAL(hear(s), heard.qp_num);
    EQUAL(hear(s), attributes_of(id).rq_psn);
    use_up(s, id);
}

PAIR(retry_counts_stop_at_seven)
{
    struct rdma_conn_param *param = PARAM(.retry_count = 8, .rnr_retry_count = 200);
    struct rdma_cm_id *id;

    if (s->requester)
        connect_id(id = find_listener(s), param);
    else
        accept_id(id = take_request(s, open_listener(s)).cm.id, param);
    EQUAL(attributes_of(id).retry_cnt, 7);
    EQUAL(attributes_of(id).rnr_retry, 7);
    use_up(s, id);
}

/* A QP allows reads and atomics only if its end of the connection has responder resources. */
PAIR(rights_follow_responder_resources)
{
    struct rdma_cm_id *id;
    struct side *side;

    if (s->requester)
        connect_id(id = find_listener(s), PARAM(.initiator_depth = 1, .retry_count = 7));
    else
        id = accept_next(s, open_listener(s));
    side = side_of(id);
    EQUAL(attributes_of(id).qp_access_flags & REMOTE_RIGHTS,
          s->requester ? IBV_ACCESS_REMOTE_WRITE : REMOTE_RIGHTS);
    if (!s->requester)
        fill(side->buffer, MiB, 9);
    side->remote.buffer = share(s, side->buffer, side->mr->rkey);
    if (s->requester) {
        perform(side, IBV_WR_RDMA_READ, .length = MiB);
        check_pattern(side->buffer, MiB, 9);
    }
    meet(s);
    use_up(s, id);
}

/* The requester sends a REQ and an RTU, and the responder a REP. */
PAIR(the_handshake_crosses_the_fabric)
{
    struct rdma_cm_id *id = s->requester ? find_listener(s) : open_listener(s);
    uint64_t sent, received;

    meet(s);
    sent = port_counter("port_xmit_packets");
    received = port_counter("port_rcv_packets");
    meet(s);
    if (s->requester)
        connect_id(id, NULL);
    else
        id = accept_next(s, id);
    meet(s);
    CHECK(port_counter("port_xmit_packets") - sent >= (s->requester ? 2 : 1));
    CHECK(port_counter("port_rcv_packets") - received >= (s->requester ? 1 : 2));
    meet(s);
    use_up(s, id);
}

PAIR(datagram_service_is_resolved)
{
    /* The IPoIB port space takes the Q_Key of the broadcast group. */
    const uint32_t qkey = port_space(s) == RDMA_PS_IPOIB ? 0xb1b : RDMA_UDP_QKEY;
    struct rdma_cm_id *id = establish(s);

    EQUAL(attributes_of(id).qkey, qkey);
    if (s->requester) {
        EQUAL(side_of(id)->attr.qkey, qkey);
        EQUAL(side_of(id)->attr.dest_qp_num, hear(s));
    } else {
        tell(s, id->qp->qp_num);
        expect_quiet(id->channel);
    }
    use_up(s, id);
}

/* All the requests are under way at once, and each finds its own QP. */
PAIR(many_connections_at_once)
{
    struct rdma_cm_id *ids[40] = { 0 }, *listener = NULL;

    if (s->requester) {
        union endpoint address = hear_address(s);

        FOR_EACH(id, ids)
            *id = add_qp(s, route_to(s, address));
        for (size_t i = 0; i < COUNT(ids); i++)
            OK(rdma_connect(ids[i],
                            PARAM(.private_data = &(uint8_t){ i }, .private_data_len = 1, .retry_count = 7)));
    } else {
        listener = open_listener(s);
    }
    for (size_t established = 0; established < COUNT(ids);) {
        struct event event = next_event(main_channel());

        if (listener && event.cm.listen_id == listener) {
            CHECK(!ids[event.data[0]]);
            OK(rdma_accept(ids[event.data[0]] = add_qp(s, event.cm.id), NULL));
        } else {
            check_event(&event, EVENT(ESTABLISHED), 0);
            established++;
        }
    }
    FOR_EACH(id, ids)
        use_up(s, *id);
}

static struct rdma_cm_id *create_endpoint(struct side *s, const char *host, uint16_t port, int flags)
{
    struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = port_space(s), .ai_qp_type = s->type },
                         *found;
    struct rdma_cm_id *id;
    char service[8];

    snprintf(service, sizeof(service), "%u", port);
    OK(rdma_getaddrinfo(host, service, &hints, &found));
    OK(rdma_create_ep(&id, found, NULL, NULL));
    rdma_freeaddrinfo(found);
    return id;
}

/* With no channel each call waits for its own event. The listener is found by its host's name. */
PAIR(synchronous_endpoints)
{
    struct rdma_cm_id *listener, *id;

    if (s->requester) {
        id = add_qp(s, create_endpoint(s, far_host(0), hear(s), 0));
        OK(rdma_connect(id, NULL));
        EQUAL(id->event->event, EVENT(ESTABLISHED));
        if (s->type == IBV_QPT_UD)
            aim_datagrams(id, &(struct event){ .cm = *id->event });
    } else {
        listener = create_endpoint(s, NULL, 0, RAI_PASSIVE);
        OK(rdma_listen(listener, 1));
        tell(s, ntohs(rdma_get_src_port(listener)));
        OK(rdma_get_request(listener, &id));
        OK(rdma_accept(add_qp(s, id), NULL));
    }
    exchange(id);
    if (s->type == IBV_QPT_RC) {
        OK(rdma_disconnect(id));
        EQUAL(id->event->event, EVENT(DISCONNECTED));
    }
    destroy_id(id);
}
