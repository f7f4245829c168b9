/* Each message carries as much private data as it has room for, padded with zeroes, and no more. */
#include "lib/id.h"

enum { REQ_ROOM = 92, REP_ROOM = 196, REJ_ROOM = 148, SIDR_REQ_ROOM = 216, SIDR_REP_ROOM = 136 };
/* A request to an IP address starts with both ends' addresses. */
enum { IP_HEADER = 36 };

static size_t request_room(const struct side *s)
{
    return (s->type == IBV_QPT_UD ? SIDR_REQ_ROOM : REQ_ROOM) - (chosen_family() == AF_IB ? 0 : IP_HEADER);
}

static size_t reply_room(const struct side *s)
{
    return s->type == IBV_QPT_UD ? SIDR_REP_ROOM : REP_ROOM;
}

static size_t reject_room(const struct side *s)
{
    return s->type == IBV_QPT_UD ? SIDR_REP_ROOM : REJ_ROOM;
}

/* Valid until the next call. */
static struct rdma_conn_param *carrying(size_t length)
{
    static _Thread_local uint8_t data[256];
    static _Thread_local struct rdma_conn_param param;

    /* What lies beyond the length must not travel. */
    fill(data, sizeof(data), length);
    param = (struct rdma_conn_param){ .private_data = data, .private_data_len = length, .retry_count = 7 };
    return &param;
}

static void check_data(const struct event *event, size_t length, size_t room)
{
    EQUAL(event->data_length, room);
    check_pattern(event->data, length, length);
    check_zero(event->data + length, room - length);
}

static struct event expect_rejection(struct rdma_cm_id *id)
{
    if (id->qp_type == IBV_QPT_UD)
        return expect(id, EVENT(UNREACHABLE), SIDR_REJECTED);
    return expect(id, EVENT(REJECTED), REJ_CONSUMER);
}

PAIR(request_and_reply_carry_data)
{
    const size_t lengths[][2] = { { request_room(s), reply_room(s) }, { 1, 5 }, { 0, 0 } };

    FOR_EACH(length, lengths) {
        struct event event;

        note("%zu and %zu bytes", (*length)[0], (*length)[1]);
        if (s->requester) {
            event = connect_id(find_listener(s), carrying((*length)[0]));
            check_data(&event, (*length)[1], reply_room(s));
        } else {
            event = take_request(s, open_listener(s));
            check_data(&event, (*length)[0], request_room(s));
            accept_id(event.cm.id, carrying((*length)[1]));
        }
        use_up(s, event.cm.id);
    }
}

PAIR(reject_carries_data)
{
    const size_t lengths[] = { reject_room(s), 3, 0 };

    FOR_EACH(length, lengths) {
        struct event event;

        note("%zu bytes", *length);
        if (s->requester) {
            struct rdma_cm_id *id = find_listener(s);

            OK(rdma_connect(id, NULL));
            event = expect_rejection(id);
            check_data(&event, *length, reject_room(s));
        } else {
            const void *data = carrying(UINT8_MAX)->private_data;

            event = take_request(s, open_listener(s));
            REFUSED(rdma_reject(event.cm.id, data, reject_room(s) + 1), EINVAL);
            OK(rdma_reject(event.cm.id, carrying(*length)->private_data, *length));
            REFUSED(rdma_reject(event.cm.id, NULL, 0), EINVAL);
        }
        destroy_id(event.cm.id);
    }
}

/* An oversized request can be tried again. An oversized reply turns into a rejection. */
PAIR(too_much_data_is_refused)
{
    struct rdma_cm_id *id;

    if (s->requester) {
        id = find_listener(s);
        REFUSED(rdma_connect(id, carrying(request_room(s) + 1)), EINVAL);
        REFUSED(rdma_connect(id, carrying(UINT8_MAX)), EINVAL);
        OK(rdma_connect(id, carrying(2)));
        expect_rejection(id);
    } else {
        struct event request = take_request(s, open_listener(s));

        id = request.cm.id;
        check_data(&request, 2, request_room(s));
        REFUSED(rdma_accept(id, carrying(reply_room(s) + 1)), EINVAL);
    }
    meet(s);
    destroy_id(id);
}
