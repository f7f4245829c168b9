/* Programs in which no tool has anything to report. */
#include <pthread.h>

#include "../../cm/c/lib/id.h"
#include "regions.h"

#define LARGE MiB

/* Only the first half of the message is ever written. */
static void send_with_padding(struct side *s, bool sends, uint32_t length, unsigned flags)
{
    struct ibv_mr *region = fresh_region(s, length, IBV_ACCESS_LOCAL_WRITE);

    if (sends) {
        fill(region->addr, length / 2, length);
        perform(s, IBV_WR_SEND, .flags = flags, .sges = WHOLE(region), .sge_count = 1);
    } else {
        OK(try_post_recv(s, 0, WHOLE(region), 1));
        EQUAL(expect_recv(s, 0, IBV_WC_SUCCESS).byte_len, length);
        check_pattern(region->addr, length / 2, length);
    }
    free_region(region);
}

/* Programs set only the fields that their opcode needs, and may have no use for wr_id. */
static void send_with_unset_fields(struct side *s, bool sends)
{
    struct ibv_send_wr *send = MADE(malloc(sizeof(*send))), *bad;

    send->next = NULL;
    send->num_sge = 0;
    send->opcode = IBV_WR_SEND;
    send->send_flags = IBV_SEND_SIGNALED;
    if (sends)
        OK(ibv_post_send(s->qp, send, &bad));
    else
        post_recv(s, 0, 0, 0);
    EQUAL(next_completion(s, sends ? s->send_cq : s->recv_cq).status, IBV_WC_SUCCESS);
    free(send);
}

static void be_requester(struct side *s)
{
    struct ibv_mr *copy = fresh_region(s, LARGE, IBV_ACCESS_LOCAL_WRITE);
    struct ibv_mr *result = fresh_region(s, 8, IBV_ACCESS_LOCAL_WRITE);
    struct region target = { .addr = hear(s) };

    target.rkey = hear(s);
    fill(s->buffer, LARGE, 1);
    perform(s, IBV_WR_RDMA_WRITE, .length = LARGE, .target = &target);
    perform(s, IBV_WR_RDMA_READ, .sges = WHOLE(copy), .sge_count = 1, .target = &target);
    check_pattern(copy->addr, LARGE, 1);
    perform(s, IBV_WR_ATOMIC_FETCH_AND_ADD, .sges = WHOLE(result), .sge_count = 1, .target = &target);
    check_pattern(result->addr, 8, 1);
    meet(s);
    meet(s);
    perform(s, IBV_WR_RDMA_WRITE_WITH_IMM, .length = 100, .target = &target, .imm = 7);
    free_region(copy);
    free_region(result);
}

static void be_target(struct side *s)
{
    struct ibv_mr *region = fresh_region(s, LARGE, ALL_RIGHTS);
    void *unwritten = MADE(malloc(100));

    tell(s, (uintptr_t)region->addr);
    tell(s, region->rkey);
    /* No verb tells of this write. */
    meet(s);
    check_pattern(region->addr, LARGE, 1);
    /* The next lands on bytes that have become uninitialised again. */
    memcpy(region->addr, unwritten, 100);
    post_recv(s, 0, 0, 0);
    meet(s);
    EQUAL(expect_recv(s, 0, IBV_WC_SUCCESS).imm_data, htonl(7));
    check_pattern(region->addr, 100, 1);
    free(unwritten);
    free_region(region);
}

/* librdmacm never closes its device, so the program ends with one open. */
PAIR(every_transfer)
{
    static const uint32_t lengths[] = { 16, 4000, 20000, LARGE };
    struct rdma_cm_id *id = establish(s);
    struct side *end = side_of(id);

    for (int turn = 0; turn < 2; turn++) {
        const bool is_mine = turn == s->requester;

        FOR_EACH(length, lengths)
            send_with_padding(end, is_mine, *length, 0);
        send_with_padding(end, is_mine, 100, IBV_SEND_INLINE);
        send_with_unset_fields(end, is_mine);
        (is_mine ? be_requester : be_target)(end);
    }
    meet(s);
    OK(rdma_disconnect(id));
    expect(id, EVENT(DISCONNECTED), 0);
    destroy_id(id);
    rdma_destroy_event_channel(main_channel());
}

/*
 * One thread writes a note and makes a call, and another reads the note once it has that call's
 * completion or event. Nothing else orders them.
 */
struct handoff {
    struct side *sender, *receiver;
    struct rdma_event_channel *channel;
    pthread_t reader;
    int note;
};

static void start_reader(struct handoff *h, void *(*read_note)(void *))
{
    OK(pthread_create(&h->reader, NULL, read_note, h));
    h->note = 1;
}

static void join_reader(struct handoff *h)
{
    OK(pthread_join(h->reader, NULL));
    EQUAL(h->note, 2);
}

static void *after_the_send(void *argument)
{
    struct handoff *h = argument;

    expect_send(h->sender, 0, IBV_WC_SUCCESS);
    h->note++;
    fill(h->sender->buffer, 100, 0);
    return NULL;
}

static void *after_the_receive(void *argument)
{
    struct handoff *h = argument;

    expect_message(h->receiver, 0, MiB, 100, 3);
    h->note++;
    return NULL;
}

static void *after_the_cq_event(void *argument)
{
    struct handoff *h = argument;
    struct ibv_cq *cq;
    void *context;

    OK(ibv_get_cq_event(h->receiver->channel, &cq, &context));
    h->note++;
    ibv_ack_cq_events(cq, 1);
    return NULL;
}

static void *after_the_async_event(void *argument)
{
    struct handoff *h = argument;
    struct ibv_async_event event;

    OK(ibv_get_async_event(h->sender->context, &event));
    h->note++;
    EQUAL(event.event_type, IBV_EVENT_SQ_DRAINED);
    ibv_ack_async_event(&event);
    return NULL;
}

static void *after_the_cm_event(void *argument)
{
    struct handoff *h = argument;
    struct rdma_cm_event *event;

    OK(rdma_get_cm_event(h->channel, &event));
    h->note++;
    EQUAL(event->event, EVENT(ROUTE_RESOLVED));
    OK(rdma_ack_cm_event(event));
    return NULL;
}

static void send_note(struct handoff *h)
{
    fill(h->sender->buffer, 100, 3);
    post(h->sender, IBV_WR_SEND, .length = 100);
}

SOLO(threads_hand_over)
{
    struct handoff h = { .sender = s, .receiver = side_beside(s), .channel = main_channel() };
    struct rdma_cm_id *id = new_id(s);

    h.receiver->channel = MADE(ibv_create_comp_channel(s->context));
    connect_locally(s, h.receiver);
    for (int i = 0; i < 2; i++)
        post_recv(h.receiver, 0, MiB, 100);

    start_reader(&h, after_the_send);
    send_note(&h);
    join_reader(&h);
    expect_message(h.receiver, 0, MiB, 100, 3);

    start_reader(&h, after_the_receive);
    send_note(&h);
    join_reader(&h);
    expect_send(s, 0, IBV_WC_SUCCESS);

    /* The message waits for this receive, and so is delivered by the adapter's own thread. */
    send_note(&h);
    start_reader(&h, after_the_receive);
    post_recv(h.receiver, 0, MiB, 100);
    join_reader(&h);
    expect_send(s, 0, IBV_WC_SUCCESS);

    start_reader(&h, after_the_cq_event);
    OK(ibv_req_notify_cq(h.receiver->recv_cq, 0));
    pass_locally(s, h.receiver, 100, 4);
    join_reader(&h);

    start_reader(&h, after_the_async_event);
    s->attr.en_sqd_async_notify = 1;
    OK(try_modify(s, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY));
    join_reader(&h);

    resolve_address(id, own_address(s, AF_INET));
    start_reader(&h, after_the_cm_event);
    OK(rdma_resolve_route(id, RESOLVE_MS));
    join_reader(&h);

    destroy_id(id);
    rdma_destroy_event_channel(h.channel);
    close_side(h.receiver);
}

/* The program ends with receives posted, whose wr_ids are its only pointers to their contexts. */
SOLO(receives_stay_posted)
{
    static struct side *abandoned;

    abandoned = new_side(s->host, s->type);
    open_side(abandoned);
    connect_locally(abandoned, abandoned);
    pass_locally(abandoned, abandoned, 100, 0);
    for (int i = 0; i < 10; i++)
        post_recv(abandoned, (uintptr_t)MADE(malloc(100)), 0, 100);
}

/* The child has none of the objects that stood for its parent's device, and must not seem to leak them. */
SOLO(child_opens_a_device)
{
    const pid_t child = fork();

    if (!child) {
        struct side *own = new_side(s->host, s->type);

        open_side(own);
        connect_locally(own, own);
        pass_locally(own, own, 100, 0);
        close_side(own);
        exit(0);
    }
    expect_exit_success(child);
}
