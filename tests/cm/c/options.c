/* rdma_set_option, and connections for QPs that librdmacm does not own. */
#include "lib/id.h"

static int try_byte(struct rdma_cm_id *id, int option, uint8_t value)
{
    return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof(value));
}

/* Each end's timeout is its own. With no QoS policy, every type of service gets the same path. */
PAIR(ack_timeout_and_type_of_service)
{
    const uint8_t timeout = s->requester ? 21 : 22;
    struct rdma_cm_id *id = s->requester ? new_id(s) : take_request(s, open_listener(s)).cm.id;

    OK(try_byte(id, RDMA_OPTION_ID_TOS, 0x68));
    OK(try_byte(id, RDMA_OPTION_ID_ACK_TIMEOUT, timeout));
    if (s->requester) {
        resolve_address(id, hear_address(s));
        resolve_route(id);
        connect_id(add_qp(s, id), NULL);
    } else {
        accept_id(id, NULL);
    }
    EQUAL(attributes_of(id).timeout, timeout);
    use_up(s, id);
}

/* Twice the packet lifetime, and up to twice that again for the adapter's delay. */
PAIR(default_ack_timeout)
{
    struct rdma_cm_id *id = establish(s);
    int round_trip;

    if (s->requester)
        tell(s, round_trip = id->route.path_rec->packet_life_time + 1);
    else
        round_trip = hear(s);
    CHECK(attributes_of(id).timeout == round_trip || attributes_of(id).timeout == round_trip + 1);
    use_up(s, id);
}

PAIR(path_given_by_the_program)
{
    struct rdma_cm_id *id;

    if (s->requester) {
        union endpoint address = hear_address(s);
        struct ibv_path_data path = path_of(route_to(s, address)), one_way = path;

        path.path.mtu = (path.path.mtu & 0xc0) | IBV_MTU_512;
        path.path.qosclass_sl = htons(3);
        one_way.flags = IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_OUTBOUND;
        REFUSED(try_path(id = new_id(s), path), EINVAL);
        resolve_address(id, address);
        REFUSED(try_path(id, one_way), EINVAL);
        REFUSED(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, sizeof(path) - 1), EINVAL);
        OK(try_path(id, path));
        expect(id, EVENT(ROUTE_RESOLVED), 0);
        REFUSED(try_path(id, path), EINVAL);
        connect_id(add_qp(s, id), NULL);
    } else {
        id = accept_next(s, open_listener(s));
    }
    EQUAL(attributes_of(id).path_mtu, IBV_MTU_512);
    EQUAL(attributes_of(id).ah_attr.sl, 3);
    use_up(s, id);
}

SOLO(bad_options)
{
    struct rdma_cm_id *id = new_id(s);
    int value = 1;

    REFUSED(try_flag(id, RDMA_OPTION_ID_TOS, 1), EINVAL);
    REFUSED(try_flag(id, RDMA_OPTION_ID_ACK_TIMEOUT, 1), EINVAL);
    REFUSED(try_byte(id, RDMA_OPTION_ID_REUSEADDR, 1), EINVAL);
    REFUSED(try_byte(id, RDMA_OPTION_ID_AFONLY, 1), EINVAL);
    REFUSED(try_flag(id, 99, 1), ENOSYS);
    REFUSED(rdma_set_option(id, RDMA_OPTION_IB, 99, &value, sizeof(value)), ENOSYS);
    REFUSED(rdma_set_option(id, 99, 0, &value, sizeof(value)), ENOSYS);
    if (s->type == IBV_QPT_UD)
        REFUSED(try_byte(id, RDMA_OPTION_ID_ACK_TIMEOUT, 14), EINVAL);
}

static struct rdma_conn_param own_qp(struct side *s, struct rdma_cm_id *id)
{
    struct side *side = add_side(s, id);

    create_qp(side);
    return (struct rdma_conn_param){ .qp_num = side->qp->qp_num, .retry_count = 7, .rnr_retry_count = 7 };
}

static void raise_own_qp(struct rdma_cm_id *id)
{
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
        struct ibv_qp_attr attr = { .qp_state = state };
        int mask;

        OK(rdma_init_qp_attr(id, &attr, &mask));
        EQUAL(mask, IBV_QP_STATE | required_attributes(IBV_QPT_RC, state));
        OK(ibv_modify_qp(side_of(id)->qp, &attr, mask));
    }
}

/* Goes as far as the reply, with both QPs ready to send. Each end offers the other its ECE options. */
static struct rdma_cm_id *reply_with_own_qps(struct side *s)
{
    const uint32_t vendor = 0xabcdef, options[] = { 0x11223344, 5 };
    struct rdma_cm_id *id = s->requester ? route_to(s, hear_address(s))
                                         : expect(open_listener(s), EVENT(CONNECT_REQUEST), 0).cm.id;
    struct rdma_conn_param param = own_qp(s, id);
    struct ibv_ece heard;

    OK(rdma_set_local_ece(id, &(struct ibv_ece){ .vendor_id = vendor, .options = options[s->requester] }));
    if (s->requester) {
        OK(rdma_connect(id, &param));
        expect(id, EVENT(CONNECT_RESPONSE), 0);
    }
    raise_own_qp(id);
    OK(rdma_get_remote_ece(id, &heard));
    EQUAL(heard.vendor_id, vendor);
    EQUAL(heard.options, options[!s->requester]);
    if (!s->requester) {
        REFUSED(rdma_notify(id, IBV_EVENT_COMM_EST), EINVAL);
        OK(rdma_accept(id, &param));
    }
    return id;
}

PAIR(establish_with_own_qps)
{
    struct rdma_cm_id *id = reply_with_own_qps(s);

    expect_quiet(id->channel);
    meet(s);
    if (s->requester) {
        OK(rdma_establish(id));
    } else {
        expect(id, EVENT(ESTABLISHED), 0);
        FAILS(rdma_notify(id, IBV_EVENT_COMM_EST), EISCONN);
    }
    expect_quiet(id->channel);
    meet(s);
    use_up(s, id);
}

/* Data overtakes the RTU, and the listener says so. The RTU then raises no second event. */
PAIR(notify_establishes)
{
    struct rdma_cm_id *id = reply_with_own_qps(s);

    exchange(id);
    if (!s->requester) {
        REFUSED(rdma_notify(id, IBV_EVENT_SQ_DRAINED), EINVAL);
        OK(rdma_notify(id, IBV_EVENT_COMM_EST));
        expect(id, EVENT(ESTABLISHED), 0);
    }
    meet(s);
    if (s->requester)
        OK(rdma_establish(id));
    meet(s);
    expect_quiet(id->channel);
    meet(s);
    destroy_id(id);
}

PAIR(ece_is_rejected)
{
    if (s->requester) {
        struct rdma_cm_id *id = find_listener(s);

        OK(rdma_connect(id, NULL));
        expect(id, EVENT(REJECTED), REJ_VENDOR_OPTION);
    } else {
        OK(rdma_reject_ece(take_request(s, open_listener(s)).cm.id, NULL, 0));
    }
}
