#define LIBRARY
#include "id.h"

struct rdma_event_channel *main_channel(void)
{
    static _Thread_local struct rdma_event_channel *channel;

    if (!channel)
        channel = MADE(rdma_create_event_channel());
    return channel;
}

enum rdma_port_space port_space(const struct side *s)
{
    return setting("TEST_PORT_SPACE", s->type == IBV_QPT_UD ? RDMA_PS_UDP : RDMA_PS_TCP);
}

struct rdma_cm_id *new_id(struct side *s)
{
    struct rdma_cm_id *id;

    OK(rdma_create_id(main_channel(), &id, NULL, port_space(s)));
    return id;
}

void destroy_id(struct rdma_cm_id *id)
{
    struct side *side = id->context;

    if (side) {
        if (id->qp) {
            rdma_destroy_qp(id);
            side->qp = NULL;
        }
        /* librdmacm owns the context, and the case's side owns the link. */
        side->context = NULL;
        side->link = -1;
        close_side(side);
    }
    OK(rdma_destroy_id(id));
}

void await_event(struct rdma_event_channel *channel)
{
    CHECK(readable_within(channel->fd, DEADLINE_SECONDS * 1000));
}

void expect_quiet(struct rdma_event_channel *channel)
{
    let_things_settle();
    if (readable_within(channel->fd, 0))
        fail("unexpected %s", rdma_event_str(next_event(channel).cm.event));
}

struct event next_event(struct rdma_event_channel *channel)
{
    struct rdma_cm_event *cm;
    struct event event;

    if (rdma_get_cm_event(channel, &cm))
        fail("rdma_get_cm_event failed: %s", strerror(errno));
    /* `conn` and `ud` start with the same two fields. */
    event = (struct event){ .cm = *cm, .data_length = cm->param.conn.private_data_len };
    if (event.data_length)
        memcpy(event.data, cm->param.conn.private_data, event.data_length);
    OK(rdma_ack_cm_event(cm));
    return event;
}

void check_event(const struct event *event, enum rdma_cm_event_type type, int status)
{
    if (event->cm.event != type || event->cm.status != status)
        fail("got %s with status %d, not %s with %d", rdma_event_str(event->cm.event), event->cm.status,
             rdma_event_str(type), status);
    if (status)
        explained("gave %s", rdma_event_str(type) + strlen("RDMA_CM_EVENT_"));
}

struct event expect(struct rdma_cm_id *id, enum rdma_cm_event_type type, int status)
{
    struct event event = next_event(id->channel);

    check_event(&event, type, status);
    CHECK(id == (type == EVENT(CONNECT_REQUEST) ? event.cm.listen_id : event.cm.id));
    return event;
}

int try_bind(struct rdma_cm_id *id, union endpoint address)
{
    return rdma_bind_addr(id, &address.any);
}

int try_resolve(struct rdma_cm_id *id, union endpoint address, int timeout_ms)
{
    return rdma_resolve_addr(id, NULL, &address.any, timeout_ms);
}

int try_flag(struct rdma_cm_id *id, int option, int value)
{
    return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof(value));
}

struct rdma_cm_id *bound_to(struct side *s, union endpoint address)
{
    struct rdma_cm_id *id = new_id(s);

    if (try_bind(id, address))
        fail("rdma_bind_addr failed: %s", strerror(errno));
    return id;
}

struct rdma_cm_id *listen_at(struct side *s, union endpoint address)
{
    struct rdma_cm_id *id = bound_to(s, address);

    OK(rdma_listen(id, 0));
    return id;
}

union endpoint local_address(struct rdma_cm_id *id)
{
    return copy_address(rdma_get_local_addr(id));
}

void resolve_address(struct rdma_cm_id *id, union endpoint address)
{
    if (try_resolve(id, address, RESOLVE_MS))
        fail("rdma_resolve_addr failed: %s", strerror(errno));
    expect(id, EVENT(ADDR_RESOLVED), 0);
}

void resolve_route(struct rdma_cm_id *id)
{
    OK(rdma_resolve_route(id, RESOLVE_MS));
    expect(id, EVENT(ROUTE_RESOLVED), 0);
}

struct rdma_cm_id *route_to(struct side *s, union endpoint address)
{
    struct rdma_cm_id *id = new_id(s);

    resolve_address(id, address);
    resolve_route(id);
    return id;
}

struct ibv_path_data path_of(struct rdma_cm_id *id)
{
    const struct ibv_sa_path_rec *route = id->route.path_rec;
    const uint8_t exactly = 2 << 6;

    return (struct ibv_path_data){
        .flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
        .path = { .dgid = route->dgid,
                  .sgid = route->sgid,
                  .dlid = route->dlid,
                  .slid = route->slid,
                  .reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
                  .pkey = route->pkey,
                  .qosclass_sl = htons(route->sl),
                  .mtu = exactly | route->mtu,
                  .rate = exactly | route->rate,
                  .packetlifetime = exactly | route->packet_life_time },
    };
}

int try_path(struct rdma_cm_id *id, struct ibv_path_data path)
{
    return rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, sizeof(path));
}

struct rdma_cm_id *short_route_to(struct side *s, union endpoint address)
{
    struct rdma_cm_id *scout = route_to(s, address), *id = new_id(s);
    struct ibv_path_data path = path_of(scout);

    path.path.packetlifetime &= 0xc0;
    resolve_address(id, address);
    OK(try_path(id, path));
    expect(id, EVENT(ROUTE_RESOLVED), 0);
    destroy_id(scout);
    return id;
}

struct side *add_side(struct side *s, struct rdma_cm_id *id)
{
    struct side *side = new_side(s->host, s->type);

    side->requester = s->requester;
    side->link = s->link;
    side->context = MADE(id->verbs);
    open_side(side);
    side->send_cq = create_cq(side, side->cq_size);
    side->recv_cq = create_cq(side, side->cq_size);
    return id->context = side;
}

struct rdma_cm_id *add_qp(struct side *s, struct rdma_cm_id *id)
{
    struct side *side = add_side(s, id);
    struct ibv_qp_init_attr init = {
        .send_cq = side->send_cq, .recv_cq = side->recv_cq, .cap = side->init.cap, .qp_type = s->type
    };

    if (rdma_create_qp(id, side->pd, &init))
        fail("rdma_create_qp failed: %s", strerror(errno));
    side->qp = id->qp;
    side->local.qpn = id->qp->qp_num;
    return id;
}

struct side *side_of(struct rdma_cm_id *id)
{
    return id->context;
}

struct ibv_qp_attr attributes_of(struct rdma_cm_id *id)
{
    const int all = (IBV_QP_DEST_QPN << 1) - 1;
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;

    OK(ibv_query_qp(side_of(id)->qp, &attr, all, &init));
    return attr;
}

void aim_datagrams(struct rdma_cm_id *id, struct event *event)
{
    struct side *side = side_of(id);

    if (side->ah)
        OK(ibv_destroy_ah(side->ah));
    side->ah = MADE(ibv_create_ah(side->pd, &event->cm.param.ud.ah_attr));
    side->attr.dest_qp_num = event->cm.param.ud.qp_num;
    side->attr.qkey = event->cm.param.ud.qkey;
}

struct rdma_cm_id *open_listener(struct side *s)
{
    struct rdma_cm_id *listener = listen_at(s, own_address(s, chosen_family()));

    tell_address(s, local_address(listener));
    return listener;
}

struct rdma_cm_id *find_listener(struct side *s)
{
    return add_qp(s, route_to(s, hear_address(s)));
}

struct event take_request(struct side *s, struct rdma_cm_id *listener)
{
    struct event request = expect(listener, EVENT(CONNECT_REQUEST), 0);

    add_qp(s, request.cm.id);
    return request;
}

struct event connect_id(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
    struct event reply;

    OK(rdma_connect(id, param));
    reply = expect(id, EVENT(ESTABLISHED), 0);
    if (id->qp_type == IBV_QPT_UD)
        aim_datagrams(id, &reply);
    return reply;
}

void accept_id(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
    OK(rdma_accept(id, param));
    if (id->qp_type != IBV_QPT_UD)
        expect(id, EVENT(ESTABLISHED), 0);
}

struct rdma_cm_id *accept_next(struct side *s, struct rdma_cm_id *listener)
{
    struct rdma_cm_id *id = take_request(s, listener).cm.id;

    accept_id(id, NULL);
    return id;
}

struct rdma_cm_id *connect_to(struct side *s, union endpoint address)
{
    struct rdma_cm_id *id = add_qp(s, route_to(s, address));

    connect_id(id, NULL);
    return id;
}

bool has_qp_attributes(struct rdma_cm_id *id)
{
    int mask;

    return !rdma_init_qp_attr(id, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR }, &mask);
}

void await_withdrawal(struct rdma_cm_id *id)
{
    WAIT_UNTIL(!has_qp_attributes(id));
    REFUSED(rdma_accept(id, NULL), EINVAL);
    expect_quiet(id->channel);
}

void expect_no_listener(struct side *s, union endpoint address)
{
    struct rdma_cm_id *id = add_qp(s, route_to(s, address));

    OK(rdma_connect(id, NULL));
    if (s->type == IBV_QPT_UD) {
        expect(id, EVENT(UNREACHABLE), SIDR_UNSUPPORTED);
    } else {
        expect(id, EVENT(REJECTED), REJ_INVALID_SERVICE_ID);
        EQUAL(attributes_of(id).qp_state, IBV_QPS_ERR);
    }
    destroy_id(id);
}

struct rdma_cm_id *establish(struct side *s)
{
    struct rdma_cm_id *listener, *id;

    if (s->requester)
        return connect_to(s, hear_address(s));
    listener = open_listener(s);
    id = accept_next(s, listener);
    destroy_id(listener);
    return id;
}

void exchange(struct rdma_cm_id *id)
{
    struct side *side = side_of(id);

    if (side->type == IBV_QPT_UD) {
        pass_message(side, KiB, 1);
    } else {
        for (unsigned seed = 1; seed <= 2; seed++) {
            pass_message(side, 64 * KiB, seed);
            side->requester = !side->requester;
        }
    }
    meet(side);
}

void use_up(struct side *s, struct rdma_cm_id *id)
{
    exchange(id);
    destroy_id(id);
    meet(s);
}
